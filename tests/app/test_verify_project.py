import dataclasses
import re
import shutil
from xml.etree import ElementTree

import pytest

from flimfpga.cli import main
from flimfpga.firmware.boards.build import build, load_board, make_target
from flimfpga.firmware.boards.project import SHELL_FILE
from flimfpga.firmware.interface.design import Design
from flimfpga.hls import vitis
from flimfpga.sim.benches.runner import CheckOutcome
from flimfpga.verdict import Finding, write_junit
from tests.hls.test_benches import WEIGHTS, linear_model, vitis_like

pytestmark = pytest.mark.needs("iverilog")
TINY = Design(lanes=4, width=4, instructions=200, sums=64, input="pixels")


@pytest.fixture(autouse=True)
def few_pixels(monkeypatch):
    monkeypatch.setattr("flimfpga.verification.BENCH_PIXELS", 16)


def written(folder, core):
    board = dataclasses.replace(load_board("kv260"), design=TINY)
    build(board, make_target(board, linear_model(), core=core), folder, run_tools=False)
    return folder


@pytest.fixture(scope="module")
def rtl(tmp_path_factory):
    return written(tmp_path_factory.mktemp("rtl"), "rtl")


@pytest.fixture(scope="module")
def hls(tmp_path_factory):
    return written(tmp_path_factory.mktemp("hls"), "hls")


def verify(project, out, *stages, waves=False):
    """The exit status, and each check's failure or None."""
    options = ["--simulator", "Icarus", "--junit", str(out / "junit.xml"), *(["--waves", str(out)] * waves)]
    status = main(["verify", str(project), *options, "--only", *stages])
    cases = ElementTree.parse(out / "junit.xml").iter("testcase")
    return status, {
        f"{case.get('classname')}.{case.get('name')}": next((fault.get("message") for fault in case), None)
        for case in cases
    }


def test_a_project_passes_and_the_last_line_names_its_design(rtl, tmp_path, capsys):
    status, checks = verify(rtl, tmp_path, "cpu", "rtl-core")
    assert (status, set(checks.values())) == (0, {None})
    assert {"cpu.results", "rtl-core.pixel_stream", "rtl-core.shared_headers"} <= set(checks)
    count = sum(name.startswith("rtl-core.") for name in checks)
    benches = f"{count} benches on 16 pixels in Icarus, on {rtl / SHELL_FILE} (4 lanes, width 4, input pixels"
    assert benches in capsys.readouterr().out.splitlines()[-1]


def test_one_changed_weight_in_an_hls_project_fails_and_leaves_its_evidence(hls, tmp_path, capsys):
    """The header is what Vitis synthesises."""
    project, out = shutil.copytree(hls, tmp_path / "project"), tmp_path / "out"
    header = min((project / vitis.FOLDER / "firmware" / "weights").glob("w*.h"))
    header.write_text(re.sub(r"(= \{(?:[^,]+,){5})[^,]+", r"\1 0", header.read_text(), count=1))

    status, checks = verify(project, out, "hls", "hls-core", waves=True)
    assert status == 1
    assert re.match(r"\d+ output codes differ; pixel \d+ has", checks["hls.results"])
    assert re.match(r"pixel \d+ has codes", checks["hls-core.pixel_stream"])
    assert "cases.pixel_stream failed" in (out / "hls-core.pixel_stream.log").read_text()
    assert (out / "hls-core.fst").stat().st_size > 10_000
    assert f"differs from the reference for {project}" in capsys.readouterr().err.splitlines()[-1]


def test_the_benches_run_on_the_projects_own_verilog(rtl, tmp_path):
    project = shutil.copytree(rtl, tmp_path / "project")
    (project / SHELL_FILE).write_text((project / SHELL_FILE).read_text().replace("endmodule", "", 1))
    status, checks = verify(project, tmp_path, "rtl-core")
    assert status == 1
    assert checks["rtl-core.start"].startswith("icarus could not build the design (shell.v:")


def test_vitiss_verilog_is_used_once_the_project_has_it(hls, tmp_path, capsys):
    project = shutil.copytree(hls, tmp_path / "project")
    vitis_like(project / vitis.VERILOG, WEIGHTS)
    assert verify(project, tmp_path, "hls-core")[0] == 0
    assert capsys.readouterr().out.endswith(f"with Vitis's Verilog in {project / vitis.VERILOG} as its network\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--only hls-core", "cannot verify hls-core in .*; choose from qonnx, cpu, rtl-core"),
        ("--hls-verilog .", "--hls-verilog is for the stage hls-core"),
        ("--junit src", "src is a folder; give --junit the name of a file"),
        ("--waves README.txt", "README.txt is a file; give --waves the name of a folder"),
        ("--seed -1", "the seed is -1"),
    ],
)
def test_bad_options_are_refused_at_once(rtl, options, message, monkeypatch, capsys):
    monkeypatch.chdir(rtl)
    assert main(["verify", ".", *options.split()]) == 1
    assert re.fullmatch(f"flimfpga: {message}.*\n", capsys.readouterr().err)


def test_a_folder_that_is_no_project_is_named(tmp_path, capsys):
    assert main(["verify", str(tmp_path)]) == 1
    assert "is not a whole project: it has no project.json" in capsys.readouterr().err


def test_junit_stays_xml_whatever_a_log_or_a_name_holds(tmp_path):
    text = "<a> & \x1b[31m \x00 \udcff ]]>"
    write_junit(text, 3, [Finding("cpu", 1, [CheckOutcome("results", 0.5, text, text)])], tmp_path / "junit.xml")
    failure = ElementTree.parse(tmp_path / "junit.xml").find("testsuite[@failures='1']/testcase/failure")
    assert failure.text == failure.get("message") == "<a> & ?[31m ? ? ]]>"
