"""Each tile's own fit, from which the fields are made.

A tile has its own components, so a lifetime that varies over the image cannot pass for a field. Its bright and its dim
pixels are summed apart, which tells dark counts from a background that follows the light.

An earlier pulse and a little scatter change a decay alike, to first order, so the caller says which are free.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration.axis import compact
from flimfpga.calibration.components import lifetimes, strong_components
from flimfpga.calibration.cube import Cube
from flimfpga.calibration.fields import Field, Tiling, departures
from flimfpga.calibration.hot import Meters
from flimfpga.calibration.irfs import Irfs
from flimfpga.calibration.likelihood import DARK, GATE, INSTRUMENT, LOG_SIGMA, SCATTER, SHARE, SHIFT
from flimfpga.calibration.model import Belief, Fits, Sums, fit
from flimfpga.calibration.sample import Sample, by_group
from flimfpga.common.small import median, quantile

_DIM = 0.5  # of the mean brightness
_PLAIN_COUNTS = 200  # From here, noise alone makes no pixel dim, so its own light may sort it.
_TAU_SIGMA = 0.6  # of the log of a tile's lifetimes about the sample's
# How far a tile may be from the rest, as standard deviations.
_SCATTER_SIGMA, _SHIFT_EDGES, _GATE_SHARE = 0.5, 4.0, 0.1
# What an imperfect set of components leaves in a tile's fit: in edges of the pulse, and as shares of the light.
_LEAST_SHIFT, _LEAST_SCATTER, _LEAST_FLAT = 0.04, 0.002, 0.003
_MUCH_SCATTER, _WIDTH_SIGMA = 0.1, 0.1
_NEGATIVE_LIGHT = 0.1  # A component that a tile lacks may go this far below 0, so that noise moves it both ways.
_SUSPECT_SIGMAS = 2.5
_LIFETIME_ODDS = 4.0  # In deviance: a tile that a further component explains nearly as well says nothing of the fields.
# A tile has half the weight if its own fit misses it by this share beyond noise, or by this many times the usual.
_MISFIT, _UNUSUAL_MISFIT = 0.015, 2.5
_DROWNED = 0.5  # A tile with this much more flat light than others, as a share of its decay, has half the weight.


@dataclass(frozen=True, kw_only=True, eq=False)
class Departures:
    """From the instrument's parameters.

    Attributes:
        weight: Of each tile in the joint fit.
        tau_ns: Each tile's mean lifetime.
        usual: The parameters that they depart from, where only the tiles can tell them: with both shift and scatter.
        cost: Of this account of the tiles, as a deviance. Noise alone would keep it under `expected_cost`.
    """

    dark: Field
    shift: Field
    gate: Field
    scatter: Field
    weight: Field
    tau_ns: Field
    usual: np.ndarray | None = None
    cost: float = 0.0
    expected_cost: float = 0.0

    @classmethod
    def none(cls, cube: Cube) -> "Departures":
        zero = Field.constant(cube)
        return cls(dark=zero, shift=zero, gate=zero, scatter=zero, weight=zero + 1, tau_ns=zero + 1)

    def moved(self, irfs: Irfs) -> Irfs:
        if not (self.shift.varies or self.gate.varies):
            return irfs
        tiling = self.weight.tiling
        steady = all((field.values == field.values[:1]).all() for field in (self.shift, self.gate))
        pixels = slice(0, math.prod(tiling.shape) * (1 if steady else tiling.frames))
        return irfs.varied(self.shift.at(pixels), self.gate.at(pixels))


def is_dim(sample: Sample, flat: np.ndarray | float) -> np.ndarray:
    """For pixels that hold `flat` counts of dark level."""
    light = (sample.total if (sample.total - flat).mean() > _PLAIN_COUNTS else sample.nearby) - flat
    return light < _DIM * light.mean()


def without_hot(sample: Sample, tiling: Tiling, meters: Meters) -> Sample:
    """The pixels that have no more flat light than others in their tile."""
    tile, usual = tiling.locate(sample.index)[0], np.ones(len(sample), bool)
    level, _, margin = meters.levels(sample)
    for _ in range(4):
        around = by_group(tile, usual, level, len(tiling)) / np.maximum(by_group(tile, usual, 1, len(tiling)), 1)
        usual, before = level < around[tile] + margin, usual
        if np.array_equal(usual, before):
            break
    return sample[usual]


def _with_another(sums: Sums, belief: Belief, taus_ns: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The cost of each tile with no departure at all, but a further component, short or long."""
    (shortest, longest), usual = (
        sums.limits_ns,
        belief.holding(SHIFT, GATE, SCATTER, *[DARK] * (not sums.axis.pedestal)),
    )
    fast = dataclasses.replace(usual, shortest_ns=min(shortest, taus_ns.min()), least_light=0.0)
    slow = dataclasses.replace(fast, longest_ns=max(0.7 * longest, 1.2 * taus_ns.max()))
    costs = [
        fit(sums, each, np.append(taus_ns, tau_ns), np.append(shares, 0.1), tau_sigma=_TAU_SIGMA).cost
        for each, tau_ns in ((fast, 1.5 * shortest), (slow, longest / 2))
    ]
    return np.min(costs, 0)


