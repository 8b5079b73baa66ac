"""The data as sums of bins: free of pile-up and of any background that was given. Only the rows asked for are read."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from flimfpga.calibration.planes import Levels, Signal, to_signals, transposed
from flimfpga.common import memory
from flimfpga.common.compiled import BORROWS, FAST, kernel
from flimfpga.common.small import runs_of
from flimfpga.common.threads import in_parallel, on_every_core
from flimfpga.fixed.cpu import window_sums
from flimfpga.fixed.front_end import undo_pile_up
from flimfpga.fixed.windows import NO_WINDOW, widths_of
from flimfpga.physics.dead_time import DeadTime

Index = slice | np.ndarray  # Pixels, numbered through every axis but time.
RUN = 8  # Samples are runs of this many pixels, which are quick to read and show each pixel's neighbours.
_CHUNK_VALUES = 1 << 17  # Small enough to stay in the cache.
_MOST_PLAIN_BINS = 1 << 15  # Their sum fits 32 bits.
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_GOLDEN = (math.sqrt(5) - 1) / 2


def numbers(index: Index) -> np.ndarray:
    return np.arange(index.start, index.stop) if isinstance(index, slice) else index


def part_of(index: Index, part: slice) -> Index:
    return slice(index.start + part.start, index.start + part.stop) if isinstance(index, slice) else index[part]


def size_of(index: Index) -> int:
    return index.stop - index.start if isinstance(index, slice) else len(index)


def take(array: np.ndarray, index: Index) -> np.ndarray:
    """Rows (pixels, bins) of `array` (..., bins): a view where its layout allows, and never a copy of the whole."""
    try:
        rows = np.reshape(array, (-1, array.shape[-1]), copy=False)
        if isinstance(index, slice) or not rows.flags.forc:
            return rows[index]
        return rows.take(index, 0) if rows.flags.c_contiguous else rows.T.take(index, 1).T
    except ValueError:
        return array[np.unravel_index(numbers(index), array.shape[:-1])]


def pick(values: np.ndarray, index: Index) -> np.ndarray:
    """From `values` that hold one entry for all pixels, one for each of a frame, or one for each of every frame."""
    if len(values) == 1:
        return values
    if isinstance(index, slice) and index.stop <= len(values):
        return values[index]
    index = numbers(index)
    return values.take(index if index.max(initial=0) < len(values) else index % len(values))


def for_each(values: np.ndarray, pixels: int) -> np.ndarray:
    """What `pick` gave, with an entry for each pixel."""
    return values if len(values) == pixels else np.full(pixels, values[0])


def _columns(rows: np.ndarray) -> np.ndarray:
    """A contiguous float32 copy of the transpose."""
    if abs(rows.strides[0]) < abs(rows.strides[1]):
        return np.array(rows.T, np.float32, order="C")
    return transposed(np.array(rows, np.float32, order="C"))


def evenly(pixels: int, count: int, run: int = 1) -> np.ndarray:
    """About `count` of `pixels` numbers, in order and in runs, all over but in no rhythm that an image could share."""
    if 2 * count >= pixels:
        return np.arange(pixels)
    turns = np.arange(-(-count // run)) * _GOLDEN
    starts = np.sort(((turns - np.floor(turns)) * (pixels // run)).astype(np.intp))
    starts = starts[np.append(True, starts[1:] != starts[:-1])] * run
    return np.repeat(starts - np.arange(0, len(starts) * run, run), run) + np.arange(len(starts) * run)


@kernel(**FAST, **BORROWS)
def _add_columns(columns: np.ndarray, table: np.ndarray, planes: np.ndarray, first: int) -> None:
    for k in range(len(columns)):
        if table[k] != NO_WINDOW:
            column, target = columns[k], planes[table[k], first:]
            for pixel in range(len(column)):
                target[pixel] += column[pixel]


@dataclass(frozen=True, kw_only=True, eq=False)
class Cube:
    """The data with what is known of them before any fit.

    Attributes:
        counts: (..., Y, X, bins), as given.
        binary_frames: Of a gated SPAD whose pile-up is to be undone.
        dead_time: Of a TCSPC channel whose pile-up is to be undone.
        dark: float32, as `pick` reads it: the level of each bin once free of pile-up.
        blank: A background with a time course of its own, of the same shape as `counts`.
    """

    counts: np.ndarray
    binary_frames: int | None = None
    dead_time: DeadTime | None = None
    clip_level: float = math.inf
    dark: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))
    blank: np.ndarray | None = None

    @property
    def bins(self) -> int:
        return self.counts.shape[-1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.counts.shape[-3], self.counts.shape[-2]

    @functools.cached_property
    def pixels(self) -> int:
        return math.prod(self.counts.shape[:-1])

    @functools.cached_property
    def frame_pixels(self) -> int:
        return math.prod(self.shape)

    @property
    def frames(self) -> int:
        return self.pixels // self.frame_pixels

    @functools.cached_property
    def quick(self) -> bool:
        """Whether the counts are words that need only be added, so that `sums` is one pass of a kernel."""
        words = self.counts.dtype in (np.uint8, np.uint16) and self.counts.flags.c_contiguous
        return (
            words
            and self.bins <= _MOST_PLAIN_BINS
            and self.blank is None
            and not (self.binary_frames or self.dead_time)
        )

    def _without_pile_up(self, counts: np.ndarray) -> np.ndarray:
        return counts if self.binary_frames is None else undo_pile_up(counts, self.binary_frames)

    def linear(self, raw: np.ndarray) -> np.ndarray:
        """A float32 copy of `raw`, free of a SPAD's pile-up."""
        return self._without_pile_up(np.array(raw, np.float32, order="C"))

    def sums(self, index: Index, table: np.ndarray) -> np.ndarray:
        """float32 (windows + 1, pixels): the sums of the bins that `table` gives each window, then the largest bin."""
        count, windows = size_of(index), int(table.max()) + 1
        if self.quick:
            rows = self.counts.reshape(-1, self.bins)
            rows, chosen = (rows[index], None) if isinstance(index, slice) else (rows, index)
            return window_sums(rows, table, windows, chosen)

        planes, spans = memory.empty((windows + 1, count), np.float32), runs_of(table != NO_WINDOW)

        def work(part: slice) -> None:
            with np.errstate(invalid="ignore", over="ignore"):
                columns = _columns(take(self.counts, pixels := part_of(index, part)))
                planes[:-1, part], planes[-1, part] = (
                    0,
                    np.max([columns[first:stop].max(0) for first, stop in spans], 0),
                )
                columns = self._without_pile_up(columns)
                if self.dead_time:
                    self.dead_time.undo(columns)
                if self.blank is not None:
                    columns -= self._without_pile_up(_columns(take(self.blank, pixels)))
            _add_columns(columns, table.astype(np.int16), planes, part.start)

        in_parallel(work, count, _CHUNK_VALUES // self.bins | 16)
        return planes

    def levels(self, index: Index, widths: np.ndarray, scale: float) -> Levels:
        """For windows of these `widths`, in which a Poisson count is worth `scale`."""
        clip_level = np.float32(min(self.clip_level, _LARGEST_FLOAT))
        return Levels(pick(self.dark, index), widths.astype(np.float32), np.float32(1 / scale), clip_level)

    def read(self, index: Index, table: np.ndarray, scale: float = 1.0, sums: np.ndarray | None = None) -> Signal:
        """The `sums`, which are used up if they are given, above the dark level and over `scale`."""
        out = Signal(self.sums(index, table) if sums is None else sums, np.empty(size_of(index), np.uint8))
        levels = self.levels(index, widths_of(table, len(out.planes) - 1), scale)
        on_every_core(functools.partial(to_signals, levels, *out), len(out.flags))
        return out
