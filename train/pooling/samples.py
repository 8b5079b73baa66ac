"""Made-up samples under made-up instruments: what the pooling stage is trained on.

There are cells, fibres, membranes, grains, gradients and objects on black, at 1 to 100,000 photons a pixel, under
TCSPC, gated SPADs and ICCDs. No measured image is among them.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from flimfpga.physics.instrument import PRESETS, Detector
from flimfpga.physics.simulator import Pulse, Response
from flimfpga.train.pooling.patterns import SIDE, any_pattern, field, log_uniform, slope, specks, texture

TAUS_NS = np.geomspace(0.1, 8, 48)
WINDOWS = 16


@dataclass(frozen=True)
class WindowResponses:
    """`responses` is (TAUS_NS, WINDOWS), for one photon. `flat` is the same for light without a decay."""

    responses: np.ndarray
    flat: np.ndarray
    dark_variance: np.ndarray
    taus_ns: tuple[float, float]

    def shapes(self, log_tau: np.ndarray) -> np.ndarray:
        place = np.interp(log_tau, np.log(TAUS_NS), np.linspace(0, len(TAUS_NS) - 1.001, len(TAUS_NS)))
        below, part = place.astype(int), (place % 1).astype(np.float32)[..., None]
        return self.responses[below] * (1 - part) + self.responses[below + 1] * part

    def record(self, light: np.ndarray, rng: Generator) -> np.ndarray:
        counts = rng.poisson(light).astype(np.float32)
        if self.dark_variance.any():
            counts += np.sqrt(self.dark_variance) * rng.standard_normal(counts.shape, np.float32)
        return counts


@dataclass(frozen=True)
class SampleImage:
    """`light` is the expected counts (Y, X, WINDOWS). Pixels mix only if their `tags` are equal, and not negative.

    A sample that `wraps` round has no borders, and stands for the inside of a large image. `usual_light` is the same
    without its rare objects, which a survey would miss.
    """

    camera: WindowResponses
    light: np.ndarray
    tags: np.ndarray
    wraps: bool
    usual_light: np.ndarray


def draw_camera(rng: Generator) -> WindowResponses:
    instrument = PRESETS[rng.choice(["tcspc256", "iccd176", "spad64"], p=[0.7, 0.15, 0.15])]
    if instrument.detector is Detector.TCSPC:
        instrument = dataclasses.replace(instrument, bin_ns=rng.uniform(0.039, 0.0488))
    pulse = Pulse(centre_ns=rng.uniform(*instrument.irf_centre_ns), fwhm_ns=rng.uniform(*instrument.irf_fwhm_ns))
    curves = Response(instrument, pulse).shapes(TAUS_NS[:, None], np.ones((len(TAUS_NS), 1)))
    # Windows are narrow where the light is, but never empty.
    density = np.cumsum(np.sqrt(curves.mean(0)))
    starts = np.searchsorted(density, density[-1] * np.arange(WINDOWS) / WINDOWS)
    flat = (np.diff(starts, append=instrument.bins) / instrument.bins).astype(np.float32)
    noisy = instrument.detector is Detector.ICCD or rng.random() < 0.15
    return WindowResponses(
        responses=np.add.reduceat(curves, starts, 1),
        flat=flat,
        dark_variance=flat * np.float32(noisy * log_uniform(rng, 0.5, 100)),
        taus_ns=(2 * instrument.tau1_ns[0] + 0.1, 0.9 * instrument.tau2_ns[1]),
    )


def _variation(rng: Generator, smooth_share: float) -> np.ndarray:
    """A map of about unit variance."""
    if rng.random() < smooth_share:
        return field(rng, log_uniform(rng, 5, 40))
    return texture(rng) if rng.random() < 0.5 else field(rng, log_uniform(rng, 0.8, 5))


def _layers(rng: Generator, wraps: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each layer's light, and its state: a number near 0 that becomes a lifetime or a mixture."""
    light, state = np.ones((SIDE, SIDE)), np.zeros((SIDE, SIDE))
    contrast, marked = log_uniform(rng, 0.2, 1.3), rng.choice([0, 1], p=[0.2, 0.8])
    contrast *= rng.random() > 0.2  # Then only the light has structure.
    added = []
    for _ in range(rng.choice(4, p=[0.06, 0.44, 0.35, 0.15])):
        labels = any_pattern(rng)
        inside, (brighter, other) = labels > 0, rng.standard_normal((2, labels.max() + 1))[:, labels]
        alike = rng.random() < 0.5  # Objects of one kind, or each with its own nature.
        step = contrast * (rng.choice([-1, 1]) * rng.uniform(0.5, 1.2) + 0.1 * other if alike else 0.7 * other)
        gain = np.exp(marked * (rng.normal(0.4, 0.7) + 0.15 * brighter if alike else rng.uniform(0.1, 0.8) * brighter))
        if marked and rng.random() < 0.25:
            added.append((light.mean() * gain * inside, step))
        else:
            light, state = light * np.where(inside, gain, 1), state + inside * step * (rng.random() > 0.15)
    if marked and rng.random() < 0.7:
        mottle = _variation(rng, 0.4)
        light = light * np.exp(rng.uniform(0.05, 0.6) * mottle)
        state = state + (rng.random() < 0.2) * rng.normal(0, 0.3) * contrast * mottle
    if not wraps:
        state = state + log_uniform(rng, 0.04, 0.5) * slope(rng)
    elif rng.random() < 0.6:
        smooth = rng.random() < 0.6
        state = state + log_uniform(rng, 0.03, 0.4 if smooth else 0.15) * _variation(rng, smooth)
    layers = [(light, state), *added]
    if rng.random() < 0.35:  # Objects in a dark medium, which has a glow of its own.
        present = any_pattern(rng) > 0
        present |= not present.any()
        medium = np.full((SIDE, SIDE), light.mean() * log_uniform(rng, 0.002, 0.15) * rng.choice([1, 1, 0.01]))
        layers = [
            *((amount * present, own) for amount, own in layers),
            (medium, np.full_like(state, rng.normal(0, 0.7))),
        ]
    return layers


