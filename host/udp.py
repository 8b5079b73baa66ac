"""A board on Ethernet, which speaks `firmware.interface.packets`.

Pixels go out as the board makes room for them, and each reply brings results. Whatever is lost or out of order stops
its stream. Then, once every request is accounted for, both streams go on from where the replies show that they stand.
"""

import contextlib
import errno
import io
import secrets
import select
import socket
import sys
import time
from collections import deque

import numpy as np

from flimfpga.common.errors import InputError
from flimfpga.firmware.interface import packets
from flimfpga.firmware.interface.packets import MAX_WORDS, MODULUS, Packet, PacketKind
from flimfpga.firmware.interface.registers import REGISTERS
from flimfpga.host.transport import BoardError, LinkError, Transport

SILENCE_S = 5.0
_RECEIVE_S = 0.1
_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 0.002, 0.25
_LONGEST_REST_S = 0.004
_SOCKET_BYTES = 1 << 20
_OPENINGS = 4
_HALF_TURN = MODULUS // 2
_BATCH_WORDS = 8 * MAX_WORDS  # Pixels wait for so much room, as a call to the system costs more than a packet.
_POLLS, _POLLS_WITH_PIXELS = 16, 4  # The most under way. Each reply holds up one packet of pixels in the board's queue.
_UDP_SEGMENT = 103  # Linux's option that cuts one long send into datagrams.
Buffer = bytes | memoryview


