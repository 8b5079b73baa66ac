"""Whether a calibration still holds for a frame whose counts only the board has seen.

The frame's tally and its pixels' totals show whether the pulse has moved or the flat light has changed. Where the
sample leaves part of the field empty, that part must also stay as dark, which holds however the sample changes.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from flimfpga.calibration.drift import Seen, Watch
from flimfpga.fitting.plan import Plan
from flimfpga.fixed.front_end import pile_up_scale
from flimfpga.fixed.pixels import Results

_TILE = 4  # pixels a side, which fit between cells
_EMPTY_SHARE = 0.05  # of the tiles
_EMPTY_LIGHT = 0.03  # Of the sample's light. If the darkest tiles have more, they follow the sample and show nothing.
_HARMLESS_LIGHT = 0.01  # Of the sample's light. As flat light, this moves a lifetime by about 2 %.
_SIGMAS = 4.5
_BRIGHTNESS_GROUPS = 64
_NEWTON_STEPS = 12


class _Levels(NamedTuple):
    """The mean total in the darkest tiles, its variance, and how much more a pixel of the sample has."""

    empty: float
    variance: float
    sample: float

    @classmethod
    def of(cls, totals: np.ndarray) -> "_Levels":
        high, wide = (min(_TILE, side) for side in totals.shape)
        rows, columns = totals.shape[0] // high, totals.shape[1] // wide
        whole = totals[: rows * high, : columns * wide].reshape(rows, high, columns, wide)
        tiles = whole.swapaxes(1, 2).reshape(rows * columns, -1)
        # Half of a tile's pixels choose it and the other half measure it, so that noise does not pass for darkness.
        choosing, measuring = tiles[:, ::2].mean(1, float), tiles[:, ::-2].mean(1, float)
        limit = np.quantile(choosing, _EMPTY_SHARE)
        above = np.maximum(choosing - limit, 0)
        sample = float(above @ above / (above.sum() or 1))
        darkest = np.minimum(measuring[choosing <= limit], limit + _EMPTY_LIGHT * sample)  # Some hold a cell's edge.
        return cls(darkest.mean(), darkest.var() / darkest.size, sample)


def undo_summed_pile_up(means: np.ndarray, light: np.ndarray, binary_frames: int) -> np.ndarray:
    """Each gate's mean photons, from its mean counts over pixels that share a decay but differ in their `light`.

    >>> light, decay = np.linspace(0, 2, 1000), np.array([150.0, 20.0])
    >>> counts = 200 * -np.expm1(-np.outer(light, decay) / 200)
    >>> undo_summed_pile_up(counts.mean(0), light, 200).round()
    array([150.,  20.])
    """
    ordered = np.sort(np.maximum(light, 0))
    starts = np.unique(np.linspace(0, len(ordered), _BRIGHTNESS_GROUPS, endpoint=False).astype(int))
    sizes = np.diff(starts, append=len(ordered))
    levels = np.add.reduceat(ordered, starts) / sizes / ordered.mean() if ordered.any() else np.ones(len(sizes))
    shares, photons = sizes / len(ordered), np.array(means, float)
    # The counts are concave in the photons, so from below Newton's steps never overshoot.
    for _ in range(_NEWTON_STEPS):
        missed = np.exp(-np.outer(photons, levels) / binary_frames)
        slope = np.maximum(missed @ (shares * levels), 1 / (2 * binary_frames))
        photons += (means - binary_frames * (1 - missed @ shares)) / slope
    return photons


class Lookout:
    """For a `plan` of raw words, and the `counts` (Y, X, bins) that it was calibrated on."""

    def __init__(self, plan: Plan, counts: np.ndarray) -> None:
        self._plan = plan
        first = self._held(counts)
        self._first, self._watch = _Levels.of(first.totals.reshape(plan.shape)), Watch(plan.calibration, first)

    def agrees(self, sums: np.ndarray, results: Results, share: float = 1.0) -> bool:
        """From each bin's raw sum over the next frame, which has `share` of the calibrated one's exposure."""
        before, now = self._first, _Levels.of(results.total.reshape(self._plan.shape) / share)
        if abs(before.empty) < _EMPTY_LIGHT * before.sample:
            change = now.empty - before.empty * now.sample / before.sample
            if abs(change) > np.hypot(_HARMLESS_LIGHT * now.sample, _SIGMAS * np.sqrt(now.variance + before.variance)):
                return False
        return self._watch.agrees(self._seen(sums, results.total, share))

    def renewed(self, counts: np.ndarray) -> Plan:
        """A plan that is calibrated on a later frame, and knows how its flat light has changed."""
        return self._plan.renewed(counts, self._watch.flat(self._held(counts)))

    def _held(self, counts: np.ndarray) -> Seen:
        """By way of what a board would report, so that the errors of that cancel."""
        words = counts.reshape(-1, counts.shape[-1]).astype(np.uint16, copy=False)
        return self._seen(words.sum(0), self._plan.front_end.gather(words, self._plan.header.dark).total, 1.0)

    def _seen(self, sums: np.ndarray, totals: np.ndarray, share: float) -> Seen:
        whole = self._plan.frame_sums(self._linear(sums, totals) / share)
        return Seen(dataclasses.replace(whole, trust=share), totals / share)

    def _linear(self, sums: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """The sums as they would be after the front end's pile-up table."""
        front_end, pixels = self._plan.front_end, len(totals)
        if front_end.pile_up is None:
            return sums.astype(float)
        frames, dark = len(front_end.pile_up) - 1, self._plan.header.dark * np.count_nonzero(front_end.windows >= 0)
        photons = undo_summed_pile_up(sums / pixels, totals + dark.astype(float), frames)
        return photons * pixels * pile_up_scale(frames)
