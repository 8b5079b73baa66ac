"""Sorting pixels by their own lifetime without sorting their noise.

A sum of many lifetimes has a long tail that could be background, but its short-lived pixels alone leave no such doubt.
Choosing them by their own photons would bend their sum. So each photon is placed by the pixel's other photons, of
which it is independent (Hudson's identity), and the two sums are true mixtures of the pixels' decays.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from flimfpga.calibration.detector import CHI2_MEDIAN
from flimfpga.calibration.irfs import Irfs
from flimfpga.calibration.model import Sums
from flimfpga.calibration.sample import Sample, by_group
from flimfpga.common.small import median, quantile

_SHORT_SHARE = 0.3  # of the light
# The split is made where pixels differ by this many octaves, and by this share of their noise.
_LEAST_OCTAVES, _LEAST_OF_NOISE = 0.2, 1.0
# A pixel goes from one sum to the other over this many times its noise, or the pixels' spread. A sharper cut would
# add noise of its own.
_NOISE_WIDTH, _SPREAD_WIDTH = 4.0, 0.7
_FEWEST_COUNTS = 5


@dataclass(frozen=True, eq=False)
class Split:
    """Attributes:
    short: The share of each pixel that goes to the short-lived sum.
    pull: How that share changes as one count is taken out, for each octave by which the count's `scores` exceed the
        pixel's `octaves`.
    scores: (positions, windows).
    """

    short: np.ndarray
    pull: np.ndarray
    octaves: np.ndarray
    scores: np.ndarray
    positions: np.ndarray

    def apply(self, sample: Sample, short: Sums, long: Sums, groups: np.ndarray, weights: np.ndarray) -> Sums:
        """One problem from the sums that were weighted by `short` and by the rest."""
        count, pull = short.counts.shape[1], (self.pull * weights).astype(np.float32)
        moments = [
            sample.counts(groups, x, count) + by_group(groups, x, sample.variance, count)[:, None] * sample.axis.bins
            for x in (pull, pull * self.octaves)
        ]
        positions = np.zeros(count, int)
        if len(self.scores) > 1:
            positions[groups[weights > 0]] = self.positions[weights > 0]
        moved = moments[0] * self.scores[positions] - moments[1]
        names = "pixels", "variance", "light", "irfs", "centres_ns", "known"
        both: dict[str, Any] = {name: np.concatenate([getattr(short, name), getattr(long, name)], 1) for name in names}
        return dataclasses.replace(short, counts=np.concatenate([short.counts + moved, long.counts - moved], 1), **both)


def split_by_lifetime(sample: Sample, irfs: Irfs, dark: np.ndarray, tau_ns: float) -> Split | None:
    """None where the pixels differ too little. They have a `dark` level, and lifetimes round `tau_ns`."""
    axis, positions = sample.axis, sample.positions(irfs)
    curves, _ = irfs.mixed(irfs.classes(sample.index), positions, np.ones(len(sample)), positions.max() + 1)
    decays = np.maximum(axis.responses(curves, tau_ns * np.array([0.4, 1, 2.5])), 0)
    short, usual, long = np.moveaxis(decays / decays.sum(-1, keepdims=True) + 0.1 * axis.sampling.flat, 1, 0) / 1.1
    scores = np.log(long / short)
    scores -= (scores * usual).sum(1, keepdims=True)
    scores *= np.log2(2.5 / 0.4) / (scores * (long - short)).sum(1, keepdims=True)

    pixel, flat = np.arange(len(sample)), axis.sampling.dark
    counts = np.maximum(sample.total - dark * flat.sum(), _FEWEST_COUNTS)
    sums = (scores.astype(np.float32) @ sample.planes[:-1])[positions, pixel] - dark * (scores @ flat)[positions]
    added = (sample.variance + np.maximum(dark, 0) * (not axis.pedestal)) * (scores**2 @ axis.bins)[positions]
    octaves, noise = sums / counts, (counts * (scores**2 * usual).sum(1)[positions] + added) / counts**2
    bright = np.flatnonzero(counts >= counts.mean())
    clear, usual_noise = octaves[bright], median(noise[bright])
    variance = median((clear - median(clear)) ** 2) / CHI2_MEDIAN - usual_noise
    if variance < max(_LEAST_OCTAVES**2, _LEAST_OF_NOISE**2 * usual_noise):
        return None
    width = np.sqrt(_NOISE_WIDTH**2 * noise + _SPREAD_WIDTH**2 * variance)
    share = 1 / (1 + np.exp(np.clip(4 * (octaves - quantile(clear, _SHORT_SHARE)) / width, -30, 30)))
    return Split(share, 4 * share * (1 - share) / width / (counts - 1), octaves.astype(np.float32), scores, positions)
