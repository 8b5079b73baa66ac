"""What a sample of pixels shows about the detector: its noise, its dead bins and the level at which it clips."""

from dataclasses import dataclass

import numpy as np

from flimfpga.common.compiled import BORROWS, FAST, kernel
from flimfpga.common.small import median, moving_sum, runs_of
from flimfpga.physics.instrument import Detector

ROWS = 128  # Pixels that give the noise to a few per cent.
_DEAD_EVIDENCE = 12.0  # Counts that a run of empty bins should have held: by chance, 1 in 160,000.
_DEAD_REACH = 12  # bins, over which a decay is about level
_DIFFERENCE_GAIN = 70  # The variance of a fourth difference, over that of one bin.
_FEW_GATES = 24  # With fewer, a decay is not smooth from gate to gate, and the noise is read between pixels.
CHI2_MEDIAN = 0.455  # of the square of a standard normal variable
_NOISE_COUNTS = 200  # in the faint bins, before their noise says anything
_SAME_NOISE = 2.5  # Variances over means that differ by less than this factor may be the same.
_TRUNCATED_NOISE = 1.15  # Counts are never this much noisier in their faint bins than in their bright ones.


@dataclass(frozen=True)
class Noise:
    """variance = scale · signal + floor, in the data's own units.

    Attributes:
        scale: What one Poisson count is worth.
        analog: Whether the data are a camera's levels, whose offset has no Poisson noise, rather than counts.
        floor: An analog camera's read noise, as a variance.
        truncated: Whether a background was taken off and the negative values were then set to 0.
    """

    scale: float = 1.0
    analog: bool = False
    floor: float = 0.0
    truncated: bool = False


def _smooth(curve: np.ndarray, reach: int) -> np.ndarray:
    return moving_sum(curve, reach) / (2 * reach + 1)


