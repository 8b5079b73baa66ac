"""What every method is given, what it returns, and how that is scored."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.papers.setups import pedestal
from flimfpga.physics.instrument import Instrument, Range
from flimfpga.physics.simulator import Response, record

TAU_AMP, TAU1, TAU2 = range(3)


@dataclass(frozen=True, kw_only=True, eq=False)
class Acquisition:
    """Pixels that were recorded together.

    Attributes:
        words: uint16 (pixels, bins).
        irfs: (1, bins) or (pixels, bins), each summing to 1.
        bounds: For the fits, which are told the number of components and the range of each.
        background: The flat share of the light.
    """

    instrument: Instrument
    words: np.ndarray
    irfs: np.ndarray
    bounds: tuple[Range, ...]
    background: float = 0.0

    @property
    def signal(self) -> np.ndarray:
        """In Poisson counts, free of dark level and background."""
        counts = (self.words - pedestal(self.instrument)) / self.instrument.noise_scale
        return counts - self.background * counts.mean(1, keepdims=True)


# Each returns (pixels, 3): TAU_AMP, TAU1 and TAU2 in ns, and NaN where it has no value.
Method = Callable[[Acquisition], np.ndarray]


def estimates(light: np.ndarray, taus_ns: np.ndarray) -> np.ndarray:
    """A method's result, from each component's light and lifetime, both (pixels, components)."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.column_stack([light.sum(1) / (light / taus_ns).sum(1), taus_ns[:, 0], taus_ns[:, -1]])


def only_tau_amp(tau_ns: np.ndarray) -> np.ndarray:
    return np.column_stack([tau_ns, np.full((len(tau_ns), 2), np.nan)])


def expose(
    response: Response, taus_ns: np.ndarray, amplitudes: np.ndarray, photons: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The words of pixels that expect `photons` (pixels,)."""
    return record(response.instrument, response.shapes(taus_ns, amplitudes) * photons[:, None], rng)


@dataclass(frozen=True, eq=False)
class MethodScore:
    """Estimates against the truth. Statistics are over the pixels that have a value, and relative ones are shares.

    >>> score = MethodScore(np.array([1.1, 1.8, np.nan]), np.array([1.0, 2.0, 3.0]))
    >>> print(f"{score.error:.2f} {abs(score.bias):.2f} {score.missing:.2f}")
    0.10 0.00 0.33
    """

    found: np.ndarray
    truth: np.ndarray

    @property
    def relative(self) -> np.ndarray:
        return self.found / self.truth - 1

    @property
    def error(self) -> float:
        """The RMS of the relative error, bias included."""
        return float(np.sqrt(np.nanmean(self.relative**2)))

    @property
    def bias(self) -> float:
        return float(np.nanmean(self.relative))

    @property
    def mean(self) -> float:
        return float(np.nanmean(self.found))

    @property
    def sd(self) -> float:
        return float(np.nanstd(self.found))

    @property
    def missing(self) -> float:
        return float(np.isnan(self.found).mean())

    def ratio_to(self, other: "MethodScore") -> tuple[float, float]:
        """This error over another method's on the same pixels, and the standard error of that ratio."""
        ratio = self.error / other.error
        influence = (self.relative / self.error) ** 2 - (other.relative / other.error) ** 2
        return ratio, float(ratio / 2 * np.nanstd(influence) / np.sqrt(np.isfinite(influence).sum()))
