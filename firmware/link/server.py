"""The link: carries out one request at a time, and answers it.

No request waits for the shell's streams. Pixels go into a queue or are refused, and results are read from a ring, so a
stalled shell cannot block the request that would free it or stop it.
"""

from amaranth import Array, Cat, Const, Module, Mux, ResetInserter, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.interface import packets
from flimfpga.firmware.interface.packets import MAX_WORDS, PacketKind, Reply, Request
from flimfpga.firmware.link.bridge import HOST
from flimfpga.firmware.link.checks import Receiver, Transmitter
from flimfpga.firmware.link.queues import WORDS, Outbox, PacketQueue

_HEADER = data.StructLayout({"magic": 16, "version": 8, "kind": 8} | dict.fromkeys(Request._fields, 32))
_HEADER_WORDS = _HEADER.size // 32


class LinkServer(wiring.Component):
    """Datagrams on one side; a bus and both streams on the other. A new session empties the streams."""

    def __init__(self) -> None:
        super().__init__({"requests": In(WORDS), "replies": Out(WORDS), "reply_words": Out(9), "host": Out(HOST)})

    def elaborate(self, platform: object) -> Module:
        m, opening = Module(), self.host.emptying
        m.submodules.receiver = receiver = Receiver()
        m.submodules.transmitter = transmitter = Transmitter()
        m.submodules.inbox = inbox = ResetInserter(opening)(PacketQueue(packets.INBOX_WORDS))
        m.submodules.outbox = outbox = ResetInserter(opening)(Outbox(packets.OUTBOX_WORDS))
        wiring.connect(m, wiring.flipped(self.requests), receiver.sink)
        wiring.connect(m, transmitter.source, wiring.flipped(self.replies))
        wiring.connect(m, inbox.source, wiring.flipped(self.host.pixels))
        wiring.connect(m, wiring.flipped(self.host.results), outbox.sink)

        incoming, outgoing, bus = receiver.source, transmitter.sink, self.host.bus
        request = Signal(_HEADER)
        owner, accepted, writes = Signal(32), Signal(32), Signal(32)
        replaces, mine, next_write, next_send = Signal(), Signal(), Signal(), Signal()
        index, left = Signal(range(8)), Signal(range(MAX_WORDS + 1))
        streams, backlog, offer = Signal(), Signal(32), Signal.like(left)
        count = request.count[: len(left)]
        m.d.comb += [
            self.reply_words.eq(transmitter.length),
            inbox.commit.eq(1),
            outbox.released.payload.eq(request.released),
        ]
        m.d.sync += [
            replaces.eq((request.version == packets.VERSION) & (request.address == owner)),
            mine.eq((request.version == packets.VERSION) & (request.session == owner)),
            next_write.eq(request.position == writes),
            next_send.eq((request.position == accepted) & (count <= inbox.room)),
            streams.eq(request.kind.matches(*sorted(packets.STREAMING))),
            backlog.eq(outbox.produced - outbox.position),
            offer.eq(Mux(backlog[len(left) :].any() | (backlog[: len(left)] > MAX_WORDS), MAX_WORDS, backlog)),
            opening.eq(0),
            outgoing.valid.eq(0),
            inbox.sink.valid.eq(0),
        ]

        def emit(word: object, last: object) -> None:
            m.d.sync += [outgoing.valid.eq(1), outgoing.payload.data.eq(word), outgoing.payload.last.eq(last)]

        # A fetched word arrives two cycles after its position.
        fetching, ending = Signal(2), Signal(2)
        m.d.sync += [fetching.eq(fetching >> 1), ending.eq(ending >> 1)]
        with m.If(fetching[0]):
            emit(outbox.word, ending[0])

        with m.FSM():
            with m.State("header"):
                m.d.comb += incoming.ready.eq(1)
                with m.If(incoming.valid):
                    m.d.sync += [request.eq(Cat(request.as_value()[32:], incoming.payload.data)), index.eq(index + 1)]
                    with m.If(index == _HEADER_WORDS - 1):
                        m.next = "compare"
            with m.State("compare"):
                m.d.sync += [index.eq(0), left.eq(count), bus.address.eq(request.address)]
                m.next = "choose"
            with m.State("choose"):
                m.d.comb += outbox.released.valid.eq(mine)
                is_send = (request.kind == PacketKind.SEND) | (request.kind == PacketKind.SEND_LAST)
                with m.If(mine & (request.kind == PacketKind.FETCH)):
                    m.d.sync += outbox.position.eq(request.position)
                with m.If(replaces & ~mine & (request.kind == PacketKind.OPEN)):
                    m.d.sync += [owner.eq(request.session), accepted.eq(0), writes.eq(0), opening.eq(1)]
                    m.d.sync += outbox.position.eq(0)
                    m.next = "skip"
                with m.Elif(mine & next_write & (request.kind == PacketKind.WRITE)):
                    m.d.sync += writes.eq(writes + 1)
                    m.next = "next write"
                with m.Elif(mine & next_send & is_send):
                    m.next = "send"
                with m.Else():
                    m.next = "skip"

            more = (left != 0) & ~incoming.payload.last
            with m.State("next write"), m.If(incoming.valid):
                with m.If(more):
                    m.d.comb += incoming.ready.eq(1)
                    m.d.sync += [bus.valid.eq(1), bus.write.eq(1), bus.write_data.eq(incoming.payload.data)]
                    m.next = "write"
                with m.Else():
                    m.next = "skip"
            with m.State("write"), m.If(bus.done):
                m.d.sync += [bus.valid.eq(0), bus.address.eq(bus.address + 4), left.eq(left - 1)]
                m.next = "next write"
            with m.State("send"), m.If(incoming.valid):
                with m.If(more):
                    m.d.comb += incoming.ready.eq(1)
                    m.d.sync += [
                        inbox.sink.valid.eq(1),
                        inbox.sink.payload.data.eq(incoming.payload.data),
                        inbox.sink.payload.last.eq((left == 1) & (request.kind == PacketKind.SEND_LAST)),
                        accepted.eq(accepted + 1),
                        left.eq(left - 1),
                    ]
                with m.Else():
                    m.next = "skip"
            with m.State("skip"):
                m.d.comb += incoming.ready.eq(1)
                with m.If(incoming.valid & incoming.payload.last):
                    m.next = "measure"

            with m.State("measure"):  # `offer` follows the position two cycles late.
                with m.If(streams):
                    m.d.sync += request.position.eq(outbox.position)
                m.next = "wait"
            with m.State("wait"):
                m.d.sync += left.eq(0)
                with m.If(mine & streams):
                    m.d.sync += left.eq(offer)
                with m.Elif(mine & (request.kind == PacketKind.READ)):
                    m.d.sync += left.eq(count)
                with m.If(transmitter.idle):
                    m.next = "answer"
            with m.State("answer"):
                tag = Cat(Const(packets.MAGIC, 16), Const(packets.VERSION, 8), request.kind)
                words = Array(
                    [tag, *Reply(request.session, request.position, owner, accepted, inbox.room, outbox.produced)]
                )
                is_final = index == len(words) - 1
                emit(words[index], is_final & (left == 0))
                m.d.sync += index.eq(index + 1)
                with m.If(is_final):
                    m.d.sync += index.eq(0)
                    with m.If(left == 0):
                        m.next = "header"
                    with m.Elif(request.kind == PacketKind.READ):
                        m.next = "read"
                    with m.Else():
                        m.next = "fetch"
            with m.State("read"):
                m.d.sync += [bus.valid.eq(1), bus.write.eq(0)]
                with m.If(bus.done):
                    emit(bus.read_data, left == 1)
                    m.d.sync += [bus.valid.eq(0), bus.address.eq(bus.address + 4), left.eq(left - 1)]
                    with m.If(left == 1):
                        m.next = "header"
            with m.State("fetch"):
                m.d.sync += [
                    fetching[1].eq(1),
                    ending[1].eq(left == 1),
                    outbox.position.eq(outbox.position + 1),
                    left.eq(left - 1),
                ]
                with m.If(left == 1):
                    m.next = "header"
        return m
