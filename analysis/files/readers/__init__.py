"""Readers for what instruments save: data, IRFs, backgrounds and masks."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flimfpga.analysis.files import imagej
from flimfpga.analysis.files.labels import as_labels
from flimfpga.analysis.files.measurement import Measurement
from flimfpga.analysis.files.readers import formats
from flimfpga.analysis.files.readers.axes import add_up, arrange
from flimfpga.analysis.files.readers.curves import check_not_own
from flimfpga.analysis.files.readers.request import ALL, SUM, ReadRequest, Role, Stack
from flimfpga.physics.instrument import Detector

if TYPE_CHECKING:
    from flimfpga.analysis.files.readers.photons import PhotonScan

Choice = int | str | None


def read(
    path: str | Path,
    *,
    channel: Choice = None,
    block: Choice = None,
    frame: Choice = None,
    z: Choice = None,
    dataset: str | None = None,
    axes: str | None = None,
    like: Mapping[str, str] | None = None,
) -> Measurement:
    """Read a file, or a folder of gate images. The result's `notes` state each default that was taken.

    Args:
        channel: A detector's number, a text column's name, or "sum". The default is the brightest.
        block: An .sdt block, a .phu curve or a TIFF series. The default is the brightest, or the largest series.
        frame: A number, "sum" or "all". The default sums the frames of a .ptu and keeps those of other files.
        z: A number, "sum" or "all", which is the default.
        dataset: The array's name in an .npz, .mat or HDF5 file. The default goes by names and sizes.
        axes: The array's axes, as in "HYX", from H (time in the decay), Y, X, C (channel), T (frame) and Z.
        like: Another measurement's `selected`, whose choices replace the defaults where this file has them.
    """
    options = {"channel": channel, "block": block, "frame": frame, "z": z, "dataset": dataset, "axes": axes}
    request = _request(path, "data", like, options)
    return _measurement(formats.load(request), request)


def read_photons(path: str | Path, channel: Choice = None) -> "PhotonScan":
    """A stream's own records, with the geometry by which `read` places each of its photons."""
    from flimfpga.analysis.files.readers.photons import examine

    request = _request(path, "data", None, {"channel": channel})
    with formats.opened(request):
        return examine(request)


def read_irf(path: str | Path, data: Measurement | None = None, **options: Choice) -> Measurement:
    """Read an IRF, with the options of `read`. Its frames are summed, unless they pair with the data's.

    With `data`, it takes the same channel or block by default, and a scanned image of another size is summed.
    The data's own curve is refused.
    """
    request = _request(path, "irf", _shared(data), options)
    request.data = data
    stack = formats.load(request)
    if data and stack.array.size == data.counts.size:  # an IRF for each pixel of each frame
        request.preferred = {"frame": ALL, "z": ALL, **request.preferred}
    irf = _measurement(stack, request)
    if data:
        check_not_own(irf, data, request)
    if data and irf.detector is Detector.TCSPC and irf.counts.shape[-3:-1] not in ((), data.counts.shape[-3:-1]):
        summed = add_up(irf.counts, tuple(range(irf.counts.ndim - 1)))
        note = f"The pixels of {irf.source} were summed into one IRF."
        unknown: dict[str, Any] = dict.fromkeys(("clip_level", "dwell_s", "frame_times_s"))
        return dataclasses.replace(irf, counts=summed, leading=(), notes=(*irf.notes, note), **unknown)
    return irf


def read_background(path: str | Path, data: Measurement | None = None, **options: Choice) -> np.ndarray:
    """Read a dark image as (Y, X), or a dark scan as (..., Y, X, bins), with the options of `read`.

    With `data`, repeated scans are averaged, and so is a stack of dark frames whose length is not the data's.
    """
    request = _request(path, "background", _shared(data), options)
    request.data = data
    stack = formats.load(request)
    if stack.array.ndim == 0 or (stack.array.ndim == 2 and "H" not in (stack.axes or "")):
        dark = stack.array
    else:
        dark = arrange(stack, request).counts
    if data and dark.ndim > 3 and dark.shape != data.counts.shape:
        dark = dark.mean(tuple(range(dark.ndim - 3)))
    if data and dark.ndim == 3 and dark.shape[:2] == data.counts.shape[-3:-1] and dark.shape[2] != data.bins:
        dark = dark.mean(-1)
    for option, choice in data.selected.items() if data else ():
        if choice == SUM and request.selected.get(option) != SUM:
            raise request.error(
                f"is the background of one {option}, but the data's are summed; "
                f"select one with --{option}, or leave out --background"
            )
    return dark


def read_labels(
    path: str | Path, *, dataset: str | None = None, parts: bool = False, shape: tuple[int, ...] | None = None
) -> np.ndarray:
    """Read a mask, a label image or ImageJ's outlines as integers, 0 outside the regions.

    A mask with one value besides 0 is region 1. Colours are numbered from 1, with black and transparent outside.

    Args:
        parts: Make each connected part of the mask a region.
        shape: The image's (Y, X), which a .roi file or a RoiSet .zip does not state.
    """
    request = _request(path, "roi", None, {"dataset": dataset})
    if request.path.suffix.lower() in imagej.SUFFIXES:
        if shape is None:
            raise request.error("holds ImageJ outlines, which do not state the image's size; give shape=(Y, X)")
        labels = imagej.read_outlines(request.path, shape).labels
        return as_labels(labels, parts=True) if parts else labels
    stack = formats.load(request)
    image = np.asarray(stack.array)
    if stack.axes and "S" in stack.axes:
        image = _colours_to_numbers(np.moveaxis(image, stack.axes.index("S"), -1))
    return as_labels(image, parts=parts, source=str(request.path))


def _colours_to_numbers(image: np.ndarray) -> np.ndarray:
    shown = image[..., -1] > 0 if image.shape[-1] in (2, 4) else np.ones(image.shape[:-1], bool)
    colours = image[..., : 1 if image.shape[-1] < 3 else 3].astype(np.int64)
    if not colours[shown].any():
        return shown & ~shown.all()  # black on a transparent layer
    if (colours == colours[..., :1]).all():
        return colours[..., 0] * shown
    codes = (colours << 16 * np.arange(3)[::-1]).sum(-1) * shown
    return np.searchsorted(np.union1d(codes, 0), codes)


def _shared(data: Measurement | None) -> dict[str, str]:
    """The data's choices that name a detector or a layout. A file's only block says nothing of another file's."""
    if data is None:
        return {}
    options = ["axes", *(option for option in ("channel", "block") if option in data.available)]
    return {option: data.selected[option] for option in options if option in data.selected}


def _request(
    path: str | Path, role: Role, like: Mapping[str, str] | None, options: Mapping[str, Choice]
) -> ReadRequest:
    given = {option: str(choice) for option, choice in options.items() if choice is not None}
    return ReadRequest(Path(path), role, given, like or {})


def _measurement(stack: Stack, request: ReadRequest) -> Measurement:
    measurement = arrange(stack, request)
    for option, choice in request.options.items():
        if option not in request.selected and choice not in ("0", SUM, ALL):
            others = map(request.flag, request.available)
            raise request.error(
                f"has no {option} to choose; leave out {request.flag(option)}"
                + "".join(f", or use {flag}" for flag in others)
            )
    return measurement
