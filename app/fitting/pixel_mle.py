"""Maximum likelihood for every pixel's windows: the cross-check of the networks, and the route where none suits.

Three answers are weighed by their evidence: one free lifetime, the sample's own lifetimes with free amplitudes, and
two free lifetimes. A dim pixel would otherwise often fit its noise with a very short component, which holds little
light but ruins tau_amp. Decays are read from a table over the log of the lifetime.
"""

import math
from typing import NamedTuple

import numpy as np

from flimfpga.calibration import algebra, likelihood
from flimfpga.calibration.algebra import factorise, log, substitute
from flimfpga.calibration.likelihood import BEYOND_LIMITS
from flimfpga.common.compiled import BORROWS, FAST, kernel

TABLE_ROWS = 192
_ONE_COST, _TWO_COST = 2.0, 8.0  # In deviance: the prior odds against one and two free lifetimes.
_TAU_SIGMA = 0.7  # of the log of two free lifetimes, about where they start
_FLAT_SIGMA = 0.01  # of the light: how far a pixel's flat share may be from the calibrated one
_ROUNDS, _CONVERGED = 12, 0.05
_MOST = 7  # parameters: the flat light, then the light and the log lifetime of each component
# What each pixel yields, in the order of the maps; then its evidence of a decay, as a deviance.
AMP, INT, TAU1, TAU2, FRACTION, AMP_SIGMA, TAU1_SIGMA, TAU2_SIGMA, FRACTION_SIGMA, EVIDENCE, OUTPUTS = range(11)

_kernel, _borrowing = kernel(algebra, likelihood, **FAST), kernel(algebra, likelihood, **FAST, **BORROWS)


class DecayTable(NamedTuple):
    """What all pixels share.

    Attributes:
        table: (classes, TABLE_ROWS, windows), for one count a period, at even steps between `log_ends`.
        log_limits: Of the lifetimes that the instrument resolves.
        flat: Each window's share of flat light, of which a pixel holds `flat_share`.
        floor: How a pixel's dark variance is shared among the windows.
        error: The model's relative variance in each window, which a very bright pixel is not to fit.
        logs: Of the sample's lifetimes, with their `shares` of its light.
    """

    table: np.ndarray
    log_ends: np.ndarray
    log_limits: np.ndarray
    flat: np.ndarray
    flat_share: float
    floor: np.ndarray
    error: np.ndarray
    logs: np.ndarray
    shares: np.ndarray
    components: int


@_borrowing
def _evaluate(
    decays: DecayTable, table: np.ndarray, data: np.ndarray, size: int, state: np.ndarray, slopes: np.ndarray
) -> float:
    """The cost of the parameters in `state[0]`, under the priors' means in [1] and precisions in [2].

    `data` has the counts, the known part of them and their weights. The last row of `slopes` gets the model.
    """
    params, mean, cost = state[0], slopes[_MOST], 0.0
    per_log = (TABLE_ROWS - 1) / (decays.log_ends[1] - decays.log_ends[0])
    for k in range(len(mean)):
        slopes[0, k] = decays.flat[k]
        mean[k] = data[1, k] + params[0] * decays.flat[k]
    for row in range(1, size, 2):
        at = (params[row + 1] - decays.log_ends[0]) * per_log
        below, light = min(int(at), TABLE_ROWS - 2), params[row]
        for k in range(len(mean)):
            step = table[below + 1, k] - table[below, k]
            slopes[row, k], slopes[row + 1, k] = table[below, k] + (at - below) * step, light * per_log * step
            mean[k] += light * slopes[row, k]
        cost += (max(decays.log_limits[0] - params[row + 1], 0.0) / BEYOND_LIMITS) ** 2
    for k in range(len(mean)):
        mean[k] = max(mean[k], 1e-9)
        cost += 2 * data[2, k] * (mean[k] - data[0, k] * log(mean[k]))
    for i in range(size):
        cost += state[2, i] * (params[i] - state[1, i]) ** 2
    return cost


@_borrowing
def _inform(
    decays: DecayTable, data: np.ndarray, size: int, state: np.ndarray, slopes: np.ndarray, information: np.ndarray
) -> None:
    """The Fisher information, and the gradient in `state[3]`."""
    mean, weight = slopes[_MOST], slopes[_MOST + 1]
    for k in range(len(mean)):
        weight[k] = data[2, k] / mean[k]
    for i in range(size):
        total = state[2, i] * (state[1, i] - state[0, i])
        for k in range(len(mean)):
            total += slopes[i, k] * weight[k] * (data[0, k] - mean[k])
        state[3, i] = total
        for j in range(i + 1):
            total = 0.0
            for k in range(len(mean)):
                total += slopes[i, k] * weight[k] * slopes[j, k]
            information[i, j] = total
        information[i, i] += state[2, i] + 1e-30
        if i and i % 2 == 0 and state[0, i] < decays.log_limits[0]:
            state[3, i] += (decays.log_limits[0] - state[0, i]) / BEYOND_LIMITS**2
            information[i, i] += BEYOND_LIMITS**-2


