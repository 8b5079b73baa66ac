"""The parts that every pipeline here is made of.

Pipelines never stall. Each ends in a `Queue`, whose `room` stops the pipeline's start early enough for everything
under way to land. So no ready signal has to reach thousands of flip-flops within a cycle.
"""

import itertools
import zlib
from typing import Any, cast

from amaranth.hdl import Cat, Const, Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.naming import name_from_caller

CRC_START = 0xFFFF_FFFF
_FRONT_ENTRIES = 16
# Synthesis makes three or more registers in a row a shift-register LUT. Flip-flops are the more plentiful.
SHORT_DELAY, KEEP = 8, {"keep": 1}


def delay(m: Module, value: Any, cycles: int = 1, *, cleared: bool = False) -> Any:
    """`value`, some cycles later. Call it outside any `m.If`, which would become its registers' enable.

    Only valid bits need to be `cleared` by a reset. The rest then pack into DSP slices and shift-register LUTs.
    """
    name = name_from_caller("stage")
    for left in reversed(range(cycles)):
        attrs = KEEP if cycles <= SHORT_DELAY and left and left % 2 == 0 else {}
        later = Signal(value.shape(), reset_less=not cleared, name=f"{name}_early{left}" if left else name, attrs=attrs)
        m.d.sync += later.eq(value)
        value = later
    return value


def hold(m: Module, value: Any, when: Value) -> Any:
    """`value` as it was in the last cycle in which `when` was high."""
    held = Signal(value.shape(), reset_less=True, name=name_from_caller("held"))
    with m.If(when):
        m.d.sync += held.eq(value)
    return held


def count(m: Module, step: Value, last: Value | int, bits: int) -> tuple[Signal, Value]:
    """A counter from 0 to `last` that moves on at each `step`, and whether it is at its end."""
    counter = Signal(bits, name=name_from_caller("counter"))
    at_end = counter == last
    with m.If(step):
        m.d.sync += counter.eq(Mux(at_end, 0, counter + 1))
    return counter, at_end


def count_to_setting(m: Module, step: Value, last: Value) -> tuple[Signal, Value]:
    """Like `count`, for a `last` that changes only while stopped. Its end is then known a step ahead."""
    counter, arrived = Signal(len(last), name=name_from_caller("counter")), Signal()
    before_last, is_zero = delay(m, (last - 1)[: len(last)]), delay(m, last == 0)
    at_end = arrived | is_zero
    with m.If(step):
        m.d.sync += [counter.eq(Mux(at_end, 0, counter + 1)), arrived.eq(counter == before_last)]
    return counter, at_end


def saturate(value: Value, bits: int) -> Value:
    """A signed value clipped to `bits` bits."""
    top, most = value[bits - 1 :], (1 << (bits - 1)) - 1
    return Mux(top.any() & ~top.all(), Mux(value[-1], most + 1, most), value[:bits])[:bits].as_signed()


def top_bit(value: Value) -> Value:
    """The position of the highest bit that is set, or 0, as a tree of choices."""
    if len(value) == 1:
        return Const(0, 0)
    half = 1 << (len(value) - 1).bit_length() - 1
    lower, upper = value[:half], value[half:]
    return Cat(Mux(upper.any(), top_bit(upper), top_bit(lower))[: (half - 1).bit_length()], upper.any())


def next_crc(crc: Value, word: Value) -> Value:
    """The register of a CRC-32 after a word. It is linear in their XOR, so zlib itself gives the matrix."""
    columns = [zlib.crc32((1 << bit).to_bytes(4, "little"), CRC_START) ^ CRC_START for bit in range(32)]
    rows = [sum((column >> row & 1) << bit for bit, column in enumerate(columns)) for row in range(32)]
    mixed = crc ^ word
    return Cat((mixed & row).xor() for row in rows)


def mirrored(address: Value, flip: Value) -> Value:
    """Two pages share a memory by growing from its two ends, so one alone can be nearly as large as all of it."""
    return address ^ flip.replicate(len(address))


def ram(m: Module, shape: ShapeLike, depth: int, *, in_luts: bool = False, apart: bool = False) -> Memory:
    """A memory. Wide, shallow ones go `in_luts`, where synthesis would spend several block RAMs on each.

    `apart` promises that nothing uses an entry that was read in the cycle of its write. Without that promise, an ECP5's
    slow block RAM is followed by logic that returns the old entry.
    """
    attrs: dict[str, Any] = {"ram_style": "distributed"} if in_luts else {"no_rw_check": 1} if apart else {}
    memory = Memory(shape=shape, depth=depth, init=[], attrs=attrs)
    name = name_from_caller("memory")
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    m.submodules[next(free for free in names if not hasattr(m.submodules, free))] = memory
    return memory


