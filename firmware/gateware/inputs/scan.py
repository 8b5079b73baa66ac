"""From a time tagger's records to events: each photon's place in its line, the ends of lines, and the frame's end.

It takes a record every cycle and never waits. A photon's pixel is found by a binary search of the line's edges, with a
stage for each bit, so the edges can be any that never fall: a resonant mirror's, for instance.
"""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.inputs.feed import less_one
from flimfpga.firmware.gateware.pipeline import delay, ram, read, write
from flimfpga.firmware.gateware.ports import LOAD, SETTINGS, loads
from flimfpga.firmware.interface.inputs.photons import (
    BIN_SCALE_BITS,
    EVERY_CHANNEL,
    MARK_BITS,
    MAX_BINS,
    MAX_LINE_PIXELS,
    TIME_BITS,
    Tagger,
)

COLUMN_BITS = (MAX_LINE_PIXELS - 1).bit_length()
# `step` counts a line's pixels in the order in which they are scanned. A photon is never one of the other three.
EVENT = data.StructLayout(
    {"photon": 1, "line_ends": 1, "frame_ends": 1, "starts": 1, "step": COLUMN_BITS, "bin": range(MAX_BINS)}
)
_SEARCH_STAGES = 3  # for each bit: the RAM's two registers, and the comparison
_LUT_RAM_ENTRIES = 64
LATENCY = 7 + _SEARCH_STAGES * COLUMN_BITS
_FLAGS = data.StructLayout(dict.fromkeys(("photon", "line_ends", "frame_ends", "frame_mark", "wrong", "gap"), 1))


