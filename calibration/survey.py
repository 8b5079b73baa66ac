"""A first look at a bounded sample of the pixels: the detector's noise, its live bins and its clipping level."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration import detector
from flimfpga.calibration.cube import RUN, Cube, Index, evenly, pick, take
from flimfpga.calibration.detector import Noise
from flimfpga.calibration.given import FEWEST_BINS, Given, NothingToFit
from flimfpga.common.errors import InputError
from flimfpga.fixed.pixels import Flag

_FIRST_PIXELS, _MOST_VALUES = 1536, 1 << 25
_WANTED_COUNTS = 4e5  # Enough to show a reflection of 0.05 %.
_CACHED_VALUES = 1 << 17
_SAME_GAIN = 0.2  # A stated gain is believed if the noise agrees to within this share.


@dataclass(frozen=True, kw_only=True, eq=False)
class Survey:
    """`cube` has its clipping level. `summed` is the decay of the pixels in `index`, in Poisson counts."""

    cube: Cube
    noise: Noise
    live: np.ndarray
    index: np.ndarray
    summed: np.ndarray

    def variance(self, index: Index) -> np.ndarray:
        """What read noise, or the counts that were given as background, add to each bin, in Poisson counts."""
        cube, noise = self.cube, self.noise
        if noise.analog:
            return np.full(1, noise.floor * (1 if cube.blank is None else 2) / noise.scale**2, np.float32)
        variance = np.maximum(pick(cube.dark, index), 0) / noise.scale
        if cube.blank is not None:
            variance = variance + 2 * np.maximum(take(cube.blank, index).mean(1), 0) / noise.scale
        return variance.astype(np.float32, copy=False)


def _check_pile_up(cube: Cube, raw: np.ndarray, peak: float) -> None:
    if cube.binary_frames and peak > cube.binary_frames:
        raise InputError(
            f"the data reach {peak:g}, more than {cube.binary_frames} binary frames can count; "
            "give their number with --binary-frames, or 0 if pile-up is already corrected"
        )
    if (channel := cube.dead_time) and channel.blind_share(raw.mean(0, dtype=np.float32)).max() > 1:
        raise InputError(
            f"a pixel has {raw.sum(1).mean():.0f} photons, more than a channel with a dead time of {channel.dead_ns:g} "
            f"ns can count in {1e6 * channel.dwell_s:g} µs; check --dead-time-ns, and that --dwell-us is for all scans"
        )


def _inspect(given: Given, index: np.ndarray, raw: np.ndarray) -> tuple[Cube, Noise, np.ndarray, int]:
    """The cube with its clipping level, the noise, and the sum in Poisson counts and number of the unclipped rows."""
    cube, peaks = given.cube, (raw if given.wanted.all() else raw[:, given.wanted]).max(1)
    _check_pile_up(cube, raw, peaks.max())
    if not given.clip_level_given:
        cube = dataclasses.replace(cube, clip_level=min(cube.clip_level, detector.find_clip_level(raw, peaks)))
    usable = peaks < cube.clip_level
    rows, wanted = raw if usable.all() else raw[usable], given.wanted.astype(np.float32)
    summed, totals, step = np.zeros(cube.bins), np.empty(len(rows), np.float32), max(_CACHED_VALUES // cube.bins, 1)
    for start in range(0, len(rows), step):
        some = cube.linear(rows[start : start + step])
        summed += np.ones(len(some), np.float32) @ some
        totals[start : start + step] = some @ wanted
    if cube.binary_frames or not summed.any():
        return cube, Noise(), summed, len(rows)
    offset = float(pick(cube.dark, index).mean()) if given.background_given and cube.blank is None else None
    order = np.argsort(totals)
    bright, dim = (
        cube.linear(rows[x]).compress(given.wanted, 1)
        for x in (np.sort(order[-detector.ROWS :]), order[: detector.ROWS])
    )
    noise = detector.estimate_noise(bright, dim, given.detector, offset)
    if given.noise_scale and abs(noise.scale / given.noise_scale - 1) < _SAME_GAIN:
        noise = dataclasses.replace(noise, scale=given.noise_scale)
    return cube, noise, summed / noise.scale, len(rows)


def survey(given: Given) -> Survey:
    most = max(_MOST_VALUES // given.cube.bins, _FIRST_PIXELS)
    count = min(_FIRST_PIXELS * (4 if given.gated else 1), most)  # Much of a camera's field is often dark.
    while True:
        index = evenly(given.cube.pixels, count, RUN)
        raw = take(given.cube.counts, index)
        raw = np.nan_to_num(raw, posinf=0, neginf=0) if raw.dtype.kind == "f" else raw
        cube, noise, summed, pixels = _inspect(given, index, raw)
        seen = summed[summed != 0]
        light = float(seen.sum() - len(seen) * np.partition(seen, len(seen) // 8)[len(seen) // 8]) if len(seen) else 0
        if light > _WANTED_COUNTS / 2 or len(index) == cube.pixels or count == most:
            break
        count = min(int(count * _WANTED_COUNTS / max(light, 1)), most)
    if not summed.any():
        if raw.any():
            message = f"every pixel that has light is clipped, at {cube.clip_level:g}"
            raise NothingToFit(message, Flag.CLIPPED, cube, given.wanted)
        raise NothingToFit("the data hold no light", Flag.TOO_DIM, cube, given.wanted)
    if noise.truncated:
        raise InputError(
            f"the noise of {given.source} shows that a background was taken off and negative values were then set to "
            "0, which bends every decay; fit the raw data, with that background as --background"
        )
    live = detector.live_bins(summed) & given.wanted
    if live.sum() < FEWEST_BINS:
        raise InputError(f"only {live.sum()} of the {cube.bins} time bins can be used; a decay needs {FEWEST_BINS}")
    live = detector.without_stray_ends(raw, live)
    if noise.analog and not given.background_given:
        # A first guess, which keeps the offset from counting as photons. The fit refines it.
        level = summed[detector.quiet_bins(summed, live)].mean() * noise.scale / pixels
        cube = dataclasses.replace(cube, dark=np.full(1, level, np.float32))
    summed -= pick(cube.dark, index).mean() * pixels / noise.scale
    return Survey(cube=cube, noise=noise, live=live, index=index, summed=summed)