def _unname(*signals: Any) -> None:
    """So that the registers that drive them keep their own names in the Verilog."""
    for signal in signals:
        cast(Signal, Value.cast(signal)).name = ""


def write(m: Module, memory: Memory, enable: Value, address: Value, value: Any) -> None:
    port = memory.write_port()
    _unname(port.en, port.addr, port.data)
    m.d.comb += [port.en.eq(enable), port.addr.eq(address), port.data.eq(value)]


def read(m: Module, memory: Memory, address: Value, enable: Value | int = 1) -> Any:
    """The entry at `address`, one cycle later."""
    port = memory.read_port()
    _unname(port.en, port.addr)
    cast(Signal, Value.cast(port.data)).name = name_from_caller("entry")
    m.d.comb += [port.addr.eq(address), port.en.eq(enable)]
    return port.data


class Queue(wiring.Component):
    """A FIFO of at least `depth` entries. An entry may be `put` up to `latency` cycles after `room` was high."""

    def __init__(self, shape: ShapeLike, depth: int, *, latency: int = 0, in_luts: bool = True) -> None:
        self._shape, self._bits, self._latency, self._in_luts = shape, (depth - 1).bit_length(), latency, in_luts
        super().__init__({"put": In(1), "entry": In(shape), "room": Out(1), "out": Out(stream.Signature(shape))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        memory = ram(m, self._shape, 1 << self._bits, in_luts=self._in_luts, apart=True)
        head, tail, level = Signal(self._bits), Signal(self._bits), Signal(self._bits + 1)
        holds = Signal()
        write(m, memory, self.put, tail, self.entry)
        if self._in_luts:
            fetch = holds & (self.out.ready | ~self.out.valid)
            m.d.comb += self.out.payload.eq(read(m, memory, head, fetch))
            m.d.sync += self.out.valid.eq(fetch | self.out.valid & ~self.out.ready)
        else:
            fetch = through_front(m, holds, read(m, memory, head), self.out)
        # `fetch` comes late in the cycle, so it chooses between sums and enters none.
        m.d.sync += [
            tail.eq(Mux(self.put, tail + 1, tail)),
            head.eq(Mux(fetch, head + 1, head)),
            level.eq(Mux(self.put == fetch, level, Mux(self.put, level + 1, level - 1))),
            holds.eq(self.put | level[1:].any() | holds & ~fetch),
            self.room.eq(level <= memory.depth - self._latency - 2),
        ]
        return m


def through_front(m: Module, holds: Value, entry: Any, out: Any) -> Value:
    """Bring a block RAM's entries to the stream `out`. Returns when to fetch one, to be at `entry` a cycle later.

    Such a RAM reads fast only into a plain register, which cannot wait. So a short queue follows that register.
    """
    m.submodules.front = front = Queue(entry.shape(), _FRONT_ENTRIES, latency=2)
    wiring.connect(m, front.out, wiring.flipped(out))
    fetch = holds & front.room
    m.d.comb += [front.put.eq(delay(m, fetch, 2, cleared=True)), front.entry.eq(delay(m, entry))]
    return fetch


class Pages(wiring.Component):
    """Keeps track of two pages that are filled and drained in turn. With `single`, only one is in use at a time.

    `filled` and `drained` each end a page. The `note` given with `filled` shows as `noted` while that page drains.
    """

    def __init__(self, note: ShapeLike = 0) -> None:
        inputs = {"single": In(1), "filled": In(1), "drained": In(1), "note": In(note)}
        flags = dict.fromkeys(("can_fill", "can_drain", "fill_page", "drain_page"), Out(1))
        super().__init__(inputs | flags | {"noted": Out(note), "full": Out(2)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        both = Signal()
        next_both = (both | self.can_drain & self.filled) & ~self.drained
        next_either = both | self.filled | self.can_drain & ~self.drained
        m.d.comb += self.full.eq(both + self.can_drain)
        m.d.sync += [
            both.eq(next_both),
            self.can_drain.eq(next_either),
            self.can_fill.eq(~Mux(self.single, next_either, next_both)),
            self.fill_page.eq(self.fill_page ^ self.filled),
            self.drain_page.eq(self.drain_page ^ self.drained),
        ]
        notes = [hold(m, Value.cast(self.note), self.filled & (self.fill_page == page)) for page in (0, 1)]
        m.d.comb += self.noted.eq(Mux(self.drain_page, notes[1], notes[0]))
        return m
