"""Streams of photons with a scanner's marks among them, as histograms. Every photon is placed or accounted for."""

import dataclasses
import importlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from flimfpga.analysis.files.readers import cards
from flimfpga.analysis.files.readers.facts import is_possible
from flimfpga.analysis.files.readers.photons.raster import LEFT_OUT, Raster, lay_out
from flimfpga.analysis.files.readers.photons.records import StreamSurvey, place, survey
from flimfpga.analysis.files.readers.photons.stream import Stream, time_axis
from flimfpga.analysis.files.readers.request import ALL, SUM, ReadRequest, Stack
from flimfpga.common.threads import in_parallel
from flimfpga.physics.instrument import Detector

# Cards resolve 1 to 25 ps, far finer than any detector, and an image at that resolution takes gigabytes.
MAX_IMAGE_BINS = 1024
_HEADERS = {".ptu": "ptu.open_ptu", ".pt3": "harp.open_pt3", ".ht3": "harp.open_ht3", ".spc": "spc.open_spc"}
_SURELY_DEAD, _CLOSE_SHARE = 0.7, 1e-4  # A card is not the one that is named if photons come this early, this often.
_ROWS_AT_ONCE = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class PhotonScan:
    """A stream with all that decides where its photons go.

    Attributes:
        channels: Those that were selected.
        bins: How many are kept, each of `merged` recorded ones.
        raster: None for a measurement at one point.
        tick_s: None if the header's is in doubt.
        facts: Fields of `Measurement`.
    """

    stream: Stream
    survey: StreamSurvey
    channels: tuple[int, ...]
    bins: int
    merged: int
    raster: Raster | None
    tick_s: float | None
    facts: dict[str, Any]

    def frame(self, index: int) -> np.ndarray:
        """The counts (Y, X, bins) of one frame of a scan, in time that does not grow with the stream's photons."""
        raster = self.raster
        assert raster is not None
        own = (raster.frames == index) & (raster.rows < raster.shape[1])
        raster = dataclasses.replace(raster, lines=raster.lines[own])
        return _fill(self, raster, raster.rows[own], (*raster.shape[1:], self.bins))[0]


def examine(request: ReadRequest) -> PhotonScan:
    """Check the header against the records, in one pass over them."""
    if request.path.suffix.lower() not in _HEADERS:
        raise request.error(f"is not a stream of photons, such as {', '.join(_HEADERS)}")
    module, function = _HEADERS[request.path.suffix.lower()].split(".")
    stream: Stream = getattr(importlib.import_module(f"{__name__}.{module}"), function)(request)
    bin_ns = stream.bin_ns if is_possible("bin_ns", stream.bin_ns) else None
    tick_s = stream.tick_s if stream.tick_s and is_possible("period_ns", stream.tick_s * 1e9) else None
    dead_ns = cards.dead_time_ns(stream.hardware, bin_ns)
    close_ticks = math.floor(_SURELY_DEAD * dead_ns * 1e-9 / tick_s) - 1 if dead_ns and tick_s else -1
    found = survey(stream.records, stream.layout, stream.scan.marks.pixel if stream.scan else 0, close_ticks)
    if not found.decays:
        raise request.error("holds no photons")
    totals = {str(channel): int(decay.sum()) for channel, decay in found.decays.items()}
    choice = request.brightest("channel", totals, [SUM])
    request.available["channel"] = ", ".join(totals)  # even one alone names a detector, which its IRF must share
    channels = tuple(found.decays) if choice == SUM else (int(choice),)
    bins, period_ns = time_axis(stream, np.sum(list(found.decays.values()), 0), request)
    if not stream.window_bins and period_ns != stream.periods_ns[0]:  # The period is the tick.
        tick_s = None
    raster = lay_out(stream, stream.scan, found, request) if stream.scan and len(found.marks) else None
    if not raster and (stream.scan or len(found.marks)):
        why = "has no markers of a scan" if stream.scan else "has markers but states no image"
        request.notes.append(f"{request.name} {why}, so all of its photons form one decay.")
    merged = math.ceil(bins / MAX_IMAGE_BINS) if raster else 1
    if merged > 1:
        request.notes.append(f"The {bins:,} time bins of {request.name} were merged in groups of {merged}.")
    facts = {
        "format": stream.format,
        "detector": Detector.TCSPC,
        "bin_ns": stream.bin_ns and stream.bin_ns * (merged if bin_ns else 1),
        "period_ns": period_ns,
        "pixel_um": stream.scan.pixel_um if stream.scan and raster else None,
        "dead_time_ns": dead_ns if len(channels) == 1 and found.close <= _CLOSE_SHARE * sum(totals.values()) else None,
    }
    return PhotonScan(
        stream=stream,
        survey=found,
        channels=channels,
        bins=bins // merged,
        merged=merged,
        raster=raster,
        tick_s=tick_s,
        facts=facts,
    )


