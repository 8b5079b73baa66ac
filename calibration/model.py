"""Summed decays, what is believed about the instrument, and fits of the one to the other. All come in batches."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flimfpga.calibration.axis import Axis
from flimfpga.calibration.likelihood import DARK, GATE, INSTRUMENT, LOG_SIGMA, SHARE, TAIL, Problem, maximise_each
from flimfpga.common.compiled import kernel
from flimfpga.common.threads import cores, in_parallel
from flimfpga.physics.instrument import Range

_ERRORS_IN_A_ROW = 12  # Windows that share one error, so that together they are no more evidence than one.
_DEPTH = 3e-4  # Afterpulses and the IRF's own tail hide whatever is this far below a decay's peak.
_OFFSET_DRIFT = 0.3  # Of its read noise: how far a camera's offset wanders during a scan, in all pixels alike.
_PROBLEMS_A_CALL = 6, 64
_HARD_LIMITS = 1 / 8, 4.0  # No lifetime goes further than these times the limits that the instrument resolves.


@dataclass(frozen=True, eq=False)
class Belief:
    """A Gaussian prior, within bounds, on the instrument's parameters. Each array is (INSTRUMENT,), or one a problem.

    A `sigma` of 0 holds a parameter at its `value`. With `own_dark`, each decay has a dark level of its own.
    A component has at least the share `least_light`, and a lifetime from `shortest_ns` to `longest_ns`. One up to
    `likely_ns` costs nothing, even beyond what the instrument resolves.
    """

    value: np.ndarray
    sigma: np.ndarray
    low: np.ndarray
    high: np.ndarray
    own_dark: bool = False
    least_light: float = 0.0
    shortest_ns: float = 1e-30
    longest_ns: float = math.inf
    likely_ns: float = 0.0

    @classmethod
    def about(cls, value: np.ndarray, sigma: np.ndarray | float = 0.0) -> "Belief":
        """Without bounds."""
        return cls(value, sigma + np.zeros(INSTRUMENT), np.full(INSTRUMENT, -np.inf), np.full(INSTRUMENT, np.inf))

    def but(self, parameter: int, **changes: float | np.ndarray) -> "Belief":
        """With another `value`, `sigma`, `low` or `high` for one parameter."""
        arrays: dict[str, Any] = {}
        for name, new in changes.items():
            old, problems = getattr(self, name), getattr(new, "shape", ())
            arrays[name] = old + np.zeros((*problems, 1)) if problems else old.copy()
            arrays[name][..., parameter] = new
        return Belief(**vars(self) | arrays)

    def __getitem__(self, problems: np.ndarray) -> "Belief":
        return Belief(**{name: x[problems] if np.ndim(x) > 1 else x for name, x in vars(self).items()})

    def holding(self, *parameters: int) -> "Belief":
        sigma = self.sigma.copy()
        sigma[..., parameters] = 0
        return dataclasses.replace(self, sigma=sigma)


def noise_floor(variance: np.ndarray) -> np.ndarray:
    """What to add to counts with this much noise about 0: its variance, and enough to keep them positive."""
    return np.maximum(variance, 2.5 * np.sqrt(variance))


class ModelError(NamedTuple):
    """How far the model itself may be off: as a share of a decay's `height`, and of its `bends` at the pulse.

    The defaults are what no instrument is known better than.
    """

    height: float = 2e-4
    bends: float = 3e-3

    def variance(self, counts: np.ndarray, axis: Axis) -> np.ndarray:
        height, bends = height_and_bends(counts, axis)
        return (self.height * height) ** 2 + (self.bends * bends) ** 2


@kernel(error_model="numpy")
def _height_and_bends(rows: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    out, last = np.empty((2, len(rows), len(exposure))), len(exposure) - 1
    for n in range(len(rows)):
        height, bends, lowest, before = out[0, n], out[1, n], 0.0, 0.0
        for k in range(last + 1):
            height[k] = rows[n, k] / exposure[k]
            lowest = min(lowest, height[k])
        for k in range(last + 1):
            bends[k] = abs(height[max(k - 1, 0)] - 2 * height[k] + height[min(k + 1, last)])
        for k in range(last + 1):
            own = bends[k]
            bends[k] = (max(own, (before + bends[k + 1]) / 2) if 0 < k < last else own) * exposure[k]
            height[k], before = (height[k] - lowest) * exposure[k], own
    return out


def height_and_bends(counts: np.ndarray, axis: Axis) -> np.ndarray:
    """Counts above any negative level, and the size of their second difference, or their neighbours' if more."""
    return _height_and_bends(np.array(counts, float).reshape(-1, axis.windows), axis.exposure).reshape(2, *counts.shape)


