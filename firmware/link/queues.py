"""The link's memories. Each registers what a RAM reads before any logic sees it: ECP5 block RAM is slow."""

from amaranth import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.pipeline import ram, read, write

WORD = data.StructLayout({"data": 32, "last": 1})
WORDS = stream.Signature(WORD)


class PacketQueue(wiring.Component):
    """A queue whose words leave only once they are committed, and can be discarded until then.

    `commit` and `discard` apply to the words written in earlier cycles. The writer must respect `room`, which is a
    cycle late.
    """

    def __init__(self, depth: int) -> None:
        self.depth = depth
        super().__init__(
            {
                "sink": In(stream.Signature(WORD, always_ready=True)),
                "commit": In(1),
                "discard": In(1),
                "room": Out(range(depth + 1), init=depth),
                "source": Out(WORDS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        memory = ram(m, WORD, self.depth, apart=True)
        written, committed, taken = (Signal(range(2 * self.depth)) for _ in range(3))
        write(m, memory, self.sink.valid, written, self.sink.payload)
        with m.If(self.discard):
            m.d.sync += written.eq(committed)
        with m.Elif(self.sink.valid):
            m.d.sync += written.eq(written + 1)
        with m.If(self.commit):
            m.d.sync += committed.eq(written)
        m.d.sync += self.room.eq(taken + self.depth - written)

        fetched, advance = Signal(), self.source.ready | ~self.source.valid
        word = read(m, memory, taken, advance)
        with m.If(advance):
            m.d.sync += [
                fetched.eq(taken != committed),
                self.source.valid.eq(fetched),
                self.source.payload.eq(word),
            ]
            with m.If(taken != committed):
                m.d.sync += taken.eq(taken + 1)
        return m


class Outbox(wiring.Component):
    """Result words, kept until the host releases them, so that it can fetch a lost packet again.

    `word` is the one at `position` two cycles earlier. A `released` that is behind an earlier one is ignored.
    """

    def __init__(self, depth: int) -> None:
        self.depth = depth
        super().__init__(
            {
                "sink": In(stream.Signature(32)),
                "produced": Out(32),
                "released": In(stream.Signature(32, always_ready=True)),
                "position": In(32),
                "word": Out(32),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        memory, taking = ram(m, 32, self.depth, apart=True), self.sink.valid & self.sink.ready
        oldest, held = Signal(32), Signal(range(self.depth + 1))
        write(m, memory, taking, self.produced, self.sink.payload)
        # `ready` lags by two cycles, so it falls a little before the memory is full.
        m.d.sync += [
            held.eq(self.produced - oldest),
            self.sink.ready.eq(held < self.depth - 2),
            self.word.eq(read(m, memory, self.position)),
        ]
        with m.If(taking):
            m.d.sync += self.produced.eq(self.produced + 1)
        with m.If(self.released.valid & ~(self.released.payload - oldest)[31]):
            m.d.sync += oldest.eq(self.released.payload)
        return m
