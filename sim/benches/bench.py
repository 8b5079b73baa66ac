"""The surroundings of the shell in a cocotb bench: a host, a sensor, a memory that stalls, and a watch on the buses."""

import dataclasses
import logging
import pkgutil
import random
from pathlib import Path
from typing import Any

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge, with_timeout
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam, AxiStreamBus, AxiStreamSink, AxiStreamSource

from flimfpga.firmware.interface.compiler import compile_model
from flimfpga.firmware.interface.frames import Fault, FrameError, ResultFrame, unpack_frame
from flimfpga.firmware.interface.inputs.memory import Sensor
from flimfpga.firmware.interface.registers import REGISTERS, WINDOWS, WORD_BYTES
from flimfpga.firmware.interface.setup import Setup, configure
from flimfpga.fixed import reference
from flimfpga.fixed.front_end import FrontEnd
from flimfpga.fixed.pixels import Pixels, Results
from flimfpga.sim.benches.job import Job

PERIOD_NS, SENSOR_PERIOD_NS = 10, 14
_ADDRESS = 0x8000_1000  # of the frame buffers
_LABEL = 0x1ABE1
_FIRST_WINDOW = min(window.address for window in WINDOWS.values())
# Pixels that bring their own contexts overwrite these.
_CONTEXTS = range(WINDOWS["contexts"].address, WINDOWS["contexts"].address + WORD_BYTES * WINDOWS["contexts"].entries)
_CYCLES_A_BEAT = 20  # generous, for time-outs
_POOLING_CYCLES = 10_000  # for the benches' rows, which are short
_SETTLING_CYCLES = 200

# The benches of one run share a simulation, and a reset leaves the memories alone: the program is loaded only once.
_in_windows: dict[int, int] = {}
# Each bench sets its own limits on results. This one, of 50 million cycles, is for a register port that hangs.
bench_test = cocotb.test(timeout_time=50_000_000 * PERIOD_NS, timeout_unit="ns")


def some(pixels: Pixels, count: int, start: int = 0) -> Pixels:
    """`count` pixels from `start` on, going round again if there are too few."""
    return pixels[np.arange(start, start + count) % len(pixels)]


def sharing(pixels: Pixels, *names: str) -> Pixels:
    return dataclasses.replace(pixels, **{name: getattr(pixels, name)[:1] for name in names})


