"""The input for time stamps, at a photon a cycle.

    records → scan → judge → events (a long queue) → sums of one pixel → pixels (a short queue) → bursts

Photons come in the order of their pixels, so no histogram is kept: each adds 1 to its window in one row of sums,
which leaves when a photon of a later pixel comes. If the memory falls behind, the events queue up, and then photons
are dropped and counted. The last places are kept for the ends of lines, without which the frame would be lost.
"""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.inputs import scan
from flimfpga.firmware.gateware.inputs.feed import BEAT_BITS, VERDICTS, Judge, bursts, less_one
from flimfpga.firmware.gateware.pipeline import Queue, count, delay, hold, ram, read, write
from flimfpga.firmware.gateware.ports import LOAD, PHOTON_STREAM, SETTINGS, loads, words
from flimfpga.firmware.interface.inputs.photons import MAX_BINS, MAX_WINDOWS, QUEUED_EVENTS
from flimfpga.fixed.steps import WORD

_KEPT_FOR_MARKS = QUEUED_EVENTS // 8
_MARGIN = 4  # cycles from an event to the flags that count it
_SUM_LATENCY = 3
# In this order: go back to the first pixel, write `sums` at `step`, fill the line with zeros, seal the frame.
_ORDER = data.StructLayout(
    dict.fromkeys(("starts", "lit", "line_ends", "frame_ends"), 1)
    | {"step": scan.COLUMN_BITS, "sums": WORD.bits * MAX_WINDOWS}
)


