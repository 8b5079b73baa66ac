"""Some pixels' windows, and the sums of groups of them."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration.axis import Axis
from flimfpga.calibration.cube import for_each, pick
from flimfpga.calibration.given import NothingToFit
from flimfpga.calibration.irf_image import add_rows
from flimfpga.calibration.irfs import MISSING, Irfs
from flimfpga.calibration.likelihood import GATE
from flimfpga.calibration.model import Sums
from flimfpga.calibration.planes import transposed
from flimfpga.calibration.survey import Survey
from flimfpga.common.compiled import FAST, kernel
from flimfpga.fixed.pixels import Flag

_MOST_POSITIONS = 6


@kernel(**FAST)
def _by_group(groups: np.ndarray, weights: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    sums, group, total = np.zeros(count), 0, 0.0
    if count == 1:
        for pixel in range(len(groups)):
            total += np.float64(weights[pixel]) * values[pixel]
    else:
        for pixel in range(len(groups)):
            if groups[pixel] != group:  # Neighbours are mostly of one group, whose sum then stays in a register.
                sums[group] += total
                group, total = groups[pixel], 0.0
            total += np.float64(weights[pixel]) * values[pixel]
    sums[group] += total
    return sums


def by_group(groups: np.ndarray, weights: np.ndarray, values: np.ndarray | float, count: int) -> np.ndarray:
    """The weighted sum of each group's `values`, of which there may be one for all.

    >>> by_group(np.array([2, 0, 2]), np.array([1, 1, 0.5]), np.array([3, 4, 2]), 4).tolist()
    [4.0, 0.0, 4.0, 0.0]
    """
    weights, values = np.asarray(weights, np.float32), np.ravel(values).astype(np.float32, copy=False)
    if not values.any():
        return np.zeros(count)
    return _by_group(groups, weights, for_each(values, len(groups)), count)


@dataclass(frozen=True, kw_only=True, eq=False)
class Sample:
    """The usable pixels among those asked for.

    Attributes:
        planes: As in a `Signal`, in Poisson counts above any background that was given.
        variance: What that background and read noise add to each bin.
    """

    axis: Axis
    index: np.ndarray
    planes: np.ndarray
    variance: np.ndarray

    @classmethod
    def read(
        cls, survey: Survey, axis: Axis, irfs: Irfs, index: np.ndarray, sums: np.ndarray | None = None
    ) -> "Sample":
        """`sums` is as for `Cube.read`."""
        planes, flags = survey.cube.read(index, axis.table, survey.noise.scale, sums)
        sample = cls(axis=axis, index=index, planes=planes, variance=for_each(survey.variance(index), len(index)))
        return sample[(flags == 0) & (pick(irfs.choice, index) != MISSING)]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, chosen: np.ndarray) -> "Sample":
        if chosen.all():
            return self
        names = "index", "planes", "variance"
        return dataclasses.replace(self, **{name: getattr(self, name).compress(chosen, -1) for name in names})

    @property
    def total(self) -> np.ndarray:
        return self.planes[-1]

    @functools.cached_property
    def windows(self) -> np.ndarray:
        """(pixels, windows), contiguous."""
        return transposed(self.planes[:-1])

    def or_nothing(self, survey: Survey) -> "Sample":
        if not len(self):
            raise NothingToFit("every pixel is clipped, or lacks an IRF", Flag.NO_IRF, survey.cube, survey.live)
        return self

    @functools.cached_property
    def nearby(self) -> np.ndarray:
        """The mean total of the pixels to each side. Sorting pixels by their own totals would sort their noise."""
        padded = np.pad(self.total, 2, "reflect")
        return (padded[:-4] + padded[4:] + 2 * (padded[1:-3] + padded[3:-1])) / 6

    def positions(self, irfs: Irfs) -> np.ndarray:
        """Groups of pixels whose IRFs lie close enough for their decays to be summed, whatever their lifetimes."""
        if len(irfs) == 1:
            return np.zeros(len(self), np.intp)
        centres = irfs.centres_ns - irfs.centres_ns.min()
        width_ns = max(0.7 * irfs.edge_ns, irfs.pulse[GATE] / 50, 1.001 * centres.max() / _MOST_POSITIONS)
        return (centres / width_ns).astype(np.intp)[irfs.classes(self.index)]

    def counts(self, groups: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
        """(groups, windows), for float32 `weights`."""
        counts = np.zeros((count, self.axis.windows))
        if count == 1:
            counts += self.planes[:-1] @ weights
        else:
            add_rows(self.windows, groups, weights, counts)
        return counts

    def sums(
        self,
        irfs: Irfs,
        groups: np.ndarray,
        shape: tuple[int, int],
        light: np.ndarray,
        *,
        weights: np.ndarray | None = None,
        dark: np.ndarray | float = 0.0,
        scatter: np.ndarray | float = 0.0,
    ) -> Sums:
        """Pixels summed by their `groups`, which count through `shape`: (problems, decays).

        Args:
            light: About how many of each pixel's counts are not flat.
            dark: Each pixel's counts a bin that are known, and `scatter` the share of its light.
        """
        count, axis = math.prod(shape), self.axis
        weights = np.ones(len(self), np.float32) if weights is None else weights.astype(np.float32)
        pixels, variance, lights, darks, scattered = (
            by_group(groups, weights, x, count).reshape(shape) for x in (1, self.variance, light, dark, scatter * light)
        )
        mix = weights * np.maximum(light, 1e-3) if len(irfs) > 1 else weights
        curves, centres = irfs.mixed(pick(irfs.choice, self.index), groups, mix, count)
        known = darks[..., None] * axis.sampling.dark
        if scattered.any():
            known += scattered[..., None] * axis.responses(curves, [0]).reshape(known.shape)
        return Sums(
            axis=axis,
            counts=self.counts(groups, weights, count).reshape(known.shape),
            pixels=pixels,
            variance=variance,
            light=np.maximum(lights, 0),
            irfs=curves.reshape(*shape, -1),
            centres_ns=centres.reshape(shape),
            pulse=irfs.pulse,
            known=known,
        )
