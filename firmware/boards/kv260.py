"""AMD's Kria KV260: the shell beside the ARM cores, with DMA for pixels and results, as an overlay for PYNQ."""

import dataclasses
import functools
import re
import shutil
from pathlib import Path

from flimfpga.firmware.boards import agent, vivado, vivado_reports
from flimfpga.firmware.boards.board import BoardSupport, Link, Step, Target
from flimfpga.firmware.boards.project import MODULE, SHELL_FILE
from flimfpga.firmware.boards.shell import write_shell
from flimfpga.firmware.interface.design import FULL_SIZE

_PART = "xck26-sfvc784-2LV-c"
_ULTRA_BITS, _ULTRA_WORDS = 72, 4096
_HANDOFF = "work/system/system.gen/sources_1/bd/system/hw_handoff/system.hwh"
_OVERLAY = (agent.BITSTREAM, f"{MODULE}.hwh")


def _in_ultra_ram(verilog: str) -> str:
    """Mark each memory that fills an UltraRAM. They are pooling's rows, for which the part's block RAMs are too few."""

    def mark(memory: re.Match[str]) -> str:
        fills = int(memory[1]) + 1 >= _ULTRA_BITS and int(memory[2]) + 1 >= _ULTRA_WORDS
        return '  (* ram_style = "ultra" *)\n' * fills + memory[0]

    return re.sub(r"(?m)^  reg \[(\d+):0\] \S+ +\[(\d+):0\];", mark, verilog)


def write_agent(folder: Path) -> None:
    shutil.copyfile(agent.__file__, folder / agent.FILE)


def _write(target: Target, folder: Path) -> list[Step]:
    write_agent(folder)
    shell = write_shell(target, folder)
    (folder / SHELL_FILE).write_text(_in_ultra_ram((folder / SHELL_FILE).read_text(encoding="utf-8")), encoding="utf-8")
    return [
        *vivado.write_project(target, shell, folder, _PART, "block_design.tcl", "bitstream.tcl", handoff=_HANDOFF),
        vivado.vivado_step("block_design", _HANDOFF),
        vivado.vivado_step("bitstream", *_OVERLAY),
    ]


BOARD = BoardSupport(
    name="kv260",
    part=_PART,
    cores=("rtl", "hls"),
    # More lanes would only wait for the link. The ports to memory carry 8 words a beat.
    design=dataclasses.replace(FULL_SIZE, lanes=128, width=8),
    clock_mhz=200.0,
    dsps=1248,
    memory_bytes_a_second=16 * 333e6,  # one HP port
    link=Link("ssh on gigabit Ethernet, assumed", 80e6, 80e6, duplex=False),
    tools=vivado.TOOLS,
    write=_write,
    read_report=functools.partial(vivado_reports.read_report, basis="routed by Vivado"),
    products=_OVERLAY,
    use=(
        f"ssh USER@BOARD mkdir -p {agent.FOLDER}",
        f"scp {' '.join(_OVERLAY)} {agent.FILE} USER@BOARD:{agent.FOLDER}",
        "flimfpga acquire --device ssh://USER@BOARD ...",
    ),
)
