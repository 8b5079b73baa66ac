"""The words between the host and a board on Opal Kelly's FrontPanel, in pipes that move whole blocks.

A FrontPanel call holds the device until it ends, and a pipe that is kept waiting ends in a timeout. So no pipe here
waits for the shell's streams: an outgoing block is padded if there are too few words, and says how much room
there is for pixels, so that the host sends no more than fits. USB itself repairs damaged packets.
"""

from enum import IntEnum

import numpy as np

BLOCK_WORDS = 256
BLOCK_BYTES = 4 * BLOCK_WORDS
MAX_INBOX_BLOCKS = 32
COUNT_BITS = 24
IDENTITY = 0x4C46_0100  # "FL", then the version
READY = 1  # Added to the identity once the memory is calibrated and the core's clock runs.
TRAILER_MARK = 0xB10C


class Endpoint(IntEnum):
    """The last addresses of each kind, which leaves the usual ones to a camera's own logic."""

    EMPTY = 0x1F  # A wire in. While it is 1, all four pipes are emptied; the shell is left as it is.
    STATUS = 0x3F  # A wire out: `IDENTITY` and `READY`.
    COMMANDS = 0x9E
    PIXELS = 0x9F
    REPLIES = 0xBE
    RESULTS = 0xBF


class PipeKind(IntEnum):
    """The top byte of a header word, above its count. A header whose count is 0 is padding."""

    READ = 1  # A command. The bus address follows, and `count` words come back as replies.
    WRITE = 2  # A command. The bus address follows, then `count` words.
    SEND = 3  # `count` pixel words follow.
    SEND_LAST = 4  # The same, ending a frame.


def header(kind: PipeKind, count: int) -> bytes:
    return (kind << COUNT_BITS | count).to_bytes(4, "little")


def padded(*parts: bytes | memoryview) -> bytearray:
    data = bytearray().join(parts)
    return data + bytes(-len(data) % BLOCK_BYTES)


def unpack_blocks(data: bytearray) -> tuple[np.ndarray, int] | None:
    """The words in the board's blocks, and how many blocks of pixels it has room for; or None if they are out of step.

    A block's last word holds how many of the others count (bits 0-7), the blocks of pixels that may be sent
    (8-15) and `TRAILER_MARK`.
    """
    blocks = np.frombuffer(data, "<u4").reshape(-1, BLOCK_WORDS)
    trailers = blocks[:, -1]
    if (trailers >> 16 != TRAILER_MARK).any():
        return None
    words = blocks[np.arange(BLOCK_WORDS, dtype=np.uint8) < trailers.astype(np.uint8)[:, None]]
    return words, int(trailers[-1] >> 8 & 0xFF)
