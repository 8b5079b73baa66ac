"""Any design with `aclk` and `aresetn`, compiled by Verilator and driven from NumPy arrays.

Ports named <prefix>valid, <prefix>ready and <prefix><anything> make a channel, which a queue feeds or drains at full
speed in C++. One without a ready is on `sensor_clk`. An AXI4 master named `m_axi` is answered from `memory`, with the
timing of `dram`. Other inputs stay at 0.
"""

import ctypes
import logging
import math
import re
import shutil
import subprocess
import sys
import weakref
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from flimfpga.common.errors import ToolError
from flimfpga.common.files import cached
from flimfpga.sim import dram
from flimfpga.sim.tools import INSTALL, VERILATOR_OPTIONS, digest, verilator_version

_log = logging.getLogger(__name__)
_MEMORY_PORT = "m_axi_"
_LIBRARY = "simulation.so"
_RATE_UNIT = 1 << 32
_CYCLES_A_CALL = 50_000  # Python sees Ctrl-C only between calls.
_OPTIONS = ["--cc", "--exe", "--prefix", "Vtop", *VERILATOR_OPTIONS, "-CFLAGS", "-fPIC", "-LDFLAGS", "-shared"]
if sys.platform == "linux":  # Conda's compiler has a newer C++ library than the one that Python has already loaded.
    _OPTIONS += ["-LDFLAGS", "-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL"]
_PARAMETERS = {
    "sim_open": ("pn", ctypes.c_void_p),
    "sim_close": ("p", None),
    "sim_reset": ("p", None),
    "sim_run": ("pnnn", ctypes.c_uint64),
    "sim_sensor_rate": ("pn", None),
    "sim_pace": ("pnn", None),
    "sim_pending": ("pn", ctypes.c_uint64),
    "sim_send": ("pnpn", None),
    "sim_receive": ("pnpn", None),
}


@dataclass(frozen=True)
class _Stream:
    index: int
    into_design: bool
    has_ready: bool
    payload: dict[str, np.dtype]

    @property
    def beat(self) -> np.dtype:
        return np.dtype(list(self.payload.items()))


