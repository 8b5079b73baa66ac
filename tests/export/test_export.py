import dataclasses
import json
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import flimfpga
from flimfpga.acquisition.scans import Scan
from flimfpga.cli import main
from flimfpga.file_fit import Recipe
from flimfpga.firmware.boards.build import load_board, make_target
from flimfpga.firmware.boards.project import SHELL_FILE, Project, write_record
from flimfpga.firmware.export.folder import FILES
from flimfpga.firmware.interface.frames import RECORD, unpack_frame
from flimfpga.firmware.interface.registers import REGISTERS, WINDOWS
from flimfpga.fitting.plan import make_plan
from flimfpga.fixed import reference
from flimfpga.physics.phantom import Phantom
from flimfpga.sim.board import SMALL, Board
from tests.acquisition.test_inputs import BITS, PHOTONS, write_scan
from tests.acquisition.test_inputs import SHAPE as SCAN_SHAPE

pytestmark = pytest.mark.needs("cc", "make")
MODEL, ADDRESS, SHAPE = "iccd176-mixer", 0x3000, (12, 16)


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """A gated camera's frame, with a dark level for each pixel, and a project of the simulated board's design."""
    folder, phantom = tmp_path_factory.mktemp("measured"), Phantom("iccd176", SHAPE)
    for name, values in {"data": phantom.record(), "irf": phantom.irf(), "dark": phantom.dark()}.items():
        np.save(folder / f"{name}.npy", values)
    return as_project(folder, SMALL)


def as_project(folder, design):
    (folder / SHELL_FILE).parent.mkdir()
    (folder / SHELL_FILE).touch()
    write_record(Project(folder, "k160t", design, flimfpga.load_model(MODEL), 200))
    return folder


def command(measured, output, *more):
    files = [measured / "data.npy", "--irf", measured / "irf.npy", "--background", measured / "dark.npy"]
    return main(["export", *map(str, [*files, "--instrument", "iccd176", "-o", output, *more])])


@pytest.fixture(scope="module")
def exported(measured):
    assert command(measured, measured / "export", "--project", measured, "--address", hex(ADDRESS)) == 0
    return measured / "export"


@pytest.fixture
def copy(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "an export")


def make(folder, *settings):
    """With no Python on the PATH."""
    tools = folder.parent / "tools"
    tools.mkdir(exist_ok=True)
    for name in "make", "cc", "as", "ld":
        if shutil.which(name) and not (tools / name).exists():
            (tools / name).symlink_to(shutil.which(name))
    environment = {"PATH": os.fspath(tools)}
    return subprocess.run(["make", "-sC", folder, "test", *settings], env=environment, capture_output=True, text=True)


def test_the_example_passes_with_only_a_c_compiler(copy):
    assert {path.name for path in copy.iterdir()} == set(FILES)
    done = make(copy, "CFLAGS=-std=c99 -Wall -Wextra -pedantic -Werror")
    assert (done.returncode, done.stderr) == (0, "")
    assert re.fullmatch(r"test frame 0: [1-9]\d+ pixels with a value, .*\ncamera frame 0: .*\npassed\n", done.stdout)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("stream_writes.bin", "was not given what flimfpga would give it"),
        ("test_counts.bin", "was not given what flimfpga would give it"),
        ("camera_memory.bin", "was not given what flimfpga would give it"),
        ("test_frame.bin", "does not match its trailer and checksum"),
        ("test_maps.bin", "the decoded values are not flimfpga's"),
    ],
)
def test_one_changed_byte_fails_the_example(copy, name, message):
    data = bytearray((copy / name).read_bytes())
    data[22] ^= 0x20
    (copy / name).write_bytes(data)
    done = make(copy, "CFLAGS=-std=c99")
    assert done.returncode
    assert message in done.stderr


def serve(program, board, expose):
    """Carry out the requests of board.c until the program ends, and return the frames that it was given."""
    frames = []
    while len(request := program.stderr.read(16)) == 16 and request[0] < 4:
        kind, first, second, count = struct.unpack("=4I", request)
        data = program.stderr.read(count)
        if kind == 0:
            program.stdin.write(struct.pack("=I", board.read(first)))
        elif kind == 1:
            board.write([(first, second)])
        elif kind == 2:
            board.memory[first : first + count] = np.frombuffer(data, np.uint8)
        else:
            board.send_pixels(np.frombuffer(data, "<u2")) if count else expose(board)
            frames.append(board.receive_results(first, 5_000_000))
            program.stdin.write(struct.pack("=I", len(frames[-1])) + frames[-1])
        program.stdin.flush()
    return frames


def drive(folder, design, expose):
    """Run the example on the simulated board. Returns what it said, and the results from the host and the sensor."""
    shutil.copy(Path(__file__).with_name("board.c"), folder)
    subprocess.run(["cc", "-o", "example", "example.c", "flim.c", "board.c", "-lm"], cwd=folder, check=True)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([folder / "example"], cwd=folder, **pipes) as program:
        frames = serve(program, Board(design, memory_bytes=1 << 21), expose)
        said = program.stdout.read().decode()
    assert (program.returncode, said.splitlines()[-1:]) == (0, ["passed"])
    words = json.loads((folder / "export.json").read_text())["setup"]["camera_words"]
    return said, [unpack_frame(frame, count).results for frame, count in zip(frames, (0, words), strict=True)]


