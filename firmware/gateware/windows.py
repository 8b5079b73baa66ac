"""`FrontEnd.gather` in gateware, from a pixel's running sums: two windows a cycle.

The sums wait in a ring of rows. A window is the sum at its edge less that at the edge before, plus the pixel's whole
light if it runs over the last column to the first. One more cycle a pixel reads the edge before the first window.
"""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware import intake
from flimfpga.firmware.gateware.pipeline import Queue, count_to_setting, delay, hold, ram, read, write
from flimfpga.firmware.gateware.ports import FACTS, HEADER, LOAD, PAIR, SETTINGS, loaded_table, windows_stream
from flimfpga.firmware.gateware.running_sums import LIGHT_BITS, SUMMED, RunningSums, sums_row
from flimfpga.firmware.interface.design import Design
from flimfpga.firmware.interface.edges import EDGE
from flimfpga.firmware.interface.records import PooledBy
from flimfpga.fixed.front_end import EXPOSURE, MAX_BINS
from flimfpga.fixed.pixels import ABSENT, DARK_FRAC
from flimfpga.fixed.steps import WORD

_READ_STAGES = 4  # from a step to the rows that hold its edges
_SIGNAL_STAGES = 8
_FACTS_STAGES = _SIGNAL_STAGES + 2
_WAITING_PIXELS = 32
_LUT_ROWS = 128  # Up to this many, the rows are too wide for block RAM to pay.


