"""A sensor input with nothing behind it, which builds quickly and shows every word that it would give the front end."""

import functools

import numpy as np
from amaranth.hdl import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.control import RegisterFile
from flimfpga.firmware.gateware.inputs.reader import SEND_LATENCY
from flimfpga.firmware.gateware.inputs.sensor import SensorInput
from flimfpga.firmware.gateware.intake import stream_beat
from flimfpga.firmware.gateware.pipeline import Queue, delay
from flimfpga.firmware.gateware.ports import axi_full, axi_lite, axi_stream, sensor_stream
from flimfpga.firmware.gateware.verilog import to_verilog
from flimfpga.firmware.interface.inputs.memory import MemoryLayout
from flimfpga.firmware.interface.records import RecordLayout
from flimfpga.firmware.interface.registers import REGISTERS, WINDOWS
from flimfpga.sim.board import Board
from flimfpga.sim.verilator import Simulator


class Bare(wiring.Component):
    def __init__(self, design):
        self.design, bits = design, 16 * design.width
        members = {"s_axi": In(axi_lite()), "s_axis": In(axi_stream(bits)), "m_axis": Out(axi_stream(bits))}
        members |= {"sensor_clk": In(1), f"s_{design.input}": In(sensor_stream(design)), "m_axi": Out(axi_full(bits))}
        super().__init__(members | {"tallies": Out(stream.Signature(32)), "origins": Out(stream.Signature(33))})

    def elaborate(self, platform):
        m = Module()
        m.submodules.control = control = RegisterFile(self.design)
        m.submodules.sensor = sensor = SensorInput(self.design)
        m.submodules.beats = beats = Queue(stream_beat(self.design.width), 16, latency=SEND_LATENCY)
        wiring.connect(m, wiring.flipped(self.s_axi), control.s_axi)
        wiring.connect(m, wiring.flipped(getattr(self, f"s_{self.design.input}")), sensor.port)
        wiring.connect(m, sensor.m_axi, wiring.flipped(self.m_axi))
        for inner, outer in (sensor.tallies, self.tallies), (sensor.origins, self.origins):
            m.d.comb += [outer.valid.eq(inner.valid), outer.payload.eq(inner.payload), inner.ready.eq(outer.ready)]
        m.d.comb += [
            sensor.run.eq(delay(m, control.run, 2, cleared=True)),
            sensor.clock.eq(self.sensor_clk),
            sensor.settings.eq(control.settings),
            sensor.load.eq(control.load),
            control.status.eq(sensor.status),
            control.events.eq(sensor.events),
            sensor.host.valid.eq(self.s_axis.tvalid),
            sensor.host.payload.eq(self.s_axis.tdata),
            self.s_axis.tready.eq(sensor.host.ready),
            sensor.room.eq(beats.room),
            beats.put.eq(sensor.put),
            beats.entry.eq(sensor.beat),
            self.m_axis.tvalid.eq(beats.out.valid),
            self.m_axis.tdata.eq(beats.out.payload.words),
            self.m_axis.tlast.eq(beats.out.payload.last),
            beats.out.ready.eq(self.m_axis.tready),
        ]
        return m


class BareBoard(Board):
    def __init__(self, design):
        Simulator.__init__(self, to_verilog(Bare(design), "bare"), "bare", memory_bytes=1 << 27)
        self.design = design

    def start(self, sensor, carried_beats=0, seed=0):
        """Each pixel gets a header of random words, which is kept as `headers`."""
        self.reset()
        self.clock_sensor(1)
        self.pace("m_axis_t", 0)
        width, self.sensor = self.design.width, sensor
        self.record = RecordLayout(width, sensor.words, max(carried_beats * width - 2, 0), carried_beats)
        self.layout = MemoryLayout(self.design, sensor, self.record, 4096)
        self.headers = np.random.default_rng(seed).integers(0, 2**16, (sensor.pixels, carried_beats * width), np.uint16)
        packed = self.layout.pack_headers(self.headers).view(np.uint8)
        self.memory[4096 : 4096 + len(packed)] = packed
        settings = self.layout.settings() | {"carried_beats": carried_beats}
        writes = [(REGISTERS[name].address, int(value)) for name, value in settings.items()]
        for name, values in self.layout.windows().items():
            writes += zip(WINDOWS[name].address + 4 * np.arange(len(values)), values, strict=True)
        self.write([*writes, (REGISTERS["run"].address, 1)])

    def counters(self, *names):
        return tuple(self.read(REGISTERS[name].address) for name in names)

    def frame(self, patience=3_000_000):
        """The next frame's number, headers, words, dropped photons and summed frames. Its sums are checked here."""
        pixels, words, carried = self.sensor.pixels, self.sensor.words, self.headers.shape[1]
        count = pixels * self.record.stream_words // self.design.width
        self.run(patience, until=("m_axis_t", count))
        beats = self.receive("m_axis_t", count)
        assert np.flatnonzero(beats["last"]).tolist() == [count - 1]
        records = np.ascontiguousarray(beats["data"]).view("<u2").reshape(pixels, -1)
        self.run(patience, until=("tallies_", 2 + 2 * words))
        tally = self.receive("tallies_", 2 + 2 * words)["payload"]
        found = records[:, carried : carried + words]
        assert np.array_equal(tally[2:].view("<u8"), found.sum(0))
        return int(self.receive("origins_", 1)["payload"][0]), records[:, :carried], found, *tally[:2].tolist()


bare_board = functools.cache(BareBoard)
