"""Pile-up in TCSPC: a channel is blind for a while after each photon, so it misses more of the late ones."""

import functools
from dataclasses import dataclass

import numpy as np

from flimfpga.common.compiled import FAST, kernel
from flimfpga.physics.timing import Timing

_LEAST_OPEN = 0.05  # Of the time; a bin that is blind for longer cannot be corrected.


@kernel(**FAST)
def _blind(columns: np.ndarray, terms: tuple) -> tuple[np.ndarray, np.ndarray]:
    """The blind share of each of `columns` (bins, pixels), and each pixel's total. A NaN counts as no photon."""
    (whole, part, periods, per_photon), (bins, pixels), half = terms, columns.shape, np.float32(0.5)
    before, out = np.zeros((bins + 1, pixels), np.float32), np.empty((bins, pixels), np.float32)
    for k in range(bins):
        counts, start, end = columns[k], before[k], before[k + 1]
        for pixel in range(pixels):
            end[pixel] = start[pixel] + (np.float32(0) if np.isnan(counts[pixel]) else counts[pixel])
    total = before[bins]
    for k in range(bins):
        start, end, early, late, blind = before[k], before[k + 1], before[whole[k]], before[whole[k] + 1], out[k]
        share, turns = part[k], periods[k]
        for pixel in range(pixels):
            earlier = early[pixel] + share * (late[pixel] - early[pixel]) + turns * total[pixel]
            blind[pixel] = ((start[pixel] + end[pixel]) * half - earlier) * per_photon
    return out, total


@kernel(**FAST)
def _undo(columns: np.ndarray, terms: tuple) -> None:
    blind, total = _blind(columns, terms)
    raised = np.full(len(total), 1e-30, np.float32)
    for k in range(len(columns)):
        counts, lost = columns[k], blind[k]
        for pixel in range(len(total)):
            counts[pixel] = found = counts[pixel] / max(np.float32(1) - lost[pixel], np.float32(_LEAST_OPEN))
            raised[pixel] += np.float32(0) if np.isnan(found) else found
    for pixel in range(len(total)):
        raised[pixel] = total[pixel] / raised[pixel]
    for counts in columns:
        for pixel in range(len(total)):
            counts[pixel] *= raised[pixel]


@dataclass(frozen=True)
class DeadTime:
    """A channel that is blind for `dead_ns` after each photon that it counts, in a pixel lit for `dwell_s`."""

    timing: Timing
    dead_ns: float
    dwell_s: float

    @functools.cached_property
    def _terms(self) -> tuple:
        """Where the dead time before each bin began, in bins, parts of a bin and periods; and one photon's share."""
        timing, cycle_ns = self.timing, max(self.timing.period_ns, self.timing.window_ns)
        periods, phase = np.divmod(timing.times_ns - self.dead_ns, cycle_ns)
        place = np.minimum(phase / timing.bin_ns, timing.bins)
        whole = np.minimum(place.astype(np.uint32), timing.bins - 1)
        return whole, np.float32(place - whole), np.float32(periods), np.float32(cycle_ns * 1e-9 / self.dwell_s)

    def blind_share(self, row: np.ndarray) -> np.ndarray:
        """Of the laser's pulses, in which each bin of a float32 decay was blind: one for each photon counted within the
        dead time before it, in this period or in earlier ones.
        """
        return _blind(row.reshape(-1, 1), self._terms)[0].ravel()

    def undo(self, columns: np.ndarray) -> None:
        """Make float32 decays (bins, pixels) as they would be with no dead time. Each keeps its photons and noise."""
        _undo(columns, self._terms)
