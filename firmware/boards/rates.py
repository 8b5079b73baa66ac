"""The rate of each stage from the sensor to the host. The slowest is what the user gets.

They are for one IRF and a dark level for each pixel. An IRF for each pixel adds its codes to the memory's or the link's
load, and makes the core's program longer.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flimfpga.firmware.boards.board import BoardSupport, Target
from flimfpga.firmware.gateware.hls_core import HANDOVER_CYCLES
from flimfpga.firmware.interface.compiler import cycles_a_pixel
from flimfpga.firmware.interface.design import Design, Input
from flimfpga.firmware.interface.frames import RECORD
from flimfpga.firmware.interface.inputs import rates
from flimfpga.firmware.interface.inputs.gates import BITS_A_WORD, MAX_BIT_BEATS
from flimfpga.firmware.interface.pooling import pooling_cycles
from flimfpga.firmware.interface.records import RecordLayout
from flimfpga.hls import vitis

SIDE = 512
SWISSSPAD_FRAMES_A_SECOND = 97_700
# A time tagger gives about 90 million photons a second, and a pooled map needs some tens in a pixel.
PHOTONS_A_SECOND, PHOTONS_A_PIXEL = 90e6, 20


@dataclass(frozen=True)
class Stage:
    name: str
    pixels_a_second: float
    basis: str


def frame_shape(design: Design) -> tuple[int, int]:
    """The frame that rates are given for: a whole SwissSPAD, or as much of one as a board can sum."""
    most = MAX_BIT_BEATS * BITS_A_WORD * design.width if design.input is Input.BITS else SIDE**2
    return min(most // SIDE, SIDE), SIDE


def stages(board: BoardSupport, target: Target, folder: Path | None = None) -> list[Stage]:
    """In the order of the data. `folder` is the project's, for what Vitis has found."""
    ahead = [_sensor(target), _memory(board, target)] if target.design.has_sensor else []
    return [*ahead, _core(target, folder), _link(board, target)]


def slowest(path: list[Stage]) -> Stage:
    return min(path, key=lambda stage: stage.pixels_a_second)


def _record(target: Target) -> RecordLayout:
    """Of a pixel before the front end: a camera's gates, or the windows of a scanner or of a host that pools."""
    model, design = target.model, target.design
    words = model.instrument.bins if design.input in (Input.GATES, Input.BITS) else model.windows
    return RecordLayout(design.width, words, 0, carried_beats=1)


def _sensor(target: Target) -> Stage:
    design, instrument, pixels = target.design, target.model.instrument, math.prod(frame_shape(target.design))
    gates, each = instrument.bins, instrument.binary_frames
    port = rates.sensor_frames_per_s(design, target.clock_mhz, pixels=pixels, gates=gates, binary_frames=each)
    if port is None:
        photons = min(PHOTONS_A_SECOND, rates.sensor_photons_per_s(target.clock_mhz))
        basis = f"assumed: {photons / 1e6:g} million photons a second, and {PHOTONS_A_PIXEL} in a pixel"
        return Stage("sensor", photons / PHOTONS_A_PIXEL, basis)
    if design.input is Input.GATES:
        return Stage("sensor", port * pixels, f"the most that the port takes of {gates} gates; a camera may be slower")
    frames = min(SWISSSPAD_FRAMES_A_SECOND, port * gates * each)
    basis = f"{gates} gates of {each} one-bit frames, at {frames:,.0f} of those a second"
    return Stage("sensor", frames * pixels / (gates * each), basis)


def _memory(board: BoardSupport, target: Target) -> Stage:
    design = target.design
    size = rates.memory_bytes_a_frame(design, pixels=1, words=_record(target).bins, header_words=design.width)
    peak, share = min(2 * design.width * target.clock_mhz * 1e6, board.memory_bytes_a_second), rates.DRAM_EFFICIENCY
    basis = f"estimate: {size} bytes a pixel, at {share:.0%} of {peak / 1e9:.1f} GB/s as in a DRAM model"
    return Stage("memory", share * peak / size, basis)


def _core(target: Target, folder: Path | None) -> Stage:
    model, design, network = target.model, target.design, target.network
    least = _record(target).beats
    if network is None:
        # No code is 0, so that the compiler saves no more than it can for any IRF.
        cycles, basis = cycles_a_pixel(model, design, np.ones(model.context_size, int)), "counted from the program"
    else:
        least = max(least, RecordLayout(design.width, model.windows, model.context_size).beats + HANDOVER_CYCLES)
        cycles, basis = network.plan.cycles, "estimated from the reuse factors"
        if folder and (folder / vitis.REPORT).is_file():
            cycles, basis = vitis.read_interval(folder), "Vitis HLS estimate"
    floors = {"the input's width": float(least)}
    if design.row_pixels and design.has_sensor:
        floors["pooling"] = pooling_cycles(frame_shape(design))
    if cycles < floors[cause := max(floors, key=floors.__getitem__)]:
        cycles, basis = floors[cause], f"set by {cause}; the network takes {cycles:.1f}, {basis}"
    return Stage("core", target.clock_mhz * 1e6 / cycles, f"{cycles:.1f} cycles a pixel, {basis}")


def _link(board: BoardSupport, target: Target) -> Stage:
    link, sent = board.link, 0 if target.design.has_sensor else 2 * _record(target).stream_words
    seconds = sent / link.bytes_in_a_second, RECORD.itemsize / link.bytes_out_a_second
    sizes = (
        f"{sent} bytes of pooled windows a pixel in, and {RECORD.itemsize} out"
        if sent
        else f"{RECORD.itemsize} bytes a pixel"
    )
    return Stage("link", 1 / (max(seconds) if link.duplex else sum(seconds)), f"{link.basis}: {sizes}")