@_borrowing
def _search(
    decays: DecayTable,
    table: np.ndarray,
    data: np.ndarray,
    free: np.ndarray,
    state: np.ndarray,
    slopes: np.ndarray,
    matrices: np.ndarray,
) -> float:
    """Fisher scoring, halving any step that does not help. `matrices[1]` is left as the information's factors."""
    size, params, step, before = len(free), state[0], state[3, : len(free)], state[4]
    cost = _evaluate(decays, table, data, size, state, slopes)
    for _ in range(_ROUNDS):
        _inform(decays, data, size, state, slopes, matrices[0])
        for row in range(1, size, 2):
            free[row] = params[row] > 0 or step[row] > 0
        for i in range(size):
            before[i], state[5, i] = params[i], step[i]
        factorise(matrices[0], free, 1e-7, matrices[1])
        substitute(matrices[1], step)
        promised, length = 0.0, 1.0
        for i in range(size):
            promised += step[i] * state[5, i]
            length = min(length, 1 / max(abs(step[i]), 1e-9)) if i and i % 2 == 0 else length
        for _ in range(5):
            for i in range(size):
                params[i] = before[i] + length * step[i]
            for row in range(1, size, 2):
                params[row] = max(params[row], 0.0)
                params[row + 1] = min(max(params[row + 1], decays.log_ends[0]), decays.log_ends[1])
            if promised < 10 * _CONVERGED and length == 1:
                return cost - promised
            found = _evaluate(decays, table, data, size, state, slopes)
            if found <= cost:
                break
            length /= 3
        gain, cost = cost - found, found
        if gain < _CONVERGED:
            break
    return cost


@_borrowing
def _variance(factors: np.ndarray, slope: np.ndarray, spare: np.ndarray) -> float:
    for i in range(len(slope)):
        spare[i] = slope[i]
    substitute(factors, spare[: len(slope)])
    total = 0.0
    for i in range(len(slope)):
        total += slope[i] * spare[i]
    return max(total, 0.0)


