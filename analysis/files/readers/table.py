"""The table of numbers in a text file, whatever surrounds it and however its cells and decimals are written."""

import csv
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from flimfpga.analysis.files.readers.request import ReadRequest
from flimfpga.analysis.files.readers.timing import is_even

MAX_TEXT_BYTES = 2**24
MAX_LINES = 300_000
FEWEST_ROWS = 8

_GROUPED = r"[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+"
_SPELLING = r"[-+]?(?:(?:" + _GROUPED + r"|\d+)(?:[{1}]\d*)?|[{1}]\d+)(?:[eE][-+]?\d+)?"
_WITH_DECIMAL = {
    ".": re.compile(_SPELLING.format(",'’ ", "."), re.ASCII),
    ",": re.compile(_SPELLING.format(".'’ ", ","), re.ASCII),
}
_NO_VALUE = re.compile(r"[-+]?(nan|inf)|n/?a|null|none|#.+[!?]|#n/a|[-–—?.]", re.IGNORECASE)
_EMPTY_ROW = re.compile(r'(?!""$)[\s;,|"\x1a]*')  # a lone "" is how CSV writes an empty cell
_SPOILT = re.compile(r"(?:\D*[\s<>~≈])?[-+]?\d+([.,]\d+)?\s*\D{0,3}")  # a number with a word, a sign or a unit
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLED_LINES = 200
_STRAY_ROWS = 2


@dataclass(frozen=True)
class TextTable:
    """`values` is float (rows, columns), and `names` has each column's heading or an empty string."""

    values: np.ndarray
    names: list[str]


@dataclass(frozen=True)
class _Line:
    line: int
    cells: list[str]
    numeric: tuple[int, ...]


def read_tables(request: ReadRequest) -> tuple[list[TextTable], str]:
    """The file's tables, which are several only where they are equally long, and the text round them."""
    if (size := request.path.stat().st_size) > MAX_TEXT_BYTES:
        raise request.error(f"is {size >> 20} MiB of text, above the limit of {MAX_TEXT_BYTES >> 20}; save it as .npy")
    text = unicodedata.normalize("NFKC", request.path.read_text("utf-8-sig", "replace")).replace("−", "-")
    if "\0" in text:
        raise request.error("is not UTF-8 text: it is binary, or UTF-16; save it as plain text or as CSV UTF-8")
    if len(written := text.splitlines()) > MAX_LINES:
        raise request.error(f"has {len(written):,} lines, above the limit of {MAX_LINES:,}; save images as .npy")
    lines = [(number, line) for number, line in enumerate(written, 1) if not _EMPTY_ROW.fullmatch(line)]
    rows = _split(lines, _separator(lines, request))
    pattern = _commonest(rows)
    if not pattern:
        raise request.error("holds no table of numbers")
    runs = [list(run) for inside, run in groupby(range(len(rows)), lambda n: rows[n].numeric == pattern) if inside]
    longest = max(map(len, runs))
    blocks = [run for run in runs if len(run) == longest]
    for run in runs:
        _check_ends(rows, run, len(run) == longest, request)
    tables = [_table(rows, block, request) for block in blocks]
    inside = {n for block in blocks for n in block}
    return tables, "\n".join(line for n, (_, line) in enumerate(lines) if n not in inside)


def is_axis(values: np.ndarray) -> bool:
    """Whether a column runs as times do and no decay does: nearly always up, or in even steps in any order."""
    return len(values) > 1 and bool((np.diff(values) > 0).mean() > 0.9 or is_even(np.sort(values)))


def _split(lines: list[tuple[int, str]], separator: str) -> list[_Line]:
    rows = []
    for number, line in lines:
        if separator == " ":
            line = line.strip().replace("\t", " ")
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
        numeric = tuple(n for n, cell in enumerate(cells) if any(map(re.fullmatch, _WITH_DECIMAL.values(), [cell] * 2)))
        rows.append(_Line(number, cells, () if cells[0].startswith("#") else numeric))
    return rows


def _commonest(rows: list[_Line]) -> tuple[int, ...]:
    """The columns that hold most of the numbers."""
    counts = Counter(row.numeric for row in rows)
    return max(counts, key=lambda columns: counts[columns] * len(columns), default=())


