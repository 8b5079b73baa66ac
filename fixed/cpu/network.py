"""The part of the kernel that runs a program on one block of pixels. `program.py` describes the instructions."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from numba import types

from flimfpga.common.simd import (
    BLOCK,
    BOTH,
    LOWER,
    PAGE,
    Pointer,
    Value,
    Variable,
    join,
    loop,
    saturated_pair,
    when,
)
from flimfpga.fixed.cpu.program import Opcode, TileKind, tile_opcode
from flimfpga.fixed.cpu.tiles import TILE_SIZES
from flimfpga.fixed.steps import TABLE_ENTRIES


class _Machine:
    def __init__(self, program: Any, memory: Pointer, start: Value) -> None:
        self._code, self._table, self._memory = program.code, program.table, memory
        self.position = Variable(start)

    def word(self) -> Value:
        position = self.position.value
        self.position.value = position + 1
        return self._code[position]

    def _row(self) -> Pointer:
        return self._memory + self.word()

    def _at_place(self) -> Value:
        return (self._memory.view(types.int16) + self.word()).view(types.int32).load()

    def pair(self) -> None:
        joined = join(self._at_place(), self._at_place())
        self._row().store(joined)

    def look_up(self) -> None:
        source, low, table, entries, target = (
            self._row(),
            self.word(),
            self._table + self.word(),
            self.word(),
            self._row(),
        )
        if not PAGE:
            codes, found = source.view(types.int16), target.view(types.int16)
            with loop(low.like(2 * BLOCK)) as half:
                found[half] = table[(codes[half] - low) & (TABLE_ENTRIES - 1)]
            return
        indices = source.load().by_halves(low.builder.sub, (low & LOWER) * BOTH)
        pages, result = indices & (LOWER & -PAGE) * BOTH, Variable(indices)
        with loop((entries + (PAGE - 1)) // PAGE) as page:
            found_here = (table + page * PAGE).search(indices)
            result.value = pages.choose_halves("==", page * (PAGE * BOTH), found_here, result.value)
        target.store(result.value)

    def tile(self, size: int, kind: TileKind) -> None:
        sums = [Variable(self.word().broadcast()) for _ in range(size)]
        with loop(self.word()):
            common = self._row().load()
            for total in sums:
                total.value = total.value.add_products(common, self.word())
        if kind >= TileKind.OWN:
            with loop(self.word()):
                for total in sums:
                    total.value = total.value.add_products(self._row().load(), self.word())
        if kind == TileKind.ANY:
            with loop(self.word()):
                for total in sums:
                    total.value = total.value.add_products(self._at_place() & self.word(), self._row().load())
            with when(excess := self.word(), "!=", 0):
                for total in sums:
                    total.value = (total.value - (excess - 1)).at_most(excess ^ (1 << 31) - 1) + (excess - 1)
        shift, parity, lows, highs = (self.word() for _ in range(4))

        def rounded(total: Variable) -> Value:
            # With the bias, an odd result makes up a whole half, so ties go to the even one.
            return (total.value + ((total.value >> shift) & parity)) >> shift

        for lower, upper in zip(sums[::2], sums[1::2], strict=True):
            self._row().store(saturated_pair(rounded(lower), rounded(upper), lows, highs))


def execute(program: Any, memory: Pointer, blocks: Value) -> None:
    """On the memory of some `blocks`, which lie one after the other."""
    start = Variable(blocks.like(0))

    def on_each_block(instruction: Callable[[_Machine], None]) -> None:
        first = start.value + 1
        with loop(blocks) as block:
            machine = _Machine(program, memory + block * (program.rows * BLOCK), first)
            instruction(machine)
            start.value = machine.position.value

    instructions: dict[int, Callable[[_Machine], None]] = {Opcode.PAIR: _Machine.pair, Opcode.LOOK_UP: _Machine.look_up}
    for size, kind in itertools.product(TILE_SIZES, TileKind):
        instructions[tile_opcode(size, kind)] = functools.partial(_Machine.tile, size=size, kind=kind)
    with loop(program.instructions):
        opcode = program.code[start.value]
        for number, instruction in instructions.items():
            with when(opcode, "==", int(number)):
                on_each_block(instruction)
