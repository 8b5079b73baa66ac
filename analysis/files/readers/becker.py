"""Becker & Hickl .sdt files.

sdtfile gives the headers' layouts. The blocks are unpacked here, one at a time and only when wanted, and the same on
every Python: its releases differ over LZ4 and padded images, and fill a block that is cut short with zeros.
"""

import io
import math
import zipfile
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sdtfile import sdtfile

from flimfpga.analysis.files.readers import cards
from flimfpga.analysis.files.readers.axes import add_up
from flimfpga.analysis.files.readers.curves import choose_curve
from flimfpga.analysis.files.readers.request import ALL, SUM, ReadRequest, Stack
from flimfpga.analysis.files.readers.timing import period_ns, positive
from flimfpga.physics.instrument import MAX_BINS, Detector

_HISTOGRAMS = ("DECAY_BLOCK", "PAGE_BLOCK", "IMG_BLOCK", "IMG_WF_BLOCK")
_ZIP, _LZ4 = 0x1000, 0x4000  # bits of a block's type
_VALID, _CHECKSUMS, _MANY_BLOCKS = 0x5555, (0x55AA, 0xAA55), 0x7FFF
_MAX_ROUTING_CHANNELS = 128
_STEADY_SYNC = 0.98
_SYNC_HZ = 1e3, 1e9  # what the SYNC input counts
_LASER_HZ = 1e6, 2.5e8  # where a lone figure, with no other to confirm it, is believed
_RATE_MARGIN = 1.2  # The card's rate counter samples about once a second, so it may miss the true highest rate.


@dataclass(frozen=True)
class _Block:
    """`stored` is its bytes in the file, `size` their number unpacked, and `info` its measurement's description."""

    number: int
    kind: int
    stored: np.ndarray
    size: int
    info: dict[str, Any]
    request: ReadRequest

    @cached_property
    def curves(self) -> np.ndarray:
        """(curves, bins)."""
        self.request.check_size([self.size], np.uint8)
        if self.kind & _LZ4:
            import imagecodecs

            raw: Any = imagecodecs.lz4f_decode(self.stored.tobytes(), out=self.size)
        elif self.kind & _ZIP:
            # Some versions of SPCM leave off the archive's last byte, which is 0.
            with zipfile.ZipFile(io.BytesIO(self.stored.tobytes() + b"\0")) as archive:
                if archive.filelist[0].file_size != self.size:
                    raise ValueError(f"block {self.number} is not of its stated size")
                raw = archive.read(archive.filelist[0])
        else:
            raw = self.stored[: self.size].data
        if len(raw) < self.size:
            raise self.request.error(f"ends inside block {self.number}; copy it again")
        counts, bins = np.frombuffer(raw, sdtfile.BlockType(self.kind).dtype), self.info["adc_re"] or MAX_BINS
        if bins < 0 or counts.size % bins:
            raise ValueError(f"block {self.number} does not hold whole curves of {bins} bins")
        return counts.reshape(-1, bins)

    @cached_property
    def total(self) -> float:
        return float(self.curves.sum(dtype=float))

    @property
    def is_image(self) -> bool:
        return len(self.curves) > 1 and self._layout() is not None

    def labelled(self) -> tuple[np.ndarray, str]:
        curves, request = self.curves, self.request
        if len(curves) == 1:
            return curves[0], "H"
        if layout := self._layout():
            stored, (height, width) = layout
            whole = curves.reshape(*stored, -1)
            if whole[:, height:].any() or whole[:, :, width:].any():
                request.notes.append(f"{request.name} has photons beyond its stated {height} x {width}; all are kept.")
            else:
                whole = whole[:, :height, :width]
            return (whole, "CYXH") if len(whole) > 1 else (whole[0], "YXH")
        if sdtfile.BlockType(self.kind).contents != "IMG_BLOCK" and len(curves) <= _MAX_ROUTING_CHANNELS:
            return curves, "CH"
        for _, height, width in self._stated_sizes():
            if height * width > 1 and not curves.size % (height * width) and curves.size > height * width:
                raise ValueError(f"block {self.number} is not {height} x {width} pixels of {curves.shape[1]} bins")
        request.notes.append(f"The curves of {request.name} fit no image size that it states, so they form one row.")
        return curves, "XH"

    def _stated_sizes(self) -> list[tuple[int, int, int]]:
        """(routing channels, Y, X), as the FIFO imaging modes and the scan modes each state it."""
        modes = ("image", "scan")[:: 1 if sdtfile.BlockType(self.kind).contents == "IMG_BLOCK" else -1]
        sizes = [[self.info.get(f"{mode}_{name}", 0) for name in ("rx", "ry", "y", "x")] for mode in modes]
        return [(max(rx, 1) * max(ry, 1), y, x) for rx, ry, y, x in sizes if min(y, x) > 0]

    def _layout(self) -> tuple[tuple[int, int, int], tuple[int, int]] | None:
        """The stored (channels, Y, X) and the stated (Y, X). Either side may be stored padded to a power of two."""
        for pad_y, pad_x in ((False, False), (True, True), (False, True), (True, False)):
            for routed, y, x in self._stated_sizes():
                sides = [1 << (side - 1).bit_length() if pad else side for side, pad in ((y, pad_y), (x, pad_x))]
                for channels in (1, routed):
                    if channels * math.prod(sides) == len(self.curves):
                        return (channels, sides[0], sides[1]), (y, x)
        return None


