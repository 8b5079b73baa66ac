"""The HDF5 files of SwissSPAD cameras and of AlliGator."""

import math
import re
from collections import defaultdict
from typing import Any

import h5py
import numpy as np

from flimfpga.analysis.files.readers.request import ReadRequest, Stack
from flimfpga.analysis.files.readers.timing import even_step, positive
from flimfpga.physics.instrument import Detector

# SwissSPAD3 stores what it counts in its gate, G2, and without one, INT. The rest of the period is the gate G1.
_FIRST_GATE, _SECOND_GATE, _UNGATED = "G1", "G2", "INT"


def load(file: h5py.File, request: ReadRequest) -> Stack:
    daq, gates = _parameters(file.get("DAQ Parameters")), file["Gate Images"]
    if isinstance(gates, h5py.Dataset):  # before version 0.3, one array
        request.check_size(gates.shape, gates.dtype)
        cube = gates[()]
        axes = "YXH" if daq.get("# gates", cube.shape[-1]) == cube.shape[-1] else "HYX"
    else:
        cube, axes = _gates(gates, request), "HYX"
        if len(cube) < daq.get("# gates", 0):
            request.notes.append(f"{request.name} stops after {len(cube)} of its {daq['# gates']:.0f} gates.")
    bin_ns = positive(daq.get("nanotime gate separation"), 1e9)
    gate_ns = positive(daq.get("gate width", daq.get("gate duration")), 1e9)
    detector = Detector.SPAD if any("SwissSPAD" in name for name in file) else None
    if bin_ns and gate_ns and math.isclose(bin_ns, gate_ns, rel_tol=1e-3):  # the format's mark of TCSPC data
        detector, gate_ns = Detector.TCSPC, None
    period = positive(daq.get("laser period"), 1e9)
    if _FIRST_GATE in request.selected.get("dataset", "").split():
        gate_ns = positive(period - gate_ns) if period and gate_ns else None
    facts = {"format": "AlliGator HDF5", "detector": detector, "bin_ns": bin_ns, "gate_ns": gate_ns}
    dwell_s = positive(daq.get("gate image integration")) if detector is Detector.TCSPC else None
    return Stack(cube, axes, facts | {"period_ns": period, "dwell_s": dwell_s})


def _gates(group: h5py.Group, request: ReadRequest) -> np.ndarray:
    kinds: dict[str, dict[int, str]] = defaultdict(dict)
    for name in group:
        if match := re.fullmatch(r"(.*?)\s*(\d+)", name):
            kinds[match[1]][int(match[2])] = name
    if not kinds:
        raise request.error("has no gate images")
    pairs = {name: name.replace(_SECOND_GATE, _UNGATED) for name in kinds if _SECOND_GATE in name}
    derived = {
        name.replace(_SECOND_GATE, _FIRST_GATE): (whole, name) for name, whole in pairs.items() if whole in kinds
    }
    names = list(dict.fromkeys([*kinds, *derived]))
    if (
        len(meant := [name for name in names if request.options.get("dataset", "").upper() in name.upper().split()])
        == 1
    ):
        request.options = {**request.options, "dataset": meant[0]}
    if request.data:
        request.preferred = {"dataset": request.data.selected.get("dataset", ""), **request.preferred}
    kind = request.choose("dataset", names, lambda: min(kinds, key=lambda name: _UNGATED in name), "the first gated")
    if kind in kinds:
        return _images(group, kinds[kind], request)
    whole, gated = (_images(group, kinds[name], request) for name in derived[kind])
    request.notes.append(
        f"{kind} of {request.name} is {' less '.join(derived[kind])}. It lacks the binary frames in which both gates "
        "saw a photon, so it suits only dim light."
    )
    return whole - np.minimum(gated, whole)


def _images(group: h5py.Group, names: dict[int, str], request: ReadRequest) -> np.ndarray:
    numbers = sorted(names)
    even_step(np.array(numbers), "gate numbers", request)
    first = group[names[numbers[0]]]
    request.check_size((len(numbers), *first.shape), first.dtype)
    cube = np.empty((len(numbers), *first.shape), first.dtype)
    for image, number in zip(cube, numbers, strict=True):
        image[...] = group[names[number]][()].reshape(first.shape)
    return cube


def _parameters(node: Any) -> dict[str, float]:
    """A table or a group of numbers, by lower-case name without the unit."""
    if node is None:
        return {}
    names = node.dtype.names if isinstance(node, h5py.Dataset) else list(node)
    found = {}
    for name in names:
        value = np.asarray(node[name])
        while value.dtype.names:  # LabVIEW wraps a number in its unit
            value = value[value.dtype.names[0]]
        if value.size == 1 and value.dtype.kind in "iuf":
            found[name.lower().removesuffix(" (s)")] = float(value.item())
    return found
