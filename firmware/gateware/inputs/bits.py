"""The input for a SPAD array that sends one-bit frames: a counter for every pixel, in block RAM.

All pixels end a gate at once, and the next gate begins long before their counts can have left. So each pixel has a
second, small counter, for the first `GRACE_FRAMES` of a gate. Meanwhile the large ones hold still and are read out
through their own port. The next frame, or the gate's last, carries the small counts over to the large counters.
"""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value

from flimfpga.firmware.gateware.inputs.feed import BEAT_BITS, counter, less_one
from flimfpga.firmware.gateware.inputs.gates import CameraInput, Place
from flimfpga.firmware.gateware.pipeline import count, delay, hold, ram, read, write
from flimfpga.firmware.interface.inputs.gates import BITS_A_WORD, GRACE_FRAMES, MAX_BINARY_FRAMES, MAX_BIT_BEATS
from flimfpga.firmware.interface.inputs.memory import BURST_BEATS
from flimfpga.fixed.steps import WORD

_SMALL_BITS, _LARGE_BITS = GRACE_FRAMES.bit_length(), MAX_BINARY_FRAMES.bit_length()
_ADDRESS_BITS = (MAX_BIT_BEATS - 1).bit_length()
_READ_LATENCY = 3  # the registers for the address, inside the RAM, and at its output


class BitInput(CameraInput):
    def __init__(self, width: int) -> None:
        super().__init__(width, BITS_A_WORD * width)

    def elaborate(self, platform: object) -> Module:
        m, pixels = Module(), len(self.port.tdata)
        judge, place = self._check(m, pixels, self.settings.binary_frames)
        past_grace = place.image[_SMALL_BITS:].any()
        carries = delay(m, place.last_image | past_grace | place.image[:_SMALL_BITS].all())
        gate_ends, leaving = place.last_beat & delay(m, place.last_image), Signal()
        m.d.comb += judge.room.eq(~(carries & leaving) & (self.buffer_free | ~gate_ends))

        small, large = (ram(m, bits * pixels, MAX_BIT_BEATS) for bits in (_SMALL_BITS, _LARGE_BITS))
        address, source = delay(m, place.beat[:_ADDRESS_BITS]), Signal(_ADDRESS_BITS)
        small_counts = delay(m, read(m, small, address))
        large_counts = delay(m, read(m, large, delay(m, Mux(leaving, source, place.beat)[:_ADDRESS_BITS])))
        bits, from_large = delay(m, place.data, _READ_LATENCY), delay(m, past_grace, _READ_LATENCY + 1)
        from_small = delay(m, place.image != 0, _READ_LATENCY + 1)
        sums = []
        for index, bit in enumerate(bits):
            so_far = Mux(from_small, small_counts.word_select(index, _SMALL_BITS), 0)
            sums.append((Mux(from_large, large_counts.word_select(index, _LARGE_BITS), so_far) + bit)[:_LARGE_BITS])
        counts, target = delay(m, Cat(sums)), delay(m, address, _READ_LATENCY)
        kept = delay(m, judge.keep, _READ_LATENCY, cleared=True)
        low_bits = Cat(counts.word_select(index, _LARGE_BITS)[:_SMALL_BITS] for index in range(pixels))
        write(m, small, delay(m, kept), target, low_bits)
        write(m, large, delay(m, kept & delay(m, carries, _READ_LATENCY)), target, counts)

        self._send(m, place, judge.keep & gate_ends, leaving, source, large_counts)
        return m

    def _send(self, m: Module, place: Place, begin: Value, leaving: Signal, source: Signal, counts: Value) -> None:
        """Read the large counters out, from the cycle after `begin`. The entry at each `source` is one burst."""
        settings, out = self.settings, self.bursts
        gate, seals = hold(m, place.gate, ~leaving), hold(m, place.last_of_frame, ~leaving)
        step = leaving & out.room
        position, burst_ends = count(m, step, BURST_BEATS - 1, BEAT_BITS)
        final = less_one(m, settings.line_pixels)[(len(self.port.tdata) - 1).bit_length() :][:_ADDRESS_BITS]
        number, last_burst = counter(m, "sent", step & burst_ends, final)
        done = step & burst_ends & last_burst
        m.d.sync += leaving.eq(begin | leaving & ~done)
        burst = self._burst(m, delay(m, step & (position == 0)), number, gate)

        part = delay(m, counts.word_select(delay(m, position, _READ_LATENCY), _LARGE_BITS * self._width))
        padding, latency = Const(0, WORD.bits - _LARGE_BITS), _READ_LATENCY + 1
        m.d.comb += [
            source.eq(number),
            out.put.eq(delay(m, step, latency, cleared=True)),
            out.words.eq(Cat(Cat(part.word_select(index, _LARGE_BITS), padding) for index in range(self._width))),
            out.position.eq(delay(m, position, latency)),
            out.finish.eq(delay(m, step & burst_ends, latency, cleared=True)),
            out.seal.eq(delay(m, done & seals, latency, cleared=True)),
            out.burst.eq(delay(m, burst, latency - 2)),
        ]
