"""Whether a frame differs from an earlier one by its sample alone, or by flat light too.

Flat light and a longer lifetime look much alike, above all behind a wide gate, so a fit of one frame with both free
can exclude neither. The change between two frames says more:

    later = gain · earlier + a change of the sample's decay + flat light + noise

Each term is Gaussian, of a size that is unknown, so the evidence is summed over sizes. Whatever the instrument's model
gets wrong is in both frames, and cancels.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flimfpga.calibration.model import Fits
from flimfpga.calibration.result import Calibration

# Standard deviations: of the log of a lifetime, and of flat light as a share of the sample's. The first of each counts
# as no change, since it moves a lifetime by well under 1 %.
_SAMPLE_SIZES = np.array([0.003, 0.03, 0.1, 0.3, 1.0])
_FLAT_SIZES = np.array([0.002, 0.03, 0.1, 0.5])
# Prior odds: of any change, which noise must not feign; and of one in the light, where the sample has changed anyway.
_ODDS_OF_CHANGE, _ODDS_OF_BOTH = 1e-3, 0.2
JITTER = 0.1  # Of the pulse's edge. Such a shift moves a lifetime by under 2 %.
_STEADY_GAIN = 0.01  # how well a laser holds its power
_OCTAVE = 2.0 ** np.array([-0.5, 0, 0.5])
_LIFETIMES, _POSITIONS = 12, 5
_RUN = 8  # pixels
_PARTS = 30  # An image is taken to have so many parts that move, or change, each on its own.


class View(NamedTuple):
    """What is compared of a frame. Where it has several tiles, the sum of them all comes first.

    Attributes:
        counts: (tiles, windows), beyond the calibrated dark level. `variance` is theirs.
        steady: (tiles,): how many of the counts may be dark all the same, as those of hot pixels are.
        runs: (2, runs): the totals of the odd and of the even pixels in runs. They share the sample, but not its noise.
    """

    counts: np.ndarray
    variance: np.ndarray
    steady: np.ndarray
    runs: np.ndarray

    @classmethod
    def of(cls, fits: Fits, totals: np.ndarray) -> "View":
        """From a fit with a free dark level, and the light of pixels that are the same in every frame."""
        sums = fits.sums
        variance = (abs(sums.counts) + sums.floor) / np.where(sums.weights > 0, sums.weights, 1)
        each = sums.counts - sums.known, variance, fits.dark * sums.pixels * sums.axis.sampling.dark.sum()
        counts, variance, steady = (
            np.concatenate([x.sum((0, 1))[None], x.sum(1)]) if len(x) > 1 else x.sum(1) for x in each
        )
        runs = totals[: len(totals) // _RUN * _RUN].reshape(-1, _RUN)
        return cls(counts, variance, steady, np.tile(np.eye(2), _RUN // 2) @ runs.T)

    @property
    def light(self) -> np.ndarray:
        """(tiles, 1), and no less than its noise."""
        return np.maximum(self.counts.sum(1), np.sqrt(self.variance.sum(1)))[:, None]


class Change(NamedTuple):
    """For each tile: the log odds that the flat light has changed, and that the sample's decay has.

    `counts` is the flat light that was added, and `sigma` its doubt.
    """

    flat_odds: np.ndarray
    sample_odds: np.ndarray
    counts: np.ndarray
    sigma: np.ndarray


def _gains(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Rows of a gain and its sigma, which are equally likely: any, none, and what two `View.runs` show.

    Flat light adds to dim and bright pixels alike, so their contrast follows the sample's light alone. It is only one
    account among the others, since a change of focus moves it too.

    >>> before = np.tile(np.arange(100.0), (2, 1))
    >>> _gains(before, 0.5 * before + 40)[-1].round(3)
    array([0.5  , 0.005])
    """
    gains, runs = [(1.0, 1.0), (1.0, _STEADY_GAIN)], before.shape[1]
    if runs >= _PARTS:
        moments = np.cov(np.vstack([before, now]))
        contrast, variance = moments[[0, 2], [1, 3]], np.diag(moments).reshape(2, 2).mean(1)
        if contrast.min() > 0:
            noise = ((variance / contrast) ** 2 - 1).sum() / (4 * runs)
            unlike = max(1 - moments[:2, 2:].mean() ** 2 / contrast.prod(), 0)
            gain = np.sqrt(contrast[1] / contrast[0])
            gains.append((gain, gain * np.sqrt(noise + unlike / _PARTS + _STEADY_GAIN**2)))
    return np.array(gains)


def _log_priors() -> np.ndarray:
    sample, flat = (np.where(x > x[0], _ODDS_OF_CHANGE / (len(x) - 1), 1) for x in (_SAMPLE_SIZES, _FLAT_SIZES))
    odds = np.outer(sample, flat)
    odds[1:, 1:] *= _ODDS_OF_BOTH / _ODDS_OF_CHANGE
    return np.log(odds)


