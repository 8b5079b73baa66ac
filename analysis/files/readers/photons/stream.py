"""A photon stream as its header describes it, and the time axis that its photons bear out."""

import math
from dataclasses import dataclass, field

import numpy as np

from flimfpga.analysis.files.readers.facts import is_possible
from flimfpga.analysis.files.readers.photons.records import RecordFields
from flimfpga.analysis.files.readers.request import ReadRequest

_MISSING_SHARE = 0.02  # PicoQuant's own software sometimes counts a last buffer that it did not write.
_SAME_PERIOD = 0.02
# A laser's period wanders and a card's bins are not exact, so a few photons come up to a few per cent after its end.
_LATE_PERIODS, _LATE_BINS, _LATE_SHARE = 1.03, 2, 0.005
_MOST_SPANS = 100  # Dark counts fill a true period, unless the card's range ends first.
_ROUNDING_BINS = 1e-3  # Bin widths are stored in single precision.


@dataclass(frozen=True)
class Marks:
    """Which bit of a marker record means what. 0 stands for a mark that the stream lacks."""

    start: int = 0
    stop: int = 0
    frame: int = 0
    pixel: int = 0

    @classmethod
    def numbered(cls, start: int, stop: int, frame: int) -> "Marks":
        """From PicoQuant's marker inputs, which count from 1."""
        return cls(*(1 << number - 1 if 1 <= number <= 12 else 0 for number in (start, stop, frame)))


@dataclass(frozen=True, kw_only=True)
class ScanHeader:
    """What a header says of the scanner. Sizes are 0 where it says nothing.

    Attributes:
        one_line: The same line was scanned again and again, and each sweep becomes a row.
        sine_percent: How much of a resonant mirror's swing a line takes.
        sweeps: For a piezo stage that marks only each turn, where the lines out and back lie, as shares of a cycle.
    """

    marks: Marks = field(default_factory=Marks)
    width: int = 0
    height: int = 0
    planes: int = 1
    one_line: bool = False
    two_way: bool = False
    sine_percent: float = 0
    sweeps: tuple[tuple[float, float], ...] = ()
    pixel_s: float | None = None
    pixel_um: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Stream:
    """Nothing here has been checked yet.

    Attributes:
        records: uint32, as in the file.
        tick_s: Of the clock that times the records.
        periods_ns: Each statement of the laser's period, the most trusted first.
        window_bins: For a card whose window does not follow the period, how many bins it has.
        scan: None for a measurement at one point.
    """

    format: str
    records: np.ndarray
    layout: RecordFields
    bin_ns: float | None
    tick_s: float | None
    periods_ns: tuple[float | None, ...]
    window_bins: int | None = None
    hardware: str = ""
    scan: ScanHeader | None = None


def records_from(offset: int, stated: int, request: ReadRequest) -> np.ndarray:
    """All that the file holds, whatever number its header states. LAS X states 0 or less for the largest files."""
    held = (request.path.stat().st_size - offset) // 4
    if held < (1 - _MISSING_SHARE) * stated or held < 0:
        raise request.error(f"ends before its {stated:,} records do; copy it again")
    if not held:
        raise request.error("holds no photons")
    records = np.asarray(np.memmap(request.path, "<u4", "r", offset, (held,)))
    if 0 < stated < held and not records[stated:].any():  # padding
        return records[:stated]
    if stated > 0 and stated != held:
        request.notes.append(f"{request.name} states {stated:,} records but holds {held:,}, which were all read.")
    return records


def time_axis(stream: Stream, decay: np.ndarray, request: ReadRequest) -> tuple[int, float | None]:
    """How many bins to keep, and the period. One that the photons overrun, or barely begin, is not the laser's."""
    stated = [period for period in stream.periods_ns if period and is_possible("period_ns", period)]
    used, bin_ns = len(np.trim_zeros(decay, "b")), stream.bin_ns
    if stream.window_bins or not (bin_ns and is_possible("bin_ns", bin_ns)):
        return stream.window_bins or used, next(iter(stated), None)

    def holds(period: float) -> bool:
        late = decay[math.ceil(_LATE_PERIODS * period / bin_ns) + _LATE_BINS :].sum()
        unused = 2 * used < len(decay) and period > _MOST_SPANS * used * bin_ns
        return bool(late <= _LATE_SHARE * decay.sum()) and not unused

    possible = list(filter(holds, stated))
    period = next((period for period in possible if period <= (1 + _SAME_PERIOD) * min(possible)), None)
    if period and period != stated[0] and 2 * used < min(period / bin_ns, len(decay)):
        period = None  # The header contradicts itself, and the photons do not settle it.
    if stated and period != stated[0]:
        outcome = f"its sync rate's {period:.5g} ns was taken" if period else "all of their bins were kept"
        request.notes.append(
            f"{request.name} states a period of {stated[0]:.5g} ns, but its photons span {used * bin_ns:.4g} ns, "
            f"so {outcome}; give the laser's with --period-ns."
        )
    return (max(1, min(int(period / bin_ns + _ROUNDING_BINS), len(decay))) if period else used), period
