"""The 32-bit records of photon streams, and the two passes over them: a survey, and the filling of an image."""

from enum import IntEnum
from typing import NamedTuple

import numba
import numpy as np

from flimfpga.common.compiled import kernel


class RecordFields(IntEnum):
    """Where a record keeps its fields. Later PicoQuant cards share the HydraHarp's."""

    PICOHARP = 0
    HYDRAHARP = 1
    HYDRAHARP_1 = 2  # Each overflow has a record of its own.
    BECKER = 3
    BECKER_QC4 = 4
    BECKER_QC6 = 5

    @property
    def bins(self) -> int:
        return 2**15 if self in (RecordFields.HYDRAHARP, RecordFields.HYDRAHARP_1) else 2**12


_PICOHARP, _HYDRAHARP, _HYDRAHARP_1, _BECKER, _BECKER_QC4, _ = map(int, RecordFields)
_NO_PHOTON, _CHANNELS = -1, 128
_USUAL_MARKS = 2**20

# A mark's record, its time, the overflows' part of that time, its bits, and how many photons came before it; then
# the pixel marks from it to the next one, which are too many to list.
MARK = np.dtype([(name, "i8") for name in ("record", "tick", "base", "bits", "photons", "pixels", "first", "last")])
# A line's records, the overflows' ticks before them, when it begins and how long it lasts.
LINE = np.dtype([(name, "i8") for name in ("first", "end", "base", "begin", "ticks", "backwards")])


class StreamSurvey(NamedTuple):
    """What one pass finds.

    Attributes:
        decays: Of each channel that has photons.
        marks: Of type MARK.
        ticks: The time of the last record.
        close: Photons that followed another of their channel within the given ticks.
    """

    decays: dict[int, np.ndarray]
    marks: np.ndarray
    ticks: int
    close: int


def survey(records: np.ndarray, layout: RecordFields, pixel_mask: int, close_ticks: int) -> StreamSurvey:
    room = min(len(records), _USUAL_MARKS)
    while True:
        decays, latest = np.zeros((_CHANNELS, layout.bins), np.int64), np.full(_CHANNELS, -1 - close_ticks)
        marks, lit = np.zeros(room, MARK), np.zeros(_CHANNELS, bool)
        found, ticks, close = _survey(records, int(layout), pixel_mask, close_ticks, decays, latest, lit, marks)
        if found <= room:
            return StreamSurvey(
                {int(channel): decays[channel] for channel in np.flatnonzero(lit)}, marks[:found], ticks, close
            )
        room = found


@numba.njit(inline="always")
def _fields(word: int, layout: int) -> tuple[int, int, int, int, int]:
    """The channel or _NO_PHOTON, the time bin, the tick since the last overflow, the overflow's ticks, the marks."""
    if layout == _PICOHARP:
        channel, fine, tick = word >> 28, word >> 16 & 0xFFF, word & 0xFFFF
        if channel != 0xF:
            return channel - 1 & 0xF, fine, tick, 0, 0
        return (_NO_PHOTON, 0, tick, 0, fine) if fine else (_NO_PHOTON, 0, 0, 0x10000, 0)
    if layout <= _HYDRAHARP_1:
        channel, tick = word >> 25 & 0x3F, word & 0x3FF
        if not word >> 31:
            return channel, word >> 10 & 0x7FFF, tick, 0, 0
        if channel == 0x3F:
            return _NO_PHOTON, 0, 0, (max(tick, 1) if layout == _HYDRAHARP else 1) << 10, 0
        return _NO_PHOTON, 0, tick, 0, channel if channel < 0x10 else 0
    flags, fine, routing, tick = word >> 28, word >> 16 & 0xFFF, word >> 12 & 0xF, word & 0xFFF
    if layout == _BECKER:  # The flags are invalid, overflow, gap and mark. Its clock runs from the photon to the pulse.
        wrapped = (flags >> 2 & 1) << 12
        if flags & 1:
            return _NO_PHOTON, 0, tick, wrapped, routing
        if not flags & 8:
            return routing, 0xFFF - fine, tick, wrapped, 0
        return _NO_PHOTON, 0, 0, wrapped * (word & 0xFFFFFFF), 0
    if flags == 8:
        return _NO_PHOTON, 0, 0, 0x1000, 0
    if (flags >> 2 == 1) if layout == _BECKER_QC4 else (flags == 10):
        return _NO_PHOTON, 0, tick, 0, routing
    if layout == _BECKER_QC4:
        return (flags & 3) + 4 * routing, fine, tick, 0, 0
    return (flags & (3 if flags & 8 else 7)) + 8 * routing, fine, tick, 0, 0


@kernel()
def _survey(
    records: np.ndarray,
    layout: int,
    pixel_mask: int,
    close_ticks: int,
    decays: np.ndarray,
    latest: np.ndarray,
    lit: np.ndarray,
    marks: np.ndarray,
) -> tuple[int, int, int]:
    base = now = found = photons = close = 0
    for index in range(len(records)):
        channel, fine, tick, wrapped, bits = _fields(np.int64(records[index]), layout)  # type: ignore[arg-type]
        base += wrapped
        now = base + tick
        if channel != _NO_PHOTON:
            decays[channel, fine] += 1
            close += now - latest[channel] <= close_ticks
            latest[channel], lit[channel] = now, True
            photons += 1
            continue
        if bits & ~pixel_mask:
            if found < len(marks):
                mark = marks[found]
                mark["record"], mark["tick"], mark["base"], mark["bits"], mark["photons"] = (
                    index,
                    now,
                    base,
                    bits,
                    photons,
                )
            found += 1
        if bits & pixel_mask and 0 < found <= len(marks):
            mark = marks[found - 1]
            if not mark["pixels"]:
                mark["first"] = now
            mark["last"] = now
            mark["pixels"] += 1
    return found, now, close


@kernel(error_model="numpy")
def place(
    records: np.ndarray,
    layout: int,
    lines: np.ndarray,
    rows: np.ndarray,
    pixel_at: np.ndarray,
    bin_at: np.ndarray,
    taken: np.ndarray,
    out: np.ndarray,
    photons: np.ndarray,
) -> bool:
    """Add each line's photons to its row of `out`, (rows, X, bins), and return whether a count wrapped round.

    Args:
        rows: Of each line. With −1, its photons are only counted.
        pixel_at: The pixel of each of the equal steps into which a line is cut.
        bin_at: The bin of each recorded one, or −1.
        taken: Whether each channel is.
        photons: Gets each line's number.
    """
    steps, wraps = len(pixel_at), False
    for at in range(len(lines)):
        line, row, count = lines[at], rows[at], 0
        base, ticks, backwards = line["base"] - line["begin"], line["ticks"], line["backwards"]
        per_tick = 1 / ticks
        for index in range(np.uint64(line["first"]), np.uint64(line["end"])):
            channel, fine, tick, wrapped, _ = _fields(np.int64(records[index]), layout)  # type: ignore[arg-type]
            base += wrapped
            time = ticks - 1 - (base + tick) if backwards else base + tick
            if channel == _NO_PHOTON or not (taken[channel] and 0 <= time < ticks and bin_at[fine] >= 0):
                continue
            count += 1
            if row >= 0:  # The half makes this the exact quotient, without a division.
                x = pixel_at[min(int((float(time) * steps + 0.5) * per_tick), steps - 1)]
                out[row, x, bin_at[fine]] += 1
                wraps |= out[row, x, bin_at[fine]] == 0
        photons[at] = count
    return wraps
