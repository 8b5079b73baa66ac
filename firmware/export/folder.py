"""The files of an export. The headers are made from the register table and the frame's layout, and name neither."""

import zlib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from flimfpga.firmware.interface import frames
from flimfpga.firmware.interface.design import VERSION, Design
from flimfpga.firmware.interface.inputs.memory import Sensor
from flimfpga.firmware.interface.registers import REGISTERS, WINDOWS
from flimfpga.firmware.interface.setup import Setup, configure
from flimfpga.fixed.front_end import FrontEnd
from flimfpga.fixed.model import Model
from flimfpga.fixed.pixels import ABSENT, RESULT, Flag, Output, Pixels, Results
from flimfpga.hls.rendering import render

RECORD = "export.json"
FILES = {
    "flim_registers.h": "every register, and the layout of a result frame",
    "flim_setup.h": "the sizes and scales of this setup",
    "flim.h": "functions that load a board, pack pixels and decode frames",
    "flim.c": "their code",
    "example.c": "a program that uses them",
    "replay.c": "a pretended board, for the example",
    "Makefile": "builds and runs the example",
    "stream_writes.bin": "uint32 address and value of each register write, for pixels that the host sends",
    "stream_headers.bin": "uint16 words that go before each pixel's counts; empty if the board holds them",
    "camera_writes.bin": "the writes for the board's own camera or scanner; empty if it has none",
    "camera_memory.bin": "bytes for its external memory, from FLIM_MEMORY_ADDRESS; empty if the board holds them",
    "flags.bin": "uint8 for each pixel: flags that only calibration knows, such as for hot pixels",
    "test_counts.bin": "uint16 counts of the frame that was calibrated on, each pixel's bins in turn",
    "test_frame.bin": "the result frame that a board must send for them",
    "test_maps.bin": "float32 for each pixel: tau_amp, tau_int, tau1 and tau2 in ns, the fraction, and photons",
    RECORD: "the numbers of flim_setup.h, and the calibration's summary",
    "README.txt": "this page",
}


@dataclass(frozen=True, kw_only=True)
class Export:
    """A calibrated frame, and what becomes of it.

    Attributes:
        pixels: Their words are the camera's own.
        sensor: The board's own, if it is to be set up for one too, with the front end for its words.
        address: Where the memory for that sensor's frames begins.
        maps: (pixels, 5): the four lifetimes and the fraction, as `fit` gives them for `results`.
        flags: uint8 (pixels,) that the host adds to the board's.
        time_scale: Nanoseconds in the model's unit of time.
    """

    source: str
    design: Design
    model: Model
    front_end: FrontEnd
    pixels: Pixels
    shape: tuple[int, int]
    sensor: tuple[FrontEnd, Sensor] | None
    address: int
    results: Results
    maps: np.ndarray
    flags: np.ndarray
    time_scale: float

    def setup(self, front_end: FrontEnd, sensor: Sensor | None, label: int) -> Setup:
        where: dict[str, Any] = {"camera": sensor, "address": self.address, "label": label}
        return configure(self.design, self.model, front_end, **self.pixels.description, **where)


def write_folder(export: Export, folder: Path) -> dict[str, int | float]:
    """Write all of `FILES` but `RECORD`, and return the numbers of flim_setup.h for it."""
    # Frames from a board that still holds another calibration then fail the check of their label.
    label = zlib.crc32(export.setup(export.front_end, None, 0).writes.tobytes() + export.pixels.dark.tobytes())
    stream, own = export.setup(export.front_end, None, label), export.sensor and export.setup(*export.sensor, label)
    records, header_words = stream.record.pack(export.pixels), stream.record.carried_beats * export.design.width
    memory = own.header_words if own else np.zeros(0, "<u2")
    photons = export.results.total / export.front_end.count_total
    data = {
        "stream_writes.bin": stream.writes.astype("<u4"),
        "stream_headers.bin": records[:, :header_words],
        "camera_writes.bin": own.writes.astype("<u4") if own else np.zeros((0, 2), "<u4"),
        "camera_memory.bin": memory,
        "flags.bin": export.flags.astype(np.uint8),
        "test_counts.bin": export.pixels.words.astype("<u2"),
        "test_frame.bin": np.frombuffer(frames.pack_frame(frames.ResultFrame(export.results, 0, label)), np.uint8),
        "test_maps.bin": np.column_stack([export.maps, photons]).astype("<f4"),
    }
    for name, values in data.items():
        values.tofile(folder / name)

    place = own.memory if own else None
    constants = {
        "design_id": (export.design.id, "of the design that the writes are for"),
        "label": (label, "in every result frame of this setup"),
        "rows": (export.shape[0], "of a frame"),
        "row_pixels": (export.shape[1], "in each"),
        "bins": (export.pixels.words.shape[1], "time bins or gates a pixel"),
        "stream_words": (stream.record.stream_words, "16-bit words a pixel on s_axis, with its header and padding"),
        "header_words": (header_words, "of those, from stream_headers.bin"),
        "stream_write_bytes": (data["stream_writes.bin"].nbytes, "in stream_writes.bin"),
        "camera_words": (own.sensor_words if own else 0, "gates or windows a pixel from the board's own sensor"),
        "camera_write_bytes": (data["camera_writes.bin"].nbytes, "in camera_writes.bin"),
        "camera_memory_bytes": (memory.nbytes, "in camera_memory.bin"),
        "memory_address": (place.headers if place else 0, "the first byte of external memory that the board uses"),
        "memory_bytes": (place.end - place.headers if place else 0, "how many it uses"),
        "time_scale": (float(export.time_scale), "nanoseconds in the model's unit of time"),
        "total_a_photon": (float(export.front_end.count_total), "what one photon adds to a record's total"),
    }
    sums = {
        "stream_writes": _unordered_sum(data["stream_writes.bin"]),
        "camera_writes": _unordered_sum(data["camera_writes.bin"]),
        "stream": zlib.crc32(records.data),
        "memory": zlib.crc32(memory.tobytes()),
    }
    names = {"source": export.source, "model": export.model.name, "design": export.design}
    _write_text(folder, constants=constants, sums=sums, files=FILES, **names)
    return {name: value for name, (value, _) in constants.items()}


def _unordered_sum(writes: np.ndarray) -> int:
    """As replay.c sums them."""
    addresses, values = writes.astype(np.uint32).T
    return int(((addresses | 1) * (values + 1)).sum(dtype=np.uint32))


def _write_text(folder: Path, **values: object) -> None:
    interface = {
        "version": VERSION,
        "registers": REGISTERS,
        "windows": WINDOWS,
        "layouts": {"RECORD": frames.RECORD, "TALLY": frames.TALLY, "TRAILER": frames.TRAILER},
        "sum_bytes": frames.SUM.itemsize,
        "magic": frames.MAGIC,
        "code_frac": RESULT.frac,
        "absent": ABSENT,
        "enums": {"output": Output, "flag": Flag, "fault": frames.Fault},
    }
    templates = resources.files(__package__) / "templates"
    for name in FILES:
        if (templates / name).is_file():
            (folder / name).write_bytes((templates / name).read_bytes())
        elif (templates / f"{name}.j2").is_file():
            (folder / name).write_text(render(__package__, f"{name}.j2", **interface, **values), encoding="utf-8")
