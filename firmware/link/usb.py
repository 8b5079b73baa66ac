"""The shell behind the pipes of `firmware.interface.pipes`: all that a FrontPanel board needs but the vendor's cores.

Each pipe is a queue between the vendor's clock, in the domain "usb", and the shell's. The link's logic on the shell's
clock has a domain of its own, "link", so that emptying the pipes resets it and not the shell.
"""

from amaranth import Cat, ClockDomain, ClockSignal, Const, DomainRenamer, Module, Mux, ResetSignal, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.crossing import CrossingQueue
from flimfpga.firmware.interface import pipes
from flimfpga.firmware.interface.pipes import BLOCK_WORDS, COUNT_BITS, PipeKind
from flimfpga.firmware.link.bridge import BUS, HOST, bridge, outer_members
from flimfpga.firmware.link.queues import WORDS

# As okBTPipeIn and okBTPipeOut have them. `data` comes with `write`, and is due in the cycle after `read`.
_PIPE_IN = wiring.Signature({"write": Out(1), "data": Out(32), "ready": In(1)})
_PIPE_OUT = wiring.Signature({"read": Out(1), "data": In(32)})
_HEADER = data.StructLayout({"count": COUNT_BITS, "kind": 32 - COUNT_BITS})
_PLAIN = stream.Signature(32)
_COMMAND_BLOCKS, _REPLY_BLOCKS = 4, 2
_RESULT_BLOCKS = 8  # Half a SwissSPAD fills them in a pause of 60 µs on the cable.
_SPARE_BLOCKS = 2  # An incoming pipe is ready while so many are free, because its host sees that a little late.


def _incoming(m: Module, pipe: wiring.PureInterface, blocks: int) -> CrossingQueue:
    queue = CrossingQueue(32, blocks * BLOCK_WORDS, writer="usb", reader="link")
    m.d.comb += [queue.put.eq(pipe.write & queue.room), queue.entry.eq(pipe.data)]
    m.d.usb += pipe.ready.eq(queue.level <= (blocks - _SPARE_BLOCKS) * BLOCK_WORDS)
    return queue


def _outgoing(m: Module, pipe: wiring.PureInterface, blocks: int, room: Signal) -> CrossingQueue:
    """A block takes words until the queue first runs dry."""
    queue = CrossingQueue(32, blocks * BLOCK_WORDS, writer="link", reader="usb")
    place, count, taking = Signal(range(BLOCK_WORDS)), Signal(range(BLOCK_WORDS)), Signal(init=1)
    m.d.comb += queue.out.ready.eq(pipe.read & taking)
    with m.If(pipe.read):
        m.d.usb += [place.eq(place + 1), pipe.data.eq(0), taking.eq(0)]
        with m.If(place == BLOCK_WORDS - 1):
            m.d.usb += [pipe.data.eq(Cat(count, room, Const(pipes.TRAILER_MARK, 16))), count.eq(0), taking.eq(1)]
        with m.Elif(queue.out.valid & taking):
            m.d.usb += [pipe.data.eq(queue.out.payload), count.eq(count + 1), taking.eq(place != BLOCK_WORDS - 2)]
    return queue


class _Commands(wiring.Component):
    """Carries out READ and WRITE. It waits for room for a reply before a transfer, so a reset never cuts one short."""

    def __init__(self) -> None:
        super().__init__({"sink": In(_PLAIN), "bus": Out(BUS), "replies": Out(_PLAIN)})

    def elaborate(self, platform: object) -> Module:
        m, sink, bus = Module(), self.sink, self.bus
        header, left = _HEADER(sink.payload), Signal(COUNT_BITS)
        m.d.sync += self.replies.valid.eq(0)
        with m.FSM():
            with m.State("header"):
                m.d.comb += sink.ready.eq(1)
                m.d.sync += [left.eq(header.count), bus.write.eq(header.kind == PipeKind.WRITE)]
                with m.If(sink.valid & header.count.any()):
                    m.next = "address"
            with m.State("address"):
                m.d.comb += sink.ready.eq(1)
                m.d.sync += bus.address.eq(sink.payload)
                with m.If(sink.valid):
                    m.next = "begin"
            with m.State("begin"):
                m.d.comb += sink.ready.eq(bus.write)
                m.d.sync += bus.write_data.eq(sink.payload)
                with m.If(bus.write & sink.valid | ~bus.write & self.replies.ready):
                    m.d.sync += [bus.valid.eq(1), left.eq(left - 1)]
                    m.next = "transfer"
            with m.State("transfer"), m.If(bus.done):
                m.d.sync += [bus.valid.eq(0), self.replies.valid.eq(~bus.write), self.replies.payload.eq(bus.read_data)]
                m.next = "advance"
            with m.State("advance"):
                m.d.sync += bus.address.eq(bus.address + 4)
                with m.If(left.any()):
                    m.next = "begin"
                with m.Else():
                    m.next = "header"
        return m


