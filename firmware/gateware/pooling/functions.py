"""The functions that pooling needs beside sums and products, and the tables in which its parameters wait."""

from typing import Any

from amaranth.hdl import Cat, Const, Mux, ShapeLike, Signal, Value, signed
from amaranth.lib import data

from flimfpga.firmware.gateware.pipeline import delay, hold, ram, read, write
from flimfpga.firmware.gateware.pooling.timeline import PERIOD, Timeline, Wire
from flimfpga.firmware.gateware.ports import loads
from flimfpga.firmware.interface.pooling import SECTION, Numbers
from flimfpga.fixed.pixels import CLASSES
from flimfpga.pooling.settings import GUIDE_BITS, LOG_FRAC, Guide

GUIDE = signed(GUIDE_BITS)
# A pixel that is not `real` only fills the rows between frames.
PIXEL = data.StructLayout(
    {"guides": data.ArrayLayout(GUIDE, len(Guide)), "tag": range(CLASSES), "usable": 1, "real": 1}
)
_EXP_BITS = 14


def guide(pixel: Wire, which: int) -> Wire:
    return pixel.map(lambda value: value.guides[which])


def with_fields(pixel: Wire, **conditions: Value) -> Wire:
    """`pixel`, whose named flags stay set only where their conditions hold."""
    return pixel.map(
        lambda x: PIXEL(Cat(x[name] & conditions[name] if name in conditions else x[name] for name, _ in PIXEL))
    )


def at_most(value: Value, bits: int) -> Value:
    """A value clipped to between 0 and the largest of `bits` bits."""
    clipped = Mux(value[bits:].any(), (1 << bits) - 1, value[:bits])
    return Mux(value < 0, 0, clipped)[:bits]


def normalised(t: Timeline, number: Wire) -> tuple[Wire, Wire]:
    """The position of the top bit of an unsigned number, or 0, and the number shifted up until that is its last."""
    steps = (len(number.value) - 1).bit_length()
    bits = 1 << steps
    # The position grows below the number, a bit a step.
    both = number.map(lambda x: Cat(x, Const(0, bits - len(x))))
    for done, shift in enumerate(1 << step for step in reversed(range(steps))):

        def one_step(x: Value, done: int = done, shift: int = shift) -> Value:
            value, stays = x[done:], x[-shift:].any()
            return Cat(stays, x[:done], Mux(stays, value, value.shift_left(shift)[:bits]))

        both = t.step(one_step, both)
    return both.map(lambda x: x[:steps]), both.map(lambda x: x[steps:])


def log_of(top: Wire, number: Wire) -> Wire:
    """`reference.log2`, from what `normalised` gives."""
    return Wire(Cat(number.value[-1 - LOG_FRAC : -1], top.value), top.time, top.steady)


def exp2(t: Timeline, log: Wire) -> Wire:
    """`reference.exp2`."""
    most = (_EXP_BITS << LOG_FRAC) - 1
    clipped = t.step(lambda x: Cat(Mux(x > most, most, x)[: most.bit_length()], x < 0), log)
    return t.step(lambda x: Mux(x[-1], 0, Cat(x[:LOG_FRAC], 1) << x[LOG_FRAC:-1])[LOG_FRAC:][:_EXP_BITS], clipped)


def reciprocal(t: Timeline, power: int, divisor: Wire) -> Wire:
    """2^power // divisor, of a steady wire, by long division. It must be under 2^PERIOD."""
    remainder, quotient = Signal(len(divisor.value), reset_less=True), Signal(PERIOD, reset_less=True)
    doubled = Cat(0, remainder)
    less = doubled - divisor.value
    t.m.d.sync += quotient.eq(Cat(less >= 0, quotient))
    with t.m.If(t.when(divisor.time, [PERIOD - 1])):
        t.m.d.sync += remainder.eq(1 << power - PERIOD)
    with t.m.Else():
        t.m.d.sync += remainder.eq(Mux(less < 0, doubled, less))
    return t.take(Wire(quotient, divisor.time + 1), PERIOD - 1)


class PassRegisters:
    """One section of the `pooling` window, as `interface.pooling` lays it out."""

    def __init__(self, t: Timeline, load: Any, section: Value | int) -> None:
        loading, index = (delay(t.m, part) for part in loads(load, "pooling"))
        bits = (SECTION - 1).bit_length()
        self._t, self._writes = t, delay(t.m, loading & (index[bits:] == section))
        self._index, self._value = delay(t.m, index[:bits]), delay(t.m, load.value, 2)

    def number(self, which: Numbers, shape: ShapeLike) -> Value:
        value = Signal(shape, name=which.name.lower())
        self._t.m.d.comb += value.eq(hold(self._t.m, self._value[: len(value)], self._writes & (self._index == which)))
        return value

    def table(self, number: int, time: int) -> Wire:
        """The series of a table's entries."""
        m, bits = self._t.m, (PERIOD - 1).bit_length()
        entries = ram(m, GUIDE, PERIOD, in_luts=True)
        write(m, entries, self._writes & (self._index[bits:] == number), self._index[:bits], self._value)
        return Wire(read(m, entries, self._t.index(time - 1)), time)