def _fit_each(
    sample: Sample, tiling: Tiling, irfs: Irfs, fits: Fits, before: Departures, free: set[int]
) -> tuple[Fits, tuple]:
    """The tiles' fits, and the components that they started from."""
    tile, count, dark_bins = tiling.locate(sample.index)[0], len(tiling), sample.axis.sampling.dark.sum()
    usual, (taus_ns, shares), shortest_ns = fits.instrument[0].copy(), strong_components(fits), fits.sums.limits_ns[0]
    positions = sample.positions(irfs) if len(irfs) > 1 else 0
    irfs = (irfs if SHIFT in free else before.moved(irfs)).refined(usual)
    usual[SHIFT] = 0
    flat = dark_bins * (usual[DARK] + before.dark.at(sample.index))
    light, (cells, each) = (sample.total - flat) / (1 + usual[SHARE]), compact(2 * positions + is_dim(sample, flat))
    known = 0.0 if free & {SCATTER, SHIFT} else before.scatter.at(sample.index)
    sums = sample.sums(irfs, each * tile + cells, (count, each), light, scatter=known)
    # The level so far may be far too high for a tile, which then seems to have no light.
    sums = dataclasses.replace(
        sums, light=np.maximum(sums.light, 0.8 * (sums.counts.sum(-1) - sums.lowest * dark_bins))
    )

    sigma = np.zeros(INSTRUMENT)
    sigma[[DARK, SCATTER, GATE]] = np.inf, _SCATTER_SIGMA, _GATE_SHARE * usual[GATE]
    sigma[SHIFT] = _SHIFT_EDGES * irfs.edge_ns + irfs.pulse[GATE] / 20
    belief = Belief.about(usual, sigma).holding(*{SHIFT, SCATTER, GATE} - free)
    belief = belief.but(GATE, low=usual[GATE] / 2, high=1.5 * usual[GATE])
    # Doubt of a long lifetime that the sample has shown would add up, over its tiles, to a false dark level.
    belief = dataclasses.replace(belief, least_light=-_NEGATIVE_LIGHT, likely_ns=taus_ns.max() * math.exp(_TAU_SIGMA))
    if SCATTER in free and taus_ns.max() > shortest_ns:  # Anything shorter may be the scatter, or hide a slower part.
        taus_ns = np.where(taus_ns > shortest_ns, taus_ns, 1.5 * shortest_ns)
        belief = dataclasses.replace(belief, shortest_ns=shortest_ns)
    start, pixels = np.tile(usual, (count, 1)), np.maximum(sums.pixels.sum(1), 1)
    start[:, DARK] = (sums.counts.sum(-1) - sums.light * (1 + usual[SHARE])).sum(1) / dark_bins / pixels
    if SHIFT in free:
        start[:, SHIFT] = by_group(tile, np.ones(len(tile)), before.shift.at(sample.index), count) / pixels
        if before.scatter.varies:  # It must move with the pulse, so it is no known curve.
            start[:, SCATTER] += by_group(tile, np.ones(len(tile)), before.scatter.at(sample.index), count) / pixels
            belief = belief if SCATTER in free else belief.but(SCATTER, value=start[:, SCATTER])
    return fit(sums, belief, taus_ns, shares, start=start, tau_sigma=_TAU_SIGMA), (taus_ns, shares)


