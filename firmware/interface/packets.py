"""The UDP packets between the host and a board's link logic.

Every packet is little-endian 32-bit words: a header, a payload and a CRC-32 of both. Ethernet's own check is not
enough, because LiteEth hands a frame on before it has seen the end of it, and ignores UDP checksums.

The board speaks only to answer, and answering a request twice does no harm. So the host alone keeps timers, and
repairs loss, duplication and reordering by asking again. Each stream is a sequence of words, numbered modulo 2^32
from the start of the session. The reply to a packet of pixels brings the next results, so that both directions of the
cable work at once.
"""

import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

MAGIC = 0x4C46  # "FL"
VERSION = 2
PORT = 7446
MAX_WORDS = 360  # With the reply's header and CRC this fills a 1,500-byte Ethernet payload exactly.
MAX_BYTES = 1472
INBOX_WORDS = 8192
OUTBOX_WORDS = 8192
MODULUS = 1 << 32
# Bus addresses from here on reach the external memory of a board that has one. Use them only while it is stopped.
MEMORY_WINDOW = 0x8000_0000


class PacketKind(IntEnum):
    """What a request asks for. Only OPEN has any effect from outside the board's current session."""

    OPEN = 0  # Empty both streams and adopt this session, if `address` is the current one. So a late copy fails.
    POLL = 1  # Nothing but the next results.
    READ = 2  # `count` words from consecutive bus addresses.
    WRITE = 3  # The payload to consecutive bus addresses, if `position` WRITEs have been carried out so far.
    SEND = 4  # The payload to the pixel stream, if `position` words have been accepted so far and there is room.
    SEND_LAST = 5  # The same, ending a frame.
    FETCH = 6  # The results again from `position`, which must be produced and not yet released.


# Their replies have the result words that follow those of the last such reply: all that there are, up to `MAX_WORDS`.
STREAMING = frozenset((PacketKind.POLL, PacketKind.SEND, PacketKind.SEND_LAST, PacketKind.FETCH))


class Request(NamedTuple):
    """The words after the tag. `released` result words have reached the host, so the board may overwrite them."""

    session: int
    position: int
    address: int
    count: int  # type: ignore[assignment]
    released: int


class Reply(NamedTuple):
    """The words after the tag.

    Attributes:
        session: The request's.
        position: That of the payload in the result stream, for a `STREAMING` kind; else the request's.
        owner: The board's current session, or 0 if it has had none since it started.
        accepted: Pixel words taken so far.
        room: Pixel words that it can take beyond those.
        produced: Result words made so far.
    """

    session: int
    position: int
    owner: int
    accepted: int
    room: int
    produced: int


class Packet(NamedTuple):
    """A reply's tag, the fields of `Reply`, and its payload. It is flat because a host makes 100,000 a second."""

    magic: int
    version: int
    kind: int
    session: int
    position: int
    owner: int
    accepted: int
    room: int
    produced: int
    payload: bytes


_TAG = "<HBB"  # magic, version, kind
_REQUEST = struct.Struct(f"{_TAG}{len(Request._fields)}I")
_REPLY = struct.Struct(f"{_TAG}{len(Reply._fields)}I")
FULL_REQUEST_BYTES = _REQUEST.size + 4 * MAX_WORDS + 4
RESIDUE = 0x2144DF1C  # The CRC-32 of any message that ends in its own CRC-32.


def encode(kind: int, request: tuple[int, ...], payload: bytes | memoryview = b"") -> bytes:
    """`request` has the fields of a `Request`."""
    body = _REQUEST.pack(MAGIC, VERSION, kind, *request) + payload
    return body + zlib.crc32(body).to_bytes(4, "little")


def decode(datagram: bytes) -> Packet | None:
    """A board's reply, or None for a damaged or foreign datagram."""
    if len(datagram) < _REPLY.size + 4 or zlib.crc32(datagram) != RESIDUE:
        return None
    packet = Packet._make((*_REPLY.unpack_from(datagram), datagram[_REPLY.size : -4]))
    return packet if packet.magic == MAGIC else None
