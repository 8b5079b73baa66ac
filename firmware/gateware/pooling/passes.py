"""One pass: a pixel becomes the weighted mean of itself and its neighbours.

The weights sum to one, so a mean is the pixel's own value plus the weighted gaps to the others: a product less.
"""

import operator
from typing import Any

from amaranth.hdl import Cat, ClockSignal, Const, EnableInserter, Instance, Module, Signal, Value, signed, unsigned
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.pipeline import saturate
from flimfpga.firmware.gateware.pooling import weights as weighing
from flimfpga.firmware.gateware.pooling.ends import SHARE
from flimfpga.firmware.gateware.pooling.functions import GUIDE, PIXEL, PassRegisters, guide, log_of, normalised
from flimfpga.firmware.gateware.pooling.rows import ORDER, Rows
from flimfpga.firmware.gateware.pooling.timeline import PERIOD, Multiplier, Timeline, Wire, every
from flimfpga.firmware.gateware.pooling.weights import POWER_FRAC, SERIAL
from flimfpga.firmware.gateware.ports import LOAD
from flimfpga.firmware.interface.pooling import Numbers
from flimfpga.pooling.settings import GUIDE_BITS, LOG_FRAC, SPACINGS, WEIGHT_FRAC, Choice, Guide

# The passes are instances of one Verilog module, which synthesis and Verilator then work through once.
BLENDER = "flim_blender"
_SUM = signed(32)
_HALF = 1 << WEIGHT_FRAC - 1


def _mix_shares(t: Timeline, own: Wire, taps: list[Wire], steady: list[Wire]) -> Wire:
    """A multiplier for each tap, each a cycle behind the last, as a chain of DSP slices adds."""
    negated = t.step(operator.neg, own)
    total = own.map(lambda x: Cat(Const(_HALF, WEIGHT_FRAC), x).as_signed())
    for tap, weight in zip(taps, steady, strict=True):
        gap = t.step(operator.add, t.at(tap, tap.time + 1), negated, shape=signed(SHARE.width + 1))
        total = t.step(operator.add, t.step(operator.mul, gap, weight), total, shape=_SUM)
    return total.map(lambda x: x[WEIGHT_FRAC:][: SHARE.width].as_signed())


def _moved(t: Timeline, own: Wire, gaps: Wire) -> Wire:
    """A guide's mean, from the sum of its weighted gaps without all but one of its fractional bits."""
    return t.step(lambda x, gap: (Cat(1, x).as_signed() + gap).shift_right(1), own, gaps, shape=GUIDE)


def _halves(sums: Wire) -> Wire:
    return sums.map(lambda x: x[WEIGHT_FRAC - 1 :][: GUIDE_BITS + 1].as_signed())


def _mix_guides(t: Timeline, own: Wire, taps: list[Wire], gaps: list[Wire], weights: Wire) -> tuple[list[Wire], Wire]:
    """The mean of each guide, and that of the weights themselves, which is the sum of their squares."""
    count = len(SERIAL)
    products = [
        t.step(operator.mul, gap, t.at(t.take(weights, 2 * side, count), weights.time + 3))
        for side, gap in enumerate(gaps)
    ]
    sums = _halves(t.accumulate(t.step(operator.add, *products), _SUM, ways=count))
    means = [_moved(t, guide(own, which), t.take(sums, PERIOD - count + which)) for which in SERIAL]

    memory = guide(own, Guide.MEMORY)
    memory_gaps = t.step(operator.sub, t.pick([guide(tap, Guide.MEMORY) for tap in taps], each=2), memory)
    given = t.take(t.accumulate(weights, unsigned(WEIGHT_FRAC + 1), ways=2), PERIOD - 1)
    kept = t.step(lambda x: (1 << WEIGHT_FRAC) - x, given, shape=unsigned(WEIGHT_FRAC + 1))
    in_turn = t.choose(every(2, 0), memory_gaps, t.step(operator.sub, weights, kept))
    both = t.accumulate(t.step(operator.mul, in_turn, weights), _SUM, ways=2)
    means.append(_moved(t, memory, t.take(_halves(both), PERIOD - 2)))
    squares = t.take(both.map(lambda x: x.shift_right(WEIGHT_FRAC)), PERIOD - 1)
    return means, t.step(operator.add, kept, squares, shape=unsigned(WEIGHT_FRAC + 1))


