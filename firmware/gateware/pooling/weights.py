"""`reference.weigh`: how much a pixel takes of each neighbour.

The taps go by in pairs of opposites, four cycles a pair, which is one for each guide but the memory. Series that have
one value a tap hold it for two cycles.
"""

import operator
from typing import NamedTuple

from amaranth.hdl import Cat, Mux, Signal, Value, signed, unsigned

from flimfpga.firmware.gateware.pipeline import saturate
from flimfpga.firmware.gateware.pooling.functions import (
    PassRegisters,
    at_most,
    exp2,
    guide,
    log_of,
    normalised,
    reciprocal,
)
from flimfpga.firmware.gateware.pooling.rows import ORDER
from flimfpga.firmware.gateware.pooling.timeline import PERIOD, Multiplier, Timeline, Wire, every
from flimfpga.firmware.interface.pooling import CHOICE_BIASES, CHOICE_WEIGHTS, HIDDEN_BIASES, HIDDEN_WEIGHTS, Numbers
from flimfpga.pooling.settings import (
    CHOICE_BITS,
    GAIN_FRAC,
    GUIDE_BITS,
    LAYER_FRAC,
    LOG_FRAC,
    RAW_FRAC,
    SHAPE_FRAC,
    TERMS,
    WEIGHT_FRAC,
    Choice,
    Guide,
)

SERIAL = range(Guide.MEMORY)  # the guides that go by in turn
POWER_FRAC = 15
_SUM = signed(32)
_LOG = signed(16)
_PAIR = len(SERIAL)


class TapComparison(NamedTuple):
    """The taps against the own pixel. `gaps` and `sizes` have a series for each side of the pairs.

    Attributes:
        allowed: One a tap.
        gaps: The guides less the pixel's own, or 0 where not allowed.
        sizes: The first three terms, then the tap's photons.
        bends: The other four terms, which a pair shares.
    """

    allowed: Wire
    gaps: list[Wire]
    sizes: list[Wire]
    bends: Wire


def _allowed(t: Timeline, own: Wire, taps: list[Wire], reach: Value) -> Wire:
    usable = t.pick([tap.map(lambda x: x.usable) for tap in taps], each=2)
    tags = t.pick([tap.map(lambda x: x.tag) for tap in taps], each=2)
    distance = t.step(abs, t.step(operator.sub, tags, own.map(lambda x: x.tag)))
    return t.step(lambda x, a, b: (x <= reach) & a & b, distance, usable, own.map(lambda x: x.usable))


def compare(t: Timeline, parameters: PassRegisters, own: Wire, taps: list[Wire]) -> TapComparison:
    allowed = _allowed(t, own, taps, parameters.number(Numbers.TAG_REACH, 8))
    centre, gaps, sizes = t.pick([guide(own, which) for which in SERIAL]), [], []
    for side in range(2):
        theirs = t.pick([guide(tap, which) for tap in taps[side::2] for which in SERIAL])
        gap = t.step(operator.sub, theirs, centre)
        gaps.append(t.step(lambda x, taken: Mux(taken, x, 0), gap, t.take(allowed, 2 * side, _PAIR)))
        size = t.step(abs, gaps[-1], shape=unsigned(GUIDE_BITS))
        sizes.append(t.choose(every(_PAIR, Guide.PHOTONS), theirs, size))
    sums, differences = t.step(operator.add, *gaps), t.step(operator.sub, *gaps)
    pairs = t.choose(every(_PAIR, Guide.LIGHT, Guide.FIRST), sums, differences.from_element(-2))
    return TapComparison(allowed, gaps, sizes, t.step(lambda x: abs(x) >> 1, pairs, shape=unsigned(GUIDE_BITS)))


def _observations(t: Timeline, own: Wire, seen: TapComparison) -> list[Wire]:
    """The perceptron's inputs."""
    last_pair, shape = PERIOD - _PAIR, unsigned(GUIDE_BITS + 3)
    plain = t.accumulate(t.step(operator.add, *seen.sizes, shape=unsigned(GUIDE_BITS + 1)), shape, ways=_PAIR)
    bent = t.accumulate(seen.bends.map(lambda x: x.shift_left(1)), shape, ways=_PAIR)
    sums = t.choose(range(Guide.PHOTONS), plain.from_element(last_pair), bent.from_element(last_pair - Guide.PHOTONS))
    logs = log_of(*normalised(t, t.step(lambda x: at_most(x, _LOG.width - 1), sums)))
    count = t.take(t.accumulate(seen.allowed, unsigned(4), ways=2), PERIOD - 1)
    known = [guide(own, which) for which in (Guide.LIGHT, Guide.FIRST, Guide.PHOTONS, Guide.MEMORY)]
    return [*(t.take(logs, term) for term in range(TERMS)), *known, count.map(lambda x: x.shift_left(LOG_FRAC))]


