"""TIFF stacks (OME, ImageJ, ImSpector, plain) and single pictures."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from flimfpga.analysis.files.readers.request import ReadRequest, Stack
from flimfpga.analysis.files.readers.timing import NS_PER_UNIT, is_even, positive
from flimfpga.physics.instrument import Detector

TIFFS = (".tif", ".tiff", ".btf")
PICTURES = (".png", ".bmp")

_SECONDS = {"ms": 1e-3, "msec": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0, "h": 3600.0}
_LOST_PAGES = re.compile(r"offset|is missing|failed to re(ad|shape)|corrupted (file|tag list)|does not match")
_MINOR_TAG = re.compile(r"TiffTag (?!270 )\d")  # all but the description, which holds the axes


def plane(path: Path) -> tuple[np.ndarray, dict[str, str]]:
    """One image with its colours last, if it has any, and the text that a PNG carries."""
    if path.suffix.lower() in TIFFS:
        import tifffile

        with whole_tiff():
            return tifffile.imread(path, is_ome=False), {}
    from PIL import Image

    with Image.open(path) as image:
        return np.asarray(image), dict(getattr(image, "text", {}))


def is_single(path: Path) -> bool:
    """Whether this is one image. A damaged TIFF is not, so that a batch reports it instead of passing it over."""
    if path.suffix.lower() not in TIFFS:
        return path.suffix.lower() in PICTURES
    import tifffile

    try:
        with whole_tiff(), tifffile.TiffFile(path, is_ome=False) as tif:
            return len(tif.pages) == 1 and len(tif.series[0].axes.replace("S", "")) == 2
    except Exception:  # noqa: BLE001  (reading it says what is wrong)
        return False


def load_picture(request: ReadRequest) -> Stack:
    array, _ = plane(request.path)
    return Stack(array, "YXS"[: array.ndim] if request.role == "roi" else "YX", {"format": "picture"})


def load_tiff(request: ReadRequest) -> Stack:
    import tifffile

    with whole_tiff():
        with tifffile.TiffFile(request.path) as tif:
            xml, imagej = tif.ome_metadata, tif.imagej_metadata or {}
        # tifffile counts the bins of a Modulo annotation with a float range, which may overshoot; split them here.
        plain = xml and re.sub(r"<(\w+:)?AnnotationRef\b[^>]*/>", "", xml)
        with tifffile.TiffFile(request.path, omexml=plain) as tif:
            if len(tif.series) > 1 and not xml and len({series.shape for series in tif.series}) == 1:
                request.check_size((len(tif.series), *tif.series[0].shape), tif.series[0].dtype)
                pages = np.stack([series.asarray() for series in tif.series])  # appended one at a time
                return Stack(pages, "Q" + _letters(tif.series[0].axes), {"format": "TIFF"})
            sizes = {str(index): series.size for index, series in enumerate(tif.series)}
            index = int(request.choose("block", list(sizes), lambda: max(sizes, key=sizes.__getitem__), "the largest"))
            series = tif.series[index]
            if series.dataoffset is not None and series.parent is tif:
                dtype = series.dtype.newbyteorder(tif.byteorder)
                array: np.ndarray = np.memmap(request.path, dtype, "r", series.dataoffset, series.shape)
            else:
                request.check_size(series.shape, series.dtype)
                array = series.asarray()
            axes = series.axes if request.role == "roi" else _letters(series.axes)
    if xml:
        stack = _ome(array, axes, root := ElementTree.fromstring(xml), index)
        return Stack(stack.array, stack.axes, stack.facts | _frame_times(stack, root.findall("{*}Image")[index]))
    facts: dict[str, Any] = {"format": "ImageJ TIFF" if imagej else "TIFF"}
    if "T" in axes and imagej.get("tunit") in ("ps", "ns"):
        axes, facts["bin_ns"] = axes.replace("T", "H"), positive(imagej.get("finterval"), NS_PER_UNIT[imagej["tunit"]])
    elif "T" in axes and imagej.get("tunit", "sec") in _SECONDS and (step := positive(imagej.get("finterval"))):
        facts["frame_times_s"] = np.arange(array.shape[axes.index("T")]) * step * _SECONDS[imagej.get("tunit", "sec")]
    return Stack(array, axes, facts)


def _letters(axes: str) -> str:
    return "".join(axis if axis in "HYXCTZ" else "Q" for axis in axes)


def _ome(array: np.ndarray, axes: str, root: ElementTree.Element, index: int) -> Stack:
    """Find the decay's axis: a Modulo annotation, ImSpector's labels, or a T axis in picoseconds or nanoseconds."""
    image = root.findall("{*}Image")[index]
    pixels = image.findall("{*}Pixels")[0].attrib
    facts: dict[str, Any] = {"format": "OME-TIFF"}
    if pixels.get("PhysicalSizeXUnit", "µm") in ("µm", "um"):
        facts["pixel_um"] = positive(pixels.get("PhysicalSizeX"))
    own = {reference.get("ID") for reference in image.iterfind(".//{*}AnnotationRef")}
    for annotation in root.iterfind(".//{*}XMLAnnotation"):
        for along in annotation.iterfind(".//{*}Modulo/*[@Type='lifetime']"):
            if (not own or annotation.get("ID") in own) and (letter := along.tag[-1]) in axes:
                bins, timing = _modulo(along)
                at = axes.index(letter)
                outer = () if array.shape[at] == bins else (-1,)
                array = array.reshape(*array.shape[:at], *outer, bins, *array.shape[at + 1 :])
                return Stack(array, axes.replace(letter, letter * len(outer) + "H"), facts | timing)
    for labels in image.iterfind(".//{*}AxesLabels"):
        for name, at in (("FirstAxis", -3), ("SecondAxis", -4)):
            if labels.get(name, "").endswith(("TCSPC T", "lifetime")) and labels.get(f"{name}-Unit") == "ns":
                step = pixels.get("TimeIncrement" if axes[at] == "T" else f"PhysicalSize{axes[at]}")
                facts |= {"format": "ImSpector OME-TIFF", "detector": Detector.TCSPC, "bin_ns": positive(step)}
                return Stack(array, axes.replace(axes[at], "H"), facts)
    if "T" in axes and (unit := pixels.get("TimeIncrementUnit")) in ("ps", "ns"):
        axes, facts["bin_ns"] = axes.replace("T", "H"), positive(pixels.get("TimeIncrement"), NS_PER_UNIT[unit])
    return Stack(array, axes, facts)


def _frame_times(stack: Stack, image: ElementTree.Element) -> dict[str, Any]:
    """From the planes' DeltaT, or else from TimeIncrement."""
    if "T" not in (stack.axes or ""):
        return {}
    frames, pixels = stack.array.shape[(stack.axes or "").index("T")], image.findall("{*}Pixels")[0]
    times = {
        int(plane.get("TheT", 0)): float(plane.attrib["DeltaT"]) * _SECONDS.get(plane.get("DeltaTUnit", "s"), np.nan)
        for plane in reversed(pixels.findall("{*}Plane[@DeltaT]"))
    }
    if len(times) == int(pixels.get("SizeT", 0)):  # With a Modulo, T counts the bins too.
        return {"frame_times_s": [times[at] for at in sorted(times)][:: len(times) // frames]}
    step = positive(pixels.get("TimeIncrement"), _SECONDS.get(pixels.get("TimeIncrementUnit", "s"), np.nan))
    return {"frame_times_s": np.arange(frames) * step} if step and frames == int(pixels.get("SizeT", 0)) else {}


def _modulo(along: ElementTree.Element) -> tuple[int, dict[str, Any]]:
    scale = NS_PER_UNIT.get(along.get("Unit", "").lower())
    timing: dict[str, Any] = {}
    if "Start" in along.attrib:
        start, step = float(along.attrib["Start"]), float(along.get("Step", 1))
        bins = round((float(along.attrib["End"]) - start) / step) + 1
        timing = {"bin_ns": step * scale, "start_ns": start * scale} if scale else {}
    else:
        delays = np.array([float(label.text or "nan") for label in along.iterfind("{*}Label")])
        if not scale and not is_even(delays):
            raise ValueError("its uneven gates have no unit")
        bins, timing = len(delays), {"delays_ns": delays * scale} if scale else {}
    if along.get("TypeDescription", "").upper() == "TCSPC":
        timing["detector"] = Detector.TCSPC
    return bins, timing


@contextmanager
def whole_tiff() -> Iterator[None]:
    """tifffile only logs that pages are missing, and then drops or zeroes them. Make that an error."""
    lost: list[str] = []

    def watch(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if _LOST_PAGES.search(message) and not _MINOR_TAG.search(message):
            lost.append(message)
        return not lost

    logging.getLogger("tifffile").addFilter(watch)
    try:
        yield
    finally:
        logging.getLogger("tifffile").removeFilter(watch)
    if lost:
        raise ValueError(lost[0].partition("> ")[2] or lost[0])
