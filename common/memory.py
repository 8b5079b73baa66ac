"""Large arrays that are quick to fill.

Fresh memory costs about as much as the arithmetic that fills it, so that of a few arrays is kept when they are dropped.
"""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

_HUGE_PAGE = 2 << 20
_LINE = 64
_LEAST_KEPT, _MOST_KEPT, _ALL_KEPT = 256 << 10, 32 << 20, 100 << 20  # bytes

_kept = deque[np.ndarray]()  # It needs no lock, which a finaliser or a forked process might find held.

# Once glibc has seen this much freed at a time, it keeps the pages of smaller arrays too, which NumPy makes in passing.
np.empty(4 * _HUGE_PAGE, np.uint8)


def _keep(room: np.ndarray) -> None:
    _kept.append(room)
    with suppress(IndexError):
        while sum(map(len, _kept.copy())) > _ALL_KEPT:
            _kept.popleft()


def _room(size: int) -> np.ndarray:
    with suppress(IndexError):
        for _ in range(len(_kept)):
            if size <= len(room := _kept.pop()) < 1.25 * size:
                return room
            _kept.appendleft(room)
    if size < _HUGE_PAGE // 2:
        return np.empty(size, np.uint8)
    # NumPy's own arrays start and end on small pages, which are far slower. What is never touched takes no memory.
    room = np.empty(size + 2 * _HUGE_PAGE, np.uint8)
    return room[-room.ctypes.data % _HUGE_PAGE :][:size]


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As `np.empty`."""
    count = math.prod(shape)
    if (size := count * np.dtype(dtype).itemsize) < _LEAST_KEPT:
        return np.empty(shape, dtype)
    room = _room(size)
    array = np.frombuffer(room.data, dtype, count)  # Every view will have this as its base, and not `room`.
    if size <= _MOST_KEPT:
        weakref.finalize(array, _keep, room).atexit = False
    return array.reshape(shape)


def empty_planes(count: int, pixels: int, dtype: DTypeLike) -> np.ndarray:
    """(count, at least `pixels`). Rows an odd number of cache lines apart keep out of each other's way."""
    in_line = _LINE // np.dtype(dtype).itemsize
    return empty((count, (-(-pixels // in_line) | 1) * in_line), dtype)
