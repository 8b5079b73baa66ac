"""Compiles a graph's steps into a program for the CPU kernel.

The kernel's memory is a list of rows, each holding a pair of values for every pixel of a block. A program is 32-bit
words, in which a row is named by its offset. Each instruction starts with its `Opcode`:

    PAIR     place, place, target             a new pair: the lower half at one place, and the upper at the other
    LOOK_UP  row, lowest code, its entry, entries, target
    a tile of n sums, with an opcode for each n and each `TileKind`:
             n biases,
             count × (row, n pairs of weights)           operands that the sums have in common
             count × n × (row, pair of weights)          each sum's own operands, from `TileKind.OWN` on
             count × n × (place, mask, row), excess      products, only in `TileKind.ANY`
             shift, 1 if there is one, pair of lows, pair of highs, n / 2 targets

A place counts 16-bit halves, so one beside a row's start reads that row with its halves moved over.

Each bias includes what rounds its sum: just under half of the last bit that is kept. Where that could overflow, the
`excess` is that half, and otherwise 0.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from flimfpga.common.simd import BLOCK, HALF_BITS, LANES, LOWER
from flimfpga.fixed.cpu.tiles import group, is_common, tile_size
from flimfpga.fixed.graph import ACCUMULATOR_BITS, Graph
from flimfpga.fixed.steps import TABLE_ENTRIES, WORD, Lookup, Sum, flatten


class Opcode(IntEnum):
    PAIR = 0
    LOOK_UP = 1
    TILE = 2


class TileKind(IntEnum):
    """Each has code of its own, since the plainer ones then keep all their sums in registers."""

    COMMON = 0
    OWN = 1
    ANY = 2


def tile_opcode(size: int, kind: TileKind) -> int:
    return Opcode.TILE + size // 2 * len(TileKind) + kind


class Program(NamedTuple):
    """What the kernel needs to run a graph.

    Attributes:
        table: Every table, then `TABLE_ENTRIES` of padding for look-ups whose result is not used.
        inputs: The offset of the first row of each group of inputs.
        outputs: The offset of each output, in 16-bit halves.
        reads_constants: 0 if the inputs that are the same for every pixel need no rows.
    """

    code: np.ndarray
    instructions: int
    table: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray
    output_count: int
    rows: int
    reads_constants: int


@dataclass(frozen=True, eq=False)
class ProgramTemplate:
    """A program that lacks the terms on some inputs, which are the same for every pixel and so join the biases."""

    _program: Program
    _biases: np.ndarray
    _weights: np.ndarray

    def program(self, constants: Sequence[int] | np.ndarray = ()) -> Program:
        code = self._program.code.copy()
        code[self._biases] += (self._weights @ np.asarray(constants, np.int64)).astype(np.int32)
        return self._program._replace(code=code)


class _Row:
    """A row whose place in memory is chosen last."""


class _Bias(NamedTuple):
    value: int
    weights: list[int]


class _Place(NamedTuple):
    row: _Row
    halves: int


_Word = int | _Row | _Place | _Bias
_Half = tuple[_Row, int]


def _in_twos(items: Sequence) -> Iterable[tuple]:
    """Consecutive pairs. An odd item out is paired with itself."""
    return itertools.zip_longest(items[::2], items[1::2], fillvalue=items[-1]) if items else ()


def _rows(words: Iterable[_Word]) -> Iterable[_Row]:
    return (word.row if isinstance(word, _Place) else word for word in words if isinstance(word, _Row | _Place))


def _encoded(word: _Word, places: dict[_Row, int]) -> int:
    if isinstance(word, _Place):
        return 2 * places[word.row] * BLOCK + word.halves
    return places[word] * BLOCK if isinstance(word, _Row) else word.value if isinstance(word, _Bias) else word


def _pair(lower: int, upper: int) -> int:
    return upper << HALF_BITS | lower & LOWER


def _rounds(entries: list[list[tuple[_Word, ...]]], idle: tuple[_Word, ...]) -> list[_Word]:
    """A count, then that many rounds of one entry for each sum."""
    rounds = list(itertools.zip_longest(*entries, fillvalue=idle))
    return [len(rounds), *(word for entries in rounds for entry in entries for word in entry)]


class _Compiler:
    def __init__(self, groups: Sequence[range], constants: range) -> None:
        self.constants = constants
        self.instructions: list[list[_Word]] = []
        self.homes: dict[int, _Half] = {}
        self._ranges: dict[int, tuple[int, int]] = {}
        self._pairs: dict[tuple[_Half, _Half], _Row] = {}
        # Transposition fills whole squares of rows.
        self.inputs = [[_Row() for _ in range(-(-len(values) // (2 * LANES)) * LANES)] for values in groups]
        for values, rows in zip(groups, self.inputs, strict=True):
            self.homes |= {value: (rows[index // 2], index % 2) for index, value in enumerate(values)}
        self._idle = _Row()  # Read where a sum has fewer operands than its neighbours, and multiplied by zero.

    def look_up(self, steps: Sequence[Lookup], entries: int) -> None:
        """Whole rows go through the table. A half that is not asked for gives a value that nothing reads."""
        targets: dict[_Row, _Row] = {}
        for step in steps:
            row, half = self.homes[step.source]
            if row not in targets:
                # Without the source's own range, all the tables are searched.
                low, high = self._ranges.get(step.source, (-step.offset, entries - 1 - step.offset))
                targets[row] = _Row()
                self.instructions.append([Opcode.LOOK_UP, row, low, low + step.offset, high - low + 1, targets[row]])
            self.homes[step.target] = targets[row], half

    def _paired(self, lower: _Half, upper: _Half) -> _Row:
        if (lower, upper) not in self._pairs:
            target = self._pairs[lower, upper] = _Row()
            self.instructions.append([Opcode.PAIR, _Place(*lower), _Place(upper[0], upper[1] - 1), target])
        return self._pairs[lower, upper]

    def _products(self, step: Sum) -> list[tuple[_Word, ...]]:
        masks: dict[tuple[_Place, _Row], int] = defaultdict(int)
        for pair in step.products:
            (a, half_a), (b, half_b) = (self.homes[value] for value in pair)
            masks[_Place(a, half_a - half_b), b] |= LOWER << half_b * HALF_BITS
        return [(a, mask, b) for (a, b), mask in masks.items()]

    def _largest(self, step: Sum) -> int:
        def size(value: int) -> int:
            return max(map(abs, self._ranges.get(value, (WORD.low,))))

        products = sum(size(a) * size(b) for a, b in step.products)
        return step.bias + sum(size(value) * abs(weight) for value, weight in step.terms) + products

    def tile(self, sums: Sequence[Sum]) -> None:
        size = tile_size(len(sums))
        padding, targets = size - len(sums), [_Row() for _ in range(size // 2)]
        weights: dict[_Row, tuple[list[int], list[int]]] = defaultdict(lambda: ([0] * size, [0] * size))
        folded = [[0] * len(self.constants) for _ in sums]
        for index, step in enumerate(sums):
            for value, weight in step.terms:
                if value in self.constants:
                    folded[index][value - self.constants.start] = weight
                else:
                    row, half = self.homes[value]
                    weights[row][half][index] = weight

        common: list[tuple[_Word, ...]] = []
        own: list[list[tuple[_Word, ...]]] = [[] for _ in range(size)]
        lone: list[_Half] = []
        for row, (lower, upper) in weights.items():
            pairs = list(map(_pair, lower, upper))
            if not is_common(size - pairs.count(0), size):
                for entries, pair in zip(own, pairs, strict=True):
                    entries += [(row, pair)] * (pair != 0)
            elif any(lower) and any(upper):
                common.append((row, *pairs))
            else:
                lone.append((row, int(any(upper))))
        # Half of each multiply-add would idle on a row of which only one value is used.
        for a, b in _in_twos(lone):
            if a == b:
                common.append((a[0], *map(_pair, *weights[a[0]])))
            else:
                common.append((self._paired(a, b), *map(_pair, weights[a[0]][a[1]], weights[b[0]][b[1]])))

        shift, low, high = sums[0].shift, sums[0].low, sums[0].high
        half = (1 << shift) >> 1
        fits = all(self._largest(step) + half < 1 << ACCUMULATOR_BITS - 1 for step in sums)
        products, lift = [*map(self._products, sums), *[[]] * padding], max(half - 1, 0)
        kind = TileKind.ANY if any(products) or not fits else TileKind.OWN if any(own) else TileKind.COMMON
        parts = (
            _rounds([common], ()),
            _rounds(own, (self._idle, 0)),
            [*_rounds(products, (_Place(self._idle, 0), 0, self._idle)), 0 if fits else half],
        )
        self.instructions.append(
            [
                tile_opcode(size, kind),
                *(_Bias(step.bias + lift, constants) for step, constants in zip(sums, folded, strict=True)),
                *[0] * padding,
                *itertools.chain(*parts[: kind + 1]),
                *(shift, min(shift, 1), _pair(low, low), _pair(high, high)),
                *targets,
            ]
        )
        for index, step in enumerate(sums):
            self.homes[step.target], self._ranges[step.target] = (targets[index // 2], index % 2), (step.low, step.high)

    def place(self, outputs: list[_Half]) -> dict[_Row, int]:
        """Each row's index in memory. Dead rows are reused, latest first, which keeps the block in the first cache."""
        used = [dict.fromkeys(_rows(words)) for words in self.instructions]
        last_use = {row: index for index, rows in enumerate(used) for row in rows}
        last_use |= dict.fromkeys([self._idle, *(row for row, _ in outputs)], len(used))
        places = {row: index for index, row in enumerate([self._idle, *itertools.chain(*self.inputs)])}
        free, fresh = [place for row, place in places.items() if row not in last_use], itertools.count(len(places))
        for index, rows in enumerate(used):
            for row in rows:
                if row not in places:
                    places[row] = free.pop() if free else next(fresh)
            free += [places[row] for row in rows if last_use[row] == index]
        return places


