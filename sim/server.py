"""The simulated board on a UDP socket. Every datagram goes through the link's gateware; none is understood here."""

import select
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from flimfpga.common.files import cached
from flimfpga.firmware import link
from flimfpga.firmware.interface.design import Design
from flimfpga.firmware.interface.packets import MAX_BYTES
from flimfpga.sim.board import send_gates
from flimfpga.sim.tools import TOP, digest, shell_verilog
from flimfpga.sim.transport import MEMORY_BYTES
from flimfpga.sim.verilator import Simulator

LOOPBACK = "127.0.0.1"
_TOP = "flim_node"
_LAST = 32  # The bit of a payload that marks a datagram's last word.
_REQUEST_CYCLES = 40_000  # Over the longest that a request takes.
_CYCLES_BETWEEN = 2000
_CAMERA_GAP = 4  # idle cycles after each beat, so that a memory that is being read too keeps up
_TICK_S = 0.1


def _node_verilog(design: Design) -> str:
    def write(folder: Path) -> None:
        from flimfpga.firmware.gateware.shell import Shell
        from flimfpga.firmware.gateware.verilog import to_verilog
        from flimfpga.firmware.link.node import NetworkNode

        shell = Shell(design)
        (folder / "node.v").write_text(to_verilog(NetworkNode(shell.signature, TOP), _TOP) + to_verilog(shell, TOP))

    sources = [file.read_bytes() for file in sorted(Path(link.__path__[0]).glob("*.py"))]
    return (cached(f"node-{digest(shell_verilog(design), sources)}", write) / "node.v").read_text()


class CameraBoard(Simulator):
    """A design that holds the shell, with a camera to attach.

    Attributes:
        camera: Frames for the gate input, each uint16 (gates, pixels). It cannot be stalled.
        frame_cycles: From the start of one of them to the next.
    """

    def __init__(self, design: Design, verilog: str, top: str, frame_cycles: int) -> None:
        super().__init__(verilog, top, memory_bytes=MEMORY_BYTES * design.has_sensor)
        self.design, self.frame_cycles, self._due = design, frame_cycles, 0
        self.camera: Iterator[np.ndarray] | None = None

    def feed(self) -> None:
        """Start the camera's next frame, if it is due."""
        if self.camera and self.cycles >= self._due and not self.pending("s_gates_t"):
            self._due = self.cycles + self.frame_cycles
            if (images := next(self.camera, None)) is not None:
                send_gates(self, self.design, images, _CAMERA_GAP, None)


class EthernetBoard(CameraBoard):
    """The link and the shell. Simulated time passes only inside `answer` and `idle`."""

    def __init__(self, design: Design, *, frame_cycles: int = 0) -> None:
        super().__init__(design, _node_verilog(design), _TOP, frame_cycles)

    def answer(self, datagram: bytes) -> bytes | None:
        """The reply, or None where the link drops the request."""
        words = np.frombuffer(datagram + bytes(-len(datagram) % 4), "<u4").astype(np.uint64)
        if not len(words):
            return None
        words[-1] |= 1 << _LAST
        self.send("requests_", payload=words)
        self.run(_REQUEST_CYCLES, until=("replies_", 1))
        reply = self.receive("replies_")["payload"]
        while len(reply) and not reply[-1] >> _LAST:
            self.run(max(8, 8 * len(reply)))
            reply = np.append(reply, self.receive("replies_")["payload"])
        return reply.astype("<u4").tobytes() or None

    def idle(self) -> None:
        self.feed()
        self.run(_CYCLES_BETWEEN)


def serve(board: EthernetBoard, listener: socket.socket, stop: threading.Event) -> None:
    """Answer each datagram on a bound socket until `stop` is set. The board works while the host reads the replies."""
    while not stop.is_set():
        if not select.select([listener], [], [], _TICK_S)[0]:
            continue
        try:
            datagram, peer = listener.recvfrom(2 * MAX_BYTES)
        except OSError:  # Windows reports a host that has gone, or an oversized datagram, here.
            continue
        if reply := board.answer(datagram):
            listener.sendto(reply, peer)
        if not select.select([listener], [], [], 0)[0]:
            board.idle()
