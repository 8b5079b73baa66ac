"""From what calibration knows of an acquisition to the pooling stage's integer settings."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from flimfpga.pooling import survey
from flimfpga.pooling.parameters import Parameters, shipped
from flimfpga.pooling.reference import log2
from flimfpga.pooling.settings import PROJECTION_BITS, PROJECTION_FRAC, Pooling

_MATCH_WIDTH = 0.005  # Lifetimes whose likeness to the sample is within this of the best share in its typical one.
_SPREAD = 0.6  # Of the log lifetimes round the sample's, which the projections should tell apart.
_LEAST_SHARE = 0.01  # Of an even share of the light. A rare count in an emptier window is not to swamp the rest.
_EMPTY_COUNTS = 1 / 32  # What a pixel without a photon counts for.
_DARK_SIGMAS = 2.0  # A total under this much of the dark's noise is no basis for shares.
_BLUR_SCALES = 0.7, 5.0
_MOST = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Contrast:
    """The two weighted sums of a pixel's windows that best tell apart lifetimes near the sample's.

    Attributes:
        projections: (2, windows). For one photon of such a decay, each has a mean near 0 and a variance near 1.
        slope: How fast the first rises with the log of the lifetime.
    """

    projections: np.ndarray
    slope: float

    @classmethod
    def of(cls, responses: np.ndarray, taus_ns: np.ndarray, mean: np.ndarray) -> "Contrast":
        live = (mean != 0) | (not mean.any())
        shapes = np.maximum(responses, 0) * live + 1e-12
        shapes /= shapes.sum(1, keepdims=True)
        mean = np.maximum(mean, 0) + 1e-9 * shapes.mean(0)
        mean /= mean.sum()

        likeness = np.sqrt(shapes) @ np.sqrt(mean)
        log_taus = np.log(taus_ns)
        away = log_taus - np.average(log_taus, weights=np.exp((likeness - likeness.max()) / _MATCH_WIDTH))
        weights = np.exp(-0.5 * (away / _SPREAD) ** 2)
        weights /= weights.sum()
        away -= weights @ away

        # The principal components of those decays, in units of each window's Poisson noise.
        near = weights @ shapes
        usual = (mean + near) / 2
        noise = np.sqrt(usual + _LEAST_SHARE / len(usual))
        changes = (shapes - near) / noise
        weighted = changes * np.sqrt(weights)[:, None]
        directions = np.linalg.eigh(weighted @ weighted.T).eigenvectors[:, :-3:-1].T @ weighted
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-30
        trends = (directions @ changes.T * np.stack([away, away**2])) @ weights
        projections = np.copysign(1, trends)[:, None] * directions / noise
        return cls((projections - (projections @ usual)[:, None]) * live, abs(trends[0]) / (weights @ away**2))

    def dark_counts(self, dark_variance: np.ndarray) -> float:
        """The counts whose Poisson noise in the projections equals that of the dark."""
        return float(np.mean(self.projections**2 @ dark_variance))


def entry_settings(contrast: Contrast, noise_scale: float, dark_variance: np.ndarray, tag_reach: int) -> Pooling:
    """All the settings but the passes."""

    def total(counts: float) -> int:
        return min(round(counts * noise_scale), _MOST)

    dark_sigma, limit = math.sqrt(dark_variance.sum()), (1 << PROJECTION_BITS - 1) - 1
    return Pooling(
        projections=np.rint(contrast.projections * (1 << PROJECTION_FRAC)).clip(-limit, limit).astype(np.int16),
        least_total=max(total(max(_DARK_SIGMAS * dark_sigma, _EMPTY_COUNTS)), 1),
        dark_total=total(contrast.dark_counts(dark_variance)),
        light_lift=total(1),
        log_count=int(log2(np.array(total(1)))),
        tag_reach=tag_reach,
        passes=(),
    )


@dataclass(frozen=True, eq=False)
class Findings:
    """Of an acquisition: its contrast, the settings that follow from that alone, and the tallies of its survey."""

    contrast: Contrast
    entry: Pooling
    sums: np.ndarray

    @functools.cached_property
    def unrelated(self) -> float:
        """At 1 no pixel would take anything in, so pooling may be left out."""
        return survey.unrelated(self.sums)

    def settings(self, parameters: Parameters | None = None) -> Pooling:
        blur_scale = float(np.clip(1 / (self.contrast.slope + 1e-9), *_BLUR_SCALES))
        features = survey.describe(self.sums)
        passes = (parameters or shipped()).passes(features, blur_scale=blur_scale, unrelated=self.unrelated)
        return dataclasses.replace(self.entry, passes=passes)


def examine(
    responses: np.ndarray,
    taus_ns: np.ndarray,
    mean: np.ndarray,
    *,
    noise_scale: float,
    dark_variance: np.ndarray | float = 0.0,
    tag_reach: int = 0,
    patches: survey.Patches | None = None,
) -> Findings:
    """What decides the settings for one acquisition.

    Args:
        responses: (lifetimes, windows), the light in each window for each of `taus_ns`, on any scale.
        taus_ns: Ascending, and about evenly spaced in their log. Some 20 from 0.1 to 8 ns are enough.
        mean: (windows,), the sample's summed decay. Windows where it is 0 are taken for dead.
        noise_scale: What one Poisson count is worth in the windows that will be pooled. Make it 32 or more.
        dark_variance: Of one pixel's dark and read noise, in counts², in each window or shared by all of them.
        tag_reach: See `Pooling`.
        patches: Parts of the sample. With none, the pooling suits any sample, and each one a little less.
    """
    contrast = Contrast.of(responses, taus_ns, mean)
    if np.ndim(dark_variance) == 0:
        dark_variance = np.full(len(mean), dark_variance / len(mean))
    entry = entry_settings(contrast, noise_scale, np.asarray(dark_variance), tag_reach)
    sums = survey.tally(
        patches,
        contrast.projections[0],
        noise_scale=noise_scale,
        dark_variance=entry.dark_total / noise_scale,
        tag_reach=tag_reach,
    )
    return Findings(contrast, entry, sums)