class Bench:
    """Make one with `await Bench.start(dut)`.

    Every channel stalls at random while `stalling`, and from `block` to `release` for good.
    """

    def __init__(self, dut: Any) -> None:
        self.dut, self.job, self.random = dut, Job.load(Path()), random.Random(cocotb.RANDOM_SEED)
        self.stalling, self._blocked, self._stopping = True, set[str](), False
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.WARNING)
        clocking = (dut.aclk, dut.aresetn, False)
        self.host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), *clocking)
        self.source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), *clocking, byte_lanes=1)
        self.sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), *clocking, byte_lanes=1)
        # Each channel's model, and for the shell's outputs, the signals that must hold still while it is stalled.
        self._channels: dict[str, tuple[Any, tuple[str, ...]]] = {
            "s_axis_t": (self.source, ()),
            "m_axis_t": (self.sink, ("data", "last")),
            "s_axi_r": (self.host.read_if.r_channel, ("data",)),
        }
        if self.job.design.has_sensor:
            self.memory = AxiRam(AxiBus.from_prefix(dut, "m_axi"), *clocking, size=1 << 32)
            self._sensor_port("valid").value = 0
            self._sensor_clock = Clock(dut.sensor_clk, SENSOR_PERIOD_NS, "ns", impl="gpi")
            self._sensor_clock.start(start_high=False)
            self._channels |= {
                "m_axi_aw": (self.memory.write_if.aw_channel, ("addr", "len")),
                "m_axi_w": (self.memory.write_if.w_channel, ("data", "last")),
                "m_axi_b": (self.memory.write_if.b_channel, ()),
                "m_axi_ar": (self.memory.read_if.ar_channel, ("addr", "len")),
                "m_axi_r": (self.memory.read_if.r_channel, ()),
            }

    @classmethod
    async def start(cls, dut: Any) -> "Bench":
        dut.aresetn.value = 0
        bench = cls(dut)
        Clock(dut.aclk, PERIOD_NS, "ns", impl="gpi").start(start_high=False)
        if bench.job.hook:
            cocotb.start_soon(pkgutil.resolve_name(bench.job.hook)(dut, bench.job.model))
        await bench.reset()
        for prefix in bench._channels:
            cocotb.start_soon(bench._stall_and_watch(prefix))
        found = await bench.read("design_id")
        assert found == bench.job.design.id, f"the design ID is {found:#x}, not {bench.job.design.id:#x}"
        return bench

    async def reset(self) -> None:
        self.dut.aresetn.value = 0
        await ClockCycles(self.dut.aclk, 16)
        self.dut.aresetn.value = 1
        await ClockCycles(self.dut.aclk, 2)

    async def _stall_and_watch(self, prefix: str) -> None:
        """Stall a channel at random, and check that a beat on offer stays as it is until it is taken."""
        model, names = self._channels[prefix]
        valid, ready, *payload = (getattr(self.dut, prefix + name) for name in ("valid", "ready", *names))
        edge, offered = RisingEdge(self.dut.aclk), None
        while True:
            await edge
            now = [signal.value for signal in (valid, *payload)]
            excused = not self.dut.aresetn.value or (self._stopping and prefix == "m_axis_t")
            assert offered in (None, now) or excused, f"{prefix}valid or its payload changed before {prefix}ready"
            offered = now if names and now[0] and not ready.value else None
            model.pause = prefix in self._blocked or (self.stalling and now[0] and self.random.random() < 0.3)
            if not now[0] and not model.pause:
                await RisingEdge(valid)
            elif not names and not ready.value and not model.pause:
                await RisingEdge(ready)

    def block(self, prefix: str) -> None:
        self._blocked.add(prefix)
        self._channels[prefix][0].pause = True

    def release(self, prefix: str) -> None:
        self._blocked.remove(prefix)
        self._channels[prefix][0].pause = False

    async def read(self, register: str) -> int:
        return await self.host.read_dword(REGISTERS[register].address)

    async def write(self, register: str, value: int) -> None:
        await self.host.write_dword(REGISTERS[register].address, value)

    async def stop(self) -> None:
        self._stopping = True
        await self.write("run", 0)
        await ClockCycles(self.dut.aclk, 8)
        self._stopping = False
        self.sink.assert_reset()
        self.sink.clear()

    async def configure(self, front_end: FrontEnd, pixels: Pixels, camera: Sensor | None = None) -> Setup:
        """Stop, set the shell up for pixels like these, and start."""
        job = self.job
        await self.stop()
        self.front_end = front_end
        self.setup = configure(
            job.design, job.model, front_end, **pixels.description, camera=camera, address=_ADDRESS, label=_LABEL
        )
        writes = np.array([row for row in self.setup.writes.tolist() if _in_windows.get(row[0]) != row[1]], "<u4")
        _in_windows.update(row for row in writes.tolist() if row[0] >= _FIRST_WINDOW and row[0] not in _CONTEXTS)
        for run in np.split(writes, np.flatnonzero(np.diff(writes[:, 0]) != WORD_BYTES) + 1):
            await self.host.write(int(run[0, 0]), run[:, 1].tobytes())
        if memory := self.setup.memory:
            self.memory.write(memory.headers, self.setup.header_words.tobytes())
        await self.write("run", 1)
        await ClockCycles(self.dut.aclk, 16)
        return self.setup

    def send(self, pixels: Pixels, *, beats: int | None = None) -> None:
        """Queue a frame for the pixel stream, or only its first `beats`."""
        self.send_words(self.setup.record.pack(pixels).reshape(-1, self.job.design.width)[:beats])

    def send_words(self, words: np.ndarray) -> None:
        self.source.send_nowait([int.from_bytes(row, "little") for row in words.reshape(-1, self.job.design.width)])

    def _sensor_port(self, name: str) -> Any:
        return getattr(self.dut, f"s_{self.job.design.input}_t{name}")

    def clock_sensor(self, period_ns: int) -> None:
        self._sensor_clock.stop()
        self._sensor_clock = Clock(self.dut.sensor_clk, period_ns, "ns", impl="gpi")
        self._sensor_clock.start(start_high=False)

    async def expose(self, beats: dict[str, np.ndarray], *, idle: float = 0.6) -> None:
        """Play beats into the sensor's port, which has no ready, leaving a share `idle` of its cycles empty."""
        valid, edge = self._sensor_port("valid"), RisingEdge(self.dut.sensor_clk)
        await edge
        for beat in zip(*beats.values(), strict=True):
            for name, value in zip(beats, beat, strict=True):
                self._sensor_port(name).value = int.from_bytes(value.tobytes(), "little")
            valid.value = 1
            await edge
            valid.value = 0
            while self.random.random() < idle:
                await edge

    def patience(self, pixels: int) -> int:
        """Cycles after which a frame counts as hung."""
        design = self.job.design
        program = compile_model(self.job.model, design).cycles if design.core == "rtl" else 10_000
        beats = (pixels + 2 * design.width) * (self.setup.record.beats + self.job.model.windows)
        # Pooling clears its rows at a start, and pushes them out after a frame.
        rows = 0 if self.front_end.pooling is None else _POOLING_CYCLES
        return (pixels // design.lanes + 4) * program + beats * _CYCLES_A_BEAT + rows + 10_000

    async def receive(self, pixels: int) -> ResultFrame:
        words = await with_timeout(self.sink.recv(), self.patience(pixels) * PERIOD_NS, "ns")
        return unpack_frame(np.array(words.tdata, "<u4"), self.setup.sensor_words)

    async def expect(self, pixels: Pixels, number: int) -> Results:
        """The next frame, which must be the reference's for `pixels`."""
        frame = await self.receive(len(pixels))
        self.compare(frame, pixels, number)
        return frame.results

    async def expect_fault(self, pixels: int, fault: Fault) -> None:
        """The next frame must be disowned."""
        try:
            await self.receive(pixels)
        except FrameError as error:
            reason = str(error)
        else:
            reason = "a faulty frame passed for whole"
        assert str(fault.name) in reason, reason

    def compare(self, frame: ResultFrame, pixels: Pixels, number: int) -> None:
        wanted = reference.run(self.job.model, self.front_end, pixels)
        found = (frame.number, frame.label, len(frame.results))
        assert found == (number, _LABEL, len(pixels)), f"frame {number} came with number, label and size {found}"
        for name, values in vars(frame.results).items():
            for row in np.argwhere(values != getattr(wanted, name))[:1, 0]:
                raise AssertionError(f"pixel {row} has {name} {values[row]}, not {getattr(wanted, name)[row]}")
        if tally := frame.tally:
            assert np.array_equal(tally.sums, pixels.words.sum(0)), f"frame {number} has the wrong tally {tally.sums}"

    async def finish(self, **counters: int) -> None:
        """Check that nothing is left over, and what the counters say."""
        await ClockCycles(self.dut.aclk, _SETTLING_CYCLES)
        assert self.source.idle(), "the shell has not taken all of its input"
        assert self.sink.empty(), "the shell sent a frame too many"
        assert self.sink.idle(), "the shell is sending a frame too many"
        for name, wanted in {"memory_busy": 0, "frames_stored": 0, **counters}.items():
            found = await self.read(name)
            assert found == wanted, f"{name} reads {found}, not {wanted}"
