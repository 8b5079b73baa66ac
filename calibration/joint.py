"""The fit that settles the instrument's parameters: of all the tiles together, with the fields' departures known.

Pixels are summed by brightness, by lifetime and by their IRF's position. Each sum has its own components,
and many more photons than a tile.
"""

import dataclasses

import numpy as np

from flimfpga.calibration.axis import compact
from flimfpga.calibration.components import Answers, again, explain, lifetimes, strong_components
from flimfpga.calibration.fields import kept
from flimfpga.calibration.given import Given
from flimfpga.calibration.irfs import Irfs
from flimfpga.calibration.likelihood import DARK, LOG_SIGMA, SHARE, SHIFT
from flimfpga.calibration.model import Fits, Sums, fit
from flimfpga.calibration.sample import Sample, by_group
from flimfpga.calibration.tiles import Departures, is_dim
from flimfpga.calibration.variety import split_by_lifetime
from flimfpga.calibration.whole import Whole, model_error
from flimfpga.common.small import quantile

_MOST_SUMS, _LEAST_SHARE = 12, 0.02  # Sums with less of both the light and the pixels are left out.
_OTHER_LIFETIME = 1.8  # A tile is of another kind where its lifetime differs by this factor, which noise does not give.
_LITTLE_SCATTER, _SCATTERING_WEIGHT = 0.005, 0.01
_SAME_LIGHT = 0.005
_HELD = 0.01  # of the pulse's width: the sigma of a width or a shift that the tiles have settled
_MOST_COMPONENTS = 4
# Where all pixels are equally bright, flat light is taken to follow the light up to this share, and to be dark beyond.
_FOLLOWING_SHARE = 0.1
_SHARE_SIGMA, _UNLIKELY_SIGMA = 0.5, 0.03  # As shares of the light.
_FOLLOWED_SIGMA = 0.01  # Likewise, where earlier frames say what to expect. A calibration is seldom known better.


def _kinds(sample: Sample, away: Departures, light: np.ndarray) -> np.ndarray:
    """0, 1 or 2, as each pixel's tile has a short, a usual or a long lifetime."""
    logs, tile = np.log(away.tau_ns.values.ravel()), away.tau_ns.tiling.locate(sample.index)[0]
    order, votes = np.argsort(logs), np.bincount(tile, light, len(logs)).clip(0)
    middle = logs[order[np.searchsorted(np.cumsum(votes[order]), votes.sum() / 2) % len(logs)]]
    return np.digitize(logs - middle, np.log([1 / _OTHER_LIFETIME, _OTHER_LIFETIME]))[tile]


def _sums(sample: Sample, irfs: Irfs, before: Fits, away: Departures, tau_ns: float) -> tuple[Sums, np.ndarray, bool]:
    """One problem; each decay's counts that the dark level's departures explain; and whether pixels are varied."""
    index, instrument, dark_bins = sample.index, before.instrument[0], sample.axis.sampling.dark.sum()
    dark, scatter, weights = away.dark.at(index), away.scatter.at(index), away.weight.of_tile(index)
    # Scatter was measured against the pulse as it was thought to be, so it would only confirm that.
    weights = weights * np.maximum(1 / (1 + (scatter / _LITTLE_SCATTER) ** 2), _SCATTERING_WEIGHT)
    flat = (instrument[DARK] + dark) * dark_bins
    light = (sample.total - flat) / (1 + instrument[SHARE])
    split = split_by_lifetime(sample, irfs.refined(instrument), instrument[DARK] + dark, tau_ns)
    scattering = away.scatter.of_tile(index) > away.scatter.values.mean()
    keys = ((sample.positions(irfs) * 2 + is_dim(sample, flat)) * 2 + scattering) * 3
    keys += 0 if split else _kinds(sample, away, light)
    totals = (by_group(keys, weights, x, keys.max() + 1) for x in (light, 1))
    worth = np.maximum(*(x / max(x.sum(), 1e-30) for x in totals))
    wanted = worth >= max(min(_LEAST_SHARE, worth.max()), np.sort(worth)[-_MOST_SUMS:][0])
    (groups, count), weights = compact(np.where(wanted[keys], keys, worth.argmax())), weights * wanted[keys]
    parts = [weights * split.short, weights * (1 - split.short)] if split else [weights]
    sums = [sample.sums(irfs, groups, (1, count), light, weights=x, dark=dark, scatter=scatter) for x in parts]
    known = np.concatenate([by_group(groups, x, dark, count) for x in parts]) * dark_bins
    return split.apply(sample, sums[0], sums[1], groups, weights) if split else sums[0], known, split is not None