@pytest.mark.needs("verilator")
def test_the_c_alone_drives_the_simulated_board_to_the_references_integers(measured, copy):
    counts, irf, dark = (np.load(measured / f"{name}.npy") for name in ("data", "irf", "dark"))
    said, found = drive(copy, SMALL, lambda board: board.send_gates(counts.reshape(-1, counts.shape[-1]).T))
    plan = make_plan(counts, raw=True, irf=irf, background=dark, instrument="iccd176")
    expected = reference.run(plan.model, plan.front_end, plan.frame(counts)[0])
    assert plan.pools
    assert found == [expected, expected]
    mean_ns = np.nanmean(plan.maps(expected).tau_int_ns, dtype=float)
    assert said.count(f"mean tau_int {mean_ns:.4f} ns") == 2


@pytest.mark.needs("verilator")
def test_the_c_drives_the_input_for_one_bit_frames(tmp_path):
    phantom = Phantom("spad16", SHAPE, photons=500)
    counts, frames = phantom.record(), phantom.instrument.binary_frames
    np.save(tmp_path / "data.npy", counts)
    options = {"instrument": "spad16", "irf": phantom.irf()}
    record = flimfpga.export(tmp_path / "data.npy", tmp_path / "out", project=as_project(tmp_path, BITS), **options)
    images = counts.reshape(-1, counts.shape[-1]).T
    _, (sent, sensed) = drive(tmp_path / "out", BITS, lambda board: board.send_gates(images, binary_frames=frames))
    plan = dataclasses.replace(make_plan(counts, raw=True, **options), pools=False)
    assert sent == sensed == reference.run(plan.model, plan.front_end, plan.frame(counts)[0])
    assert any("the board cannot pool" in note for note in record["notes"])


@pytest.mark.needs("verilator")
def test_the_c_drives_the_input_for_photons(tmp_path):
    path = write_scan(tmp_path / "scan.ptu", Phantom("tcspc256", SCAN_SHAPE, photons=60).record()[None])
    assert main(["export", *map(str, [path, "--project", as_project(tmp_path, PHOTONS), "-o", tmp_path / "out"])]) == 0
    records = Scan.read(path, Recipe()).scanner.records(flimfpga.read(path).counts, np.random.default_rng(0))

    def expose(board):
        board.clock_sensor(0.3)
        board.send("s_photons_t", data=records)

    said, (sent, sensed) = drive(tmp_path / "out", PHOTONS, expose)
    assert sent == sensed
    assert re.search(r"camera frame 0: [1-9]\d+ pixels with a value", said)


def test_the_header_has_every_register_window_and_field(exported):
    text = (exported / "flim_registers.h").read_text()
    defined = {name: int(value, 0) for name, value in re.findall(r"#define FLIM_(\w+) (\w+)u", text)}
    wanted = {f"REG_{name}": entry.address for name, entry in REGISTERS.items()}
    wanted |= {f"WINDOW_{name}": entry.address for name, entry in WINDOWS.items()}
    wanted |= {f"RECORD_{name}": offset for name, (_, offset) in RECORD.fields.items()}
    assert {name.upper(): value for name, value in wanted.items()}.items() <= defined.items()
    setup = json.loads((exported / "export.json").read_text())["setup"]
    assert (setup["design_id"], setup["memory_address"], setup["rows"], setup["row_pixels"]) == (
        SMALL.id,
        ADDRESS,
        *SHAPE,
    )


def test_an_edited_example_is_never_replaced(measured, copy, capsys):
    (copy / "example.c").write_text("/* mine */")
    assert command(measured, copy) == 1
    assert "example.c would be replaced" in capsys.readouterr().err
    assert (copy / "example.c").read_text() == "/* mine */"


def test_the_default_design_is_the_k160ts_and_a_files_name_stays_inside_its_comment(measured, tmp_path):
    name = tmp_path / 'a *\n#error "x".npy'
    shutil.copy(measured / "data.npy", name)
    record = flimfpga.export(
        name, tmp_path / "out", irf=measured / "irf.npy", instrument="iccd176", background=measured / "dark.npy"
    )
    assert make(tmp_path / "out", "CFLAGS=-std=c99 -Werror -Wall").returncode == 0
    assert record["setup"]["design_id"] == make_target(load_board("k160t"), flimfpga.load_model(MODEL)).design.id


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (np.arange(256), "only images, (..., Y, X, bins), can be"),
        (np.full((4, 4, 256), 0.5), "holds 0.5, but a board takes whole counts from 0 to 65,535"),
        (np.full((4, 4, 256), 70_000), "holds 70000, but"),
    ],
)
def test_what_no_camera_sends_is_refused_and_nothing_is_written(counts, message, tmp_path, capsys):
    np.save(tmp_path / "decay.npy", counts)
    assert main(["export", str(tmp_path / "decay.npy"), "--instrument", "tcspc256", "-o", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
