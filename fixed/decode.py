"""From an engine's integers to lifetimes."""

import functools
from typing import NamedTuple

import numpy as np

from flimfpga.common import threads
from flimfpga.common.compiled import BORROWS, kernel, prefetch
from flimfpga.common.errors import InputError
from flimfpga.common.threads import claim, on_every_core
from flimfpga.fixed import pixels
from flimfpga.fixed.pixels import ABSENT, DARK_FRAC, OCTAVE_BITS, RESULT, SIGMA_UNIT, Output, Results

_BLOCK = 512  # pixels, whose rows stay in the first cache from the look-ups to the arithmetic
_LOW, _HIGH, _STEP = RESULT.low, RESULT.high, np.float32(RESULT.step)
_OUTPUTS = len(Output)
_IN_LINE = 32  # codes in a line of the cache
_OCTAVES = 32 << OCTAVE_BITS  # Either side of 1, which is more than any count or error needs.
_NAN, _ONE, _SIGMA_UNIT = np.float32(np.nan), np.float32(1), np.float32(SIGMA_UNIT)
_WIDEST_FRACTION_SIGMA = np.float32(0.5)  # of any quantity between 0 and 1


class Decoded(NamedTuple):
    """float32 arrays of shape (pixels,), with NaN wherever a pixel has a flag or the model lacks the output.

    The sigmas include the blur of pooling. `photons` are the Poisson counts behind each value, flagged or not.
    """

    tau_amp_ns: np.ndarray
    tau_int_ns: np.ndarray
    tau1_ns: np.ndarray
    tau2_ns: np.ndarray
    fraction: np.ndarray
    tau_amp_sigma_ns: np.ndarray
    tau1_sigma_ns: np.ndarray
    tau2_sigma_ns: np.ndarray
    fraction_sigma: np.ndarray
    photons: np.ndarray


_AMP, _INT, _TAU1, _TAU2, _FRACTION, _AMP_SIGMA, _TAU1_SIGMA, _TAU2_SIGMA, _FRACTION_SIGMA, _PHOTONS = range(10)
# The row of `Decoded` and the output of each value that comes as a logarithm.
_LOGS = np.array(
    [
        *((row, row) for row in (_AMP, _INT, _TAU1, _TAU2)),
        (_AMP_SIGMA, Output.LOG_SIGMA),
        (_TAU1_SIGMA, Output.LOG_SIGMA_TAU1),
        (_TAU2_SIGMA, Output.LOG_SIGMA_TAU2),
        (_FRACTION_SIGMA, Output.LOG_SIGMA_FRACTION),
    ],
    np.uint64,
)


@functools.cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """What the network's logarithms stand for, and pooling's. `ABSENT` reads the first entry of each."""
    exponentials = np.exp(np.arange(_LOW - 1, _HIGH + 1) * RESULT.step).astype(np.float32)
    powers = np.exp2(np.arange(-_OCTAVES, _OCTAVES + 1) / (1 << OCTAVE_BITS)).astype(np.float32)
    exponentials[0], powers[0] = np.nan, 0
    return exponentials, powers


@kernel(error_model="numpy", **BORROWS)
def _add_blur(blur: np.ndarray, out: tuple, start: int) -> None:
    """To the sigmas, while those of the lifetimes are still relative."""
    amp, short, long, doubt = out[_AMP][start:], out[_TAU1][start:], out[_TAU2][start:], out[_FRACTION_SIGMA][start:]
    for pixel in range(len(blur)):
        # The change of the fraction that alone would blur tau_amp as much.
        moved = min(blur[pixel] * amp[pixel] / max(abs(long[pixel] - short[pixel]), _STEP), _WIDEST_FRACTION_SIGMA)
        doubt[pixel] = np.sqrt(doubt[pixel] * doubt[pixel] + moved * moved)
    for of_sigma in range(_AMP_SIGMA, _FRACTION_SIGMA):
        doubt = out[of_sigma][start:]
        for pixel in range(len(blur)):
            doubt[pixel] = np.sqrt(doubt[pixel] * doubt[pixel] + blur[pixel] * blur[pixel])


