"""The pooling stage, between the windows and the normaliser.

    windows → enter → pass → pass → … → leave → windows
       └──────── each pixel's own total ───────┘

Inside there are no handshakes: the whole machine runs for one period whenever there is a pixel for it and room behind
it. After a frame it is fed blanks, which nothing takes in, until the last pixel is out. They are the next frame's
upper border too. At a start, blanks first replace whatever the rows held.
"""

from typing import Any

from amaranth.hdl import Cat, Const, EnableInserter, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.pipeline import Queue, delay, hold
from flimfpga.firmware.gateware.pooling.ends import SHARE, enter, leave
from flimfpga.firmware.gateware.pooling.functions import PIXEL, PassRegisters, with_fields
from flimfpga.firmware.gateware.pooling.passes import BLENDER, Blender, one_pass
from flimfpga.firmware.gateware.pooling.rows import Rows, paired
from flimfpga.firmware.gateware.pooling.timeline import PERIOD, Timeline, Wire, every
from flimfpga.firmware.gateware.ports import FACTS, LOAD, PAIR, SETTINGS, windows_stream
from flimfpga.firmware.gateware.verilog import module_text
from flimfpga.firmware.interface.pooling import ENDS_SECTION, LATENCY_PIXELS
from flimfpga.firmware.interface.records import PooledBy
from flimfpga.fixed.pixels import DARK_FRAC
from flimfpga.pooling.settings import REACH, SPACINGS

_ARRIVING = data.StructLayout({"total": signed(32), "tag": PIXEL["tag"].shape, "usable": 1, "real": 1})
_OWN = data.StructLayout({"total": signed(32), "clipped": 1, "flush": 1, "cut": 1})
_PAIRS_AFTER = 4  # cycles from a pixel's facts, by when the queue of windows has its first pair at the front
_CLEARED_ROWS_BITS = (2 * max(SPACINGS)).bit_length()


class _Machine(wiring.Component):
    """`arriving` holds for a period. `wants_pair`, `has_pair` and `has_facts` count only if it is enabled and clear."""

    def __init__(self, most_pixels: int) -> None:
        self._most_pixels = most_pixels
        inputs = {
            "settings": SETTINGS,
            "load": LOAD,
            "enable": 1,
            "element": range(PERIOD),
            "clearing": 1,
            "arriving": _ARRIVING,
            "pair": PAIR,
        }
        outputs = {"wants_pair": 1, "has_pair": 1, "pooled_pair": PAIR, "has_facts": 1, "facts": FACTS}
        super().__init__(
            {n: In(shape) for n, shape in inputs.items()} | {n: Out(shape) for n, shape in outputs.items()}
        )

    def _part(self, m: Module, name: str) -> Timeline:
        m.submodules[name] = part = Module()
        return Timeline(part, self.element)

    def _in_use(self, t: Timeline, pixel: Wire, time: int) -> Any:
        """High in the second cycle of each pair that the model has, of a real pixel whose pairs start at `time`."""
        real = t.at(pixel.map(lambda x: x.real), time - 1).value
        used = t.when(time - 1, every(2, 1)) & real & (t.index(time - 1)[1:] <= self.settings.last_pair)
        return delay(t.m, used, cleared=True)

    def elaborate(self, platform: Any) -> Any:
        m, arriving = Module(), Wire(self.arriving, 0, steady=True)
        t = self._part(m, "enter")
        m.d.comb += self.wants_pair.eq(self._in_use(t, arriving, _PAIRS_AFTER))
        pair = t.step(lambda x: Mux(self.wants_pair, x, 0), Wire(self.pair.as_value(), _PAIRS_AFTER))
        pair = t.take(pair, 1, 2).map(PAIR)
        windows = t.choose(every(2, 0), pair.map(lambda x: x[0]), pair.map(lambda x: x[1]))
        shares, guides = enter(t, PassRegisters(t, self.load, ENDS_SECTION), windows, arriving.map(lambda x: x.total))
        pixel = t.step(Cat, guides, arriving.map(lambda x: Cat(x.tag, x.usable, x.real))).map(PIXEL)

        blender = Blender()
        platform.add_file(f"{BLENDER}.v", module_text(blender, BLENDER))
        controls = {name: getattr(self, name) for name in ("enable", "element", "load")}
        for number, spacing in enumerate(SPACINGS):
            t, section = self._part(m, f"pass_{number}"), Const(number, blender.section.shape())
            rows = Rows(t, self._cleared(pixel), spacing, self._most_pixels, self.settings.image_width)
            shares, pixel = one_pass(t, rows, shares, blender.times, section=section, **controls)

        t, pixel = self._part(m, "leave"), self._cleared(pixel)
        pairs = paired(t, t.at(shares, max(shares.time, pixel.time - 1)))
        results = *leave(t, shares, pixel), pixel.map(lambda x: Cat(x.tag, x.real))
        time = max(pairs.time + PERIOD, *(wire.time for wire in results))
        assert time < LATENCY_PIXELS * PERIOD
        total, photons, blur, rest = (t.at(wire, time).value for wire in results)
        m.d.comb += [
            self.has_pair.eq(self._in_use(t, pixel, pairs.time)),
            *(
                out.eq(pairs.value.word_select(k, SHARE.width).as_signed() << DARK_FRAC)
                for k, out in enumerate(self.pooled_pair)
            ),
            self.has_facts.eq(t.when(time, [0]) & rest[-1]),
            self.facts.divisor.eq(total.shift_left(DARK_FRAC)),
            self.facts.tag.eq(rest[:-1]),
            self.facts.note.pooled.eq(photons),
            self.facts.note.blur.eq(blur),
        ]
        return EnableInserter(self.enable)(m)

    def _cleared(self, pixel: Wire) -> Wire:
        return with_fields(pixel, usable=~self.clearing, real=~self.clearing)


