"""The header of a Becker & Hickl .spc stream, which is one record, and the .set file that SPCM saves beside it."""

import re
from typing import Any

import numpy as np

from flimfpga.analysis.files.readers.photons.records import RecordFields
from flimfpga.analysis.files.readers.photons.stream import Marks, ScanHeader, Stream, records_from
from flimfpga.analysis.files.readers.request import ReadRequest
from flimfpga.analysis.files.readers.timing import positive

_INVALID, _HAS_MARKS, _FEMTOSECONDS, _SIX_INPUTS = 1 << 31, 1 << 25, 1 << 24, 1 << 23  # bits of the first record
_OWN_CLOCKS_NS = 25, 50  # Any other clock is the SYNC signal.
_MARKS = Marks(pixel=1, start=2, frame=4)
# By the module's code, in the first word of the .set file.
_SPC_600, _SPC_QC = (0x21, 0x22), range(0x8B, 0x8F)
_CARDS = {0x25: "SPC-830", 0x28: "SPC-150", 0x2E: "SPC-150", 0x80: "SPC-150", 0x2B: "SPC-160", 0x84: "SPC-180"}
_BINS = 4096
_MAX_SETTINGS_BYTES = 2**22


def open_spc(request: ReadRequest) -> Stream:
    module, settings = _settings(request)
    first, second = np.fromfile(request.path, "<u4", 2).tolist()
    layout, bins, tick_ns = RecordFields.BECKER, _BINS, (first & 0xFFFFFF) / 10
    if not first & _INVALID:
        if second & 0xFFFF or request.path.stat().st_size % 6:
            raise ValueError("it does not begin as Becker & Hickl's streams do")
        words = np.memmap(request.path, "<u2", "r", 6).reshape(-1, 3)  # the SPC-600's and 630's records of 48 bits
        records, tick_ns = _untimed(words[:, 0] & 0x1000, words[:, 0] & 0xFFF, words[:, 1] >> 8, request), 0
    elif module in _SPC_600:
        words, bins = records_from(4, 0, request), 256
        records, tick_ns = _untimed(words >> 31, (words & 0xFF) + _BINS - bins, words >> 25 & 7, request), 0
    else:
        records = records_from(4, 0, request)
        if module in _SPC_QC or (first & _FEMTOSECONDS and not module):
            layout = RecordFields.BECKER_QC6 if first & _SIX_INPUTS else RecordFields.BECKER_QC4
            tick_ns = (first & 0x3FFFFF) * (1e-6 if first & _FEMTOSECONDS else 0.1)
    on_sync = layout is RecordFields.BECKER and tick_ns not in _OWN_CLOCKS_NS and settings.get("SYN_FD", 1) == 1
    bins_known = layout is RecordFields.BECKER or settings.get("ADC_RE") == _BINS
    gain = positive(settings.get("TAC_G", 1))
    scan = ScanHeader(
        marks=_MARKS,
        width=int(settings.get("IMG_X", 0)),
        height=int(settings.get("IMG_Y", 0)),
        pixel_s=None if settings.get("PIX_CLK") else positive(settings.get("PIX_TIME")),
    )
    return Stream(
        format="Becker & Hickl SPC",
        records=records,
        layout=layout,
        bin_ns=positive(settings.get("TAC_R"), 1e9 / gain / bins) if gain and bins_known else None,
        tick_s=positive(tick_ns, 1e-9),
        periods_ns=(positive(tick_ns) if on_sync else None,),
        window_bins=bins,
        hardware=_CARDS.get(module, ""),
        scan=scan if (first & _INVALID and first & _HAS_MARKS) or _is_scanned(records, layout) else None,
    )


def _settings(request: ReadRequest) -> tuple[int, dict[str, Any]]:
    """The module's code and the numbers of the .set file. The streams of several modules, _m1 and on, may share one."""
    beside = {path.name.lower(): path for path in request.path.parent.glob("*.[sS][eE][tT]")}
    stem = request.path.stem.lower()
    path = beside.get(f"{stem}.set") or beside.get(re.sub(r"_m\d+(_\d+)?$", "", stem) + ".set")
    if path is None:
        request.notes.append(f"{request.name} has no .set file beside it, which would state its bin width.")
        return 0, {}
    with path.open("rb") as file:
        content = file.read(_MAX_SETTINGS_BYTES)
    found = re.findall(rb"#SP \[SP_(\w+),[BIULF],([-+]?\d{1,12}\.?\d*(?:[eE][-+]?\d\d?\d?)?)\]", content)
    module = 0 if content.startswith(b"*") else int.from_bytes(content[:2], "little") >> 4 & 0xFF
    return module, {name.decode(): float(value) for name, value in reversed(found)}


def _untimed(invalid: np.ndarray, adc: np.ndarray, routing: np.ndarray, request: ReadRequest) -> np.ndarray:
    """The photons of a card that records no scans, in the usual layout."""
    valid = invalid == 0
    if routing[valid].max(initial=0) > 0xF:
        raise request.error("has more than 16 routing channels; export its decays as .sdt")
    records = adc[valid].astype(np.uint32) << 16 | routing[valid].astype(np.uint32) << 12
    records.flags.writeable = False  # as a mapped file is, which saves compiling the kernels again
    return records


def _is_scanned(records: np.ndarray, layout: RecordFields) -> bool:
    """Whether line marks come early in the stream. Older software does not say so in the first record."""
    line = 1 << 28 | _MARKS.start << 12
    return layout is RecordFields.BECKER and bool((records[: 2**22] & line == line).any())
