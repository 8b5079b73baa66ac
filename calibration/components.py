"""How many exponentials a decay has, and whether it has scatter: every answer is fitted, and weighed by its evidence.

Results are averages over the answers, so they change smoothly with the data, and their sigmas include the doubt.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flimfpga.calibration.likelihood import INSTRUMENT, LOG_SIGMA, SCATTER, SHIFT
from flimfpga.calibration.model import Belief, Fits, Sums, fit

# Prior odds, as the fall in deviance that makes an answer as likely as the plainer one. Chance gives either in about
# one fit of 400.
COMPONENT_COST, SCATTER_COST = 12.0, 9.0
_BY_CHANCE = 1.2  # What chance gives a further component in each decay, since its light cannot be negative.
# Over these ranges a lifetime comes to cost this much more: as shares of the period, and as multiples
# of the shortest that the instrument resolves.
_SLOW, _FAST, _MIMICRY_COST = (0.28, 0.44), (1.0, 1.5), 20.0
_WIDEST = 4  # No answer's sigma of a mean lifetime counts for more than this many times the likeliest one's.
_MOST_STRONG, _LEAST_VARIETY = 3, 0.004
_AS_MEASURED = 5.0  # The odds that an IRF is just where, and as wide as, it was measured.
_EARLY = 0.1  # Of the shift's prior sigma. A pulse that seems no earlier hides no scatter that matters.
HOPELESS = 12.0  # An answer that costs this much more than the best has 0.2 % of the weight.


class Lifetimes(NamedTuple):
    """What is reported of a decay. More than two components appear as the pair that has the same two means."""

    tau_amp_ns: np.ndarray
    tau_int_ns: np.ndarray
    tau1_ns: np.ndarray
    tau2_ns: np.ndarray
    fraction: np.ndarray


def lifetimes(light: np.ndarray, taus_ns: np.ndarray) -> Lifetimes:
    """From each component's light and lifetime, along the last axis. The pair has the same Σa·τⁿ up to n = 3."""
    light = light + 1e-30
    later = light * taus_ns
    amplitude, first, second, third = np.array([light / taus_ns, light, later, later * taus_ns]).sum(-1)
    tau_amp = first / amplitude
    variance = second / amplitude - tau_amp**2
    single = variance < 1e-7 * tau_amp**2
    variance = np.where(single, 1, variance)
    middle = (third - tau_amp * second) / amplitude / variance / 2
    half = np.sqrt((middle - tau_amp) ** 2 + variance)
    short, long = np.where(single, tau_amp, middle - half), np.where(single, tau_amp, middle + half)
    return Lifetimes(tau_amp, second / first, short, long, np.where(single, 1, (long - tau_amp) / (2 * half)))


def _mimicry(fits: Fits, *, varied: bool) -> np.ndarray:
    """The prior odds against a further component that mimics background, or scatter."""
    if fits.taus_ns.shape[-1] < 2:
        return np.zeros(len(fits.cost))
    shortest_ns, longest_ns = fits.extremes_ns
    slow = 0 if varied else np.interp(longest_ns / fits.sums.axis.timing.span_ns, _SLOW, (0, 1))
    return _MIMICRY_COST * (slow + np.interp(shortest_ns / fits.sums.limits_ns[0], _FAST, (1, 0)))


