"""The input for a camera that sends an image for each gate, and the check of any camera's frames."""

from dataclasses import dataclass

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.inputs.feed import BEAT_BITS, RUN_BITS, VERDICTS, Judge, bursts, counter, less_one
from flimfpga.firmware.gateware.pipeline import delay
from flimfpga.firmware.gateware.ports import SETTINGS, gate_stream
from flimfpga.firmware.interface.inputs.gates import Mark
from flimfpga.fixed.steps import WORD


@dataclass(frozen=True)
class Place:
    """Where a camera's beat lies, in the cycle in which it is judged. A gate has `binary_frames` images.

    `image` and `last_image` come a cycle earlier, so that what follows from them can be registered.
    """

    image: Value
    last_image: Value
    data: Value
    beat: Value
    gate: Value
    last_beat: Value
    last_of_frame: Value


class CameraInput(wiring.Component):
    """The ports of both inputs for cameras. `buffer_free` says that a frame has somewhere to go."""

    def __init__(self, width: int, bits: int) -> None:
        self._width = width
        super().__init__(
            {
                "settings": In(SETTINGS),
                "port": In(gate_stream(bits)),
                "gap": In(1),
                "buffer_free": In(1),
                "verdicts": Out(VERDICTS),
                "bursts": Out(bursts(width)),
            }
        )

    def _check(self, m: Module, beat_pixels: int, images: Value) -> tuple[Judge, Place]:
        """Count the beats from each start, and judge the marks by the count. The caller gives the judge its `room`."""
        settings, port = self.settings, self.port
        m.submodules.judge = judge = Judge()
        starts, ends = ((port.tuser & mark.value).any() for mark in (Mark.START, Mark.END))
        final = less_one(m, settings.line_pixels)[(beat_pixels - 1).bit_length() :]
        # These count the beat that has just passed.
        beat, last_beat = counter(m, "beat", port.tvalid, final, starts)
        image, last_image = counter(m, "image", port.tvalid & (starts | last_beat), less_one(m, images), starts)
        next_gate = port.tvalid & (starts | last_beat & last_image)
        gate, last_gate = counter(m, "gate", next_gate, less_one(m, settings.pixel_words), starts)
        last_of_frame = last_beat & last_image & last_gate
        m.d.comb += [
            judge.valid.eq(delay(m, port.tvalid, 2, cleared=True)),
            judge.starts.eq(delay(m, starts, 2)),
            judge.ends.eq(delay(m, ends, 2)),
            judge.gap.eq(delay(m, self.gap, 2)),
            judge.wrong.eq(delay(m, (delay(m, port.tlast) != last_beat) | (delay(m, ends) != last_of_frame))),
            self.verdicts.eq(judge.verdicts),
        ]
        late = [delay(m, value) for value in (beat, gate, last_beat, last_of_frame)]
        return judge, Place(image, last_image, delay(m, port.tdata, 2), *late)

    def _burst(self, m: Module, began: Value, number: Value, gate: Value) -> Value:
        """Where burst `number` of a `gate`'s image goes, two cycles later, if it `began` in the cycle between."""
        within, in_first_block, gate = delay(m, number[:RUN_BITS]), delay(m, number[RUN_BITS:] == 0), delay(m, gate)
        run = Signal(len(self.bursts.burst) - RUN_BITS)
        with m.If(began & (within == 0)):
            m.d.sync += run.eq(Mux(in_first_block, gate, run + self.settings.pixel_words))
        return Cat(delay(m, within), run)


class GateInput(CameraInput):
    def __init__(self, width: int) -> None:
        super().__init__(width, WORD.bits * width)

    def elaborate(self, platform: object) -> Module:
        m, out = Module(), self.bursts
        judge, place = self._check(m, self._width, Value.cast(1))
        m.d.comb += judge.room.eq(self.buffer_free & out.room)
        kept, position = delay(m, judge.keep, cleared=True), delay(m, place.beat[:BEAT_BITS])
        burst = self._burst(m, kept & (position == 0), place.beat[BEAT_BITS:], place.gate)
        m.d.comb += [
            out.put.eq(delay(m, kept, cleared=True)),
            out.words.eq(delay(m, place.data, 2)),
            out.position.eq(delay(m, position)),
            out.finish.eq(delay(m, kept & (position.all() | delay(m, place.last_beat)), cleared=True)),
            out.seal.eq(delay(m, kept & delay(m, place.last_of_frame), cleared=True)),
            out.burst.eq(burst),
        ]
        return m