def _storage(bits: int) -> np.dtype:
    """How Verilator keeps a port."""
    if bits > 64:
        return np.dtype(("<u4", -(-bits // 32)))
    return np.min_scalar_type((1 << bits) - 1)


def _ports(verilog: str, top: str) -> dict[str, tuple[bool, int]]:
    """Whether each port is an input, and its bits, from a module as Yosys writes it."""
    start = verilog.index(f"module {top}(")
    found = re.findall(
        r"^ *(input|output) (?:\[(\d+):0\] )?(\w+);", verilog[start : verilog.index("endmodule", start)], re.M
    )
    return {name: (way == "input", int(high or 0) + 1) for way, high, name in found}


def _channels(ports: dict[str, tuple[bool, int]]) -> dict[str, _Stream]:
    prefixes = [
        n.removesuffix("valid") for n in sorted(ports) if n.endswith("valid") and not n.startswith(_MEMORY_PORT)
    ]
    channels = {}
    for index, prefix in enumerate(prefixes):
        members = {name.removeprefix(prefix): port for name, port in ports.items() if name.startswith(prefix)}
        into_design, has_ready = members.pop("valid")[0], members.pop("ready", None) is not None
        payload = {name: _storage(bits) for name, (_, bits) in members.items()}
        channels[prefix] = _Stream(index, into_design, has_ready, payload)
    return channels


def _build(verilog: str, top: str, harness: str) -> Path:
    version = verilator_version()
    if version is None:
        raise ToolError(f"the simulated board needs Verilator; {INSTALL}")

    def build(folder: Path) -> None:
        _log.info("compiling %s with Verilator; this is done once", top)
        (folder / "design.v").write_text(verilog)
        (folder / "harness.cpp").write_text(harness)
        command = ["verilator", *_OPTIONS, "--top-module", top, "--Mdir", "objects", "-o", f"../{_LIBRARY}"]
        with (folder / "build.log").open("w") as log:
            done = subprocess.run([*command, "design.v", "harness.cpp"], cwd=folder, stdout=log, stderr=log)
        if done.returncode:
            raise ToolError(f"Verilator could not build {top} (it needs make and a C++ compiler); see {log.name}")
        shutil.rmtree(folder / "objects")

    return cached(f"verilator-{digest(verilog, top, harness, version, _OPTIONS)}", build) / _LIBRARY


class Simulator:
    """One running copy of module `top`. The first for a given text builds it; later ones start at once.

    Attributes:
        memory: The bytes behind `m_axi`, from address 0. An access beyond them is answered with an error.
        cycles: Cycles run so far.
    """

    def __init__(self, verilog: str, top: str, *, memory_bytes: int = 0) -> None:
        ports = _ports(verilog, top)
        self._channels = _channels(ports)
        templates = jinja2.Environment(loader=jinja2.PackageLoader("flimfpga.sim"), trim_blocks=True)
        harness = templates.get_template("harness.cpp.j2").render(
            channels=self._channels,
            dram=dram.CYCLES | dram.GEOMETRY if f"{_MEMORY_PORT}awvalid" in ports else None,
            has_sensor_clock="sensor_clk" in ports,
            rate_unit=_RATE_UNIT,
        )
        self._library = ctypes.CDLL(str(_build(verilog, top, harness)))
        for name, (parameters, result) in _PARAMETERS.items():
            function = getattr(self._library, name)
            function.argtypes = [ctypes.c_void_p if kind == "p" else ctypes.c_uint64 for kind in parameters]
            function.restype = result
        self._memory = np.zeros(memory_bytes, np.uint8)
        self.cycles = 0
        self._pointer = self._library.sim_open(self._memory.ctypes.data, memory_bytes)
        self._finalizer = weakref.finalize(self, self._library.sim_close, self._pointer)
        self.reset()

    @property
    def memory(self) -> np.ndarray:
        return self._memory

    @property
    def _handle(self) -> int:
        if not self._finalizer.alive:
            raise ToolError("the simulation has been closed")
        return self._pointer

    def close(self) -> None:
        self._finalizer()

    def reset(self) -> None:
        """Pulse `aresetn` and empty every queue. `memory` keeps its bytes."""
        self._library.sim_reset(self._handle)

    def send(self, prefix: str, **payload: np.ndarray | int) -> None:
        """Queue beats. An array has a number a beat, or a row a beat whose bytes are the port's. The rest are 0."""
        channel = self._channels[prefix]
        beats = np.zeros(max(len(np.atleast_1d(values)) for values in payload.values()), channel.beat)
        for name, values in payload.items():
            if np.ndim(values) == 2:
                values = np.ascontiguousarray(values).view(beats[name].dtype).reshape(beats[name].shape)
            beats[name] = values
        self._library.sim_send(self._handle, channel.index, beats.ctypes.data, len(beats))

    def pace(self, prefix: str, gap: int) -> None:
        """From now on, leave `gap` idle cycles after each beat of a channel, whichever way it runs."""
        self._library.sim_pace(self._handle, self._channels[prefix].index, gap)

    def clock_sensor(self, rate: float) -> None:
        """From now on, `sensor_clk` rises with this share of `aclk`'s edges. At first it does with all."""
        self._library.sim_sensor_rate(self._handle, math.ceil(min(rate, 1) * _RATE_UNIT))

    def pending(self, prefix: str) -> int:
        """Beats in a channel's queue: not yet taken by the design, or not yet received from it."""
        return self._library.sim_pending(self._handle, self._channels[prefix].index)

    def run(self, cycles: int, until: tuple[str, int] | None = None) -> None:
        """Run `cycles` cycles, or only `until` an output channel has so many beats pending."""
        watched, beats = (self._channels[until[0]].index, until[1]) if until else (0, 0)
        end = self.cycles + cycles
        while self.cycles < end and not (until and self.pending(until[0]) >= beats):
            self.cycles += self._library.sim_run(self._handle, min(end - self.cycles, _CYCLES_A_CALL), watched, beats)

    def receive(self, prefix: str, limit: int | None = None) -> np.ndarray:
        """Take an output channel's pending beats, as a structured array with a field for each port."""
        channel, pending = self._channels[prefix], self.pending(prefix)
        beats = np.empty(pending if limit is None else min(pending, limit), channel.beat)
        self._library.sim_receive(self._handle, channel.index, beats.ctypes.data, len(beats))
        return beats
