"""The model file: a ZIP archive of `model.json` and attachments. Nothing in it is code."""

import dataclasses
import functools
import json
import typing
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from flimfpga.common.errors import InputError
from flimfpga.common.files import new_file
from flimfpga.fixed.formats import Format
from flimfpga.fixed.front_end import Ranges
from flimfpga.fixed.graph import Builder, Graph
from flimfpga.fixed.model import Model
from flimfpga.fixed.operations import Operation, TensorType, expect
from flimfpga.physics.instrument import Instrument

VERSION = 2  # Version 1 has no edges: its windows are its bins.
SUFFIX = ".flimnet"
SHIPPED = Path(__file__).parent / "models"
MAX_BYTES = 64 << 20
_DESCRIPTION = "model.json"
_OPERATIONS = {operation.__name__: operation for operation in typing.get_args(Operation)}


@functools.cache
def shipped_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in SHIPPED.glob(f"*{SUFFIX}")))


def load_model(source: Model | str | Path) -> Model:
    """A shipped model by name, such as "iccd176-mixer", or a model file."""
    if isinstance(source, Model):
        return source
    if str(source).lower() in shipped_names():
        return _shipped(str(source).lower())
    if not Path(source).is_file():
        raise InputError(f"{source} is neither a model file nor a shipped model ({', '.join(shipped_names())})")
    return _read(Path(source))


def save_model(model: Model, path: str | Path) -> None:
    """Write `model`. The same model always gives the same bytes."""
    description = {
        "version": model.version,
        "name": model.name,
        "instrument": model.instrument,
        "ranges": model.ranges,
        **({"edges": model.edges} if model.version > 1 else {}),
        "training": model.training,
        "irf_graph": describe_graph(model.irf_graph),
        "pixel_graph": describe_graph(model.pixel_graph),
    }
    members = {_DESCRIPTION: _to_json(description).encode(), **model.attachments}
    with new_file(Path(path)) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def describe_graph(graph: Graph) -> dict[str, Any]:
    """A graph as plain JSON values. Equal graphs have equal descriptions."""
    nodes = [{"operation": type(n.operation).__name__, "inputs": n.inputs, **vars(n.operation)} for n in graph.nodes]
    return json.loads(_to_json({"inputs": {name: graph.types[name] for name in graph.inputs}, "nodes": nodes}))


def _to_json(value: Any) -> str:
    return json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else dataclasses.asdict(x))


@functools.cache
def _shipped(name: str) -> Model:
    return _read(SHIPPED / f"{name}{SUFFIX}")


def _read(path: Path) -> Model:
    try:
        with zipfile.ZipFile(path) as archive:
            expect(sum(member.file_size for member in archive.infolist()) <= MAX_BYTES, "it unpacks to over 64 MiB")
            members = {name: archive.read(name) for name in archive.namelist()}
        description = json.loads(members.pop(_DESCRIPTION))
        if description["version"] in range(1, VERSION + 1):
            return Model(
                name=str(description["name"]),
                instrument=Instrument.from_settings(description["instrument"]),
                ranges=Ranges(**{name: tuple(ends) for name, ends in description["ranges"].items()}),
                irf_graph=_graph(description["irf_graph"]),
                pixel_graph=_graph(description["pixel_graph"]),
                edges=tuple(description["edges"]) if description["version"] > 1 else (),
                training=description["training"],
                attachments=members,
            )
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # the archive
        *(ValueError, LookupError, TypeError, AttributeError, OverflowError),  # its description
    ) as error:
        raise InputError(f"{path} is damaged or is not a flimfpga model: {error}") from error
    raise InputError(f"{path} has format version {description['version']}, but {VERSION} is the newest known; upgrade")


def _parameter(kind: Any, value: Any) -> Any:
    if kind is Format:
        return Format(**value)
    if kind is np.ndarray:
        return np.array(value).astype(np.int64, casting="safe")
    return int(value) if kind is int else tuple(value)


def _graph(description: dict[str, Any]) -> Graph:
    inputs = description["inputs"]
    add = Builder(**{name: TensorType(tuple(x["shape"]), Format(**x["format"])) for name, x in inputs.items()})
    for node in description["nodes"]:
        operation = _OPERATIONS[node["operation"]]
        add(operation(*(_parameter(f.type, node[f.name]) for f in dataclasses.fields(operation))), *node["inputs"])
    return add.graph()
