"""The part of the kernel that is `FrontEnd.normalise`, for one block of pixels with a row for each window."""

from typing import Any, NamedTuple

import numpy as np

from flimfpga.common.simd import BLOCK, HALF_BITS, Pointer, Value, join, loop
from flimfpga.fixed.front_end import (
    DECAY,
    HEADROOM_BITS,
    MANTISSA_BITS,
    RECIPROCAL_FRAC,
    VERSION_1_SHARE_BITS,
    FrontEnd,
)
from flimfpga.fixed.pixels import OCTAVE_BITS


class Settings(NamedTuple):
    """A `FrontEnd` in types that Numba takes. `floor` has an even length."""

    exposure: np.ndarray
    floor: np.ndarray
    reciprocal: np.ndarray
    windows: int
    extra_shift: int
    clip_level: int
    least_light: int
    brightness_offset: int
    least_brightness: int
    most_brightness: int
    shortest_tau: int
    longest_tau: int

    @classmethod
    def of(cls, front_end: FrontEnd) -> "Settings":
        shift = VERSION_1_SHARE_BITS - front_end.share_bits
        alone, pooled = (
            (front_end.min_total, front_end.brightness_offset),
            (front_end.min_pooled, front_end.pooled_offset),
        )
        scalars = front_end.count, shift, front_end.clip_level, *(alone if front_end.pooling is None else pooled)
        return cls(
            front_end.exposure.astype(np.int32),
            np.append(front_end.floor, np.zeros(front_end.count % 2)).astype(np.int32),
            front_end.reciprocal.astype(np.uint16),
            *map(int, (*scalars, *front_end.brightness_limits, *front_end.tau_limits)),
        )


def share_out(settings: Any, signal: Pointer, totals: Value, decay: Pointer, spare: Pointer) -> Value:
    """Fill `decay`, two windows a row, and return the log of the totals. With an odd count, `signal` has a row more."""
    divisor = totals.at_least(1 << MANTISSA_BITS)
    exponent = divisor.top_bit() - MANTISSA_BITS
    mantissa = (divisor >> exponent) - (1 << MANTISSA_BITS)
    spare.store(mantissa)
    for pixel in range(BLOCK):
        spare[pixel] = settings.reciprocal[spare[pixel]]
    reciprocal = spare.load()

    # Shifting one place too few, adding 1 and halving rounds as adding half of the divisor first does.
    shift = exponent + (settings.extra_shift - (HEADROOM_BITS + 1))
    down = shift.at_least(0)
    up = down - shift

    def share(window: Value) -> Value:
        doubled = ((signal + window * BLOCK).load() >> down).clip(2 * DECAY.low, 2 * DECAY.high) << up
        scaled = ((doubled + 1) >> 1).clip(DECAY.low, DECAY.high)
        product = (scaled * reciprocal + (1 << (RECIPROCAL_FRAC - 1))) >> RECIPROCAL_FRAC
        return (product - settings.floor[window]).clip(DECAY.low, DECAY.high)

    with loop((settings.windows + 1) >> 1) as pair:
        (decay + pair * BLOCK).store(join(share(pair * 2), share(pair * 2 + 1) << HALF_BITS))
    return (exponent << OCTAVE_BITS) + (mantissa >> (MANTISSA_BITS - OCTAVE_BITS))
