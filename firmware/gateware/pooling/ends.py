"""`reference.enter` and `reference.leave`: from a pixel's windows to its shares and guides, and back."""

import operator

from amaranth.hdl import Cat, Const, Mux, signed, unsigned

from flimfpga.firmware.gateware.pipeline import saturate
from flimfpga.firmware.gateware.pooling.functions import PassRegisters, at_most, guide, log_of, normalised, reciprocal
from flimfpga.firmware.gateware.pooling.timeline import PERIOD, Timeline, Wire
from flimfpga.firmware.interface.pooling import Numbers
from flimfpga.pooling.settings import (
    GUIDE_BITS,
    LOG_FRAC,
    PROJECTION_FRAC,
    RESULT_FRAC,
    SHAPE_FRAC,
    SHARE_FRAC,
    Guide,
)

SHARE = signed(16)
_TOTAL = unsigned(31)
_MANTISSA_BITS = 15
_RECIPROCAL_FRAC = 29


def enter(t: Timeline, parameters: PassRegisters, windows: Wire, own_total: Wire) -> tuple[Wire, Wire]:
    """The series of shares, and all the guides as one steady value."""
    least, lift, dark = (
        parameters.number(n, _TOTAL) for n in (Numbers.LEAST_TOTAL, Numbers.LIGHT_LIFT, Numbers.DARK_TOTAL)
    )
    total = t.step(lambda x: Mux(x < least, least, x), own_total, shape=_TOTAL)
    extras = t.pick([Wire(extra, total.time, steady=True) for extra in (Const(0), lift, dark, Const(0))])
    tops, numbers = normalised(t, t.step(operator.add, total, extras))
    top, mantissa = t.take(tops, 0), t.take(numbers.map(lambda x: x[-_MANTISSA_BITS:]), 0)
    factor = reciprocal(t, _RECIPROCAL_FRAC, mantissa)

    windows = t.at(windows, max(windows.time, top.time))
    lowest = t.step(operator.neg, total)
    above, below = t.step(operator.gt, windows, total), t.step(operator.lt, windows, lowest)
    clipped = t.step(
        lambda x, a, b, high, low: Mux(a, high, Mux(b, low, x)), windows, above, below, total, lowest, shape=signed(32)
    )
    coarse = t.step(
        lambda x, n: x.shift_left(_MANTISSA_BITS) >> Cat(Const(0, 2), n[2:]), clipped, top, shape=signed(21)
    )
    doubled = t.step(lambda x, n: x >> n[:2], coarse, top, shape=signed(18))
    scaled = t.step(lambda x: (x + 1).shift_right(1), doubled, shape=signed(17))
    dropped = _RECIPROCAL_FRAC - SHARE_FRAC
    rounded = t.step(lambda x: x + (1 << dropped - 1), t.step(operator.mul, scaled, factor))
    shares = t.step(lambda x: saturate(x.shift_right(dropped), SHARE.width), rounded)

    shapes = []
    for number in range(2):
        products = t.step(operator.mul, shares, parameters.table(number, shares.time))
        projected = t.take(t.accumulate(products, signed(32)), PERIOD - 1)
        shapes.append(projected.map(lambda x: x.shift_right(SHARE_FRAC + PROJECTION_FRAC - SHAPE_FRAC)))
    plain, lifted, noisy = (t.take(log_of(tops, numbers), element) for element in range(3))
    log_count = parameters.number(Numbers.LOG_COUNT, 13)
    light = t.step(lambda x: x - log_count, lifted)
    photons = t.step(operator.sub, t.step(lambda x: x.shift_left(1) - log_count, plain), noisy)
    guides = t.step(
        lambda *xs: Cat(*(saturate(x, GUIDE_BITS) for x in xs), Const(0, GUIDE_BITS)), light, *shapes, photons
    )
    return shares, guides


def leave(t: Timeline, shares: Wire, pixel: Wire) -> tuple[Wire, Wire, Wire]:
    """The sum of the shares, the photons and the blur, all steady."""
    total = t.take(t.accumulate(shares, signed(SHARE.width + 4)), PERIOD - 1)
    lit = log_of(*normalised(t, t.step(lambda x: at_most(x.shift_right(1), SHARE.width - 1), total)))
    effective, whole = guide(pixel, Guide.PHOTONS), 2 * (SHARE_FRAC - 1) << LOG_FRAC
    photons = t.step(lambda x, y: x + y.shift_left(1), t.step(lambda x: x - whole, effective), lit)
    blur = t.step(lambda x, y: x - y.shift_right(1), guide(pixel, Guide.MEMORY), effective)
    photons, blur = (wire.map(lambda x: x.shift_right(LOG_FRAC - RESULT_FRAC)) for wire in (photons, blur))
    return total, photons, blur
