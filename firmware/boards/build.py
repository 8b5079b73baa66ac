"""From a model and a board's name to a project folder, and through its steps to a report."""

import contextlib
import dataclasses
import hashlib
import importlib
import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flimfpga.common.errors import InputError, ToolError
from flimfpga.common.extras import require
from flimfpga.common.files import new_files
from flimfpga.firmware.boards import BOARDS, agent
from flimfpga.firmware.boards.board import BoardSupport, Report, Step, Target
from flimfpga.firmware.boards.project import MODEL_FILE, Project, write_record
from flimfpga.firmware.boards.steps import remove, run_steps, steps_left
from flimfpga.firmware.interface import pooling
from flimfpga.firmware.interface.compiler import compile_model
from flimfpga.firmware.interface.design import Design, Input, graph_id
from flimfpga.fixed.model import Model
from flimfpga.hls.project import HlsDesign
from flimfpga.hls.rendering import render

CLOCK_RANGE_MHZ = (10.0, 500.0)
_POOLING_DSPS = 135
_MEMORIES = (
    {"lane_words": 1024, "instructions": 16_384, "sums": 2048},
    {"lane_words": 2048, "instructions": 32_768, "sums": 8192},
)
_README, _STAMP = "README.txt", "sources.sha256"


@dataclass(frozen=True)
class Build:
    """A project in `folder`. It has a `report` once no steps are `left`."""

    board: BoardSupport
    target: Target
    folder: Path
    left: Sequence[Step]
    report: Report | None


def load_board(name: str) -> BoardSupport:
    if name not in BOARDS:
        raise InputError(f"there is no board {name}; choose from {', '.join(BOARDS)}")
    require("rtl", "building gateware")
    return importlib.import_module(BOARDS[name]).BOARD


def make_target(
    board: BoardSupport,
    model: Model,
    *,
    core: str = "rtl",
    input: Input | str | None = None,
    lanes: int | None = None,
    dsps: int | None = None,
    row_pixels: int | None = None,
    clock_mhz: float | None = None,
) -> Target:
    """The board's defaults with these changes. Refuses a target that the model or the part does not fit.

    Args:
        input: What it takes from a sensor.
        lanes: Of the RTL core.
        dsps: The budget of DSP blocks for which the HLS core's reuse factors are chosen.
        row_pixels: The longest row that it pools, or 0. The default is 0 for a model that no board can pool for.
    """
    if core not in board.cores:
        raise InputError(f"{board.name} cannot take the {core} core; use --core {' or '.join(board.cores)}")
    if (lanes if core == "hls" else dsps) is not None:
        raise InputError("--lanes sizes the RTL core and --dsps the HLS core; give the one that suits --core")
    clock_mhz = board.clock_mhz if clock_mhz is None else clock_mhz
    if not CLOCK_RANGE_MHZ[0] <= clock_mhz <= CLOCK_RANGE_MHZ[1]:
        raise InputError(f"--clock-mhz is {clock_mhz:g}, outside {CLOCK_RANGE_MHZ[0]:g} to {CLOCK_RANGE_MHZ[1]:g}")

    design = board.design if input is None else dataclasses.replace(board.design, input=Input.of(input))
    if design.has_sensor and not board.memory_bytes_a_second:
        raise InputError(
            f"--input {design.input} needs external memory, which the {board.name} design lacks; "
            "use --input pixels, or another board"
        )
    row_pixels = _rows_pooled(model, design) if row_pixels is None else row_pixels
    design, network = dataclasses.replace(design, row_pixels=row_pixels), None
    if core == "hls":
        network = HlsDesign(model.pixel_graph, dsps)
        design = dataclasses.replace(design, hls_graph=graph_id(model.pixel_graph))
    else:
        lanes = min(design.lanes, board.lanes.get(design.input, design.lanes)) if lanes is None else lanes
        design = dataclasses.replace(design, lanes=lanes, width=math.gcd(lanes, design.width))
    needed, flag = (network.plan.dsps, "--dsps") if network else (design.lanes, "--lanes")
    if needed + (others := design.width + _POOLING_DSPS * bool(row_pixels)) > board.dsps:
        raise InputError(
            f"the core would take {needed} multipliers and the rest about {others}, "
            f"but {board.part} has {board.dsps}; lower {flag}{' or give --row-pixels 0' * bool(row_pixels)}"
        )
    return Target(model, design if network else _holding(model, design), network, clock_mhz)