class UdpTransport(Transport):
    """`silence_s` is how long the board may go without answering."""

    def __init__(self, host: str, port: int = packets.PORT, *, silence_s: float = SILENCE_S) -> None:
        self.name, self._silence_s = f"udp://{host}:{port}", silence_s
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BYTES)
            self._socket.connect((host, port))
        except (OSError, UnicodeError) as error:
            self._socket.close()
            raise InputError(f"{self.name} cannot be reached: {error}; check the address and the network") from error
        self._socket.setblocking(False)
        self._segments = False
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                self._socket.setsockopt(socket.IPPROTO_UDP, _UDP_SEGMENT, packets.FULL_REQUEST_BYTES)
                self._segments = True
        self._sessions = {0}
        self._round_trip_s = _SHORTEST_WAIT_S
        self._forget()

    def _forget(self) -> None:
        self._session = secrets.randbelow(MODULUS - 1) + 1
        self._sessions.add(self._session)
        self._tickets = self._writes = 0
        self._frames: deque[memoryview] = deque()  # The first starts at word `_first`.
        self._first = self._accepted = self._sent = self._limit = 0
        self._results = io.BytesIO()  # They end at word `_received`. It keeps its memory from frame to frame.
        self._received = self._produced = self._unanswered = 0
        self._has_gap = False

    def reset(self) -> None:
        """An earlier program may have left the shell running, so the streams are emptied again once it has stopped."""
        self._open()
        self.write(REGISTERS["run"].address, np.zeros(1, np.uint32))
        self._open()

    def _open(self) -> None:
        """A refusal says which session has to be replaced."""
        owner = self._session
        self._forget()
        for _ in range(_OPENINGS):
            if (owner := self._ask(PacketKind.OPEN, address=owner).owner) == self._session:
                return
        raise BoardError(f"another program keeps taking over {self.name}; a board serves one at a time")

    def read(self, address: int, count: int) -> np.ndarray:
        parts = [
            self._ask(PacketKind.READ, address=address + 4 * start, count=min(MAX_WORDS, count - start)).payload
            for start in range(0, count, MAX_WORDS)
        ]
        return np.frombuffer(b"".join(parts), "<u4")

    def write(self, address: int, words: np.ndarray) -> None:
        for start in range(0, len(words), MAX_WORDS):
            part = words[start : start + MAX_WORDS].astype("<u4")
            self._ask(PacketKind.WRITE, address=address + 4 * start, count=len(part), payload=part.tobytes())
            self._writes += 1

    def send(self, frame: np.ndarray) -> None:
        self._frames.append(frame.data.cast("B"))

    def receive(self, size: int) -> bytearray | None:
        deadline, rest_s, progress = time.monotonic() + _RECEIVE_S, 0.0, None
        while self._results.tell() < size:
            if time.monotonic() > deadline:
                return None
            if not self._unanswered:
                if progress == (progress := (self._accepted, self._received, self._limit)):
                    time.sleep(rest_s := min(2 * rest_s + 1e-4, _LONGEST_REST_S))
                else:
                    rest_s = 0.0
                self._sent, self._has_gap = self._accepted, False
                self._post([self._request(PacketKind.FETCH, self._received)])
            if not self._has_gap:
                self._send_pixels()
                self._poll()
            if self._next_reply(time.monotonic() + self._patience_s) is None:
                self._ask(PacketKind.READ)
            while self._unanswered and self._next_reply(0):
                pass
        with self._results.getbuffer() as held:
            frame, rest = bytearray(held[:size]), bytes(held[size : self._results.tell()])
        self._results.seek(0)
        self._results.write(rest)
        return frame

    def reserve(self, size: int) -> int:
        if size > MODULUS - packets.MEMORY_WINDOW:
            raise InputError(f"the frame buffers need {size >> 20} MiB, but UDP reaches only 2 GiB; use smaller frames")
        return 0

    def read_memory(self, address: int, size: int) -> np.ndarray:
        return self.read(packets.MEMORY_WINDOW + address, size // 4).view("<u2")

    def write_memory(self, address: int, words: np.ndarray) -> None:
        self.write(packets.MEMORY_WINDOW + address, words.view("<u4"))

    def close(self) -> None:
        self._socket.close()

    def _send_pixels(self) -> None:
        while self._frames and self._first + len(self._frames[0]) // 4 <= self._accepted:
            self._first += len(self._frames.popleft()) // 4
        if self._sent > self._accepted and self._limit - self._sent < _BATCH_WORDS:
            return
        position, first = max(self._sent, self._accepted), self._first
        for frame in self._frames:
            end = first + len(frame) // 4
            # Full packets, then the frame's last if that fits too.
            starts = range(position, min(end - 1, self._limit) - MAX_WORDS + 1, MAX_WORDS)
            send, session, released = int(PacketKind.SEND), self._session, self._received % MODULUS
            requests = [
                packets.encode(
                    send,
                    (session, start % MODULUS, 0, MAX_WORDS, released),
                    frame[4 * (start - first) : 4 * (start + MAX_WORDS - first)],
                )
                for start in starts
            ]
            position += len(starts) * MAX_WORDS
            if position < end <= self._limit:
                requests.append(
                    self._request(PacketKind.SEND_LAST, position, 0, end - position, frame[4 * (position - first) :])
                )
                position = end
            self._post(requests)
            if position < end:
                break
            first = end
        self._sent = position

    def _poll(self) -> None:
        """Ask for the results that the replies under way have no room for."""
        wanted = min((self._produced - self._received) // MAX_WORDS, _POLLS_WITH_PIXELS if self._frames else _POLLS)
        for _ in range(wanted - self._unanswered):
            self._post([self._request(PacketKind.POLL, 0)])

    def _request(
        self, kind: PacketKind, position: int, address: int = 0, count: int = 0, payload: Buffer = b""
    ) -> bytes:
        return packets.encode(
            kind, (self._session, position % MODULUS, address, count, self._received % MODULUS), payload
        )

    def _post(self, requests: list[bytes]) -> None:
        """All but the last must be full."""
        self._unanswered += len(requests)
        try:
            for data in [b"".join(requests)] if self._segments and requests else requests:
                self._socket.send(data)
        except OSError as error:  # A full queue, or a link that is down while the board restarts: more lost packets.
            self._segments &= error.errno not in (errno.EIO, errno.EINVAL)  # Some adapters cannot cut them.

    @property
    def _patience_s(self) -> float:
        return max(3 * self._round_trip_s, _SHORTEST_WAIT_S)

    def _ask(self, kind: PacketKind, *, address: int = 0, count: int = 0, payload: bytes = b"") -> Packet:
        """Repeat a request until it is answered, taking note of every other reply meanwhile. No more are then due."""
        self._tickets += 1
        position = (self._writes if kind is PacketKind.WRITE else self._tickets) % MODULUS
        heard, wait_s = time.monotonic(), self._patience_s
        while (posted := time.monotonic()) - heard < self._silence_s:
            self._post([self._request(kind, position, address, count, payload)])
            while packet := self._next_reply(posted + wait_s):
                if (packet.kind, packet.position) == (kind, position):
                    self._round_trip_s += (time.monotonic() - posted - self._round_trip_s) / 8
                    self._unanswered = 0
                    return packet
                heard = time.monotonic()  # A board that is working through earlier requests is not silent.
            wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
        raise LinkError(f"{self.name} did not answer for {self._silence_s:g} s; check its power, cable and address")

    def _next_reply(self, deadline: float) -> Packet | None:
        while True:
            try:
                packet = packets.decode(self._socket.recv(2 * packets.MAX_BYTES))
            except OSError:  # Nothing yet, or an ICMP error about an earlier packet.
                packet = None
            if packet and packet.session == self._session:
                self._note(packet)
                return packet
            if (wait_s := deadline - time.monotonic()) <= 0:
                return None
            select.select([self._socket], [], [], wait_s)

    def _note(self, packet: Packet) -> None:
        _, version, kind, _, position, owner, accepted, room, produced, payload = packet
        if version != packets.VERSION or owner != self._session or not kind:  # 0 is OPEN
            self._explain(packet)
            return
        if self._unanswered:
            self._unanswered -= 1
        # A reply that has been overtaken shows counters that are behind, and so seem nearly a whole turn ahead.
        if (ahead := (accepted - self._accepted) % MODULUS) < _HALF_TURN:
            self._accepted += ahead
            self._limit = self._accepted + room
        if (ahead := (produced - self._produced) % MODULUS) < _HALF_TURN:
            self._produced += ahead
        if kind in packets.STREAMING:
            if not (ahead := (position - self._received) % MODULUS):
                self._results.write(payload)
                self._received += len(payload) >> 2
            elif ahead < _HALF_TURN:
                self._has_gap = True

    def _explain(self, packet: Packet) -> None:
        """A reply from outside our session is an error, unless it refuses an OPEN."""
        if packet.version != packets.VERSION:
            raise BoardError(
                f"{self.name} speaks version {packet.version} of the packets and this flimfpga version "
                f"{packets.VERSION}; load a bitstream from this version's `flimfpga build`"
            )
        if packet.kind == PacketKind.OPEN:
            return
        if packet.owner not in self._sessions:
            raise BoardError(f"another program has taken over {self.name}; a board serves one at a time")
        raise LinkError(f"{self.name} has restarted")
