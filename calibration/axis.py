"""A time axis as the model sees it: which bins are summed into each window, and how they read the grid."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration.grid import Grid
from flimfpga.calibration.irfs import Irfs
from flimfpga.calibration.likelihood import Sampling, respond
from flimfpga.common.compiled import kernel
from flimfpga.fixed.windows import NO_WINDOW
from flimfpga.physics.timing import Timing


@kernel()
def _interpolation(
    at: np.ndarray, gains: np.ndarray, table: np.ndarray, windows: int, size: int
) -> tuple[np.ndarray, ...]:
    """The sparse matrix of a `Sampling`, for bins that read a grid of `size` points `at` these places, by cubics."""
    first, following = np.full(windows, -1), np.empty(len(table), np.intp)  # Each window's bins, as a linked list.
    for k in range(len(table) - 1, -1, -1):
        if table[k] != NO_WINDOW:
            following[k], first[table[k]] = first[table[k]], k
    starts, entry_of, count = np.zeros(windows + 1, np.uint32), np.full(size, -1), 0
    points, weights = np.empty(4 * len(table), np.uint32), np.zeros(4 * len(table))
    for window in range(windows):
        k = first[window]
        while k >= 0:
            whole = math.floor(at[k])
            x = at[k] - whole
            cubic = -x * (x - 1) * (x - 2), 3 * (x * x - 1) * (x - 2), -3 * x * (x + 1) * (x - 2), x * x * x - x
            for tap in range(4):
                point = (whole + tap - 1) % size
                if entry_of[point] < starts[window]:
                    entry_of[point], points[count], count = count, point, count + 1
                weights[entry_of[point]] += cubic[tap] / 6 * gains[k]
            k = following[k]
        starts[window + 1] = count
    return starts, points[:count], weights[:count]


@dataclass(frozen=True, eq=False)
class Axis:
    """Bins summed into windows.

    Attributes:
        table: int16 (bins,): the window of each bin, or `NO_WINDOW` for one that is left out.
        pedestal: Whether the dark level is a camera's offset, which does not grow with a gate's exposure.
    """

    timing: Timing
    grid: Grid
    table: np.ndarray
    pedestal: bool = False

    @classmethod
    def even(cls, timing: Timing, grid: Grid, live: np.ndarray, most: int, *, pedestal: bool = False) -> "Axis":
        """Equal runs of bins, in at most `most` windows."""
        runs = np.arange(timing.bins) // math.ceil(timing.bins / most)
        return cls(timing, grid, numbered(runs, live), pedestal)

    @functools.cached_property
    def live(self) -> np.ndarray:
        return self.table != NO_WINDOW

    @functools.cached_property
    def windows(self) -> int:
        return int(self.table.max()) + 1

    def summed(self, values: np.ndarray) -> np.ndarray:
        """(windows,) from (bins,)."""
        return np.bincount(self.table[self.live], values[self.live], self.windows)

    @functools.cached_property
    def bins(self) -> np.ndarray:
        """How many each window has."""
        return self.summed(np.ones(self.timing.bins))

    @functools.cached_property
    def exposure(self) -> np.ndarray:
        return self.summed(self.timing.exposure)

    @functools.cached_property
    def sampling(self) -> Sampling:
        grid, timing = self.grid, self.timing
        gains = timing.exposure * (timing.bin_ns / grid.step_ns)
        at, table = grid.position(timing.times_ns), self.table.astype(np.intp)
        starts, points, weights = _interpolation(at, gains, table, self.windows, grid.points)
        return Sampling(
            starts,
            points,
            weights,
            grid.step_ns,
            grid.period,
            self.bins if self.pedestal else self.exposure,
            self.exposure / self.exposure.sum(),
        )

    def responses(self, irfs: np.ndarray, taus_ns: np.ndarray | list[float]) -> np.ndarray:
        """(IRFs, lifetimes, windows): where one count a period falls, for `irfs` on the grid. 0 ns is scatter."""
        return respond(self.sampling, np.ascontiguousarray(irfs, float), np.array(taus_ns, float))

    def each_bin(self) -> "Axis":
        """With a window for every bin, live or not."""
        return dataclasses.replace(self, table=np.arange(self.timing.bins, dtype=np.int32))

    def informative(self, irfs: Irfs, taus_ns: np.ndarray, count: int) -> "Axis":
        """At most `count` windows that lose next to nothing of such lifetimes, with these IRFs or any near them.

        Each gets an equal share of the cube root of p·(d ln p/dt)², which is the density that loses the least
        information. Bins a whole period apart share a window.
        """
        if self.live.sum() <= count:
            return dataclasses.replace(self, table=numbered(np.arange(self.timing.bins), self.live))
        some = irfs.curves[irfs.spanning(5)]
        reach = round(irfs.edge_ns / self.grid.step_ns)
        curves = np.concatenate([np.roll(some[:1], -reach), some, np.roll(some[-1:], reach)])
        even = dataclasses.replace(self.each_bin(), timing=dataclasses.replace(self.timing, exposures=None))
        decays = even.responses(curves, [3 * irfs.edge_ns, taus_ns.min(), taus_ns.max()]).reshape(-1, self.timing.bins)
        shapes = np.maximum(decays / np.maximum(decays.sum(1, keepdims=True), 1e-9), 0) + 0.02 / self.timing.bins
        density = np.cbrt(np.mean(np.gradient(shapes, axis=1) ** 2 / shapes, axis=0))
        order = np.argsort(self.timing.times_ns % self.timing.period_ns, kind="stable")
        # No window is wasted on part of a bin, and a little goes everywhere, so that the flat level shows.
        density = (density + 0.15 * density.mean()) * self.live
        for _ in range(3):
            density = np.minimum(density, density.sum() / count)
        runs = np.empty(self.timing.bins, int)
        runs[order] = (np.cumsum(density[order]) - density[order] / 2) * count / density.sum()
        return dataclasses.replace(self, table=numbered(runs, self.live))


def numbered(runs: np.ndarray, live: np.ndarray) -> np.ndarray:
    """A table in which the live bins of each run share a window, and no window is empty."""
    table = np.full(len(runs), NO_WINDOW, np.int16)
    table[live] = compact(runs[live])[0]
    return table


def compact(keys: np.ndarray) -> tuple[np.ndarray, int]:
    """Small whole numbers, renumbered from 0 without gaps, and how many there are."""
    used = np.bincount(keys) > 0
    return (np.cumsum(used) - 1)[keys], int(used.sum())
