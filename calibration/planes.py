"""Kernels on planes, which have a row of float32 pixels for each window. They work a tile of pixels at a time."""

from typing import NamedTuple

import numpy as np

from flimfpga.common import threads
from flimfpga.common.compiled import BORROWS, FAST, kernel, prefetch
from flimfpga.common.threads import claim
from flimfpga.fixed.pixels import Flag

TILE = 256  # Pixels whose windows stay in the first cache.
_ROW = TILE + 16  # At a power of two apart, a tile's rows would evict each other.
_CLIPPED, _BROKEN = np.uint8(Flag.CLIPPED), np.uint8(Flag.TOO_DIM)


@kernel()
def transposed(matrix: np.ndarray) -> np.ndarray:
    """A contiguous copy, made in strips. NumPy takes several times as long."""
    out = np.empty(matrix.shape[::-1], matrix.dtype)
    for first in range(0, len(matrix), 8):
        if first + 8 <= len(matrix):
            for column in range(len(out)):
                for step in range(8):
                    out[column, np.uint64(first + step)] = matrix[np.uint64(first + step), column]
        else:
            for row in range(first, len(matrix)):
                for column in range(len(out)):
                    out[column, row] = matrix[row, column]
    return out


@kernel(inline="always")
def empty_tile(rows: int) -> np.ndarray:
    return np.empty((rows, _ROW), np.float32)


@kernel(inline="always")
def tile_of(values: np.ndarray, start: int, out: np.ndarray) -> None:
    """Fill `out` from `values`, which have one entry for each pixel or one for all."""
    if len(values) == 1:
        for pixel in range(len(out)):
            out[pixel] = values[0]
    else:
        some = values[start:]
        for pixel in range(len(out)):
            out[pixel] = some[pixel]


class Levels(NamedTuple):
    """From sums to signal, in float32. `dark` has one for each of the pixels in hand, or one for all."""

    dark: np.ndarray
    widths: np.ndarray
    gain: np.float32
    clip_level: np.float32


@kernel(**FAST, **BORROWS)
def to_signal(levels: Levels, sums: np.ndarray, first: int, tile: np.ndarray, faults: np.ndarray) -> None:
    """Fill `tile` and `faults` as a `Signal`, for as many pixels of `Cube.sums` from `first` as `faults` has room for.

    `tile` has one more row, which is borrowed.
    """
    count, gain, dark, total, largest = len(faults), levels.gain, tile[-1], tile[-2], sums[-1, first:]
    tile_of(levels.dark, first, dark[:count])
    for pixel in range(count):
        faults[pixel], total[pixel] = _CLIPPED * (largest[pixel] >= levels.clip_level), 0
    for window in range(len(levels.widths)):
        given, row, width = sums[window, first:], tile[window], levels.widths[window]
        for pixel in range(count, 2 * count, 16):
            prefetch(given, pixel)  # type: ignore[call-arg]
        for pixel in range(count):
            row[pixel] = signal = (given[pixel] - dark[pixel] * width) * gain
            total[pixel] += signal
    for pixel in range(count):
        broken = not abs(total[pixel]) < np.float32(np.inf)
        faults[pixel] |= _BROKEN * broken
        total[pixel] = np.float32(0) if broken else total[pixel]
    blank_flagged(tile[:-2], faults)


@kernel(**BORROWS)
def put_back(tile: np.ndarray, count: int, planes: np.ndarray, first: int) -> None:
    for window in range(len(planes)):
        row, target = tile[window], planes[window, first:]
        for pixel in range(count):
            target[pixel] = row[pixel]


@kernel(threads, **FAST)
def to_signals(levels: Levels, planes: np.ndarray, flags: np.ndarray, cursor: np.ndarray) -> None:
    tile = empty_tile(len(planes) + 1)
    start, stop = claim(cursor, len(flags))
    while start < stop:
        for first in range(start, stop, TILE):
            last = min(first + TILE, stop)
            faults = flags[first:last]
            to_signal(levels, planes, first, tile, faults)
            put_back(tile, len(faults), planes, first)
        start, stop = claim(cursor, len(flags))


@kernel(inline="always")
def blank_flagged(windows: np.ndarray, faults: np.ndarray) -> None:
    found = False
    for pixel in range(len(faults)):
        found |= faults[pixel] != 0
    for window in range(len(windows) if found else 0):
        row = windows[window]
        for pixel in range(len(faults)):
            row[pixel] = np.float32(0) if faults[pixel] else row[pixel]


class Signal(NamedTuple):
    """float32 `planes` (windows + 1, pixels): the windows, which are 0 for a pixel with any `flags`, and the total."""

    planes: np.ndarray
    flags: np.ndarray

    @property
    def windows(self) -> np.ndarray:
        """(pixels, windows)."""
        return self.planes[:-1].T

    @property
    def total(self) -> np.ndarray:
        return self.planes[-1]
