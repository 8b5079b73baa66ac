"""Whether a frame differs from an earlier one by its sample alone, or by flat light too.

Flat light and a longer lifetime look much alike, above all behind a wide gate, so a fit of one frame with both free
can exclude neither. The change between two frames says more:

    later = gain · earlier + a change of the sample's decay + flat light + noise

Each term is Gaussian, of a size that is unknown, so the evidence is summed over sizes. Whatever the instrument's model
gets wrong is in both frames, and cancels.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flimfpga.calibration.corrections import own_windows
from flimfpga.calibration.cube import pick
from flimfpga.calibration.model import ModelError, Sums
from flimfpga.calibration.result import Calibration
from flimfpga.fixed.pixels import Flag

# Standard deviations: of the log of a lifetime, and of flat light as a share of the sample's. The first of each counts
# as no change, since it moves a lifetime by well under 1 %.
_SAMPLE_SIZES = np.array([0.003, 0.03, 0.1, 0.3, 1.0])
_FLAT_SIZES = np.array([0.002, 0.03, 0.1, 0.5])
_GAIN_SIZES = 0.01, 0.1, 1.0  # The first is how well a laser holds its power.
# Prior odds: of any change, which noise must not feign; and of one in the light, where the sample has changed anyway.
_ODDS_OF_CHANGE, _ODDS_OF_BOTH = 1e-3, 0.2
JITTER = 0.1  # Of the pulse's edge. Such a shift moves a lifetime by under 2 %.
_OCTAVE = 2.0 ** np.array([-0.5, 0, 0.5])
_LIFETIMES, _POSITIONS = 12, 5
_FRESH_ERROR = 0.3  # Of the model's error, which is made for errors in a row. This leaves what flicker would give.
_RUN = 8  # pixels
_PARTS = 30  # An image is taken to have so many parts that move, or change, each on its own.
_EARLIER, _FLAT, _USUAL = range(3)  # The terms of a change; the last is more light with the calibrated decay.
_ACCOUNTS = 0, 1, 2


class View(NamedTuple):
    """What is compared of a frame. Where it has several tiles, the sum of them all comes first.

    Attributes:
        counts: (tiles, windows), beyond the calibrated dark level. `variance` is theirs.
        runs: (2, runs): the totals of the odd and of the even pixels in runs. They share the sample, but not its noise.
    """

    counts: np.ndarray
    variance: np.ndarray
    pixels: np.ndarray
    runs: np.ndarray

    @classmethod
    def of(cls, sums: Sums, totals: np.ndarray) -> "View":
        """`totals` are the light of pixels that are the same in every frame."""
        sums = dataclasses.replace(sums, error=ModelError(*(_FRESH_ERROR * x for x in sums.error)))
        variance = (abs(sums.counts) + sums.floor) / np.where(sums.weights > 0, sums.weights, 1)
        tiles = (x.sum(1) for x in (sums.counts - sums.known, variance, sums.pixels))
        counts, variance, pixels = (np.concatenate([x.sum(0)[None], x]) if len(x) > 1 else x for x in tiles)
        runs = totals[: len(totals) // _RUN * _RUN].reshape(-1, _RUN)
        return cls(counts, variance, pixels, np.tile(np.eye(2), _RUN // 2) @ runs.T)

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
    """Equally likely accounts of the gain. Each row has it, its sigma, and 1 if a change of the sample adds to that.

    Flat light adds to dim and bright pixels alike, so the contrast of two `View.runs` follows the sample's light alone.
    That is only one account among the others, since a change of focus moves it too.

    >>> before = np.tile(np.arange(100.0), (2, 1))
    >>> _gains(before, 0.5 * before + 40)[-1].round(3).tolist()
    [0.5, 0.005, 0.0]
    """
    gains, runs = [(1.0, size, 1.0) for size in _GAIN_SIZES], before.shape[1]
    if runs >= _PARTS:
        moments = np.cov(np.vstack([before, now]))
        contrast, variance = moments[[0, 2], [1, 3]], np.diag(moments).reshape(2, 2).mean(1)
        if contrast.min() > 0:
            noise = ((variance / contrast) ** 2 - 1).sum() / (4 * runs)
            unlike = max(1 - moments[:2, 2:].mean() ** 2 / contrast.prod(), 0)
            gain = np.sqrt(contrast[1] / contrast[0])
            gains.append((gain, gain * np.sqrt(noise + unlike / _PARTS + _GAIN_SIZES[0] ** 2), 0.0))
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
    def _hot(self) -> float:
        """The mean counts a pixel that are hot pixels' own, or may be. They stay when the sample's light changes."""
        found, frame = self.calibration, slice(0, self.calibration.cube.frame_pixels)
        cube, read = found.cube, own_windows(found).read(frame)
        clipped = np.flatnonzero(read.flags & Flag.CLIPPED)
        lowest = cube.linear(cube.counts[np.unravel_index(clipped, cube.counts.shape[:-1])]).min(-1)
        lowest = (lowest - pick(cube.dark, clipped)) / found.noise.scale - found.dark.usual
        level = (read.dark - found.dark.at(frame)).mean() + lowest.clip(0).sum() / cube.frame_pixels
        return float(level * found.axis.sampling.dark.sum())

    @functools.cached_property
    def _ways(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Independent ways in which the sample may change a decay of one count; that decay; and its jitter."""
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
        return np.vstack(ways), usual, (later - usual) * JITTER * irfs.edge_ns / irfs.grid.step_ns

    def between(self, before: View, now: View) -> Change:
        (ways, usual, jitter), flat, light = self._ways, self.calibration.axis.sampling.dark, now.light
        ratio = light / before.light
        noise = np.sqrt(now.variance + ratio**2 * before.variance)
        # Flat light is measured against the sample's, of which an empty tile has none.
        scale = np.maximum(light, light[0] / max(len(light) - 1, 1))
        terms = [before.counts, scale * flat / flat.sum(), light * usual, light * jitter, now.counts]

        # Along these axes the sample's changes are independent, so any size of them only adds to the noise.
        whitened = ways * (light / noise)[:, None]
        variances, axes = np.linalg.eigh(whitened.swapaxes(1, 2) @ whitened)
        spread = 1 + _SAMPLE_SIZES[:, None, None] ** 2 * variances.clip(0)
        turned = np.stack(terms, 1) / noise[:, None] @ axes
        products = ((turned / spread[:, :, None]) @ turned.swapaxes(1, 2))[:, None, None]

        # From here the axes are the sample's size, the flat light's, the account of the gain, the tile and the term.
        gains, hot = _gains(before.runs, now.runs), self._hot * now.pixels * (1 - ratio[:, 0])
        sigmas = np.ones((len(_SAMPLE_SIZES), len(_FLAT_SIZES), len(gains), len(light), len(terms) - 1))
        sigmas[..., _EARLIER] = gains[:, 1:2] * np.maximum(ratio.T, 1) ** gains[:, 2:]
        sigmas[..., _FLAT] = np.hypot(_FLAT_SIZES[:, None, None], hot / scale.T)
        sigmas[..., _USUAL] = _SAMPLE_SIZES[:, None, None, None] * gains[:, 2:]
        rest = np.zeros((len(gains), 1, len(terms)))
        rest[:, 0, _EARLIER], rest[..., -1] = -gains[:, 0], 1
        pulls = (products @ rest[..., None])[..., 0]
        information = products[..., :-1, :-1] * sigmas[..., None] * sigmas[..., None, :] + np.eye(len(terms) - 1)
        covariance, scaled = np.linalg.inv(information), pulls[..., :-1] * sigmas
        best = (covariance @ scaled[..., None])[..., 0]
        misfit = (pulls * rest).sum(-1) - (scaled * best).sum(-1)
        # What no account explains is noise: of pile-up, say, or of a laser that flickers.
        excess = np.maximum(misfit.min(_ACCOUNTS) / len(flat), 1)
        cost = misfit / excess + np.linalg.slogdet(information)[1] + np.log(spread).sum(-1)[:, None, None]

        total, evidence = np.logaddexp.reduce, _log_priors()[..., None, None] - cost / 2
        flat_odds, sample_odds = (total(x[1:]) - x[0] for x in (total(evidence, (0, 2)), total(evidence, (1, 2))))
        weights, unit = np.exp(evidence - total(evidence, _ACCOUNTS)), sigmas[..., _FLAT] * scale.T
        counts = (weights * best[..., _FLAT] * unit).sum(_ACCOUNTS)
        variance = covariance[..., _FLAT, _FLAT] * excess * unit**2 + (best[..., _FLAT] * unit - counts) ** 2
        return Change(flat_odds, sample_odds, counts, np.sqrt((weights * variance).sum(_ACCOUNTS) + hot**2))