@dataclass(frozen=True, kw_only=True, eq=False)
class Sums:
    """Summed decays in Poisson counts. Arrays begin with (problems, decays), but `irfs` may have one problem for all.

    Attributes:
        pixels: How many went into each; 0 for a decay that is absent.
        variance: Of each bin, beyond that of `counts`: read noise, or the noise of a background that was taken off.
        light: About how many of the counts are not flat.
        irfs: On the grid, with their mean arrivals in `centres_ns`. `pulse` has their width, tail and gate.
        known: A part of the counts that is already explained.
        error: Keeps a bright decay from being fitted too closely.
        trust: A further weight for each window.
    """

    axis: Axis
    counts: np.ndarray
    pixels: np.ndarray
    variance: np.ndarray
    light: np.ndarray
    irfs: np.ndarray
    centres_ns: np.ndarray
    pulse: np.ndarray
    known: np.ndarray
    error: ModelError = dataclasses.field(default_factory=ModelError)
    trust: np.ndarray | float = 1.0

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, problems: np.ndarray | slice) -> "Sums":
        names = "counts", "pixels", "variance", "light", "centres_ns", "known", *["irfs"] * (len(self.irfs) > 1)
        return dataclasses.replace(self, **{name: getattr(self, name)[problems] for name in names})

    @functools.cached_property
    def lowest(self) -> np.ndarray:
        """The least level of each decay, in counts a bin."""
        return (self.counts / self.axis.sampling.dark).min(-1)

    @functools.cached_property
    def floor(self) -> np.ndarray:
        """Added to both the counts and the model, so that the Poisson variance is the whole variance.

        Where too much was taken off, it keeps the counts positive too.
        """
        bins, peak = self.axis.bins, (self.counts / self.axis.bins).max(-1, keepdims=True)
        noise = noise_floor(self.variance[..., None] * bins)
        overshoot = np.maximum(-self.lowest[..., None] * self.axis.sampling.dark - noise / 2, 0)
        return np.maximum(noise, (_DEPTH * peak + 1e-9) * bins) + 1.2 * overshoot

    @functools.cached_property
    def weights(self) -> np.ndarray:
        peak = (self.counts / self.axis.exposure).max(-1, keepdims=True)
        doubt = (
            _ERRORS_IN_A_ROW * self.error.variance(self.counts, self.axis) + (_DEPTH * peak * self.axis.exposure) ** 2
        )
        if self.axis.pedestal:
            doubt += (self.variance * self.pixels)[..., None] * (_OFFSET_DRIFT * self.axis.bins) ** 2
        return self.trust * (self.pixels > 0)[..., None] / (1 + doubt / (abs(self.counts) + self.floor))

    @functools.cached_property
    def problems(self) -> list[np.ndarray]:
        """What a `Problem` has for each decay."""
        counts, known = np.maximum(self.counts + self.floor, 0), self.known + self.floor
        least, centres = np.maximum(self.floor, counts / 4) / 2, self.axis.grid.position(self.centres_ns)
        arrays = counts, known, least, self.weights, self.pixels, self.light, self.irfs, centres
        return [np.array(array, float, order="C") for array in arrays]

    @functools.cached_property
    def limits_ns(self) -> Range:
        """The lifetimes that the instrument tells apart from scatter and from a flat level."""
        return resolved_ns(self.axis, self.pulse)


