"""A board's registers: naming its design, loading a setup, starting and stopping."""

import time

import numpy as np

from flimfpga.common.errors import InputError
from flimfpga.firmware.interface.design import Design
from flimfpga.firmware.interface.registers import REGISTERS, WORD_BYTES, RegisterKind
from flimfpga.firmware.interface.setup import Setup
from flimfpga.host.transport import LinkError, Transport

STALL_S = 10.0
_COUNTERS = [name for name, register in REGISTERS.items() if register.kind is RegisterKind.COUNTER]


class Control:
    """Each call is tried once. Recovering from a fault is left to the `Driver`."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._running = transport, False

    def read(self, register: str) -> int:
        return int(self._transport.read(REGISTERS[register].address, 1)[0])

    def counters(self) -> dict[str, int]:
        values = self._transport.read(REGISTERS[_COUNTERS[0]].address, len(_COUNTERS))
        return dict(zip(_COUNTERS, values.tolist(), strict=True))

    def identify(self, design_id: int | None) -> Design:
        """Reset the board and read its design, which must have the ID if one is given."""
        self._transport.reset()
        design = Design.read(lambda address: int(self._transport.read(address, 1)[0]))
        if design_id not in (None, design.id):
            raise InputError(
                f"{self._transport.name} has design ID {design.id:#010x}, not {design_id:#010x}; load that bitstream"
            )
        return design

    def start(self, setup: Setup) -> None:
        """Load a board that is stopped and whose memory is idle, and run it."""
        if setup.memory is not None and setup.record.carried_beats:
            self._transport.write_memory(setup.memory.headers, setup.header_words)
        writes = setup.writes[setup.writes[:, 0].argsort()]
        for burst in np.split(writes, np.flatnonzero(np.diff(writes[:, 0]) != WORD_BYTES) + 1):
            self._transport.write(int(burst[0, 0]), burst[:, 1])
        self._run(True)

    def stop(self) -> None:
        """Let the memory port finish: a reset in the middle of a burst can hang the bus that it shares."""
        if self._running:
            self._run(False)
            self.wait_for_memory()

    def wait_for_memory(self) -> None:
        deadline = time.monotonic() + STALL_S
        while self.read("memory_busy"):
            if time.monotonic() > deadline:
                raise LinkError(f"the memory of {self._transport.name} has not answered for {STALL_S:g} s")

    def _run(self, running: bool) -> None:
        self._running = running
        self._transport.write(REGISTERS["run"].address, np.array([running], np.uint32))