class _Pixels(wiring.Component):
    """Takes the headers out of the pixel pipe, and marks a frame's last word."""

    def __init__(self) -> None:
        super().__init__({"sink": In(_PLAIN), "source": Out(WORDS)})

    def elaborate(self, platform: object) -> Module:
        m, sink, source = Module(), self.sink, self.source
        header, passing, ends = _HEADER(sink.payload), Signal(), Signal()
        left = Signal(range(pipes.MAX_INBOX_BLOCKS * BLOCK_WORDS))
        m.d.comb += [
            source.valid.eq(sink.valid & passing),
            source.payload.data.eq(sink.payload),
            source.payload.last.eq(ends & (left == 1)),
            sink.ready.eq(source.ready | ~passing),
        ]
        with m.If(sink.valid & ~passing):
            count = header.count[: len(left)]
            m.d.sync += [left.eq(count), passing.eq(count.any()), ends.eq(header.kind == PipeKind.SEND_LAST)]
        with m.If(source.valid & source.ready):
            m.d.sync += [left.eq(left - 1), passing.eq(left != 1)]
        return m


class UsbNode(wiring.Component):
    """A port for each `Endpoint`, on `usb_clk`. The queue of pixels has `inbox_blocks`: 4 or a higher power of 2.

    It instantiates the Verilog module `module`, a shell with the signature `shell`, and has its other ports too.
    """

    def __init__(self, shell: wiring.Signature, module: str, inbox_blocks: int) -> None:
        self._shell, self._module, self._inbox_blocks = shell, module, inbox_blocks
        wires = {"usb_clk": In(1), "empty": In(1), "status": Out(32)}
        ends = {"commands": In(_PIPE_IN), "pixels": In(_PIPE_IN), "replies": In(_PIPE_OUT), "results": In(_PIPE_OUT)}
        super().__init__(wires | ends | outer_members(shell))

    def elaborate(self, platform: object) -> Module:
        m, host = Module(), HOST.create(path=("host",))
        m.domains.usb = usb = ClockDomain(local=True)
        m.domains.link = link = ClockDomain(local=True)
        awake, ready, room = Signal(), Signal(), Signal(8)
        m.submodules.emptying = FFSynchronizer(self.empty, link.rst)
        m.submodules.awake = FFSynchronizer(awake, ready, o_domain="usb")
        m.d.sync += awake.eq(~ResetSignal())
        m.d.comb += [usb.clk.eq(self.usb_clk), usb.rst.eq(self.empty), link.clk.eq(ClockSignal())]
        m.d.comb += [host.emptying.eq(link.rst), self.status.eq(pipes.IDENTITY | ready * pipes.READY)]

        m.submodules.command_queue = commands = _incoming(m, self.commands, _COMMAND_BLOCKS)
        m.submodules.pixel_queue = pixels = _incoming(m, self.pixels, self._inbox_blocks)
        m.submodules.reply_queue = replies = _outgoing(m, self.replies, _REPLY_BLOCKS, room)
        m.submodules.result_queue = results = _outgoing(m, self.results, _RESULT_BLOCKS, room)
        free = self._inbox_blocks - _SPARE_BLOCKS - pixels.level // BLOCK_WORDS
        m.d.usb += room.eq(Mux(free > 0, free, 0))

        m.submodules.runner = runner = DomainRenamer("link")(_Commands())
        m.submodules.unpacker = unpacker = DomainRenamer("link")(_Pixels())
        wiring.connect(m, commands.out, runner.sink)
        wiring.connect(m, runner.bus, wiring.flipped(host.bus))
        wiring.connect(m, pixels.out, unpacker.sink)
        wiring.connect(m, unpacker.source, wiring.flipped(host.pixels))
        m.d.comb += [
            runner.replies.ready.eq(replies.room),
            replies.put.eq(runner.replies.valid),
            replies.entry.eq(runner.replies.payload),
            host.results.ready.eq(results.room),
            results.put.eq(host.results.valid & results.room),
            results.entry.eq(host.results.payload),
        ]
        bridge(m, host, self, self._shell, self._module)
        return m
