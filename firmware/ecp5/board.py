"""`flimfpga build --board ecp5`: the LambdaConcept ECPIX-5 85F, which takes its pixels over gigabit Ethernet."""

import dataclasses
import json
from ipaddress import IPv4Address
from pathlib import Path

from flimfpga.common.extras import require
from flimfpga.firmware.boards.board import CORE_CLOCK, BoardSupport, Clock, Link, Report, Step, Target
from flimfpga.firmware.boards.project import MODULE, SHELL_FILE
from flimfpga.firmware.interface import packets
from flimfpga.firmware.interface.design import FULL_SIZE, Input
from flimfpga.hls.rendering import render

ADDRESS = IPv4Address("192.168.1.50")
BITSTREAM = "flim.bit"
_RESOURCES = {"LUT4": "TRELLIS_COMB", "flip-flops": "TRELLIS_FF", "multipliers": "MULT18X18D", "block RAMs": "DP16KD"}
# Parts of the names that nextpnr gives the clock nets. LiteX numbers the PLL's outputs.
_CLOCKS = {"clkout0": CORE_CLOCK, "clkout1": "network", "eth_clocks_rx": "ethernet", "clk100": "oscillator"}


def _payload_rate(ours: int) -> float:
    """Of full packets, with so many bytes of header and CRC, then UDP, IP, Ethernet, and its preamble and gap."""
    return 125e6 * 4 * packets.MAX_WORDS / (4 * packets.MAX_WORDS + ours + 8 + 20 + 18 + 20)


def _step(name: str, program: str, arguments: str, *leaves: str) -> Step:
    return Step(name, (f"yowasp-{program}", *arguments.split()), leaves)


_STEPS = (
    _step("synthesis", "yosys", "-s synthesis.ys", "netlist.json"),
    # The default router stalls on this design, ripping arcs up without end.
    _step(
        "routing",
        "nextpnr-ecp5",
        "--um5g-85k --package CABGA554 --speed 8 --json netlist.json --lpf pins.lpf --placer static --seed 1 "
        "--router router2 --timing-allow-fail --textcfg routed.config --report report.json",
        "routed.config",
        "report.json",
    ),
    _step("packing", "ecppack", f"--compress routed.config {BITSTREAM}", BITSTREAM),
)


def _write(target: Target, folder: Path) -> tuple[Step, ...]:
    require("ecp5", "building for the ECP5")
    from flimfpga.firmware.boards.shell import write_shell
    from flimfpga.firmware.ecp5 import network
    from flimfpga.firmware.gateware.verilog import to_verilog
    from flimfpga.firmware.link.node import NetworkNode

    top, pins = network.generate(int(ADDRESS), target.clock_mhz)
    clocks = {"oscillator_mhz": network.OSCILLATOR_MHZ, "ethernet_mhz": network.ETHERNET_MHZ}
    files = {
        "top.v": top,
        "node.v": to_verilog(NetworkNode(write_shell(target, folder), MODULE), network.NODE),
        "pins.lpf": render(__package__, "pins.lpf.j2", pins=pins, **clocks),
        "synthesis.ys": render(__package__, "synthesis.ys.j2", shell=SHELL_FILE),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return _STEPS


def _read_report(folder: Path) -> Report:
    report = json.loads((folder / "report.json").read_text(encoding="utf-8"))
    cells = report["utilization"]
    clocks = {}
    for net, mhz in report["fmax"].items():
        name = next((name for part, name in _CLOCKS.items() if part in net), net)
        clocks[name] = Clock(mhz["constraint"], mhz["achieved"], mhz["achieved"] >= mhz["constraint"])
    resources = {name: (cells[cell]["used"], cells[cell]["available"]) for name, cell in _RESOURCES.items()}
    return Report("routed by nextpnr", resources, clocks)


BOARD = BoardSupport(
    name="ecp5",
    part="LFE5UM5G-85F-8BG554I",
    cores=("rtl",),
    # Pooling's rows alone would fill the part's block RAM, so the host pools.
    design=dataclasses.replace(FULL_SIZE, lanes=64, width=4, input=Input.PIXELS, row_pixels=0),
    clock_mhz=100,
    dsps=156,
    memory_bytes_a_second=0,
    link=Link("gigabit Ethernet, simulated", _payload_rate(28), _payload_rate(32), duplex=True),
    tools="the 'ecp5' extra, as in pip install '.[ecp5]'",
    write=_write,
    read_report=_read_report,
    products=(BITSTREAM,),
    use=(f"openFPGALoader -b ecpix5 {BITSTREAM}", f"flimfpga acquire --device udp://{ADDRESS} ..."),
)