def sized_for(model: Model, design: Design) -> Design:
    """What `make_target` makes of a board's `design` for the RTL core, when it is given no size."""
    return _holding(model, dataclasses.replace(design, row_pixels=_rows_pooled(model, design)))


def _rows_pooled(model: Model, design: Design) -> int:
    return design.row_pixels if model.windows <= pooling.WINDOWS else 0


def _holding(model: Model, design: Design) -> Design:
    """`design`, with larger memories if the model needs them."""
    for sizes in _MEMORIES:
        with contextlib.suppress(InputError):
            compile_model(model, design)
            return design
        larger: dict[str, Any] = {name: max(size, getattr(design, name)) for name, size in sizes.items()}
        design = dataclasses.replace(design, **larger)
    compile_model(model, design)
    return design


def build(board: BoardSupport, target: Target, folder: Path, *, run_tools: bool = True) -> Build:
    """Write the project, and run the steps whose programs are installed. Raises `ToolError` if one fails.

    A step that has already run on the same sources, here or by hand, is not run again.
    """
    steps = _write(board, target, folder)
    if run_tools:
        run_steps(steps_left(steps, folder), folder)
    if left := steps_left(steps, folder):
        return Build(board, target, folder, left, None)
    report = board.read_report(folder)
    for name, clock in report.clocks.items():
        if not clock.met:
            remove(board.products, folder)
            raise ToolError(
                f"timing is missed: the {name} clock fails a check at {clock.target_mhz:.1f} MHz (its slowest path "
                f"allows {clock.achieved_mhz:.1f} MHz); lower --clock-mhz or make the core smaller"
            )
    return Build(board, target, folder, (), report)


def _write(board: BoardSupport, target: Target, folder: Path) -> Sequence[Step]:
    # The scripts clear their own subfolders, which must not be a user's.
    if folder.is_dir() and not (folder / _STAMP).is_file() and any(folder.iterdir()):
        raise InputError(f"{folder} holds files that are not a flimfpga project; give a new or empty folder")
    with new_files(folder) as scratch:
        steps = board.write(target, scratch)
        write_record(Project(scratch, board.name, target.design, target.model, target.clock_mhz))
        values = {"board": board, "target": target, "steps": steps, "join": shlex.join, "model_file": MODEL_FILE}
        (scratch / _README).write_text(render(__package__, f"{_README}.j2", **values), encoding="utf-8")

        users = [name for step in steps for name in step.users]
        written = [path.relative_to(scratch) for path in scratch.rglob("*") if path.is_file()]
        new = {path.as_posix(): _hash(scratch / path) for path in written if path.parts[0] not in users}
        remove((str(path) for path in written if path.parts[0] in users and (folder / path.parts[0]).exists()), scratch)
        old = _read_stamp(folder)
        for name in sorted(new.keys() & old.keys()):
            if (folder / name).is_file() and _hash(folder / name) not in (new[name], old[name]):
                raise InputError(
                    f"{folder / name} has been edited, and would be replaced; "
                    f"run the commands in {_README} yourself, or give another folder"
                )
        # No tool reads these, so another model for the same lane array keeps its bitstream.
        if {name for name, _ in new.items() ^ old.items()} - {MODEL_FILE, _README, agent.FILE}:
            remove([*board.products, *(name for step in steps for name in step.leaves)], folder)
        (scratch / _STAMP).write_text("".join(f"{new[name]}  {name}\n" for name in sorted(new)), encoding="utf-8")
    return steps


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _read_stamp(folder: Path) -> dict[str, str]:
    """The hash of each file as it was last written, kept as `sha256sum` lists them."""
    stamp = folder / _STAMP
    lines = stamp.read_text(encoding="utf-8", errors="replace").splitlines() if stamp.is_file() else []
    return {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