@_borrowing
def _summarise(size: int, state: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """As `components.lifetimes`, with the variance of the log of tau_amp as its sigma."""
    params, slope = state[0], state[3, :size]
    amplitude, light, second, third = 1e-30, 1e-30, 1e-30, 1e-30
    for row in range(1, size, 2):
        tau = state[4, row] = math.exp(params[row + 1])
        amplitude, light = amplitude + params[row] / tau, light + params[row]
        second, third = second + params[row] * tau, third + params[row] * tau * tau
    tau_amp, slope[0] = light / amplitude, 0.0
    for row in range(1, size, 2):
        ratio = tau_amp / state[4, row]
        slope[row], slope[row + 1] = (1 - ratio) / light, ratio * params[row] / light
    out[AMP], out[INT], out[AMP_SIGMA] = tau_amp, second / light, _variance(factors, slope, state[4])
    out[TAU1], out[TAU2], out[FRACTION] = tau_amp, tau_amp, 1.0
    variety = second / amplitude - tau_amp * tau_amp
    if variety > 1e-7 * tau_amp * tau_amp:
        middle = (third - tau_amp * second) / amplitude / variety / 2
        half = math.sqrt((middle - tau_amp) ** 2 + variety)
        out[TAU1], out[TAU2], out[FRACTION] = middle - half, middle + half, (middle + half - tau_amp) / (2 * half)


@_borrowing
def _start(
    state: np.ndarray,
    free: np.ndarray,
    light: float,
    flat: float,
    logs: np.ndarray,
    shares: np.ndarray,
    precision: float,
) -> None:
    """A `precision` of infinity holds the lifetimes."""
    state[0, 0], state[1, 0], state[2, 0], free[0] = flat, flat, (_FLAT_SIGMA * light) ** -2, True
    for j in range(len(logs)):
        row = 1 + 2 * j
        state[0, row], state[1, row], state[2, row], free[row] = light * shares[j], 0.0, 0.0, True
        state[0, row + 1] = state[1, row + 1] = logs[j]
        free[row + 1] = precision < np.inf
        state[2, row + 1] = precision if free[row + 1] else 0.0


@_kernel
def fit_pixels(
    decays: DecayTable,
    chosen: np.ndarray,
    windows: np.ndarray,
    variance: np.ndarray,
    classes: np.ndarray,
    out: np.ndarray,
) -> None:
    """`windows` are Poisson counts, with the dark `variance` of each pixel's total. `out` gets the `chosen` rows."""
    count = windows.shape[1]
    data, slopes, state = np.empty((3, count)), np.empty((_MOST + 2, count)), np.zeros((6, _MOST))
    matrices, free, answers = np.empty((2, _MOST, _MOST)), np.empty(_MOST, np.bool_), np.empty((3, OUTPUTS))
    costs, logs, shares = np.empty(3), np.empty(2), np.ones(2)
    typical, one, two = 0.0, np.int64(3), np.int64(5)  # parameters. As literals, each would be compiled for.
    for j in range(len(decays.logs)):
        typical += decays.shares[j] * decays.logs[j]
    for pixel in chosen:
        table, total, perfect, line = decays.table[classes[pixel]], 0.0, 0.0, 0.0
        for k in range(count):
            total += windows[pixel, k]
        for k in range(count):
            dark = variance[pixel] * decays.floor[k]
            data[1, k] = max(dark, 2.5 * math.sqrt(dark)) + 1e-4 * total * decays.flat[k]
            data[0, k] = max(windows[pixel, k] + data[1, k], 1e-9)
            data[2, k] = 1 / (1 + decays.error[k] * data[0, k])
            perfect += 2 * data[2, k] * data[0, k] * (1 - log(data[0, k]))
            level = data[1, k] + total * decays.flat[k]
            line += 2 * data[2, k] * (level - data[0, k] * log(level))
        light, flat = total * (1 - decays.flat_share), total * decays.flat_share

        logs[0], shares[0], costs[1], costs[2] = typical, 1.0, np.inf, np.inf
        _start(state, free, light, flat, logs[:1], shares, 0.0)
        costs[0] = _search(decays, table, data, free[:3], state, slopes, matrices) + _ONE_COST
        light = max(state[0, 1], 1e-3)
        _summarise(one, state, matrices[1], answers[0])
        if decays.components > 1 and len(decays.logs) > 1:
            size = 1 + 2 * len(decays.logs)
            _start(state, free, light, flat, decays.logs, decays.shares, np.inf)
            costs[1] = _search(decays, table, data, free[:size], state, slopes, matrices)
            _summarise(size, state, matrices[1], answers[1])
        best = answers[int(costs[1] < costs[0])]
        pair = best[TAU2] > 1.2 * best[TAU1]
        if pair:
            logs[0], logs[1], shares[0] = (
                math.log(best[TAU1]),
                math.log(best[TAU2]),
                best[FRACTION] * best[TAU1] / best[AMP],
            )
        else:
            logs[0], logs[1], shares[0] = math.log(best[AMP]) - 1.2, math.log(best[AMP]) + 0.05, 0.04
        logs[0], logs[1], shares[1] = max(logs[0], decays.log_ends[0]), min(logs[1], decays.log_ends[1]), 1 - shares[0]
        _start(state, free, light, flat, logs, shares, _TAU_SIGMA**-2)
        # Where noise explains all that is left, two free lifetimes could not earn their cost.
        if decays.components > 1 and min(costs[0], costs[1]) - perfect > count:
            costs[2] = _search(decays, table, data, free[:5], state, slopes, matrices) + _TWO_COST
            _summarise(two, state, matrices[1], answers[2])
        else:
            _evaluate(decays, table, data, two, state, slopes)
            _inform(decays, data, two, state, slopes, matrices[0])
            factorise(matrices[0], free[:5], 1e-7, matrices[1])

        least, weights, amp, square, log_int = min(costs[0], costs[1], costs[2]), 0.0, 0.0, 0.0, 0.0
        for answer in range(3):
            if costs[answer] < least + 20:
                weight, log_amp = math.exp((least - costs[answer]) / 2), math.log(answers[answer, AMP])
                weights, amp, log_int = (
                    weights + weight,
                    amp + weight * log_amp,
                    log_int + weight * math.log(answers[answer, INT]),
                )
                square += weight * (answers[answer, AMP_SIGMA] + log_amp**2)
                best = answers[answer] if costs[answer] == least else best
        row, slope, amp = out[pixel], state[3, :5], amp / weights
        row[AMP], row[INT], row[EVIDENCE] = math.exp(amp), math.exp(log_int / weights), line - least
        misfit = max((least - perfect) / count - 0.7, 1.0)
        row[AMP_SIGMA] = row[AMP] * math.sqrt(max(square / weights - amp**2, 0.0) * misfit)
        row[TAU1], row[TAU2], row[FRACTION] = best[TAU1], best[TAU2], best[FRACTION]
        # The components' sigmas are those of a free pair, whichever answer was the likeliest.
        for sigma, place in (TAU1_SIGMA, 2), (TAU2_SIGMA, 4):
            for i in range(5):
                slope[i] = i == place
            row[sigma] = best[TAU1 + sigma - TAU1_SIGMA] * math.sqrt(_variance(matrices[1], slope, state[4]))
        short, long = max(state[0, 1], 1e-9), max(state[0, 3], 1e-9)
        slope[0], slope[1], slope[2], slope[3], slope[4] = 0.0, 1 / short, -1.0, -1 / long, 1.0
        share = 1 / (1 + long / short * math.exp(state[0, 2] - state[0, 4]))
        doubt = share * (1 - share) * math.sqrt(_variance(matrices[1], slope, state[4]))
        row[FRACTION_SIGMA] = min(doubt, 0.5) if best[TAU2] > best[TAU1] else 0.5
        if best[TAU2] == best[TAU1]:
            row[TAU1_SIGMA] = max(row[TAU1_SIGMA], _TAU_SIGMA * row[TAU1])
