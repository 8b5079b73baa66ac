"""From a file's own axes to (..., Y, X, bins), with the channel, the frames and the z-planes selected."""

import math
from typing import Any

import numpy as np

from flimfpga.analysis.files.measurement import Measurement
from flimfpga.analysis.files.readers.facts import checked, exposure_facts, gate_facts
from flimfpga.analysis.files.readers.request import ALL, MAX_PIXELS, SUM, ReadRequest, Stack
from flimfpga.physics.instrument import MAX_BINS

_LEADING = {"T": "frame", "Z": "z"}
_FEWEST_BINS = 8


def arrange(stack: Stack, request: ReadRequest) -> Measurement:
    array, axes = _label(stack, request)
    facts, pixels = dict(stack.facts), math.prod(n for n, axis in zip(array.shape, axes, strict=True) if axis != "H")
    if pixels > MAX_PIXELS:
        raise request.error(f"has {pixels:,} pixels, above the limit of {MAX_PIXELS:,}; split it")
    if (bins := array.shape[axes.index("H")]) > MAX_BINS:
        raise request.error(f"has {bins:,} time bins, above the limit of {MAX_BINS:,}; merge or crop them")
    array = _in_order_of_delay(array, axes.index("H"), facts, request)
    facts = checked(facts, request)
    if len(facts["frame_times_s"] or ()) != dict(zip(axes, array.shape, strict=True)).get("T"):
        facts["frame_times_s"] = None
    for letter, option in {"C": "channel", **_LEADING}.items():
        if letter not in axes:
            continue
        axis = axes.index(letter)
        choice = _choice(option, np.moveaxis(array, axis, 0), request)
        if choice == ALL:
            continue
        if letter == "T":
            facts["frame_times_s"] = None
        if choice == SUM:
            for name in ("binary_frames", "clip_level", *(() if letter == "C" else ("dwell_s",))):
                facts[name] = facts.get(name) and facts[name] * array.shape[axis]
            if letter == "C" and array.shape[axis] > 1:  # Each detector is blind on its own.
                facts["dead_time_ns"] = None
            array = add_up(array, axis)
        else:
            array = array[(slice(None),) * axis + (int(choice),)]
        axes = axes.replace(letter, "")
    if axes != "H":
        for letter in "YX":
            if letter not in axes:
                array, axes = array[None], letter + axes
    order = [letter for letter in "TZYXH" if letter in axes]
    return Measurement(
        counts=array.transpose([axes.index(letter) for letter in order]),
        source=request.name,
        path=request.path.absolute(),
        leading=tuple(_LEADING[letter] for letter in order if letter in _LEADING),
        selected=request.selected,
        available=request.available,
        notes=tuple(request.notes),
        **facts,
    )


def _in_order_of_delay(array: np.ndarray, axis: int, facts: dict[str, Any], request: ReadRequest) -> np.ndarray:
    """Sort the gates, and put their timing in `facts` in place of the file's own lists."""
    lists = {name: np.ravel(facts.pop(name)).astype(float) for name in ("delays_ns", "exposures") if name in facts}
    for name, values in lists.items():
        if len(values) != array.shape[axis]:
            raise request.error(
                f"lists {len(values)} {name.removesuffix('_ns')} for {array.shape[axis]} time bins; "
                f"name the axes of its shape {array.shape} with {request.flag('axes')}"
            )
    order = np.argsort(lists.get("delays_ns", np.arange(array.shape[axis])), kind="stable")
    if "delays_ns" in lists:
        facts |= gate_facts(lists["delays_ns"][order], request)
    if "exposures" in lists:
        facts |= exposure_facts(lists["exposures"][order], request)
    return array if (np.diff(order) == 1).all() else np.take(array, order, axis)


def add_up(array: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """A sum that cannot wrap round, in the narrowest unsigned type where the counts are unsigned."""
    if array.dtype.kind != "u":
        return array.sum(axis, dtype=np.float64)
    terms = math.prod(np.take(array.shape, axis).ravel().tolist())
    return array.sum(axis, dtype=np.promote_types(np.uint16, np.min_scalar_type(min(int(array.max()) * terms, 2**63))))


def _choice(option: str, parts: np.ndarray, request: ReadRequest) -> str:
    names = [str(index) for index in range(len(parts))]
    if option == "channel":
        return request.choose(
            option, names, lambda: str(np.argmax([np.nansum(part) for part in parts])), "the brightest", [SUM]
        )
    return request.choose(option, names, lambda: SUM if request.role == "irf" else ALL, "", [SUM, ALL])


def _label(stack: Stack, request: ReadRequest) -> tuple[np.ndarray, str]:
    """The array, and its axes with every letter known."""
    array, axes = stack.array, stack.axes
    given = request.options.get("axes")
    if given is None and "H" not in (axes or "") and len(request.preferred.get("axes", "")) == array.ndim:
        given = request.preferred["axes"]
    if given is not None:
        request.selected["axes"] = given = _checked(given, array.shape, request)
        return array, given
    if axes is None:
        if array.ndim == 2 and 1 in array.shape:
            return array.ravel(), "H"
        if 1 <= array.ndim <= 5:
            return array, ("H", "XH", "YXH", "TYXH", "TZYXH")[array.ndim - 1]
        raise _ambiguous(array.shape, request)
    if "H" not in axes:
        axes = _with_time(array.shape, axes, request)
    for letter in "TZC":
        axes = axes.replace("Q", letter, letter not in axes)
    if len(set(axes)) < len(axes) or not set(axes) <= set("HYXCTZ"):
        raise _ambiguous(array.shape, request)
    return array, axes


def _with_time(shape: tuple[int, ...], axes: str, request: ReadRequest) -> str:
    """In a stack of images, the time axis is the only one that is long enough."""
    across = [index for index, letter in enumerate(axes) if letter not in "YX"]
    if not across:
        raise request.error("is a single image with no time axis; give a stack, or the folder of gate images")
    long = across if len(across) == 1 else [index for index in across if shape[index] >= _FEWEST_BINS]
    if len(long) != 1:
        raise _ambiguous(shape, request)
    return f"{axes[: long[0]]}H{axes[long[0] + 1 :]}"


def _checked(given: str, shape: tuple[int, ...], request: ReadRequest) -> str:
    axes = given.upper() if "H" in given.upper() else given.upper().replace("T", "H", 1)
    if len(axes) != len(shape) or len(set(axes)) != len(axes) or "H" not in axes or not set(axes) <= set("HYXCTZ"):
        raise request.error(
            f"has shape {shape}, which {request.flag('axes')} {given} does not describe; give one letter an axis "
            "from H (time in the decay, always needed), Y, X, C (channel), T (frame) and Z"
        )
    return axes


def _ambiguous(shape: tuple[int, ...], request: ReadRequest) -> Exception:
    return request.error(
        f"has shape {shape} and does not say which axis is the decay's time; name the axes with "
        f"{request.flag('axes')}, as in THYX, where H is time in the decay, T frame, C channel"
    )