def load(request: ReadRequest) -> Stack:
    blocks = {
        str(block.number): block
        for block in _blocks(request)
        if sdtfile.BlockType(block.kind).contents in _HISTOGRAMS and block.size
    }
    if not blocks:
        raise request.error("holds no decay histograms; save the measurement as decay curves or as an image")
    choice = _choose(blocks, request)
    taken = list(blocks.values()) if choice in (SUM, ALL) else [blocks[choice]]
    parts, axes = zip(*(block.labelled() for block in taken), strict=True)
    if len({(part.shape, _bin_ns(block)) for part, block in zip(parts, taken, strict=True)}) > 1:
        raise request.error(f"has blocks of different shapes or bin widths; choose one with {request.flag('block')}")
    info = taken[0].info
    facts = {
        "format": "Becker & Hickl SDT",
        "detector": Detector.TCSPC,
        "bin_ns": _bin_ns(taken[0]),
        "period_ns": _period_ns(info, request),
    }
    if choice == SUM:
        return Stack(add_up(np.stack(parts), 0), axes[0], facts)
    pixels = math.prod(size for size, axis in zip(parts[0].shape, axes[0], strict=True) if axis in "YX")
    facts |= {
        "dwell_s": positive(_collection_s(taken[0]), 1 / pixels),
        "dead_time_ns": cards.dead_time_ns(info.get("mod_type", b"").decode("latin-1")),
        "clip_level": 65_535 if parts[0].dtype == np.uint16 else None,
    }
    if choice == ALL:
        return Stack(np.stack(parts), "T" + axes[0], facts | {"frame_times_s": [_clock_s(one.info) for one in taken]})
    return Stack(parts[0], axes[0], facts)


def _blocks(request: ReadRequest) -> list[_Block]:
    content = np.memmap(request.path, np.uint8, "r")

    def record(layout: list, offset: int, size: int | None = None) -> dict[str, Any]:
        """Older files have only the first fields of a record."""
        dtype = np.dtype(layout) if size is None else sdtfile.record_dtype(layout, size)
        if not 0 <= offset <= len(content) - dtype.itemsize:
            raise EOFError("a block lies past its end")
        return _fields(np.frombuffer(content, dtype, 1, offset)[0])

    header = record(sdtfile.FILE_HEADER, 0)
    if header["header_valid"] != _VALID and header["chksum"] not in _CHECKSUMS:
        raise ValueError("its header is not marked valid")
    count = header["reserved1" if header["no_of_data_blocks"] == _MANY_BLOCKS else "no_of_data_blocks"]
    blocks: list[_Block] = []
    offset, length = header["data_block_offs"], header["meas_desc_block_length"]
    head_bytes = np.dtype(sdtfile.BLOCK_HEADER).itemsize
    while len(blocks) < count or offset + head_bytes < len(content):  # A block that was not counted is still one.
        number, head = len(blocks), record(sdtfile.BLOCK_HEADER, offset)
        # Past 4 GiB an offset has a fifth byte, where older files have the block's number.
        start, end = (
            head[name] + (head[f"{name}_ext"] << 32) * (len(content) > 2**32)
            for name in ("data_offs", "next_block_offs")
        )
        if start != offset + head_bytes or not 0 <= head["meas_desc_block_no"] < header["no_of_meas_desc_blocks"]:
            if number >= count:
                break
            raise ValueError(f"block {number} is not where its header says")
        described = header["meas_desc_block_offs"] + head["meas_desc_block_no"] * length
        offset = end if end > start else len(content)
        if not head["block_type"] & (_ZIP | _LZ4) and min(offset, len(content)) < start + head["block_length"]:
            raise request.error(f"ends inside block {number}; copy it again")
        info = record(sdtfile.MEASURE_INFO, described, length)
        blocks.append(_Block(number, head["block_type"], content[start:offset], head["block_length"], info, request))
    return blocks


