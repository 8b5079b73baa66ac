"""What a batch leaves beside its files' folders: their status, their regions, and one report on them all."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from flimfpga.analysis.files import outputs
from flimfpga.analysis.files.ownership import own_files
from flimfpga.analysis.files.tables import write_csv
from flimfpga.analysis.pictures.maps import main_quantities, map_panels
from flimfpga.analysis.results.maps import Maps, save
from flimfpga.analysis.statistics.conditions import ConditionContrast, contrasts
from flimfpga.analysis.statistics.regions import headline_quantities
from flimfpga.common.errors import FlimError
from flimfpga.common.files import new_files

TABLES = ("batch.csv", "regions.csv")
REPORT = ("batch.svg", "conditions.csv", "report.html")
_COMPARED = (
    "tau_amp_ns",
    "tau_int_ns",
    "fret_efficiency",
    "interacting_fraction",
    "fraction_1",
    "fraction_2",
    "fraction_3",
)
_CONTRAST_COLUMNS = {
    "quantity": "Quantity",
    "time_s": "Time (s)",
    "condition": "Condition",
    "files": "Files",
    "cells": "Cells",
    "mean": "Mean",
    "sem": "Standard error",
    "difference": "Difference",
    "lower": "95 % from",
    "upper": "to",
    "samples": "Samples",
    "p_holm": "p",
}
_THUMBNAIL_SIDE, _MOST_THUMBNAILS = 256, 96
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileOutcome:
    """What became of one file. `summary` is its summary.json, and `error` is one line."""

    path: Path
    folder: Path
    status: Literal["fitted", "kept", "failed", "waiting"] = "waiting"
    summary: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    error: str = ""
    condition: str = ""
    time_s: float | None = None


def _regions(outcomes: Sequence[FileOutcome]) -> list[dict[str, Any]]:
    """Every file's regions. `start_s` is when the file began, and `time_s` when the frame did."""
    rows = []
    for job in outcomes:
        for region in job.summary.get("regions", ()):
            when = {} if job.time_s is None else {"time_s": job.time_s + region.get("time_s", 0)}
            rows.append(
                {"file": job.folder.name, "condition": job.condition, "start_s": job.time_s} | when | region | when
            )
    return rows


def _statuses(outcomes: Sequence[FileOutcome]) -> list[dict[str, Any]]:
    return [
        {"file": str(job.path), "folder": job.folder.name, "status": job.status, "error": job.error}
        | {key: job.summary.get(key) for key in ("pixels", "pixels_with_value")}
        | {"version": outputs.VERSION, "condition": job.condition, "time_s": job.time_s}
        for job in outcomes
    ]


def write_tables(output: Path, outcomes: Sequence[FileOutcome]) -> None:
    """Write `TABLES`, and remove a report that no longer goes with them."""
    unused = {"start_s", *["condition"] * (not any(job.condition for job in outcomes))}
    regions = [{key: value for key, value in row.items() if key not in unused} for row in _regions(outcomes)]
    for path in own_files(output / name for name in REPORT):
        path.unlink()
    with new_files(output) as scratch:
        write_csv(scratch / "batch.csv", _statuses(outcomes))
        write_csv(scratch / "regions.csv", regions, ["file"])


def common_style(outcomes: Sequence[FileOutcome], given: Mapping[str, Any]) -> dict[str, Any]:
    """The user's style of pictures, with colour ranges that hold every file's own."""
    ranges: dict[str, list[float]] = {}
    for job in outcomes:
        for name, (low, high) in job.summary.get("ranges", {}).items():
            lowest, highest = ranges.get(name, (low, high))
            ranges[name] = [min(low, lowest), max(high, highest)]
    return {"ranges": ranges, **given}


def with_pictures(job: FileOutcome, style: dict[str, Any]) -> FileOutcome:
    """Draw a file's pictures, unless they are there in this style."""
    drawn = all((job.folder / name).exists() for name in outputs.PICTURES)
    if not job.summary or (drawn and job.summary.get("pictures") == style):
        return job
    try:
        maps = Maps.load(job.folder)
        summary = save(dataclasses.replace(maps, summary=maps.summary | {"pictures": style}), job.folder)
    except (FlimError, OSError) as error:
        _log.warning("The pictures in %s could not be drawn on the batch's colour scale: %s", job.folder, error)
        return job
    return dataclasses.replace(job, summary=summary)


def compare_conditions(outcomes: Sequence[FileOutcome], conditions: Sequence[str]) -> list[ConditionContrast]:
    """What conditions.csv holds, with the quantities that the batch is about first."""
    rows = _regions(outcomes)
    quantities = dict.fromkeys([*headline_quantities(rows), *_COMPARED])
    return [contrast for quantity in quantities for contrast in contrasts(rows, quantity, conditions)]


def write_report(
    output: Path, outcomes: Sequence[FileOutcome], conditions: Sequence[str], style: dict[str, Any]
) -> None:
    """Write `REPORT`. The first of `conditions` is the control."""
    from flimfpga.analysis.pictures.batch_plots import batch_figure
    from flimfpga.analysis.pictures.figures import render
    from flimfpga.analysis.pictures.pages import write_page
    from flimfpga.analysis.pictures.report import region_table

    rows, found = _regions(outcomes), list(map(vars, compare_conditions(outcomes, conditions)))
    quantities, fitted = headline_quantities(rows), [job for job in outcomes if job.summary]
    figure, panels = render(batch_figure(rows, quantities, conditions), "svg"), {}
    for job in [job for job in fitted if job.summary["shape"]][:_MOST_THUMBNAILS]:
        maps = Maps.load(job.folder).with_style(style)
        (panels[job.folder.name],) = map_panels(maps, main_quantities(maps)[:1], side=_THUMBNAIL_SIDE).values()
    with new_files(output) as scratch:
        (scratch / "batch.svg").write_bytes(figure)
        write_csv(scratch / "conditions.csv", found, ConditionContrast.__dataclass_fields__)
        write_page(
            scratch / "report.html",
            "batch.html",
            title=f"Batch of {len(outcomes)} files",
            files=_statuses(outcomes),
            fitted=len(fitted),
            common=fitted[0].summary if fitted else {},
            cells=len({(row["file"], row["label"]) for row in rows}),
            differing=differing_settings(outcomes),
            figure=figure,
            compared=len(conditions) > 1,
            contrasts=region_table([row for row in found if row["quantity"] in quantities], _CONTRAST_COLUMNS, set()),
            panels=panels,
        )


def differing_settings(outcomes: Sequence[FileOutcome]) -> dict[str, list[Any]]:
    """Each setting that the files themselves decide, such as their timing, and that is not the same for all."""
    values: dict[str, list[Any]] = {}
    for job in filter(lambda job: job.summary, outcomes):
        method = "maximum likelihood" if str(job.summary.get("route")).startswith("maximum") else "network"
        for name, value in (job.summary.get("settings", {}) | {"how their pixels were fitted": method}).items():
            value = float(f"{value:.3g}") if isinstance(value, float) else value  # A laser's period wanders a little.
            if value not in values.setdefault(name, []):
                values[name].append(value)
    return {name: seen for name, seen in values.items() if len(seen) > 1}
