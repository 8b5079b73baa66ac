"""Instrument responses as curves: a pulse's shape, moving a curve, and finding where and how wide it is."""

import math

import numpy as np

from flimfpga.common.compiled import BORROWS, FAST, kernel
from flimfpga.common.small import moving_sum
from flimfpga.physics.timing import Timing

QUARTILES = 1.35  # Standard deviations between a Gaussian's quartiles.
_REACH = 6  # standard deviations, or twice as many time constants, beyond which a pulse is nothing


@kernel(**FAST, **BORROWS)
def delay(curve: np.ndarray, shift: float, period: float, out: np.ndarray) -> None:
    """`curve` made later by `shift`. Cubic interpolation keeps its area, and its width too."""
    bins, whole = len(curve), math.floor(-shift)
    cycle, x = round(min(period, 1e9)), -shift - whole
    weights = (x * (2 - x) - 1) * x / 2, x * x * (3 * x - 5) / 2 + 1, (x * (4 - 3 * x) + 1) * x / 2, x * x * (x - 1) / 2
    first = min(max(1 - whole, 0), bins)
    last = max(min(bins - 2 - whole, bins), first)
    source, inner = curve[max(first + whole - 1, 0) :], out[first:last]
    for k in range(len(inner)):  # Here every tap lies within the curve.
        inner[k] = weights[0] * source[k] + weights[1] * source[k + 1]
        inner[k] += weights[2] * source[k + 2] + weights[3] * source[k + 3]
    for edge in range(bins - len(inner)):
        k, total = edge if edge < first else edge + len(inner), 0.0
        for tap in range(4):
            at = k + whole + tap - 1
            if at < 0:
                at = at + cycle if 0 <= at + cycle < bins else 0
            elif at >= bins:
                at = at - cycle if 0 <= at - cycle < bins else bins - 1
            total += weights[tap] * curve[at]
        out[k] = total


def delayed(curve: np.ndarray, shift_ns: float, timing: Timing) -> np.ndarray:
    """`curve` (bins,), later by `shift_ns`, and wrapped round the period."""
    out = np.empty(len(curve))
    delay(np.array(curve, float), shift_ns / timing.bin_ns, timing.period, out)
    return out


@kernel(**FAST)
def _arrived(t: float, sigma: float, tail: float) -> float:
    """The share of a Gaussian, delayed by an exponential, that has come by `t`."""
    z, ratio = t / sigma, sigma / max(tail, 1e-9 * sigma)
    if z < -_REACH:
        return 0.0
    if z > _REACH + ratio:  # Only the tail is left.
        return 1 - math.exp(ratio * (ratio / 2 - z))
    if ratio - z > 25:  # The exact form would overflow.
        waiting = math.exp(-z * z / 2) / math.sqrt(2 * math.pi) / (ratio - z)
    else:
        waiting = math.exp(ratio * (ratio / 2 - z)) * math.erfc((ratio - z) / math.sqrt(2)) / 2
    return math.erfc(-z / math.sqrt(2)) / 2 - waiting


@kernel(**FAST, **BORROWS)
def add_pulse(
    area: float, centre: float, sigma: float, tail: float, gate: float, period: float, out: np.ndarray
) -> None:
    """Add a Gaussian with an exponential tail, seen through a square gate, every period. All times are in samples.

    `centre` is the mean arrival, so a longer tail does not move the pulse.
    """
    first, last = -gate / 2 - _REACH * sigma, gate / 2 + _REACH * (sigma + 2 * tail)
    arrival, repeats = centre - tail, period < 1e9
    earliest = math.ceil(-(arrival + last) / period) if repeats else 0
    for turn in range(earliest, math.floor((len(out) - arrival - first) / period) + 1 if repeats else 1):
        peak = arrival + turn * period if repeats else arrival
        for k in range(max(math.ceil(peak + first), 0), min(math.ceil(peak + last), len(out))):
            t = k - peak
            out[k] += area * (_arrived(t + gate / 2, sigma, tail) - _arrived(t - gate / 2, sigma, tail)) / gate


def crossing_ns(curve: np.ndarray, live: np.ndarray, timing: Timing, share: float) -> float:
    """When `curve` last passes this share of its height on the way to its peak, looking back round the period."""
    times, values = timing.times_ns[live], curve[live].astype(float)
    reach = len(values) // 400
    values = moving_sum(values, reach) if reach else values
    level = (1 - share) * np.partition(values, len(values) // 20)[len(values) // 20] + share * values.max()
    back = (values.argmax() - np.arange(len(values))) % len(values)
    below = back[np.argmax(values[back] < level)]
    if below == len(values) - 1 or values[below] >= level:
        return float(times[0] - timing.bin_ns / 2)
    return float(np.interp(level, values[below : below + 2], times[below : below + 2]))


def quantiles(curves: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    """(shares, rows): how many bins hold each share of each curve's light."""
    running = np.zeros((len(curves), curves.shape[1] + 1))
    np.cumsum(curves, 1, float, running[:, 1:])
    running /= np.maximum(running[:, -1:], 1e-30)
    wanted, rows = np.array(shares)[:, None], np.arange(len(curves))
    after = np.maximum((running >= wanted[..., None]).argmax(-1), 1)
    low, high = running[rows, after - 1], running[rows, after]
    return after - 1 + (wanted - low) / np.maximum(high - low, 1e-30)