class Windows(wiring.Component):
    """Takes the beats of an `Intake`, while it has `room`."""

    def __init__(self, design: Design) -> None:
        self._design = design
        inputs = {"settings": In(SETTINGS), "load": In(LOAD), "valid": In(1), "raw": In(intake.raw_beat(design.width))}
        super().__init__(inputs | {"room": Out(1), "out": Out(windows_stream())})

    def elaborate(self, platform: object) -> Module:
        m, settings = Module(), self.settings
        m.submodules.running = running = RunningSums(self._design)
        latency = intake.LATENCY + running.latency
        m.submodules.summed = summed = Queue(SUMMED, _WAITING_PIXELS, latency=latency + 1)
        # A pixel's total comes after its windows, so all of them must be able to wait.
        m.submodules.pairs = pairs = Queue(PAIR, MAX_BINS, latency=_SIGNAL_STAGES + 1, in_luts=False)
        m.submodules.facts = facts = Queue(FACTS, _WAITING_PIXELS, latency=_FACTS_STAGES + 1)
        wiring.connect(m, pairs.out, wiring.flipped(self.out.pairs))
        wiring.connect(m, facts.out, wiring.flipped(self.out.facts))
        m.d.comb += [
            *(getattr(running, name).eq(getattr(self, name)) for name in ("settings", "load", "valid", "raw")),
            summed.put.eq(running.ended),
            summed.entry.eq(running.summed),
        ]

        step, opening = summed.out.valid & delay(m, pairs.room & facts.room), Signal(init=1)
        pair, last_pair = count_to_setting(m, step & ~opening, settings.last_pair)
        ends = step & ~opening & last_pair
        with m.If(step):
            m.d.sync += opening.eq(ends)
        m.d.comb += summed.out.ready.eq(ends)
        edges = loaded_table(m, self.load, "edges", data.StructLayout(EDGE), MAX_BINS // 2, pair, banks=2, in_luts=True)
        columns = edges[0].column, Mux(delay(m, opening, 2), settings.first_edge, edges[1].column)
        sums, has_rows = self._keep_rows(m, running, columns, ends, latency)
        m.d.comb += self.room.eq(delay(m, has_rows & summed.room))

        pixel, in_pixel = summed.out.payload, delay(m, step & ~opening, _SIGNAL_STAGES, cleared=True)
        by_host = delay(m, settings.pooling == PooledBy.HOST)
        dark = Mux(by_host, HEADER(settings.shared_header).dark, pixel.header.dark)
        signals = self._signals(m, pixel, dark, edges, sums, step)
        m.d.comb += [pairs.put.eq(in_pixel), pairs.entry.eq(Cat(signals))]

        both, total = delay(m, (signals[0] + signals[1])[:32]), Signal(signed(32), reset_less=True)
        adds, clears = delay(m, step, _SIGNAL_STAGES + 1), delay(m, opening, _SIGNAL_STAGES + 1)
        with m.If(adds):
            m.d.sync += total.eq(Mux(clears, 0, total + both))
        m.d.comb += [
            facts.put.eq(delay(m, ends, _FACTS_STAGES, cleared=True)),
            facts.entry.divisor.eq(total),
            facts.entry.tag.eq(delay(m, pixel.header.tag, _FACTS_STAGES)),
            facts.entry.note.total.eq(total),
            facts.entry.note.pooled.eq(delay(m, Mux(by_host, pixel.header.dark, ABSENT)[: WORD.bits], _FACTS_STAGES)),
            facts.entry.note.blur.eq(ABSENT),
            facts.entry.note.clipped.eq(delay(m, pixel.clipped | pixel.overflows, _FACTS_STAGES)),
            facts.entry.note.flush.eq(delay(m, pixel.flush, _FACTS_STAGES)),
            facts.entry.note.cut.eq(delay(m, pixel.cut, _FACTS_STAGES)),
        ]
        return m

    def _keep_rows(
        self, m: Module, running: RunningSums, columns: tuple[Value, Value], ends: Value, latency: int
    ) -> tuple[list[Value], Value]:
        """The running sums at `columns`, which come two cycles after a step, and whether the ring has room."""
        width, settings = self._design.width, self.settings
        depth, column_bits = 2 * self._design.columns // width, (width - 1).bit_length()
        rows = ram(m, sums_row(width), depth, in_luts=depth <= _LUT_ROWS, apart=True)
        head, tail = Signal(range(2 * depth)), Signal(range(2 * depth))
        beats = delay(m, (settings.record_beats - settings.header_beats)[: len(head)])
        write(m, rows, running.has_row, tail, running.row)
        m.d.sync += tail.eq(tail + running.has_row)
        with m.If(delay(m, ends, 2, cleared=True)):
            m.d.sync += head.eq(head + beats)
        sums = []
        for column in columns:
            address = delay(m, (head + column[column_bits:])[: len(head) - 1])
            row = read(m, rows, address)
            row = row if depth <= _LUT_ROWS else delay(m, row)
            place = delay(m, column[:column_bits], 2 if depth <= _LUT_ROWS else 3)
            sums.append(delay(m, row[place], 2 if depth <= _LUT_ROWS else 1))
        used = delay(m, (tail - head)[: len(head)])
        return sums, used < depth - latency - _READ_STAGES

    def _signals(
        self, m: Module, pixel: Any, dark: Value, edges: list[Any], sums: list[Value], step: Value
    ) -> list[Value]:
        """Both windows above their dark levels, `_SIGNAL_STAGES` after a step. `sums` come two cycles before that."""
        before_last = _SIGNAL_STAGES - 1
        previous = hold(m, sums[1], delay(m, step, before_last - 1))
        light, overflows = delay(m, pixel.light, before_last - 2), delay(m, pixel.overflows, before_last)
        dark, signals = delay(m, dark, 3), []
        for edge, start, stop in zip(edges, (previous, sums[0]), sums, strict=True):
            round_again = delay(m, Mux(delay(m, edge.wraps, before_last - 4), light, 0))
            low, high = Mux(self.settings.reversed, stop, start), Mux(self.settings.reversed, start, stop)
            window = delay(m, (high - low + round_again)[:LIGHT_BITS])
            product = delay(m, dark * delay(m, edge.exposure), 2)
            level = delay(m, product[EXPOSURE.frac :], before_last - 5)
            signals.append(delay(m, ((Mux(overflows, 0, window) << DARK_FRAC) - level)[:32].as_signed()))
        return signals
