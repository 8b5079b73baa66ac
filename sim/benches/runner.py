"""Runs the benches on a design, and says how each went."""

import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from flimfpga.common.errors import FlimError, InputError
from flimfpga.common.extras import require
from flimfpga.common.files import cache_folder, new_file
from flimfpga.firmware.interface.design import Design
from flimfpga.firmware.interface.setup import configure
from flimfpga.fixed.front_end import FrontEnd
from flimfpga.fixed.model import Model
from flimfpga.fixed.pixels import Pixels, Results
from flimfpga.sim.benches.job import RESULTS, Job
from flimfpga.sim.benches.simulators import LOG, REPORT, Simulation, find_simulator
from flimfpga.sim.benches.suites import benches_for
from flimfpga.sim.board import SMALL
from flimfpga.sim.tools import shell_verilog

_BENCH_START = re.compile(r"^.* running \S+\.(\w+) \(\d+/\d+\)", re.MULTILINE)  # in cocotb's log


class BenchError(FlimError):
    """The gateware disagreed with the reference, broke a bus rule, or hung."""


@dataclass(frozen=True)
class Sources:
    """A design to simulate. Its top module is `tools.TOP`.

    Attributes:
        files: Their text by name. Those that are not Verilog, such as a ROM's, are put where the simulation runs.
        hook: "module:function" of a coroutine that runs beside each bench. It is given the top and the model.
        visible: Modules besides the top whose signals `hook` uses.
    """

    files: Mapping[str, str] = field(default_factory=dict)
    hook: str | None = None
    visible: Sequence[str] = ()

    def under(self, shell: str) -> "Sources":
        """With the shell's Verilog added."""
        return replace(self, files={**self.files, "shell.v": shell})


@dataclass(frozen=True)
class CheckOutcome:
    """How one check went. `failure` is one line, and None if it passed."""

    name: str
    seconds: float
    failure: str | None = None
    log: str = ""


@dataclass(frozen=True)
class Run:
    """The `results` are those of the job's pixels, if their bench passed."""

    outcomes: list[CheckOutcome]
    results: Results | None
    waveform: Path | None = None


def run_job(
    job: Job,
    sources: Sources,
    *,
    benches: Sequence[str] | None = None,
    simulator: str | None = None,
    seed: int = 0,
    waves: Path | None = None,
) -> Run:
    """Run benches, all of them even if one fails.

    Args:
        benches: By default, all that the design has ports for. The first of those gives the results, and always runs.
        simulator: "verilator" or "icarus"; by default, the faster of those that are installed.
        seed: Picks the cycles in which each channel stalls.
        waves: Where to put a waveform, whose suffix the simulator chooses. It ends with the first bench that fails,
            or shows the first bench if none does.
    """
    require("rtl", "running the cocotb benches")
    chosen = _choose(job.design, job.model, benches)
    if not len(job.pixels):
        raise InputError("the benches need at least one pixel")
    configure(job.design, job.model, job.front_end, job.pixels.dark, job.pixels.context)  # or it does not fit
    simulation = Simulation.build(find_simulator(simulator), sources.files, sources.visible, waves=waves is not None)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        replace(job, hook=sources.hook).save(folder)
        for name, text in sources.files.items():
            (folder / name).write_text(text, encoding="utf-8")
        simulation.run(chosen, folder, seed=seed)
        outcomes, results = _outcomes(list(chosen), folder), None
        if (folder / RESULTS).is_file():
            with np.load(folder / RESULTS) as arrays:
                results = Results(**arrays)
        if waves is None:
            return Run(outcomes, results)

        # Recording is slow, so it has a run of its own. With the same seed, that takes the same course.
        last = next((index for index, outcome in enumerate(outcomes) if outcome.failure), 0)
        if recorded := simulation.run(dict(list(chosen.items())[: last + 1]), folder, seed=seed, waves=True):
            with new_file(waves := waves.with_suffix(recorded.suffix)) as place:
                shutil.move(recorded, place)
        return Run(outcomes, results, recorded and waves)


def _choose(design: Design, model: Model, benches: Sequence[str] | None) -> dict[str, str]:
    offered = benches_for(design, model.windows)
    if unknown := set(benches or ()) - set(offered):
        raise InputError(f"there is no bench {min(unknown)!r} for this design; choose from {', '.join(offered)}")
    wanted = {next(iter(offered)), *(offered if benches is None else benches)}
    return {name: module for name, module in offered.items() if name in wanted}


def _outcomes(names: Sequence[str], folder: Path) -> list[CheckOutcome]:
    """A bench that is missing from the report has failed, and gets the whole log."""
    log = (folder / LOG).read_text(encoding="utf-8", errors="replace") if (folder / LOG).is_file() else ""
    starts = list(_BENCH_START.finditer(log))
    ends = [start.start() for start in starts[1:]] + [len(log)]
    logs = {start[1]: log[start.start() : end] for start, end in zip(starts, ends, strict=False)}
    report = folder / REPORT
    cases = {case.get("name"): case for case in ElementTree.parse(report).iter("testcase")} if report.is_file() else {}
    outcomes = []
    for name in names:
        if (case := cases.get(name)) is None or case.find("skipped") is not None:
            outcomes.append(CheckOutcome(name, 0.0, "the simulator did not run it", log))
            continue
        reasons = [
            fault.get("message") or fault.get("type") or "no reason given"
            for fault in (*case.iter("failure"), *case.iter("error"))
        ]
        failure = reasons[0].splitlines()[0] if reasons else None
        outcomes.append(CheckOutcome(name, float(case.get("time", 0)), failure, logs.get(name, log)))
    return outcomes


def run_benches(
    model: Model,
    front_end: FrontEnd,
    pixels: Pixels,
    *,
    design: Design = SMALL,
    benches: Sequence[str] | None = None,
    simulator: str | None = None,
    files: Mapping[str, str] | None = None,
    hook: str | None = None,
    visible: Sequence[str] = (),
) -> Results:
    """As `run_job`, for tests: the gateware's results, which are the reference's. Any failure raises `BenchError`.

    Args:
        pixels: Best from `probes.probe`. Each batch costs a run of the whole program, so 50 to 200 are typical.
        files: With `hook` and `visible`, as in `Sources`. By default, the shell around the lane array.
    """
    require("rtl", "running the cocotb benches")
    _choose(design, model, benches), find_simulator(simulator)  # Making the Verilog takes longer than refusing these.
    sources = Sources(files or {"shell.v": shell_verilog(design)}, hook, visible)
    run = run_job(Job(model, front_end, pixels, design), sources, benches=benches, simulator=simulator)
    for outcome in run.outcomes:
        if outcome.failure:
            log = Path(tempfile.mkdtemp(prefix="failed-", dir=cache_folder())) / f"{outcome.name}.log"
            log.write_text(outcome.log, encoding="utf-8")
            raise BenchError(f"bench {outcome.name} failed: {outcome.failure}; see {log}")
    assert run.results is not None
    return run.results
