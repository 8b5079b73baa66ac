"""The driver: sets a board up, and gets results out of it that are whole and its own, or none.

Every load begins with a reset and draws a new label, which the board repeats in each result frame under a checksum. So
a frame from before a restart, or from half a configuration, cannot pass. After any fault the driver resets the board,
loads it again and carries on, until that has failed `ATTEMPTS` times with no frame in between.
"""

import contextlib
import dataclasses
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from flimfpga.common.errors import InputError
from flimfpga.firmware.interface.frames import FrameError, ResultFrame, frame_bytes, unpack_frame
from flimfpga.firmware.interface.inputs.gates import Camera
from flimfpga.firmware.interface.inputs.memory import Sensor
from flimfpga.firmware.interface.inputs.photons import Scanner
from flimfpga.firmware.interface.pooling import obstacle
from flimfpga.firmware.interface.setup import Setup, configure, configure_capture
from flimfpga.fixed import reference
from flimfpga.fixed.front_end import FrontEnd
from flimfpga.fixed.model import Model
from flimfpga.fixed.pixels import Pixels, Results, expect_shape, expect_within
from flimfpga.host.control import STALL_S, Control
from flimfpga.host.pooling import pool_then
from flimfpga.host.self_test import awkward_cases, expect_same
from flimfpga.host.transport import BoardError, LinkError, Transport
from flimfpga.physics.simulator import WORD_MAX

ATTEMPTS = 4
CAMERA_TIMEOUT_S = 300.0
_CHUNK_PIXELS = 16_384  # The host's pixels go in frames of about this many, so that a fault costs little.
_CHUNKS_IN_FLIGHT = 2
_CHUNK_WORDS = 1 << 20  # of a tagger's records, which every link can take at once
_MALFORMED_LIMIT = 4
_log = logging.getLogger(__name__)
T = TypeVar("T")


class CancelledError(BoardError):
    """What a call that is waiting for the board raises after `Driver.cancel`."""


class _MalformedError(Exception):
    """The board has dropped the frame that the host is waiting for."""


@dataclass(frozen=True, eq=False)
class _Job:
    """All that it takes to load the board again."""

    setup: Callable[[int, int], Setup]  # from the memory's address and the label
    camera: Sensor | None
    pixels: Pixels | None = None  # with no words
    front_end: FrontEnd | None = None
    host_pools: bool = False