@dataclass(frozen=True, eq=False)
class Changes:
    """Those that a calibrated sample and its instrument may go through."""

    calibration: Calibration

    @functools.cached_property
    def _ways(self) -> tuple[np.ndarray, np.ndarray]:
        """How a decay of one count may change: with the sample, in rows that are independent; and with the pulse."""
        axis, irfs, (taus_ns, shares) = self.calibration.axis, self.calibration.irfs, self.calibration.components

        def shapes(curves: np.ndarray, lifetimes_ns: np.ndarray) -> np.ndarray:
            light = axis.responses(curves, lifetimes_ns)
            return light / np.maximum(light.sum(-1, keepdims=True), 1e-30)

        pulse, step = irfs.curves.mean(0, keepdims=True), np.log(_OCTAVE[-1])
        shorter, own, longer = (shapes(pulse, factor * taus_ns)[0] for factor in _OCTAVE)
        slopes, bends = (longer - shorter) / (2 * step), (longer - 2 * own + shorter) / step**2
        others = shapes(pulse, np.geomspace(*self.calibration.fits.sums.limits_ns, _LIFETIMES))[0]
        places = shares @ shapes(irfs.curves[irfs.spanning(_POSITIONS)], taus_ns)
        usual, later = shares @ own, shares @ shapes(np.roll(pulse, 1, 1), taus_ns)[0]
        ways = [
            shares @ slopes,  # All its lifetimes change,
            shares[:, None] * slopes,  # or one of them,
            shares[:, None] * bends / 2,  # or its spread,
            shares[:, None] * (own - usual),  # or its share;
            (others - usual) / _LIFETIMES**0.5,  # something else comes into view;
            (places - usual) / len(places) ** 0.5,  # or it moves to where the IRF is another.
        ]
        return np.vstack(ways), (later - usual) * JITTER * irfs.edge_ns / irfs.grid.step_ns

    def between(self, before: View, now: View) -> Change:
        (ways, jitter), flat, light = self._ways, self.calibration.axis.sampling.dark, now.light
        ratio = light / before.light
        noise = np.sqrt(now.variance + ratio**2 * before.variance)
        # Flat light is measured against the sample's, of which an empty tile has none.
        usual = np.maximum(light, light[0] / max(len(light) - 1, 1))
        terms = np.stack([before.counts, usual * flat / flat.sum(), light * jitter, now.counts], 1) / noise[:, None]

        # Along these axes the sample's changes are independent, so any size of them only adds to the noise.
        whitened = ways * (light / noise)[:, None]
        variances, axes = np.linalg.eigh(whitened.swapaxes(1, 2) @ whitened)
        spread, terms = 1 + _SAMPLE_SIZES[:, None, None] ** 2 * variances.clip(0), terms @ axes
        products = ((terms / spread[:, :, None]) @ terms.swapaxes(1, 2))[:, None, None]

        # From here the axes are the sample's size, the flat light's, the account of the gain, and the tile.
        gains = _gains(before.runs, now.runs)
        sigmas = np.ones((len(_FLAT_SIZES), len(gains), len(light), 3))
        sigmas[..., 0] = gains[:, 1:]
        sigmas[:, 0, :, 0] *= np.maximum(ratio.T, 1)
        doubt = before.steady * (1 - ratio[:, 0])
        sigmas[..., 1] = np.hypot(_FLAT_SIZES[:, None, None], doubt / usual.T)
        rest = np.zeros((len(gains), 1, 4))
        rest[:, 0, 0], rest[..., 3] = -gains[:, 0], 1
        pulls = (products @ rest[..., None])[..., 0]
        information = products[..., :3, :3] * sigmas[..., None] * sigmas[..., None, :] + np.eye(3)
        scaled = pulls[..., :3] * sigmas
        covariance = np.linalg.inv(information)
        best = (covariance @ scaled[..., None])[..., 0]
        misfit = (pulls * rest).sum(-1) - (scaled * best).sum(-1)
        # What no account explains is noise: of pile-up, say, or of a laser that flickers.
        excess = np.maximum(misfit.min((0, 1, 2)) / len(flat), 1)
        cost = misfit / excess + np.linalg.slogdet(information)[1] + np.log(spread).sum(-1)[:, None, None]

        total, accounts = np.logaddexp.reduce, (0, 1, 2)
        evidence = _log_priors()[..., None, None] - cost / 2
        flat_odds, sample_odds = (total(x[1:]) - x[0] for x in (total(evidence, (0, 2)), total(evidence, (1, 2))))
        weights, unit = np.exp(evidence - total(evidence, accounts)), sigmas[..., 1] * usual.T
        counts = (weights * best[..., 1] * unit).sum(accounts)
        variance = covariance[..., 1, 1] * excess * unit**2 + (best[..., 1] * unit - counts) ** 2
        return Change(flat_odds, sample_odds, counts, np.sqrt((weights * variance).sum(accounts) + doubt**2))
