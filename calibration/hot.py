"""Flat light that is one pixel's own: hot pixels, specks, and the fixed pattern of a camera's offsets."""

import math
from typing import Any, NamedTuple

import numpy as np

from flimfpga.calibration.axis import Axis
from flimfpga.calibration.components import strong_components
from flimfpga.calibration.detector import CHI2_MEDIAN
from flimfpga.calibration.irfs import Irfs
from flimfpga.calibration.likelihood import DARK
from flimfpga.calibration.model import Fits, resolved_ns
from flimfpga.calibration.sample import Sample
from flimfpga.common.compiled import BORROWS, FAST, kernel
from flimfpga.common.small import geometric, median, quantile

_OUTLYING_SIGMAS = 4.5
_LEAK = 0.08  # The share of a pixel's decay that may pass for flat light, whatever its lifetime.
_RARE = 0.002  # Chance and odd lifetimes make this share of the pixels stand out.
_DIMMEST = 0.4  # of the pixels
_STRONG = 0.1  # of the light: a component that may be all that some pixels have
_ZERO, _TINY = np.float32(0), np.float32(1e-30)
_LEAST_BRIGHTNESS = 1000  # Meters are made for at least this many counts, so that dim images do not blunt them.


class Meter(NamedTuple):
    """A linear estimate of a pixel's flat level, in counts a bin. Its variance has the other two terms besides."""

    weights: np.ndarray
    per_variance: np.float32
    least: np.float32  # It stands for the long tail of a Poisson count that is nearly always 0.

    @classmethod
    def of(cls, weights: np.ndarray, axis: Axis) -> "Meter":
        squares = weights**2
        return cls(weights.astype(np.float32), np.float32(squares @ axis.bins), np.float32(squares.max() / 4))


class Meters(NamedTuple):
    """The `sharp` one allows only for lifetimes like the sample's. The `safe` one allows for any, so is noisier.

    Attributes:
        per_bin: What one count of flat light gives a bin.
        leak: How much too high the sharp meter reads in ordinary pixels, as a share of their margin.
        pattern: The variance of ordinary pixels' own levels.
        caution: A pixel stands out at this many times the usual margin.
        log_odds: That one which stands out is hot, rather than of a long lifetime.
    """

    sharp: Meter
    safe: Meter
    per_bin: np.float32
    leak: np.float32 = _ZERO
    pattern: np.float32 = _ZERO
    caution: np.float32 = np.float32(2)
    log_odds: np.float32 = _ZERO

    @classmethod
    def blind(cls, axis: Axis) -> "Meters":
        """For pixels that are too few to say what an ordinary one is. They find nothing."""
        nothing = Meter.of(np.zeros(axis.windows), axis)
        return cls(nothing, nothing, _ZERO, caution=np.float32(np.inf))

    def levels(self, sample: Sample) -> np.ndarray:
        """Each pixel's sharp level, its noise as a variance, and how far it must be from the rest to stand out."""
        _levels(self, sample.planes, sample.variance, out := np.empty((3, len(sample)), np.float32))
        return out

    def tuned(self, sample: Sample, expected: np.ndarray, *, camera: bool) -> "Meters":
        """For an image like `sample`, whose levels were `expected`. In a `camera` each pixel is its own detector."""
        level, noise, margin = self.levels(sample)
        leak, pattern = median((level - expected) / np.maximum(margin, 1e-30)), 0.0
        level -= expected + leak * margin
        if camera:  # It shows best in the dim pixels, where lifetimes leak least.
            dim = sample.nearby <= quantile(sample.nearby, _DIMMEST)
            doubt = _doubt.py_func(noise[dim], margin[dim])
            pattern = median(level[dim] ** 2 / CHI2_MEDIAN - doubt) - 3 * median(doubt) * math.sqrt(5 / len(doubt))
        found = np.flatnonzero(abs(level) > margin)
        # A speck with a long lifetime stands out too, but by the sharp meter alone. The safe one is too noisy to settle
        # that pixel by pixel, so all of them together give the odds that one is hot.
        ratios = ((self.safe.weights @ sample.planes[:-1, found] - expected[found]) / level[found]).clip(-1, 2)
        share = min(max((float(ratios.sum()) + 0.5) / (len(found) + 1), 0.02), 0.98)
        caution = 1 + max(1 - len(found) * share / (_RARE * len(sample)), 0)
        return Meters(*self[:3], *map(np.float32, (leak, max(pattern, 0), caution, math.log(share / (1 - share)))))


@kernel(inline="always")
def _variance(meter: Meter, poisson: np.float32, variance: np.float32) -> np.float32:
    return max(poisson, _ZERO) + variance * meter.per_variance + meter.least


@kernel(**FAST)
def _doubt(noise: Any, margin: Any) -> Any:
    """A level's variance, allowing for an error in the noise model and for some of the leak."""
    return np.float32(1.3) * noise + np.float32(0.01) * margin * margin


