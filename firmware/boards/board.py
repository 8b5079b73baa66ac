"""What `flimfpga build` needs from a board."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flimfpga.firmware.interface.design import Design, Input
from flimfpga.fixed.model import Model
from flimfpga.hls.project import HlsDesign

CORE_CLOCK = "core"


@dataclass(frozen=True)
class Target:
    """What to build. `network` is None for the RTL core. The core's clock is constrained to `clock_mhz`."""

    model: Model
    design: Design
    network: HlsDesign | None
    clock_mhz: float


@dataclass(frozen=True)
class Step:
    """One run of an outside program in the project's folder. Paths are relative to it, so that it can be moved.

    Attributes:
        name: One word. The program's output goes to logs/NAME.log.
        command: The program, from the PATH or beside this Python, then its arguments.
        leaves: Files that it must write. They are removed first, so an old one never passes for new.
        alternatives: Commands that do the same, for other versions of the tool. The first one installed runs.
        needs: Files that the user must supply first, each with where it comes from.
        users: Folders that are the user's. No file in them is replaced, and the step runs again when one changes.
    """

    name: str
    command: tuple[str, ...]
    leaves: tuple[str, ...]
    alternatives: tuple[tuple[str, ...], ...] = ()
    needs: Mapping[str, str] = field(default_factory=dict)
    users: tuple[str, ...] = ()


@dataclass(frozen=True)
class Clock:
    """A clock's constraint, the fastest that its worst path allows, and whether every check on it passed."""

    target_mhz: float
    achieved_mhz: float
    met: bool


@dataclass(frozen=True)
class Report:
    """What the tools found.

    Attributes:
        basis: Where the figures come from, such as "routed by nextpnr" or "Vivado synthesis estimate".
        resources: How many of each are used, and how many the part has.
        clocks: By name. The core's is `CORE_CLOCK`.
    """

    basis: str
    resources: Mapping[str, tuple[float, float]]
    clocks: Mapping[str, Clock]


@dataclass(frozen=True)
class Link:
    """What a board takes from its host and gives it. `duplex` if both can go on at once."""

    basis: str
    bytes_in_a_second: float
    bytes_out_a_second: float
    duplex: bool


@dataclass(frozen=True, kw_only=True)
class BoardSupport:
    """A board's module defines one of these as `BOARD`.

    Attributes:
        part: The FPGA, as its tools name it.
        cores: Those that it can build, of "rtl" and "hls".
        design: The default design. `--lanes`, `--input` and `--core hls` replace fields of it.
        lanes: In place of the design's, for inputs that leave less room.
        clock_mhz: The core's default clock.
        dsps: Multiplier blocks in the part.
        memory_bytes_a_second: The peak of its external memory. With 0 it has none, and so takes no sensor.
        tools: What to install, for the message shown where a step's program is missing.
        write: Fills an empty folder with the project, and returns its steps. It may refuse a target with `InputError`.
        read_report: Reads the folder after the last step. Missed timing is for the caller to refuse.
        products: The files that a user takes away.
        use: The commands that put them to work.
    """

    name: str
    part: str
    cores: tuple[str, ...]
    design: Design
    lanes: Mapping[Input, int] = field(default_factory=dict)
    clock_mhz: float
    dsps: int
    memory_bytes_a_second: float
    link: Link
    tools: str
    write: Callable[[Target, Path], Sequence[Step]]
    read_report: Callable[[Path], Report]
    products: tuple[str, ...]
    use: tuple[str, ...] = ()