def _blend(t: Timeline, parameters: PassRegisters, own: Wire, taps: list[Wire]) -> tuple[Wire, Wire]:
    """The weights of the taps, and the pixel that they make."""
    multiply, seen = Multiplier(t), weighing.compare(t, parameters, own, taps)
    chosen = weighing.choices(t, parameters, own, seen)
    weights = weighing.weights(t, parameters, multiply, own, seen, chosen)
    guides, squares = _mix_guides(t, own, taps, seen.gaps, weights)

    evenness = t.step(lambda x: (WEIGHT_FRAC << LOG_FRAC) - x, log_of(*normalised(t, squares)))
    novelty = multiply(evenness, Wire(parameters.number(Numbers.NOVELTY, POWER_FRAC), evenness.time, steady=True))
    gained = t.take(novelty.map(lambda x: x[POWER_FRAC:][:GUIDE_BITS].as_signed()), 0)
    for which, added in (Guide.PHOTONS, gained), (Guide.MEMORY, t.take(chosen, Choice.MEMORY)):
        guides[which] = t.step(lambda x: saturate(x, GUIDE_BITS), t.step(operator.add, guides[which], added))
    return weights, t.step(Cat, *guides, own.map(lambda x: Cat(x.tag, x.usable, x.real)))


class Blender(wiring.Component):
    """The arithmetic of any pass. `own` and `taps` come at time 0, and the other ports at their `times`."""

    def __init__(self) -> None:
        controls = {"enable": 1, "element": range(PERIOD), "load": LOAD, "section": range(len(SPACINGS))}
        pixels = {"own": PIXEL, "taps": data.ArrayLayout(PIXEL, len(ORDER))}
        shares = {"own_shares": SHARE, "tap_shares": data.ArrayLayout(SHARE, len(ORDER))}
        inputs = {name: In(shape) for name, shape in (controls | pixels | shares).items()}
        super().__init__(inputs | {"pixel": Out(PIXEL), "shares": Out(SHARE)})

        self._module = m = Module()
        t = Timeline(m, self.element)
        own, *taps = (Wire(value, 0, steady=True) for value in (self.own, *self.taps))
        weights, pixel = _blend(t, PassRegisters(t, self.load, self.section), own, taps)
        steady = [t.take(weights, 2 * tap) for tap in range(len(taps))]
        # A weight meets its tap two cycles after the tap has come.
        time = max(weight.time - tap - 2 for tap, weight in enumerate(steady)) | 1
        tap_shares = [Wire(value, time + tap) for tap, value in enumerate(self.tap_shares)]
        mixed = _mix_shares(t, Wire(self.own_shares, time), tap_shares, steady)
        m.d.comb += [self.pixel.eq(pixel.value), self.shares.eq(mixed.value)]
        self.times = {"own_shares": time, "pixel": pixel.time, "shares": mixed.time}

    def elaborate(self, platform: object) -> Any:
        return EnableInserter(self.enable)(self._module)


def one_pass(t: Timeline, rows: Rows, shares: Wire, times: dict[str, int], **controls: Any) -> tuple[Wire, Wire]:
    """Add an instance of the Verilog module `BLENDER`, and return its shares and its pixel."""
    start = rows.own.time
    own_shares, tap_shares = rows.shares(shares, start + times["own_shares"])
    inputs = controls | {"own": rows.own.value, "taps": Cat(tap.value for tap in rows.taps)}
    inputs |= {"own_shares": own_shares.value, "tap_shares": Cat(tap.value for tap in tap_shares)}
    inputs |= {"clk": ClockSignal(), "rst": Const(0)}
    mixed, pixel = Signal(SHARE), Signal(PIXEL)
    ports = {f"i_{name}": Value.cast(value) for name, value in inputs.items()}
    t.m.submodules.blender = Instance(BLENDER, o_shares=mixed, o_pixel=pixel.as_value(), **ports)
    return Wire(mixed, start + times["shares"]), Wire(pixel, start + times["pixel"], steady=True)
