"""One map of one quantity, from flimfpga's results or from another program's export."""

import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from flimfpga.analysis.files.maps import MapData
from flimfpga.analysis.files.outputs import load
from flimfpga.analysis.files.readers import formats, images
from flimfpga.analysis.files.readers.request import ReadRequest
from flimfpga.analysis.files.readers.table import read_tables
from flimfpga.common.errors import InputError

_MATRICES = (".txt", ".csv", ".tsv", ".asc", ".dat")


def pick(maps: MapData, quantity: str, source: str) -> np.ndarray:
    if quantity not in maps.arrays:
        raise InputError(f"{source} has no {quantity}; choose --quantity from {', '.join(maps.arrays)}")
    return maps.arrays[quantity]


def read_map(path: Path, quantity: str, dataset: str | None = None) -> np.ndarray:
    """From a folder of results, its maps.npz or maps.ome.tif, any file of one image, or a matrix in text.

    `dataset` names the array in another program's .npz, .mat or HDF5 file.
    """
    if path.is_dir() or _is_results(path):
        return pick(MapData(**load(path)), quantity, str(path))
    request = ReadRequest(path, options={"dataset": dataset} if dataset else {}, preferred={"dataset": quantity})
    if path.is_file() and path.suffix.lower() in _MATRICES:
        tables, _ = read_tables(request)
        return np.squeeze([table.values for table in tables])
    stack = formats.load(request)
    axes = stack.axes or ""
    if "H" in axes:
        raise request.error("holds decays, not a map; run flimfpga fit on it first")
    if stack.facts.get("format") == "picture":
        raise request.error("is a picture, whose colours are not values; export the map as a TIFF, .npy or text")
    if "C" not in axes:
        return stack.array
    names = _channel_names(path) if path.suffix.lower() in images.TIFFS else []
    if quantity not in names:
        raise request.error(f"has several channels, none of them named {quantity}; save the map alone")
    return np.take(stack.array, names.index(quantity), axes.index("C"))


def _is_results(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return {"tau_amp_ns.npy", "flags.npy"} <= set(archive.namelist())
    except zipfile.BadZipFile:
        return False  # The general reader words the refusal.


def _channel_names(path: Path) -> list[str | None]:
    import tifffile

    with tifffile.TiffFile(path) as tif:
        xml = tif.ome_metadata or "<OME/>"
    return [channel.get("Name") for channel in ElementTree.fromstring(xml).iterfind("{*}Image//{*}Channel")]
