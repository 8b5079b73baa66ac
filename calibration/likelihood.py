"""The model of the measurement, and the search for its most likely parameters, as Numba kernels.

    counts = (Σ light · exponential + scatter) ⊛ IRF(shift, width, tail, gate) + dark + share of the light

A *problem* is a few summed decays. They share the parameters of the instrument, and each has its own components.
The search is Fisher scoring on the Poisson likelihood with Gaussian priors, damped as by Levenberg and Marquardt, over
the parameters that no bound holds.
"""

import math
from typing import NamedTuple

import numpy as np

from flimfpga.calibration import algebra
from flimfpga.calibration.algebra import copy, factorise, log, substitute
from flimfpga.common.compiled import BORROWS, FAST, kernel
from flimfpga.physics import forward, irf
from flimfpga.physics.forward import convolve
from flimfpga.physics.irf import add_pulse, delay

# The instrument's parameters. Times are in ns, DARK is in counts a bin a pixel, and the last two are shares of light.
SHIFT, LOG_SIGMA, TAIL, GATE, DARK, SHARE, SCATTER, INSTRUMENT = range(8)
# A lifetime may pass the limits that the instrument resolves, at the cost of one standard deviation for each 22 %.
BEYOND_LIMITS = 0.2
_HEAVY_TAIL = 9.0  # Beyond this cost it grows only as a logarithm, since some dyes truly are that short or long.
_NUDGE = 1e-5  # for derivatives, in grid steps or in a logarithm
_DARK_IRF = 1e-13
_ROUNDS = 60
_CONVERGED = 0.03  # A fall in deviance that is a sixth of a standard deviation.

_kernel, _borrowing = kernel(algebra, forward, irf, **FAST), kernel(algebra, forward, irf, **FAST, **BORROWS)


class Sampling(NamedTuple):
    """From the fine grid on which the model is worked out to the windows, as a sparse matrix by rows."""

    starts: np.ndarray
    points: np.ndarray
    weights: np.ndarray
    step_ns: float
    period: float  # in grid steps
    dark: np.ndarray  # what one count a bin of dark level puts in each window
    flat: np.ndarray  # each window's share of flat light


class Problem(NamedTuple):
    """Each array has a row for each summed decay. For `maximise_each` the first eight have an axis of problems."""

    counts: np.ndarray
    known: np.ndarray  # a part of the counts that needs no fitting
    least: np.ndarray  # variance, which keeps the likelihood smooth where a trial expects less than nothing
    weights: np.ndarray
    pixels: np.ndarray
    light: np.ndarray
    irfs: np.ndarray  # on the grid
    centres: np.ndarray  # of the IRFs, in grid steps
    pulse: np.ndarray  # the instrument's parameters at which the IRFs are as given
    places: np.ndarray  # in the search's vector: of the instrument's parameters, then each light and log lifetime
    log_limits: np.ndarray


@_borrowing
def sample(sampling: Sampling, fine: np.ndarray, out: np.ndarray) -> None:
    starts, points, weights = sampling.starts, sampling.points, sampling.weights
    for window in range(len(out)):
        total = 0.0
        for entry in range(starts[window], starts[window + 1]):
            total += weights[entry] * fine[points[entry]]
        out[window] = total


@_borrowing
def _add_pulse(area: float, centre: float, params: np.ndarray, step_ns: float, period: float, out: np.ndarray) -> None:
    sigma = math.exp(params[LOG_SIGMA])
    add_pulse(area, centre, sigma / step_ns, params[TAIL] / step_ns, params[GATE] / step_ns, period, out)


@_borrowing
def excite(
    given: np.ndarray,
    centre: float,
    pulse: np.ndarray,
    params: np.ndarray,
    step_ns: float,
    period: float,
    work: np.ndarray,
) -> None:
    """In `work[0]`: the IRF `given`, with the pulse within it changed from `pulse` to `params`, and shifted.

    `work[1]` is borrowed. `work[-1]` keeps `given` without its pulse, and starts with NaN until it has that.
    """
    shaped, bare = given, work[-1]
    if params[LOG_SIGMA] != pulse[LOG_SIGMA] or params[TAIL] != pulse[TAIL] or params[GATE] != pulse[GATE]:
        if math.isnan(bare[0]):
            copy(given, bare)
            _add_pulse(-1.0, centre, pulse, step_ns, period, bare)
        shaped = work[1]
        copy(bare, shaped)
        _add_pulse(1.0, centre, params, step_ns, period, shaped)
    delay(shaped, params[SHIFT] / step_ns, period, work[0])


