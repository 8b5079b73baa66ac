"""`FrontEnd` in gateware: from the pixel stream to the records that a core reads, and the notes that pass it by.

beats → intake → running sums → windows → pooling → normaliser → assembler → records
           └────────────────── each pixel's own context ─────────────┘
"""

from amaranth.hdl import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.assembler import Assembler
from flimfpga.firmware.gateware.intake import Intake, stream_beat
from flimfpga.firmware.gateware.normaliser import Normaliser
from flimfpga.firmware.gateware.pooling.stage import PoolingStage
from flimfpga.firmware.gateware.ports import LOAD, NOTE, SETTINGS, record_beat
from flimfpga.firmware.gateware.windows import Windows
from flimfpga.firmware.interface.design import Design


class FrontEndStage(wiring.Component):
    """`capacity` is how many pixels the core between `records` and `notes` can hold."""

    def __init__(self, design: Design, capacity: int) -> None:
        self._design, self._capacity = design, capacity
        super().__init__(
            {
                "settings": In(SETTINGS),
                "load": In(LOAD),
                "beats": In(stream.Signature(stream_beat(design.width))),
                "records": Out(stream.Signature(record_beat(design.width))),
                "notes": Out(stream.Signature(NOTE)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, design = Module(), self._design
        m.submodules.intake = intake = Intake(design.width)
        m.submodules.windows = windows = Windows(design)
        m.submodules.normaliser = normaliser = Normaliser(design.width, self._capacity)
        m.submodules.assembler = assembler = Assembler(design.width)
        wiring.connect(m, wiring.flipped(self.beats), intake.beats)
        if design.row_pixels:
            m.submodules.pooling = pooling = PoolingStage(design.row_pixels)
            m.d.comb += [pooling.settings.eq(self.settings), pooling.load.eq(self.load)]
            wiring.connect(m, windows.out, pooling.windows)
        wiring.connect(m, (pooling if design.row_pixels else windows).out, normaliser.windows)
        wiring.connect(m, normaliser.heads, assembler.heads)
        wiring.connect(m, normaliser.shares, assembler.shares)
        wiring.connect(m, normaliser.notes, wiring.flipped(self.notes))
        wiring.connect(m, assembler.records, wiring.flipped(self.records))
        m.d.comb += [
            *(block.settings.eq(self.settings) for block in (intake, windows, normaliser, assembler)),
            *(block.load.eq(self.load) for block in (windows, normaliser, assembler)),
            *(block.valid.eq(intake.valid) for block in (windows, assembler)),
            *(block.raw.eq(intake.raw) for block in (windows, assembler)),
            intake.room.eq(windows.room),
        ]
        return m
