"""The header that PicoQuant's files had before tags: .phd and .pt3 of the PicoHarp, and .ht3 of the HydraHarp."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from flimfpga.analysis.files.readers.request import ReadRequest

_TEXT_BYTES = 328  # names, a date and a comment
_PICOHARP_BOARDS = _TEXT_BYTES + 208
_BOARD_BYTES = {"2.0": 156, "1.": 52}  # Version 2 added a router's settings.


@dataclass(frozen=True)
class HarpHeader:
    content: np.ndarray
    card: str
    version: str

    @classmethod
    def of(cls, request: ReadRequest, card: str) -> "HarpHeader":
        content = np.memmap(request.path, np.uint8, "r")
        named, version = (
            text.partition(b"\0")[0].decode("latin-1") for text in struct.unpack_from("16s6s", content.data)
        )
        if not named.startswith(card):
            raise ValueError(f"it does not begin with the name {card}")
        if not version.startswith(("1.", "2.0")):
            raise request.error(
                f"has format version {version!r}, but flimfpga reads 1 and 2; export it as .ptu or text"
            )
        return cls(content, named, version)

    def at(self, offset: int, layout: str) -> tuple[Any, ...]:
        if offset < 0:
            raise ValueError("its header has a negative size")
        return struct.unpack_from(f"<{layout}", self.content.data, offset)

    def setting(self, index: int) -> int:
        """One of the whole numbers that follow the text."""
        return int(self.at(_TEXT_BYTES + 4 * index, "i")[0])

    def picoharp_bin_ns(self) -> float:
        return float(self.at(_PICOHARP_BOARDS + 48, "f")[0])

    def after_picoharp_boards(self) -> int:
        # The software has only ever driven one board, so another number is junk.
        return _PICOHARP_BOARDS + next(size for start, size in _BOARD_BYTES.items() if self.version.startswith(start))