@_borrowing
def _sharpen(curve: np.ndarray, out: np.ndarray) -> None:
    """As `forward.sharpen`, round the grid."""
    last = len(curve) - 1
    for k in range(1, last):
        out[k] = curve[k] - (curve[k - 1] - 2 * curve[k] + curve[k + 1]) / 12
    out[0] = curve[0] - (curve[last] - 2 * curve[0] + curve[1]) / 12
    out[last] = curve[last] - (curve[last - 1] - 2 * curve[last] + curve[0]) / 12


@kernel(inline="always")
def _lit(irf: np.ndarray) -> np.ndarray:
    """An IRF of about unit area, without its dark end."""
    stop = len(irf)
    while stop > 16:
        block, light = irf[stop - 16 : stop], 0.0
        for k in range(16):
            light += abs(block[k])
        if light > _DARK_IRF:
            break
        stop -= 16
    return irf[: stop + 1]


@_kernel
def respond(sampling: Sampling, irfs: np.ndarray, taus_ns: np.ndarray) -> np.ndarray:
    """(IRFs, lifetimes, windows): where one count a period falls. A lifetime of 0 is scatter."""
    out = np.empty((len(irfs), len(taus_ns), len(sampling.dark)))
    sharp, fine = np.empty(irfs.shape[1]), np.empty(irfs.shape[1])
    for row in range(len(irfs)):
        _sharpen(irfs[row], sharp)
        lit = _lit(sharp)
        for column, tau_ns in enumerate(taus_ns):
            if tau_ns:
                convolve(lit, tau_ns / sampling.step_ns, 1.0, sampling.period, fine)
            sample(sampling, fine if tau_ns else irfs[row], out[row, column])
    return out