def _fields(record: np.void) -> dict[str, Any]:
    """As Python's own numbers, which do not wrap round."""
    values = {name: record[name] for name in record.dtype.names or ()}
    return {name: _fields(value) if value.dtype.names else value.tolist() for name, value in values.items()}


def _choose(blocks: dict[str, _Block], request: ReadRequest) -> str:
    """The brightest image for data, and a curve for an IRF, where the file has that kind."""
    if "block" in request.options or len(blocks) == 1:
        return request.choose("block", list(blocks), str, "", [SUM, ALL])
    request.check_size([sum(block.size for block in blocks.values())], np.uint8)
    if not any(block.is_image for block in blocks.values()):
        curves = {name: block.curves.sum(0, dtype=float) for name, block in blocks.items()}
        return choose_curve("block", curves, request, [SUM, ALL])
    kind = [name for name, block in blocks.items() if block.total and block.is_image == (request.role != "irf")]
    if request.role == "irf" and kind:
        request.preferred = {}  # an IRF that is stored beside the images is not in the data's block
    brightest = max(kind or blocks, key=lambda name: blocks[name].total)
    return request.choose("block", list(blocks), lambda: brightest, "the brightest", [SUM, ALL])


def _bin_ns(block: _Block) -> float | None:
    gain = block.info["tac_g"]
    return positive(block.info["tac_r"], 1e9 / gain / block.curves.shape[1]) if gain > 0 else None


def _period_ns(info: dict[str, Any], request: ReadRequest) -> float | None:
    """From the SYNC rate that the card counted. The TAC's range is no guide: it is only set near the period."""
    low, high = (info.get("StopInfo", {}).get(f"{end}_sync_rate", 0) for end in ("min", "max"))
    slowest, fastest = _LASER_HZ if low in (0, -1) else _SYNC_HZ
    if high in (0, -1):  # not counted
        return None
    if not slowest <= high <= fastest or not (low in (0, -1) or _STEADY_SYNC * high <= low <= high / _STEADY_SYNC):
        request.notes.append(
            f"The SYNC rate in {request.name} runs from {low / 1e6:.4g} to {high / 1e6:.4g} MHz, so it gives no period."
        )
        return None
    if info["syn_fd"] > 1:
        request.notes.append(
            f"{request.name} counted {high / 1e6:.4g} MHz with a SYNC divider of {info['syn_fd']}; "
            "if that is not the laser's rate, give --period-ns."
        )
    return period_ns(high)


def _collection_s(block: _Block) -> float | None:
    """The collection time, flyback included, if the card's own count rate bears it out. Summed cycles do not."""
    seconds, fastest_hz = block.info["col_t"], block.info.get("StopInfo", {}).get("max_adc_rate", 0)
    return seconds if 0 < fastest_hz < math.inf and block.total <= _RATE_MARGIN * fastest_hz * seconds else None


def _clock_s(info: dict[str, Any]) -> float:
    """The time of day of a measurement."""
    parts = info["time"].partition(b"\0")[0].split(b":")
    known = len(parts) == 3 and all(map(bytes.isdigit, parts))
    return sum(int(part) * unit for part, unit in zip(parts, (3600, 60, 1), strict=True)) if known else math.nan
