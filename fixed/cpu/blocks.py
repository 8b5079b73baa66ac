"""Moves a block of pixels between the caller's arrays and the rows that the kernels work on."""

from typing import Any

from numba import types

from flimfpga.common.simd import BLOCK, LANES, LINE_BYTES, Pointer, Value, Variable, join, loop, when

SQUARE = 2 * LANES  # Codes of one pixel that are transposed at once.


class Fetcher:
    """Asks main memory for the bytes at `start`, a few lines at each of some `steps`, while other work goes on."""

    def __init__(self, start: Pointer, size: Value, steps: Value) -> None:
        self._start, self._offset = start.view(types.uint8), Variable(size.like(0))
        self._lines = (size + (steps * LINE_BYTES - 1)) // (steps.at_least(1) * LINE_BYTES)

    def step(self) -> None:
        with loop(self._lines):
            (self._start + self._offset.value).prefetch(once=True)
            self._offset.value = self._offset.value + LINE_BYTES


def squares_of(width: Value) -> Value:
    return (width + (SQUARE - 1)) // SQUARE


def readable(codes: Pointer, left: Value, width: Value, spare: Pointer) -> Pointer:
    """A place from which a whole block can be read in squares: `codes`, unless few pixels are `left` there."""
    # Whole squares run on into the next pixels, which does no harm until the array ends.
    margin = left * width - (width * (BLOCK - 1) + squares_of(width) * SQUARE)
    with when(margin, "<", 0), loop(left.at_most(BLOCK) * width) as index:
        spare[index] = codes[index]
    return codes.unless(margin, "<", 0, spare)


def collect(codes: Pointer, width: Value, pixels: Pointer, left: Value, out: Pointer) -> None:
    """Copy the codes of a block of `pixels`, of which `left` follow, and ask main memory for those of the next."""
    size = width * codes.element_bytes
    with loop(left.at_most(BLOCK)) as pixel:
        Fetcher(codes + pixels[(pixel + BLOCK).at_most(left - 1)] * width, size, size.like(1)).step()
        (codes + pixels[pixel] * width).copy_to(out + pixel * width, width)


def transpose_square(codes: Pointer, stride: Value, rows: Pointer, fetcher: Fetcher | None = None) -> None:
    """Fill `LANES` rows with the next `SQUARE` codes of each pixel of a block."""
    for part in range(BLOCK // LANES):
        (codes + stride * (part * LANES)).transpose_to(rows + part * LANES, stride)
        if fetcher:
            fetcher.step()


def load(codes: Pointer, count: Value, first: Value, width: Value, spare: Pointer, rows: Pointer) -> None:
    """Fill `rows` with the block of `count` pixels that starts at `first`, or with a lone pixel over and over."""
    stride, first = count.choose("==", 1, 0, width), count.choose("==", 1, 0, first)
    source = readable(codes + first * width, count - first, width, spare)
    with loop(squares_of(width)) as square:
        transpose_square(source + square * SQUARE, stride, rows + square * (LANES * BLOCK))


def unload(program: Any, memory: Pointer, count: Value, width: Value, out: Pointer) -> None:
    """Put the program's outputs for `count` pixels at the start of each `width` codes."""
    halves = memory.view(types.int16)
    in_pairs = count.choose("==", BLOCK, program.output_count >> 1, 0)
    with loop(in_pairs) as pair:
        lower, upper = ((halves + (program.outputs[pair * 2 + k] - k)).view(types.int32).load() for k in (0, 1))
        join(lower, upper).scatter(out + pair * 2, width)
    with loop(program.output_count - in_pairs * 2) as left, loop(count) as pixel:
        index = left + in_pairs * 2
        out[width * pixel + index] = halves[program.outputs[index] + pixel * 2]


def read_row(values: Pointer, count: Value, row: Pointer) -> Value:
    """The first `count` of `values`, of any width, as a row. `row` is borrowed."""
    with when(count, "==", BLOCK):
        row.store(values.load())
    with when(count, "!=", BLOCK), loop(count) as pixel:
        row[pixel] = values[pixel]
    return row.load()


def write_row(found: Value, count: Value, values: Pointer, row: Pointer) -> None:
    """The other way."""
    with when(count, "==", BLOCK):
        values.store(found)
    with when(count, "!=", BLOCK):
        row.store(found)
        with loop(count) as pixel:
            values[pixel] = row[pixel]
