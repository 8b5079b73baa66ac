"""The compiled entry points. Each takes its pixels a block at a time, from input to output within the cache.

They check no bounds: `engine.py` does. Their loops are `staged` whole, as Numba counts references for every slice.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from flimfpga.common import simd, threads
from flimfpga.common.compiled import kernel
from flimfpga.common.simd import BLOCK, HALF_BITS, LANES, LINE_BYTES, Pointer, Value, Variable, loop, staged, when
from flimfpga.common.threads import SHARE
from flimfpga.fixed import formats, front_end, pixels, steps, windows
from flimfpga.fixed.cpu import blocks, gather, network, normalise, tiles
from flimfpga.fixed.cpu import program as encoding
from flimfpga.fixed.cpu.blocks import SQUARE, read_row, write_row
from flimfpga.fixed.cpu.gather import Terms
from flimfpga.fixed.cpu.normalise import Settings
from flimfpga.fixed.cpu.program import KernelProgram
from flimfpga.fixed.pixels import DARK_FRAC, Flag, Output

_entry_point = kernel(
    blocks, encoding, formats, front_end, gather, network, normalise, pixels, simd, steps, threads, tiles, windows
)
_GROUP = max(32 // BLOCK, 1)  # Blocks that take each instruction in turn, so that one's delays hide behind the other.


class Scratch(NamedTuple):
    """One thread's rows for a program, the windows and a square, and room for a block's codes; and all's `cursor`."""

    cursor: np.ndarray
    memory: np.ndarray
    signal: np.ndarray
    square: np.ndarray
    spare: np.ndarray

    @classmethod
    def of(cls, cursor: np.ndarray, *, rows: int = 0, windows: int = 0, codes: int = 0) -> "Scratch":
        a, b, c, d = itertools.accumulate(BLOCK * n for n in (rows * _GROUP, windows + 1, LANES, codes // 2 + SQUARE))
        memory = np.zeros(d + LINE_BYTES, np.int32)
        memory = memory[-memory.ctypes.data % LINE_BYTES // memory.itemsize :]
        return cls(cursor, memory[:a], memory[a:b], memory[b:c], memory[c:])


class Words(NamedTuple):
    """Some `pixels` on their way to windows. `dark` has one for each if `own_dark` is 1.

    The `words` lie pixel by pixel; or, with a `stride`, in planes that start so far apart.
    """

    terms: Terms
    words: np.ndarray
    pixels: int
    stride: int
    dark: np.ndarray
    own_dark: int


class Estimator(NamedTuple):
    """The network, with `contexts` rows of `width` codes for it to read: 0, 1 or one a pixel.

    Unless `chosen` begins with −1, it says which row of `context` each pixel reads.
    """

    program: KernelProgram
    context: np.ndarray
    contexts: int
    width: int
    chosen: np.ndarray


@contextlib.contextmanager
def _each_block(start: Value, stop: Value, size: int = BLOCK) -> Iterator[tuple[Value, Value]]:
    """Yields each block's first pixel and how many it has."""
    with loop((stop - start + (size - 1)) // size) as block:
        first = start + block * size
        yield first, (stop - first).at_most(size)


@contextlib.contextmanager
def _claimed_blocks(cursor: Pointer, pixels: Value, size: int = BLOCK) -> Iterator[tuple[Value, Value]]:
    """As `_each_block`, for this thread's share of work `on_every_core`."""
    with loop(pixels // SHARE + 1), when(start := cursor.fetch_and_add(SHARE), "<", pixels):
        with _each_block(start, (start + SHARE).at_most(pixels), size) as block:
            yield block


def _gather(given: Any, settings: Any, first: Value, count: Value, scratch: Any) -> tuple[Value, Value]:
    terms, spare, nothing = given.terms, scratch.spare.view(given.words.dtype), count.like(0).broadcast()
    largest, total, clipped = Variable(nothing), Variable(nothing), Variable(nothing)
    with when(given.stride, "==", 0):
        words = given.words + first * terms.columns
        largest.value = gather.add_up(terms, words, given.pixels - first, spare, scratch.square, scratch.signal)
    with when(given.stride, "!=", 0):
        largest.value = gather.add_planes(
            terms, given.words + first, given.stride, count, scratch.square, scratch.signal
        )
    with when(given.own_dark, "==", 0):
        total.value, clipped.value = gather.take_off_dark(settings, scratch.signal, given.dark[0], largest.value)
    with when(given.own_dark, "!=", 0):
        dark = read_row(given.dark + first, count, scratch.square)
        total.value, clipped.value = gather.take_off_dark(settings, scratch.signal, dark, largest.value)
    return total.value, clipped.value


def _copy_rows(rows: Pointer, count: Value, planes: Pointer, stride: Value) -> None:
    with loop(count) as index:
        (planes + index * stride).store((rows + index * BLOCK).load())


_Stage = Callable[[Value, Value, Pointer], None]  # Takes a block's first pixel, how many it has, and its memory.


def _around_program(
    program: Any, cursor: Pointer, pixels: Value, memory: Pointer, before: _Stage, after: _Stage
) -> None:
    with _claimed_blocks(cursor, pixels, _GROUP * BLOCK) as (start, count):

        def on_each_block(stage: _Stage) -> None:
            with _each_block(start, start + count) as (first, some):
                stage(first, some, memory + (first - start) * program.rows)

        on_each_block(before)
        network.execute(program, memory, (count + (BLOCK - 1)) // BLOCK)
        on_each_block(after)


def _estimate(
    estimator: Any,
    settings: Any,
    pixels: Value,
    scratch: Any,
    codes: Pointer,
    flags: Pointer,
    enter: Callable[[Value, Value, Pointer], tuple[Value, Value]],
) -> None:
    """Run the network. `enter` puts a block's decay where it is told to, and returns its log light and its flags."""
    program = estimator.program

    def before(first: Value, count: Value, memory: Pointer) -> None:
        light, known = enter(first, count, memory + program.inputs[0])
        write_row(known, count, flags + first, scratch.square)
        brightness = (light - settings.brightness_offset).clip(settings.least_brightness, settings.most_brightness)
        (memory + program.inputs[1]).store(brightness)
        with when(estimator.contexts, "!=", 0):
            spare, rows, width = scratch.spare.view(types.int16), memory + program.inputs[2], estimator.width
            with when(estimator.chosen[0], "<", 0):
                blocks.load(estimator.context, estimator.contexts, first, width, spare, rows)
            with when(estimator.chosen[0], ">=", 0):
                blocks.collect(estimator.context, width, estimator.chosen + first, count, spare)
                blocks.load(spare, count.like(BLOCK + SQUARE), count.like(0), width, spare, rows)

    def after(first: Value, count: Value, memory: Pointer) -> None:
        blocks.unload(program, memory, count, count.like(len(Output)), codes + first * len(Output))

        def output(which: Output) -> Value:
            place = program.outputs[which.value]
            return ((memory + (place >> 1)).load() << ((place & 1) ^ 1) * HALF_BITS) >> HALF_BITS

        short = output(Output.LOG_TAU_AMP).choose("<", settings.shortest_tau, Flag.OUT_OF_RANGE.value, 0)
        outside = output(Output.LOG_TAU_INT).choose(">", settings.longest_tau, Flag.OUT_OF_RANGE.value, short)
        verdict = outside | output(Output.NO_DECAY).choose(">", 0, Flag.NO_DECAY.value, 0)
        write_row(read_row(flags + first, count, scratch.square) | verdict, count, flags + first, scratch.square)

    _around_program(program, scratch.cursor, pixels, scratch.memory, before, after)


@staged
def _evaluate(program: Any, codes: Pointer, total: Value, width: Value, scratch: Any, out: Pointer) -> None:
    def before(first: Value, _: Value, memory: Pointer) -> None:
        blocks.load(codes, total, first, width, scratch.spare.view(types.int16), memory + program.inputs[0])

    def after(first: Value, count: Value, memory: Pointer) -> None:
        blocks.unload(program, memory, count, program.output_count, out + first * program.output_count)

    _around_program(program, scratch.cursor, total, scratch.memory, before, after)


@_entry_point
def evaluate(program: KernelProgram, codes: np.ndarray, scratch: Scratch, out: np.ndarray) -> None:
    """Fill `out` with the program's outputs for each row of `codes`."""
    _evaluate(program, codes, len(codes), codes.shape[1], scratch, out)


@staged
def _window_sums(given: Any, rows: Pointer, count: Value, scratch: Any, planes: Pointer) -> None:
    """With no `rows`, which is shown by a first of −1, the pixels are taken in order."""
    terms, spare = given.terms, scratch.spare.view(given.words.dtype)
    with _claimed_blocks(scratch.cursor, count) as (first, some):
        with when(rows[0], ">=", 0):
            blocks.collect(given.words, terms.columns, rows + first, count - first, spare)
        words = (given.words + first * terms.columns).unless(rows[0], ">=", 0, spare)
        left = rows[0].choose(">=", 0, BLOCK + SQUARE, count - first)
        largest = gather.add_up(terms, words, left, spare, scratch.square, scratch.signal)
        (scratch.signal + terms.windows * BLOCK).store(largest)
        with loop(terms.windows + 1) as window:
            floats = (scratch.signal + window * BLOCK).load().as_floats()
            write_row(floats, some, planes + (window * count + first), scratch.square)


@_entry_point
def window_sums(given: Words, rows: np.ndarray, scratch: Scratch, planes: np.ndarray) -> None:
    """Fill the bits of a float32 plane a window, then one of the largest words."""
    _window_sums(given, rows, planes.shape[1], scratch, planes)


@staged
def _signals(
    given: Any, settings: Any, scratch: Any, planes: Pointer, stride: Value, totals: Pointer, flags: Pointer
) -> None:
    with _claimed_blocks(scratch.cursor, given.pixels) as (first, count):
        total, clipped = _gather(given, settings, first, count, scratch)
        _copy_rows(scratch.signal, settings.windows, planes + first, stride)
        write_row(total, count, totals + first, scratch.square)
        write_row(clipped, count, flags + first, scratch.square)


@_entry_point
def signals(given: Words, settings: Settings, scratch: Scratch, planes: np.ndarray, results: tuple) -> None:
    """Fill a plane a window, in whole blocks, with the signal. The `results` are the totals and the flags."""
    _signals(given, settings, scratch, planes, planes.shape[1], results[0], results[1])


@staged
def _run(
    given: Any, settings: Any, estimator: Any, scratch: Any, codes: Pointer, totals: Pointer, flags: Pointer
) -> None:
    def enter(first: Value, count: Value, decay: Pointer) -> tuple[Value, Value]:
        total, clipped = _gather(given, settings, first, count, scratch)
        write_row(total, count, totals + first, scratch.square)
        known = clipped | total.choose("<", settings.least_light, Flag.TOO_DIM.value, 0)
        return normalise.share_out(settings, scratch.signal, total, decay, scratch.square), known

    _estimate(estimator, settings, given.pixels, scratch, codes, flags, enter)


@_entry_point
def run(given: Words, settings: Settings, estimator: Estimator, scratch: Scratch, results: tuple) -> None:
    """For pixels that stand alone. The `results` are the codes, the totals and the flags."""
    _run(given, settings, estimator, scratch, results[0], results[1], results[2])


@staged
def _run_pooled(
    planes: Pointer,
    stride: Value,
    pixel_count: Value,
    settings: Any,
    estimator: Any,
    scratch: Any,
    codes: Pointer,
    photons: Pointer,
    flags: Pointer,
) -> None:
    def enter(first: Value, count: Value, decay: Pointer) -> tuple[Value, Value]:
        total = Variable(count.like(0).broadcast())
        with loop(settings.windows) as window:
            signal = read_row(planes + (window * stride + first), count, scratch.square) << DARK_FRAC
            (scratch.signal + window * BLOCK).store(signal)
            total.value = total.value + signal
        normalise.share_out(settings, scratch.signal, total.value, decay, scratch.square)
        light = read_row(photons + first, count, scratch.square)
        dim = light.choose("<", settings.least_light, Flag.TOO_DIM.value, 0)
        return light, read_row(flags + first, count, scratch.square) | dim

    _estimate(estimator, settings, pixel_count, scratch, codes, flags, enter)


@_entry_point
def run_pooled(planes: np.ndarray, settings: Settings, estimator: Estimator, scratch: Scratch, results: tuple) -> None:
    """For a plane of each pooled window. The `results` are the codes, the given photons, and flags that gain more."""
    _run_pooled(
        planes, planes.shape[1], len(results[2]), settings, estimator, scratch, results[0], results[1], results[2]
    )