class PhotonInput(wiring.Component):
    """Takes records from `port`, or with `from_host` from the beats of `host`, which wait rather than being dropped."""

    def __init__(self, width: int) -> None:
        self._width = width
        super().__init__(
            {
                "settings": In(SETTINGS),
                "load": In(LOAD),
                "port": In(PHOTON_STREAM),
                "gap": In(1),
                "host": In(stream.Signature(words(width))),
                "buffer_free": In(1),
                "verdicts": Out(VERDICTS),
                "bursts": Out(bursts(width)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, settings = Module(), self.settings
        m.submodules.scan = scanned = scan.ScanDecoder()
        m.submodules.judge = judge = Judge()
        m.submodules.events = events = Queue(scan.EVENT, QUEUED_EVENTS, in_luts=False)
        m.submodules.orders = orders = Queue(_ORDER, 16, latency=_SUM_LATENCY)
        level, event = Signal(range(QUEUED_EVENTS + 1)), scanned.event
        mark_room, photon_room, host_room = (
            delay(m, level < QUEUED_EVENTS - spare, cleared=True)
            for spare in (_MARGIN, _KEPT_FOR_MARKS, _KEPT_FOR_MARKS + scan.LATENCY + 2 * _MARGIN)
        )
        sent, record = self._unpack(m, host_room)
        dropped = event.photon & ~event.starts & ~photon_room
        m.d.comb += [
            scanned.settings.eq(settings),
            scanned.load.eq(self.load),
            scanned.valid.eq(delay(m, Mux(settings.from_host, sent, self.port.tvalid), cleared=True)),
            scanned.record.eq(delay(m, Mux(settings.from_host, record, self.port.tdata))),
            scanned.record_gap.eq(delay(m, self.gap & ~settings.from_host)),
            judge.valid.eq(scanned.found),
            judge.starts.eq(event.starts),
            judge.ends.eq(event.frame_ends),
            judge.wrong.eq(scanned.wrong),
            judge.room.eq(self.buffer_free & mark_room & ~scanned.gap),
            self.verdicts.eq(judge.verdicts),
            self.verdicts.dropped.eq(judge.keep & dropped),
            events.put.eq(delay(m, judge.keep & ~dropped, cleared=True)),
            events.entry.eq(delay(m, event)),
            events.out.ready.eq(orders.room),
        ]
        taken = delay(m, events.out.valid & orders.room, cleared=True)
        m.d.sync += level.eq(level + events.put - taken)
        self._sum(m, taken, delay(m, events.out.payload), orders)
        self._write(m, orders.out)
        return m

    def _unpack(self, m: Module, room: Value) -> tuple[Value, Value]:
        """The host's records, one at a time."""
        full, records = Signal(), self._width // 2
        index, last = count(m, full & room, records - 1, (records - 1).bit_length())
        m.d.comb += self.host.ready.eq(~full)
        m.d.sync += full.eq(Mux(full, ~(room & last), self.host.valid))
        return full & room, hold(m, self.host.payload.as_value(), ~full).word_select(index, 32)

    def _sum(self, m: Module, valid: Value, event: Any, orders: Queue) -> None:
        """Add each photon to its pixel. An order is put two cycles after the event that calls for it."""
        table = ram(m, MAX_WINDOWS, MAX_BINS)
        loading, entry = loads(self.load, "photon_windows")
        write(m, table, delay(m, loading), delay(m, entry), delay(m, self.load.value))
        window = delay(m, read(m, table, event.bin))

        lit, step = Signal(), hold(m, event.step, valid & event.photon)
        with m.If(valid):
            m.d.sync += lit.eq(event.photon)
        same, was_lit, its_step = delay(m, event.step == step), delay(m, lit & ~event.starts), delay(m, step, 2)
        valid, event = delay(m, valid, cleared=True), delay(m, event)
        goes_on = event.photon & was_lit & same
        adds, fresh, sums = delay(m, valid & event.photon), delay(m, ~goes_on), []
        for index in range(MAX_WINDOWS):
            total, full = Signal(WORD.bits + 1, reset_less=True, name=f"window_{index}"), Signal(reset_less=True)
            with m.If(adds):
                m.d.sync += [
                    total.eq(Mux(fresh, 0, total[:-1]) + window[index]),
                    full.eq(~fresh & (full | total[-1])),
                ]
            sums.append(total[:-1] | (full | total[-1]).replicate(WORD.bits))
        order: Any = orders.entry
        m.d.comb += [
            orders.put.eq(delay(m, valid & ~goes_on & (was_lit | event.starts | ~event.photon), cleared=True)),
            order.lit.eq(delay(m, was_lit)),
            order.step.eq(its_step),
            order.sums.eq(Cat(sums)),
            *(order[name].eq(delay(m, event[name])) for name in ("starts", "line_ends", "frame_ends")),
        ]

    def _write(self, m: Module, orders: Any) -> None:
        """Write every pixel of each line, dark ones too. A beat of a record goes to the slot for its plane."""
        settings, out, order = self.settings, self.bursts, orders.payload
        planes = delay(m, (settings.pixel_words + (self._width - 1))[(self._width - 1).bit_length() :])
        last_step = less_one(m, settings.line_pixels)[: scan.COLUMN_BITS]
        step, column, backward = Signal(scan.COLUMN_BITS), Signal(scan.COLUMN_BITS), Signal()
        line, block = Signal.like(out.burst), Signal.like(settings.line_bursts)
        owes_pixel, owes_line, shines, line_ends, block_ends, writing = (Signal() for _ in range(6))
        plane, last_plane = Signal.like(out.ahead), Signal()
        one_plane, before_last = delay(m, planes == 1), delay(m, (planes - 2)[: len(plane)])
        with m.FSM():
            with m.State("fetch"), m.If(orders.valid):
                m.d.sync += [owes_pixel.eq(order.lit), owes_line.eq(order.line_ends)]
                with m.If(order.starts):
                    m.d.sync += [signal.eq(0) for signal in (step, column, backward, line, block)]
                m.next = "choose"
            with m.State("choose"):
                m.d.sync += [
                    shines.eq(owes_pixel & (step == order.step)),
                    line_ends.eq(step == last_step),
                    block_ends.eq(Mux(backward, column[:BEAT_BITS] == 0, column[:BEAT_BITS].all())),
                ]
                with m.If(~owes_pixel & ~owes_line):
                    m.d.comb += orders.ready.eq(1)
                    m.next = "fetch"
                with m.Elif(out.room):
                    m.d.sync += [writing.eq(1), plane.eq(0), last_plane.eq(one_plane)]
                    m.next = "write"
            with m.State("write"):
                m.d.sync += [writing.eq(~last_plane), plane.eq(plane + 1)]
                m.d.sync += last_plane.eq(~last_plane & (plane == before_last))
                with m.If(last_plane):
                    m.next = "choose"

        with m.If(last_plane):
            m.d.sync += owes_pixel.eq(owes_pixel & ~shines)
            with m.If(line_ends):  # A two-way scan turns round where it is.
                m.d.sync += [owes_line.eq(0), step.eq(0), line.eq(line + settings.line_bursts)]
                m.d.sync += backward.eq(settings.two_way & ~backward)
                with m.If(~settings.two_way):
                    m.d.sync += [column.eq(0), block.eq(0)]
            with m.Else():
                m.d.sync += [step.eq(step + 1), column.eq(column + Mux(backward, -1, 1))]
                with m.If(block_ends):
                    m.d.sync += block.eq(Mux(backward, block - planes, block + planes))

        leaves = block_ends | line_ends
        beat = Mux(
            shines, order.sums.word_select(plane[: (MAX_WINDOWS // self._width - 1).bit_length()], len(out.words)), 0
        )
        m.d.comb += [
            out.put.eq(delay(m, writing, 2, cleared=True)),
            out.words.eq(delay(m, beat, 2)),
            out.position.eq(delay(m, column[:BEAT_BITS], 2)),
            out.ahead.eq(delay(m, Mux(leaves, 0, plane), 2)),
            out.finish.eq(delay(m, writing & leaves, 2, cleared=True)),
            out.burst.eq(delay(m, delay(m, line) + delay(m, block + plane))),
            out.seal.eq(delay(m, orders.ready & order.frame_ends, 2, cleared=True)),
        ]
