"""The shell behind the packets: all that a board on Ethernet needs apart from its UDP stack."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.link.bridge import bridge, outer_members
from flimfpga.firmware.link.queues import WORDS
from flimfpga.firmware.link.server import LinkServer


class NetworkNode(wiring.Component):
    """Datagrams in and out, as 32-bit words. `reply_words` is the length of the reply that is on offer.

    It instantiates the Verilog module `module`, a shell with the signature `shell`, and has its other ports too.
    """

    def __init__(self, shell: wiring.Signature, module: str) -> None:
        self._shell, self._module = shell, module
        super().__init__({"requests": In(WORDS), "replies": Out(WORDS), "reply_words": Out(9)} | outer_members(shell))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.link = link = LinkServer()
        wiring.connect(m, wiring.flipped(self.requests), link.requests)
        wiring.connect(m, link.replies, wiring.flipped(self.replies))
        m.d.comb += self.reply_words.eq(link.reply_words)
        bridge(m, link.host, self, self._shell, self._module)
        return m
