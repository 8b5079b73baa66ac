"""The Kintex-7 of the SwissSPAD cameras, on Opal Kelly's XEM7360: a whole design, and the core as IP for another.

sensor → camera.v (the user's) → xem7360.v: node (link and shell) ⇄ FrontPanel ⇄ USB 3
                                                  ⇅
                                       AMD's memory controller ⇄ DDR3
"""

import functools
from pathlib import Path

from flimfpga.firmware.boards import vivado, vivado_reports
from flimfpga.firmware.boards.board import BoardSupport, Link, Step, Target
from flimfpga.firmware.boards.project import MODULE
from flimfpga.firmware.boards.rates import frame_shape
from flimfpga.firmware.boards.shell import list_ports, write_shell
from flimfpga.firmware.gateware.verilog import to_verilog
from flimfpga.firmware.interface.design import FULL_SIZE, Input
from flimfpga.firmware.interface.pipes import MAX_INBOX_BLOCKS, Endpoint
from flimfpga.firmware.link.usb import UsbNode

NODE, NODE_FILE, BITSTREAM = "flim_usb_node", "src/node.v", f"{MODULE}.bit"
_PART = "xc7k160tffg676-1"
# From Opal Kelly's constraints for the XEM7360: each port's standard, and its pins from bit 0 up.
_SITES = {
    "okUH": ("LVCMOS18", "F22 G24 J26 G26 C23"),
    "okHU": ("LVCMOS18", "F23 H23 J25"),
    "okUHU": (
        "LVCMOS18",
        "B21 C21 E22 A20 B20 C22 D21 C24 C26 D26 A24 A23 A22 B22 A25 B24 "
        "G21 E23 E21 H22 D23 J21 K22 D24 K23 H24 F24 D25 J24 B26 H26 E26",
    ),
    "okAA": ("LVCMOS33", "R26"),
    "sys_clk_p": ("LVDS", "AB11"),
    "sys_clk_n": ("LVDS", "AC11"),
}
_DIRECTIONS = {"okHU": "output", "okUHU": "inout", "okAA": "inout"}
# The memory controller's constraints name the one-bit vectors with an index, so they are given as 0 bits: [0:0].
_DDR3 = {
    "output": {"addr": 16, "ba": 3, "dm": 4, "ras_n": 1, "cas_n": 1, "we_n": 1, "reset_n": 1}
    | dict.fromkeys(("ck_p", "ck_n", "cke", "cs_n", "odt"), 0),
    "inout": {"dq": 32, "dqs_p": 4, "dqs_n": 4},
}
_VENDOR_FILES = {
    "vendor/okLibrary.v": "all of FrontPanelHDL/XEM7360-K160T/Vivado-*/ from Opal Kelly's FrontPanel SDK",
    "vendor/mig.prj": "mig.prj from the XEM7360-K160T's board files, in Vivado's store",
}


def _range(bits: int) -> str:
    return "" if bits == 1 else f"[{max(bits - 1, 0)}:0] "


def _write(target: Target, folder: Path) -> list[Step]:
    shell, has_memory = write_shell(target, folder), target.design.has_sensor
    # With one-bit frames, block RAM is short, and the host sends no more than the self-test.
    node = UsbNode(shell, MODULE, 4 if target.design.input is Input.BITS else MAX_INBOX_BLOCKS)
    (folder / NODE_FILE).write_text(to_verilog(node, NODE), encoding="utf-8")

    pins = [(_DIRECTIONS.get(name, "input"), _range(len(at.split())), name) for name, (_, at) in _SITES.items()]
    if has_memory:
        pins += [(way, _range(bits), f"ddr3_{name}") for way, ports in _DDR3.items() for name, bits in ports.items()]
    sensor = [port for port in list_ports(shell) if port.bus not in ("s_axi", "s_axis", "m_axis", "m_axi")]
    clocks = ["node/aclk", "node/usb_clk", *(f"node/{port.name}" for port in sensor if port.name.endswith("_clk"))]
    camera, vendor = f"camera_{target.design.input}", dict(list(_VENDOR_FILES.items())[: 1 + has_memory])
    values = {
        "pins": pins,
        "sites": _SITES,
        "sensor": sensor,
        "sensor_pixels": "{} * {}".format(*frame_shape(target.design)),
        "clock_pins": [f"board/{pin}" for pin in clocks + ["memory/ui_clk"] * has_memory],
        "endpoints": Endpoint,
        "node": NODE,
        "camera": camera,
        "vendor_files": vendor,
        "handoff": None,
    }
    files = f"{camera}/camera.v", "src/xem7360.v", "src/xem7360.xdc", "src/crossings.tcl", "system.tcl", "bitstream.tcl"
    return [
        *vivado.write_project(target, shell, folder, _PART, *files, **values),
        vivado.vivado_step("system", "work/system/made", needs=vendor, users=(camera, "vendor")),
        vivado.vivado_step("bitstream", BITSTREAM),
    ]


BOARD = BoardSupport(
    name="k160t",
    part=_PART,
    cores=("rtl", "hls"),
    design=FULL_SIZE,
    lanes={Input.BITS: 96},  # The counts of half a SwissSPAD take 58 of the 325 block RAMs, and pooling 131.
    clock_mhz=200.0,
    dsps=600,
    memory_bytes_a_second=4 * 1600e6,
    # Opal Kelly gives 340 MB/s for long reads. Pixels go in 30 KiB at a time, in two calls of a quarter millisecond.
    link=Link("USB 3, assumed", 60e6, 300e6, duplex=False),
    tools=vivado.TOOLS,
    write=_write,
    read_report=functools.partial(vivado_reports.read_report, basis="routed by Vivado"),
    products=(BITSTREAM,),
    use=(f"flimfpga acquire --device usb:{BITSTREAM} ...",),
)
