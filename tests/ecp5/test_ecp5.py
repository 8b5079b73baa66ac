import json
import re

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from flimfpga.common.errors import InputError
from flimfpga.firmware.boards.board import CORE_CLOCK, Clock
from flimfpga.firmware.ecp5 import network
from flimfpga.firmware.ecp5.board import ADDRESS, BOARD
from flimfpga.firmware.gateware.ports import axi_lite, axi_stream
from flimfpga.firmware.gateware.verilog import to_verilog
from flimfpga.firmware.interface.packets import INBOX_WORDS, MAX_WORDS, PacketKind, Request, decode, encode
from flimfpga.firmware.link.node import NetworkNode
from tests.ecp5.cable import Cable

DROPPED = 0xFFFF_FFFF


@pytest.fixture(scope="module")
def generated():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(network, "_RESET_BITS", 4)
        return network.generate(int(ADDRESS), BOARD.clock_mhz)


class Echo(wiring.Component):
    """In place of the shell: its results are its pixel words other than `DROPPED`."""

    def __init__(self):
        super().__init__({"s_axi": In(axi_lite()), "s_axis": In(axi_stream(32)), "m_axis": Out(axi_stream(32))})

    def elaborate(self, platform):
        m = Module()
        wiring.connect(m, wiring.flipped(self.s_axis), wiring.flipped(self.m_axis))
        m.d.comb += self.m_axis.tvalid.eq(self.s_axis.tvalid & (self.s_axis.tdata != DROPPED))
        return m


@pytest.fixture(scope="module")
def cable(generated):
    echo = Echo()
    return Cable(generated[0], to_verilog(echo, "echo") + to_verilog(NetworkNode(echo.signature, "echo"), network.NODE))


def opened(cable, session):
    [refusal] = cable.answers(encode(PacketKind.OPEN, Request(session, 0, 0, 0, 0)))
    cable.answers(encode(PacketKind.OPEN, Request(session, 0, decode(refusal).owner, 0, 0)))


def echoed(cable, session, rows):
    """Send each row of words as a packet, with no pause. The host releases results a quarter of a millisecond late."""
    opened(cable, session)
    kept = np.cumsum([0] * 21 + [np.count_nonzero(row != DROPPED) for row in rows]).tolist()
    starts = np.cumsum([0, *map(len, rows)]).tolist()
    requests = [
        encode(PacketKind.SEND, (session, starts[k], 0, len(row), kept[k]), row.tobytes()) for k, row in enumerate(rows)
    ]
    polls = [encode(PacketKind.POLL, Request(session, 0, 0, 0, kept[len(rows)]))] * 2
    replies = cable.answers(*requests, *polls)
    assert len(replies) == len(rows) + len(polls)
    return np.frombuffer(b"".join(decode(reply).payload for reply in replies), "<u4")


@pytest.mark.needs("verilator")
def test_datagrams_cross_liteeth_from_pin_to_pin(cable):
    poll = encode(PacketKind.POLL, Request(1, 0, 0, 0, 0))
    assert cable.answers(poll, port=53) == cable.answers(poll, address=(ADDRESS + 1).packed) == []
    assert cable.answers(bytes(1), bytes(7), bytes(30)) == []  # These are not whole words, and must not wedge LiteEth.
    rows = [np.arange(size, dtype="<u4") for size in (1, MAX_WORDS, 2, MAX_WORDS - 1)]
    assert np.array_equal(echoed(cable, 1, rows), np.concatenate(rows))


@pytest.mark.needs("verilator")
def test_a_whole_inbox_at_the_cables_speed_loses_no_packet(cable):
    rows = np.arange(INBOX_WORDS // MAX_WORDS * MAX_WORDS, dtype="<u4").reshape(-1, MAX_WORDS)
    assert np.array_equal(echoed(cable, 2, rows), rows.ravel())


@pytest.mark.needs("verilator")
def test_the_link_keeps_the_rate_that_build_prints_in_both_directions_at_once(cable):
    """Four result words for five of pixels, as for the shipped models."""
    rows = np.arange(100 * MAX_WORDS, dtype="<u4").reshape(-1, MAX_WORDS)
    rows[:, ::5] = DROPPED
    assert np.array_equal(echoed(cable, 3, rows), rows[rows != DROPPED])
    assert rows.nbytes / cable.seconds > 0.97 * BOARD.link.bytes_in_a_second  # The rest is the last reply's journey.


def test_every_port_has_a_pin_of_its_own(generated):
    verilog, pins = generated
    ports = re.findall(r"(?m)^ +(?:input|output) +wire +(?:\[(\d):0\] )?(\w+)", verilog)
    bits = [f"{name}[{bit}]" if top else name for top, name in ports for bit in range(int(top or 0) + 1)]
    assert sorted(bits) == sorted(port for port, _, _ in pins)
    assert len({site for _, site, _ in pins}) == len(pins) == 14
    assert ("eth_rx_data[3]", "A9", "IO_TYPE=LVCMOS33 PULLMODE=UP") in pins
    assert not re.search(r"\d\d:\d\d:\d\d|sha1", verilog)


def test_a_clock_that_the_pll_cannot_make_is_refused():
    with pytest.raises(InputError, match=r"the PLL cannot make 83.7 MHz from 100; try 100"):
        network.generate(int(ADDRESS), 83.7)


def test_the_report_names_each_clock_and_its_verdict(tmp_path):
    """The nets are named as in a real run."""
    nets = ["$glbnet$clkout0", "$glbnet$clkout1", "$glbnet$eth_clocks_rx$TRELLIS_IO_IN", "$glbnet$clk100$TRELLIS_IO_IN"]
    fmax = {net: {"constraint": mhz, "achieved": 110} for net, mhz in zip(nets, (80, 44, 125, 100), strict=True)}
    cells = {cell: {"used": 7, "available": 9} for cell in ("TRELLIS_COMB", "TRELLIS_FF", "MULT18X18D", "DP16KD")}
    (tmp_path / "report.json").write_text(json.dumps({"fmax": fmax, "utilization": cells}))
    report = BOARD.read_report(tmp_path)
    assert report.clocks[CORE_CLOCK] == Clock(80, 110, True)
    verdicts = {name: clock.met for name, clock in report.clocks.items()}
    assert verdicts == {CORE_CLOCK: True, "network": True, "ethernet": False, "oscillator": True}
    assert report.resources["block RAMs"] == (7, 9)
