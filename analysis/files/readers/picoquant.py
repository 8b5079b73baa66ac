"""PicoQuant's histograms: curves (.phu, and the older .phd) and SymPhoTime's exported images (.bin)."""

import math
from typing import NamedTuple

import numpy as np

from flimfpga.analysis.files.readers import cards
from flimfpga.analysis.files.readers.curves import choose_curve
from flimfpga.analysis.files.readers.facts import is_possible
from flimfpga.analysis.files.readers.harp_header import HarpHeader
from flimfpga.analysis.files.readers.request import ReadRequest, Stack
from flimfpga.analysis.files.readers.timing import period_ns, positive
from flimfpga.physics.instrument import Detector

_BIN_HEADER = np.dtype([("x", "<u4"), ("y", "<u4"), ("pixel_um", "<f4"), ("bins", "<u4"), ("bin_ns", "<f4")])
_TAG_BYTES, _PHD_CURVE_BYTES, _PHD_ROUTER_BYTES = 48, 140, 32
_LATE_PERIODS = 1.1  # A curve that runs further than this holds several periods.


class _Curve(NamedTuple):
    """What a header says of a curve, in a .phd's order. 0 stands for what it does not."""

    bin_ns: float
    bins: int
    milliseconds: float
    sync_hz: float
    photons: int
    offset: int


def load_phu(request: ReadRequest) -> Stack:
    import ptufile

    with ptufile.PhuFile(request.path) as phu:
        tags = {name.removeprefix("HistResDscr_"): value for name, value in phu.tags.items()}
    offsets = tags["DataOffset"]
    optional = (tags.get(name, [0] * len(offsets)) for name in ("MDescStopAfter", "SyncRate", "IntegralCount"))
    rows = zip(np.multiply(tags["MDescResolution"], 1e9), tags["HistogramBins"], *optional, offsets, strict=True)
    with request.path.open("rb") as file:
        header_bytes = file.read(max(min(offsets), 0)).index(b"Header_End") + _TAG_BYTES
    return _one_curve(list(map(_Curve._make, rows)), header_bytes, str(tags.get("HW_Type", "")), request)


def load_phd(request: ReadRequest) -> Stack:
    header = HarpHeader.of(request, "PicoHarp")
    first, size = header.after_picoharp_boards(), _PHD_CURVE_BYTES + _PHD_ROUTER_BYTES * (header.version == "2.0")
    rows = [header.at(first + index * size, "92xfi4xi4xi8xq4xi") for index in range(header.setting(0))]
    return _one_curve(list(map(_Curve._make, rows)), first + len(rows) * size, header.card, request)


def _one_curve(curves: list[_Curve], header_bytes: int, card: str, request: ReadRequest) -> Stack:
    content = np.memmap(request.path, np.uint8, "r")
    if not curves:
        raise request.error("holds no curves")
    starts, ends = np.transpose(sorted((curve.offset, curve.offset + 4 * curve.bins) for curve in curves))
    if ends.max() > len(content):
        raise request.error("ends inside a curve; copy it again")
    following = np.append(starts[1:], len(content))
    if starts[0] < header_bytes or (starts >= ends).any() or (ends > following).any():
        raise ValueError("its curves overlap")
    if any(content[end:start].any() for end, start in zip(ends, following, strict=True)):
        raise ValueError("it holds counts outside its curves")
    counts = {str(n): np.frombuffer(content, "<u4", curve.bins, curve.offset) for n, curve in enumerate(curves)}
    choice = choose_curve("block", counts, request)
    curve, decay = curves[int(choice)], counts[choice]
    if curve.photons > 0 and curve.photons != decay.sum():
        request.notes.append(f"{request.name} states {curve.photons:,} photons for a curve of {decay.sum():,}.")
    bin_ns, period = positive(curve.bin_ns), period_ns(curve.sync_hz)
    known = bin_ns if is_possible("bin_ns", bin_ns) else None
    # Every curve has the card's whole memory, of which one period is used, or several with a SYNC divider.
    used = len(np.trim_zeros(decay, "b"))
    if known and period and is_possible("period_ns", period) and used * known < _LATE_PERIODS * period:
        used = int(period / known + 1e-3)
    if late := decay[used:].sum():
        request.notes.append(
            f"Of the {decay.sum():,} photons in {request.name}, {late:,} after the period are left out."
        )
    facts = {
        "format": f"PicoQuant {request.path.suffix[1:].upper()}",
        "detector": Detector.TCSPC,
        "bin_ns": bin_ns,
        "period_ns": period,
        "dwell_s": positive(curve.milliseconds, 1e-3),
        "dead_time_ns": cards.dead_time_ns(card, known),
    }
    return Stack(decay[:used].copy(), "H", facts)


def load_bin(request: ReadRequest) -> Stack:
    (header,) = np.fromfile(request.path, _BIN_HEADER, 1)
    shape = tuple(int(header[name]) for name in ("y", "x", "bins"))
    if request.path.stat().st_size != _BIN_HEADER.itemsize + 4 * math.prod(shape):
        raise request.error("is not a whole SymPhoTime .bin export; export it again")
    facts = {"format": "PicoQuant BIN", "detector": Detector.TCSPC}
    sizes = {name: positive(header[name]) for name in ("bin_ns", "pixel_um")}
    return Stack(np.memmap(request.path, "<u4", "r", _BIN_HEADER.itemsize, shape), "YXH", {**facts, **sizes})
