"""Recordings of made-up samples, as the pooling stage's first pass sees them, with what it should give."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from tqdm import trange

from flimfpga.pooling import survey
from flimfpga.pooling.configuration import Contrast, entry_settings
from flimfpga.pooling.reference import ONE, enter
from flimfpga.pooling.settings import PROJECTION_FRAC, SHARE_FRAC, SPACINGS, Guide
from flimfpga.train.pooling.patterns import SIDE, log_uniform
from flimfpga.train.pooling.samples import TAUS_NS, SampleImage, draw_camera, draw_sample

_NOISE_SCALE = 64
_SAMPLES_A_CAMERA = 40
_DIM_SHARE, _BRIGHT_SHARE = 0.25, 3.0  # Of the typical light: errors matter less below one, and more above the other.
_MEDIUM_WEIGHT, _BORDER_WEIGHT = 0.03, 0.1
_RIM_STEP, _LEAST_RIM_SHARE = 3.0, 0.02
_UNSURVEYED_SHARE, _MIXED_SHARE = 0.06, 0.3
_LIKE_BRIGHTNESS = 60  # Samples this near in the order of brightness may be parts of one image.


class Plane(IntEnum):
    """What follows the guides. The first three are pooled with them."""

    LIT = len(Guide)  # the sum of the shares
    NOISE = LIT + 1  # pure noise, as strong as the shape guides', which shows the true effective photons
    LIGHT = LIT + 2  # the log of one more than the expected counts, which shows where pooled photons came from
    FIRST = LIT + 3  # the shape guides without noise, in units of one photon's
    SECOND = LIT + 4
    PRECISION = LIT + 5  # of one photon's first guide, for this pixel's decay
    WEIGHT = LIT + 6  # how much each pixel's error matters
    DETAIL = LIT + 7  # the same, for one who looks at edges and small objects
    RIM = LIT + 8  # the same, for the pixels beside a far darker medium
    TAG = LIT + 9
    TAG_BEYOND = LIT + 10  # what a tap sees here once it has crossed a border


def _example(sample: SampleImage, rng: Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """Its planes, its survey's sums and its typical counts a pixel."""
    camera = sample.camera
    usual, changed = camera.record(sample.usual_light, rng), (sample.light != sample.usual_light).any(-1)
    counts = usual.copy()
    counts[changed] = camera.record(sample.light[changed], rng)
    contrast = Contrast.of(camera.responses, TAUS_NS, counts.sum((0, 1), float))
    settings = entry_settings(contrast, _NOISE_SCALE, camera.dark_variance, 0)
    windows = np.rint(counts * _NOISE_SCALE).astype(np.int64)
    shares, guides = enter(settings, np.moveaxis(windows, -1, 0))
    patches = survey.Patches.of(usual, sample.tags >= 0, sample.tags)
    dark_variance = settings.dark_total / _NOISE_SCALE
    sums = survey.tally(patches, contrast.projections[0], noise_scale=1, dark_variance=dark_variance, tag_reach=0)

    light, projections = sample.light.sum(-1), settings.projections / (1 << PROJECTION_FRAC)
    shapes, typical = sample.light / light[..., None], float(np.average(light, weights=np.sqrt(light)))
    first, second = np.moveaxis(shapes @ projections.T, -1, 0)
    share = light / typical
    weight = share**2 / (share**2 + _DIM_SHARE**2) * np.sqrt(np.maximum(share / _BRIGHT_SHARE, 1)) + _MEDIUM_WEIGHT
    weight *= sample.tags >= 0
    if not sample.wraps:  # Far less of a real image lies near its borders.
        inside = np.minimum(np.arange(SIDE), np.arange(SIDE)[::-1]) >= max(SPACINGS)
        weight *= np.where(np.outer(inside, inside), 1, _BORDER_WEIGHT)
    detail = weight * (ndimage.morphological_gradient(first, 3) + 1e-4)
    rim = weight * (light > _RIM_STEP * ndimage.minimum_filter(light, 3))
    planes = [
        *guides / ONE,
        shares.sum(0) / (1 << SHARE_FRAC),
        rng.standard_normal(light.shape) * 2 ** (-guides[Guide.PHOTONS] / ONE / 2) * (counts.any(-1)),
        np.log2(1 + light),
        first,
        second,
        1 / np.maximum(shapes @ projections[0] ** 2 - first**2, 0.2),
        weight / weight.mean(),
        detail / detail.mean(),
        rim / (rim.mean() + _LEAST_RIM_SHARE),
        sample.tags,
        sample.tags if sample.wraps else np.full(light.shape, -1),
    ]
    return np.array(planes, np.float32), sums, typical


@dataclass(frozen=True, eq=False)
class ImageExamples:
    """In the order of their `counts` a pixel. `planes` is (examples, planes, Y, X), and `sums` are their surveys'."""

    planes: np.ndarray
    sums: np.ndarray
    counts: np.ndarray

    @classmethod
    def draw(cls, count: int, rng: Generator) -> "ImageExamples":
        cameras = [draw_camera(rng) for _ in range(count // _SAMPLES_A_CAMERA + 1)]
        planes, sums, counts = np.empty((count, Plane.TAG_BEYOND + 1, SIDE, SIDE), np.float32), [], np.empty(count)
        for k in trange(count, desc="samples", disable=None, leave=False):
            planes[k], own, counts[k] = _example(draw_sample(cameras[k // _SAMPLES_A_CAMERA], rng), rng)
            sums.append(own)
        order = np.argsort(counts)
        return cls(planes[order], np.array(sums)[order], counts[order])

    def batch(self, size: int, rng: Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Planes (planes, size, Y, X), survey features and counts, from all levels of brightness.

        Some surveys are mostly of other samples, as for a rare object in a large image, and some are missing.
        """
        chosen = ((np.arange(size) + rng.random(size)) * (len(self.counts) / size)).astype(int)
        others = np.clip(chosen + rng.integers(-_LIKE_BRIGHTNESS, _LIKE_BRIGHTNESS, size), 0, len(self.counts) - 1)
        mixed = (rng.random(size) < _MIXED_SHARE) * log_uniform(rng, 0.3, 30, size)
        mixed, surveyed = mixed[:, None, None], (rng.random(size) > _UNSURVEYED_SHARE)[:, None, None]
        sums = surveyed * (self.sums[chosen] + mixed * self.sums[others]) / (1 + mixed)
        planes = np.ascontiguousarray(self.planes[chosen].swapaxes(0, 1))
        return planes, survey.describe(sums).astype(np.float32), self.counts[chosen].astype(np.float32)
