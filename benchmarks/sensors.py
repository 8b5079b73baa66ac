"""The sensor inputs at full size, in Verilator with the DRAM model, against the reference engine.

    python -m benchmarks.sensors bits [--images N]
    python -m benchmarks.sensors photons FILE.ptu [--sum-frames N]

Each takes several minutes, and fails on any dropped frame or any integer that differs.
"""

import argparse
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flimfpga.acquisition.session import acquire
from flimfpga.analysis.files import readers
from flimfpga.common.errors import FlimError
from flimfpga.firmware.boards.build import make_target
from flimfpga.firmware.boards.k160t import BOARD
from flimfpga.firmware.interface.design import Design, Input
from flimfpga.firmware.interface.frames import ResultFrame, frame_bytes, unpack_frame
from flimfpga.firmware.interface.inputs.gates import Camera
from flimfpga.firmware.interface.inputs.photons import partial_dark
from flimfpga.firmware.interface.registers import REGISTERS
from flimfpga.firmware.interface.setup import configure
from flimfpga.fitting.plan import make_plan
from flimfpga.fixed import reference
from flimfpga.fixed.model import Model
from flimfpga.fixed.model_file import load_model
from flimfpga.host.transport import Transport
from flimfpga.physics.phantom import Phantom
from flimfpga.sim.board import Board

ASSUMED_MHZ = 200
HALF_SENSOR = (256, 512)
SENSOR_MHZ = 97_700 * 1024 / 1e6  # a SwissSPAD's one-bit frames a second, each of 1,024 beats
_PHOTONS = 300
_LINK_GAP = 2  # idle cycles after each word of the results: 267 MB/s, which is less than USB 3 carries
_MEMORY_BYTES = 1 << 26


def bits_at_full_rate(design: Design, model: Model, shape: tuple[int, int], images: int) -> list[int]:
    """Send images with no pause at all between their one-bit frames. Returns the cycle at which each result ended."""
    phantom = Phantom(model.instrument, shape, photons=_PHOTONS, relief_mm=0)
    cubes = [phantom.record(number) for number in range(images)]
    plan = make_plan(cubes[0], raw=True, model=model, instrument=model.instrument, irf=phantom.irf())
    if plan.front_end.pooling is None:
        raise FlimError("the plan does not pool")
    camera = Camera(pixels=math.prod(shape), gates=cubes[0].shape[-1], binary_frames=phantom.instrument.binary_frames)
    setup = configure(design, plan.model, plan.front_end, **plan.header.description, camera=camera)
    board, headers = Board(design, memory_bytes=_MEMORY_BYTES), setup.header_words.view(np.uint8)
    board.memory[: len(headers)] = headers
    board.write([*setup.writes.tolist(), (REGISTERS["run"].address, 1)])
    board.clock_sensor(SENSOR_MHZ / ASSUMED_MHZ)
    board.pace("m_axis_t", _LINK_GAP)
    for cube in cubes:
        board.send_gates(cube.reshape(camera.pixels, -1).T, gap=0, binary_frames=camera.binary_frames)
    began, ends = board.cycles, []
    period = math.ceil(board.pending("s_bits_t") / images * ASSUMED_MHZ / SENSOR_MHZ)
    for number, cube in enumerate(cubes):
        frame = unpack_frame(board.receive_results(frame_bytes(camera.pixels, camera.gates), 2 * period), camera.gates)
        ends.append(board.cycles - began)
        if frame.number != number:
            raise FlimError(f"image {number} was dropped")
        if frame.results != reference.run(plan.model, plan.front_end, plan.frame(cube)[0]):
            raise FlimError(f"the results for image {number} are not the reference's")
    return ends


def replay_photons(device: str | Transport, path: Path, sum_frames: int, **options: Any) -> int:
    """Check each running sum of a file's records against the frames that `fit` reads. Returns their photons."""
    cubes, frames = readers.read(path, frame="all").counts, list[ResultFrame | None]()
    with acquire(device, input="photons", replay=path, sum_frames=sum_frames, **options) as acquisition:
        scan = acquisition.driver.scan

        def watched(records: Sequence[np.ndarray]) -> ResultFrame | None:
            frames.append(scan(records))
            return frames[-1]

        acquisition.driver.scan = watched  # type: ignore[method-assign, assignment]
        for number, _ in enumerate(acquisition):
            plan, summed = acquisition.plan, cubes[max(number + 1 - sum_frames, 0) : number + 1]
            pixels = plan.frame(summed.sum(0))[0]
            pixels = dataclasses.replace(pixels, dark=partial_dark(pixels.dark, len(summed), sum_frames))
            if frames[-1] is None or frames[-1].results != reference.run(plan.model, plan.front_end, pixels):
                raise FlimError(f"the results for frame {number} are not the reference's")
    if acquisition.delivered != len(cubes):
        raise FlimError(f"{acquisition.delivered} of {len(cubes)} frames came back")
    return int(cubes.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    inputs = parser.add_subparsers(dest="input", required=True)
    inputs.add_parser("bits").add_argument("--images", type=int, default=3)
    photons = inputs.add_parser("photons")
    photons.add_argument("file", type=Path)
    photons.add_argument("--sum-frames", type=int, default=5)
    options = parser.parse_args()
    if options.input == "photons":
        count = replay_photons("sim", options.file, options.sum_frames)
        print(f"Every running sum of the {count:,} photons equals the reference.")
        return
    model = load_model("spad16-mixer")
    ends = bits_at_full_rate(make_target(BOARD, model, input=Input.BITS).design, model, HALF_SENSOR, options.images)
    times_ms = np.array(ends) / ASSUMED_MHZ / 1000
    print(f"No image was dropped, and each equals the reference. At an assumed {ASSUMED_MHZ} MHz their results ended")
    print(f"at {', '.join(f'{time:.2f}' for time in times_ms)} ms: {1000 / np.diff(times_ms).mean():.1f} a second.")


if __name__ == "__main__":
    main()