@kernel(**FAST, **BORROWS)
def _levels(meters: Meters, planes: np.ndarray, variance: np.ndarray, out: np.ndarray) -> None:
    """As `Meters.levels`, for as many pixels of a signal's `planes` as have a `variance`."""
    count, sigmas, leak = len(variance), np.float32(_OUTLYING_SIGMAS), np.float32(_LEAK)
    level, noise, margin, total = out[0], out[1], out[2], planes[-1]
    for pixel in range(count):
        level[pixel] = noise[pixel] = 0
    weights, last = meters.sharp.weights, len(meters.sharp.weights) - 1
    for first in range(0, len(weights), 2):  # Two windows at a time halve the stores.
        one, other = planes[first], planes[first + 1]
        a, b = weights[first], weights[first + 1] if first < last else _ZERO
        for pixel in range(count):
            level[pixel] += a * one[pixel] + b * other[pixel]
            noise[pixel] += a * a * one[pixel] + b * b * other[pixel]
    for pixel in range(count):
        noise[pixel] = _variance(meters.sharp, noise[pixel], variance[pixel])
        margin[pixel] = sigmas * np.sqrt(noise[pixel]) + leak * max(total[pixel] * meters.per_bin - level[pixel], _ZERO)


@kernel(**FAST, **BORROWS)
def own_levels(
    meters: Meters, planes: np.ndarray, variance: np.ndarray, expected: np.ndarray, work: np.ndarray
) -> None:
    """Put in `work[0]` how far each pixel's flat level is from what was `expected`, as far as that is believed."""
    _levels(meters, planes, variance, work)
    own, noise, margin, outliers = work[0], work[1], work[2], False
    for pixel in range(len(variance)):
        level = own[pixel] - expected[pixel] - meters.leak * margin[pixel]
        own[pixel] = level * meters.pattern / (meters.pattern + _doubt(noise[pixel], margin[pixel]) + _TINY)
        margin[pixel] = level if abs(level) > meters.caution * margin[pixel] else _ZERO
        outliers |= margin[pixel] != 0
    for pixel in range(len(variance) if outliers else 0):
        sharp = margin[pixel]
        if sharp != 0:
            safe, poisson = -expected[pixel], _ZERO
            for window, weight in enumerate(meters.safe.weights):
                safe += weight * planes[window, pixel]
                poisson += weight * weight * planes[window, pixel]
            if sharp * (safe - sharp / 2) / _variance(meters.safe, poisson, variance[pixel]) + meters.log_odds > 1:
                own[pixel] = sharp


def _meter(axis: Axis, shapes: np.ndarray, decay: np.ndarray, variance: float) -> Meter:
    """Weights whose product with a pixel is its flat level, and as little of its decay as noise allows.

    This is the Wiener estimator for a pixel as bright as `decay`, with any of these `shapes`. `variance` is what read
    noise and dark counts add to each bin.
    """
    decays, light, flat = shapes.reshape(-1, axis.windows), decay.sum(), axis.sampling.dark
    decays = decays * (light / math.sqrt(len(decays)) / np.maximum(decays.sum(1, keepdims=True), 0.05))
    precision = 1 / (decay + (variance + 0.01 * light / axis.bins.sum()) * axis.bins)
    inner = np.eye(len(decays)) + (decays * precision) @ decays.T
    weights = precision * (flat - np.linalg.solve(inner, decays @ (precision * flat)) @ decays)
    return Meter.of(weights / (weights @ flat), axis)


def meters(axis: Axis, irfs: Irfs, fits: Fits) -> Meters:
    """For pixels like the mean one of `fits`."""
    (taus, shares), sums, (shortest_ns, limit_ns) = strong_components(fits), fits.sums, resolved_ns(axis, irfs.pulse)
    decay, pixels = shares @ axis.responses(irfs.mean, taus)[0], sums.pixels.sum()
    decay = np.maximum(decay, 1e-9) * max(fits.light.sum() / pixels, _LEAST_BRIGHTNESS)
    variance = sums.variance.sum() / pixels + max(fits.instrument[0, DARK], 0) * (not axis.pedestal)
    longest_ns = taus[shares >= min(_STRONG, shares.max())].max()
    limit_ns, curves = max(limit_ns, 1.2 * longest_ns), irfs.curves[irfs.spanning(7)]
    likely, possible = (
        axis.responses(curves, [0, *geometric(shortest_ns, each_ns, 7)])
        for each_ns in (min(2 * longest_ns, limit_ns), limit_ns)
    )
    sharp, safe = _meter(axis, likely, decay, variance), _meter(axis, possible, 4 * decay, variance)
    return Meters(sharp, safe, np.float32(1 / axis.sampling.dark.sum()))
