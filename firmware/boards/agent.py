"""flimfpga's agent, which runs on the KV260 beside the overlay. `flimfpga acquire --device ssh://...` starts it.

It takes requests on its standard input and answers on its standard output, so it opens no port. It needs only what
Kria-PYNQ installs (Python 3.10, NumPy 1.26 and pynq), and must import nothing else. However it ends, short of SIGKILL,
it first stops the shell, which would go on writing frames into memory that Linux has taken back.

PYNQ's `wait` spins without a limit, so it is called only on a channel that is already idle. A transfer cannot be
called off, so a reset loads the bitstream again.
"""

import contextlib
import os
import signal
import struct
import sys
import time
from collections import deque
from enum import IntEnum
from pathlib import Path
from typing import IO, Any

import numpy as np

FILE, BITSTREAM = "agent.py", "flimfpga.bit"
FOLDER = "flimfpga"  # Where they usually are, in the user's home.
SHELL, DMA = "flim", "dma"  # Instances in the block design.
GREETING, VERSION = b"flimfpga agent ", b"1\n"
REQUEST = struct.Struct("<IQQQ")  # The call, its two numbers, and the length of the bytes that follow.
REPLY = struct.Struct("<IQ")  # The outcome, and the length of the bytes that follow.
TAKEN_OVER = 75  # The exit status when another agent has asked for the board.
_RECEIVE_S, _REST_S, _STOP_S = 0.1, 1e-4, 2.0


class Call(IntEnum):
    """Each is the method of `PynqBoard` that has its name."""

    RESET = 0
    READ = 1
    WRITE = 2
    SEND = 3
    RECEIVE = 4
    RESERVE = 5
    READ_MEMORY = 6
    WRITE_MEMORY = 7


class ReplyStatus(IntEnum):
    """The bytes of a reply are the call's result, or else a message."""

    DONE = 0
    REFUSED = 1
    FAULT = 2  # A reset may cure it.


class AgentError(Exception):
    def __init__(self, message: str, outcome: ReplyStatus = ReplyStatus.REFUSED) -> None:
        super().__init__(message)
        self.outcome = outcome


class _Channel:
    """One direction of the DMA, with a buffer that grows as needed."""

    def __init__(self, allocate: Any, channel: Any, limit: int) -> None:
        self._allocate, self._channel, self._limit = allocate, channel, limit
        self._buffer: Any = None
        self.busy = False

    def start(self, size: int, content: bytes = b"") -> None:
        if size > self._limit:
            raise AgentError(f"a frame of {size} bytes is over the DMA's limit of {self._limit}; use a smaller one")
        if self._buffer is None or len(self._buffer) < size:
            self._buffer = self._allocate(size)
        self._buffer[: len(content)] = np.frombuffer(content, np.uint8)
        self._channel.transfer(self._buffer, nbytes=size)
        self.busy = True

    def finish(self) -> np.ndarray | None:
        """What the transfer moved, if it has just ended."""
        if self._channel.error:
            raise AgentError("the DMA has stopped on an error", ReplyStatus.FAULT)
        if not (self.busy and self._channel.idle):
            return None
        self._channel.wait()
        self.busy = False
        return self._buffer[: self._channel.transferred]


