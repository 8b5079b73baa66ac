"""The figure of a batch: a point for each cell in each condition, and the course over time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flimfpga.analysis.pictures.colours import GRID, INK, SERIES
from flimfpga.analysis.pictures.figures import Sheet
from flimfpga.analysis.pictures.plots import Course, draw_courses, region_courses, short_heading, shortened
from flimfpga.analysis.statistics.conditions import CellGroup, grouped

Rows = Sequence[Mapping[str, Any]]
_MOST_NAMES = 24
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread any number of points evenly, with no random numbers.


def batch_figure(rows: Rows, quantities: Sequence[str], conditions: Sequence[str]) -> Figure:
    """A column for each quantity. Files with no times are compared, and files with times or frames have a course."""
    timed = any(row.get("start_s") is not None for row in rows)
    drawers = [_draw_cells] * (not timed) + [_draw_course] * (timed or any("frame" in row for row in rows))
    figure = Sheet(
        (5.3 * min(len(quantities), 2), 3.6 * len(drawers) * -(-len(quantities) // 2)), 100, layout="constrained"
    )
    places = figure.subplots(len(drawers) * -(-len(quantities) // 2), min(len(quantities), 2), squeeze=False)
    for draw, stack in zip(drawers, places.reshape(len(drawers), -1), strict=True):
        for axes, quantity in zip(stack, quantities, strict=False):
            draw(axes, rows, quantity, conditions)
            axes.set(ylabel=short_heading(quantity), axisbelow=True)
            axes.grid(axis="y", color=GRID)
            axes.spines[["top", "right"]].set_visible(False)
        for axes in stack[len(quantities) :]:
            axes.set_axis_off()
    return figure


def _draw_cells(axes: Axes, rows: Rows, quantity: str, conditions: Sequence[str]) -> None:
    """Small points are cells and large ones their file's mean, in its colour. The bar is the mean with its error."""
    named = any(conditions)
    groups = {name: group for (name,), group in grouped(rows, quantity, "condition" if named else "file").items()}
    names = [name for name in conditions if name in groups] if named else list(groups)
    cells, means = [], []
    for place, name in enumerate(names):
        files = groups[name].files
        for number, values in enumerate(files):
            middle, colour = place + 0.6 * ((number + 0.5) / len(files) - 0.5), SERIES[number % len(SERIES)]
            aside = ((np.arange(len(values)) * _GOLDEN + 0.5) % 1 - 0.5) * 0.5 / len(files)
            cells += [(middle + step, value, colour) for step, value in zip(aside, values, strict=True)]
            means.append((middle, values.mean(), colour))
    if names:
        for points, style in ((cells, {"s": 12, "alpha": 0.5, "lw": 0}), (means, {"s": 50, "edgecolors": INK})):
            x, y, colours = zip(*points, strict=True)
            axes.scatter(x, y, c=colours, **style)
    if named:
        centres, errors = (
            [groups[name].means.mean() for name in names],
            np.nan_to_num([groups[name].sem for name in names]),
        )
        axes.errorbar(range(len(names)), centres, errors, fmt="none", color=INK, capsize=5)
        axes.hlines(centres, np.arange(len(names)) - 0.35, np.arange(len(names)) + 0.35, INK, lw=1)
    step, slanted = len(names) // _MOST_NAMES + 1, sum(map(len, names)) > 40
    turn: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(range(0, len(names), step), [shortened(name) for name in names[::step]], **turn)
    axes.set_xlim(-0.6, max(len(names), 1) - 0.4)


def _draw_course(axes: Axes, rows: Rows, quantity: str, conditions: Sequence[str]) -> None:
    """Of each condition, with the standard error over its samples. One series of files shows each region instead."""
    seconds = all(row.get("time_s") is not None for row in rows)
    keys = "condition", "start_s", "frame"
    groups = grouped(rows, quantity, *keys)
    if len(conditions) == 1 and all(len(group.files) == 1 for group in groups.values()):
        courses = region_courses(sorted(rows, key=lambda row: row.get("time_s") or 0), quantity)
    else:
        clock = grouped(rows, "time_s" if seconds else "frame", *keys)
        courses = {}
        for name in conditions:
            if points := [
                (clock[key].means.mean(), group) for key, group in groups.items() if key[0] == name and key in clock
            ]:
                courses[name or "all files"] = _course(points)
    draw_courses(axes, courses, quantity, seconds=seconds)


def _course(points: list[tuple[float, CellGroup]]) -> Course:
    when, value, error = np.array(sorted((when, group.means.mean(), group.sem) for when, group in points)).T
    return when, value, error
