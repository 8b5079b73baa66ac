"""The result stream: 32-bit little-endian words.

A frame is a record for each pixel, then a tally if it came from the sensor input, then a trailer, then TLAST.
"""

import zlib
from dataclasses import dataclass
from enum import IntFlag

import numpy as np

from flimfpga.common.errors import FlimError
from flimfpga.common.threads import in_parallel
from flimfpga.firmware.interface.design import VERSION
from flimfpga.fixed.pixels import Output, Results

_CHUNK = 32_768
MAGIC = 0xF100 | VERSION
RECORD = np.dtype(
    [
        ("codes", "<i2", len(Output)),
        ("flags", "<u2"),
        ("pooled", "<i2"),
        ("blur", "<i2"),
        ("unused", "<u2"),
        ("total", "<i4"),
    ]
)
TALLY = np.dtype([("dropped_photons", "<u4"), ("frames", "<u4")])  # and then a `SUM` for each word of a pixel
SUM = np.dtype("<u8")
# The checksum is zlib's CRC-32 of every byte of the frame before it.
TRAILER = np.dtype(
    [("magic", "<u2"), ("faults", "<u2"), ("label", "<u4"), ("number", "<u4"), ("pixels", "<u4"), ("checksum", "<u4")]
)


class Fault(IntFlag):
    """Why the board disowns a frame that it had begun to send."""

    CUT_SHORT = 1  # TLAST came in the middle of a pixel
    MEMORY = 2  # the memory answered a read or a write with an error


class FrameError(FlimError):
    """A result frame that is damaged, or that the board has disowned. None of its pixels may be used."""


@dataclass(frozen=True, eq=False)
class Tally:
    """What the sensor input counted.

    Attributes:
        dropped_photons: Those of the newest frame that are in no pixel, because the memory fell behind.
        frames: How many the running sum has so far; 1 for a camera.
        sums: uint64 (words,): each gate or window, summed over all pixels, as the front end was given it.
    """

    dropped_photons: int
    frames: int
    sums: np.ndarray


@dataclass(frozen=True)
class ResultFrame:
    """`number` counts from 0 at each start. It counts dropped frames too, so a gap shows them."""

    results: Results
    number: int
    label: int
    tally: Tally | None = None


def frame_bytes(pixels: int, sensor_words: int = 0) -> int:
    """With `sensor_words` a pixel, of a frame from the sensor input."""
    tally = TALLY.itemsize + sensor_words * SUM.itemsize if sensor_words else 0
    return pixels * RECORD.itemsize + tally + TRAILER.itemsize


def _copy_out(records: np.ndarray) -> Results:
    """Each field's own array, filled in chunks so that a large frame is read from memory once."""
    count = len(records)
    results = Results.empty(count)
    # Copying each pixel's codes as one opaque item is several times faster than as ten numbers.
    opaque = f"V{RECORD['codes'].itemsize}"

    def copy(part: slice) -> None:
        results.codes[part].view(opaque)[:] = records["codes"][part].view(opaque)
        for name in "total", "flags", "pooled", "blur":
            getattr(results, name)[part] = records[name][part]

    in_parallel(copy, count, _CHUNK)
    return results


def unpack_frame(data: bytes | bytearray | memoryview | np.ndarray, sensor_words: int = 0) -> ResultFrame:
    """Check and decode the bytes of one frame. The results are copies, so `data` can be used again."""
    raw = np.frombuffer(data, np.uint8)
    pixels, rest = divmod(len(raw) - frame_bytes(0, sensor_words), RECORD.itemsize)
    if pixels < 0 or rest:
        raise FrameError(f"{len(raw)} bytes are not a whole result frame")
    trailer = raw[-TRAILER.itemsize :].view(TRAILER)[0]
    if (trailer["magic"], trailer["pixels"], trailer["checksum"]) != (MAGIC, pixels, zlib.crc32(raw[:-4].data)):
        raise FrameError(f"a result frame of {pixels} pixels does not match its trailer and checksum")
    if faults := Fault(int(trailer["faults"])):
        raise FrameError(f"the board disowned frame {trailer['number']}: {faults.name}")
    records, opening, sums = np.split(
        raw[: -TRAILER.itemsize], pixels * RECORD.itemsize + np.array([0, TALLY.itemsize])
    )
    tally = None
    if sensor_words:
        dropped, frames = opening.view(TALLY)[0].tolist()
        tally = Tally(dropped, frames, sums.view(SUM).copy())
    return ResultFrame(_copy_out(records.view(RECORD)), int(trailer["number"]), int(trailer["label"]), tally)


def pack_frame(frame: ResultFrame) -> bytes:
    """The bytes that the board sends for `frame`."""
    records = np.zeros(len(frame.results), RECORD)
    for name, values in vars(frame.results).items():
        records[name] = values
    trailer = np.array([(MAGIC, 0, frame.label, frame.number, len(records), 0)], TRAILER)
    body = records.tobytes()
    if tally := frame.tally:
        body += np.array([(tally.dropped_photons, tally.frames)], TALLY).tobytes() + tally.sums.astype(SUM).tobytes()
    body += trailer.tobytes()[:-4]
    return body + zlib.crc32(body).to_bytes(4, "little")