@dataclass(frozen=True, eq=False)
class Answers:
    """Fits of the same sums by different models, each with the cost of its prior odds.

    Where the pixels are known to be `varied`, a long lifetime is not suspect.
    """

    fits: Sequence[Fits]
    odds: Sequence[float]
    varied: bool = False

    @functools.cached_property
    def costs(self) -> np.ndarray:
        return np.array(
            [x.cost + _mimicry(x, varied=self.varied) + odds for x, odds in zip(self.fits, self.odds, strict=True)]
        )

    @property
    def weights(self) -> np.ndarray:
        """(answers, problems)."""
        weights = np.exp((self.costs.min(0) - self.costs) / 2)
        return weights / weights.sum(0)

    @property
    def best(self) -> Fits:
        """For the first problem."""
        return self.fits[int(self.costs[:, 0].argmin())]

    def __add__(self, other: "Answers") -> "Answers":
        return Answers([*self.fits, *other.fits], [*self.odds, *other.odds], self.varied)

    def _average(self, values: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = self.weights[..., None]
        mean = (weights * values).sum(0)
        return mean, np.sqrt((weights * (variances + (values - mean) ** 2)).sum(0))

    def instrument(self) -> tuple[np.ndarray, np.ndarray]:
        """The instrument's parameters and their sigmas, each (problems, INSTRUMENT)."""
        return self._average(*(np.array([getattr(x, name) for x in self.fits]) for name in ("instrument", "variance")))

    def lifetimes(self) -> tuple[Lifetimes, Lifetimes]:
        """Of each problem's first decay: the values, and their sigmas."""
        values, variances = map(np.array, zip(*map(_propagated, self.fits), strict=True))
        # Where two components all but coincide, a straight-line estimate of their doubt is far too large.
        likeliest = self.costs.argmin(0)[None, :, None]
        most = _WIDEST**2 * np.take_along_axis(variances, likeliest, 0)
        variances[..., :2] = np.minimum(variances, most)[..., :2]
        mean, sigma = self._average(values, variances)
        # The two means are averaged, but the components of different models are not the same things.
        mean[:, 2:] = np.take_along_axis(values, likeliest, 0)[0, :, 2:]
        return Lifetimes(*mean.T), Lifetimes(*sigma.T)


def _propagated(fits: Fits) -> tuple[np.ndarray, np.ndarray]:
    """`Lifetimes` as (problems, 5), with their variances."""
    own = fits.places[0, INSTRUMENT:]
    light, taus = fits.light[:, 0], fits.taus_ns[:, 0]
    nudges = 1e-5 * np.eye(len(own) + 1, len(own))[:, None]  # The last is none.
    unit = np.ones((len(light), len(own)))
    unit[:, ::2] = light.sum(1, keepdims=True) + 1e-30
    found = np.stack(lifetimes(light + nudges[..., ::2] * unit[:, :1], taus * np.exp(nudges[..., 1::2])), -1)
    values = found[-1]
    slopes = (found[:-1] - values) / (1e-5 * unit.T[..., None])
    return values, np.einsum("ipv,pij,jpv->pv", slopes, fits.covariance[:, own[:, None], own], slopes).clip(0)


def strong_components(fits: Fits) -> tuple[np.ndarray, np.ndarray]:
    """The lifetimes and shares of the light of a few components that stand for all those of the first problem."""
    pairs = sorted(zip(np.log(fits.taus_ns[0]).ravel().tolist(), fits.light[0].ravel().tolist(), strict=True))
    logs, light = [log for log, _ in pairs], [each + 1e-30 for _, each in pairs]
    total = sum(light)

    def loss(at: int) -> float:
        """What merging with the next loses of the variance of the log lifetime, as a share of the light."""
        return light[at] * light[at + 1] / (light[at] + light[at + 1]) * (logs[at + 1] - logs[at]) ** 2 / total

    losses = [loss(at) for at in range(len(light) - 1)]
    while losses and (len(light) > _MOST_STRONG or min(losses) <= _LEAST_VARIETY):
        at = losses.index(min(losses))
        merged, log, _ = light.pop(at + 1), logs.pop(at + 1), losses.pop(at)
        light[at] += merged
        logs[at] += (log - logs[at]) * merged / light[at]
        for beside in range(max(at - 1, 0), min(at + 1, len(losses))):
            losses[beside] = loss(beside)
    return np.exp(logs), np.array(light) / total


def one_more(fits: Fits, belief: Belief) -> Fits:
    """With a further component. The search starts from lifetimes that span the old ones, and reach shorter."""
    logs, count = np.log(fits.taus_ns), fits.taus_ns.shape[-1] + 1
    longest = logs.max(-1, keepdims=True)
    shortest = np.minimum(logs.min(-1, keepdims=True) - 0.5, longest - 1)
    shortest = np.maximum(shortest, math.log(fits.sums.limits_ns[0] / 1.5))
    taus = np.exp(shortest + np.maximum(longest + 0.2 - shortest, 0.7) * (np.arange(count) / (count - 1)))
    shares = np.arange(1, count + 1) / (count * (count + 1) / 2)
    return fit(fits.sums, belief, taus, shares, start=fits.instrument)


def again(fits: Fits, belief: Belief, sums: Sums | None = None) -> Fits:
    """The same components, under another belief or for other sums of the same shape."""
    shares = fits.light / np.maximum(fits.light.sum(-1, keepdims=True), 1e-30)
    return fit(fits.sums if sums is None else sums, belief, fits.taus_ns, shares, start=fits.instrument)


def ladder(first: Fits, belief: Belief, most: int, *, varied: bool = False) -> Answers:
    """`first`, and fits with more components, for as long as another could be worth its cost, up to `most`."""
    cost = COMPONENT_COST + _BY_CHANCE * (first.light.shape[1] - 1)
    fits = [first]
    while fits[-1].taus_ns.shape[-1] < most:
        if len(fits) > 1 and (fits[-2].cost - fits[-1].cost < cost / 2).all():
            break
        fits.append(one_more(fits[-1], belief))
    return Answers(fits, [cost * (each.taus_ns.shape[-1] - 1) for each in fits], varied)


def _with_flat_for_slow(found: Answers) -> Answers:
    """A suspect long lifetime is tried as flat light too. The search alone knows nothing of the odds against it."""
    best, at = found.best, int(found.costs[:, 0].argmin())
    longest_ns = _SLOW[0] * best.sums.axis.timing.span_ns
    if found.varied or best.taus_ns.shape[-1] < 3 or best.taus_ns.max() <= longest_ns:
        return found
    start = dataclasses.replace(best, taus_ns=np.minimum(best.taus_ns, longest_ns))
    return found + Answers([again(start, dataclasses.replace(best.belief, longest_ns=longest_ns))], [found.odds[at]])


def explain(first: Fits, belief: Belief, most: int, *, varied: bool) -> Answers:
    """As `ladder`, but each with and without scatter."""
    found = _with_flat_for_slow(ladder(first, belief, most, varied=varied))
    if not belief.sigma[SCATTER]:
        return found
    near = np.flatnonzero((found.costs - found.costs.min(0)).min(1) < HOPELESS + SCATTER_COST).tolist()
    without = [again(found.fits[at], found.fits[at].belief.but(SCATTER, value=0, sigma=0)) for at in near]
    odds = np.take(found.odds, near)
    answers = Answers([*without, *(found.fits[at] for at in near)], [*odds, *(odds + SCATTER_COST)], varied)
    if answers.best.instrument[0, SHIFT] > -_EARLY * belief.sigma[SHIFT]:
        return answers
    # Scatter passes for an earlier, narrower pulse, and the search seldom crosses from the one to the other.
    some = range(max(near[0] - 1, 0), near[0] + 1)
    as_measured = [again(found.fits[at], belief.holding(SHIFT, LOG_SIGMA)) for at in some]
    odds = np.take(found.odds, some) + SCATTER_COST
    return answers + Answers(
        [*as_measured, *(again(each, belief) for each in as_measured)], [*(odds - _AS_MEASURED), *odds]
    )
