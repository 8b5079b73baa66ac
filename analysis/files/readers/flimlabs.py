"""The .json files of FLIM LABS' imaging software. Each pixel of each channel is a list of [bin, count]."""

import itertools
import json
from pathlib import Path

import numpy as np

from flimfpga.analysis.files.readers.request import SUM, ReadRequest, Stack
from flimfpga.analysis.files.readers.timing import positive
from flimfpga.physics.instrument import Detector

MAX_JSON_BYTES = 2**29  # Parsed, it takes some twenty times as much.
_BINS = 256  # in a period
_HEADER_BYTES = 2**13


def is_image(path: Path) -> bool:
    """Whether this is such a file, and not one of the many other kinds of JSON."""
    with path.open("rb") as file:
        head = file.read(_HEADER_BYTES)
        file.seek(max(0, path.stat().st_size - _HEADER_BYTES))
        return any(b'"laser_period_ns"' in end and b'"image_width"' in end for end in (head, file.read()))


def load(request: ReadRequest) -> Stack:
    if not is_image(request.path):
        raise request.error("is not a FLIM LABS image, the only kind of .json that flimfpga reads; give that file")
    if (size := request.path.stat().st_size) > MAX_JSON_BYTES:
        raise request.error(f"is {size >> 20} MiB, above the limit of {MAX_JSON_BYTES >> 20}; export one channel")
    content = json.loads(request.path.read_bytes())
    header, lists = content["header"], [content.get(name) for name in ("intensities_data", "data")]
    decays = [found for found in lists if isinstance(found, list) and found and isinstance(found[0], list)]
    if not (channels := next(iter(decays), None)):
        raise request.error("holds phasors but no decays; give the measurement's _imaging.json")
    names = [str(number) for number, used in enumerate(header["channels"]) if used]
    if len(names) != len(channels):  # A phasor file holds one of its measurement's channels.
        names = [str(number) for number in range(len(channels))]
    shape = int(header["image_height"]), int(header["image_width"])
    if min(shape) < 1 or any(len(pixels) != shape[0] * shape[1] for pixels in channels):
        raise ValueError(f"its pixels do not fill {shape[0]} x {shape[1]}")
    entries = {name: _entries(pixels) for name, pixels in zip(names, channels, strict=True)}
    choice = request.brightest("channel", {name: counts.sum() for name, (_, counts) in entries.items()}, [SUM])
    taken = list(entries.values()) if choice == SUM else [entries[choice]]
    dtype = np.promote_types(np.uint16, np.min_scalar_type(sum(int(counts.max(initial=0)) for _, counts in taken)))
    request.check_size((*shape, _BINS), dtype)
    cube = np.zeros((*shape, _BINS), dtype)
    for places, counts in taken:
        np.add.at(cube.reshape(-1), places, counts.astype(dtype))
    period = positive(header["laser_period_ns"])
    facts = {"format": "FLIM LABS JSON", "detector": Detector.TCSPC}
    return Stack(cube, "YXH", facts | {"period_ns": period, "bin_ns": period and period / _BINS})


def _entries(pixels: list[list[list[int]]]) -> tuple[np.ndarray, np.ndarray]:
    """Where in the flat cube each count lies, and the counts."""
    pairs = itertools.chain.from_iterable(pixels)
    bins, counts = np.fromiter(itertools.chain.from_iterable(pairs), np.int64).reshape(-1, 2).T
    if bins.size and (bins.min() < 0 or bins.max() >= _BINS or counts.min() < 0):
        raise ValueError(f"it has negative counts, or bins outside 0 to {_BINS - 1}")
    return np.repeat(np.arange(len(pixels)) * _BINS, list(map(len, pixels))) + bins, counts
