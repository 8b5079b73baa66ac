"""A folder with one image for each gate."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from flimfpga.analysis.files.readers import cameras, images
from flimfpga.analysis.files.readers.request import ReadRequest, Stack
from flimfpga.analysis.files.readers.timing import NS_PER_UNIT, even_step

_NUMBER = re.compile(r"(?:(?<=[=_ ])-)?\d+(?:\.\d+)?(?= ?[pn]s(?![a-z]))|(?<=t_)-?\d+|\d+")
_DELAY = re.compile(r"# ?([pn]s)(?![a-z])|(?<![a-z])t_#")  # FLIMfit's T_ is in picoseconds
_EXPOSURE = re.compile(r"(?<![a-z])int_#")
_LABVIEW_SIGN = 32_768


def series(folder: Path) -> dict[str, list[Path]]:
    """The folder's numbered images, by their name with # for each number, the longest series first."""
    groups = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in (*images.TIFFS, *images.PICTURES) and not path.name.startswith("."):
            groups[_NUMBER.sub("#", path.name.lower())].append(path)
    return {name: paths for name, paths in sorted(groups.items(), key=lambda item: -len(item[1])) if len(paths) > 1}


def load(request: ReadRequest) -> Stack:
    folder = request.path.with_suffix("") if request.path.is_file() else request.path
    if not folder.is_dir():
        raise request.error(f"is a settings file, but its folder of gate images, {folder.name}, is not beside it")
    if not (groups := series(folder)):
        raise request.error("holds no series of numbered TIFF or PNG images")
    pattern = request.choose("dataset", list(groups), lambda: request.suited(list(groups))[0], "the longest series")
    paths = groups[pattern]
    first, text = _image(paths[0], request)
    request.check_size((len(paths), *first.shape), first.dtype)
    scan = cameras.pi_imaging(text, request) or cameras.lavision(folder) or cameras.DelayScan()
    order, timing = _order(pattern, paths, request)
    if scan.gates:
        if len(paths) % scan.gates or (order.ndim > 1 and scan.gates not in order.shape):
            raise request.error(f"has {len(paths)} images, but its scan had {scan.gates} gates; copy it again")
        order = (order.T if order.ndim == 2 and order.shape[1] != scan.gates else order).reshape(-1, scan.gates)
    timed = "delays_ns" in timing
    if scan.falling and not timed:
        order = order[..., ::-1]
    cube = np.empty((order.size, *first.shape), first.dtype)
    for image, index in zip(cube, order.ravel(), strict=True):
        found, _ = _image(paths[index], request)
        if (found.shape, found.dtype) != (first.shape, first.dtype):
            raise request.error(
                f"mixes images: {paths[index].name} is {found.shape} {found.dtype}, "
                f"but {paths[0].name} is {first.shape} {first.dtype}"
            )
        image[...] = found
    facts = {"format": "folder of gates"} | scan.facts | timing | _exposures(pattern, paths, order, request)
    if cube.dtype == np.uint16 and cube.min() >= _LABVIEW_SIGN:
        cube -= _LABVIEW_SIGN
        request.notes.append(f"Every count in {request.name} had LabVIEW's sign bit set, which was cleared.")
    if (frames := facts.get("binary_frames")) and cube.max() > frames:
        facts |= {"binary_frames": None, "clip_level": None}
        request.notes.append(f"{request.name} has counts above its {frames} binary frames, so it is not raw data.")
    outer = [size for size in order.shape[:-1] if size > 1]
    axes = "Q" * len(outer) + ("H" if scan.gates or timed or not outer else "Q") + "YX"
    return Stack(cube.reshape(*outer, -1, *first.shape), axes, facts)


def _image(path: Path, request: ReadRequest) -> tuple[np.ndarray, dict[str, str]]:
    try:
        array, text = images.plane(path)
    except Exception as error:  # the libraries raise many kinds
        raise request.error(f"has a damaged image, {path.name} ({error}); copy it again") from error
    if array.ndim == 3 and array.shape[-1] in (3, 4) and (array[..., 1:3] == array[..., :1]).all():
        array = array[..., 0]
    if array.ndim != 2:
        raise request.error(f"has {path.name} of shape {array.shape}, but each gate must be one grey image")
    return array, text


def _order(pattern: str, paths: list[Path], request: ReadRequest) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Indices of `paths`, with an axis for each number that runs on its own, and the timing that the names give."""
    numbers = _numbers(paths)
    exposure = [_column(pattern, match) for match in _EXPOSURE.finditer(pattern)]
    varying = [column for column in range(numbers.shape[1]) if np.ptp(numbers[:, column]) and column not in exposure]
    delays = [match for match in _DELAY.finditer(pattern) if _column(pattern, match) in varying]
    if delays:
        column, scale = _column(pattern, delays[-1]), NS_PER_UNIT[delays[-1][1] or "ps"]
        values = np.unique(numbers[:, column])
        # The other numbers, in whatever way they run, put the repeats of each delay in order.
        order = np.lexsort([*numbers.T[::-1], numbers[:, column]])
        if np.ptp(np.unique(numbers[:, column], return_counts=True)[1]):
            raise request.error("has more images of some delays than of others; copy it again")
        return order.reshape(len(values), -1).T, {"delays_ns": values * scale}
    counters = [column for column in varying if len(np.unique(numbers[:, column])) == len(paths)]
    steady = [column for column in counters if not np.ptp(np.diff(np.sort(numbers[:, column])))]
    columns = (steady or counters)[-1:] or varying
    values_by_column = [np.unique(numbers[:, column]) for column in columns]
    for values in values_by_column:
        even_step(values, "image numbers", request)
    shape = [len(values) for values in values_by_column]
    if np.prod(shape) != len(paths) or len(np.unique(numbers, axis=0)) != len(paths):
        raise request.error(f"has {len(paths)} images named {pattern}, with numbers missing or repeated; copy it again")
    return np.lexsort(numbers[:, columns].T[::-1]).reshape(shape), {}


def _exposures(pattern: str, paths: list[Path], order: np.ndarray, request: ReadRequest) -> dict[str, np.ndarray]:
    """Of each gate, from FLIMfit's INT_ in the names."""
    if not (match := _EXPOSURE.search(pattern)):
        return {}
    scans = _numbers(paths)[order.reshape(-1, order.shape[-1]), _column(pattern, match)]
    if (scans != scans[0]).any():
        raise request.error("has scans with different exposures (INT_); put each scan in a folder of its own")
    return {"exposures": scans[0]} if np.ptp(scans) else {}


def _numbers(paths: list[Path]) -> np.ndarray:
    return np.array([_NUMBER.findall(path.name.lower()) for path in paths], dtype=float)


def _column(pattern: str, match: re.Match[str]) -> int:
    """Which of the name's numbers `match` holds."""
    return pattern.count("#", 0, match.end()) - 1
