"""A group of lanes. Each lane computes one pixel, with a RAM, a multiplier and an accumulator of its own.

Lanes decide nothing: one `broadcast` word a cycle drives every stage of their pipeline. A group registers it and hands
it on, so each group runs a cycle behind the one before and no signal has to cross the chip in one cycle.

    stage 0  read a word           3  multiply                  6  shift, round and saturate
          1  register it           4  accumulate                7  write back, or hand to the team's path
          2  choose the factor     5  shift coarsely

A team's path takes its lanes' results one a cycle, to the output buffer or through the table and back, while the lanes
go on with other sums.
"""

from types import SimpleNamespace
from typing import Any

from amaranth.hdl import Array, Cat, ClockSignal, Const, Instance, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.pipeline import delay, hold, ram, read, write
from flimfpga.firmware.gateware.ports import words
from flimfpga.firmware.gateware.verilog import module_text
from flimfpga.firmware.interface.design import GROUP_LANES, MAX_LANES, Design
from flimfpga.fixed.graph import ACCUMULATOR_BITS
from flimfpga.fixed.pixels import RESULT, Output
from flimfpga.fixed.steps import MAX_SHIFT, TABLE_ENTRIES, WORD

SUM_BITS = ACCUMULATOR_BITS + 1  # The half that rounds a sum can carry it past 32 bits.
COARSE_BITS = WORD.bits + 3
OUTPUT_BITS = (len(Output) - 1).bit_length()
_GROUPS = range(MAX_LANES // GROUP_LANES)
UNLOAD_LATENCY = 2  # and one more for each group


def broadcast(design: Design) -> data.StructLayout:
    address, member = range(design.lane_words), range(design.team_lanes)
    buffer_address = data.StructLayout({"member": member, "page": 1, "output": OUTPUT_BITS})
    return data.StructLayout(
        {
            "read_address": address,
            # Stage 2
            "weight": signed(WORD.bits),
            "new_factor": 1,
            "word_is_factor": 1,
            # Stage 4
            "accumulate": 1,
            "first": 1,
            "bias": signed(SUM_BITS),
            # Stage 5
            "coarse_shift": 2,
            "dropped": MAX_SHIFT,
            "rounds": 1,
            "unsigned": 1,
            # Stage 6
            "outside": COARSE_BITS,  # the bits that must equal the sign
            "fine_shift": 2,
            "low": WORD.bits,
            "high": WORD.bits,
            # Stage 7. The loader has the write port in the cycles that the program leaves free.
            "write_address": address,
            "write_result": 1,
            "write_found": 1,
            "load": 1,
            "load_block": range(MAX_LANES // design.width),
            "load_words": words(design.width),
            "capture": 1,
            # The team's path
            "pick": member,
            "table_offset": range(TABLE_ENTRIES),
            "write_table": 1,  # `weight` to entry `table_offset`
            "found": design.team_lanes,
            "store": 1,
            "store_address": buffer_address,
            "unload_team": range(2 * MAX_LANES // GROUP_LANES),
            "unload_address": buffer_address,
        }
    )


def _accumulate(m: Module, now: Any, word: Value) -> Value:
    """Stages 2 to 4, written as one DSP48 holds them."""
    factor = hold(m, Mux(now.word_is_factor, word, now.weight), now.new_factor)
    product = delay(m, delay(m, word) * factor)
    total = Signal(signed(SUM_BITS), reset_less=True)
    with m.If(now.accumulate):
        m.d.sync += total.eq(Mux(now.first, now.bias, total) + product)
    return total


def _round(m: Module, now: Any, total: Value) -> Value:
    """Stages 5 and 6. The bias held half a step, so clearing the lowest bit on a tie rounds half to even."""
    negative = total[-1]
    coarse = delay(m, (total >> Cat(Const(0, 2), now.coarse_shift))[:COARSE_BITS])
    above = [
        (total[at : at + 4] ^ negative.replicate(4))[: SUM_BITS - 1 - at] for at in range(COARSE_BITS, SUM_BITS, 4)
    ]
    beyond = Cat(bits.any() & (now.coarse_shift <= step) for step, bits in enumerate(above)).any()
    beyond, sign = delay(m, beyond | negative & now.unsigned), delay(m, negative)
    tie = delay(m, now.rounds & ~(total[:MAX_SHIFT] & now.dropped).any())
    outside = beyond | ((coarse ^ sign.replicate(COARSE_BITS)) & now.outside).any()
    shifted = (coarse >> now.fine_shift)[: WORD.bits]
    return delay(m, Mux(outside, Mux(sign, now.low, now.high), Cat(shifted[0] & ~tie, shifted[1:])))


class Group(wiring.Component):
    """`unloaded` passes down the chain beside `broadcast`, and the team that is asked for puts its output on it."""

    def __init__(self, design: Design) -> None:
        self._design = design
        super().__init__(
            {
                "index": In(_GROUPS),
                "broadcast_in": In(broadcast(design)),
                "broadcast_out": Out(broadcast(design)),
                "unloaded_in": In(WORD.bits),
                "unloaded_out": Out(WORD.bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, design, coming = Module(), self._design, self.broadcast_in
        # One register a field: a simulator then need not cut each one out of a wide word for every lane.
        now = SimpleNamespace(**{name: delay(m, coming[name]) for name, _ in coming.shape()})
        m.d.comb += self.broadcast_out.eq(Cat(vars(now).values()))
        blocks = design.group_lanes // design.width
        writes = [
            delay(
                m,
                coming.write_result
                | coming.write_found
                | coming.load & (coming.load_block == self.index * blocks + block),
            )
            for block in range(blocks)
        ]
        table = ram(m, WORD.bits, TABLE_ENTRIES, apart=True)
        unloaded = self.unloaded_in
        for team in range(2):
            entry = Signal(WORD.bits, reset_less=True)
            held = []
            for twins in range(0, design.team_lanes, 2):
                # Two lanes share a RAM, since they use the same addresses. At 512 words that halves the blocks.
                block, column = divmod(team * design.team_lanes + twins, design.width)
                memory = ram(m, data.ArrayLayout(signed(WORD.bits), 2), design.lane_words)
                operands, values = delay(m, read(m, memory, now.read_address)), []
                for twin, word in enumerate(operands):
                    result = _round(m, now, _accumulate(m, now, word))
                    found = hold(m, entry, now.found[twins + twin])
                    loaded = now.load_words[column + twin]
                    values.append(Mux(now.write_result, result, Mux(now.write_found, found, loaded))[: WORD.bits])
                    held.append(hold(m, result, now.capture))
                write(m, memory, writes[block], now.write_address, Cat(values))
            picked = delay(m, Array(held)[now.pick])

            address = delay(m, (Mux(now.write_table, 0, picked) + now.table_offset)[: len(now.table_offset)])
            m.d.sync += entry.eq(read(m, table, address))
            if team == 0:  # Sharing an address with a read keeps the table to a block RAM's two ports.
                write(m, table, delay(m, now.write_table), address, delay(m, now.weight))

            outputs = ram(m, signed(RESULT.bits), len(Output) * 2 * design.team_lanes, in_luts=True)
            write(m, outputs, now.store, now.store_address.as_value(), picked)
            asked = delay(m, now.unload_team == self.index * 2 + team)
            unloaded = Mux(asked, read(m, outputs, now.unload_address.as_value()), unloaded)
        m.d.comb += self.unloaded_out.eq(delay(m, unloaded[: WORD.bits]))
        return m


def chain_groups(m: Module, platform: Any, design: Design, head: data.View) -> Value:
    """Add every group, fed by `head`, and return what they unload.

    They are instances of one Verilog module, which synthesis and Verilator then work through once, not 16 times.
    """
    name = f"flim_lanes_{design.group_lanes}_{design.width}_{design.lane_words}"
    platform.add_file(f"{name}.v", module_text(Group(design), name))
    word, unloaded = head.as_value(), Const(0, WORD.bits)
    for index in range(design.lanes // design.group_lanes):
        ports = {
            "i_index": Const(index, _GROUPS),
            "i_broadcast_in": word,
            "i_unloaded_in": unloaded,
        }
        word, unloaded = Signal(len(word), name=f"broadcast_{index}"), Signal(WORD.bits, name=f"unloaded_{index}")
        m.submodules[f"group_{index}"] = Instance(
            name, i_clk=ClockSignal(), i_rst=Const(0), o_broadcast_out=word, o_unloaded_out=unloaded, **ports
        )
    return unloaded
