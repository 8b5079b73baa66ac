"""Proof that every form of a model gives the reference's integers, from raw camera words to output codes."""

import functools
import logging
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from flimfpga.common.errors import FlimError, InputError
from flimfpga.common.extras import require
from flimfpga.common.files import cache_folder
from flimfpga.firmware.boards.project import RECORD_FILE, Project, read_project
from flimfpga.fixed import reference
from flimfpga.fixed.model import Model
from flimfpga.fixed.model_file import load_model, shipped_names
from flimfpga.fixed.pixels import Results
from flimfpga.fixed.probes import probe
from flimfpga.sim.benches import hls_runner
from flimfpga.sim.benches.runner import CheckOutcome
from flimfpga.sim.benches.simulators import find_simulator
from flimfpga.stages import STAGES, Case, Hardware, MismatchError, compare_results
from flimfpga.verdict import Finding, write_junit, write_logs

PIXELS = 4000
BENCH_PIXELS = 72  # More than the HLS core holds at once.
_BATCHES = 2.5  # Both pages of every lane, and then a partial batch.
_CORE = "-core"
_log = logging.getLogger(__name__)


def verify(
    model: Model | str | Path,
    *,
    stages: Sequence[str] | None = None,
    seed: int = 0,
    hls_verilog: str | Path | None = None,
    simulator: str | None = None,
    junit: str | Path | None = None,
    waves: str | Path | None = None,
) -> dict[str, int]:
    """Compare each stage with the reference, and return how many pixels each matched on. Any difference raises.

    Args:
        model: A shipped model's name, a model file, a `Model`, or the folder of a project from `flimfpga build`.
        stages: Some of "brevitas", "qonnx", "cpu", "hls", "rtl-core" and "hls-core". By default all, or all that a
            project has.
        seed: Picks the pixels, which are simulated decays among empty, saturated and absurd ones, and the stalls.
        hls_verilog: A project on which Vitis HLS has run. Without it the HLS core computes with hls4ml's C++, unless
            `model` is such a project.
        simulator: "verilator" or "icarus"; by default, the faster of those that are installed.
        junit: A file for the outcome of every check, as JUnit XML.
        waves: A folder for each core's waveform, which ends with the first bench that fails.
    """
    findings = examine(model, stages, seed, hls_verilog, simulator, junit, waves)
    return {finding.stage: finding.pixels for finding in findings}


def examine(
    source: Model | str | Path,
    stages: Sequence[str] | None,
    seed: int,
    hls_verilog: str | Path | None,
    simulator: str | None,
    junit: str | Path | None,
    waves: str | Path | None,
) -> list[Finding]:
    """As `verify`, with all that was checked. Every stage runs, and the files are written, before a failure raises."""
    project = _project(source)
    model = project.model if project else load_model(source)
    stages = _choose(stages, project, model)
    junit, waves, hls_verilog = (None if path is None else Path(path) for path in (junit, waves, hls_verilog))
    _check_options(stages, seed, hls_verilog, junit, waves)
    if simulator or any(stage.endswith(_CORE) for stage in stages):
        simulator = find_simulator(simulator)
    hls_verilog = hls_verilog or (hls_runner.find_verilog(project.folder) if project else None)
    hardware = Hardware(project, hls_verilog, simulator, seed, waves)

    @functools.cache
    def case_of(count: int) -> tuple[Case, Results]:
        case = Case(model, *probe(model, count, seed=seed), hardware)
        return case, reference.run(model, case.front_end, case.pixels)

    batches = max(BENCH_PIXELS, round(_BATCHES * hardware.design.lanes))
    counts = {"rtl-core": batches, "hls-core": BENCH_PIXELS}
    findings = [_run(stage, *case_of(counts.get(stage, PIXELS))) for stage in stages]
    name = str(project.folder) if project else model.name
    if junit:
        write_junit(name, seed, findings, junit)
    if failed := [finding for finding in findings if finding.failures]:
        folder = waves or (junit and junit.parent) or Path(tempfile.mkdtemp(prefix="failed-", dir=cache_folder()))
        log, *others = write_logs(failed, folder)
        more = f", and the {len(others)} other failures beside it" if others else ""
        raise MismatchError(f"{_headline(failed[0], name)}; see {log}{more}")
    return findings