class PoolingStage(wiring.Component):
    """For rows of up to `most_pixels`. Unless the settings ask the board to pool, `windows` go straight `out`."""

    def __init__(self, most_pixels: int) -> None:
        self._most_pixels = most_pixels
        streams = {"windows": In(windows_stream()), "out": Out(windows_stream())}
        super().__init__({"settings": In(SETTINGS), "load": In(LOAD)} | streams)

    def elaborate(self, platform: object) -> Module:
        m, settings, given = Module(), self.settings, self.windows.facts.payload
        # A reset leaves the machine enabled, so that it can be loaded.
        running, element, ending = Signal(init=1), Signal(range(PERIOD)), Signal()
        m.submodules.machine = machine = _Machine(self._most_pixels)
        m.submodules.own = own = Queue(_OWN, REACH * (self._most_pixels + 1) + LATENCY_PIXELS, in_luts=False)
        m.submodules.pairs = pairs = Queue(PAIR, 4 * PERIOD, latency=PERIOD + 4)
        m.submodules.facts = facts = Queue(FACTS, PERIOD, latency=4)
        pools, room = delay(m, settings.pooling == PooledBy.BOARD), delay(m, pairs.room & facts.room)

        clearing, draining = Signal(init=1), Signal()
        blanks = clearing | draining
        starts = (ending | ~running) & pools & room & (blanks | self.windows.facts.valid)
        takes = starts & ~blanks
        m.d.sync += [
            running.eq(starts | running & ~ending),
            element.eq(element + running),
            ending.eq(running & (element == PERIOD - 2)),
        ]
        cleared = Signal(len(settings.image_width) + _CLEARED_ROWS_BITS + 1)
        enough = delay(m, Cat(Const(0, _CLEARED_ROWS_BITS), settings.image_width) + LATENCY_PIXELS)
        m.d.sync += [cleared.eq(cleared + ending), clearing.eq(clearing & ~delay(m, cleared > enough, cleared=True))]

        arriving = machine.arriving
        usable = ~given.note.clipped & ~given.tag[-1]
        real, column = Signal(), Signal.like(settings.image_width)
        with m.If(ending | ~running):
            m.d.sync += real.eq(takes)
        taken, note = delay(m, takes, cleared=True), delay(m, given.note)
        row_ends = delay(m, column == delay(m, settings.image_width - 1))
        with m.If(taken):
            m.d.sync += [column.eq(Mux(row_ends | note.flush, 0, column + 1)), draining.eq(note.flush)]
        counts = running & ~clearing
        sends = machine.has_facts & counts
        with m.If(delay(m, sends & own.out.payload.flush, cleared=True)):
            m.d.sync += draining.eq(0)
        latched = hold(m, Cat(given.note.total, given.tag[:-1], usable), ending | ~running)
        m.d.comb += [
            machine.settings.eq(settings),
            machine.load.eq(self.load),
            machine.enable.eq(running),
            machine.element.eq(element),
            machine.clearing.eq(clearing),
            arriving.eq(Cat(latched[:-1], latched[-1] & real, real)),
            machine.pair.eq(self.windows.pairs.payload),
            own.put.eq(taken),
            # A frame that ends within a row is not whole.
            own.entry.eq(Cat(note.total, note.clipped, note.flush, note.cut | note.flush & ~row_ends)),
            own.out.ready.eq(sends),
        ]

        pooled = Signal(FACTS)
        m.d.comb += pooled.eq(machine.facts)
        m.d.comb += [pooled.note[name].eq(own.out.payload[name]) for name, _ in _OWN]
        for queue, source, target, takes_one, gives_one, entry in (
            (
                pairs,
                self.windows.pairs,
                self.out.pairs,
                machine.wants_pair & counts,
                machine.has_pair & counts,
                machine.pooled_pair,
            ),
            (facts, self.windows.facts, self.out.facts, takes, sends, pooled),
        ):
            wiring.connect(m, queue.out, wiring.flipped(target))
            passes = ~pools & source.valid & queue.room
            m.d.comb += [
                source.ready.eq(takes_one | ~pools & queue.room),
                queue.put.eq(delay(m, gives_one | passes, cleared=True)),
                queue.entry.eq(delay(m, Mux(pools, entry.as_value(), source.payload.as_value()))),
            ]
        return m
