"""A board on Opal Kelly's USB 3 link, which speaks `firmware.interface.pipes`.

The board's core advances only while its results are read. So a thread reads a camera's next frame while the caller
works on the last, and every call waits for that thread before it uses the device.
"""

import contextlib
import time
from collections import deque
from concurrent import futures
from pathlib import Path

import numpy as np

from flimfpga.common.errors import InputError
from flimfpga.firmware.interface import pipes
from flimfpga.firmware.interface.packets import MEMORY_WINDOW
from flimfpga.firmware.interface.pipes import BLOCK_BYTES, Endpoint, PipeKind, header, padded
from flimfpga.firmware.interface.registers import REGISTERS
from flimfpga.host.frontpanel import FrontPanel
from flimfpga.host.transport import BoardError, LinkError, Transport

SILENCE_S = 5.0
MEMORY_BYTES = 2 << 30
_RECEIVE_S, _REST_S = 0.1, 5e-4
_COMMAND_WORDS = 1 << 16
# A read costs a call and its length, however little it brings. So it grows by this factor while the host's pixels flow,
# and takes the rest of a camera's frame once that has begun.
_FEWEST_BLOCKS, _GROWTH = 16, 4


class UsbTransport(Transport):
    """Loads `bitstream` once, and again if the board has lost it. Without one, the board must hold the design."""

    def __init__(self, serial: str = "", bitstream: Path | None = None, *, silence_s: float = SILENCE_S) -> None:
        if bitstream is not None and not bitstream.is_file():
            raise InputError(f"{bitstream} is missing; give the .bit that `flimfpga build --board k160t` made")
        self._bitstream, self._silence_s = bitstream, silence_s
        self._panel = FrontPanel(serial)
        self.name, self._open, self._loaded = f"usb:{self._panel.serial}", True, False
        self._reader = futures.ThreadPoolExecutor(1)
        self._ahead: futures.Future | None = None
        self._forget()

    def _catch_up(self) -> None:
        if ahead := self._ahead:
            futures.wait([ahead])
            self._ahead = None
            ahead.result()

    def _forget(self) -> None:
        self._frames: deque[memoryview] = deque()
        self._results, self._room, self._in_step, self._from_camera = bytearray(), 0, True, True

    def reset(self) -> None:
        """An earlier program may have left the shell running, so the pipes are emptied again once it has stopped."""
        try:
            self._catch_up()
            self._connect()
        except LinkError:  # A board that was unplugged comes back as a new device.
            self.close()
            time.sleep(self._silence_s / 5)
            self._connect()
        self._empty()
        self.write(REGISTERS["run"].address, np.zeros(1, np.uint32))
        self._empty()

    def _connect(self) -> None:
        """Nothing is written to a design that is not known to be ours: its wires could drive anything."""
        if not self._open:
            self._panel, self._open = FrontPanel(self._panel.serial), True
        if self._bitstream and not (self._loaded and self._is_ours()):
            self._panel.load(self._bitstream)
            self._loaded = True
        if not self._is_ours():
            raise BoardError(
                f"{self.name} does not hold a design of this version's `flimfpga build --board k160t`; "
                "give one as usb:FILE.bit"
            )
        deadline = time.monotonic() + self._silence_s
        while not self._panel.get_wire(Endpoint.STATUS) & pipes.READY:
            if time.monotonic() > deadline:
                raise BoardError(f"{self.name} did not start its memory in {self._silence_s:g} s; check its power")
            time.sleep(_REST_S)

    def _is_ours(self) -> bool:
        return self._panel.connect() and self._panel.get_wire(Endpoint.STATUS) & ~pipes.READY == pipes.IDENTITY

    def _empty(self) -> None:
        for value in 1, 0:
            self._panel.set_wire(Endpoint.EMPTY, value)
        self._forget()

    def read(self, address: int, count: int) -> np.ndarray:
        starts = range(0, count, _COMMAND_WORDS)
        parts = [self._ask(address + 4 * start, min(_COMMAND_WORDS, count - start)) for start in starts]
        return np.frombuffer(b"".join(parts), "<u4")

    def write(self, address: int, words: np.ndarray) -> None:
        """A read behind the write shows that it is done, so that no pixel can overtake it."""
        for start in range(0, len(words), _COMMAND_WORDS):
            part = words[start : start + _COMMAND_WORDS].astype("<u4")
            write = header(PipeKind.WRITE, len(part)) + (address + 4 * start).to_bytes(4, "little") + part.tobytes()
            self._ask(REGISTERS["design_id"].address, 1, after=write)

    def _ask(self, address: int, count: int, after: bytes = b"") -> bytearray:
        self._catch_up()
        if not self._in_step:  # The last command was interrupted, and its replies are still there.
            self._empty()
        self._in_step, replies, deadline = False, bytearray(), time.monotonic() + self._silence_s
        self._panel.write(Endpoint.COMMANDS, padded(after, header(PipeKind.READ, count), address.to_bytes(4, "little")))
        while (missing := 4 * count - len(replies)) > 0:
            if time.monotonic() > deadline:
                raise LinkError(f"{self.name} did not answer for {self._silence_s:g} s; check its power and cable")
            replies += self._take(Endpoint.REPLIES, 1 + missing // BLOCK_BYTES)
        self._in_step = True
        return replies

    def _take(self, endpoint: Endpoint, blocks: int) -> memoryview:
        unpacked = pipes.unpack_blocks(self._panel.read(endpoint, blocks))
        if unpacked is None:
            raise LinkError(f"{self.name} has restarted, or lost words on its cable")
        words, self._room = unpacked
        return words.view(np.uint8).data

    def send(self, frame: np.ndarray) -> None:
        self._catch_up()
        self._frames.append(frame.data.cast("B"))
        self._from_camera = False

    def receive(self, size: int) -> bytearray | None:
        self._catch_up()
        self._fill(size)
        if len(self._results) < size:
            return None
        frame, self._results = self._results, self._results[size:]
        del frame[size:]
        if self._from_camera:
            self._ahead = self._reader.submit(self._fill, size)
        return frame

    def _fill(self, size: int) -> None:
        deadline, blocks = time.monotonic() + _RECEIVE_S, 0
        while (missing := size - len(self._results)) > 0 and time.monotonic() < deadline:
            sent = self._send_pixels()
            data = self._take(Endpoint.RESULTS, _FEWEST_BLOCKS + min(blocks, missing // BLOCK_BYTES))
            self._results += data
            blocks = size if data and self._from_camera else _GROWTH * len(data) // BLOCK_BYTES
            if not (sent or data):
                time.sleep(_REST_S)

    def _send_pixels(self) -> bool:
        parts, room = list[bytes | memoryview](), self._room * BLOCK_BYTES
        while self._frames and room > 4:
            frame = self._frames.popleft()
            part, rest = frame[: room - 4], frame[room - 4 :]
            parts += [header(PipeKind.SEND if rest else PipeKind.SEND_LAST, len(part) // 4), part]
            room -= 4 + len(part)
            if rest:
                self._frames.appendleft(rest)
        if parts:
            self._room = 0
            self._panel.write(Endpoint.PIXELS, padded(*parts))
        return bool(parts)

    def reserve(self, size: int) -> int:
        if size > MEMORY_BYTES:
            raise InputError(f"the frame buffers need {size >> 20} MiB, but {self.name} has 2 GiB; use smaller frames")
        return 0

    def read_memory(self, address: int, size: int) -> np.ndarray:
        return self.read(MEMORY_WINDOW + address, size // 4).view("<u2")

    def write_memory(self, address: int, words: np.ndarray) -> None:
        self.write(MEMORY_WINDOW + address, words.view("<u4"))

    def close(self) -> None:
        with contextlib.suppress(LinkError):
            self._catch_up()
        if self._open:
            self._open = False
            self._panel.close()