@_borrowing
def _shine(sampling: Sampling, problem: Problem, curve: int, params: np.ndarray, work: np.ndarray) -> None:
    """On the grid: the IRF in `work[0]`, sharpened in [1], all the light in [2], and each component from [4] on."""
    step_ns, period, total = sampling.step_ns, sampling.period, work[2]
    excite(problem.irfs[curve], problem.centres[curve], problem.pulse, params, step_ns, period, work)
    _sharpen(work[0], work[1])
    lit = _lit(work[1])
    for k in range(len(total)):
        total[k] = params[SCATTER] * problem.light[curve] * work[0, k]
    for row in range(INSTRUMENT, len(params), 2):
        part, light = work[4 + (row - INSTRUMENT) // 2], params[row]
        convolve(lit, math.exp(params[row + 1]) / step_ns, 1.0, period, part)
        for k in range(len(total)):
            total[k] += light * part[k]


@_borrowing
def _expect(
    sampling: Sampling, problem: Problem, vector: np.ndarray, own: np.ndarray, work: np.ndarray, mean: np.ndarray
) -> float:
    """Fill each decay's `own` parameters and its `mean`, and return the deviance.

    That is twice the log-likelihood by which it falls short of a perfect fit.
    """
    total = 0.0
    for curve in range(len(mean)):
        if not problem.pixels[curve]:
            continue
        params, row = own[curve], mean[curve]
        for a in range(len(params)):
            params[a] = vector[problem.places[curve, a]]
        _shine(sampling, problem, curve, params, work[curve])
        sample(sampling, work[curve, 2], row)
        dark, flat = params[DARK] * problem.pixels[curve], params[SHARE] * problem.light[curve]
        for k in range(len(row)):
            row[k] += dark * sampling.dark[k] + flat * sampling.flat[k] + problem.known[curve, k]
        for k in range(len(row)):
            counts, held = problem.counts[curve, k], max(row[k], problem.least[curve, k])
            surprise = counts * log(counts / held + 1e-300)
            below = (held - row[k]) * (2 * counts - held - row[k]) / (2 * held)
            total += problem.weights[curve, k] * (held - counts + surprise + below)
    return 2 * total


@_borrowing
def _slopes(
    sampling: Sampling,
    problem: Problem,
    curve: int,
    params: np.ndarray,
    free: np.ndarray,
    work: np.ndarray,
    other: np.ndarray,
    out: np.ndarray,
) -> None:
    """How one decay's windows change with each of its free parameters. `work` is as `_shine` left it."""
    step_ns, total, change, size = sampling.step_ns, work[2], work[3], work.shape[1]
    lit = _lit(work[1])
    if free[SHIFT]:
        for k in range(-2, 2):
            change[k] = (8 * (total[k - 1] - total[k + 1]) - total[k - 2] + total[k + 2]) / (12 * step_ns)
        for k in range(size - 4):
            change[k + 2] = (8 * (total[k + 1] - total[k + 3]) - total[k] + total[k + 4]) / (12 * step_ns)
        sample(sampling, change, out[SHIFT])
    for shape in range(LOG_SIGMA, GATE + 1):
        if free[shape]:
            nudge, before = _NUDGE * (1.0 if shape == LOG_SIGMA else step_ns), params[shape]
            params[shape] += nudge
            copy(work[-1], other[-1])
            _shine(sampling, problem, curve, params, other)
            params[shape] = before
            for k in range(size):
                change[k] = (other[2, k] - total[k]) / nudge
            sample(sampling, change, out[shape])
    if free[SCATTER]:
        sample(sampling, work[0], out[SCATTER])
    for k in range(out.shape[1]):
        out[DARK, k], out[SHARE, k] = problem.pixels[curve] * sampling.dark[k], problem.light[curve] * sampling.flat[k]
        out[SCATTER, k] *= problem.light[curve] * free[SCATTER]
    for row in range(INSTRUMENT, len(params), 2):
        sample(sampling, work[4 + (row - INSTRUMENT) // 2], out[row])
        if free[row + 1]:
            convolve(lit, math.exp(params[row + 1] + _NUDGE) / step_ns, 1.0, sampling.period, change)
            sample(sampling, change, out[row + 1])
            for k in range(out.shape[1]):
                out[row + 1, k] = (out[row + 1, k] - out[row, k]) * (params[row] / _NUDGE)


@_borrowing
def _penalty(problem: Problem, prior: np.ndarray, vector: np.ndarray, pull: np.ndarray, stiffness: np.ndarray) -> float:
    """The priors' cost, as a deviance. `pull` and `stiffness` get their gradient and their information."""
    cost = 0.0
    for i in range(len(vector)):
        stiffness[i], away = prior[1, i], prior[0, i] - vector[i]
        pull[i] = stiffness[i] * away
        cost += pull[i] * away
    for curve in range(len(problem.places)):
        for i in problem.places[curve, INSTRUMENT + 1 :: 2]:
            away = min(max(vector[i], problem.log_limits[0]), problem.log_limits[1]) - vector[i]
            if away and problem.pixels[curve]:
                further = 1 + (away / BEYOND_LIMITS) ** 2 / _HEAVY_TAIL
                stiffness[i] += BEYOND_LIMITS**-2 / further
                pull[i] += away / BEYOND_LIMITS**2 / further
                cost += _HEAVY_TAIL * math.log(further)
    return cost


@_kernel
def _maximise(
    sampling: Sampling,
    problem: Problem,
    prior: np.ndarray,
    vector: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> float:
    size, (curves, local), windows = len(vector), problem.places.shape, mean.shape[1]
    low, high = prior[2], prior[3]
    work = np.empty((curves + 1, 5 + (local - INSTRUMENT) // 2, problem.irfs.shape[1]))
    slopes, weighted, tried = np.zeros((local, windows)), np.empty(windows), np.zeros_like(mean)
    information, factors, precision = np.empty((size, size)), np.empty((size, size)), np.empty(windows)
    gradient, stiffness, trial, spare = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    free, own, own_free = np.empty(size, np.bool_), np.empty((curves, local)), np.empty(local, np.bool_)
    for curve in range(curves):
        work[curve, -1, 0] = np.nan
    for i in range(size):
        vector[i] = min(max(vector[i], low[i]), high[i])
    best = _expect(sampling, problem, vector, own, work, mean) + _penalty(problem, prior, vector, spare, stiffness)
    damping = 1e-5

    for _ in range(_ROUNDS):
        _penalty(problem, prior, vector, gradient, stiffness)
        information[:] = 0.0
        for i in range(size):
            free[i], information[i, i] = low[i] < high[i], stiffness[i]
        for curve in range(curves):
            places = problem.places[curve]
            if not problem.pixels[curve]:
                continue
            for a, i in enumerate(places):
                own_free[a] = free[i]
            _slopes(sampling, problem, curve, own[curve], own_free, work[curve], work[-1], slopes)
            for k in range(windows):
                precision[k] = problem.weights[curve, k] / max(mean[curve, k], problem.least[curve, k])
            for a, i in enumerate(places):
                if free[i]:
                    total = 0.0
                    for k in range(windows):
                        weighted[k] = slopes[a, k] * precision[k]
                        total += weighted[k] * (problem.counts[curve, k] - mean[curve, k])
                    gradient[i] += total
                    for b, j in enumerate(places):
                        if j <= i and free[j]:
                            total = 0.0
                            for k in range(windows):
                                total += weighted[k] * slopes[b, k]
                            information[i, j] += total
        for i in range(size):
            held = vector[i] <= low[i] if gradient[i] < 0 else vector[i] >= high[i]
            free[i] &= not held and information[i, i] > 1e-30

        found, promised = np.inf, 0.0
        while not found <= best and damping < 1e7:
            pushed = True
            while pushed:  # A parameter that the step would push through its bound is held too.
                factorise(information, free, damping, factors)
                copy(gradient, trial)
                substitute(factors, trial)
                pushed = False
                for i in range(size):
                    if (trial[i] < 0 and vector[i] <= low[i]) or (trial[i] > 0 and vector[i] >= high[i]):
                        free[i], pushed = False, True
            promised = 0.0
            for i in range(size):
                promised += trial[i] * gradient[i]
                trial[i] = min(max(vector[i] + trial[i], low[i]), high[i])
            found = _expect(sampling, problem, trial, own, work, tried)
            found += _penalty(problem, prior, trial, spare, stiffness)
            if promised < _CONVERGED:
                break
            damping *= 0.1 if found <= best else 8.0
        if not found <= best:
            break
        gain, best = best - found, found
        copy(trial, vector)
        copy(tried.reshape(-1), mean.reshape(-1))
        if promised < _CONVERGED or (gain < _CONVERGED + 1e-4 * best and damping < 1e-4):
            break

    for i in problem.places[0, DARK : SHARE + 1]:
        # Flat light that rests at its least is not known to be so: it may be more, by about one over the cost's slope.
        if not free[i] and low[i] < high[i] and information[i, i] > 1e-30:
            free[i] = True
            information[i, i] += gradient[i] ** 2 / 2
    factorise(information, free, 0.0, factors)
    covariance[:] = 0.0
    for i in range(size):
        if free[i]:
            covariance[i, i] = 1.0
            substitute(factors, covariance[i])
    return best


@_kernel
def maximise_each(
    sampling: Sampling,
    problems: Problem,
    priors: np.ndarray,
    vectors: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Move each problem's vector to its best fit, and fill the rest. A cost is the deviance and the priors' penalty.

    `priors` is (problems, 4, parameters): the mean, the precision, and the least and greatest value of each.
    """
    for n in range(len(vectors)):
        p = problems
        one = Problem(
            p.counts[n], p.known[n], p.least[n], p.weights[n], p.pixels[n], p.light[n], p.irfs[n % len(p.irfs)],
            p.centres[n], p.pulse, p.places, p.log_limits,
        )  # fmt: skip
        costs[n] = _maximise(sampling, one, priors[n], vectors[n], means[n], covariances[n])
