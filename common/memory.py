"""Large arrays that are quick to fill for the first time."""

import math

import numpy as np
from numpy.typing import DTypeLike

_HUGE_PAGE = 2 << 20
_LINE = 64


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As `np.empty`, on whole huge pages. NumPy's own arrays start and end on small ones, which are far slower."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _HUGE_PAGE // 2:
        return np.empty(shape, dtype)
    room = np.empty(size + 2 * _HUGE_PAGE, np.uint8)  # What is never touched takes no memory.
    return room[-room.ctypes.data % _HUGE_PAGE :][:size].view(dtype).reshape(shape)


def empty_planes(count: int, pixels: int, dtype: DTypeLike) -> np.ndarray:
    """(count, at least `pixels`). Rows an odd number of cache lines apart keep out of each other's way."""
    in_line = _LINE // np.dtype(dtype).itemsize
    return empty((count, (-(-pixels // in_line) | 1) * in_line), dtype)