def choices(t: Timeline, parameters: PassRegisters, own: Wire, seen: TapComparison) -> Wire:
    """The series of the perceptron's outputs. A multiplier has two inputs of the first layer, or two outputs."""
    inputs = _observations(t, own, seen)
    start = max(wire.time - index // 2 for index, wire in enumerate(inputs))
    total = parameters.table(HIDDEN_BIASES, start + 2).map(lambda x: x.shift_left(LAYER_FRAC))
    for turn, table in enumerate(HIDDEN_WEIGHTS):
        both = t.pick(inputs[2 * turn : 2 * turn + 2], time=start + turn)
        total = t.step(operator.add, t.step(operator.mul, both, parameters.table(table, both.time)), total, shape=_SUM)
    total = t.step(operator.add, total, total.from_element(1), shape=_SUM)
    hidden = t.take(t.step(lambda x: at_most(x.shift_right(LAYER_FRAC), GUIDE_BITS - 1), total), 0, 2)

    # Each multiplier runs two cycles behind the last, so the outputs are ready one after another.
    sums = []
    for turn, table in enumerate(CHOICE_WEIGHTS):
        units = t.at(hidden, hidden.time + 2 * turn)
        products = t.step(operator.mul, units, parameters.table(table, units.time))
        finished = t.accumulate(products, _SUM, ways=2).from_element(PERIOD - 2 - 2 * turn)
        sums.append(finished.map(lambda x: x.shift_right(LAYER_FRAC)))
    outputs = t.pick(sums, each=2)
    biased = t.step(operator.add, outputs, parameters.table(CHOICE_BIASES, outputs.time))
    return t.step(lambda x: saturate(x, CHOICE_BITS), biased)


def _logs(
    t: Timeline, parameters: PassRegisters, multiply: Multiplier, own: Wire, seen: TapComparison, chosen: Wire
) -> Wire:
    """Each tap's log weight as an even element, and the own pixel's as element 1. The rest weigh nothing."""
    photons = guide(own, Guide.PHOTONS)
    all_gains = exp2(t, t.step(lambda x, y: x + y.shift_right(1), chosen, photons))
    gains = [t.take(all_gains, term) for term in range(TERMS)]
    power = parameters.number(Numbers.TRUST, POWER_FRAC)
    factors = t.pick([*gains[: Guide.PHOTONS], Wire(power, gains[Guide.SECOND].time, steady=True)])
    # A side's sum of three terms is followed by the product with its photons alone.
    first, second = (
        t.accumulate(t.step(operator.mul, factors, size), _SUM, restarts=every(_PAIR, 0, Guide.PHOTONS))
        for size in seen.sizes
    )
    sides = t.choose(every(_PAIR, 0, 1), first.from_element(2), second)
    bends = t.accumulate(
        t.step(operator.mul, t.pick(gains[Guide.PHOTONS :]), seen.bends), _SUM, restarts=every(_PAIR, 0)
    )
    total = t.step(operator.add, sides, t.take(bends, _PAIR - 1, _PAIR), shape=_SUM)
    mismatch = t.step(lambda x: at_most(x.shift_right(GAIN_FRAC + SHAPE_FRAC - LOG_FRAC), GUIDE_BITS - 1), total)
    excess = t.step(lambda x: Mux(x < 0, 0, x), t.step(operator.sub, mismatch, t.take(chosen, Choice.SLACK)))

    welcome, diagonal = t.take(chosen, Choice.WELCOME), parameters.number(Numbers.DIAGONAL, signed(12))
    slanted = [element for element in range(PERIOD) if all(ORDER[element // 2])]
    bonus = t.choose(slanted, t.step(lambda x: x + diagonal, welcome), welcome)
    trusted = sides.from_element(1).map(lambda x: x.shift_right(POWER_FRAC)[: _LOG.width].as_signed())
    logs = t.step(operator.sub, t.step(operator.add, trusted, bonus, shape=_LOG), excess, shape=_LOG)
    is_tap = Wire(t.when(logs.time, every(2, 0)), logs.time)
    logs = t.step(lambda x, *taken: Mux(Cat(taken).all(), x, -(1 << _LOG.width - 1)), logs, seen.allowed, is_tap)
    own_log = multiply(photons, Wire(power, photons.time, steady=True))
    return t.choose([1], t.take(own_log.map(lambda x: x.shift_right(POWER_FRAC)[: _LOG.width].as_signed()), 0), logs)


def weights(
    t: Timeline, parameters: PassRegisters, multiply: Multiplier, own: Wire, seen: TapComparison, chosen: Wire
) -> Wire:
    """One a tap."""
    logs, highest = _logs(t, parameters, multiply, own, seen, chosen), Signal(_LOG, reset_less=True)
    with t.m.If(t.when(logs.time, [0]) | (logs.value > highest)):
        t.m.d.sync += highest.eq(logs.value)
    level = t.step(lambda x: x - (RAW_FRAC << LOG_FRAC), t.take(Wire(highest, logs.time + 1), PERIOD - 1))
    raw = exp2(t, t.step(operator.sub, logs, level)).map(lambda x: x[: RAW_FRAC + 1])
    total = t.take(t.accumulate(raw, unsigned(RAW_FRAC + 4)), PERIOD - 1)
    products = multiply(raw, reciprocal(t, WEIGHT_FRAC + RAW_FRAC, total), every(2, 0))
    return t.take(products.map(lambda x: x[RAW_FRAC:][: WEIGHT_FRAC + 1]), 0, 2)
