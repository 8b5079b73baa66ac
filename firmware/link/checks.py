"""The two ends of the link: nothing is acted on before its CRC is seen, and nothing is sent before it is whole."""

import zlib

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.pipeline import CRC_START, next_crc
from flimfpga.firmware.interface.packets import MAGIC, MAX_WORDS, Request
from flimfpga.firmware.link.queues import WORD, WORDS, PacketQueue

_RESIDUE = zlib.crc32(bytes(4)) ^ CRC_START  # the register after any words and their CRC, such as none and 0
_SHORTEST = 1 + len(Request._fields) + 1
_COUNT_WORD = 1 + Request._fields.index("count")
_WAITING_WORDS = 4096  # A full reply takes a little longer than a full request, so a burst must be able to wait.
_REPLY_WORDS = 512


class Receiver(wiring.Component):
    """Passes on whole, sound requests, CRC included. Ethernet cannot wait, so one that finds no room is dropped."""

    def __init__(self) -> None:
        super().__init__({"sink": In(WORDS), "source": Out(WORDS)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.queue = queue = PacketQueue(_WAITING_WORDS)
        wiring.connect(m, queue.source, wiring.flipped(self.source))
        word, crc = self.sink.payload, Signal(32, init=CRC_START)
        index, faulty = Signal(range(_SHORTEST + MAX_WORDS + 1)), Signal()
        m.d.comb += queue.sink.payload.eq(word)
        with m.FSM():
            with m.State("store"):
                m.d.comb += self.sink.ready.eq(1)
                with m.If(self.sink.valid):
                    m.d.comb += queue.sink.valid.eq(~faulty)
                    m.d.sync += [index.eq(index + 1), crc.eq(next_crc(crc, word.data))]
                    with m.If(
                        (index == 0) & (word.data[:16] != MAGIC)
                        | (index == _COUNT_WORD) & (word.data > MAX_WORDS)
                        | (index == _SHORTEST + MAX_WORDS)
                        | (queue.room < 4)
                    ):
                        m.d.sync += faulty.eq(1)
                    with m.If(word.last):
                        m.next = "judge"
            with m.State("judge"):
                with m.If((crc != _RESIDUE) | (index < _SHORTEST)):
                    m.d.sync += faulty.eq(1)
                m.next = "settle"
            with m.State("settle"):
                m.d.comb += [queue.commit.eq(~faulty), queue.discard.eq(faulty)]
                m.d.sync += [index.eq(0), faulty.eq(0), crc.eq(CRC_START)]
                m.next = "store"
        return m


class Transmitter(wiring.Component):
    """Collects one reply while `idle`, adds its CRC, and sends it without a gap. `length` counts its words."""

    def __init__(self) -> None:
        super().__init__(
            {
                "sink": In(stream.Signature(WORD, always_ready=True)),
                "idle": Out(1),
                "source": Out(WORDS),
                "length": Out(range(_REPLY_WORDS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.queue = queue = PacketQueue(_REPLY_WORDS)
        wiring.connect(m, queue.source, wiring.flipped(self.source))
        crc = Signal(32, init=CRC_START)
        with m.If(self.sink.valid):
            m.d.sync += crc.eq(next_crc(crc, self.sink.payload.data))
        with m.If(queue.sink.valid):
            m.d.sync += self.length.eq(self.length + 1)
        with m.FSM():
            with m.State("collect"):
                m.d.comb += [
                    self.idle.eq(self.length == 0),
                    queue.sink.valid.eq(self.sink.valid),
                    queue.sink.payload.data.eq(self.sink.payload.data),
                ]
                with m.If(self.sink.valid & self.sink.payload.last):
                    m.next = "seal"
            with m.State("seal"):
                m.d.comb += [
                    queue.sink.valid.eq(1),
                    queue.sink.payload.data.eq(~crc),
                    queue.sink.payload.last.eq(1),
                ]
                m.next = "send"
            with m.State("send"):
                m.d.comb += queue.commit.eq(1)
                m.d.sync += crc.eq(CRC_START)
                with m.If(self.source.valid & self.source.ready & self.source.payload.last):
                    m.d.sync += self.length.eq(0)
                    m.next = "collect"
        return m
