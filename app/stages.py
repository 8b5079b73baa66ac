"""The forms that a model takes on its way to a board, and how `verify` runs each."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flimfpga.common.errors import FlimError
from flimfpga.firmware.boards.project import Project
from flimfpga.firmware.interface.design import Design
from flimfpga.fixed import reference
from flimfpga.fixed.front_end import FrontEnd
from flimfpga.fixed.model import Model
from flimfpga.fixed.pixels import Pixels, Results
from flimfpga.fixed.probes import probe_frame, random_inputs
from flimfpga.hls import bench, vitis
from flimfpga.hls.project import HlsDesign
from flimfpga.hls.simulation import CompiledNetwork
from flimfpga.sim.benches import hls_runner
from flimfpga.sim.benches.job import Job
from flimfpga.sim.benches.runner import CheckOutcome, Run, Sources, run_job
from flimfpga.sim.board import SMALL
from flimfpga.sim.tools import shell_verilog

_RANDOM_PIXELS = 500
POOLED_SHAPE = (41, 53)  # Larger than the reach of pooling, and no multiple of a vector's length.
_log = logging.getLogger(__name__)


class MismatchError(FlimError):
    """Two forms of a model gave different integers."""


@dataclass(frozen=True)
class Hardware:
    """What the cores' benches run on, and how. Without a project, it is a small design that builds quickly."""

    project: Project | None
    hls_verilog: Path | None
    simulator: str | None
    seed: int
    waves: Path | None

    @property
    def design(self) -> Design:
        return self.project.design if self.project else SMALL

    @property
    def cpp(self) -> Path | None:
        """The hls4ml project that `build` wrote, if it wrote one."""
        return self.project.folder / vitis.FOLDER if self.project and self.design.core == "hls" else None

    def describe(self, core: str) -> str:
        design = self.design
        where = self.project.verilog if self.project else "a test design, not a built one"
        size = f"{design.lanes} lanes, " if core == "rtl" else ""
        pooling = f"pooling rows of up to {design.row_pixels}" if design.row_pixels else "no pooling"
        text = f"{where} ({size}width {design.width}, input {design.input}, {pooling})"
        if core == "rtl":
            return text
        if self.hls_verilog:
            return f"{text}, with Vitis's Verilog in {self.hls_verilog} as its network"
        return f"{text}, whose network was a stand-in that computes with hls4ml's C++, not Vitis's Verilog"


@dataclass(frozen=True)
class Case:
    """A model, and pixels to try it on. `irf` holds the codes behind `pixels.context`."""

    model: Model
    front_end: FrontEnd
    pixels: Pixels
    irf: np.ndarray
    hardware: Hardware

    def check_context(self, context: np.ndarray) -> None:
        compare("context code", context, self.pixels.context)

    def around(self, network: Callable[..., np.ndarray]) -> Results:
        """Its results with the reference's front end. It must also match the pixel graph on any codes at all."""
        inputs = random_inputs(self.model.pixel_graph, _RANDOM_PIXELS, self.hardware.seed)
        compare("output code", network(**inputs), self.model.pixel_graph.evaluate(**inputs))
        return reference.run_around(network, self.front_end, self.pixels)

    def through(self, irf_half: Callable[..., np.ndarray], pixel_half: Callable[..., np.ndarray]) -> Run:
        self.check_context(irf_half(irf=self.irf))
        return Run([], self.around(pixel_half))

    def simulate(self, design: Design, network: Sources, make_shell: Callable[[], str]) -> Run:
        """Run every bench, on the project's own shell if there is one."""
        hardware = self.hardware
        project = hardware.project
        shell = project.verilog.read_text(encoding="utf-8", errors="replace") if project else make_shell()
        waves = hardware.waves and hardware.waves / f"{design.core}-core"
        job, sources = Job(self.model, self.front_end, self.pixels, design), network.under(shell)
        run = run_job(job, sources, simulator=hardware.simulator, seed=hardware.seed, waves=waves)
        if run.waveform:
            _log.info("its waveform is in %s", run.waveform)
        return run


def compare(what: str, found: np.ndarray, expected: np.ndarray) -> None:
    if found.shape != expected.shape:
        raise MismatchError(f"its {what}s have the shape {found.shape}, not {expected.shape}")
    if len(wrong := np.argwhere(found != expected)):
        first = tuple(wrong[0])
        raise MismatchError(
            f"{len(wrong)} {what}s differ; pixel {first[0]} has {found[first]} in place of {expected[first]}"
        )


def compare_results(found: Results, expected: Results) -> None:
    names = {"codes": "output code", "total": "total", "flags": "flag"}
    for field, values in vars(expected).items():
        compare(names.get(field, f"{field} code"), getattr(found, field), values)


def _brevitas(case: Case) -> Run:
    from flimfpga.quantize.replay import brevitas_halves

    return case.through(*brevitas_halves(case.model))


def _qonnx(case: Case) -> Run:
    from flimfpga.quantize.replay import qonnx_halves

    return case.through(*qonnx_halves(case.model))


def _cpu(case: Case) -> Run:
    from flimfpga.fixed import cpu

    case.check_context(cpu.evaluate(case.model.irf_graph, irf=case.irf))
    start, frame = time.monotonic(), probe_frame(case.model, POOLED_SHAPE, seed=case.hardware.seed)
    try:
        compare_results(cpu.run(case.model, *frame), reference.run(case.model, *frame))
        failure = None
    except MismatchError as error:
        failure = str(error)
    pooling = CheckOutcome("pooling", time.monotonic() - start, failure)
    return Run([pooling], cpu.run(case.model, case.front_end, case.pixels))


def _hls(case: Case) -> Run:
    cpp = case.hardware.cpp
    results = case.around(CompiledNetwork(HlsDesign(case.model.pixel_graph), cpp))
    if not cpp:
        return Run([], results)
    start = time.monotonic()
    done = bench.run_bench(cpp)
    failure = "".join(done.stdout.splitlines()[-1:]) or f"it exited with status {done.returncode}"
    outcome = CheckOutcome("test_bench", time.monotonic() - start, failure if done.returncode else None, done.stdout)
    return Run([outcome], results)


def _rtl_core(case: Case) -> Run:
    design = case.hardware.design
    return case.simulate(design, Sources(), lambda: shell_verilog(design))


def _hls_core(case: Case) -> Run:
    model, hardware = case.model, case.hardware
    design = hardware.design if hardware.project else hls_runner.hls_design(model)
    verilog = hardware.hls_verilog
    network = hls_runner.read_verilog(verilog) if verilog else hls_runner.stand_in(model, hardware.cpp)
    return case.simulate(design, network, lambda: hls_runner.hls_shell(model, design))


# What each stage is, the extras that it needs, and how to run it.
STAGES: dict[str, tuple[str, tuple[str, ...], Callable[[Case], Run]]] = {
    "brevitas": ("Brevitas", ("train",), _brevitas),
    "qonnx": ("QONNX", ("train",), _qonnx),
    "cpu": ("the CPU engine", (), _cpu),
    "hls": ("hls4ml's C simulation", ("hls",), _hls),
    "rtl-core": ("the RTL core under cocotb", ("rtl",), _rtl_core),
    "hls-core": ("the HLS core under cocotb", ("hls", "rtl"), _hls_core),
}
