"""What the three inputs share: the way in from the sensor's clock, the verdict on a frame, and the way out."""

from typing import Any

from amaranth.hdl import Cat, ClockDomain, ClockSignal, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.crossing import CrossingQueue
from flimfpga.firmware.gateware.naming import name_from_caller
from flimfpga.firmware.gateware.pipeline import delay
from flimfpga.firmware.interface.inputs.memory import BURST_BEATS, MEMORY_ADDRESS_BITS, RUN_BURSTS
from flimfpga.fixed.steps import WORD

BEAT_BITS = (BURST_BEATS - 1).bit_length()
RUN_BITS = (RUN_BURSTS - 1).bit_length()
AHEAD_BITS = 4
_CROSSING_BEATS = 16  # more than the round trip of the two pointers

# Every frame that begins pulses `seen`, and then exactly one of the next three. `dropped` is a photon.
VERDICTS = data.StructLayout(dict.fromkeys(("seen", "overrun", "malformed", "complete", "dropped"), 1))


def burst_bits(width: int) -> int:
    """Of the number of a burst, in all the memory."""
    return MEMORY_ADDRESS_BITS - BEAT_BITS - (width * WORD.bits // 8 - 1).bit_length()


def in_bursts(settings: Any, width: int) -> tuple[Value, ...]:
    """The first and the last buffer of the ring, and the size of one."""
    return tuple(settings[name][-burst_bits(width) :] for name in ("first_buffer", "last_buffer", "buffer_bytes"))


def bursts(width: int) -> wiring.Signature:
    """From an input to the `BurstWriter`, which has slots of a burst each.

    `put` writes `words` at `position` of the slot that is `ahead` of the next to leave. `finish` sends that next slot
    to `burst`, counted from the start of the frame's buffer. `seal` comes with a frame's last `finish`, or after it.
    """
    members = {"words": WORD.bits * width, "position": BEAT_BITS, "ahead": AHEAD_BITS, "burst": burst_bits(width)}
    members |= dict.fromkeys(("put", "finish", "seal"), 1)
    return wiring.Signature({name: Out(bits) for name, bits in members.items()} | {"room": In(1)})


def counter(m: Module, name: str, step: Value, last: Value, restart: Value | int = 0) -> tuple[Signal, Value]:
    """A counter from 0 to a steady `last`, and whether it is there, which is worked out a step ahead.

    It moves on at each `step`, and goes to 0 instead if `restart` is high too.
    """
    value, at_zero = Signal(len(last), name=name), Signal(init=1, name=f"{name}_at_zero")
    arrived, before_last = Signal(name=f"{name}_arrived"), delay(m, (last - 1)[: len(last)])
    at_end = Mux(at_zero, delay(m, last == 0), arrived)
    with m.If(step):
        again = at_end | restart
        m.d.sync += [value.eq(Mux(again, 0, value + 1)), at_zero.eq(again), arrived.eq(value == before_last)]
    return value, at_end


def less_one(m: Module, value: Value) -> Value:
    """Of a setting, a cycle later."""
    one_less = Signal(len(value), reset_less=True, name=name_from_caller("one_less"))
    m.d.sync += one_less.eq(value - 1)
    return one_less


class Crossing(wiring.Component):
    """Brings a sensor's `port` from its `clock` to `out`, where `gap` marks a beat that follows some lost ones.

    Beats are lost only if they come faster than one a cycle. Neither side is reset, so the sensor's clock may stop.
    """

    def __init__(self, port: wiring.Signature) -> None:
        super().__init__({"clock": In(1), "port": In(port), "out": Out(port), "gap": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.sensor = sensor = ClockDomain(reset_less=True, local=True)
        m.domains.shell = shell = ClockDomain(reset_less=True, local=True)
        names = [name for name in self.port.signature.members if name != "tvalid"]
        payload, out = (Cat(getattr(side, name) for name in names) for side in (self.port, self.out))
        m.submodules.queue = queue = CrossingQueue(
            len(payload) + 1, _CROSSING_BEATS, writer="sensor", reader="shell", always_ready=True
        )
        beat, valid, lost = Signal(len(payload)), Signal(), Signal()
        m.d.sensor += [beat.eq(payload), valid.eq(self.port.tvalid)]
        with m.If(valid):
            m.d.sensor += lost.eq(~queue.room)
        m.d.comb += [
            sensor.clk.eq(self.clock),
            shell.clk.eq(ClockSignal()),
            queue.put.eq(valid & queue.room),
            queue.entry.eq(Cat(beat, lost)),
            self.out.tvalid.eq(queue.out.valid),
            Cat(out, self.gap).eq(queue.out.payload),
        ]
        return m


class Judge(wiring.Component):
    """Decides, at each `valid` beat and in the same cycle, whether to `keep` it.

    A frame counts only once the beat that `ends` it has passed. Until then it is dropped at the first beat that is
    `wrong` or has no `room`, by keeping no more of it. The next frame reuses its buffer, so two frames can never mix.
    A frame that lacks the beat that `starts` it, or that the next one cuts short, is malformed too.
    """

    def __init__(self) -> None:
        inputs = dict.fromkeys(("valid", "starts", "ends", "wrong", "gap", "room"), In(1))
        super().__init__(inputs | {"keep": Out(1), "verdicts": Out(VERDICTS)})

    def elaborate(self, platform: object) -> Module:
        m, valid, starts = Module(), self.valid, self.starts
        verdicts: Any = self.verdicts
        inside, keeping, owed = Signal(), Signal(), Signal()
        judged = valid & (starts | keeping)
        outrun = self.gap & ~starts
        bad = judged & self.wrong & ~outrun | valid & ~starts & ~inside
        aborted = valid & starts & keeping
        m.d.comb += [
            verdicts.seen.eq(valid & (starts | ~inside)),
            verdicts.overrun.eq(judged & (outrun | ~self.wrong & ~self.room)),
            self.keep.eq(judged & ~outrun & ~self.wrong & self.room),
            verdicts.complete.eq(self.keep & self.ends),
            # One beat can show up two frames. The second is counted in the next cycle that has no count of its own.
            verdicts.malformed.eq(bad | aborted | owed),
        ]
        m.d.sync += owed.eq(bad & aborted | owed & (bad | aborted))
        with m.If(valid):
            m.d.sync += [inside.eq(~self.ends), keeping.eq(self.keep & ~self.ends)]
        return m
