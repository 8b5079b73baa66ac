"""What the benches need for the shell around the HLS core: its design, and the network or a stand-in for it."""

import dataclasses
from pathlib import Path

from flimfpga.common.errors import InputError
from flimfpga.common.extras import require
from flimfpga.firmware.interface.design import Design, graph_id
from flimfpga.fixed.model import Model
from flimfpga.hls import project, vitis
from flimfpga.hls.rendering import render
from flimfpga.hls.simulation import CompiledNetwork
from flimfpga.sim import tools
from flimfpga.sim.benches.runner import Sources
from flimfpga.sim.board import SMALL

_SUFFIXES = (".v", ".vh", ".dat")
CPP_FOLDER = "cpp.txt"  # tells the stand-in whose C++ to compute with


def hls_design(model: Model, design: Design = SMALL) -> Design:
    return dataclasses.replace(design, hls_graph=graph_id(model.pixel_graph))


def hls_shell(model: Model, design: Design) -> str:
    require("rtl", "running the cocotb benches")
    from flimfpga.firmware.gateware.hls_core import HlsCore
    from flimfpga.firmware.gateware.shell import Shell
    from flimfpga.firmware.gateware.verilog import to_verilog

    return to_verilog(Shell(design, core=HlsCore(model, design.width)), tools.TOP)


def find_verilog(folder: Path) -> Path | None:
    """Vitis's Verilog, which is in `folder` itself, or in the project that it is."""
    return next((place for place in (folder, folder / vitis.VERILOG) if (place / f"{project.TOP}.v").is_file()), None)


def read_verilog(folder: Path) -> Sources:
    """The network as Vitis HLS wrote it."""
    if not (place := find_verilog(folder)):
        raise InputError(
            f"{folder} has no {project.TOP}.v; give a project from `flimfpga build --core hls` "
            "on which Vitis HLS has run, or the folder of its Verilog"
        )
    paths = [path for path in sorted(place.iterdir()) if path.suffix in _SUFFIXES]
    return Sources({path.name: path.read_text(encoding="ascii", errors="ignore") for path in paths})


def stand_in(model: Model, cpp: Path | None = None) -> Sources:
    """The network as a module that computes with hls4ml's C++: that in the folder `cpp`, or the model's own."""
    CompiledNetwork(project.HlsDesign(model.pixel_graph), cpp)  # so that a failure is not buried in the simulator's log
    ports = vitis.Ports.of(model.pixel_graph).declared()
    files = {"stand_in.v": render("flimfpga.sim", "hls_stand_in.v.j2", top=project.TOP, ports=ports)}
    if cpp:
        files[CPP_FOLDER] = str(cpp.absolute())
    return Sources(files, hook=f"{__package__}.hls_stand_in:stand_in", visible=[project.TOP])
