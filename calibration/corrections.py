"""Calibration applied: any pixels' windows, free of their dark level and their scatter."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flimfpga.calibration import hot
from flimfpga.calibration import planes as plane_kernels
from flimfpga.calibration.axis import Axis
from flimfpga.calibration.cube import RUN, Cube, Index, evenly, pick, size_of
from flimfpga.calibration.hot import Meters, meters, own_levels
from flimfpga.calibration.irfs import MISSING
from flimfpga.calibration.planes import TILE, Levels, blank_flagged, empty_tile, put_back, tile_of, to_signal
from flimfpga.calibration.result import Calibration
from flimfpga.calibration.sample import Sample
from flimfpga.common import threads
from flimfpga.common.compiled import BORROWS, FAST, kernel
from flimfpga.common.threads import claim, on_every_core
from flimfpga.fixed.pixels import Flag

_WINDOWS = 16, 24  # For one IRF, and for IRFs that lie apart.
_SAMPLE_PIXELS = 4096
_HOT_RATIO = 5  # A pixel with this many times more flat light of its own than decay has no value.
_MOST_SCATTER = 0.75  # Of the light. Beyond it, what is left depends more on the IRF's errors than on the sample.
_MORE_ROWS = 6  # of a tile: the total, the dark level, and four to work in
_HOT, _NO_IRF, _NO_DECAY = np.uint8(Flag.HOT), np.uint8(Flag.NO_IRF), np.uint8(Flag.NO_DECAY)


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


class Correction(NamedTuple):
    """What is taken off some pixels, in float32. The last four have one value for each of them, or one for all."""

    levels: Levels
    meters: Meters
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


@kernel(plane_kernels, inline="always")
def new_tile(job: Correction) -> np.ndarray:
    """Room for `correct`."""
    return empty_tile(len(job.shape) + _MORE_ROWS)


@kernel(plane_kernels, threads, hot, **FAST, **BORROWS)
def correct(
    job: Correction, sums: np.ndarray, first: int, tile: np.ndarray, variance: np.ndarray, faults: np.ndarray
) -> None:
    """As many pixels of `Cube.sums` from `first` as `faults` has room for, as in `Corrected`.

    The rows of `tile` get the windows, then the total, then the dark level.
    """
    count, windows, bins, zero = len(faults), len(job.shape), np.float32(0), np.float32(0)
    for width in job.shape:
        bins += width
    to_signal(job.levels, sums, first, tile[: windows + 2], faults)
    light, dark, expected, work = tile[windows], tile[windows + 1], tile[windows + 2], tile[windows + 3 :]
    tile_of(job.dark, first, dark[:count])
    tile_of(job.variance, first, variance)
    for pixel in range(count):
        expected[pixel] = _expected(light[pixel], dark[pixel], job.flat_share, bins)
    own_levels(job.meters, tile[: windows + 1], variance, expected, work)

    own, scatter, classes, darkened, scattered = work[0], work[1], work[2], False, False
    tile_of(job.scatter, first, scatter[:count])
    tile_of(job.classes, first, classes[:count])
    for pixel in range(count):
        level = dark[pixel] = dark[pixel] + (zero if faults[pixel] else own[pixel])
        light[pixel] -= level * bins
        variance[pixel] += max(level, zero) * job.counted
        darkened |= level != 0
    for pixel in range(count):
        most = np.float32(_HOT_RATIO) * max(light[pixel], np.sqrt(abs(dark[pixel]) * bins) + np.float32(1))
        is_hot = (dark[pixel] - job.usual_dark) * bins * job.counted > most
        faults[pixel] |= _HOT * is_hot | _NO_IRF * (classes[pixel] == np.float32(MISSING))
        scattered |= scatter[pixel] > 0
    for window in range(windows if darkened else 0):
        row, width = tile[window], job.shape[window]
        for pixel in range(count):
            row[pixel] -= width * dark[pixel]
    if scattered:
        shares = own
        if len(job.prompt) == 1:
            tile_of(job.prompt_sums, 0, shares[:count])
        else:
            for pixel in range(count):
                shares[pixel] = job.prompt_sums[int(classes[pixel])]
        for pixel in range(count):
            faults[pixel] |= _NO_DECAY * (scatter[pixel] * shares[pixel] > _MOST_SCATTER)
            scatter[pixel] = max(scatter[pixel], zero) * light[pixel]
        for window in range(windows):
            row, share = tile[window], job.prompt[0, window]
            if len(job.prompt) == 1:
                for pixel in range(count):
                    row[pixel] -= scatter[pixel] * share
            else:
                for pixel in range(count):
                    row[pixel] -= scatter[pixel] * job.prompt[int(classes[pixel]), window]
    blank_flagged(tile[:windows], faults)


@kernel(plane_kernels, threads, hot, **FAST)
def _correct_in_place(job: Correction, planes: np.ndarray, out: tuple, cursor: np.ndarray) -> None:
    (darks, variances, flags), tile = out, new_tile(job)
    start, stop = claim(cursor, len(flags))
    while start < stop:
        for first in range(start, stop, TILE):
            last = min(first + TILE, stop)
            correct(job, planes, first, tile, variances[first:last], flags[first:last])
            put_back(tile, last - first, planes, first)
            put_back(tile[len(planes) :], last - first, darks, first)
        start, stop = claim(cursor, len(flags))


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

    def correction(self, index: Index, cube: Cube) -> Correction:
        found, axis = self.calibration, self.axis
        return Correction(
            levels=cube.levels(index, axis.bins, found.noise.scale),
            meters=self._meters,
            shape=axis.sampling.dark.astype(np.float32),
            prompt=self.scatter,
            prompt_sums=self.scatter.sum(1),
            flat_share=np.float32(self.flat_share),
            usual_dark=np.float32(found.dark.usual),
            counted=np.float32(not axis.pedestal),
            dark=found.dark.at(index),
            variance=found.survey.variance(index),
            scatter=found.scatter.at(index),
            classes=pick(found.irfs.choice, index),
        )

    def read(self, index: Index, cube: Cube | None = None, sums: np.ndarray | None = None) -> Corrected:
        """These pixels of the calibrated data, or of a later `cube` of the same shape. `sums` is as for `Cube.read`."""
        cube, count = cube or self.calibration.cube, size_of(index)
        job, planes = self.correction(index, cube), cube.sums(index, self.axis.table) if sums is None else sums
        floats, flags = np.empty((2, count), np.float32), np.empty(count, np.uint8)
        on_every_core(functools.partial(_correct_in_place, job, planes, (floats[:1], floats[1], flags)), count)
        return Corrected(planes[:-1].T, planes[-1], floats[0], floats[1], flags)


def own_windows(found: Calibration) -> Corrector:
    """For a few windows that are chosen for these data, and not by a network."""
    apart = np.ptp(found.irfs.centres_ns) > 2 * found.irfs.edge_ns
    return Corrector(found, found.axis.informative(found.irfs, found.components[0], _WINDOWS[int(apart)]))