def resolved_ns(axis: Axis, pulse: np.ndarray) -> Range:
    timing = axis.timing
    edge_ns = math.hypot(math.exp(pulse[LOG_SIGMA]), pulse[TAIL])
    usual_ns = timing.span_ns / 80  # 0.16 ns at 80 MHz
    shortest = max(min(max(usual_ns, edge_ns), 2 * edge_ns), timing.bin_ns / 2, min(pulse[GATE] / 2.5, usual_ns))
    return min(shortest, timing.span_ns / 20), 0.6 * timing.span_ns


@dataclass(frozen=True, kw_only=True, eq=False)
class Fits:
    """The best model of each problem of some `Sums`.

    Attributes:
        instrument: (problems, INSTRUMENT).
        dark: (problems, decays), each one's dark level.
        light: (problems, decays, components), in counts a period. `taus_ns` has the same shape.
        covariance: Of the whole search, in which `places` (decays, parameters) finds each decay's parameters: the
            instrument's, then the light and the log of the lifetime of each component.
        mean: The counts that the model expects.
        cost: The deviance, with the priors' penalty.
    """

    sums: Sums
    belief: Belief
    instrument: np.ndarray
    dark: np.ndarray
    light: np.ndarray
    taus_ns: np.ndarray
    covariance: np.ndarray
    places: np.ndarray
    mean: np.ndarray
    cost: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """Of `instrument`."""
        return np.einsum("pii->pi", self.covariance)[:, -INSTRUMENT:].clip(0)

    @functools.cached_property
    def flat(self) -> np.ndarray:
        """The part of `mean` that is flat."""
        sums = self.sums
        dark, share = self.dark * sums.pixels, self.instrument[:, SHARE, None] * sums.light
        return dark[..., None] * sums.axis.sampling.dark + share[..., None] * sums.axis.sampling.flat

    @functools.cached_property
    def noise(self) -> np.ndarray:
        """The variance of each count."""
        return np.maximum(self.mean + self.sums.floor, self.sums.floor / 2)

    @functools.cached_property
    def extremes_ns(self) -> tuple[np.ndarray, np.ndarray]:
        """Each problem's shortest and longest lifetime that has any light to speak of."""
        present = self.light > 1e-3 * self.light.sum((1, 2), keepdims=True)
        return self.taus_ns.min((1, 2), where=present, initial=np.inf), self.taus_ns.max(
            (1, 2), where=present, initial=0
        )

    @functools.cached_property
    def freedom(self) -> np.ndarray:
        """The cost to expect of noise alone."""
        return np.maximum((self.sums.weights > 0).sum((1, 2)) - 2 * (self.light > 0).sum((1, 2)), 1)


@functools.lru_cache(maxsize=64)
def _places(decays: int, count: int, own_dark: bool, tied: bool) -> np.ndarray:
    """As in `Fits`, for `count` components. Each decay's own parameters come first, and the instrument's last."""
    own, places = 2 * count + own_dark, np.empty((decays, INSTRUMENT + 2 * count), np.intp)
    places[:, :INSTRUMENT] = own * decays + np.arange(INSTRUMENT)
    places[:, INSTRUMENT:] = own * np.arange(decays)[:, None] + np.arange(2 * count)
    if own_dark:
        places[:, DARK] = own * np.arange(decays) + own - 1
    if tied:
        places[:, INSTRUMENT + 1 :: 2] = places[-1, INSTRUMENT + 1 :: 2]
    return places


