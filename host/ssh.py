"""The KV260, through ssh and the agent that `flimfpga build` put beside its overlay.

One thread makes the calls in turn. So the caller can give up on a silent board, Ctrl-C cannot cut a message in two, and
a camera's next frame travels while the caller works on the last.
"""

import contextlib
import shlex
import subprocess
import tempfile
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, cast

import numpy as np

from flimfpga.common.errors import ToolError
from flimfpga.firmware.boards import agent
from flimfpga.firmware.boards.agent import Call, ReplyStatus
from flimfpga.firmware.interface.registers import REGISTERS
from flimfpga.host.transport import BoardError, LinkError, Transport

SILENCE_S = 60.0  # Importing PYNQ and loading an overlay take many seconds.
SSH = "ssh"
PROFILE = "/etc/profile.d/pynq_venv.sh"  # Kria-PYNQ's. It enters PYNQ's Python and loads its device tree.
LOCK = "/run/flimfpga.lock"
_LEAVING_S = 3.0
# Nothing may prompt, as a reconnection comes in mid-run. Nothing is forwarded, whatever ~/.ssh/config says.
_OPTIONS = ("-T", "-a", "-x", "-oBatchMode=yes", "-oConnectTimeout=10", "-oClearAllForwardings=yes")


def ssh_command(destination: str, port: int | None, folder: str) -> list[str]:
    """Starts the agent in `folder`, as root, which PYNQ needs."""
    script = f'. {shlex.quote(PROFILE)} >&2 </dev/null; exec python3 "$@"'
    remote = ["sudo", "-n", "bash", "-c", script, "bash", "--", f"{folder}/{agent.FILE}", LOCK]
    return [SSH, *_OPTIONS, *([f"-p{port}"] if port else []), "--", destination, shlex.join(remote)]


class _Connection:
    """One run of the agent. It is in a session of its own, so Ctrl-C leaves it there to stop the board."""

    def __init__(self, name: str, command: list[str]) -> None:
        self._name, self._said, self.greeted = name, tempfile.TemporaryFile(), False  # noqa: SIM115
        try:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._said, start_new_session=True
            )
        except OSError as error:
            self._said.close()
            raise ToolError(f"{name} needs the program {command[0]} ({error.strerror}); install OpenSSH") from error
        self._requests, self._replies = cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)
        self.worker = ThreadPoolExecutor(1)

    def exchange(self, call: Call, first: int, second: int, payload: bytes | memoryview) -> bytearray:
        if not self.greeted:
            self._greet()
        with contextlib.suppress(OSError):  # The agent has gone, which the read reports.
            self._requests.writelines([agent.REQUEST.pack(call, first, second, len(payload)), payload])
            self._requests.flush()
        outcome, length = agent.REPLY.unpack(self._read(agent.REPLY.size))
        answer = self._read(length)
        if outcome != ReplyStatus.DONE:
            error = LinkError if outcome == ReplyStatus.FAULT else BoardError
            raise error(f"{self._name}: {answer.decode(errors='replace')}")
        return answer

    def _greet(self) -> None:
        """A login script may print before the agent does."""
        line = next((line for line in self._replies if agent.GREETING in line), None)
        if line is None:
            raise self._ending()
        if not line.endswith(agent.GREETING + agent.VERSION):
            raise BoardError(f"{self._name} has another version's {agent.FILE}; copy that of this `flimfpga build`")
        self.greeted = True

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        if self._replies.readinto(data) < size:  # type: ignore[attr-defined]
            raise self._ending()
        return data

    def _ending(self) -> BoardError:
        status = self.process.wait()
        if status == agent.TAKEN_OVER:
            return BoardError(f"another program has taken over {self._name}; a board serves one at a time")
        self._said.seek(0)
        last = self._said.read().decode(errors="replace").strip().rpartition("\n")[2][:300] or f"status {status}"
        if self.greeted:
            return LinkError(f"the connection to {self._name} has ended ({last})")
        return LinkError(
            f"{self._name} did not start the agent ({last}); it needs a login by key (ssh-copy-id), sudo with no "
            f"password, Kria-PYNQ, and {agent.FILE} from `flimfpga build` in that folder"
        )

    def close(self) -> None:
        """The end of its input tells the agent to stop the board and leave."""
        self.worker.submit(self._requests.close)
        try:
            self.process.wait(_LEAVING_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.worker.submit(self._replies.close)
        self.worker.submit(self._said.close)
        self.worker.shutdown(wait=False)


class SshTransport(Transport):
    """`command` starts the agent: see `ssh_command`. A reset starts it again if the connection has broken."""

    def __init__(self, name: str, command: list[str], *, silence_s: float = SILENCE_S) -> None:
        self.name, self._command, self._silence_s = name, command, silence_s
        self._connection: _Connection | None = None
        self._posted: deque[Future[bytearray]] = deque()
        self._next_frame: Future[bytearray] | None = None
        self._from_camera = True

    def reset(self) -> None:
        if self._connection is not None and self._connection.process.poll() not in (None, agent.TAKEN_OVER):
            self.close()
        self._connection = self._connection or _Connection(self.name, self._command)
        self._posted.clear()
        self._next_frame, self._from_camera = None, True
        self._call(Call.RESET, REGISTERS["run"].address, REGISTERS["memory_busy"].address)

    def read(self, address: int, count: int) -> np.ndarray:
        return np.frombuffer(self._call(Call.READ, address, count), "<u4")

    def write(self, address: int, words: np.ndarray) -> None:
        self._call(Call.WRITE, address, payload=words.astype("<u4").tobytes())

    def send(self, frame: np.ndarray) -> None:
        self._post(Call.SEND, payload=frame.data.cast("B"))
        self._from_camera = False

    def receive(self, size: int) -> bytearray | None:
        frame, self._next_frame = self._wait(self._next_frame or self._post(Call.RECEIVE, size)), None
        if frame and self._from_camera:
            self._next_frame = self._post(Call.RECEIVE, size)
        return frame or None

    def reserve(self, size: int) -> int:
        return int.from_bytes(self._call(Call.RESERVE, size), "little")

    def read_memory(self, address: int, size: int) -> np.ndarray:
        return np.frombuffer(self._call(Call.READ_MEMORY, address, size), "<u2")

    def write_memory(self, address: int, words: np.ndarray) -> None:
        self._call(Call.WRITE_MEMORY, address, payload=words.tobytes())

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _call(self, call: Call, first: int = 0, second: int = 0, payload: bytes = b"") -> bytearray:
        return self._wait(self._post(call, first, second, payload))

    def _post(self, call: Call, first: int = 0, second: int = 0, payload: bytes | memoryview = b"") -> Future:
        if self._connection is None:
            raise LinkError(f"the connection to {self.name} has ended")
        self._posted.append(self._connection.worker.submit(self._connection.exchange, call, first, second, payload))
        return self._posted[-1]

    def _wait(self, answer: Future[bytearray]) -> bytearray:
        """Also raises what any earlier call has."""
        try:
            while self._posted:
                self._posted.popleft().result(self._silence_s)
        except TimeoutError:
            self.close()
            raise LinkError(
                f"{self.name} did not answer for {self._silence_s:g} s; check its power, cable and address"
            ) from None
        return answer.result()