def _project(source: Model | str | Path) -> Project | None:
    if isinstance(source, Model) or not Path(source).is_dir():
        return None
    if str(source).lower() in shipped_names() and not Path(source, RECORD_FILE).is_file():
        return None
    return read_project(Path(source))


def _choose(stages: Sequence[str] | None, project: Project | None, model: Model) -> list[str]:
    lacking = {"rtl": ("hls", "hls-core"), "hls": ("rtl-core",)}[project.design.core] if project else ()
    offered = [stage for stage in STAGES if stage not in lacking]
    # The Brevitas network can be rebuilt only where this version has its code. The others' QONNX stands for it.
    if model.version == 1 or "network" not in model.training:
        offered.remove("brevitas")
    if stages is None:
        return offered
    if not stages or set(stages) - set(offered):
        where = f" in {project.folder}" if project else f" of {model.name}"
        raise InputError(f"cannot verify {', '.join(stages) or 'nothing'}{where}; choose from {', '.join(offered)}")
    return list(dict.fromkeys(stages))


def _check_options(stages: list[str], seed: int, verilog: Path | None, junit: Path | None, waves: Path | None) -> None:
    """Everything that can be refused before the minutes of simulation."""
    if seed < 0:
        raise InputError(f"the seed is {seed}; give 0 or more")
    if junit and junit.is_dir():
        raise InputError(f"{junit} is a folder; give --junit the name of a file")
    if waves and waves.exists() and not waves.is_dir():
        raise InputError(f"{waves} is a file; give --waves the name of a folder")
    if verilog and "hls-core" not in stages:
        raise InputError("--hls-verilog is for the stage hls-core, which is not among those to verify")
    if verilog:
        hls_runner.read_verilog(verilog)
    for label, extras, _ in map(STAGES.__getitem__, stages):
        for extra in extras:
            require(extra, f"verifying {label}")


def _run(stage: str, case: Case, expected: Results) -> Finding:
    label, _, run = STAGES[stage]
    outcomes, start, count, subject = list[CheckOutcome](), time.monotonic(), len(case.pixels), ""
    if is_core := stage.endswith(_CORE):
        subject = case.hardware.describe(stage.removesuffix(_CORE))
        _log.info("simulating %s; a design is compiled only the first time", subject)
    try:
        found = run(case)
        outcomes += found.outcomes
        if found.results is not None:
            compare_results(found.results, expected)
        if not is_core:
            outcomes.insert(
                0, CheckOutcome("results", time.monotonic() - start - sum(each.seconds for each in outcomes))
            )
    except MismatchError as error:
        outcomes.insert(0, CheckOutcome("results", time.monotonic() - start, str(error)))
    except FlimError as error:
        outcomes.insert(0, CheckOutcome("start", time.monotonic() - start, str(error)))

    if is_core:
        simulator = str(case.hardware.simulator).title()
        subject = f"{len(outcomes)} benches on {count:,} pixels in {simulator}, on {subject}"
    finding = Finding(stage, count, outcomes, subject)
    for outcome in finding.failures:
        _log.info("%s fails: %s: %s", label, outcome.name, outcome.failure)
    if not finding.failures:
        _log.info("%s equals the reference on %d pixels", label, count)
    return finding


def _headline(finding: Finding, name: str) -> str:
    label, first = STAGES[finding.stage][0], finding.failures[0]
    if first.name == "start":
        return f"{label} could not be run for {name}: {first.failure}"
    check = "" if first.name == "results" else f"{first.name}: "
    return f"{label} differs from the reference for {name}: {check}{first.failure}"
