"""Finds a scan's lines among a stream's marks. Headers name the wrong marks often enough that each is checked."""

import dataclasses
import itertools

import numpy as np

from flimfpga.analysis.files.readers.photons.records import LINE, StreamSurvey
from flimfpga.analysis.files.readers.photons.stream import Marks, ScanHeader
from flimfpga.analysis.files.readers.request import ReadRequest

_BITS = tuple(1 << bit for bit in range(12))
_LEAST_IN_LINES = 0.1  # Of the photons. A resonant scanner whose laser stays on has a third there.
_FEWEST_STOPS = 0.05  # Of the starts. Some scanners leave out the stop of an empty line.
_PAUSE_CYCLES = 3


def choose_marks(found: StreamSurvey, scan: ScanHeader, request: ReadRequest) -> Marks:
    """The header's if the stream bears them out, and otherwise the two that take turns round the most photons."""
    marks, stated = found.marks, scan.marks
    counts = {bit: count for bit in _BITS if (count := np.count_nonzero(marks["bits"] & bit)) and bit != stated.pixel}

    def share(start: int, stop: int, least_stops: float = 0.5) -> float:
        paired = (
            start != stop and 0 < least_stops * counts.get(start, 0) <= counts.get(stop, 0) <= 1.2 * counts[start] + 1
        )
        return _share_in_lines(marks, start, stop) if paired else 0

    frequent = [bit for bit in counts if 2 * counts[bit] >= counts.get(stated.start, 0)]  # or it marks frames
    pairs = [] if stated.pixel else itertools.permutations(frequent, 2)
    start, stop = stated.start, stated.stop
    if share(start, stop) < _LEAST_IN_LINES:
        start, stop = max(pairs, key=lambda pair: share(*pair), default=(0, 0))
    if share(start, stop) < _LEAST_IN_LINES:
        start, stop = stated.start, stated.stop
    if share(start, stop, _FEWEST_STOPS) < _LEAST_IN_LINES:
        start, stop = max(counts, key=counts.__getitem__, default=0) if scan.sweeps else stated.start, 0
        if counts.get(start, 0) < 2 or stated.stop in counts:
            seen = ", ".join(f"{count:,} of marker {bit.bit_length()}" for bit, count in counts.items())
            raise request.error(
                f"has no line markers that enclose its photons (it has {seen}); "
                "check the scanner's marker settings, or export the image as histograms"
            )
    others = [bit for bit in counts if bit not in (start, stop) and counts[bit] <= counts[start] + 1]
    regular = (bit for bit in others if _divides_evenly(marks, start, bit, scan.height))
    frame = stated.frame if stated.frame in others else next(regular, 0)
    if (stop and (start, stop) != (stated.start, stated.stop)) or frame not in (0, stated.frame):
        start_no, stop_no, frame_no = (bit.bit_length() or "none" for bit in (start, stop, frame))
        request.notes.append(
            f"The header of {request.name} does not name the markers that it holds: "
            f"line start {start_no}, line stop {stop_no} and frame {frame_no} were taken."
        )
    return dataclasses.replace(stated, start=start, stop=stop, frame=frame)


def frame_of_lines(marks: np.ndarray, start: int, frame: int) -> np.ndarray:
    """How many frame marks came before each line, or with it."""
    return np.cumsum(marks["bits"] & frame > 0)[marks["bits"] & start > 0]


def find_lines(
    found: StreamSurvey, used: Marks, scan: ScanHeader, records: int, pixel_ticks: float
) -> tuple[np.ndarray, int]:
    """The lines, of type LINE, and the pixels in each if marks count them. A line of unknown length has 0 ticks."""
    marks = found.marks
    starts = np.flatnonzero(marks["bits"] & used.start)
    ends = np.append(marks["record"][marks["bits"] & (used.start | used.stop | used.frame) > 0], records)
    lines, own = np.zeros(len(starts), LINE), marks[starts]
    lines["first"], lines["base"], lines["begin"] = own["record"] + 1, own["base"], own["tick"]
    lines["end"] = ends[np.searchsorted(ends, own["record"], "right")]
    if used.stop:
        _, stops, closed = _pairs(marks, used.start, used.stop)
        lines["ticks"] = (marks["tick"][stops] - own["tick"]) * closed
        return lines, 0
    if (pixels := int(np.median(own["pixels"]))) > 1:
        width = scan.width if scan.width <= pixels < 2 * scan.width else pixels  # The clock may run on in the flyback.
        lines["begin"] = np.where(own["pixels"], own["first"], own["tick"])
        lines["ticks"] = np.rint((own["last"] - own["first"]) * width / (pixels - 1)) * (own["pixels"] == pixels)
        return lines, width
    cycle = np.median(np.diff(own["tick"]))
    if scan.sweeps:
        both_ways = 1.5 * len(lines) < scan.height
        shares = np.tile(scan.sweeps[: 1 + both_ways], (len(lines), 1))
        lines = np.repeat(lines, len(shares) // len(lines))
        lines["begin"] += np.rint(cycle * shares[:, 0]).astype(int)
        lines["ticks"] = np.rint(cycle * (shares[:, 1] - shares[:, 0]))
        lines["backwards"][1::2] = both_ways
    else:
        lines["ticks"] = round(scan.width * pixel_ticks if cycle / 16 < scan.width * pixel_ticks < cycle else cycle)
    return lines, 0


def _pairs(marks: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The index of each start and of the stop after it, and whether that comes no later than the next start."""
    starts, stops = np.flatnonzero(marks["bits"] & start), np.flatnonzero(marks["bits"] & stop)
    after = stops[np.minimum(np.searchsorted(stops, starts, "right"), len(stops) - 1)]
    return starts, after, (after > starts) & (after <= np.append(starts[1:], len(marks)))


def _share_in_lines(marks: np.ndarray, start: int, stop: int) -> float:
    """Of the photons that come while the scanner runs. It may wait before a frame, with the laser on."""
    starts, stops, closed = _pairs(marks, start, stop)
    inside = (marks["photons"][stops] - marks["photons"][starts]) * closed
    cycles, photons = np.diff(marks["tick"][starts]), np.diff(marks["photons"][starts])
    running = cycles <= _PAUSE_CYCLES * np.median(cycles) if cycles.size else np.zeros(0, bool)
    return float((inside[:-1][running].sum() + inside[-1]) / max(photons[running].sum() + inside[-1], 1))


def _divides_evenly(marks: np.ndarray, start: int, frame: int, height: int) -> bool:
    """Whether this mark cuts the lines into frames. One for a stimulus does not."""
    sizes = np.unique(frame_of_lines(marks, start, frame), return_counts=True)[1]
    return len(sizes) == 1 or height in sizes or bool(2 * np.count_nonzero(sizes == sizes.max()) > len(sizes))
