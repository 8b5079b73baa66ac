"""One reading of one file: what the user asked for, the limits, and the record of each choice."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from flimfpga.analysis.files.measurement import Measurement
from flimfpga.common.errors import InputError

MAX_PIXELS = 2**27
MAX_DECODED_BYTES = 2**34
SUM, ALL = "sum", "all"

Role = Literal["data", "irf", "background", "roi"]

_NAMED_FOR = {
    "irf": re.compile(r"irf|prompt|instr|scatter", re.IGNORECASE),
    "background": re.compile(r"dark|backg|(?<![a-z])bg(?![a-z])", re.IGNORECASE),
    "roi": re.compile(r"mask|label|(?<![a-z])roi", re.IGNORECASE),
    "derived": re.compile(r"resid|(?<![a-z])fit(ted)?(?![a-z])|truth", re.IGNORECASE),
}
_LISTED = 12


@dataclass(frozen=True)
class Stack:
    """What a format's reader returns.

    Attributes:
        axes: A letter for each axis: H (time within the decay), Y, X, C (channel), T (frame), Z, or Q (not known).
            None for a bare array, whose time axis is last unless the user says otherwise.
        facts: Fields of `Measurement`. `dwell_s` is that of one frame and plane, and `delays_ns` are on the
            instrument's clock, in the order of the gates, whether even or not.
    """

    array: np.ndarray
    axes: str | None
    facts: dict[str, Any]


@dataclass
class ReadRequest:
    """A file to read, and what for.

    Attributes:
        options: The user's choices by option, such as {"channel": "1"}.
        preferred: The choices made for another file of the same experiment, to repeat where this one allows.
        data: The measurement that this IRF or background goes with.
    """

    path: Path
    role: Role = "data"
    options: Mapping[str, str] = field(default_factory=dict)
    preferred: Mapping[str, str] = field(default_factory=dict)
    data: Measurement | None = None
    selected: dict[str, str] = field(default_factory=dict)
    available: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.absolute().name

    @property
    def is_data_file(self) -> bool:
        """Whether `data` came from this same file."""
        return bool(self.data and self.data.path and self.data.path.exists() and self.data.path.samefile(self.path))

    def own(self, option: str) -> str | None:
        """What the data took, if they came from this file."""
        return self.data.selected.get(option) if self.data and self.is_data_file else None

    def flag(self, option: str) -> str:
        return f"--{option}" if self.role == "data" else f"--{self.role}-{option}"

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path} {problem}")

    def choose(
        self, option: str, names: Sequence[str], default: Callable[[], str], why: str, also: Sequence[str] = ()
    ) -> str:
        """One of `names` or of the keywords `also`: the user's, the preferred, or `default()`, which is `why`."""
        if option in self.selected:
            return self.selected[option]
        listed = ", ".join(names if len(names) <= _LISTED else [*names[: _LISTED - 1], "…", names[-1]])
        known = {name.lower(): name for name in (*also, *names)}
        if not any(name.isdigit() for name in names):
            known |= {str(index): name for index, name in enumerate(names)}
        if (given := self.options.get(option)) is not None:
            if given.lower().lstrip("/") not in known:
                raise self.error(
                    f"has no {option} {given}; choose {self.flag(option)} from {', '.join([listed, *also])}"
                )
            choice = known[given.lower().lstrip("/")]
        elif len(names) == 1:
            choice = names[0]
        else:
            if (choice := self.preferred.get(option, "")) in (*names, *also):
                why = "as for the first data file" if self.role == "data" else "as for the data"
            else:
                choice = default()
            taken = {SUM: "summed", ALL: "kept apart"}.get(choice, f"{choice} taken, {why}")
            self.notes.append(f"{self.name} has {option} {listed}: {taken}; change that with {self.flag(option)}.")
        self.selected[option] = choice
        if len(names) > 1:
            self.available[option] = listed
        return choice

    def brightest(self, option: str, totals: Mapping[str, float], also: Sequence[str] = ()) -> str:
        """Choose among things with these counts. The default is the brightest that is not named for another role."""
        return self.choose(
            option, list(totals), lambda: max(self.suited(list(totals)), key=totals.__getitem__), "the brightest", also
        )

    def suited(self, names: Sequence[str]) -> list[str]:
        """The names that suggest this role, or else those that suggest no other, or else all."""
        own = [name for name in names if self.role in _NAMED_FOR and _NAMED_FOR[self.role].search(name)]
        plain = [name for name in names if not any(pattern.search(name) for pattern in _NAMED_FOR.values())]
        return own or plain or list(names)

    def check_size(self, shape: Sequence[int], dtype: Any) -> None:
        """Refuse, before decoding it, an array that is too large to hold."""
        size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
        if size > MAX_DECODED_BYTES:
            raise self.error(
                f"decodes to {size / 2**30:,.0f} GiB, above the limit of {MAX_DECODED_BYTES >> 30} GiB; "
                "split it, or save it as .npy, which is read in place"
            )