def quiet_bins(summed: np.ndarray, live: np.ndarray) -> np.ndarray:
    """The indices of the darkest eighth of the live bins."""
    places = np.flatnonzero(live)
    return places[np.argsort(_smooth(summed[places], 1 + len(places) // 100))[: max(len(places) // 8, 1)]]


def count_step(rows: np.ndarray) -> float:
    """The step in which `rows` count, or 0 if they are not whole numbers."""
    if not np.array_equal(rows, np.rint(rows)):
        return 0.0
    if (rows == 1).any():
        return 1.0
    some = rows[rows != 0][:: max(1, rows.size // 4096)].astype(np.int64)
    return max(float(np.gcd.reduce(some)), 1.0)


def _calm_bins(summed: np.ndarray) -> np.ndarray:
    """Faintest first, the bins in which a fourth difference cancels the decay: not at a rise, a fall or a dead end."""
    jumps = abs(np.diff(_smooth(summed, len(summed) // 500), prepend=summed[0]))
    seen = np.flatnonzero(summed)
    rough = (jumps > 0.3 * jumps.max()) & (jumps**2 > 16 * median(jumps) ** 2)
    rough[: seen[0] + 1] = rough[seen[-1] :] = True
    calm = np.flatnonzero(_smooth(rough.astype(float), 3) == 0)
    if len(calm) < 4:
        calm = 2 + np.argsort(abs(np.diff(summed, 4)))[:4]
    return calm[np.argsort(_smooth(summed, 2)[calm])]


@kernel(**FAST, **BORROWS)
def _moments(rows: np.ndarray, bins: np.ndarray) -> tuple[float, float]:
    """The mean of these bins, and their variance about a smooth decay."""
    total, squares, last = 0.0, 0.0, rows.shape[1] - 1
    for row in range(len(rows)):
        for at in bins:
            near, far = (
                rows[row, max(at - 1, 0)] + rows[row, min(at + 1, last)],
                rows[row, max(at - 2, 0)] + rows[row, min(at + 2, last)],
            )
            total, squares = total + rows[row, at], squares + (far - 4.0 * near + 6.0 * rows[row, at]) ** 2
    count = len(rows) * len(bins)
    return total / count, squares / count / _DIFFERENCE_GAIN


def _few_gates(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gate's mean and variance, from pixels that follow each other, once their brightness is allowed for."""
    summed = rows.mean(0, dtype=float)
    steps, shape = np.diff(rows.astype(float), axis=0) / np.sqrt(2), summed - summed.min()
    along = shape / max(float(np.linalg.norm(shape)), 1e-30)
    rest = steps - np.outer(steps @ along, along)
    variance = np.median(rest**2, 0) / CHI2_MEDIAN / np.maximum(1 - along**2, 0.05)
    order = np.argsort(summed)
    return summed[order], variance[order]


def estimate_noise(bright: np.ndarray, dim: np.ndarray, detector: Detector | None, offset: float | None) -> Noise:
    """From the scatter between neighbouring bins of a sample's brightest and dimmest `ROWS`, free of pile-up.

    `offset` is their mean dark level, if it is known.
    """
    step, summed = count_step(bright), bright.mean(0, dtype=float)
    least, signed = 1e-7 * abs(summed).max(), bool(bright.min() < 0)
    if len(summed) < _FEW_GATES and len(bright) > _FEW_GATES:
        (means, variances), third = _few_gates(bright), max(len(summed) // 3, 2)
        low, high, low_variance, high_variance = (
            float(x[part].mean()) for x in (means, variances) for part in (slice(third), slice(-third, None))
        )
        faintest, zeros = (float(means[0]), float(variances[0])), 0.0
    else:
        calm = _calm_bins(summed)
        third = max(len(calm) // 3, 2)
        (low, low_variance), (high, high_variance) = _moments(bright, calm[:third]), _moments(bright, calm[-third:])
        faintest, zeros = _moments(dim, calm[: max(len(calm) // 10, 2)]), float(np.mean(bright[:, calm[:third]] == 0))
    counted = min(low / (step or least), 1) * third * len(bright)
    noisy = high_variance > max(0.2 * step**2, least**2) and counted > _NOISE_COUNTS
    contrast = low_variance * high / (high_variance * low) if noisy else 1.0
    # The variance of a variance from n counts is about 6/n here, as neighbouring differences share their bins.
    truncated = not signed and zeros > 0.2 and contrast > _TRUNCATED_NOISE + 4 * np.sqrt(6 / max(counted, 1))
    proportional = 1 / _SAME_NOISE < contrast < _SAME_NOISE
    on_pedestal = not proportional and (detector is None or low_variance < 0.3 * low * step)
    if not (signed or on_pedestal or detector is Detector.ICCD):
        ratio = (low_variance + high_variance) / max(low + high, least)
        # Whole numbers are taken for photons unless they are far noisier than photons can be.
        photons = step and (ratio < _SAME_NOISE * step or detector is Detector.TCSPC)
        return Noise(step if photons else max(ratio, least), truncated=truncated)
    scale = (high_variance - low_variance) / (high - low) if high > low else 0.0
    scale = scale if scale > least else step or least
    level, variance = faintest
    shot = 0.0 if offset is None else scale * max(level - offset, 0)
    return Noise(scale, True, max(variance - shot, 0.1 * variance, step**2 / 12, least**2), truncated)


def live_bins(counts: np.ndarray) -> np.ndarray:
    """Which bins of a summed decay, in Poisson counts, recorded anything or could have been empty by chance."""
    bins, live = len(counts), np.ones(len(counts), bool)
    partly = bins >= _FEW_GATES  # A converter's range ends within a bin, which is then only partly live.
    edges = runs_of(counts == 0)
    for start, stop in edges[abs(counts).max() * (edges[:, 1] - edges[:, 0]) > _DEAD_EVIDENCE]:
        reach = min(stop - start + 2, _DEAD_REACH)
        sides = [side for side in (counts[max(start - reach, 0) : start], counts[stop : stop + reach]) if len(side)]
        if sides and min(abs(side).mean() for side in sides) * min(stop - start, _DEAD_REACH) > _DEAD_EVIDENCE:
            live[max(start - (partly and stop == bins), 0) : stop + (partly and start == 0)] = False
    return live


def without_stray_ends(rows: np.ndarray, live: np.ndarray) -> np.ndarray:
    """`live` without a first or last bin that is unlike its neighbours in each pixel, as a stray frame is."""
    live, places = live.copy(), np.flatnonzero(live)
    for end in (places[:6], places[:-7:-1]) if len(rows) >= 100 and len(places) >= _FEW_GATES else ():
        steps = (np.diff(rows.T[end].astype(float), axis=0) ** 2).mean(1)
        live[end[0]] = steps[0] <= 4 * steps[1:].max() + 50 / len(rows) * steps[0] ** 0.5
    return live


def find_clip_level(rows: np.ndarray, peaks: np.ndarray) -> float:
    """The highest of the `peaks` of `rows`, if far more bins hold it than the values just below; else infinity."""
    top = float(peaks.max())
    reaching = rows[peaks == top][:ROWS]
    if (reaching == reaching[0]).all():  # Copies of one curve are no further evidence.
        reaching = reaching[:1]
    at_top = np.count_nonzero(reaching == top)
    if at_top < max(4, 1.2 * len(reaching)) or top <= 0:
        return np.inf
    step = count_step(reaching) or top / 1000
    just_below = np.count_nonzero((reaching < top) & (reaching >= top - 3 * step)) / 3
    return top if at_top > 3 * just_below + 2 and top > 3 * step else np.inf
