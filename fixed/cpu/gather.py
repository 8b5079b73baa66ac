"""The part of the kernel that is `FrontEnd.gather`, for one block of pixels."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types

from flimfpga.common.errors import InputError
from flimfpga.common.simd import BLOCK, BOTH, HALF_BITS, LANES, LINE_BYTES, LOWER, Pointer, Value, Variable, loop, when
from flimfpga.fixed.cpu.blocks import SQUARE, Fetcher, read_row, readable, squares_of, transpose_square
from flimfpga.fixed.front_end import EXPOSURE
from flimfpga.fixed.pixels import DARK_FRAC, Flag
from flimfpga.fixed.windows import MAX_LIGHT, NO_WINDOW, PILE_UP_ENTRIES, check_table, widths_of

MAX_COLUMNS = 1 << 15  # whose sum fits 32 signed bits
# Words are unsigned but the multiply-add is signed, so it sees each with its top bit flipped: less `_MIDDLE`.
_MIDDLE = 1 << (HALF_BITS - 1)


class Terms(NamedTuple):
    """A table of windows as sums of rows, square by square, so that a square is used up while it is in the first cache.

    Attributes:
        code: For each square: a mask of the live halves for each row, and a count of runs. For each of those: its
            window's offset and a count of terms. For each of those: a row's offset, and a pair of weights, 0 or 1.
        starts: For each window, what its words lack for being seen as signed.
        pile_up: Empty where there is none.
    """

    code: np.ndarray
    starts: np.ndarray
    table: np.ndarray
    pile_up: np.ndarray
    windows: int
    columns: int
    last_entry: int

    @classmethod
    def of(cls, table: np.ndarray, count: int, pile_up: np.ndarray | None) -> "Terms":
        if pile_up is not None and not (pile_up.ndim == 1 and 0 < len(pile_up) <= PILE_UP_ENTRIES):
            raise InputError(f"the pile-up table has the shape {pile_up.shape}, not 1 to {PILE_UP_ENTRIES} entries")
        entries = np.array(() if pile_up is None else pile_up, np.uint16)
        return cls(*_code(table.tobytes(), table.dtype, count), entries, count, len(table), len(entries) - 1)


@functools.lru_cache(maxsize=16)
def _code(table_bytes: bytes, dtype: np.dtype, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With the starts and the table. They are kept, since an image is summed part by part with one table."""
    check_table(table := np.frombuffer(table_bytes, dtype), count)
    if len(table) > MAX_COLUMNS:
        raise InputError(f"a pixel has {len(table)} bins, over the limit of {MAX_COLUMNS}; add neighbours together")
    code: list[int] = []
    for square in np.pad(table, (0, -len(table) % SQUARE), constant_values=NO_WINDOW).reshape(-1, SQUARE):
        runs: dict[int, dict[int, int]] = {}
        for column, window in enumerate(square.tolist()):
            if window != NO_WINDOW:
                weights = runs.setdefault(window * BLOCK, {})
                weights[column // 2 * BLOCK] = weights.get(column // 2 * BLOCK, 0) | 1 << column % 2 * HALF_BITS
        code += [*np.where(square == NO_WINDOW, 0, -1).astype(np.int16).view(np.int32).tolist(), len(runs)]
        for offset, weights in runs.items():
            code += [offset, len(weights), *(word for term in weights.items() for word in term)]
    return np.array(code, np.int32), widths_of(table, count) * _MIDDLE, table.astype(np.int16)


def add_up(terms: Any, words: Pointer, left: Value, spare: Pointer, rows: Pointer, sums: Pointer) -> Value:
    """Fill a row of `sums` a window for the block at `words`, and return each pixel's largest live word.

    `left` is how many pixels the array has from there on. `spare` and `LANES` of `rows` are borrowed.
    """
    columns, squares = terms.columns, squares_of(terms.columns)
    position, largest = Variable(columns.like(0)), Variable(columns.like(0).broadcast())
    upcoming = columns * (BLOCK * words.element_bytes)
    fetcher = Fetcher(words + columns * BLOCK, upcoming, squares * (2 * BLOCK // LANES))

    def word() -> Value:
        position.value = position.value + 1
        return terms.code[position.value - 1]

    with loop(terms.windows) as window:
        (sums + window * BLOCK).store(terms.starts[window].broadcast())
    source = readable(words, left, columns, spare)
    with loop(squares) as square:
        transpose_square(source + square * SQUARE, columns, rows, fetcher)
        for index in range(LANES):
            live = (rows + index * BLOCK).load() & word()
            largest.value = live.choose_halves(">", largest.value, live, largest.value)
            if index % (LANES * LANES // BLOCK) == 0:
                fetcher.step()
        with when(terms.last_entry, ">=", 0), loop(columns.like(SQUARE * BLOCK)) as half:
            halves = rows.view(types.uint16)
            halves[half] = terms.pile_up[halves[half].at_most(terms.last_entry)]
        with loop(word()):
            target = sums + word()
            light = Variable(target.load())
            with loop(word()):
                light.value = light.value.add_products((rows + word()).load() ^ _MIDDLE * BOTH, word())
            target.store(light.value)
    return (largest.value & LOWER).at_least(largest.value.shift_in_zeros(HALF_BITS))


def add_planes(terms: Any, words: Pointer, stride: Value, count: Value, row: Pointer, sums: Pointer) -> Value:
    """As `add_up`, for `count` pixels whose words lie in planes and have no pile-up. `row` is borrowed."""
    nothing = count.like(0).broadcast()
    largest = Variable(nothing)
    with loop(terms.windows) as window:
        (sums + window * BLOCK).store(nothing)
    with loop(terms.columns) as column, when(window := terms.table[column], "!=", NO_WINDOW):
        (words + (column * stride + 4 * LINE_BYTES)).prefetch()
        found, target = read_row(words + column * stride, count, row), sums + window * BLOCK
        target.store(target.load() + found)
        largest.value = largest.value.at_least(found)
    return largest.value


def take_off_dark(settings: Any, sums: Pointer, dark: Value, largest: Value) -> tuple[Value, Value]:
    """Turn `sums` into the signal, in place, and return the totals and the flag for clipping."""
    light, total = (Variable(settings.windows.like(0).broadcast()) for _ in range(2))
    with loop(settings.windows) as window:
        light.value = light.value + (sums + window * BLOCK).load()
    kept = light.value.choose(">", MAX_LIGHT, 0, -1)
    # In two parts, the product with the exposure stays within 32 bits.
    whole, rest = dark >> EXPOSURE.frac, dark & ((1 << EXPOSURE.frac) - 1)
    with loop(settings.windows) as window:
        row, exposure = sums + window * BLOCK, settings.exposure[window]
        signal = ((row.load() & kept) << DARK_FRAC) - whole * exposure - ((rest * exposure) >> EXPOSURE.frac)
        row.store(signal)
        total.value = total.value + signal
    return total.value, (largest.choose(">=", settings.clip_level, -1, 0) | kept ^ -1) & Flag.CLIPPED.value
