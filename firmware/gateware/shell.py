"""The shell: everything around a core, from the AXI ports to the front end and the result frames.

sensor → sensor input ⇄ m_axi
              ↓
s_axis  →  front end → core → framer → m_axis
               └──── notes ─────┘
"""

from typing import Any

from amaranth.hdl import Cat, Module, ResetInserter
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.array import LaneArray
from flimfpga.firmware.gateware.control import RegisterFile
from flimfpga.firmware.gateware.framer import Framer
from flimfpga.firmware.gateware.front_end import FrontEndStage
from flimfpga.firmware.gateware.inputs.reader import SEND_LATENCY
from flimfpga.firmware.gateware.inputs.sensor import SensorInput
from flimfpga.firmware.gateware.intake import stream_beat
from flimfpga.firmware.gateware.pipeline import Queue, delay
from flimfpga.firmware.gateware.ports import axi_full, axi_lite, axi_stream, sensor_stream
from flimfpga.firmware.interface.design import Design
from flimfpga.fixed.steps import WORD


class Shell(wiring.Component):
    """The whole design. Only the sensor's port is on `sensor_clk`.

    `core` is as `ports.core_members` describes; the default is the lanes.
    """

    def __init__(self, design: Design, core: Any = None) -> None:
        self._design = design
        self._core = core or LaneArray(design)
        bits = WORD.bits * design.width
        members = {"s_axi": In(axi_lite()), "s_axis": In(axi_stream(bits)), "m_axis": Out(axi_stream(32))}
        if design.has_sensor:
            members |= {"sensor_clk": In(1), f"s_{design.input}": In(sensor_stream(design))}
            members |= {"m_axi": Out(axi_full(bits))}
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m, width = Module(), self._design.width
        m.submodules.control = control = RegisterFile(self._design)
        m.submodules.core = core = self._core
        # Some blocks register values worked out from the settings, and need these cycles after the last write.
        run = delay(m, control.run, 4, cleared=True)
        stopping = ResetInserter(~run)
        m.submodules.beats = beats = stopping(Queue(stream_beat(width), 16, latency=SEND_LATENCY))
        m.submodules.front_end = front_end = stopping(FrontEndStage(self._design, core.capacity))
        m.submodules.framer = framer = stopping(Framer())

        wiring.connect(m, wiring.flipped(self.s_axi), control.s_axi)
        wiring.connect(m, beats.out, front_end.beats)
        wiring.connect(m, front_end.records, core.records)
        wiring.connect(m, front_end.notes, framer.notes)
        wiring.connect(m, core.codes, framer.codes)
        wiring.connect(m, framer.m_axis, wiring.flipped(self.m_axis))
        use_sensor = control.settings.use_sensor & self._design.has_sensor
        m.d.comb += [
            *(block.settings.eq(control.settings) for block in (front_end, core, framer)),
            *(block.load.eq(control.load) for block in (front_end, core)),
            core.run.eq(run),
            self.s_axis.tready.eq(beats.room & ~use_sensor),
            beats.put.eq(self.s_axis.tvalid & self.s_axis.tready),
            beats.entry.eq(Cat(self.s_axis.tdata, self.s_axis.tlast)),
        ]
        if self._design.has_sensor:
            m.submodules.sensor = sensor = SensorInput(self._design)
            wiring.connect(m, wiring.flipped(getattr(self, f"s_{self._design.input}")), sensor.port)
            wiring.connect(m, sensor.m_axi, wiring.flipped(self.m_axi))
            wiring.connect(m, sensor.origins, framer.origins)
            wiring.connect(m, sensor.tallies, framer.tallies)
            m.d.comb += [
                sensor.clock.eq(self.sensor_clk),
                sensor.run.eq(run),
                sensor.settings.eq(control.settings),
                sensor.load.eq(control.load),
                sensor.room.eq(beats.room),
                sensor.host.valid.eq(self.s_axis.tvalid),
                sensor.host.payload.eq(self.s_axis.tdata),
                control.status.eq(sensor.status),
                control.events.eq(sensor.events),
            ]
            with m.If(use_sensor):
                m.d.comb += [beats.put.eq(sensor.put), beats.entry.eq(sensor.beat)]
                m.d.comb += self.s_axis.tready.eq(sensor.host.ready)
        m.d.comb += [control.events.pixels_out.eq(framer.pixel_sent), control.events.frames_out.eq(framer.frame_sent)]
        return m