class ScanDecoder(wiring.Component):
    """Gives an `event`, if it is `found`, `LATENCY` cycles after its `record`.

    `starts` marks a frame's first event. It is `wrong` if its frame has too few or too many lines, or if time has run
    backwards, and it follows a `gap` if any record has since the last event.
    """

    def __init__(self) -> None:
        super().__init__(
            {"settings": In(SETTINGS), "load": In(LOAD), "valid": In(1), "record": In(32), "record_gap": In(1)}
            | {"found": Out(1), "event": Out(EVENT), "wrong": Out(1), "gap": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m, settings = Module(), self.settings
        photon, marks, time, steps = self._decode(m)
        bin_ = delay(m, delay(m, steps * settings.bin_scale))[BIN_SCALE_BITS:]  # at 3
        flags, tick, backward = self._follow(m, photon, marks, time)  # at 3

        placed = Signal(_FLAGS)
        m.d.sync += [
            placed.eq(flags),
            placed.photon.eq(flags.photon & (tick < settings.line_ticks) & (bin_ < settings.photon_bins)),
        ]
        column = self._search(m, delay(m, Mux(backward, less_one(m, settings.line_ticks) - tick, tick)[:TIME_BITS]))
        searching = _SEARCH_STAGES * COLUMN_BITS
        mirrored = less_one(m, settings.line_pixels)[:COLUMN_BITS] - column
        step = delay(m, Mux(delay(m, backward, searching + 1), mirrored, column)[:COLUMN_BITS])
        m.d.sync += self.event.bin.eq(delay(m, bin_[: len(self.event.bin)], LATENCY - 4))
        self._finish(m, delay(m, placed, searching + 1, cleared=True), step)
        return m

    def _decode(self, m: Module) -> tuple[Value, Value, Value, Value]:
        """Whether it is a wanted photon, its marks and its time, two cycles later; and its delay, one cycle later."""
        settings, record = self.settings, self.record
        picoharp = delay(m, settings.tagger == Tagger.PICOHARP)
        special = Mux(picoharp, record[28:].all(), record[31])
        overflows = Mux(picoharp, record[16:28] == 0, record[25:31].all())
        mask = Mux(picoharp, record[16 : 16 + MARK_BITS], Mux(record[29:31] == 0, record[25:29], 0))
        single = delay(m, settings.tagger == Tagger.HYDRAHARP_1) | (record[:10] == 0)
        jump = delay(m, Mux(picoharp, 1 << 16, Mux(single, 1, record[:10]) << 10))
        channel, ticks = (
            delay(m, Mux(picoharp, *fields)) for fields in ((record[28:], record[25:31]), (record[:16], record[:10]))
        )
        base = Signal(TIME_BITS)
        with m.If(delay(m, self.valid & special & overflows, cleared=True)):
            m.d.sync += base.eq(base + jump)
        wanted = (settings.photon_channel & EVERY_CHANNEL).any() | (channel == settings.photon_channel)
        photon = delay(m, delay(m, self.valid & ~special, cleared=True) & wanted, cleared=True)
        mask = delay(m, Mux(self.valid & special, mask, 0), cleared=True)
        marks = Cat((mask & settings[name]).any() for name in ("start_mark", "stop_mark", "frame_mark"))
        steps = delay(m, Mux(picoharp, record[16:28], record[10:25]))
        return photon, delay(m, marks, cleared=True), delay(m, (base + ticks)[:TIME_BITS]), steps

    def _follow(self, m: Module, photon: Value, marks: Value, time: Value) -> tuple[Any, Value, Value]:
        """Follow the lines. Returns the `_FLAGS`, the time within the line and the line's direction, a cycle later."""
        settings, (start, stop, frame) = self.settings, marks
        lines, line_start = Signal.like(settings.most_lines), Signal(TIME_BITS, reset_less=True)
        in_line, backward, begun, enough, too_many = Signal(), Signal(), Signal(), Signal(), Signal()
        last_line, one_line = less_one(m, settings.frame_lines), delay(m, settings.frame_lines == 1)
        with m.If(start):
            m.d.sync += [
                line_start.eq(time),
                lines.eq(Mux(frame, 1, lines + 1)),
                backward.eq(settings.two_way & lines[0] & ~frame),
                in_line.eq(frame | ~enough),
                begun.eq(1),
                enough.eq(Mux(frame, one_line, enough | (lines == last_line))),
                too_many.eq(~frame & (too_many | (lines == settings.most_lines))),
            ]
        with m.Elif(frame):
            m.d.sync += [signal.eq(0) for signal in (lines, in_line, begun, enough, too_many)]
        with m.Elif(stop):
            m.d.sync += in_line.eq(0)
        flags = Signal(_FLAGS)
        m.d.sync += [
            flags.photon.eq(photon & in_line),
            flags.line_ends.eq(in_line & marks.any()),
            flags.frame_ends.eq(frame & begun),
            flags.frame_mark.eq(frame),
            flags.wrong.eq(marks.any() & too_many | frame & begun & ~enough),
            flags.gap.eq(delay(m, self.valid & self.record_gap, 2, cleared=True)),
        ]
        return flags, delay(m, (time - line_start)[:TIME_BITS]), delay(m, backward)

    def _search(self, m: Module, tick: Value) -> Value:
        """The last pixel whose edge is not after `tick`."""
        loading, entry = (delay(m, value) for value in loads(self.load, "pixel_edges"))
        value, column = delay(m, self.load.value[:TIME_BITS]), Const(0, 0)
        for level in range(COLUMN_BITS):
            edges = ram(m, TIME_BITS, max(1 << level, 2), in_luts=1 << level <= _LUT_RAM_ENTRIES)
            write(m, edges, loading & (entry[level:] == 1), entry[:level], value)
            edge, tick = delay(m, read(m, edges, column)), delay(m, tick, _SEARCH_STAGES - 1)
            later = delay(m, tick >= edge)
            column, tick = Cat(later, delay(m, column, _SEARCH_STAGES)) if level else later, delay(m, tick)
        return column

    def _finish(self, m: Module, flags: Any, step: Value) -> None:
        """Drive the outputs, two cycles later."""
        settings, event, latest = self.settings, self.event, Signal(COLUMN_BITS)
        with m.If(flags.photon | flags.line_ends):
            m.d.sync += latest.eq(Mux(flags.photon, step, 0))
        reversed_, flags = delay(m, step < latest), delay(m, flags, cleared=True)

        # A scan that is joined without a frame mark could be any number of spare lines late.
        anchored, begun, gap = Signal(), Signal(), Signal()
        found = flags.photon | flags.line_ends | flags.frame_ends | flags.wrong
        m.d.sync += [
            anchored.eq(anchored | flags.frame_mark | (settings.most_lines == settings.frame_lines)),
            begun.eq((begun | found) & ~flags.frame_mark),
            gap.eq((gap | flags.gap) & ~found),
            self.found.eq(found),
            self.wrong.eq(flags.wrong | flags.photon & reversed_),
            self.gap.eq(gap | flags.gap),
            event.photon.eq(flags.photon),
            event.line_ends.eq(flags.line_ends),
            event.frame_ends.eq(flags.frame_ends),
            event.starts.eq(anchored & ~begun),
            event.step.eq(delay(m, step)),
        ]
