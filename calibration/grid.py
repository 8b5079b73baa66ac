"""The fine grid on which the model works out its decays, whatever the data's own bins or gates."""

import math
from typing import NamedTuple

import numpy as np

from flimfpga.physics.timing import Timing

_POINTS = 256, 4096  # The fewest and the most that a grid has.
_STEPS_A_SIGMA = 1.6  # The model is then right to 0.2 % of a pulse's peak.


class Grid(NamedTuple):
    """Even steps over one period; or, where the period is far longer than the data, from well before them."""

    start_ns: float
    step_ns: float
    points: int
    period_ns: float

    @classmethod
    def for_pulse(cls, timing: Timing, sigma_ns: float) -> "Grid":
        lead_ns = timing.gate_ns + timing.window_ns / 4
        whole = timing.period_ns < 1.25 * (lead_ns + timing.window_ns)
        length_ns = timing.period_ns if whole else lead_ns + 1.1 * timing.window_ns
        points = min(max(math.ceil(_STEPS_A_SIGMA * length_ns / sigma_ns), _POINTS[0]), _POINTS[1])
        return cls(0.0 if whole else -lead_ns, length_ns / points, points, timing.period_ns)

    @property
    def period(self) -> float:
        """In steps."""
        return self.period_ns / self.step_ns

    @property
    def times_ns(self) -> np.ndarray:
        return self.start_ns + self.step_ns * np.arange(self.points)

    def position(self, times_ns: np.ndarray | float) -> np.ndarray:
        """In steps."""
        return (np.asarray(times_ns) - self.start_ns) / self.step_ns
