"""Pooling on the CPU, equal to `reference` to the bit.

Rows stream through the passes as on the board. Each pass keeps only the rows that its taps span, so the work stays in
the cache, and the memory does not grow with the height. Each core takes a band of rows, with `REACH` more either side.
"""

import functools

import numba
import numpy as np

from flimfpga.common import simd
from flimfpga.common.compiled import kernel
from flimfpga.common.memory import empty
from flimfpga.common.simd import BLOCK
from flimfpga.common.threads import cores, in_parallel
from flimfpga.pooling import rows, vectors
from flimfpga.pooling import settings as formats
from flimfpga.pooling.rows import APART, SHARES, TAG, Entry, Layout, enter, leave, mix
from flimfpga.pooling.settings import REACH, SPACINGS, Pooled, Pooling

_LEAST_BAND = 4 * REACH  # Thinner bands would mostly compute their margins.
_PASSES = len(SPACINGS)
# Where each pass's ring of rows starts. Then come the finished row, and one for all that lie beyond the frame.
_RINGS = tuple(np.cumsum([0, *(2 * spacing + 1 for spacing in SPACINGS)]).tolist())
_FINISHED, _BEYOND = _RINGS[-1], _RINGS[-1] + 1
_CACHE_LINE = 64


@numba.njit(inline="always")
def _slot(stage: int, y: int, height: int) -> int:
    if not 0 <= y < height:
        return _BEYOND
    return _FINISHED if stage == _PASSES else _RINGS[stage] + y % (2 * SPACINGS[stage] + 1)


@numba.njit(inline="always")
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for x in range(count):  # Numba's own slice assignment is not vectorised.
        target[x] = source[x]


@kernel(simd, formats, vectors, rows)
def _pool_band(
    entry: Entry,
    packed: np.ndarray,
    tag_reach: int,
    windows: np.ndarray,
    tags: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
) -> None:
    """Fill rows `start` to `stop` of `out`: the planes of the photons, the blur and the shares."""
    count, height, width, _ = windows.shape
    padded = -(-width // BLOCK) * BLOCK
    # Taps beyond a plane's ends read a gap that stays `APART`. An odd pitch keeps planes out of each other's way.
    layout = Layout(padded, (padded // vectors.PIXELS + 1 | 1) * vectors.PIXELS, count)
    pitch, size = layout.pitch, layout.pitch * (SHARES + count)
    memory = np.full((_BEYOND + 1) * size + 2 * _CACHE_LINE, APART, np.int16)
    store = memory[(-np.int64(memory.ctypes.data) % _CACHE_LINE + _CACHE_LINE) // 2 :]
    signal = np.zeros((count, pitch), np.int32)

    for newest in range(max(start - REACH, 0), stop + REACH):
        if newest < height:
            for window in range(count):
                _copy(np.ascontiguousarray(windows[window, newest, :, 0]), signal[window], width)
            target = _slot(0, newest, height) * size
            enter(entry, layout, signal, store, target)
            _copy(tags[newest], store[target + TAG * pitch :], width)
        y, margin = newest, REACH
        for stage in range(_PASSES):
            spacing = SPACINGS[stage]
            y, margin = y - spacing, margin - spacing
            if max(start - margin, 0) <= y < height:
                above, below = _slot(stage, y - spacing, height) * size, _slot(stage, y + spacing, height) * size
                middle, target = _slot(stage, y, height) * size, _slot(stage + 1, y, height) * size
                mix(packed[stage], layout, store, above, middle, below, target, spacing, tag_reach)
        if y >= start:
            leave(layout, store, _FINISHED * size)
            for plane in range(count + 2):
                _copy(store[_FINISHED * size + (SHARES - 2 + plane) * pitch :], out[plane, y], width)


@functools.lru_cache(maxsize=4)
def _prepared(settings: Pooling) -> tuple[Entry, np.ndarray, int]:
    numbers = settings.least_total, settings.dark_total, settings.light_lift, settings.log_count
    entry = Entry(np.array(settings.projections, np.int16, order="C"), *map(int, numbers))
    return entry, np.stack([rows.pack(step) for step in settings.passes]), int(settings.tag_reach)


def pool(
    settings: Pooling, windows: np.ndarray, usable: np.ndarray | None = None, tags: np.ndarray | None = None
) -> Pooled:
    """Exactly what `reference.pool` returns. It is fastest on contiguous planes of windows, as it gives them."""
    settings.check(windows, usable, tags)
    height, width, count = windows.shape
    marks = np.zeros((height, width), np.int16) if tags is None else tags.astype(np.int16, order="C")
    if usable is not None:
        np.copyto(marks, APART, where=~usable)
    planes = np.moveaxis(windows.astype(np.int32, copy=False), -1, 0)
    # With a last axis of stride 0, Numba takes any layout for the same type, and compiles the kernel once.
    planes = np.lib.stride_tricks.as_strided(planes, (*planes.shape, 2), (*planes.strides, 0), writeable=False)
    out = empty((count + 2, height, width), np.int16)
    band = max(-(-height // cores()), _LEAST_BAND)
    in_parallel(lambda part: _pool_band(*_prepared(settings), planes, marks, part.start, part.stop, out), height, band)
    return Pooled(np.moveaxis(out[2:], 0, -1), out[0], out[1])
