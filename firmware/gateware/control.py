"""The AXI4-Lite slave behind the table in `interface.registers`."""

from amaranth.hdl import Array, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.pipeline import delay, hold
from flimfpga.firmware.gateware.ports import LOAD, SETTINGS, axi_lite
from flimfpga.firmware.interface.design import Design
from flimfpga.firmware.interface.registers import REGISTERS, WORD_BYTES, RegisterKind

STATUS = data.StructLayout({name: entry.bits for name, entry in REGISTERS.items() if entry.kind is RegisterKind.STATUS})
_BLOCK_BITS = 4
_OWN_COUNTERS = ("cycles", "ignored_writes")
EVENTS = data.StructLayout(
    {name: 1 for name, entry in REGISTERS.items() if entry.kind is RegisterKind.COUNTER and name not in _OWN_COUNTERS}
)


class RegisterFile(wiring.Component):
    """Each pulse on `events` adds 1 to its counter. Every access is answered OKAY; an unknown address reads 0."""

    def __init__(self, design: Design) -> None:
        self._design = design
        super().__init__(
            {
                "s_axi": In(axi_lite()),
                "run": Out(1),
                "settings": Out(SETTINGS),
                "load": Out(LOAD),
                "status": In(STATUS),
                "events": In(EVENTS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, bus = Module(), self.s_axi
        m.d.comb += bus.wready.eq(bus.awready)
        m.d.sync += [
            bus.awready.eq(bus.awvalid & bus.wvalid & ~bus.awready & (bus.bready | ~bus.bvalid)),
            bus.bvalid.eq(bus.awready | bus.bvalid & ~bus.bready),
        ]
        written, index, value = delay(m, bus.awready, cleared=True), delay(m, bus.awaddr[2:]), delay(m, bus.wdata)
        to_run = delay(m, bus.awaddr[2:] == REGISTERS["run"].address // WORD_BYTES)
        with m.If(written & to_run):
            m.d.sync += self.run.eq(value[0])
        m.d.comb += [
            self.load.valid.eq(delay(m, written & ~self.run, cleared=True)),
            self.load.index.eq(delay(m, index)),
            self.load.value.eq(delay(m, value)),
        ]

        blocks = {entry.address // WORD_BYTES >> _BLOCK_BITS for entry in REGISTERS.values()}
        in_block = {block: delay(m, index[_BLOCK_BITS:] == block) for block in sorted(blocks)}
        at_place = delay(m, 1 << index[:_BLOCK_BITS])

        starts = self.run & ~delay(m, self.run)
        events = {name: self.events[name] for name, _ in EVENTS}
        events |= {"cycles": self.run, "ignored_writes": written & self.run & ~to_run}
        values: dict[str, Value] = {"run": self.run, "design_id": Const(self._design.id, 32)}
        for name, entry in REGISTERS.items():
            if entry.kind is RegisterKind.SETTING:
                values[name] = setting = Signal(self.settings[name].shape(), name=name)
                m.d.comb += self.settings[name].eq(setting)
                block, place = divmod(entry.address // WORD_BYTES, 1 << _BLOCK_BITS)
                with m.If(self.load.valid & in_block[block] & at_place[place]):
                    m.d.sync += setting.eq(self.load.value)
            elif entry.kind is RegisterKind.COUNTER:
                values[name] = counter = Signal(entry.bits, name=name)
                happened = delay(m, events[name], cleared=True)
                with m.If(starts):
                    m.d.sync += counter.eq(0)
                with m.Elif(happened):
                    m.d.sync += counter.eq(counter + 1)
            elif entry.kind is RegisterKind.STATUS:
                values[name] = self.status[name]
            elif name not in values:
                values[name] = Const(int(getattr(self._design, name)), entry.bits)
        self._read(m, values)
        return m

    def _read(self, m: Module, values: dict[str, Value]) -> None:
        bus = self.s_axi
        asked = bus.arvalid & bus.arready
        index, fetching = hold(m, bus.araddr[2:], asked), delay(m, asked, cleared=True)
        fetched = delay(m, fetching, cleared=True)
        m.d.comb += bus.arready.eq(~fetching & ~fetched & ~bus.rvalid)
        m.d.sync += bus.rvalid.eq(fetched | bus.rvalid & ~bus.rready)
        # First the register is chosen within each block of addresses, and then the block.
        blocks: dict[int, list[Value]] = {}
        for name, value in values.items():
            block, place = divmod(REGISTERS[name].address // WORD_BYTES, 1 << _BLOCK_BITS)
            blocks.setdefault(block, [Const(0)] * (1 << _BLOCK_BITS))[place] = value
        found: Value = Const(0)
        for block, members in blocks.items():
            chosen = delay(m, Value.cast(Array(members)[index[:_BLOCK_BITS]]))
            found |= Mux(delay(m, index[_BLOCK_BITS:] == block), chosen, 0)
        with m.If(fetched):
            m.d.sync += bus.rdata.eq(found)
