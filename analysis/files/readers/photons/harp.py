"""The headers of PicoQuant's older streams: the PicoHarp's .pt3 and the HydraHarp's .ht3."""

from flimfpga.analysis.files.readers.harp_header import HarpHeader
from flimfpga.analysis.files.readers.photons.records import RecordFields
from flimfpga.analysis.files.readers.photons.stream import Marks, ScanHeader, Stream, records_from
from flimfpga.analysis.files.readers.request import ReadRequest
from flimfpga.analysis.files.readers.timing import period_ns, positive

_LINE, _IMAGE = 2, 3  # a scan's dimensions
_PIEZO, _STEPPER, _MICROSCOPE = 1, 2, 3  # its scanner: PI E-710, KDT180, or a laser scanning microscope
_MOST_SCAN_WORDS = 1024
_HT3_BIN_PS, _HT3_INPUTS, _HT3_INPUT_LIST, _HT3_INPUT_BYTES = 352, 664, 696, 20


def open_pt3(request: ReadRequest) -> Stream:
    header = HarpHeader.of(request, "PicoHarp")
    at = header.after_picoharp_boards()
    sync_hz, stated, words = header.at(at, "12xi12xIi")
    return _stream(header, request, RecordFields.PICOHARP, header.picoharp_bin_ns(), sync_hz, (at + 36, words), stated)


def open_ht3(request: ReadRequest) -> Stream:
    header = HarpHeader.of(request, "HydraHarp")
    (bin_ps,), (inputs,) = header.at(_HT3_BIN_PS, "d"), header.at(_HT3_INPUTS, "I")
    at = _HT3_INPUT_LIST + inputs * _HT3_INPUT_BYTES
    sync_hz, words, stated = header.at(at, "i8xiQ")
    layout = RecordFields.HYDRAHARP_1 if header.version.startswith("1.") else RecordFields.HYDRAHARP
    return _stream(header, request, layout, bin_ps / 1000, sync_hz, (at + 24, words), stated)


def _stream(
    header: HarpHeader,
    request: ReadRequest,
    layout: RecordFields,
    bin_ns: float,
    sync_hz: int,
    scan_words: tuple[int, int],
    stated: int,
) -> Stream:
    """`scan_words` says where the scanner's header is, and how long. The records follow it."""
    at, words = scan_words
    if not 0 <= words <= _MOST_SCAN_WORDS:
        raise ValueError(f"its scanner's header has {words} words")
    records, scan = records_from(at + 4 * words, stated, request), _scan(header, at, words)
    if (not stated and sync_hz <= 0) or (not scan and 0 < len(records) - stated <= _MOST_SCAN_WORDS):
        raise ValueError("its records do not begin where its header says")
    return Stream(
        format=f"PicoQuant {request.path.suffix[1:].upper()}",
        records=records,
        layout=layout,
        bin_ns=positive(bin_ns),
        tick_s=positive(period_ns(sync_hz), 1e-9),
        periods_ns=(period_ns(sync_hz),),
        hardware=header.card,
        scan=scan,
    )


def _scan(header: HarpHeader, at: int, words: int) -> ScanHeader | None:
    dimensions, scanner = header.at(at, "2i") if words >= 2 else (0, 0)
    if dimensions not in (_LINE, _IMAGE):
        return None
    one_line = dimensions == _LINE
    if scanner == _MICROSCOPE and words >= 8:
        frame, start, stop, pattern, width, height = header.at(at + 8, "6i")
        marks = Marks.numbered(start, stop, frame)
        return ScanHeader(marks=marks, width=width, height=height, one_line=one_line, two_way=pattern == 1)
    if scanner in (_PIEZO, _STEPPER) and words >= 11 and not one_line:
        pattern, width, height, pixel_um = header.at(at + 16, "i12x2if")
        shares = header.at(at + 44, "4f") if scanner == _PIEZO and words >= 15 else ()
        sweeps = tuple(
            (begin, end) for begin, end in zip(shares[::2], shares[1::2], strict=True) if 0 <= begin < end <= 1
        )
        return ScanHeader(width=width, height=height, two_way=pattern == 1, sweeps=sweeps, pixel_um=positive(pixel_um))
    return ScanHeader(one_line=one_line)
