"""Decays and IRFs saved as text: which column is time, which is counts, and what the header says."""

import re
from typing import Any

import numpy as np

from flimfpga.analysis.files.readers.curves import choose_curve
from flimfpga.analysis.files.readers.request import SUM, ReadRequest, Stack
from flimfpga.analysis.files.readers.table import FEWEST_ROWS, TextTable, is_axis, read_tables
from flimfpga.analysis.files.readers.timing import NS_PER_UNIT, NUMBER, even_step, is_even, nanoseconds

_TIME_HEADING = re.compile(r"\W*(time|delay|gate|zeit|temps|t)(?![a-z])", re.IGNORECASE)
_GATES_HEADING = re.compile(r"\W*(delay|gate)", re.IGNORECASE)  # Only gates may be uneven; bins would differ in width.
_UNIT = re.compile(r"(?<![^\W_])(?:([fpnuµμm]?)s(?:ec)?|(pico|nano|micro)?seconds?)(?![^\W_])", re.IGNORECASE)
_PREFIXES = {"pico": "p", "nano": "n", "micro": "u"}
_LABELS = {
    "bin_ns": r"time calibration|(?:bin|channel)[ _]?(?:width|size)|time (?:per|/) ?(?:bin|channel)|resolution|bin",
    "period_ns": r"(?:rep(?:etition|\.)?|laser|sync|pulse)[ _]?(?:rate|frequency)|period",
    "gate_ns": r"gate[ _]?width",
}
_ANY_UNIT = r"[fpnuµμm]?s|[kmg]?hz"
_BETWEEN = r"[\s:=,;|\"]*"
_LONGEST_STEP_IN_SECONDS = 1e-6


def load(request: ReadRequest) -> Stack:
    tables, header = read_tables(request)
    totals = {str(index): table.values[:, -1].sum() for index, table in enumerate(tables)}
    table = tables[int(request.brightest("block", totals))]
    if len(table.values) < FEWEST_ROWS and not any(map(_GATES_HEADING.match, table.names)):
        raise request.error(f"has only {len(table.values)} rows of numbers; a decay needs at least {FEWEST_ROWS}")
    if not np.isfinite(table.values).all():
        raise request.error("has a number too large to hold")
    if request.role in ("background", "roi") and len(table.names) >= FEWEST_ROWS and not all(table.names):
        return Stack(table.values, "YX", {"format": "text"})
    facts = {"format": "text"} | _header_timing(header)
    axes = [column for column in range(len(table.names)) if _is_axis(table, column)]
    curves = [column for column in range(len(table.names)) if column not in axes]
    if not curves:
        raise request.error("has a column of times, but none of counts")
    values = table.values
    if axes:
        axis = max(axes, key=lambda column: bool(_scale(table.names[column])))
        values = values[np.argsort(values[:, axis], kind="stable")]
        facts |= _axis_timing(values[:, axis], table.names[axis], facts, request)
    names = [table.names[column] for column in curves]
    if not all(names) or len(set(names)) < len(names):
        names = [str(index) for index in range(len(curves))]
    counts = dict(zip(names, values[:, curves].T, strict=True))
    if request.role == "irf" and len(request.suited(names)) < len(names):
        request.preferred = {}  # a column that is named as the IRF beats the data's
    choice = choose_curve("channel", counts, request, [SUM])
    if request.role == "data" and choice not in request.suited([choice, ""]):
        request.notes.append(f"The column that was read from {request.name} is named {choice}; is it the decay?")
    return Stack(np.sum(list(counts.values()), 0) if choice == SUM else counts[choice].copy(), "H", facts)


def _is_axis(table: TextTable, column: int) -> bool:
    """Named as time, or in steps that no decay takes."""
    values = table.values[:, column]
    if len(values) < FEWEST_ROWS:  # So few counts may well fall in even steps.
        return bool(_TIME_HEADING.match(table.names[column]))
    if len(table.names) == 1:
        return is_even(values) or bool(_TIME_HEADING.match(table.names[0]) and is_axis(values))
    return is_axis(values) or bool(_TIME_HEADING.match(table.names[column]) and np.ptp(values))


def _scale(heading: str) -> float | None:
    if not (match := _UNIT.search(heading)):
        return None
    prefix = (match[1] or match[2] or "").lower()
    return NS_PER_UNIT[_PREFIXES.get(prefix, prefix) + "s"]


def _axis_timing(times: np.ndarray, heading: str, stated: dict[str, Any], request: ReadRequest) -> dict[str, Any]:
    if _GATES_HEADING.match(heading) and (unit := _scale(heading)) and not is_even(times):
        return {"delays_ns": times * unit}
    step = even_step(times, "times", request)
    scale = _scale(heading) or (1e9 if step < _LONGEST_STEP_IN_SECONDS else None)
    if scale and not (step == 1 and "bin_ns" in stated):  # channel numbers, whatever stands above them
        return {"bin_ns": step * scale, "start_ns": float(times[0]) * scale}
    if step != 1 and "bin_ns" not in stated:
        request.notes.append(f"The times in {request.name} step by {step:.6g} with no unit, so they were not used.")
    return {}


def _header_timing(header: str) -> dict[str, Any]:
    """Lines such as "Time calibration: 2.7E-02ns/ch", "Rep rate (MHz): 80", and PicoQuant's "#ns/bin"."""
    found = {}
    for name, label in _LABELS.items():
        for spelling in (
            rf"(?<![a-z])(?:{label}){_BETWEEN}(?P<value>{NUMBER})[ \t,;\"]*(?P<unit>{_ANY_UNIT})(?![a-z])",
            rf"(?<![a-z])(?:{label})[ _/(\[]+(?P<unit>{_ANY_UNIT})[)\]]?{_BETWEEN}(?P<value>{NUMBER})",
        ):
            if match := re.search(spelling, header, re.IGNORECASE):
                found[name] = nanoseconds(f"{match['value']} {match['unit']}")
    if match := re.search(rf"([pn]s) ?/ ?(?:bin|channel){_BETWEEN}({NUMBER})", header, re.IGNORECASE):
        found.setdefault("bin_ns", nanoseconds(f"{match[2]} {match[1]}"))
    return {name: value for name, value in found.items() if value}