def _with_both(first: Fits, components: tuple, irfs: Irfs) -> Fits:
    """Tiles with both a shift and scatter. Their `first` fit will have taken scatter for an earlier, narrower pulse.

    A search does not cross from there, so this one starts late, with the width that `irfs` were measured with.
    """
    sums, belief = first.sums, first.belief.but(SCATTER, value=0.0, low=0.0)
    late, none = first.instrument.copy(), first.instrument.copy()
    late[:, SHIFT] += irfs.edge_ns
    late[:, SCATTER], late[:, LOG_SIGMA] = _MUCH_SCATTER, irfs.pulse[LOG_SIGMA]

    def fitted(belief: Belief, start: np.ndarray) -> Fits:
        return fit(sums, belief, *components, start=start, tau_sigma=_TAU_SIGMA)

    found = fitted(belief.but(LOG_SIGMA, value=irfs.pulse[LOG_SIGMA], sigma=_WIDTH_SIGMA), late)
    weights = 1 / (found.variance[:, LOG_SIGMA] + (_WIDTH_SIGMA / 10) ** 2) / np.maximum(found.cost / found.freedom, 1)
    # The median, since a step of timing within a tile widens its pulse.
    width = np.quantile(found.instrument[:, LOG_SIGMA], 0.5, weights=weights, method="inverted_cdf")
    belief = belief.but(LOG_SIGMA, value=width)
    found = fitted(belief, found.instrument)
    # A little scatter is just a shift, so a tile that shows none is not to wander between the two.
    none[:, SCATTER] = 0
    plain = fitted(belief.but(SCATTER, sigma=_LEAST_SCATTER), none)
    shows = plain.cost > found.cost + _LIFETIME_ODDS
    belief = belief.but(SCATTER, sigma=np.where(shows, _SCATTER_SIGMA, _LEAST_SCATTER), low=-np.inf)
    return fitted(belief, np.where(shows[:, None], found.instrument, plain.instrument))


def _weights(own: Fits, excess: np.ndarray, dark: Field) -> np.ndarray:
    """In the joint fit: less for a tile that its own fit misses by an `excess` of cost, or that is drowned."""
    sums, light = own.sums, np.maximum(own.sums.light.sum(1), 1)
    order = np.argsort(excess / light)
    usual = (excess / light)[order[np.searchsorted(np.cumsum(light[order]), light.sum() / 2)]]
    unlike = excess / light / (_MISFIT**2 + _UNUSUAL_MISFIT**2 * usual)
    drowned = dark.values.ravel().clip(0) * sums.axis.sampling.dark.sum() * sums.pixels.sum(1) / (_DROWNED * light)
    weights = 1 / ((1 + unlike**2) * (1 + (0 if sums.axis.pedestal else drowned**2)))
    return weights / weights.max()