def _separator(lines: list[tuple[int, str]], request: ReadRequest) -> str:
    """The one that leaves the most lines with the same numbers and the least text between them."""
    sample = lines[:: max(1, len(lines) // _SAMPLED_LINES)]

    def score(separator: str) -> float:
        rows = _split(sample, separator)
        pattern = _commonest(rows)
        return sum(len(pattern) / sum(map(bool, row.cells)) for row in rows if row.numeric == pattern)

    scores = {separator: score(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if len(_commonest(_split(sample, best))) == 1:
        for other in (",", " "):  # "12,5" and "1 250" are one number each, or two
            rows = _split(lines, other)
            pairs = [row for row in rows if row.numeric == (0, 1)]
            if len(pairs) < len(lines) / 2:
                continue
            first = [row.cells[0].replace(",", ".") for row in pairs]
            named = any(len(row.cells) == 2 and not row.numeric for row in rows[: rows.index(pairs[0])][-1:])
            if is_axis(np.array(first, dtype=float)) or (named and other == ","):
                return other
            whole = any(row.numeric == (0,) for row in rows[rows.index(pairs[0]) :])
            decimals = any(re.match(r"0\d|\d+[eE]", row.cells[1]) for row in pairs)
            if not whole and not decimals and len({len(row.cells[1]) for row in pairs}) > 1:
                raise request.error(
                    f"line {pairs[0].line}: {other.join(pairs[0].cells)!r} may be one number or two; "
                    "put a row of headings above the columns, or use a decimal point"
                )
    return best


def _check_ends(rows: list[_Line], run: list[int], is_block: bool, request: ReadRequest) -> None:
    """A row that cannot be read must not cut the decay short or shift it."""
    inner = rows[run[0]]
    for n in (run[0] - 1, run[-1] + 1):
        if 0 <= n < len(rows) and (_is_broken(rows[n], inner, n < run[0]) or (not is_block and len(run) > _STRAY_ROWS)):
            raise request.error(
                f"line {rows[n].line}: {' '.join(rows[n].cells).strip()[:60]!r} breaks the table, whose rows have "
                f"{len(inner.numeric)} number{'s' * (len(inner.numeric) > 1)}; correct or remove that line"
            )


def _is_broken(row: _Line, inner: _Line, above: bool) -> bool:
    """Whether a row next to the table is one of its own with a bad cell, and not a heading or a footer."""
    first = inner.numeric[0]
    if len(row.cells) != len(inner.cells):
        return not above and first in row.numeric
    numbered = ["", *map(str, range(len(row.cells) - 1))]
    if above and (set(row.cells) == {"-"} or (row.cells == numbered and row.numeric and inner.cells[0] == "0")):
        return False  # a row of units, or the headings that pandas writes
    if first in row.numeric or any(_NO_VALUE.fullmatch(row.cells[column]) for column in inner.numeric):
        return True
    spoilt = _SPOILT.fullmatch(row.cells[first])
    if len(inner.numeric) > 1:
        return bool(row.numeric and (spoilt or not row.cells[first]))
    decimals = re.sub(r"[-+]?\d+", "", inner.cells[first], count=1)
    return not any(row.cells) or bool(spoilt and spoilt[1] and len(spoilt[1]) == len(decimals))


def _table(rows: list[_Line], block: list[int], request: ReadRequest) -> TextTable:
    body, columns = [rows[n] for n in block], rows[block[0]].numeric
    if len(body) < FEWEST_ROWS <= len(columns):  # the curves run along the rows
        values = [_numbers([row.cells[column] for column in columns], request) for row in body]
        return TextTable(np.column_stack(values), [row.cells[0] if columns[0] else "" for row in body])
    values = [_numbers([row.cells[column] for row in body], request) for column in columns]
    return TextTable(np.column_stack(values), _headings(rows[max(0, block[0] - 2) : block[0]], body[0]))


def _headings(above: list[_Line], first: _Line) -> list[str]:
    """The names of the numeric columns, from a row of headings and perhaps a row of units below it."""
    names, widths = [""] * len(first.numeric), range(first.numeric[-1] + 1, len(first.cells) + 1)
    for row in reversed(above):
        cells = row.cells
        if len(cells) not in widths:  # with spaces as separators, a unit belongs to the name before it
            cells = re.split(r"[\t;,|]\s*|\s+(?![(\[/]|[pnμu]?s\b)", " ".join(cells).strip("# "))
        if row.numeric or len(cells) not in widths:
            break
        names = [f"{cells[n].lstrip('# ')} {name}".strip() for n, name in zip(first.numeric, names, strict=True)]
        if not all(re.fullmatch(r"\W*([pnμu]?s|counts?|cnts|a\.?u\.?)?\W*", name) for name in names):
            break
    return names


def _numbers(cells: list[str], request: ReadRequest) -> np.ndarray:
    """One curve, with the decimal mark that suits all of it."""
    marks = [mark for mark, spelling in _WITH_DECIMAL.items() if all(map(spelling.fullmatch, cells))]
    if not marks:
        point, comma = (next(c for c in cells if not _WITH_DECIMAL[mark].fullmatch(c)) for mark in ",.")
        raise request.error(f"writes both {point} and {comma} in one column; use one decimal mark")
    mark, marked = marks[0], [cell for cell in cells if "." in cell or "," in cell]
    if len(marks) == 2 and marked:
        # Every mark has three digits after it. Beside whole numbers that are all smaller, it groups thousands.
        written = "." if "." in marked[0] else ","
        mark = written if len(marked) == len(cells) else ".,".replace(written, "")
        if mark != written:
            request.notes.append(f"{marked[0]} in {request.name} was read as {marked[0].replace(written, '')}.")
    grouping = re.compile(rf"[^-+\deE{mark}]")
    return np.array([grouping.sub("", cell).replace(",", ".") for cell in cells], dtype=float)
