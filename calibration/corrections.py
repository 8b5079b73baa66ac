"""Calibration applied: any pixels' windows, free of their dark level and their scatter."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flimfpga.calibration import cube as cubes
from flimfpga.calibration import hot
from flimfpga.calibration.axis import Axis
from flimfpga.calibration.cube import (
    CHUNK,
    RUN,
    TILE,
    Cube,
    Index,
    Levels,
    blank_flagged,
    evenly,
    pick,
    size_of,
    tile_of,
    to_signal,
)
from flimfpga.calibration.hot import Meters, meters, own_levels
from flimfpga.calibration.irfs import MISSING
from flimfpga.calibration.result import Calibration
from flimfpga.calibration.sample import Sample
from flimfpga.common.compiled import FAST, kernel
from flimfpga.common.threads import in_parallel
from flimfpga.fixed.pixels import Flag

_WINDOWS = 16, 24  # For one IRF, and for IRFs that lie apart.
_SAMPLE_PIXELS = 4096
_HOT_RATIO = 5  # A pixel with this many times more flat light of its own than decay has no value.
_MOST_SCATTER = 0.75  # Of the light. Beyond it, what is left depends more on the IRF's errors than on the sample.
_HOT, _NO_IRF, _NO_DECAY = np.uint8([Flag.HOT, Flag.NO_IRF, Flag.NO_DECAY])


class Corrected(NamedTuple):
    """In Poisson counts.

    Attributes:
        windows: float32 (pixels, windows): the decay, with the flat share that follows it. 0 for a flagged pixel.
        total: The pixel's light, scatter included.
        dark: The level that was taken off each bin, beyond any background that was given.
        variance: What dark counts and read noise add to each bin.
    """

    windows: np.ndarray
    total: np.ndarray
    dark: np.ndarray
    variance: np.ndarray
    flags: np.ndarray


class _Terms(NamedTuple):
    """What `_correct` takes off, in float32. The last four have one value for each pixel in hand, or one for all."""

    shape: np.ndarray  # of the dark level
    prompt: np.ndarray  # `Corrector.scatter`, and the sum of each of its rows
    prompt_sums: np.ndarray
    flat_share: np.float32
    usual_dark: np.float32
    counted: np.float32  # 1 where the dark level is counts, and 0 where it is a camera's offset
    dark: np.ndarray
    variance: np.ndarray
    scatter: np.ndarray
    classes: np.ndarray


@kernel(**FAST)
def _expected(total: Any, dark: Any, flat_share: np.float32, bins: np.float32) -> Any:
    return dark + flat_share * (total / bins - dark)


@kernel(cubes, hot, **FAST)
def _correct(levels: Levels, meters: Meters, terms: _Terms, out: tuple, start: int, stop: int) -> None:
    """`out` has `Cube.sums`, which become the windows and the totals; then the rest of `Corrected`."""
    (planes, darks, variances, flags), bins, zero = out, terms.shape.sum(), np.float32(0)
    work, spare, own_classes = np.empty((3, TILE), np.float32), np.empty(TILE, np.float32), np.empty(TILE, np.int16)
    for first in range(start, stop, TILE):
        last = min(first + TILE, stop)
        to_signal(levels, planes, flags, first, last)
        light, dark, variance, faults = (
            planes[-1, first:last],
            darks[first:last],
            variances[first:last],
            flags[first:last],
        )
        count, own = len(light), work[0]
        expected, scatter, classes = spare[:count], spare[:count], own_classes[:count]
        tile_of(terms.dark, first, dark)
        tile_of(terms.variance, first, variance)
        for pixel in range(count):
            expected[pixel] = _expected(light[pixel], dark[pixel], terms.flat_share, bins)
        own_levels(meters, planes, first, variance, expected, work)
        tile_of(terms.scatter, first, scatter)
        tile_of(terms.classes, first, classes)
        darkened = scattered = False
        for pixel in range(count):
            level = dark[pixel] = dark[pixel] + (zero if faults[pixel] else own[pixel])
            light[pixel] -= level * bins
            variance[pixel] += max(level, zero) * terms.counted
            most = np.float32(_HOT_RATIO) * max(light[pixel], np.sqrt(abs(level) * bins) + np.float32(1))
            is_hot = (level - terms.usual_dark) * bins * terms.counted > most
            faults[pixel] |= _HOT * is_hot | _NO_IRF * (classes[pixel] == MISSING)
            darkened |= level != 0
            scattered |= scatter[pixel] > 0
        for window in range(len(terms.shape) if darkened else 0):
            row, width = planes[window, first:last], terms.shape[window]
            for pixel in range(count):
                row[pixel] -= width * dark[pixel]
        if scattered:
            for pixel in range(count):
                faults[pixel] |= _NO_DECAY * (scatter[pixel] * terms.prompt_sums[classes[pixel]] > _MOST_SCATTER)
                scatter[pixel] = max(scatter[pixel], zero) * light[pixel]
            for window in range(len(terms.shape)):
                row, share = planes[window, first:last], terms.prompt[0, window]
                if len(terms.prompt) == 1:
                    for pixel in range(count):
                        row[pixel] -= scatter[pixel] * share
                else:
                    for pixel in range(count):
                        row[pixel] -= scatter[pixel] * terms.prompt[classes[pixel], window]
        blank_flagged(planes, flags, first, last)


@dataclass(frozen=True, eq=False)
class Corrector:
    """For one set of windows."""

    calibration: Calibration
    axis: Axis

    @functools.cached_property
    def decay(self) -> np.ndarray:
        """The sample's mean decay, for one count a period."""
        return self._decay(self.axis)

    def _decay(self, axis: Axis) -> np.ndarray:
        taus_ns, shares = self.calibration.components
        return shares @ axis.responses(self.calibration.irfs.mean, taus_ns)[0]

    @functools.cached_property
    def _reach(self) -> float:
        """The light in the calibration's windows, of which its shares are shares, over that in these."""
        return float(self._decay(self.calibration.axis).sum() / self.decay.sum())

    @functools.cached_property
    def flat_share(self) -> float:
        """Of a corrected pixel's counts."""
        flat = self.calibration.share * self._reach * self.axis.exposure.sum() / self.calibration.axis.exposure.sum()
        return float(flat / (1 + flat))

    @functools.cached_property
    def scatter(self) -> np.ndarray:
        """(classes, windows): the share of a pixel's `total` that each window loses, for a scatter of 1."""
        prompt = self.axis.responses(self.calibration.irfs.curves, [0])[:, 0]
        return (prompt * self._reach * (1 - self.flat_share)).astype(np.float32)

    @functools.cached_property
    def sampled(self) -> np.ndarray:
        """Some pixels from all over the data."""
        return evenly(self.calibration.cube.pixels, _SAMPLE_PIXELS, RUN)

    @functools.cached_property
    def _sampled_sums(self) -> np.ndarray:
        return self.calibration.cube.sums(self.sampled, self.axis.table)

    @functools.cached_property
    def sample(self) -> Corrected:
        """Of the pixels in `sampled`."""
        return self.read(self.sampled, sums=self._sampled_sums.copy())

    @functools.cached_property
    def _meters(self) -> Meters:
        found, bins = self.calibration, np.float32(self.axis.sampling.dark.sum())
        if min(found.cube.shape) < 3:
            return Meters.blind(self.axis)
        sample = Sample.read(found.survey, self.axis, found.irfs, self.sampled, self._sampled_sums.copy())
        expected = _expected.py_func(sample.total, found.dark.at(sample.index), np.float32(self.flat_share), bins)
        plain = meters(self.axis, found.irfs, found.fits)
        return plain.tuned(sample, expected, camera=found.given.gated or found.noise.analog) if len(sample) else plain

    @functools.cached_property
    def _lasting(self) -> tuple:
        """The `_Terms` that are the same for any pixels."""
        scalars = self.flat_share, self.calibration.dark.usual, not self.axis.pedestal
        return self.axis.sampling.dark.astype(np.float32), self.scatter, self.scatter.sum(1), *np.float32(scalars)

    def read(self, index: Index, cube: Cube | None = None, sums: np.ndarray | None = None) -> Corrected:
        """These pixels of the calibrated data, or of a later `cube` of the same shape. `sums` is as for `Cube.read`."""
        found, count = self.calibration, size_of(index)
        cube, gauges = cube or found.cube, self._meters
        planes = cube.sums(index, self.axis.table) if sums is None else sums
        variance, classes = found.survey.variance(index), pick(found.irfs.choice, index)
        terms = _Terms(*self._lasting, found.dark.at(index), variance, found.scatter.at(index), classes)
        levels = cube.levels(index, self.axis.bins, found.noise.scale)
        out = planes, np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count, np.uint8)
        in_parallel(lambda part: _correct(levels, gauges, terms, out, part.start, part.stop), count, CHUNK)
        return Corrected(planes[:-1].T, planes[-1], *out[1:])


def own_windows(found: Calibration) -> Corrector:
    """For a few windows that are chosen for these data, and not by a network."""
    apart = np.ptp(found.irfs.centres_ns) > 2 * found.irfs.edge_ns
    return Corrector(found, found.axis.informative(found.irfs, found.components[0], _WINDOWS[int(apart)]))
