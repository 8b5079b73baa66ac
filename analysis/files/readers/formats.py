"""Which reader takes which file, and which measurements a folder holds."""

import dataclasses
import importlib
import logging
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from flimfpga.analysis.files.readers import flimlabs, folders, images
from flimfpga.analysis.files.readers.request import ReadRequest, Stack
from flimfpga.common.errors import FlimError, ToolError

_TEXT = (".txt", ".csv", ".tsv", ".asc", ".dat", ".irf")
_STREAMS = (".ptu", ".pt3", ".ht3", ".spc")
_READERS = {
    ".sdt": "becker.load",
    **dict.fromkeys(_STREAMS, "photons.load"),
    ".phd": "picoquant.load_phd",
    ".phu": "picoquant.load_phu",
    ".bin": "picoquant.load_bin",
    ".lif": "leica.load",
    ".flim": "flimage.load",
    ".json": "flimlabs.load",
    ".fbd": "simfcs.load_fbd",
    ".b64": "simfcs.load_b64",
    ".z64": "simfcs.load_z64",
    ".b&h": "simfcs.load_bh",
    ".bhz": "simfcs.load_bhz",
    ".set": "folders.load",
    ".npy": "containers.load_npy",
    ".npz": "containers.load_npz",
    ".mat": "containers.load_matlab",
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "containers.load_hdf5"),
    **dict.fromkeys(images.TIFFS, "images.load_tiff"),
    **dict.fromkeys(images.PICTURES, "images.load_picture"),
    **dict.fromkeys(_TEXT, "text.load"),
}
_SCANNERS = (".sdt", ".lif", ".flim", ".fbd", *_STREAMS)
_BINARY = tuple(set(_READERS) - {".set", ".json", *_TEXT, *images.TIFFS, *images.PICTURES})
_FEWEST_GATES = 4

_LIBRARIES = ("fbdfile", "liffile", "ptufile", "tifffile")
_BY_LIBRARY = (".fbd", ".lif", *images.TIFFS)  # Their libraries' new releases are not for Python 3.11.
_NEWER = "install flimfpga afresh on Python 3.12 or later, which gets newer libraries"
_MOST_REMARKS = 2

for _library in _LIBRARIES:  # What they log of a file becomes a note on it, and is not printed as well.
    logging.getLogger(_library).addHandler(logging.NullHandler())


class _Remarks(logging.Handler):
    """Collects what the formats' libraries log in this thread, one message for each of their lines of code."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.thread, self.heard = threading.get_ident(), dict[str, str]()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread:
            words = re.sub(r"<[^<>]*>", "", record.getMessage()).split()
            self.heard.setdefault(f"{record.name}:{record.lineno}", f"{record.name} reports: {' '.join(words)[:160]}")


@contextmanager
def _noting_remarks(request: ReadRequest) -> Iterator[None]:
    remarks = _Remarks()
    for library in _LIBRARIES:
        logging.getLogger(library).addHandler(remarks)
    try:
        yield
    finally:
        for library in _LIBRARIES:
            logging.getLogger(library).removeHandler(remarks)
    request.notes += [f"Of {request.name}, {remark}." for remark in list(remarks.heard.values())[:_MOST_REMARKS]]


def load(request: ReadRequest) -> Stack:
    """The file's array in its own order, or one line on why there is none."""
    with opened(request) as suffix:
        module, function = _READERS[suffix].split(".")
        stack: Stack = getattr(importlib.import_module(f"{__package__}.{module}"), function)(request)
    array = stack.array
    if array.dtype.kind not in "biuf" or not array.size:
        raise request.error(f"holds {array.dtype} of shape {array.shape}, not counts")
    if not array.dtype.isnative or array.dtype == np.float16:
        request.check_size(array.shape, array.dtype)
        array = array.astype(np.float32 if array.dtype == np.float16 else array.dtype.newbyteorder("="))
    return dataclasses.replace(stack, array=array)


@contextmanager
def opened(request: ReadRequest) -> Iterator[str]:
    """Find the request's file and yield its suffix. Whatever reading it raises becomes one line."""
    if not request.path.exists():
        raise request.error("does not exist")
    if request.path.is_dir():
        found = measurements(request.path)
        if len(found) != 1:
            raise request.error(f"holds {len(found) or 'no'} measurements that flimfpga reads; give one")
        request.path = found[0]
    suffix = ".set" if request.path.is_dir() else request.path.suffix.lower()
    if suffix not in _READERS:
        raise request.error(f"is not of a kind that flimfpga reads: {', '.join(_READERS)}, or a folder of gates")
    if request.path.is_file() and not request.path.stat().st_size:
        raise request.error("is empty; copy or save it again")
    try:
        with _noting_remarks(request), np.errstate(all="ignore"):
            yield suffix
    except (FlimError, PermissionError):
        raise
    except ImportError as error:
        raise ToolError(f"{request.path} needs a package that does not load ({error}); install it again") from error
    except MemoryError as error:
        raise request.error("does not fit in memory; select one frame, or split it") from error
    except Exception as error:  # damaged files make these libraries raise nearly any kind
        reason = " ".join(str(error).split())[:120] or type(error).__name__
        if isinstance(error, NotImplementedError):
            raise request.error(f"has a feature that its library cannot read yet ({reason}); {_NEWER}") from error
        newer = f", or if it is whole, {_NEWER}" * (suffix in _BY_LIBRARY and sys.version_info < (3, 12))
        raise request.error(
            f"is cut short, damaged or not a {suffix} file ({reason}); copy or save it again{newer}"
        ) from error


def measurements(folder: Path) -> list[Path]:
    """The folder itself if it is one scan of gates. Otherwise its data files and its folders of gates, by name.

    Single images are taken for masks or previews, and text files, unless there is nothing else, for notes.
    """
    if _holds_gates(folder):
        return [folder]
    entries = sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=_natural)
    files = [path for path in entries if path.is_file()]
    scanner = any(path.suffix.lower() in _SCANNERS for path in files)  # then folders of images are masks
    found = [path for path in entries if path.is_dir() and not scanner and _holds_gates(path)]
    found += [path for path in files if path.suffix.lower() in _BINARY + images.TIFFS and not images.is_single(path)]
    found += [path for path in files if path.suffix.lower() == ".json" and flimlabs.is_image(path)]
    return sorted(found, key=_natural) or [path for path in files if path.suffix.lower() in _TEXT]


def _holds_gates(folder: Path) -> bool:
    """Numbered single images are gates, unless there are data files enough for them to be their masks."""
    longest = next(iter(folders.series(folder).values()), [])
    others = [path.suffix.lower() for path in folder.iterdir() if path.suffix.lower() in _BINARY]
    if len(longest) < max(_FEWEST_GATES, 2 * len(others) + 1) or set(others) & set(_SCANNERS):
        return False
    return any(map(images.is_single, longest[:_FEWEST_GATES]))


def _natural(path: Path) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name.lower())]