def _decays(camera: WindowResponses, states: np.ndarray, rng: Generator) -> np.ndarray:
    """The state moves one lifetime, the shares of two, or both."""
    low, high = np.log(camera.taus_ns)
    kind = rng.choice(["single", "shares", "both"], p=[0.45, 0.35, 0.2])
    if kind == "single":
        return camera.shapes(low + (high - low) * rng.beta(2.5, 1.5) + states)
    long = high - (high - low) * rng.uniform(0, 0.35)
    short = np.array(long - rng.uniform(0.7, 2.3))
    share = 1 / (1 + np.exp(rng.normal(0.4, 0.8) + 2 * states[..., None]))
    if kind == "both":
        long = long + rng.normal(0, 0.5) * states + 0.05 * field(rng, 6)
    return share * camera.shapes(short) + (1 - share) * camera.shapes(np.array(long))


def _unrelated_pixels(camera: WindowResponses, rng: Generator) -> np.ndarray:
    low, high = camera.taus_ns
    first, second = camera.shapes(
        np.log(rng.uniform(low / 3, [[[high / rng.uniform(1, 4)]], [[high]]], (2, SIDE, SIDE)))
    )
    share = rng.random((SIDE, SIDE, 1)) ** 2
    return (share * first + (1 - share) * second) * np.exp(rng.normal(0, rng.uniform(0, 0.3), share.shape))


def _with_specks(camera: WindowResponses, light: np.ndarray, rng: Generator) -> np.ndarray:
    cover = ndimage.gaussian_filter(1.0 * (specks(rng) > 0), rng.choice([0, rng.uniform(0.4, 1)]))[..., None]
    shape = camera.shapes(np.array(rng.uniform(*np.log(camera.taus_ns))))
    other = shape * light.sum(-1, keepdims=True) * np.exp(rng.choice([0, rng.normal(0.3, 0.5)]))
    return (light + (other - light) * cover * min(log_uniform(rng, 0.2, 3), 1)).astype(np.float32)


def _tags(rng: Generator, independent: bool) -> np.ndarray:
    """Pixels that are left out, and rows, terraces or halves with IRFs of their own."""
    y, x = np.indices((SIDE, SIDE))
    choice = rng.random()
    if choice < (0.4 if independent else 0.02):
        return y if rng.random() < 0.5 else x
    if choice > 0.97:
        return (10 + field(rng, 8) * rng.uniform(0.5, 2)).astype(int)
    if choice > 0.92:
        return -1 * (rng.random((SIDE, SIDE)) < log_uniform(rng, 0.005, 0.1))
    return ((x if rng.random() < 0.5 else y) < SIDE // 2) * int(choice > 0.9)


def draw_sample(camera: WindowResponses, rng: Generator) -> SampleImage:
    independent, wraps = rng.random() < 0.06, rng.random() < 0.65
    if independent:
        light = _unrelated_pixels(camera, rng)
    else:
        amounts, states = map(np.array, zip(*_layers(rng, wraps), strict=True))
        light = (amounts[..., None] * _decays(camera, states, rng)).sum(0)
        blur_px = 0 if rng.random() < 0.15 else log_uniform(rng, 0.45, 1.3 if rng.random() < 0.8 else 3.5)
        light = ndimage.gaussian_filter(
            light.astype(np.float32), (blur_px, blur_px, 0), mode="wrap" if wraps else "mirror"
        )
    total = light.sum(-1, keepdims=True)
    typical = np.average(total, weights=np.sqrt(total))
    stray = (rng.random() < 0.3) * log_uniform(rng, 0.005, 0.2) * typical
    light = light + camera.flat * (log_uniform(rng, 0.003, 0.12) * total + stray)
    photons = log_uniform(rng, 5, 500) if rng.random() < 0.7 else log_uniform(rng, 0.7, 1e5)
    photons = max(photons, np.sqrt(camera.dark_variance.sum()))
    usual = (light * (photons / typical)).astype(np.float32)
    light = _with_specks(camera, usual, rng) if rng.random() < 0.15 + 0.3 * (photons > 200) else usual
    return SampleImage(camera, light, _tags(rng, independent), wraps, usual)