@functools.lru_cache(maxsize=16)
def compile_graph(graph: Graph, groups: tuple[range, ...], constants: range = range(0)) -> ProgramTemplate:
    """Compile `graph`. Each of `groups` is input values that arrive side by side, as one array."""
    steps, compiler = flatten(graph), _Compiler(groups, constants)
    for layer in steps.layers:
        compiler.look_up([step for step in layer if isinstance(step, Lookup)], len(steps.table))
        for sums in group([step for step in layer if isinstance(step, Sum)], constants):
            compiler.tile(sums)
    outputs = [compiler.homes[value] for value in steps.outputs]
    places = compiler.place(outputs)

    words = list(itertools.chain(*compiler.instructions))
    constant_rows = {compiler.homes[value][0] for value in constants}
    biases = {index: word for index, word in enumerate(words) if isinstance(word, _Bias)}
    program = Program(
        code=np.array([_encoded(word, places) for word in words], np.int64).astype(np.int32),
        instructions=len(compiler.instructions),
        table=np.pad(steps.table, (0, TABLE_ENTRIES)).astype(np.int16),
        inputs=np.array([places[rows[0]] * BLOCK for rows in compiler.inputs], np.int64),
        outputs=np.array([_encoded(_Place(*output), places) for output in outputs], np.int64),
        output_count=len(outputs),
        rows=max(places.values()) + 2,  # A place may reach into the row after.
        reads_constants=int(not constant_rows.isdisjoint([*_rows(words), *(row for row, _ in outputs)])),
    )
    weights = np.array([bias.weights for bias in biases.values()], np.int64).reshape(len(biases), len(constants))
    return ProgramTemplate(program, np.array(list(biases), np.intp), weights)
