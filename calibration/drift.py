"""Whether a later frame still agrees with a calibration: has the pulse moved, or has the flat light changed?"""

import dataclasses
from typing import NamedTuple

import numpy as np

from flimfpga.calibration.cube import RUN, Cube, evenly
from flimfpga.calibration.fields import Tiling
from flimfpga.calibration.given import Flat
from flimfpga.calibration.likelihood import DARK, SHARE, SHIFT
from flimfpga.calibration.model import Belief, Fits, Sums, fit
from flimfpga.calibration.result import Calibration
from flimfpga.calibration.sample import Sample
from flimfpga.calibration.stray import JITTER, Change, Changes, View
from flimfpga.calibration.tiles import is_dim

_TILES, _PIXELS = 16, 16_384
_SIGMAS = 4.5  # Chance gives this in one frame of 5,000.
# Log odds of other flat light. Where it is only possible, a frame is doubted if more than this share of the light is
# at stake, as a root mean square. That would move a lifetime by about 4 %.
_CLEAR, _POSSIBLE, _HARMLESS_FLAT = 3.0, -1.5, 0.03
_OTHER_LIGHT = 0.2  # In the log. A sample whose light differs by this much has changed, whatever its decay.


class Seen(NamedTuple):
    """A frame's summed decays, and the light of some of its pixels, which are the same in every frame."""

    sums: Sums
    totals: np.ndarray


def in_tiles(calibration: Calibration, cube: Cube) -> Seen:
    """A frame with the calibrated one's shape, in a few tiles."""
    tiling, index, found = Tiling.of(cube, _TILES, RUN), evenly(cube.pixels, _PIXELS, RUN), calibration
    sample = Sample.read(dataclasses.replace(found.survey, cube=cube), found.axis, found.irfs, index)
    dark, scatter = found.dark.at(sample.index), found.scatter.at(sample.index)
    light = (sample.total - dark * found.axis.sampling.dark.sum()) / (1 + found.share)
    groups = 2 * tiling.locate(sample.index)[0] + is_dim(sample, dark * found.axis.sampling.dark.sum())
    sums = sample.sums(found.irfs, groups, (len(tiling), 2), light, dark=dark, scatter=scatter)
    return Seen(sums, np.bincount(sample.index, light, cube.pixels)[index])


def frame_sums(calibration: Calibration, columns: np.ndarray) -> Sums:
    """From the sum of each bin over a frame's pixels, in the data's units and free of pile-up."""
    found, axis, pixels = calibration, calibration.axis, calibration.cube.frame_pixels
    counts = axis.summed(columns - pixels * found.cube.dark.mean(dtype=float)) / found.noise.scale
    known = pixels * found.dark.values.mean() * axis.sampling.dark
    return Sums(
        axis=axis,
        counts=counts[None, None],
        pixels=np.full((1, 1), pixels),
        variance=np.full((1, 1), pixels * found.sample.variance.mean()),
        light=np.full((1, 1), max((counts - known).sum(), 0) / (1 + found.share)),
        irfs=found.irfs.curves.mean(0)[None, None],
        centres_ns=np.full((1, 1), found.irfs.centres_ns.mean()),
        pulse=found.irfs.pulse,
        known=known[None, None],
    )


class Watch:
    """The calibrated frame's own sums are fitted like later ones, so that whatever the sums distort cancels.

    Flat light can undo what a shorter lifetime did to the decay. So a frame is also compared with the last one in
    which the sample was seen to change, and frames must come in their order.
    """

    def __init__(self, calibration: Calibration, first: Seen) -> None:
        self._calibration, self._changes = calibration, Changes(calibration)
        self._fits = self._fit(first.sums)
        self._first = self._latest = View.of(self._fits.sums, first.totals)

    def _fit(self, sums: Sums) -> Fits:
        found = self._calibration
        belief = Belief.about(found.irfs.pulse).but(SHARE, value=found.share)
        belief = belief.but(DARK, sigma=np.inf).but(SHIFT, sigma=10 * found.irfs.edge_ns)
        return fit(dataclasses.replace(sums, error=found.fits.sums.error), belief, *found.components, tau_sigma=1.0)

    def _has_moved(self, now: Fits) -> bool:
        before, harmless = self._fits, JITTER * self._calibration.irfs.edge_ns
        change, variance = (now.instrument - before.instrument)[:, SHIFT], (now.variance + before.variance)[:, SHIFT]
        precision = (now.sums.pixels.sum(1) * before.sums.pixels.sum(1) > 0) / np.maximum(variance, 1e-30) + 1e-30
        change = np.append(change, np.average(change, weights=precision))
        return bool((abs(change) > np.hypot(_SIGMAS / np.sqrt(np.append(precision, precision.sum())), harmless)).any())

    def _changes_to(self, now: View) -> list[Change]:
        earlier = [self._first] if self._latest is self._first else [self._first, self._latest]
        return [self._changes.between(before, now) for before in earlier]

    def agrees(self, seen: Seen) -> bool:
        fits = self._fit(seen.sums)
        if self._has_moved(fits):
            return False
        now = View.of(fits.sums, seen.totals)
        changes = self._changes_to(now)
        for change in changes:
            harmful = np.hypot(change.counts[0], change.sigma[0]) > _HARMLESS_FLAT * now.light[0, 0]
            if change.flat_odds.max() > _CLEAR or (harmful and change.flat_odds[0] > _POSSIBLE):
                return False
        if changes[-1].sample_odds[0] > 0 or abs(np.log(now.light / self._latest.light)[0, 0]) > _OTHER_LIGHT:
            self._latest = now
        return True

    def flat(self, seen: Seen) -> Flat | None:
        """For a new calibration on this frame: the change shows its flat light far better than it does alone."""
        fits, found = self._fit(seen.sums), self._calibration
        if self._has_moved(fits):
            return None
        change = max(self._changes_to(View.of(fits.sums, seen.totals)), key=lambda each: each.flat_odds[0])
        bins = max(seen.sums.pixels.sum(), 1) * found.axis.sampling.dark.sum()
        return Flat(found.dark.values.mean() + change.counts[0] / bins, change.sigma[0] / bins, found.share)
