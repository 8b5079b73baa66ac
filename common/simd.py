"""Vector code in Python's syntax, for Numba to compile and cache.

LLVM's vectoriser finds neither the paired 16-bit multiply-add nor a transposition in registers, so the engine states
its vector operations itself. A function under `staged` runs once, at compile time: arithmetic on its `Value`s emits
instructions, `loop` and `when` emit control flow, and Python's own `for` unrolls.

A value is one 64-bit integer, or a *row*: a 32-bit integer for each of `BLOCK` pixels, which wraps on overflow. A row
often holds a *pair* of 16-bit codes, in its lower and upper halves. Nothing here checks a bound.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from flimfpga.common.compiled import emit_prefetch


def _has(feature: str, *intrinsics: str) -> bool:
    """Whether the processor has `feature`, and LLVM still has these names: it gives attributes only to those it knows.

    Numba keys its cache on these same features.
    """
    if f"+{feature}" not in cpu_target.target_context.codegen().magic_tuple()[2].split(","):
        return False
    module = binding.parse_assembly("\n".join(f"declare {intrinsic}" for intrinsic in intrinsics))
    return [any(function.attributes) for function in module.functions] == [True] * len(intrinsics)


# Lanes a register and pixels a block, which is as long as lets the sums of the widest tile stay in registers. Then the
# paired multiply-add, the saturating pack, and the search of a `PAGE` of a table. Without them, the code is portable.
LANES, BLOCK, _MULTIPLY_ADD, PACK, _PERMUTE, PAGE = 4, 16, "", "", "", 0
_X86 = "llvm.x86."
_WIDE = f"{_X86}avx512.pmaddw.d.512", f"{_X86}avx512.packssdw.512", f"{_X86}avx512.vpermi2var.hi.512"
_NARROW = f"{_X86}avx2.pmadd.wd", f"{_X86}avx2.packssdw"


def _declared(lanes: int, names: tuple[str, ...]) -> list[str]:
    wide, halves = f"<{lanes} x i32>", f"<{2 * lanes} x i16>"
    kinds = (wide, f"{halves}, {halves}"), (halves, f"{wide}, {wide}"), (halves, f"{halves}, {halves}, {halves}")
    return [f"{result} @{name}({operands})" for name, (result, operands) in zip(names, kinds, strict=False)]


if _has("avx512bw", *_declared(16, _WIDE)):
    LANES, BLOCK, (_MULTIPLY_ADD, PACK, _PERMUTE), PAGE = 16, 64, _WIDE, 64
elif _has("avx2", *_declared(8, _NARROW)):
    LANES, (_MULTIPLY_ADD, PACK) = 8, _NARROW

# Data that pass the outer caches by leave Python's own in them. That has been measured to pay only on AMD's Zen.
_CAN_STREAM = binding.get_host_cpu_name().startswith("znver")

LINE_BYTES = 64
HALF_BITS = 16
LOWER = (1 << HALF_BITS) - 1
UPPER = ~LOWER
BOTH = 1 << HALF_BITS | 1  # Times a 16-bit number, a pair of it.

_I16, _I32, _I64 = (ir.IntType(bits) for bits in (16, 32, 64))
_REGISTER, _HALVES = ir.VectorType(_I32, LANES), ir.VectorType(_I16, 2 * LANES)
_PARTS = BLOCK // LANES


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.Constant(_REGISTER, lanes))


def _operator(instruction: str) -> Callable[["Value", "Value | int"], "Value"]:
    return lambda self, other: self.apply(getattr(self.builder, instruction), other)


class Value:
    """A scalar, or a row as a list of registers. A scalar that meets a row applies to each of its pixels."""

    def __init__(self, builder: ir.IRBuilder, parts: list[ir.Value]) -> None:
        self.builder, self.parts = builder, parts

    def like(self, other: "Value | int") -> "Value":
        return other if isinstance(other, Value) else Value(self.builder, [_I64(other)])

    @property
    def is_row(self) -> bool:
        return self.parts[0].type == _REGISTER

    def broadcast(self) -> "Value":
        """As a row."""
        if self.is_row:
            return self
        first = self.builder.insert_element(_REGISTER(None), self.builder.trunc(self.parts[0], _I32), _I32(0))
        return Value(self.builder, [_shuffle(self.builder, first, first, [0] * LANES)] * _PARTS)

    def apply(self, emit: Callable[..., ir.Value], *others: "Value | int") -> "Value":
        operands = [self, *map(self.like, others)]
        if any(operand.is_row for operand in operands):
            operands = [operand.broadcast() for operand in operands]
        return Value(self.builder, list(map(emit, *(operand.parts for operand in operands))))

    __add__, __sub__, __mul__, __floordiv__ = map(_operator, ("add", "sub", "mul", "udiv"))
    __and__, __or__, __xor__ = map(_operator, ("and_", "or_", "xor"))
    __lshift__, __rshift__, shift_in_zeros = map(_operator, ("shl", "ashr", "lshr"))

    def choose(self, relation: str, other: "Value | int", then: "Value | int", otherwise: "Value | int") -> "Value":
        """`then` where `self relation other` holds, as in x.choose("<", 0, 1, 0)."""
        builder = self.builder
        return self.apply(
            lambda a, b, x, y: builder.select(builder.icmp_signed(relation, a, b), x, y), other, then, otherwise
        )

    def at_least(self, low: "Value | int") -> "Value":
        return self.choose(">", low, self, low)

    def at_most(self, high: "Value | int") -> "Value":
        return self.choose("<", high, self, high)

    def clip(self, low: "Value | int", high: "Value | int") -> "Value":
        return self.at_least(low).at_most(high)

    def top_bit(self) -> "Value":
        """The position of the highest set bit of a positive row."""
        name, builder = f"llvm.ctlz.v{LANES}i32", self.builder
        return self.apply(lambda x: call(builder, name, _REGISTER, x, cgutils.true_bit)) ^ 31

    def as_floats(self) -> "Value":
        """The bits of the nearest float32."""
        builder, floats = self.builder, ir.VectorType(ir.FloatType(), LANES)
        return self.apply(lambda x: builder.bitcast(builder.sitofp(x, floats), _REGISTER))

    def scatter(self, target: "Pointer", stride: "Value") -> None:
        """Store each pixel's 32 bits, `stride` elements after the last one's."""
        for pixel in range(BLOCK):
            bits = self.builder.extract_element(self.parts[pixel // LANES], _I32(pixel % LANES))
            self.builder.store(bits, target.at(stride * pixel, _I32), align=2)

    def by_halves(self, emit: Callable[..., ir.Value], *others: "Value | int") -> "Value":
        """Like `apply`, but `emit` sees each half of a pair as a lane of its own."""
        cast = self.builder.bitcast
        return self.apply(lambda *pairs: cast(emit(*(cast(pair, _HALVES) for pair in pairs)), _REGISTER), *others)

    def choose_halves(self, relation: str, other: "Value", then: "Value", otherwise: "Value") -> "Value":
        """Like `choose`, on each half of the pairs as an unsigned number."""
        builder = self.builder
        return self.by_halves(
            lambda a, b, x, y: builder.select(builder.icmp_unsigned(relation, a, b), x, y), other, then, otherwise
        )

    def add_products(self, a: "Value", b: "Value | int") -> "Value":
        """self + a.lower · b.lower + a.upper · b.upper, for two pairs of signed codes."""
        b, builder = self.like(b).broadcast(), self.builder
        if not _MULTIPLY_ADD:
            lower_a, lower_b = ((pair << HALF_BITS) >> HALF_BITS for pair in (a, b))
            return self + lower_a * lower_b + (a >> HALF_BITS) * (b >> HALF_BITS)
        return self + a.apply(
            lambda *pairs: call(builder, _MULTIPLY_ADD, _REGISTER, *(builder.bitcast(x, _HALVES) for x in pairs)), b
        )


def join(lower: Value, upper: Value) -> Value:
    """The pair of the lower half of one row and the upper half of another."""
    return lower & LOWER | upper & UPPER


def saturated_pair(lower: Value, upper: Value, lows: Value, highs: Value) -> Value:
    """The pair of two rows, clipped to pairs of signed limits."""
    builder = lower.builder
    if not PACK:
        return join(
            *(
                row.clip(lows >> HALF_BITS, highs >> HALF_BITS) << HALF_BITS * half
                for half, row in enumerate((lower, upper))
            )
        )
    # Within each 128 bits, x86 packs four codes of one row and then four of the other.
    order = ir.Constant(ir.VectorType(_I32, 2 * LANES), [k // 8 * 8 + k % 8 // 2 + k % 2 * 4 for k in range(2 * LANES)])

    def emit(a: ir.Value, b: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
        codes = call(builder, PACK, _HALVES, a, b)
        for name, limit in ("smax", low), ("smin", high):
            codes = call(builder, f"llvm.{name}.v{2 * LANES}i16", _HALVES, codes, builder.bitcast(limit, _HALVES))
        return builder.bitcast(builder.shuffle_vector(codes, codes, order), _REGISTER)

    return lower.apply(emit, upper, lows, highs)


class Variable:
    """A value that changes inside a `loop` or a `when`."""

    def __init__(self, start: Value) -> None:
        self._builder = start.builder
        self._slots = [cgutils.alloca_once(start.builder, part.type) for part in start.parts]
        self.value = start

    @property
    def value(self) -> Value:
        return Value(self._builder, [self._builder.load(slot) for slot in self._slots])

    @value.setter
    def value(self, value: Value) -> None:
        for part, slot in zip(value.parts, self._slots, strict=True):
            self._builder.store(part, slot)


class Pointer:
    """A place in an array of integers. Indexing reads and writes scalars; all offsets count elements."""

    def __init__(self, builder: ir.IRBuilder, address: ir.Value, dtype: Any) -> None:
        self._builder, self.dtype, self._element = builder, dtype, ir.IntType(dtype.bitwidth)
        self.element_bytes = dtype.bitwidth // 8
        self._address = builder.bitcast(address, self._element.as_pointer())

    def at(self, offset: Value | int, kind: ir.Type) -> ir.Value:
        index = offset.parts[0] if isinstance(offset, Value) else _I64(offset)
        return self._builder.bitcast(self._builder.gep(self._address, [index]), kind.as_pointer())

    def __add__(self, offset: Value | int) -> "Pointer":
        return Pointer(self._builder, self.at(offset, self._element), self.dtype)

    def view(self, dtype: Any) -> "Pointer":
        return Pointer(self._builder, self._address, dtype)

    def unless(self, a: Value, relation: str, b: Value | int, other: "Pointer") -> "Pointer":
        """`other` if the scalars are in that relation."""
        holds = self._builder.icmp_signed(relation, a.parts[0], a.like(b).parts[0])
        return Pointer(self._builder, self._builder.select(holds, other._address, self._address), self.dtype)

    def __getitem__(self, offset: Value | int) -> Value:
        extend = self._builder.sext if self.dtype.signed else self._builder.zext
        return Value(self._builder, [extend(self._builder.load(self.at(offset, self._element)), _I64)])

    def __setitem__(self, offset: Value | int, value: Value) -> None:
        self._builder.store(self._builder.trunc(value.parts[0], self._element), self.at(offset, self._element))

    def _load_register(self, offset: Value | int) -> ir.Value:
        return self._builder.load(self.at(offset, _REGISTER), align=2)

    def _load_halves(self, offset: Value | int) -> ir.Value:
        """A register of 16-bit codes, from an array of those or of unsigned bytes."""
        if self._element == _I16:
            return self._load_register(offset)
        narrow = self._builder.load(self.at(offset, ir.VectorType(self._element, 2 * LANES)), align=1)
        return self._builder.bitcast(self._builder.zext(narrow, _HALVES), _REGISTER)

    def _store_register(self, offset: Value | int, register: ir.Value) -> None:
        self._builder.store(register, self.at(offset, _REGISTER), align=2)

    def load(self) -> Value:
        """The row that starts here. Narrower integers are widened."""
        builder, kind = self._builder, ir.VectorType(self._element, LANES)
        extend = builder.sext if self.dtype.signed else builder.zext
        return Value(
            builder, [extend(builder.load(self.at(k * LANES, kind), align=1), _REGISTER) for k in range(_PARTS)]
        )

    def store(self, row: Value) -> None:
        builder, kind = self._builder, ir.VectorType(self._element, LANES)
        for part, register in enumerate(row.parts):
            builder.store(builder.trunc(register, kind), self.at(part * LANES, kind), align=1)

    def fetch_and_add(self, step: int) -> Value:
        """The 64-bit integer here, which then grows by `step` before any other thread can read it."""
        return Value(self._builder, [self._builder.atomic_rmw("add", self._address, _I64(step), "monotonic")])

    def copy_to(self, target: "Pointer", count: Value) -> None:
        cgutils.raw_memcpy(self._builder, target._address, self._address, count.parts[0], self.element_bytes)

    def transpose_to(self, rows: "Pointer", stride: Value) -> None:
        """Copy `LANES` pairs of each of `LANES` pixels, which lie `stride` apart here, into `LANES` rows."""
        square = [self._load_halves(stride * pixel) for pixel in range(LANES)]
        for step in (1 << bit for bit in range(LANES.bit_length() - 1)):
            first = [lane - step + LANES if lane & step else lane for lane in range(LANES)]
            for top in (index for index in range(LANES) if not index & step):
                a, b = square[top], square[top + step]
                square[top] = _shuffle(self._builder, a, b, first)
                square[top + step] = _shuffle(self._builder, a, b, [lane + step for lane in first])
        for row, register in enumerate(square):
            rows._store_register(row * BLOCK, register)

    def search(self, indices: Value) -> Value:
        """The entries that pairs of `indices`, modulo `PAGE`, select from the page of 16-bit codes that starts here."""
        low, high = (self._builder.bitcast(self._load_register(at), _HALVES) for at in (0, PAGE // 2))
        return indices.by_halves(lambda index: call(self._builder, _PERMUTE, _HALVES, low, index, high))

    def prefetch(self, *, once: bool = False) -> None:
        emit_prefetch(self._builder, self._address, once=once and _CAN_STREAM)


@contextmanager
def loop(count: Value) -> Iterator[Value]:
    """Repeat the block `count` times, yielding the index."""
    with cgutils.for_range(count.builder, count.parts[0]) as emitted:
        yield Value(count.builder, [emitted.index])


@contextmanager
def when(a: Value, relation: str, b: Value | int) -> Iterator[None]:
    with a.builder.if_then(a.builder.icmp_signed(relation, a.parts[0], a.like(b).parts[0])):
        yield


def _wrap(context: Any, builder: ir.IRBuilder, kind: Any, argument: ir.Value) -> Any:
    if isinstance(kind, types.Array):
        return Pointer(builder, context.make_array(kind)(context, builder, argument).data, kind.dtype)
    if hasattr(kind, "instance_class"):  # A named tuple.
        fields = zip(kind, cgutils.unpack_tuple(builder, argument), strict=True)
        return kind.instance_class(*(_wrap(context, builder, *field) for field in fields))
    return Value(builder, [context.cast(builder, argument, kind, types.int64)])


def staged(function: Callable[..., None]) -> Any:
    """Let Numba code call `function`, which gets integers as `Value`s and contiguous arrays as `Pointer`s.

    Named tuples of those keep their class.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        function(*map(functools.partial(_wrap, context, builder), signature.args, arguments))
        return context.get_dummy_value()

    def typer(_: Any, *kinds: types.Type) -> Any:
        return types.void(*kinds), generate

    typing_context = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [typing_context, *inspect.signature(function).parameters.values()]
    functools.update_wrapper(typer, function).__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return intrinsic(typer)