def load(request: ReadRequest) -> Stack:
    scan = examine(request)
    decay = np.sum([scan.survey.decays[channel] for channel in scan.channels], 0)
    lost = {"come after the last whole time bin": int(decay[scan.bins * scan.merged :].sum())}
    if (raster := scan.raster) is None:
        _account(int(decay.sum()), lost, request)
        return Stack(decay[: scan.bins], "H", scan.facts | {"dwell_s": scan.tick_s and scan.survey.ticks * scan.tick_s})
    images, leading = _select(raster, request)
    frames, height, width = raster.shape
    whole, inside = raster.frames != LEFT_OUT, raster.rows < height
    rows = np.where(whole & inside & (images[raster.frames] >= 0), images[raster.frames] * height + raster.rows, -1)
    counts, photons = _fill(scan, raster, rows, (math.prod(leading.values()) * height, width, scan.bins), request)
    lost |= {
        "lie outside the lines": int(decay.sum() - photons.sum()) - sum(lost.values()),
        "are in frames that are not whole": int(photons[~whole].sum()),
        "are in lines past a frame's last": int(photons[whole & ~inside].sum()),
    }
    _account(int(decay.sum()), lost, request)
    facts = dict(scan.facts)
    if scan.tick_s:
        summed = np.count_nonzero(images == 0)
        begins = raster.lines["begin"][whole][np.unique(raster.frames[whole], return_index=True)[1]]
        facts["dwell_s"] = summed * raster.line_ticks / width * scan.tick_s
        facts["frame_times_s"] = begins[: frames : raster.planes] * scan.tick_s
    return Stack(counts.reshape(*leading.values(), height, width, -1), "".join(leading) + "YXH", facts)


def _select(raster: Raster, request: ReadRequest) -> tuple[np.ndarray, dict[str, int]]:
    """The image that each frame is added to, or −1, and the sizes of the axes that are kept."""
    sizes = {"T": raster.shape[0] // raster.planes} | ({"Z": raster.planes} if raster.planes > 1 else {})
    # Repeated frames are how a scanner gathers light, but repeated volumes are a series.
    default = ALL if raster.planes > 1 and request.role != "irf" else SUM
    images, kept = np.zeros(tuple(sizes.values()), int), {}
    for at, (letter, size) in zip(np.indices(images.shape), sizes.items(), strict=True):
        names = [str(index) for index in range(size)]
        choice = request.choose("frame" if letter == "T" else "z", names, lambda: default, "", [SUM, ALL])
        if choice == ALL:
            images, kept[letter] = np.where(images < 0, -1, images * size + at), size
        elif choice != SUM:
            images[at != int(choice)] = -1
    return images.ravel(), kept


def _fill(
    scan: PhotonScan, raster: Raster, rows: np.ndarray, shape: tuple[int, ...], request: ReadRequest | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The counts, and each line's photons. One thread fills a row from all frames, so it stays in the cache."""
    stream, order = scan.stream, np.argsort(rows, kind="stable")
    lines, rows = raster.lines[order], rows[order]
    bounds = np.append(np.flatnonzero((np.diff(rows, prepend=-2) > 0) | (rows < 0)), len(rows))
    bin_at = np.arange(stream.layout.bins, dtype=np.int32) // scan.merged
    bin_at[bin_at >= scan.bins] = -1
    taken = np.isin(np.arange(max(scan.survey.decays) + 1), scan.channels)
    photons, wrapped = np.zeros(len(lines), np.int64), list[bool]()

    def fill(part: slice) -> None:
        at = slice(bounds[part.start], bounds[part.stop])
        tables = raster.pixel_at, bin_at, taken
        wrapped.append(place(stream.records, int(stream.layout), lines[at], rows[at], *tables, counts, photons[at]))

    for dtype in (np.uint16, np.uint32, np.uint64):
        if request:
            request.check_size(shape, dtype)
        counts = np.zeros(shape, dtype)
        wrapped.clear()
        in_parallel(fill, len(bounds) - 1, _ROWS_AT_ONCE)
        if not any(wrapped):
            break
    return counts, photons[np.argsort(order)]


def _account(total: int, lost: dict[str, int], request: ReadRequest) -> None:
    if reasons := [f"{count:,} {where}" for where, count in lost.items() if count]:
        share = 100 * sum(lost.values()) / total
        if share == 100:
            raise request.error(f"has none of its {total:,} photons in an image: {', '.join(reasons)}")
        request.notes.append(
            f"Of the {total:,} photons in {request.name}, {share:.2g} % are left out: {', '.join(reasons)}."
        )
