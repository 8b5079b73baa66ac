"""Compares the conditions of a batch. The samples are files, each the mean of its cells, and never pixels.

Cells of one file share a dish, a focus and a calibration, so they are not independent of each other either. They serve
as the samples only for a condition that has a single file, and the row then says so.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

_CONFIDENCE = 0.95


class CellGroup(NamedTuple):
    """The cells of one condition at one time: for each file, the value of each of its cells."""

    files: list[np.ndarray]

    @property
    def means(self) -> np.ndarray:
        return np.array([cells.mean() for cells in self.files])

    @property
    def cells(self) -> np.ndarray:
        return np.concatenate(self.files)

    @property
    def samples(self) -> np.ndarray:
        return self.means if len(self.files) > 1 else self.cells

    @property
    def sd(self) -> float:
        return float(self.samples.std(ddof=1)) if len(self.samples) > 1 else math.nan

    @property
    def sem(self) -> float:
        return self.sd / math.sqrt(len(self.samples))


@dataclass(frozen=True, kw_only=True)
class ConditionContrast:
    """One condition at one time, and how it differs from the first condition then. What is undefined is NaN.

    Attributes:
        mean: Of the files' means. `sd` and `sem` are over the files, or over the cells of a single file.
        samples: What Welch's t-test counted: "files" or "cells".
        lower: The 95 % confidence interval of `difference` runs from this to `upper`.
        p_holm: `p` with Holm's correction for all the tests of this quantity.
    """

    quantity: str
    time_s: float | None
    condition: str
    files: int
    cells: int
    mean: float
    sd: float
    sem: float
    against: str | None = None
    samples: str | None = None
    difference: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    p: float = math.nan
    p_holm: float = math.nan


def grouped(rows: Iterable[Mapping[str, Any]], quantity: str, *keys: str) -> dict[tuple[Any, ...], CellGroup]:
    """The regions' values of `quantity` for each combination of `keys`. A cell's frames count once, as their mean."""
    values: dict[tuple[Any, ...], dict[str, dict[int, list[float]]]] = {}
    for row in rows:
        if row.get(quantity) is not None:
            files = values.setdefault(tuple(row.get(key) for key in keys), {})
            files.setdefault(row["file"], {}).setdefault(row["label"], []).append(row[quantity])
    return {
        key: CellGroup([np.array([sum(frames) / len(frames) for frames in cells.values()]) for cells in files.values()])
        for key, files in values.items()
    }


def contrasts(rows: Sequence[Mapping[str, Any]], quantity: str, conditions: Sequence[str]) -> list[ConditionContrast]:
    """Each of `conditions` against the first, at each time. `rows` have `file`, `label`, `condition` and `start_s`."""
    groups, found = grouped(rows, quantity, "start_s", "condition"), []
    for time_s, condition in sorted(groups, key=lambda key: (key[0] or 0, conditions.index(key[1]))):
        group, control = groups[time_s, condition], groups.get((time_s, conditions[0]))
        test = {} if control is None or control is group else {"against": conditions[0]} | _welch(group, control)
        counts = {"files": len(group.files), "cells": len(group.cells)}
        columns: dict[str, Any] = counts | {"mean": float(group.means.mean()), "sd": group.sd, "sem": group.sem} | test
        found.append(ConditionContrast(quantity=quantity, time_s=time_s, condition=condition, **columns))
    tested = sorted((row.p, place) for place, row in enumerate(found) if math.isfinite(row.p))
    corrected = 0.0
    for rank, (p, place) in enumerate(tested):
        corrected = min(1.0, max(corrected, p * (len(tested) - rank)))
        found[place] = replace(found[place], p_holm=corrected)
    return found


def _welch(group: CellGroup, control: CellGroup) -> dict[str, Any]:
    from scipy import special  # slow to load, and a single file never needs it

    difference = float(group.means.mean() - control.means.mean())
    if not (error := math.hypot(group.sem, control.sem)) > 0:
        return {"difference": difference}
    freedom = error**4 / sum(each.sem**4 / (len(each.samples) - 1) for each in (group, control))
    reach = error * float(special.stdtrit(freedom, (1 + _CONFIDENCE) / 2))
    return {
        "samples": "files" if min(len(group.files), len(control.files)) > 1 else "cells",
        "difference": difference,
        "lower": difference - reach,
        "upper": difference + reach,
        "p": float(2 * special.stdtr(freedom, -abs(difference) / error)),
    }
