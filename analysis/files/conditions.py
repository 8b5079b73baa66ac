"""The user's table that gives each file of a batch its condition, its time, or both."""

import csv
import io
import logging
import math
import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from flimfpga.common.errors import InputError

_FILE = ("file", "files", "filename", "image")
_CONDITION = ("condition", "conditions", "group", "treatment")
_SECONDS = {"times": 1, "timemin": 60, "timeh": 3600}  # by heading, without its punctuation
_MOST_BYTES = 2**22
_log = logging.getLogger(__name__)


class Assignment(NamedTuple):
    condition: str = ""
    time_s: float | None = None


class _Rule(NamedTuple):
    line: int
    pattern: str
    assignment: Assignment


def read_conditions(path: Path, files: Sequence[Path]) -> tuple[list[Assignment], list[str]]:
    """What the table says of each of `files`, and its conditions in its own order.

    A row names a file with or without its suffix and its folders, in any case, or several with wildcards.
    """
    rows = _rows(path)
    plain: dict[str, list[_Rule]] = {}
    for row in rows:
        plain.setdefault(row.pattern, []).append(row)
    wild = [row for row in rows if re.search(r"[*?]", row.pattern)]
    found, used = [], set[int]()
    for file in files:
        names = _names(file)
        # A row with the file's own name makes an exception to a wildcard.
        matches = [row for name in names for row in plain.get(name, ())]
        matches = matches or [row for row in wild if any(_matches(name, row.pattern) for name in names)]
        if not matches:
            raise InputError(f"{path} has no row for {file}; add one, or leave that file out of the batch")
        if other := next((row for row in matches if row.assignment != matches[0].assignment), None):
            raise InputError(
                f"lines {matches[0].line} and {other.line} of {path} both name {file}, and differ; keep one"
            )
        found.append(matches[0].assignment)
        used.update(row.line for row in matches)
    if spare := [str(row.line) for row in rows if row.line not in used]:
        _log.warning("These lines of %s name no file of the batch: %s.", path, ", ".join(spare))
    return found, list(dict.fromkeys(row.assignment.condition for row in rows if row.line in used))


def _folded(text: str) -> str:
    """Without the differences that a reader does not see, such as the way that macOS stores accents in file names."""
    return unicodedata.normalize("NFKC", text).casefold()


def _names(file: Path) -> set[str]:
    parts = [part.strip("/\\") for part in file.absolute().parts]
    ends = {_folded("/".join(parts[start:])) for start in range(len(parts))}
    return ends | {re.sub(r"(\.ome)?\.[^./]*$", "", end) for end in ends if not file.is_dir()}


def _matches(name: str, pattern: str) -> bool:
    """As in a shell, a wildcard stays within one folder's name."""
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern.replace("[", "[[]"))


def _rows(path: Path) -> list[_Rule]:
    separator, headings, lines = _table(path)
    file, condition, time = (
        next((name for name in headings if name in names), "") for names in (_FILE, _CONDITION, _SECONDS)
    )
    if not time and any(re.fullmatch(r"time\w*", name) for name in headings):
        raise InputError(f"{path} has times in no known unit; head their column time_s, time_min or time_h")
    rows, spellings = [], dict[str, str]()
    for number, cells in lines:
        row, where = dict(zip(headings, cells, strict=False)), f"line {number} of {path}"
        if any(cells[len(headings) :]):
            raise InputError(f"{where} has more cells than there are headings; put text with {separator!r} in quotes")
        if empty := [name for name in (file, condition, time) if name and not row.get(name)]:
            raise InputError(
                f"{where} has no {'time' if empty[0] == time else empty[0]}; fill it in, or delete the line"
            )
        name = " ".join(row[condition].split()) if condition else ""
        time_s = _number(row[time], separator, where) * _SECONDS[time] if time else None
        pattern = _folded(row[file]).replace("\\", "/").removeprefix("./").rstrip("/")
        rows.append(_Rule(number, pattern, Assignment(spellings.setdefault(_folded(name).rstrip("."), name), time_s)))
    return rows


def _table(path: Path) -> tuple[str, list[str], list[tuple[int, list[str]]]]:
    """The separator, the headings, and each later line that is not empty, with its number."""
    if not path.is_file():
        raise InputError(f"{path}, the table of conditions, does not exist")
    if (size := path.stat().st_size) > _MOST_BYTES:
        raise InputError(f"{path} has {size:,} bytes, above the limit of {_MOST_BYTES:,}; is it a table of conditions?")
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
            for place, (_, cells) in enumerate(lines):
                headings = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
                if {*headings} & {*_FILE} and any(name in _CONDITION or name.startswith("time") for name in headings):
                    return separator, headings, [line for line in lines[place + 1 :] if line[1] != cells]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not a table in UTF-8 text; save it as 'CSV UTF-8'") from error
    raise InputError(f"{path} has no line of headings; it needs the columns file and condition, or file and time_s")


def _number(text: str, separator: str, where: str) -> float:
    if re.fullmatch(rf"-?[1-9]\d{{0,2}}[,{'.' * (separator == ';')}]\d{{3}}", text):
        raise InputError(
            f"{where} has the time {text}, which may be in thousands; write it with no separator of thousands"
        )
    try:
        number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{where} has the time {text!r}; give a plain number, in the unit of its heading")
    return number