class Driver:
    """One board. It owns `transport`, and closes it.

    Args:
        design_id: Refuse any other design. Without it, any design that this version can build is accepted.
        camera_timeout_s: How long a camera may go without a whole frame.

    Attributes:
        lost: Camera frames that began and were not delivered, up to the latest one that was.
        recoveries: Times that the board was reset after a fault.
    """

    def __init__(
        self, transport: Transport, *, design_id: int | None = None, camera_timeout_s: float = CAMERA_TIMEOUT_S
    ) -> None:
        self.transport, self.camera_timeout_s = transport, camera_timeout_s
        self.lost = self.recoveries = self._label = self._next = self._seen = 0
        self._control, self._cancelled = Control(transport), threading.Event()
        self._job: _Job | None = None
        self._setup: Setup | None = None
        try:
            self.design = self._control.identify(design_id)
        except BaseException:
            transport.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the board, so that it leaves its memory alone, and let go of it."""
        try:
            self._stop()
        except BoardError as error:
            _log.debug("could not stop the board: %s", error)
        finally:
            self.transport.close()

    def cancel(self) -> None:
        """From any thread or a signal handler: end the wait that is in progress, and refuse any later one."""
        self._cancelled.set()

    def counters(self) -> dict[str, int]:
        """The board's counters, which count from its latest load."""
        return self._control.counters()

    def load(
        self,
        model: Model,
        front_end: FrontEnd,
        dark: np.ndarray,
        context: np.ndarray,
        camera: Sensor | None = None,
        *,
        host_pools: bool | None = None,
        **others: Any,
    ) -> None:
        """Start the board, for `frames` if there is a camera or a scanner, and else for `process`.

        Args:
            dark: As in `Pixels`, like `context` and the `others`: `tags`, `shape` and `context_by_tag`.
            host_pools: By default, the host pools its own pixels if the link is slow or the board cannot. The results
                are the same.
        """
        pixels = Pixels(np.empty((0, len(front_end.windows)), np.uint16), dark, context, **others)
        if host_pools is None:
            own_contexts = len(context) > 1 and not pixels.context_by_tag
            unable = obstacle(self.design, model.windows, pixels.shape, own_contexts=own_contexts) is not None
            host_pools = camera is None and (unable or self.transport.is_slow)
        choices: dict[str, Any] = pixels.description | {"camera": camera, "host_pools": host_pools}

        def setup(address: int, label: int) -> Setup:
            return configure(self.design, model, front_end, address=address, label=label, **choices)

        self._job, self.lost = _Job(setup, camera, pixels, front_end, host_pools), 0
        self._persist(lambda: None, fresh=True)

    def process(self, words: np.ndarray) -> Results:
        """The results for uint16 (pixels, bins). What a fault interrupts is sent again, so none is ever missing."""
        job = self._job
        if job is None or job.pixels is None or job.front_end is None or job.camera is not None:
            raise InputError("the board is not loaded for the host's pixels; call load without a camera first")
        expect_shape("words", words, (len(words),), job.pixels.words.shape[1:])
        expect_within("words", words, 0, WORD_MAX)
        pixels = dataclasses.replace(job.pixels, words=words)
        by_pixel = pixels.dark, pixels.tags, pixels.context[: 1 if pixels.context_by_tag else None]
        if any(len(rows) not in (1, len(words)) for rows in by_pixel):
            raise InputError(f"{len(words)} pixels do not match the dark levels and contexts that were loaded")
        if job.front_end.pooling is None:
            return self._in_chunks(pixels)
        if job.host_pools:
            return pool_then(self._in_chunks, job.front_end, pixels)
        return self._exchange([pixels[rows] for rows in pixels.frames()])

    def _in_chunks(self, pixels: Pixels) -> Results:
        size = _CHUNK_PIXELS - _CHUNK_PIXELS % self.design.lanes
        return self._exchange([pixels[start : start + size] for start in range(0, len(pixels), size)])

    def _exchange(self, chunks: list[Pixels]) -> Results:
        parts = [Results.empty(0)]
        sent, label = 0, self._label

        def step() -> Results:
            nonlocal sent, label
            done = len(parts) - 1
            if label != self._label:
                sent, label = done, self._label
            for chunk in chunks[sent : done + _CHUNKS_IN_FLIGHT]:
                self.transport.send(self._loaded.record.pack(chunk))
                sent += 1
            return self._receive(len(chunks[done])).results

        for _ in chunks:
            parts.append(self._persist(step))
        return Results.join(parts)

    def run(self, model: Model, front_end: FrontEnd, pixels: Pixels) -> Results:
        """`load`, then `process`: the board as an engine."""
        self.load(model, front_end, **pixels.description)
        return self.process(pixels.words)

    def self_test(self, model: Model) -> None:
        """Refuse a board that differs from the reference in any bit, on awkward pixels in every lane and both pages."""
        for front_end, pixels in awkward_cases(self.design, model):
            self.load(model, front_end, host_pools=False, **pixels.description)
            expect_same(self.transport.name, self.process(pixels.words), reference.run(model, front_end, pixels))

    def capture(self, camera: Camera) -> np.ndarray:
        """The camera's next whole frame, raw, as uint16 (gates, pixels). The board needs a `load` afterwards."""

        def step() -> np.ndarray:
            memory, deadline = self._loaded.memory, time.monotonic() + self.camera_timeout_s
            assert memory is not None
            while not self._control.read("frames_stored"):
                self._check_camera(self._check(), camera, deadline)
                self.transport.receive(frame_bytes(camera.pixels, camera.words))
            self._stop()
            return memory.unpack(self.transport.read_memory(memory.buffers[0], memory.buffer_bytes)).T

        self._job = _Job(lambda address, _: configure_capture(self.design, camera, address), camera)
        try:
            return self._persist(step, fresh=True)
        finally:
            self._job = None

    def frames(self) -> Iterator[ResultFrame]:
        """The camera's frames, without end. Their numbers count the lost ones too, and carry on after a recovery."""
        if self._job is None or self._job.camera is None:
            raise InputError("the board is not loaded for a camera; call load with one first")
        camera, label = self._job.camera, self._label
        first = begun = delivered = 0

        def step() -> ResultFrame:
            nonlocal first, begun, label
            if label != self._label:
                first, label = begun, self._label
            try:
                return self._receive(camera.pixels, camera)
            finally:
                begun = first + max(self._seen, self._next + 1)

        while True:
            frame = self._persist(step)
            self.lost, delivered = first + frame.number - delivered, delivered + 1
            yield dataclasses.replace(frame, number=first + frame.number)

    def scan(self, frames: Sequence[np.ndarray]) -> ResultFrame | None:
        """The result for the last of some frames of a tagger's records, or None if the board finds it malformed.

        The others are those before it in the running sum. They are sent only to a board that has just been loaded.
        """
        scanner = None if self._job is None else self._job.camera
        if not (isinstance(scanner, Scanner) and scanner.from_host):
            raise InputError("the board is not loaded for the host's records; call load with a scanner first")

        def one(records: np.ndarray) -> ResultFrame | None:
            before = self._check()
            words = scanner.stream_words(records, self.design.width)
            for start in range(0, len(words), _CHUNK_WORDS):
                self.transport.send(words[start : start + _CHUNK_WORDS])
            try:
                return self._receive(scanner.pixels, scanner, malformed=before["frames_malformed"])
            except _MalformedError:
                return None

        return self._persist(lambda: [one(records) for records in frames[-1 if self._next else 0 :]][-1])

    @property
    def _loaded(self) -> Setup:
        assert self._setup is not None
        return self._setup

    def _persist(self, step: Callable[[], T], *, fresh: bool = False) -> T:
        failures = 0
        while True:
            try:
                if fresh or self._setup is None:
                    self._start()
                return step()
            except (LinkError, FrameError) as error:
                self._setup, failures = None, failures + 1
                if failures == ATTEMPTS:
                    raise BoardError(f"{error} (gave up after {ATTEMPTS} attempts)") from error
                _log.warning("%s; loading it again", error)
                self.recoveries += 1
            except BaseException:  # Such as Ctrl-C: pixels may be left in flight.
                self._setup = None
                raise

    def _start(self) -> None:
        job = self._job
        assert job is not None
        self._label, self._next, self._seen = secrets.randbits(32), 0, 0
        setup = job.setup(0, self._label)
        with contextlib.suppress(LinkError):
            self._stop()
        self._control.identify(self.design.id)
        self._control.wait_for_memory()
        if setup.memory is not None and (address := self.transport.reserve(setup.memory.end)):
            setup = job.setup(address, self._label)
        self._control.start(setup)
        self._setup = setup

    def _stop(self) -> None:
        self._setup = None
        self._control.stop()

    def _check(self) -> dict[str, int]:
        if self._cancelled.is_set():
            raise CancelledError("the acquisition was stopped")
        counters = self.counters()
        if not self._control.read("run"):
            raise LinkError(f"{self.transport.name} has restarted")
        self._seen = counters["frames_seen"]
        return counters

    def _check_camera(self, counters: dict[str, int], camera: Sensor, deadline: float) -> None:
        if counters["frames_malformed"] >= max(_MALFORMED_LIMIT, counters["frames_seen"] - 1) and not self._next:
            raise BoardError(camera.mismatch)
        if time.monotonic() > deadline:
            raise BoardError(
                f"{self.transport.name} had no whole frame in {self.camera_timeout_s:g} s "
                f"({counters['frames_seen']} begun, {counters['frames_overrun']} overrun, "
                f"{counters['frames_malformed']} malformed); start the camera, or raise --timeout"
            )

    def _receive(self, pixels: int, camera: Sensor | None = None, *, malformed: int | None = None) -> ResultFrame:
        since, progress, words = time.monotonic(), None, self._loaded.sensor_words
        while True:
            counters = self._check()
            if (data := self.transport.receive(frame_bytes(pixels, words))) is not None:
                break
            if malformed is not None and counters["frames_malformed"] > malformed:
                raise _MalformedError
            if counters["pixels_out"] != progress:
                since, progress = time.monotonic(), counters["pixels_out"]
            elif camera:
                self._check_camera(counters, camera, since + self.camera_timeout_s)
            elif time.monotonic() - since > STALL_S:
                raise LinkError(f"{self.transport.name} has sent no pixel for {STALL_S:g} s")
        frame = unpack_frame(data, words)
        in_order = frame.number >= self._next if camera else frame.number == self._next
        if frame.label != self._label or not in_order or len(frame.results) != pixels:
            raise FrameError(f"{self.transport.name} sent a frame that was not asked for")
        self._next = frame.number + 1
        return frame