def fit_tiles(sample: Sample, tiling: Tiling, irfs: Irfs, fits: Fits, before: Departures, free: set[int]) -> Departures:
    """The departures of the dark level, and of those of the shift, the gate and the scatter that are `free`.

    The others stay as they were `before`. `fits` is of the whole sample, with `irfs`.
    """
    own, components = _fit_each(sample, tiling, irfs, fits, before, free)
    if both := free >= {SHIFT, SCATTER}:
        own = _with_both(own, components, irfs)
    sums, cost, expected = own.sums, own.cost.copy(), own.freedom + 3 * np.sqrt(2 * own.freedom)
    away, variance = own.instrument - own.belief.value, own.variance * np.maximum(cost / expected, 1)[:, None]
    precision = np.where((variance > 0) & (sums.pixels.sum(1, keepdims=True) > 0), 1 / np.maximum(variance, 1e-300), 0)
    if len(suspects := np.flatnonzero((away**2 * precision).max(1) > _SUSPECT_SIGMAS**2)):
        other = _with_another(sums[suspects], own.belief[suspects], *components)
        # A camera's offset is in doubt from the start, so no lifetime takes precedence over it.
        precision[suspects[other < cost[suspects] + _LIFETIME_ODDS]] *= (
            np.arange(INSTRUMENT) == DARK
        ) * sums.axis.pedestal
        cost[suspects] = np.minimum(cost[suspects], other)

    def smoothed(parameter: int, least: np.ndarray | float) -> tuple[Field, float]:
        if parameter == DARK or len(irfs) == 1:
            return departures(tiling, away[:, parameter], precision[:, parameter], least)
        # An IRF for each pixel already says how timing varies over the field, so only whole frames may differ.
        weights, values = (x[:, parameter].reshape(tiling.frames, -1) for x in (precision, away))
        frames = Tiling(tiling.frames, tiling.shape, (1, 1))
        return departures(frames, (weights * values).sum(1) / (weights.sum(1) + 1e-300), weights.mean(1), least)

    height = sums.light.sum(1) / np.maximum(sums.pixels.sum(1), 1) / sums.axis.sampling.dark.sum()
    dark, _ = smoothed(DARK, _LEAST_FLAT * height)
    if sums.axis.pedestal and dark.varies:  # No level is the usual one, so the tiles give the constant too.
        dark += float(np.average(away[:, DARK] - dark.values.ravel(), weights=precision[:, DARK] + 1e-30))
    least = {SHIFT: _LEAST_SHIFT * irfs.edge_ns, GATE: 2 * _LEAST_SHIFT * irfs.edge_ns, SCATTER: _LEAST_SCATTER}
    found = {SHIFT: (before.shift, 0.0), GATE: (before.gate, 0.0), SCATTER: (before.scatter, 0.0)}
    found |= {parameter: smoothed(parameter, least[parameter]) for parameter in free}
    weights = _weights(own, np.maximum(cost - expected, 0), dark).reshape(tiling.tiles)
    shift, scatter = found[SHIFT][0], found[SCATTER][0]
    if SCATTER in free and before.usual is not None:  # Its level was found together with the shift's.
        scatter += median(before.scatter.at(sample.index) - scatter.at(sample.index))
    elif SCATTER in free:  # The field is what tiles have beyond the least. A tile that its fit misses may have any.
        sound = weights >= median(weights) / 2
        scatter += -quantile(np.broadcast_to(scatter.values, tiling.tiles)[sound], 0.05)
    usual = None if before.usual is None else fits.instrument[0]
    if both:
        usual = own.belief.value.copy()
        for parameter, field in (SHIFT, shift), (SCATTER, scatter):
            usual[parameter] += median(away[:, parameter].reshape(tiling.tiles) - field.values)
        usual[SHIFT] += fits.instrument[0, SHIFT]
    tau_ns = lifetimes(own.light.reshape(len(tiling), -1).clip(0), own.taus_ns.reshape(len(tiling), -1)).tau_int_ns
    return Departures(
        dark=dark,
        shift=shift,
        gate=found[GATE][0],
        scatter=scatter.at_least(0),
        weight=Field(tiling, weights),
        tau_ns=Field(tiling, tau_ns.reshape(tiling.tiles)),
        usual=usual,
        cost=float(cost.sum()) + sum(each for _, each in found.values()),
        expected_cost=float(own.freedom.sum() + 4 * np.sqrt(2 * own.freedom.sum())),
    )
