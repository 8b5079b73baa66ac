"""Joins each pixel's codes with its note, judges it as `FrontEnd.judge` does, and sends result frames."""

from typing import Any

import numpy as np
from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.pipeline import CRC_START, Queue, delay, next_crc
from flimfpga.firmware.gateware.ports import CODES, NOTE, SETTINGS, axi_stream
from flimfpga.firmware.interface.frames import MAGIC, RECORD, TRAILER, Fault
from flimfpga.fixed.pixels import ABSENT, VERSION_1_OUTPUTS, Flag, Output

# What the sensor input knows about a frame that it has read back.
ORIGIN = data.StructLayout({"number": 32, "memory_fault": 1})
TALLY_WORD = data.StructLayout({"word": 32, "last": 1})

_RECORD_WORDS, _TRAILER_WORDS = RECORD.itemsize // 4, TRAILER.itemsize // 4


def _pack(layout: np.dtype, **fields: Value | int) -> Value:
    return Cat(
        (Const(0, 8 * layout[name].itemsize) | fields[name])[: 8 * layout[name].itemsize] for name in layout.names or ()
    )


class Framer(wiring.Component):
    """`pixel_sent` and `frame_sent` pulse as each is queued for the port."""

    def __init__(self) -> None:
        super().__init__(
            {
                "settings": In(SETTINGS),
                "codes": In(stream.Signature(CODES)),
                "notes": In(stream.Signature(NOTE)),
                "origins": In(stream.Signature(ORIGIN)),
                "tallies": In(stream.Signature(TALLY_WORD)),
                "m_axis": Out(axi_stream(32)),
                "pixel_sent": Out(1),
                "frame_sent": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, settings = Module(), self.settings
        codes, note, origin = self.codes.payload, self.notes.payload, self.origins.payload
        m.submodules.queue = queue = Queue(data.StructLayout({"word": 32, "last": 1}), 16, latency=3)
        closing, cut, pixels, frames = Signal(), Signal(), Signal(32), Signal(32)
        # A sensor's frame has its tally between its pixels and its trailer. Its origin comes before the tally does.
        tallying, tally = Signal(), self.tallies.payload
        step = queue.room & Mux(closing, ~tallying, self.codes.valid & self.notes.valid)
        tallied = queue.room & tallying & self.tallies.valid
        index, last = Signal(range(max(_RECORD_WORDS, _TRAILER_WORDS))), Signal()
        with m.If(step):
            before_last = index == Mux(closing, _TRAILER_WORDS - 2, _RECORD_WORDS - 2)
            m.d.sync += [index.eq(Mux(last, 0, index + 1)), last.eq(before_last)]
        # What was there for the first word is still there for the last, which therefore waits only for room.
        m.d.comb += [
            self.pixel_sent.eq(queue.room & last & ~closing),
            self.frame_sent.eq(queue.room & last & closing),
            self.codes.ready.eq(self.pixel_sent),
            self.notes.ready.eq(self.pixel_sent),
            self.tallies.ready.eq(tallied),
            self.origins.ready.eq(self.frame_sent),
        ]
        with m.If(self.pixel_sent):
            m.d.sync += [closing.eq(note.flush), cut.eq(note.cut)]
            m.d.sync += tallying.eq(note.flush & settings.use_sensor)
        with m.If(tallied & tally.last):
            m.d.sync += tallying.eq(0)
        with m.If(self.frame_sent):
            m.d.sync += closing.eq(0)
        # Neither count is in a trailer's first word, so they may follow a cycle late.
        counts_pixel, counts_frame = (delay(m, sent, cleared=True) for sent in (self.pixel_sent, self.frame_sent))
        with m.If(counts_pixel):
            m.d.sync += pixels.eq(pixels + 1)
        with m.If(counts_frame):
            m.d.sync += [pixels.eq(0), frames.eq(frames + 1)]

        # The flags are not in a record's first word, so they have a cycle to settle.
        raised = {
            Flag.CLIPPED: note.clipped,
            Flag.TOO_DIM: note.too_dim,
            Flag.NO_DECAY: codes[Output.NO_DECAY] > 0,
            Flag.OUT_OF_RANGE: (codes[Output.LOG_TAU_AMP] < settings.tau_low)
            | (codes[Output.LOG_TAU_INT] > settings.tau_high),
        }
        faults = {Fault.CUT_SHORT: cut, Fault.MEMORY: settings.use_sensor & origin.memory_fault}
        shown = [
            code if output < VERSION_1_OUTPUTS else Mux(settings.version_1, ABSENT, code)[: len(code)]
            for output, code in enumerate(codes)
        ]
        others = {name: note[name] for name in ("pooled", "blur", "total")}
        record = _pack(RECORD, codes=Cat(shown), flags=delay(m, _bits(raised)), unused=0, **others)
        number = Mux(settings.use_sensor, origin.number, frames)
        trailer = _pack(
            TRAILER, magic=MAGIC, faults=_bits(faults), label=settings.label, number=number, pixels=pixels, checksum=0
        )
        of_record, of_trailer = (delay(m, words.word_select(index, 32)) for words in (record, trailer))
        of_frame = Mux(delay(m, closing), of_trailer, of_record)
        word = delay(m, Mux(delay(m, tallying), delay(m, tally.word), of_frame))

        valid, is_checksum = delay(m, step | tallied, 2, cleared=True), delay(m, self.frame_sent, 2)
        crc = Signal(32, init=CRC_START)
        with m.If(valid):
            m.d.sync += crc.eq(Mux(is_checksum, CRC_START, next_crc(crc, word)))
        m.d.comb += [
            queue.put.eq(valid),
            queue.entry.word.eq(Mux(is_checksum, ~crc, word)),
            queue.entry.last.eq(is_checksum),
            self.m_axis.tdata.eq(queue.out.payload.word),
            self.m_axis.tlast.eq(queue.out.payload.last),
            self.m_axis.tvalid.eq(queue.out.valid),
            queue.out.ready.eq(self.m_axis.tready),
        ]
        return m


def _bits(conditions: dict[Any, Value]) -> Value:
    """Flags that are numbered from the lowest bit up, as one value."""
    return Cat(conditions[flag] for flag in sorted(conditions))