@kernel(pixels, error_model="numpy", **BORROWS)
def _decode_some(
    results: tuple, tables: tuple, per_total: np.float32, out: tuple, room: tuple, first: int, last: int
) -> None:
    (codes, total, flags, pooled, blur_codes), (exponentials, powers), (places, work) = results, tables, room
    keep, blur, zero = work[0], work[1], np.float32(0)
    for start in range(first, last, _BLOCK):
        count, some = min(_BLOCK, last - start), codes[start * _OUTPUTS :]
        for k in range(count * _OUTPUTS):
            places[k] = np.int16(min(max(some[k], np.int16(_LOW - 1)), np.int16(_HIGH)) - np.int16(_LOW - 1))
        faults, light, taken_in, blurs = flags[start:], total[start:], pooled[start:], blur_codes[start:]
        for pixel in range(count):
            keep[pixel] = _NAN if faults[pixel] else _ONE
        for k in range(len(_LOGS)):
            row, own = out[_LOGS[k, 0]][start:], places[_LOGS[k, 1] :]
            for ahead in range(k * _IN_LINE, count * _OUTPUTS, len(_LOGS) * _IN_LINE):
                prefetch(some, count * _OUTPUTS + ahead)  # type: ignore[call-arg]
            for pixel in range(count):
                row[pixel] = keep[pixel] * exponentials[own[np.uint64(pixel * _OUTPUTS)]]
        fraction, photons, any_pooled = out[_FRACTION][start:], out[_PHOTONS][start:], False
        for pixel in range(count):
            fraction[pixel] = some[pixel * _OUTPUTS + _FRACTION]
        for pixel in range(count):
            fraction[pixel] = keep[pixel] * min(max(fraction[pixel] * _STEP, zero), _ONE)
            photons[pixel] = np.float32(max(light[pixel], np.int32(0))) * per_total
        for pixel in range(count):
            any_pooled |= (taken_in[pixel] != ABSENT) | (blurs[pixel] != ABSENT)
        for of_sigma in range(_AMP_SIGMA, _FRACTION_SIGMA + 1):
            doubt = out[of_sigma][start:]
            for pixel in range(count):
                doubt[pixel] *= _SIGMA_UNIT
        if any_pooled:
            for pixel in range(count):
                blur[pixel] = powers[np.uint64(min(max(blurs[pixel], -_OCTAVES), _OCTAVES) + _OCTAVES)]
                keep[pixel] = powers[np.uint64(min(max(taken_in[pixel], -_OCTAVES), _OCTAVES) + _OCTAVES)]
            for pixel in range(count):
                alone, together = photons[pixel], keep[pixel]
                photons[pixel] = alone if taken_in[pixel] == ABSENT else together
            _add_blur(blur[:count], out, start)
        for of_sigma, of_tau in (_AMP_SIGMA, _AMP), (_TAU1_SIGMA, _TAU1), (_TAU2_SIGMA, _TAU2):
            doubt, lifetime = out[of_sigma][start:], out[of_tau][start:]
            for pixel in range(count):
                doubt[pixel] *= lifetime[pixel]


@kernel(pixels, threads)
def _decode(results: tuple, tables: tuple, per_total: np.float32, out: tuple, cursor: np.ndarray) -> None:
    room = np.empty(_BLOCK * _OUTPUTS, np.uint16), np.empty((2, _BLOCK), np.float32)
    start, stop = claim(cursor, len(out[0]))
    while start < stop:
        _decode_some(results, tables, per_total, out, room, start, stop)
        start, stop = claim(cursor, len(out[0]))


def decode(results: Results, out: np.ndarray | None = None, *, count_total: float = 1 << DARK_FRAC) -> Decoded:
    """The maps that `results` stand for.

    Args:
        out: float32 (len(Decoded), pixels), whose rows are then the maps.
        count_total: As in `FrontEnd`. It gives the photons of pixels that were not pooled.

    >>> codes = np.array([[0, 1420, -1420, 2250, 1024, 0, -99, 0, 0, 0]] * 2, np.int16)
    >>> pooled, blur = np.full(2, 640, np.int16), np.full(2, ABSENT, np.int16)
    >>> maps = decode(Results(codes, np.zeros(2, np.int32), np.array([0, 2], np.uint8), pooled, blur))
    >>> print(*(f"{values[0]:.2f}" for values in maps), maps.tau_amp_ns[1])
    1.00 2.00 0.50 3.00 0.50 0.05 0.02 0.15 0.05 1024.00 nan
    """
    count, rows = len(results), len(Decoded._fields)
    maps = np.empty((rows, count), np.float32) if out is None else out
    shapes = [values.shape for values in vars(results).values()]
    if shapes != [(count, len(Output)), *[(count,)] * 4] or maps.shape != (rows, count):
        raise InputError(f"cannot decode codes of {results.codes.shape} with {count} flags into {maps.shape}")
    given = (
        tuple(map(np.ravel, vars(results).values())),
        _tables(),
        np.float32(1 / count_total),
        tuple(maps),
    )
    on_every_core(functools.partial(_decode, *given), count)
    return Decoded(*maps)
