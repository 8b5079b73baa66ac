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
from flimfpga.fixed.pixels import Flag

_MOST_POSITIONS = 6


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

        def each(values: np.ndarray | float) -> np.ndarray:
            return np.bincount(groups, weights * values, count).reshape(shape)

        counts = np.zeros((count, axis.windows))
        if count == 1:
            counts += self.planes[:-1] @ weights
        else:
            add_rows(self.windows, groups, weights, counts)
        curves, centres = irfs.mixed(irfs.classes(self.index), groups, weights * np.maximum(light, 1e-3), count)
        known = np.zeros((*shape, axis.windows))
        if np.any(dark):
            known += each(dark)[..., None] * axis.sampling.dark
        if np.any(scatter):
            known += each(scatter * light)[..., None] * axis.responses(curves, [0]).reshape(known.shape)
        return Sums(
            axis=axis,
            counts=counts.reshape(known.shape),
            pixels=each(1.0),
            variance=each(self.variance),
            light=np.maximum(each(light), 0),
            irfs=curves.reshape(*shape, -1),
            centres_ns=centres.reshape(shape),
            pulse=irfs.pulse,
            known=known,
        )