class PynqBoard:
    """The overlay: registers by MMIO, and both streams by simple DMA. Each call takes two numbers and some bytes."""

    def __init__(self, pynq: Any, bitstream: Path) -> None:
        self._pynq, self._bitstream = pynq, bitstream
        self._mmio: Any = None
        self._memory: Any = None

    def reset(self, run: int, memory_busy: int, _: bytes) -> None:
        """It is told the addresses of the two registers that `stop` needs."""
        self.stop()
        for file in self._bitstream, self._bitstream.with_suffix(".hwh"):
            if not file.is_file():
                raise AgentError(f"{file} is missing; copy both the .bit and the .hwh that `flimfpga build` made")
        try:
            overlay = self._pynq.Overlay(str(self._bitstream))
        except RuntimeError as error:
            raise AgentError(f"PYNQ could not load {self._bitstream}: {error}") from error
        if absent := [name for name in (SHELL, DMA) if name not in overlay.ip_dict]:
            raise AgentError(f"{self._bitstream} has no {absent[0]!r}; use one from `flimfpga build --board kv260`")
        self._run, self._memory_busy = run, memory_busy
        self._mmio, dma = getattr(overlay, SHELL).mmio, getattr(overlay, DMA)
        self._pixels = _Channel(self._allocate, dma.sendchannel, dma.buffer_max_size)
        self._results = _Channel(self._allocate, dma.recvchannel, dma.buffer_max_size)
        self._frames: deque[bytes] = deque()
        self._from_camera = True

    def stop(self) -> None:
        mmio, self._mmio, deadline = self._mmio, None, time.monotonic() + _STOP_S
        if mmio is not None:
            mmio.write(self._run, 0)
            while mmio.read(self._memory_busy) and time.monotonic() < deadline:
                time.sleep(_REST_S)

    def read(self, address: int, count: int, _: bytes) -> bytes:
        return np.array([self._mmio.read(address + 4 * index) for index in range(count)], "<u4").tobytes()

    def write(self, address: int, _: int, words: bytes) -> None:
        self._mmio.write(address, words)

    def send(self, _: int, __: int, frame: bytes) -> None:
        self._frames.append(frame)
        self._from_camera = False

    def receive(self, size: int, _: int, __: bytes) -> bytes | None:
        if not self._results.busy:
            self._results.start(size)
        deadline = time.monotonic() + _RECEIVE_S
        while time.monotonic() < deadline:
            self._pixels.finish()
            if self._frames and not self._pixels.busy:
                self._pixels.start(len(self._frames[0]), self._frames.popleft())
            if (data := self._results.finish()) is not None:
                frame = data.tobytes()
                if self._from_camera:  # The next has the same size, and can arrive while this one travels.
                    self._results.start(size)
                return frame
            time.sleep(_REST_S)
        return None

    def reserve(self, size: int, _: int, __: bytes) -> bytes:
        self._memory = None  # PYNQ frees a buffer with its last reference.
        self._memory = self._allocate(size)
        return int(self._memory.physical_address).to_bytes(8, "little")

    def read_memory(self, address: int, size: int, _: bytes) -> bytes:
        self._memory.invalidate()
        return self._memory[address - self._memory.physical_address :][:size].tobytes()

    def write_memory(self, address: int, _: int, words: bytes) -> None:
        self._memory[address - self._memory.physical_address :][: len(words)] = np.frombuffer(words, np.uint8)
        self._memory.flush()

    def _allocate(self, size: int) -> Any:
        try:
            return self._pynq.allocate((size,), np.uint8)
        except (RuntimeError, MemoryError) as error:
            raise AgentError(
                f"PYNQ has no {-(-size >> 20)} MiB of contiguous memory; raise cma= in the kernel's arguments"
            ) from error


def serve(board: PynqBoard, requests: IO[bytes], replies: IO[bytes]) -> None:
    """Answer each whole request, until the input ends."""
    replies.write(GREETING + VERSION)
    replies.flush()
    while len(header := requests.read(REQUEST.size)) == REQUEST.size:
        call, first, second, length = REQUEST.unpack(header)
        if len(payload := requests.read(length)) < length:
            return
        try:
            outcome, answer = ReplyStatus.DONE, getattr(board, Call(call).name.lower())(first, second, payload) or b""
        except AgentError as error:
            outcome, answer = error.outcome, str(error).encode()
        replies.writelines([REPLY.pack(outcome, len(answer)), answer])
        replies.flush()


def _take_over(lock: IO[str]) -> None:
    """Have an earlier agent stop the shell and leave: after a broken connection it may wait for hours."""
    import fcntl

    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.seek(0)
        with contextlib.suppress(ValueError, ProcessLookupError):
            os.kill(int(lock.read()), signal.SIGUSR1)
        fcntl.flock(lock, fcntl.LOCK_EX)
    lock.truncate(0)
    print(os.getpid(), file=lock, flush=True)


def main(lock_file: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What PYNQ and its drivers print must not land among the replies.
    endings = {signal.SIGUSR1: TAKEN_OVER, signal.SIGHUP: 1, signal.SIGTERM: 1, signal.SIGINT: 1}
    for number in endings:
        signal.signal(number, lambda number, _: sys.exit(endings[signal.Signals(number)]))
    import pynq

    with Path(lock_file).open("a+") as lock:
        _take_over(lock)
        board = PynqBoard(pynq, Path(__file__).absolute().with_name(BITSTREAM))
        try:
            serve(board, sys.stdin.buffer, replies)
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, endings)
            board.stop()


if __name__ == "__main__":
    main(sys.argv[1])
