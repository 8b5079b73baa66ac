"""A measurement's own time axis."""

import functools
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Timing:
    """When each bin or gate looks, and for how long.

    Attributes:
        bin_ns: The width of a bin, or the shortest step between gates.
        period_ns: Infinite for a single pulse.
        gate_ns: 0 where there is no gate, or its width is not known.
        delays_ns: Of each gate after the first, where they are not multiples of `bin_ns`.
        exposures: Of each gate, in any unit, where they differ.
    """

    bins: int
    bin_ns: float
    period_ns: float
    gate_ns: float = 0.0
    delays_ns: tuple[float, ...] | None = None
    exposures: tuple[float, ...] | None = None

    @property
    def times_ns(self) -> np.ndarray:
        """The middle of each bin. The first begins at 0."""
        starts = np.arange(self.bins) * self.bin_ns if self.delays_ns is None else np.array(self.delays_ns)
        return starts + self.bin_ns / 2

    @property
    def exposure(self) -> np.ndarray:
        """Of each bin, over their mean."""
        return np.ones(self.bins) if self.exposures is None else np.divide(self.exposures, np.mean(self.exposures))

    @functools.cached_property
    def window_ns(self) -> float:
        return self.bins * self.bin_ns if self.delays_ns is None else self.delays_ns[-1] + self.bin_ns

    @property
    def period(self) -> float:
        """In bins."""
        return self.period_ns / self.bin_ns

    @functools.cached_property
    def span_ns(self) -> float:
        """The time over which a decay can be told from a flat level."""
        return min(self.period_ns, 2 * self.window_ns)
