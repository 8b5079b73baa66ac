"""The header of a PicoQuant .ptu file, which Leica's LAS X and Abberior's Imspector write too."""

from typing import Any

import ptufile
from ptufile import PtuRecordType

from flimfpga.analysis.files.readers.photons.records import RecordFields
from flimfpga.analysis.files.readers.photons.stream import Marks, ScanHeader, Stream, records_from
from flimfpga.analysis.files.readers.request import ReadRequest
from flimfpga.analysis.files.readers.timing import period_ns, positive

_LAYOUTS = {
    PtuRecordType.PicoHarpT3: RecordFields.PICOHARP,
    PtuRecordType.HydraHarpT3: RecordFields.HYDRAHARP_1,
    PtuRecordType.HydraHarp2T3: RecordFields.HYDRAHARP,
    PtuRecordType.TimeHarp260NT3: RecordFields.HYDRAHARP,
    PtuRecordType.TimeHarp260PT3: RecordFields.HYDRAHARP,
    PtuRecordType.GenericT3: RecordFields.HYDRAHARP,
}
_POINT, _LINE, _VOLUME = 1, 2, 4  # values of Measurement_SubMode and ImgHdr_Dimensions
_TAG_BYTES = 48


def open_ptu(request: ReadRequest) -> Stream:
    with ptufile.PtuFile(request.path) as ptu:
        tags, offset = ptu.tags, ptu.record_offset
    with request.path.open("rb") as file:
        file.seek(offset - _TAG_BYTES)
        if not file.read(_TAG_BYTES).startswith(b"Header_End"):  # ptufile stops at a tag that it cannot read
            raise ValueError("its header breaks off")
    kind = tags["TTResultFormat_TTTRRecType"]
    if kind not in _LAYOUTS:
        if tags.get("Measurement_Mode") == 2:
            raise request.error("was recorded in T2 mode, which has no decay times; record in T3 mode")
        raise request.error(f"has records of type {kind:#x}, which flimfpga does not know; export it as .bin")
    return Stream(
        format="PicoQuant PTU",
        records=records_from(offset, tags.get("TTResult_NumberOfRecords", 0), request),
        layout=_LAYOUTS[kind],
        bin_ns=positive(tags.get("MeasDesc_Resolution"), 1e9),
        tick_s=positive(tags.get("MeasDesc_GlobalResolution")),
        periods_ns=(positive(tags.get("MeasDesc_GlobalResolution"), 1e9), period_ns(tags.get("TTResult_SyncRate"))),
        hardware=str(tags.get("HW_Type", "")),
        scan=_scan(tags),
    )


def _scan(tags: dict[str, Any]) -> ScanHeader | None:
    image = {name.removeprefix("ImgHdr_"): value for name, value in tags.items() if name.startswith("ImgHdr_")}
    mode = tags.get("Measurement_SubMode", 0)
    dimensions = image.get("Dimensions", mode)
    if _POINT in (mode, dimensions) or not (mode > _POINT or image.get("PixX")):
        return None
    sweeps = [(image.get(f"TStart{way}", 0), image.get(f"TStop{way}", 0)) for way in ("To", "Fro")]
    return ScanHeader(
        marks=Marks.numbered(*(image.get(name, 0) for name in ("LineStart", "LineStop", "Frame"))),
        width=image.get("PixX", 0),
        height=image.get("PixY", 0),
        planes=image.get("PixZ", 1) if dimensions == _VOLUME else 1,
        one_line=mode == dimensions == _LINE,
        two_way=bool(image.get("BiDirect")),
        sine_percent=image.get("SinCorrection", 0),
        sweeps=tuple((begin, end) for begin, end in sweeps if 0 <= begin < end <= 1),
        pixel_s=positive(image.get("TimePerPixel"), 1e-3),
        pixel_um=positive(image.get("PixResol")),
    )
