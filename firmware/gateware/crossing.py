"""A queue between two clocks.

Amaranth's own works out full and empty, adds and Gray-codes within one cycle, which takes over 6 ns on a 7-series part.
Here each of those ends in a register. So each side learns of the other later, and the queue is never quite filled.
"""

from amaranth.hdl import Cat, DomainRenamer, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.pipeline import KEEP, delay, through_front

_UNSEEN = 3  # entries that can be put before `room` shows the first of them
_SYNCHRONISER = KEEP | {"ASYNC_REG": "TRUE"}


def _gray(value: Value) -> Value:
    return value ^ value >> 1


def _binary(gray: Value) -> Value:
    return Cat(gray[bit:].xor() for bit in range(len(gray)))


def _pointer(m: Module, domain: str, name: str, step: Value, bits: int) -> tuple[Signal, Signal, Value]:
    """A count of each `step`, its Gray code, and the code that comes next."""
    place, code = Signal(bits, name=name), Signal(bits, name=f"{name}_code")
    ahead = Signal(bits, init=1, name=f"{name}_ahead")
    with m.If(step):
        m.d[domain] += [ahead.eq(ahead + 1), place.eq(ahead), code.eq(_gray(ahead))]
    return place, code, _gray(ahead)


def _synchronised(m: Module, domain: str, code: Signal) -> Signal:
    caught, settled = (Signal(len(code), name=f"{code.name}_{end}", attrs=_SYNCHRONISER) for end in ("caught", "seen"))
    m.d[domain] += [caught.eq(code), settled.eq(caught)]
    return settled


class CrossingQueue(wiring.Component):
    """`put`, `entry`, `room` and `level` are in the domain `writer`, and `out` is in `reader`.

    `depth` is a power of 2. `level` counts an entry from 2 cycles after its `put`, until some cycles after it has left.
    Resetting both domains together, for 4 cycles of each, empties the queue; one must never be reset alone.
    With `always_ready` it is made of LUTs, and `out` cannot wait.
    """

    def __init__(self, bits: int, depth: int, *, writer: str, reader: str, always_ready: bool = False) -> None:
        self._depth, self._writer, self._reader, self._always_ready = depth, writer, reader, always_ready
        members = {"put": In(1), "entry": In(bits), "room": Out(1), "level": Out(range(depth + 1))}
        super().__init__(members | {"out": Out(stream.Signature(bits, always_ready=always_ready))})

    def elaborate(self, platform: object) -> Module:
        m, writer, reader, bits = Module(), self._writer, self._reader, len(self.level)
        attrs = {"ram_style": "distributed"} if self._always_ready else {}
        m.submodules.memory = memory = Memory(shape=len(self.entry), depth=self._depth, init=[], attrs=attrs)
        store, load, holds, fetch = (
            memory.write_port(domain=writer),
            memory.read_port(domain=reader),
            Signal(),
            Signal(),
        )
        tail, tail_code, _ = _pointer(m, writer, "tail", self.put, bits)
        head, head_code, next_code = _pointer(m, reader, "head", fetch, bits)
        m.d.comb += [store.en.eq(self.put), store.addr.eq(tail), store.data.eq(self.entry), load.addr.eq(head)]

        # A Gray code is decoded from its top bit down, here in two halves.
        code, half = _synchronised(m, writer, head_code), bits // 2
        lower, upper, taken = Signal(half), Signal(bits - half), Signal(bits)
        m.d[writer] += [
            lower.eq(_binary(code[:half])),
            upper.eq(_binary(code[half:])),
            taken.eq(Cat(lower ^ upper[0].replicate(half), upper)),
            self.level.eq(tail - taken),
            self.room.eq(self.level <= self._depth - _UNSEEN),
        ]

        written = _synchronised(m, reader, tail_code)
        with m.If(fetch):
            m.d[reader] += holds.eq(next_code != written)
        with m.Else():
            m.d[reader] += holds.eq(head_code != written)

        output = Module()
        m.submodules.output = DomainRenamer(reader)(output)
        if self._always_ready:
            m.d.comb += [fetch.eq(holds), self.out.valid.eq(delay(output, holds)), self.out.payload.eq(load.data)]
        else:
            m.d.comb += fetch.eq(through_front(output, holds, load.data, self.out))
        return m
