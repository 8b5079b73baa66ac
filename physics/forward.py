"""The forward model: exponential decays, excited periodically, seen through a sampled IRF.

The IRF is what the instrument records for a lifetime of zero, so it already holds the gate and the bin's own width.
Between samples it is taken as a straight line, for which the convolution has an exact recurrence. Fits and the
simulator both call `convolve`; the simulator does so on a finer grid.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from flimfpga.common.compiled import BORROWS, kernel

_1, _2, _3, _4 = np.arange(1, 5, dtype=np.uint64)  # Unsigned indices need no check for negative ones.
_NOTHING = 1e-30  # Subnormal numbers are slow.
_kernel = kernel(error_model="numpy", fastmath={"contract"}, **BORROWS)


@_kernel
def _segment(length_ns: float, tau_ns: float) -> tuple[float, float, float]:
    """Over one straight piece of IRF: what remains of earlier light, and the weights of its start and its end."""
    x = length_ns / tau_ns
    lost = -math.expm1(-x)
    return 1 - lost, lost / x - (1 - lost), 1 - lost / x


@_kernel
def _add_fading(level: float, remains: float, out: np.ndarray) -> None:
    twice = remains * remains
    for group in range(len(out) // 4):
        if abs(level) < _NOTHING:
            return
        k, later = np.uint64(4 * group), level * twice
        out[k] += level
        out[k + _1] += level * remains
        out[k + _2] += later
        out[k + _3] += later * remains
        level *= twice * twice
    for at in range(len(out) - len(out) % 4, len(out)):
        out[at] += level
        level *= remains


@_kernel
def _fade(remains: float, out: np.ndarray) -> None:
    """Go on from the first value, doubling what is done at each step."""
    done = 1
    while done < len(out):
        rest = out[done:]
        for k in range(min(done, len(rest))):
            rest[k] = out[k] * remains
        done, remains = 2 * done, remains * remains * (remains > _NOTHING)


@_kernel
def convolve(excitation: np.ndarray, tau_ns: float, bin_ns: float, period_ns: float, out: np.ndarray) -> None:
    """Fill `out` with one component's steady-state decay. Over a whole period it sums to what `excitation` does.

    `excitation` is an IRF passed through `sharpen`; if it is shorter than `out`, the rest is dark. The window may be
    shorter or longer than the period, which need not be a whole number of bins; an infinite period means one pulse.
    """
    bins, lit = len(out), len(excitation)
    remains, start, end = _segment(bin_ns, tau_ns)
    twice, out[0], level = remains * remains, 0.0, 0.0
    # Four steps at a time, so that only one product in four waits for the one before.
    for group in range((lit - 1) // 4):
        k = np.uint64(4 * group)
        a, b, c, d, e = excitation[k], excitation[k + _1], excitation[k + _2], excitation[k + _3], excitation[k + _4]
        first, third = start * a + end * b, start * c + end * d
        second, fourth = first * remains + start * b + end * c, third * remains + start * d + end * e
        out[k + _1], out[k + _2] = level * remains + first, level * twice + second
        out[k + _3] = out[k + _2] * remains + third
        out[k + _4] = level = level * (twice * twice) + (second * twice + fourth)
    for at in range(lit - (lit - 1) % 4, lit):
        out[at] = out[at - 1] * remains + start * excitation[at - 1] + end * excitation[at]
    if period_ns <= 1e9:
        last = min(bins, math.ceil(period_ns / bin_ns - 0.01)) - 1
        known = min(last, lit - 1)
        gap_ns = period_ns - last * bin_ns
        level = out[known] * math.exp((known * bin_ns - period_ns) / tau_ns)
        if gap_ns < 3 * bin_ns:  # Across a longer gap the IRF is unknown, and taken as dark.
            _, start, end = _segment(gap_ns, tau_ns)
            level += start * excitation[known] * (known == last) + end * excitation[0]
        _add_fading(level / -math.expm1(-period_ns / tau_ns), remains, out[:lit])
    _fade(remains, out[lit - 1 :])


def sharpen(irf: np.ndarray) -> np.ndarray:
    """Undo, along the last axis, the variance of bin²/6 that joining samples by straight lines adds."""
    excitation = np.array(irf, dtype=np.float64)
    flow = np.diff(excitation, axis=-1) / 12
    excitation[..., :-1] -= flow
    excitation[..., 1:] += flow
    return excitation


@kernel()
def _convolve_each(excitation: np.ndarray, taus_ns: np.ndarray, bin_ns: float, period_ns: float) -> np.ndarray:
    out = np.empty((len(taus_ns), len(excitation)))
    for row in range(len(taus_ns)):
        convolve(excitation, taus_ns[row], bin_ns, period_ns, out[row])
    return out


def decay(tau_ns: ArrayLike, *, irf: np.ndarray, bin_ns: float, period_ns: float) -> np.ndarray:
    """One decay for each lifetime, shape (*tau_ns.shape, bins), each holding as much light a period as `irf`.

    Weights that mix these are intensity shares; an amplitude is a weight over its lifetime.

    >>> pulse = np.exp(-0.5 * ((np.arange(250) - 20) / 2) ** 2)
    >>> curve = decay(2.0, irf=pulse / pulse.sum(), bin_ns=0.05, period_ns=12.5)
    >>> print(f"{curve.sum():.3f} {curve[100] / curve[60]:.3f}")
    1.000 0.368
    """
    taus = np.asarray(tau_ns, dtype=np.float64)
    excitation = sharpen(irf)
    if math.isclose(len(irf) * bin_ns, period_ns):  # The last bin adjoins the first.
        excitation[[0, -1]] += (irf[0] - irf[-1]) / 12 * np.array([1, -1])
    return _convolve_each(excitation, taus.ravel(), float(bin_ns), float(period_ns)).reshape(*taus.shape, -1)


def mean_lifetimes(taus_ns: np.ndarray, amplitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """tau_amp = Σaτ / Σa and tau_int = Σaτ² / Σaτ, over the last axis."""
    light = amplitudes * taus_ns
    return light.sum(-1) / amplitudes.sum(-1), (light * taus_ns).sum(-1) / light.sum(-1)
