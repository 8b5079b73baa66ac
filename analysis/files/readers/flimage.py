"""The .flim files of FLIMage: TIFFs with all channels of an image on each page, and the settings in its description."""

import math
import re
from datetime import datetime

import numpy as np
import tifffile

from flimfpga.analysis.files.readers.axes import add_up
from flimfpga.analysis.files.readers.images import whole_tiff
from flimfpga.analysis.files.readers.request import SUM, ReadRequest, Stack
from flimfpga.analysis.files.readers.timing import period_ns, positive
from flimfpga.physics.instrument import Detector


def load(request: ReadRequest) -> Stack:
    with whole_tiff(), tifffile.TiffFile(request.path) as tif:
        pages = [page.aspage() for page in tif.pages]
        request.check_size((len(pages), *pages[0].shape), pages[0].dtype)
        descriptions = [_settings(page.description) for page in pages]
        stored = np.stack([page.asarray() for page in pages])
    settings = descriptions[0]

    def values(name: str, default: str = "") -> list[str]:
        return re.findall(r"[^\s\[\],]+", settings.get(f"State.{name}", default).lower())

    def of_channel(name: str, channel: int, default: str) -> str:
        listed = values(name, default) or [default]
        return listed[min(channel, len(listed) - 1)]

    if not values("Spc.spcData.n_dataPoint"):
        raise request.error("is a TIFF without FLIMage's settings; rename it to .tif to read it as a plain stack")
    sizes = ("Acq.linesPerFrame", "Acq.pixelsPerLine", "Acq.nChannels", "Spc.spcData.n_dataPoint")
    height, width, count, bins = (int(values(name, "2")[0]) for name in sizes)
    if min(height, width, count, bins) < 1 or count > stored.size:
        raise ValueError("its sizes are not positive")
    # A channel is left out if it is off, and has one bin if it records only intensity.
    used = {
        name: [of_channel(f"Acq.{name}", at, "true") == "true" for at in range(count)]
        for name in ("acquisition", "acqFLIMA")
    }
    lengths = [on * (bins if timed else 1) for on, timed in zip(*used.values(), strict=True)]
    channels = _channels(stored, settings.get("Format", "None"), (height, width), lengths)
    if not (timed := {str(at): part for at, part in enumerate(channels) if part.shape[-1] > 1}):
        raise request.error("holds intensities but no decays; turn FLIM on for a channel")
    choice = request.brightest("channel", {name: part.sum() for name, part in timed.items()}, [SUM])
    taken = list(map(int, timed)) if choice == SUM else [int(choice)]
    timing = {
        tuple(float(of_channel(name, at, "0")) for name in ("Spc.spcData.resolution", "Spc.datainfo.syncRate"))
        for at in taken
    }
    if len({bin_ps for bin_ps, _ in timing}) > 1:
        raise request.error(f"has channels of different bin widths; choose one with {request.flag('channel')}")
    bin_ps, sync_hz = max(timing)
    counts = add_up(np.stack(list(timed.values())), 0) if choice == SUM else timed[choice]
    slices = int(values("Acq.nSlices", "1")[0]) if values("Acq.ZStack") == ["true"] else 1
    if counts.shape[1] == 1 and slices > 1:  # The planes of a slow z-stack are pages.
        counts = counts.reshape(-1, slices if not len(counts) % slices else len(counts), height, width, bins)
    facts = {
        "format": "FLIMage",
        "detector": Detector.TCSPC,
        "bin_ns": positive(bin_ps, 1e-3),
        "period_ns": period_ns(sync_hz),
        "frame_times_s": [_clock_s(page) for page in descriptions[:: len(descriptions) // len(counts)]],
    }
    axes = "".join(letter for letter, size in zip("TZ", counts.shape, strict=False) if size > 1)
    return Stack(
        counts.reshape(*(size for size in counts.shape[:2] if size > 1), height, width, bins), axes + "YXH", facts
    )


def _settings(description: str) -> dict[str, str]:
    return dict(re.findall(r"([\w.]+) = ([^;\r\n]*)", description))


def _channels(stored: np.ndarray, layout: str, image: tuple[int, int], lengths: list[int]) -> list[np.ndarray]:
    """Each as (pages, planes, Y, X, bins). Older files do not name their layout, which a page's shape then gives."""
    pages, rows, columns = stored.shape
    pixels, ends = math.prod(image), np.cumsum(lengths)[:-1]
    if layout not in ("Linear", "ZLinear"):
        if (rows, columns) == (pixels, sum(lengths)):
            return np.split(stored.reshape(pages, 1, *image, -1), ends, -1)
        if (rows, columns) == (lengths[0], pixels * len(lengths)):
            stored = stored.swapaxes(1, 2)
    if stored[0].size == pixels * sum(lengths):
        stored = stored.reshape(pages, 1, -1)
    if stored.shape[-1] != pixels * sum(lengths):
        raise ValueError(f"its pages do not hold {image[0]} x {image[1]} pixels of {sum(lengths)} bins")
    parts = zip(np.split(stored, pixels * ends, -1), lengths, strict=True)
    return [part.reshape(*stored.shape[:2], *image, length) for part, length in parts]


def _clock_s(settings: dict[str, str]) -> float:
    try:
        return datetime.fromisoformat(settings.get("Acquired_Time", "").strip()).timestamp()
    except ValueError:
        return math.nan
