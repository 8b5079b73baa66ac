"""Each pixel's IRF on the model's grid: a pulse, which the fit may move and widen, and whatever else was measured."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration.cube import Index, for_each, pick, size_of
from flimfpga.calibration.grid import Grid
from flimfpga.calibration.likelihood import GATE, INSTRUMENT, LOG_SIGMA, SHIFT, TAIL, excite
from flimfpga.physics.irf import add_pulse

MISSING = -1
MOST_CLASSES = 160  # in a frame. A board has 256 tags, and the gaps between them keep unlike IRFs from being pooled.
_STEPS_AN_EDGE = 20  # IRFs that are closer than this part of their own edge are the same.


def pulse_of(sigma_ns: float, tail_ns: float, gate_ns: float) -> np.ndarray:
    """The instrument's parameters for this pulse, with no shift and no background."""
    pulse = np.zeros(INSTRUMENT)
    pulse[[LOG_SIGMA, TAIL, GATE]] = math.log(sigma_ns), tail_ns, gate_ns
    return pulse


def drawn(grid: Grid, centre_ns: float, pulse: np.ndarray) -> np.ndarray:
    """A pulse of unit area on the grid."""
    out, shape = np.zeros(grid.points), np.array([math.exp(pulse[LOG_SIGMA]), pulse[TAIL], pulse[GATE]]) / grid.step_ns
    add_pulse(1.0, float(grid.position(centre_ns)), *shape, grid.period, out)
    return out


@dataclass(frozen=True, kw_only=True, eq=False)
class Irfs:
    """Pixels with the same IRF form a class.

    Attributes:
        curves: (classes, the grid's points), each with an area of about 1 and its mean arrival in `centres_ns`.
        pulse: The instrument's parameters that give the typical one its width, tail and gate.
        choice: As `pick` reads it: each pixel's class, or `MISSING`.
    """

    grid: Grid
    curves: np.ndarray
    centres_ns: np.ndarray
    pulse: np.ndarray
    choice: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(1, np.int16))

    @classmethod
    def parametric(cls, grid: Grid, centre_ns: float, pulse: np.ndarray) -> "Irfs":
        return cls(grid=grid, curves=drawn(grid, centre_ns, pulse)[None], centres_ns=np.array([centre_ns]), pulse=pulse)

    def __len__(self) -> int:
        return len(self.curves)

    @functools.cached_property
    def mean(self) -> np.ndarray:
        """Of `curves`, as one row."""
        return self.curves.mean(0)[None]

    @property
    def edge_ns(self) -> float:
        """The standard deviation of the pulse, before the gate."""
        return math.hypot(math.exp(self.pulse[LOG_SIGMA]), self.pulse[TAIL])

    def classes(self, index: Index) -> np.ndarray:
        return for_each(pick(self.choice, index), size_of(index))

    def spanning(self, count: int, among: np.ndarray | None = None) -> np.ndarray:
        """At most `count` classes, from the earliest to the latest."""
        order = np.argsort(self.centres_ns)
        order = order if among is None else order[among[order]]
        return order if len(order) <= count else order[np.arange(count) * (len(order) - 1) // (count - 1)]

    def _changed(self, classes: np.ndarray, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        curves, grid = np.empty((len(classes), self.grid.points)), self.grid
        work = np.empty((3, grid.points))
        for number, each, out in zip(classes, params, curves, strict=True):
            centre, work[-1, 0] = float(grid.position(self.centres_ns[number])), np.nan
            excite(self.curves[number], centre, self.pulse, each, grid.step_ns, grid.period, work)
            out[:] = work[0]
        return curves, self.centres_ns[classes] + params[:, SHIFT]

    def refined(self, instrument: np.ndarray) -> "Irfs":
        """With the shift, width, tail and gate that a fit has found."""
        curves, centres = self._changed(np.arange(len(self)), np.tile(instrument, (len(self), 1)))
        pulse = pulse_of(math.exp(instrument[LOG_SIGMA]), instrument[TAIL], instrument[GATE])
        return dataclasses.replace(self, curves=curves, centres_ns=centres, pulse=pulse)

    def varied(self, shift_ns: np.ndarray, gate_ns: np.ndarray) -> "Irfs":
        """With each pixel's own further shift and change of gate, both as `pick` reads them."""
        pixels = slice(0, max(len(self.choice), len(shift_ns), len(gate_ns)))
        classes, step_ns = self.classes(pixels).astype(np.intp), self.edge_ns / _STEPS_AN_EDGE
        while True:
            places, widths = (np.rint(pick(x, pixels) / step_ns).astype(np.intp) for x in (shift_ns, gate_ns))
            shape = len(self) + 1, np.ptp(places) + 1, np.ptp(widths) + 1
            keys = np.ravel_multi_index((classes + 1, places - places.min(), widths - widths.min()), shape)
            used = np.flatnonzero(np.bincount(keys[classes != MISSING]))
            if len(used) <= MOST_CLASSES * min(len(self), 32):
                break
            step_ns *= 1.3
        old, place, width = np.unravel_index(used, shape)
        params = np.tile(self.pulse, (len(used), 1))
        params[:, SHIFT] = (place + places.min()) * step_ns
        params[:, GATE] += (width + widths.min()) * step_ns
        curves, centres = self._changed(old - 1, params)
        numbers = np.full(math.prod(shape), MISSING, np.int16)
        numbers[used] = np.arange(len(used))
        return dataclasses.replace(self, curves=curves, centres_ns=centres, choice=numbers[keys])

    def mixed(
        self, classes: np.ndarray, groups: np.ndarray, weights: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean IRF of each of `count` groups of pixels, and its mean arrival."""
        if len(self) == 1:
            return np.tile(self.curves, (count, 1)), np.full(count, self.centres_ns[0])
        mix = np.bincount(groups * len(self) + classes, weights, count * len(self)).reshape(count, -1) + 1e-20
        mix /= mix.sum(1, keepdims=True)
        return mix @ self.curves, mix @ self.centres_ns
