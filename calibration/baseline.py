"""Taking the baseline, and its noise, off a measured IRF."""

import math

import numpy as np

from flimfpga.common.small import mean_and_deviation, median

_PULSE_SIGMAS = 8  # How far a pulse stands above the noise of its baseline.


def _reach(bins: int) -> int:
    return max(1, bins // 40)


def baseline_bins(curve: np.ndarray) -> np.ndarray:
    """Which bins of a measured IRF hold only its baseline: its lowest plateau, or none if it has no baseline."""
    bins, reach, seen = len(curve), _reach(len(curve)), np.flatnonzero(curve)
    found = np.zeros(bins, bool)
    if not len(seen) or seen[-1] - seen[0] < max(0.4 * bins, 2 * reach + 3):
        return found
    # Zeros at the ends are dead bins only if a long plateau lies between them. The bins beside them are half dead.
    padded = seen[0] > 1 or seen[-1] < bins - 2
    inner = slice(seen[0] + (seen[0] > 0), seen[-1] + (seen[-1] == bins - 1))
    values = curve[inner].astype(float)
    smooth = np.convolve(values, np.ones(2 * reach + 1), "valid") / (2 * reach + 1)
    smooth = smooth.take(np.arange(-reach, len(smooth) + reach), mode="clip")
    level, peak = smooth.min(), values.max()
    steps = abs(np.diff(values))[np.maximum(values[1:], values[:-1]) <= level + (peak - level) / 3]
    noise = max(median(steps) if len(steps) else 0, min(abs(curve[seen]).min(), peak / 20) / 2 * (level == 0))
    slack, ceiling = 0.01 * abs(level) + 1e-6 * abs(peak), (level + peak) / 2
    # The first level is the lowest of many windows, so it lies well under the plateau. Later rounds shed a faint tail.
    for sigmas in 6, 3, 3, 2.5, 2.5:
        quiet = (smooth <= level + sigmas * noise / math.sqrt(2 * reach + 1) + slack) & (values <= ceiling)
        quiet &= values <= level + 6 * noise + slack
        level, noise = mean_and_deviation(values[quiet]) if quiet.any() else (level, noise)
    if padded:
        found[inner] = quiet & (quiet.mean() > 0.4 and peak - level > _PULSE_SIGMAS * noise)
    else:  # The flank of a pulse that was cropped is no plateau.
        found[inner] = quiet & (quiet.mean() > 0.12 or noise < 0.02 * (peak - level))
    return found


def clean(curve: np.ndarray) -> np.ndarray:
    """A measured IRF without its baseline, and with zeros where there is only noise; all zeros if no pulse shows.

    >>> pulse = 1000 * np.exp(-0.5 * ((np.arange(200) - 30) / 2) ** 2)
    >>> found = clean(np.random.default_rng(0).poisson(pulse + 50))
    >>> print(f"{found @ np.arange(200) / found.sum():.0f} {found[60:].max()}")
    30 0.0
    """
    quiet, width = curve[baseline_bins(curve)], 2 * _reach(len(curve)) + 1
    level, noise = mean_and_deviation(quiet) if len(quiet) else (0.0, 0.0)
    above = curve - level
    if not above.max() > _PULSE_SIGMAS * noise:
        return np.zeros(len(curve))
    # A faint tail shows only in the sum of many bins.
    lit = (np.convolve(above, np.ones(width), "same") >= 4 * noise * math.sqrt(width)) | (above > 6 * noise)
    return above * (lit & ((curve != 0) | (level < 3 * noise)))
