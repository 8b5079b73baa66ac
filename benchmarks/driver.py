"""The driver's own cost: `python -m benchmarks.driver [--frames N] [--side N]`.

A transport that always has a frame ready stands in for the board, so the time is that of checking each frame, unpacking
it and decoding it to lifetimes. The recording is timed apart.
"""

import argparse
import dataclasses
import itertools
import tempfile
import time
import tracemalloc
import zlib
from pathlib import Path
from typing import NoReturn

import numpy as np

from flimfpga.analysis.results.maps import Maps
from flimfpga.analysis.results.recording import Frame, Recorder
from flimfpga.firmware.interface import frames
from flimfpga.firmware.interface.design import Design
from flimfpga.firmware.interface.inputs.gates import Camera
from flimfpga.firmware.interface.registers import REGISTERS, WORD_BYTES
from flimfpga.fixed import reference
from flimfpga.fixed.decode import decode
from flimfpga.fixed.model import Model
from flimfpga.fixed.model_file import load_model
from flimfpga.fixed.pixels import Results
from flimfpga.fixed.probes import probe
from flimfpga.host.driver import Driver
from flimfpga.host.transport import Transport

_DISTINCT_PIXELS = 256
_RECORDED_FRAMES = 100


class InstantBoard(Transport):
    """Keeps its registers, and sends the same results under each new frame number."""

    name = "an instant board"

    def __init__(self, design: Design, results: Results, gates: int) -> None:
        values = dataclasses.asdict(design) | {"design_id": design.id}
        self._registers = {REGISTERS[name].address: int(value) for name, value in values.items()}
        tally = frames.Tally(0, 1, np.zeros(gates))
        self._bytes = np.frombuffer(frames.pack_frame(frames.ResultFrame(results, 0, 0, tally)), np.uint8).copy()
        self._trailer = self._bytes[-frames.TRAILER.itemsize :]
        self._records_crc = zlib.crc32(self._bytes[: -len(self._trailer)].data)
        self._numbers = itertools.count()

    def reset(self) -> None:
        self._numbers = itertools.count()

    def read(self, address: int, count: int) -> np.ndarray:
        return np.array([self._registers.get(address + WORD_BYTES * index, 0) for index in range(count)], np.uint32)

    def write(self, address: int, words: np.ndarray) -> None:
        self._registers.update(zip(itertools.count(address, WORD_BYTES), words.tolist()))

    def receive(self, size: int) -> np.ndarray:
        trailer = self._trailer.view(frames.TRAILER)
        trailer["number"], trailer["label"] = next(self._numbers), self._registers[REGISTERS["label"].address]
        trailer["checksum"] = zlib.crc32(self._trailer[:-4].data, self._records_crc)
        return self._bytes

    def reserve(self, size: int) -> int:
        return 0

    def close(self) -> None:
        self._registers.clear()

    def _unused(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("the pixels share one header, and come from the camera")

    send = read_memory = write_memory = _unused


def streaming(model: Model, pixels: int) -> Driver:
    """A driver that is loaded for a camera of so many pixels."""
    front_end, sample, _ = probe(model, _DISTINCT_PIXELS)
    distinct, rows = reference.run(model, front_end, sample), np.arange(pixels) % _DISTINCT_PIXELS
    driver = Driver(InstantBoard(Design(), distinct[rows], sample.words.shape[1]))
    driver.load(
        model, front_end, sample.dark[:1], sample.context[:1], Camera(pixels=pixels, gates=sample.words.shape[1])
    )
    return driver


def memory_growth(driver: Driver, count: int) -> tuple[int, int]:
    """The most bytes allocated at once over the first tenth of `count` frames, and over all of them."""
    stream, peaks = driver.frames(), []
    decode(next(stream).results)
    tracemalloc.start()
    for part in count // 10, count - count // 10:
        for frame in itertools.islice(stream, part):
            decode(frame.results)
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    return peaks[0], peaks[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--side", type=int, default=512)
    options = parser.parse_args()
    shape, pixels = (options.side, options.side), options.side**2

    def report(what: str, count: int, began: tuple[float, float]) -> None:
        cpu, wall = (count * pixels / (now - then) / 1e6 for now, then in zip(clocks(), began, strict=True))
        print(f"{what}: {cpu:.1f} Mpx/s of CPU time, {wall:.1f} by the clock, over {count} frames")

    def clocks() -> tuple[float, float]:
        return time.process_time(), time.perf_counter()

    with streaming(load_model("iccd176-mixer"), pixels) as driver:
        early, late = memory_growth(driver, options.frames)
        print(f"peak memory: {early / 1e6:.2f} MB after {options.frames // 10} frames, {late / 1e6:.2f} MB at the end")
        began = clocks()
        for frame in itertools.islice(driver.frames(), options.frames):
            decoded = decode(frame.results)
        report("check, unpack and decode", options.frames, began)

    arrays = decoded._asdict() | {"intensity": frame.results.total.astype(np.float32), "flags": frame.results.flags}
    maps = Maps(**{name: values.reshape(shape) for name, values in arrays.items()})
    with tempfile.TemporaryDirectory() as folder:
        recorder, began = Recorder(Path(folder), shape, {}), clocks()
        for number in range(_RECORDED_FRAMES):
            recorder.append(Frame(maps, number, 0.0, 0, 0))
        report("record", _RECORDED_FRAMES, began)


if __name__ == "__main__":
    main()
