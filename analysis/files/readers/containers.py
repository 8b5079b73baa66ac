"""Files of named arrays: NumPy, MATLAB and HDF5."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from flimfpga.analysis.files.readers.request import ReadRequest, Stack
from flimfpga.analysis.files.readers.timing import NS_PER_UNIT, positive

_TIMING = re.compile(r"(bin|period|gate|start|dead_time)_([pn]s)")
_DELAYS = re.compile(r"(?:t|times?|delays?)_([pn]s)")
_NUMBERS = ("binary_frames", "dwell_s", "pixel_um")
_LISTS = ("exposures", "frame_times_s")


@dataclass(frozen=True)
class _Variable:
    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]

    @classmethod
    def of(cls, value: Any) -> "_Variable":
        array = np.asarray(value)
        return cls(array.shape, array.dtype, lambda: array)


def load_npy(request: ReadRequest) -> Stack:
    return Stack(np.lib.format.open_memmap(request.path, "r"), None, {"format": "NumPy"})


def load_npz(request: ReadRequest) -> Stack:
    import zipfile

    def array(member: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        request.check_size(shape, dtype)
        with archive.open(member) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    with zipfile.ZipFile(request.path) as archive:
        variables = {}
        for member in archive.namelist():
            with archive.open(member) as stream:
                first = np.lib.format.read_magic(stream) == (1, 0)
                header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
                shape, _, dtype = header(stream)
            variables[member.removesuffix(".npy")] = _Variable(shape, dtype, partial(array, member, shape, dtype))
        return _pick(variables, "NumPy archive", request)


def load_matlab(request: ReadRequest) -> Stack:
    import scipy.io

    with request.path.open("rb") as stream:
        if scipy.io.matlab.matfile_version(stream)[0] == 2:
            return load_hdf5(request, matlab=True)
    for _, shape, kind in scipy.io.whosmat(request.path):
        request.check_size(shape, kind if kind in np.sctypeDict else np.uint8)
    return _pick(dict(_flatten(scipy.io.loadmat(request.path, simplify_cells=True))), "MATLAB", request)


def _flatten(struct: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, _Variable]]:
    for name, value in struct.items():
        if isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}/")
        elif not str(name).startswith("__"):
            yield f"{prefix}{name}", _Variable.of(value)


def load_hdf5(request: ReadRequest, matlab: bool = False) -> Stack:
    import h5py

    def array(dataset: h5py.Dataset) -> np.ndarray:
        if dataset.size > 1 and (offset := dataset.id.get_offset()) is not None:  # stored whole and uncompressed
            found = np.memmap(request.path, dataset.dtype, "r", offset, dataset.shape)
        else:
            request.check_size(dataset.shape, dataset.dtype)
            found = dataset[()]
        return np.squeeze(found.T) if matlab else np.asanyarray(found)

    def visit(name: str, node: Any) -> None:
        for key in node.attrs:
            if _TIMING.fullmatch(key.lower()) or key.lower() in _NUMBERS or _is_list(key):
                variables[f"{name}/{key}"] = _Variable.of(node.attrs[key])
        if isinstance(node, h5py.Dataset) and node.shape is not None and node.attrs.get("MATLAB_class") != b"char":
            variables[name] = _Variable(node.shape, node.dtype, partial(array, node))

    with h5py.File(request.path, "r") as file:
        if "Gate Images" in file:
            from flimfpga.analysis.files.readers import alligator

            return alligator.load(file, request)
        variables: dict[str, _Variable] = {}
        visit("", file)
        file.visititems(visit)
        return _pick(variables, "MATLAB 7.3" if matlab else "HDF5", request)


def _pick(variables: dict[str, _Variable], format: str, request: ReadRequest) -> Stack:
    """The chosen array, with the timing of any variables that are named for it with their unit."""
    numeric = {name: found for name, found in variables.items() if found.dtype.kind in "biuf"}
    sizes = {
        name: size for name, found in numeric.items() if (size := math.prod(found.shape)) > 1 and not _is_list(name)
    }
    if not sizes:
        raise request.error("holds no array of numbers")

    def largest() -> str:
        suited = request.suited(list(sizes))
        if request.role == "data":  # a name that merely looks like another role's must not hide the only image
            deepest = max(_rank(numeric[name]) for name in sizes)
            suited = request.suited([name for name in sizes if _rank(numeric[name]) == deepest])
        best = [name for name in suited if sizes[name] == max(map(sizes.__getitem__, suited))]
        if len(best) > 1:
            raise request.error(f"holds {', '.join(best[:8])}, all of one size; choose with {request.flag('dataset')}")
        return best[0]

    chosen = request.choose("dataset", list(sizes), largest, "by its name and size")
    array, facts = numeric[chosen].load(), dict[str, Any](format=format)
    # Variables in the array's own group come last, and so count most; those in other groups do not count.
    for name in sorted(numeric, key=len):
        if not f"{chosen}/".startswith(name.removesuffix(name.rpartition("/")[2]).lstrip("/")):
            continue
        size, leaf = math.prod(numeric[name].shape), _leaf(name)
        if size == 1 and (match := _TIMING.fullmatch(leaf)):
            value, scale = float(numeric[name].load().item()), NS_PER_UNIT[match[2]]
            facts[f"{match[1]}_ns"] = value * scale if match[1] == "start" else positive(value, scale)
        elif size == 1 and leaf in _NUMBERS:
            number = positive(numeric[name].load().item())
            facts[leaf] = number and (int(number) if leaf == "binary_frames" else number)
        elif size > 1 and size in array.shape and _is_list(name):
            values, match = numeric[name].load().ravel().astype(float), _DELAYS.fullmatch(leaf)
            facts |= {"delays_ns": values * NS_PER_UNIT[match[1]]} if match else {leaf: values}
    return Stack(array, None, facts)


def _is_list(name: str) -> bool:
    """Whether this is the name of a value for each gate or frame."""
    return bool(_DELAYS.fullmatch(_leaf(name))) or _leaf(name) in _LISTS


def _leaf(name: str) -> str:
    return name.rpartition("/")[2].lower()


def _rank(variable: _Variable) -> int:
    return sum(size > 1 for size in variable.shape)
