"""Lays a stream's lines out as rows of frames."""

import math
from dataclasses import dataclass

import numpy as np

from flimfpga.analysis.files.readers.photons.marks import choose_marks, find_lines, frame_of_lines
from flimfpga.analysis.files.readers.photons.records import StreamSurvey
from flimfpga.analysis.files.readers.photons.stream import Marks, ScanHeader, Stream
from flimfpga.analysis.files.readers.request import ReadRequest

LEFT_OUT = -1
_MAX_SIDE = 2**14
_MAX_SINE_TICKS = 2**24  # A resonant mirror's line takes some ten thousand.
_STEADY_PIXELS, _STEADY_TICKS, _STEADY_SHARE = 0.25, 2, 0.99  # how near to their median most lines' lengths then are


@dataclass(frozen=True, kw_only=True, eq=False)
class Raster:
    """Where each photon of a scan belongs.

    Attributes:
        shape: (frames, Y, X). Each plane of a z-stack is a frame here.
        lines: Of type LINE.
        frames, rows: Of each line. The frame is LEFT_OUT if it is not whole, and the row may lie past the last.
        line_ticks: The usual length of a line. If the scan is `steady`, every line is given it.
        pixel_at: The pixel of each of the equal steps into which a line is cut.
    """

    shape: tuple[int, int, int]
    planes: int
    marks: Marks
    two_way: bool
    lines: np.ndarray
    frames: np.ndarray
    rows: np.ndarray
    line_ticks: int
    steady: bool
    pixel_at: np.ndarray

    @property
    def edges(self) -> np.ndarray:
        """The tick, from a steady line's start, at which each pixel begins and the last one ends."""
        steps = np.searchsorted(self.pixel_at, np.arange(self.shape[2] + 1))
        return -(-steps * self.line_ticks // len(self.pixel_at))

    @property
    def records(self) -> slice:
        """From the mark that starts the first whole frame to the one that ends the last."""
        kept = self.lines[self.frames != LEFT_OUT]
        return slice(int(kept["first"][0]) - 1, int(kept["end"][-1]) + 1)


def lay_out(stream: Stream, scan: ScanHeader, found: StreamSurvey, request: ReadRequest) -> Raster:
    marks = choose_marks(found, scan, request)
    pixel_ticks = scan.pixel_s / stream.tick_s if scan.pixel_s and stream.tick_s else 0
    lines, counted = find_lines(found, marks, scan, len(stream.records), pixel_ticks)
    if not (measured := lines["ticks"][lines["ticks"] > 0]).size:
        raise request.error("has line markers with no time between them; check the scanner's marker settings")
    line_ticks = int(np.median(measured))
    groups = frame_of_lines(found.marks, marks.start, 0 if scan.one_line else marks.frame)
    groups = np.repeat(groups, len(lines) // len(groups))
    if scan.one_line:
        height, frames, rows = len(lines), groups, np.arange(len(lines))
    else:
        height, frames, rows = _frames(groups, marks, scan, request)
    count = int(frames.max()) + 1
    planes = min(max(scan.planes, 1), count)
    frames[frames >= count - count % planes] = LEFT_OUT
    width = counted or _width(scan, line_ticks, pixel_ticks, height, request)
    jitter = max(_STEADY_TICKS, _STEADY_PIXELS * line_ticks / width)
    steady = bool(np.mean(np.abs(measured - line_ticks) <= jitter) >= _STEADY_SHARE)
    lines["ticks"][steady | (lines["ticks"] <= 0)] = line_ticks
    if scan.two_way and (marks.stop or not scan.sweeps):
        lines["backwards"] = rows % 2
    return Raster(
        shape=(count - count % planes, height, width),
        planes=planes,
        marks=marks,
        two_way=bool(lines["backwards"].any()),
        lines=lines,
        frames=frames,
        rows=rows,
        line_ticks=line_ticks,
        steady=steady,
        pixel_at=_pixel_at(width, line_ticks, scan.sine_percent),
    )


def _frames(
    groups: np.ndarray, marks: Marks, scan: ScanHeader, request: ReadRequest
) -> tuple[int, np.ndarray, np.ndarray]:
    """The height, and each line's frame and row, from the frame marks before it."""
    _, firsts, frames, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    rows = np.arange(len(groups)) - firsts[frames]
    stated = scan.height if 0 < scan.height <= _MAX_SIDE else 0
    slack = max(stated // 100, stated >= 32)  # Scanners add or lose a line or so as they turn.
    usual = int(np.median(sizes[1:-1]) if len(sizes) > 2 else sizes.max())
    stopped = usual < stated and np.count_nonzero(sizes == usual) < 2
    believed = stated and (not marks.frame or stopped or (np.abs(sizes - stated) <= slack).any())
    height = stated if believed else usual
    if height != stated:
        request.notes.append(f"The frames of {request.name} have {height} lines, where it states {scan.height}.")
    elif not marks.frame and usual > height + slack:
        request.notes.append(f"{request.name} has no frame markers, so each {height} lines were taken as a frame.")
    elif stopped and usual < height - slack:
        request.notes.append(f"{request.name} stops after {usual} of its {height} lines.")
    if marks.pixel:  # Becker & Hickl's first frame begins with a line that SPCM leaves out.
        rows -= (sizes == height + 1)[frames] & (frames <= 1) & (height in sizes)
    # Frames whose mark was lost are cut apart.
    joined = (sizes > height + slack) if not marks.frame else (sizes >= 2 * height - slack)
    rows = np.where(joined[frames], rows % height, rows)
    frames = np.maximum(np.cumsum(rows == 0) - 1, 0)
    sizes = np.bincount(frames)
    whole = sizes >= min(height, sizes.max()) - slack
    if uneven := np.count_nonzero(~whole[1:-1]):
        request.notes.append(f"{uneven} of the frames of {request.name} lack some lines.")
    whole[1:-1] = True
    return height, np.where(whole[frames], np.cumsum(whole)[frames] - 1, LEFT_OUT), np.where(rows < 0, height, rows)


def _width(scan: ScanHeader, line_ticks: int, pixel_ticks: float, height: int, request: ReadRequest) -> int:
    most = min(line_ticks, _MAX_SIDE)
    if 0 < scan.width <= most:
        return scan.width
    timed = round(line_ticks / pixel_ticks) if pixel_ticks * most >= line_ticks else 0
    width = max(1, timed or min(height, most))
    request.notes.append(f"{request.name} states no usable width, so its lines were cut into {width} pixels.")
    return width


def _pixel_at(width: int, line_ticks: int, sine_percent: float) -> np.ndarray:
    if not (0 < sine_percent <= 100 and line_ticks <= _MAX_SINE_TICKS):
        return np.arange(width, dtype=np.int32)
    turn = math.asin(sine_percent / 100)
    across = np.sin(np.linspace(-turn, turn, line_ticks, endpoint=False)) / math.sin(turn)
    return np.clip((across + 1) / 2 * width, 0, width - 1).astype(np.int32)