@kernel(error_model="numpy")
def _lay_out(
    places: np.ndarray,
    instrument: np.ndarray,
    components: np.ndarray,
    light: np.ndarray,
    scalars: tuple,
    vectors: np.ndarray,
    priors: np.ndarray,
) -> None:
    """Fill the `vectors` and `priors` of `maximise_each`.

    `instrument` has a belief's four arrays and the start. `components` has the lifetimes, their sigmas and the shares.
    """
    least_log, most_log, least_light, per_count = scalars
    for n in range(len(vectors)):
        for decay in range(len(places)):
            for a, at in enumerate(places[decay]):
                k = (a - INSTRUMENT) // 2
                if a < INSTRUMENT:
                    value, sigma, low, high, start = instrument[:, n, a]
                elif (a - INSTRUMENT) % 2:
                    value = start = math.log(components[0, n, decay, k])
                    sigma, low, high = components[1, n, decay, k], least_log, most_log
                else:
                    value, sigma, low, high = 0.0, np.inf, least_light * light[n, decay], np.inf
                    start = max(light[n, decay], 1e-3) * components[2, n, decay, k] * per_count
                vectors[n, at], priors[n, 0, at], priors[n, 1, at] = start, value, 1 / sigma**2 if sigma else 0.0
                priors[n, 2, at], priors[n, 3, at] = (low, high) if sigma else (value, value)


def fit(
    sums: Sums,
    belief: Belief,
    taus_ns: np.ndarray,
    shares: np.ndarray,
    *,
    start: np.ndarray | None = None,
    tau_sigma: np.ndarray | float = 2.0,
    tied: bool = False,
) -> Fits:
    """Fit each problem, starting from components with these lifetimes and shares of the light.

    Args:
        taus_ns: (components,), or with axes for the decays or the problems before that. `shares` is the same.
        start: The instrument's parameters to start from, if not `belief`'s.
        tau_sigma: Of the prior on the log of each lifetime, about `taus_ns`. 0 holds it.
        tied: Whether the decays of a problem have the same lifetimes.
    """
    (problems, decays, _), count, axis = sums.counts.shape, np.shape(taus_ns)[-1], sums.axis
    places = _places(decays, count, belief.own_dark, tied)
    size, (shortest_ns, longest_ns) = (2 * count + belief.own_dark) * decays + INSTRUMENT, sums.limits_ns
    limits = np.array([math.log(shortest_ns), math.log(longest_ns := max(longest_ns, belief.likely_ns))])
    least_ns, most_ns = (
        max(shortest_ns * _HARD_LIMITS[0], belief.shortest_ns),
        min(longest_ns * _HARD_LIMITS[1], belief.longest_ns),
    )

    instrument, components = np.empty((5, problems, INSTRUMENT)), np.empty((3, problems, decays, count))
    instrument[0], instrument[1], instrument[2], instrument[3] = belief.value, belief.sigma, belief.low, belief.high
    instrument[4] = belief.value if start is None else start
    components[0], components[1], components[2] = taus_ns, tau_sigma, shares
    scalars = math.log(least_ns), math.log(most_ns), float(belief.least_light), _bins_lit(axis) / axis.exposure.sum()
    each, vectors, priors = sums.problems, np.zeros((problems, size)), np.zeros((problems, 4, size))
    _lay_out(places, instrument, components, each[5], scalars, vectors, priors)
    mean, covariance, cost = np.zeros(sums.counts.shape), np.empty((problems, size, size)), np.empty(problems)

    def work(part: slice) -> None:
        rows = (array[part] if len(array) == problems else array for array in each)
        problem = Problem(*rows, sums.pulse, places, limits)  # type: ignore[call-arg]
        maximise_each(axis.sampling, problem, priors[part], vectors[part], mean[part], covariance[part], cost[part])

    in_parallel(work, problems, min(max(-(-problems // (2 * cores())), _PROBLEMS_A_CALL[0]), _PROBLEMS_A_CALL[1]))
    own = vectors.take(places, 1)
    return Fits(
        sums=sums,
        belief=belief,
        instrument=vectors[:, -INSTRUMENT:],
        dark=own[..., DARK],
        light=own[..., INSTRUMENT::2],
        taus_ns=np.exp(own[..., INSTRUMENT + 1 :: 2]),
        covariance=covariance,
        places=places,
        mean=mean - sums.floor,
        cost=cost,
    )


def _bins_lit(axis: Axis) -> float:
    """Roughly how many bins one period's light is spread over."""
    return min(axis.timing.window_ns, axis.timing.period_ns) / axis.timing.bin_ns
