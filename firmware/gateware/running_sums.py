"""Undoes the pile-up of a pixel's words, and sums the live ones from the first up to each, a beat a cycle.

Any window is then the difference of two of those sums, however many columns it has.
"""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.intake import raw_beat
from flimfpga.firmware.gateware.pipeline import delay, ram, read, write
from flimfpga.firmware.gateware.ports import HEADER, LOAD, SETTINGS, loaded_table, loads
from flimfpga.firmware.interface.design import Design
from flimfpga.fixed.steps import WORD
from flimfpga.fixed.windows import MAX_LIGHT, PILE_UP_ENTRIES

LIGHT_BITS = MAX_LIGHT.bit_length()
# What is known of a pixel after its last beat. If its `light` overflows, its sums mean nothing.
SUMMED = data.StructLayout({"header": HEADER, "light": LIGHT_BITS, "overflows": 1, "clipped": 1, "flush": 1, "cut": 1})
_LINEAR_STAGES = 5


def sums_row(width: int) -> data.ArrayLayout:
    return data.ArrayLayout(LIGHT_BITS, width)


class RunningSums(wiring.Component):
    """Each beat of columns gives a `row`, `latency` cycles later. A record's last has `ended`, and `summed` with it."""

    def __init__(self, design: Design) -> None:
        self._design, self._levels = design, (design.width - 1).bit_length()
        self.latency = _LINEAR_STAGES + self._levels + 1
        inputs = {"settings": In(SETTINGS), "load": In(LOAD), "valid": In(1), "raw": In(raw_beat(design.width))}
        outputs = {"has_row": Out(1), "row": Out(sums_row(design.width)), "ended": Out(1), "summed": Out(SUMMED)}
        super().__init__(inputs | outputs)

    def elaborate(self, platform: object) -> Module:
        m, raw, width = Module(), self.raw, self._design.width
        (mask,) = loaded_table(m, self.load, "live", width, self._design.columns // width, raw.number)
        live = delay(m, Mux(delay(m, raw.in_header, 2), 0, mask), 2)
        words = delay(m, raw.words)
        too_high = delay(m, Cat(word >= self.settings.clip_level for word in words), 3)
        clipped = delay(m, (too_high & live).any(), self._levels + 1)
        sums = [delay(m, Mux(live[index], word, 0)) for index, word in enumerate(self._linear(m, words))]
        # Sklansky's network: at each level, the upper half of every group adds the last of its lower half.
        for half in (1 << level for level in range(self._levels)):
            sums = [delay(m, x + sums[(index & -half) - 1] if index & half else x) for index, x in enumerate(sums)]

        valid, first = delay(m, self.valid, self.latency - 1, cleared=True), delay(m, raw.first, self.latency - 1)
        light, overflowed, any_clipped = (Signal(bits, reset_less=True) for bits in (LIGHT_BITS + 1, 1, 1))
        earlier = Mux(first, 0, light[:-1])
        with m.If(valid):
            m.d.sync += [
                light.eq(earlier + sums[-1]),
                overflowed.eq(~first & (overflowed | light[-1])),
                any_clipped.eq(clipped | any_clipped & ~first),
            ]
        row = delay(m, Cat((earlier + x)[:LIGHT_BITS] for x in sums[:-1]))
        m.d.comb += [
            self.has_row.eq(delay(m, self.valid & ~raw.in_header, self.latency, cleared=True)),
            self.row.eq(Cat(row, light)),
            self.ended.eq(delay(m, self.valid & raw.end, self.latency, cleared=True)),
            self.summed.header.eq(delay(m, raw.header, self.latency)),
            self.summed.light.eq(light),
            self.summed.overflows.eq(overflowed | light[-1]),
            self.summed.clipped.eq(any_clipped),
            self.summed.flush.eq(delay(m, raw.flush, self.latency)),
            self.summed.cut.eq(delay(m, raw.cut, self.latency)),
        ]
        return m

    def _linear(self, m: Module, later: data.View) -> list[Value]:
        """The raw words free of pile-up, a cycle short of `_LINEAR_STAGES`. `later` is those words after one cycle.

        A table port serves two words, in the two cycles that a beat then has. Loading shares a port with them.
        """
        half = self._design.width // 2
        loading, entry = loads(self.load, "pile_up")
        writes, value = delay(m, loading), delay(m, self.load.value[: WORD.bits])
        found = []
        for port in range(half):
            word = Mux(self.valid, self.raw.words[port], later[port + half])
            wanted = Mux(word[len(entry) :].any(), PILE_UP_ENTRIES - 1, word[: len(entry)])
            if port % 2 == 0:
                pile_up = ram(m, WORD.bits, PILE_UP_ENTRIES, apart=True)
                address = delay(m, Mux(loading, entry, wanted))
                write(m, pile_up, writes, address, value)
            else:
                address = delay(m, wanted)
            found.append(delay(m, read(m, pile_up, address)))
        photons, plain = [*(delay(m, word) for word in found), *found], delay(m, later, 3)
        return [Mux(self.settings.undo_pile_up, *choices) for choices in zip(photons, plain, strict=True)]