def fit_jointly(sample: Sample, irfs: Irfs, whole: Whole, before: Fits, away: Departures, given: Given) -> Answers:
    """`irfs` have the departures of the shift and the gate. The search starts from the fit that came `before`."""
    axis, instrument, belief = sample.axis, before.instrument[0], whole.belief
    if away.usual is not None:  # Sums with little scatter cannot tell it from a shift and a width.
        instrument = away.usual
        belief = belief.but(LOG_SIGMA, value=instrument[LOG_SIGMA], sigma=_HELD)
        if away.scatter.varies:
            belief = belief.but(SHIFT, value=instrument[SHIFT], sigma=_HELD * irfs.edge_ns)
        belief = dataclasses.replace(belief, shortest_ns=before.sums.limits_ns[0])
    tau_ns = float(lifetimes(before.light.ravel(), before.taus_ns.ravel()).tau_int_ns)
    sums, known_dark, varied = _sums(sample, irfs, before, away, tau_ns)

    height = max(sums.light.sum() / sums.pixels.sum(), 1e-9) / axis.sampling.dark.sum()
    if axis.pedestal and away.dark.varies:
        # With no level in common, nothing keeps a dim sum from reading the drift of its offset as a long lifetime.
        belief = dataclasses.replace(belief, own_dark=True, longest_ns=1.5 * strong_components(whole.fits)[0].max())
    elif len(sample) > 1 and axis.pedestal:
        belief = belief.but(SHARE, sigma=_UNLIKELY_SIGMA, low=0.0)
    elif len(sample) > 1:
        level = instrument[DARK] + instrument[SHARE] * height
        expected = min(level, 0) if given.background_given else max(level - _FOLLOWING_SHARE * height, min(level, 0))
        lowest = belief.low[DARK] - quantile(away.dark.values, 0.05)  # The field is nowhere negative either.
        belief = belief.but(
            DARK, value=max(expected, lowest), sigma=_UNLIKELY_SIGMA * height + abs(level) / 3, low=lowest
        )
        belief = belief.but(SHARE, sigma=_SHARE_SIGMA, low=0.0)
        if flat := given.flat:
            # Light that has gone out may have been taken for part of the share.
            expected = flat.dark - away.dark.values.mean()
            share = max(flat.share + min(expected - lowest, 0) / height, 0)
            belief = belief.but(DARK, value=max(expected, lowest), sigma=np.hypot(flat.sigma, _FOLLOWED_SIGMA * height))
            belief = belief.but(SHARE, value=share, sigma=_FOLLOWED_SIGMA)
    most = int(np.clip((axis.windows - 1) // 2, 1, _MOST_COMPONENTS))
    answers = explain(fit(sums, belief, np.array([tau_ns]), np.ones(1), start=instrument), belief, most, varied=varied)
    found = model_error(min(answers.fits, key=lambda each: each.cost[0]))
    # The shares are of the light, which the fit now knows better.
    best = answers.best
    light = np.maximum((best.mean - best.flat).sum(-1) - known_dark, 0)
    if (
        any(abs(new / old - 1) > 0.5 for new, old in zip(found, sums.error, strict=True))
        or abs(light - sums.light).sum() > _SAME_LIGHT * light.sum()
    ):
        sums = dataclasses.replace(sums, error=found, light=light)
        answers = dataclasses.replace(answers, fits=[again(each, each.belief, sums) for each in answers.fits])
    return answers


def settled(answers: Answers, *, dark_varies: bool) -> tuple[np.ndarray, np.ndarray]:
    """The instrument's parameters and their sigmas. A dark level that the data do not show becomes part of the share.

    A counting detector's intensity is then the plain sum of its counts.
    """
    ((instrument,), (sigma,)), best = answers.instrument(), answers.best
    if best.sums.axis.pedestal or dark_varies or not best.belief.sigma[SHARE]:
        return instrument, sigma
    height = best.sums.light.sum() / best.sums.pixels.sum() / best.sums.axis.sampling.dark.sum()
    dropped = instrument[DARK] * (
        1 - kept(1.5 * instrument[DARK] / max(min(sigma[DARK], _UNLIKELY_SIGMA * height), 1e-30))
    )
    covariance = best.covariance[0][best.places[0, DARK], best.places[0, [DARK, SHARE]]]
    instrument[DARK] -= dropped
    instrument[SHARE] = max(
        instrument[SHARE] + dropped * (-covariance[1] / covariance[0] if covariance.all() else 1 / height), 0
    )
    return instrument, sigma
