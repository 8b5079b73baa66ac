"""An IRF for each pixel, sorted into classes. A class's sum has far less noise than any of its pixels."""

import heapq

import numpy as np

from flimfpga.calibration.baseline import baseline_bins
from flimfpga.calibration.cube import Cube, evenly, take
from flimfpga.calibration.irfs import MISSING, MOST_CLASSES
from flimfpga.common.compiled import FAST, kernel
from flimfpga.common.threads import in_parallel

_SAMPLE, _FEATURES = 4096, 6
_FEWEST_COUNTS = 300  # In a pixel's own IRF. Fewer place it no better than the fit of the shift does.
_SAME = 0.015  # IRFs whose running sums differ by this much at their steepest are the same: 2 ps for a pulse of 150.
_NOISE_MARGIN = 2.0  # A class is split only where it varies this many times more than its noise would make it.
_FAINTEST = 1e-3  # of the typical IRF's light; a pixel with less has none
_CHUNK = 2048


@kernel(**FAST)
def _descend(features: np.ndarray, planes: np.ndarray, children: np.ndarray, out: np.ndarray) -> None:
    """A node's children are other nodes, or −1 − a class. The last entry of its plane is the threshold."""
    for pixel in range(len(features)):
        node = 0
        while node >= 0:
            side = -planes[node, -1]
            for k in range(features.shape[1]):
                side += planes[node, k] * features[pixel, k]
            node = children[node, int(side > 0)]
        out[pixel] = -1 - node


@kernel(**FAST)
def add_rows(rows: np.ndarray, groups: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """Add each row, times its weight, to its group's row of `sums`."""
    for row in range(len(rows)):
        if weights[row]:
            group, weight = np.uint64(groups[row]), weights[row]
            for k in range(sums.shape[1]):
                sums[group, k] += weight * rows[row, k]


def _tree(features: np.ndarray, noise: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Halve the most varied class along its main direction, until each is one IRF and its noise."""
    planes, children = [np.zeros(features.shape[1] + 1)], [[-1, -1]]
    waiting: list[tuple] = []

    def offer(members: np.ndarray, parent: int, side: int) -> None:
        if len(members) > 3:
            centred = features[members] - features[members].mean(0)
            slack = _NOISE_MARGIN + 4 * np.sqrt(features.shape[1] / len(members))
            values, vectors = np.linalg.eigh(centred.T @ centred / len(members) - slack * noise)
            if values[-1] > least:
                heapq.heappush(waiting, (-values[-1], parent, side, members, vectors[:, -1]))

    offer(np.arange(len(features)), 0, 0)
    while waiting and len(planes) < MOST_CLASSES:
        _, parent, side, members, direction = heapq.heappop(waiting)
        along = features[members] @ direction
        middle = (along[along > along.mean()].mean() + along[along <= along.mean()].mean()) / 2
        children.append([children[parent][side], -1 - len(planes)])
        children[parent][side] = len(planes)
        planes.append(np.append(direction, middle))
        for half in 0, 1:
            offer(members[(along > middle) == half], len(planes) - 1, half)
    return np.array(planes, np.float32), np.array(children)


def sort_into_classes(cube: Cube) -> tuple[np.ndarray, np.ndarray]:
    """The sum of each class (classes, bins), baseline and all, and each pixel's class or `MISSING`."""

    def rows_of(index: slice | np.ndarray) -> np.ndarray:
        rows = cube.linear(take(cube.counts, index))
        return np.nan_to_num(rows, copy=False, posinf=0, neginf=0) if cube.counts.dtype.kind == "f" else rows

    some = rows_of(evenly(cube.pixels, _SAMPLE))
    quiet = baseline_bins(some.mean(0, dtype=float))
    level = quiet / max(quiet.sum(), 1)
    light = some @ (1 - cube.bins * level)
    typical, counted = np.quantile(light, 0.9), cube.counts.dtype.kind in "iu"
    if typical <= (_FEWEST_COUNTS if counted else 0):
        summed = sum(
            rows_of(slice(at, min(at + _CHUNK, cube.pixels))).sum(0, float) for at in range(0, cube.pixels, _CHUNK)
        )
        return np.reshape(summed, (1, -1)), np.zeros(1, np.int16)

    # A decay is the IRF's running sum at heart, so that is where IRFs are compared.
    faintest = max(_FAINTEST * typical, counted * 5 * np.sqrt(abs(some.mean(0)) @ (1 - cube.bins * level) ** 2))
    lit = light > min(faintest, typical / 2)
    running = np.cumsum(some[lit] - (some[lit] @ level)[:, None], 1) / light[lit, None]
    few = running[evenly(len(running), 128)]
    directions = np.linalg.svd(few - running.mean(0), full_matrices=False)[2][:_FEATURES]
    columns = np.vstack([np.cumsum(directions[:, ::-1], 1)[:, ::-1], np.ones(cube.bins)]).T
    columns = (columns - np.outer(level, columns.sum(0))).astype(np.float32)
    features = running @ directions.T
    slopes = columns[:, :-1] - np.outer(columns[:, -1], features.mean(0))
    noise = counted * (slopes.T * np.mean(abs(some[lit]) / light[lit, None] ** 2, 0)) @ slopes
    rise = np.diff(few, axis=1, prepend=0)
    planes, children = _tree(
        features, noise, float(np.median(_SAME**2 * ((rise / rise.max(1)[:, None]) ** 2).sum(1))) / 4
    )

    choice, parts = np.empty(cube.pixels, np.int16), {}

    def work(part: slice) -> None:
        sums = parts[part.start] = np.zeros((len(planes), cube.bins))
        for at in range(part.start, part.stop, _CHUNK):
            block = slice(at, min(at + _CHUNK, part.stop))
            rows = rows_of(block)
            found = rows @ columns
            present = found[:, -1] > min(faintest, typical / 2)
            _descend(found[:, :-1] / np.where(present, found[:, -1], 1)[:, None], planes, children, choice[block])
            add_rows(rows, choice[block], present.astype(np.float32), sums)
            choice[block][~present] = MISSING

    in_parallel(work, cube.pixels, max(cube.pixels // 16, _CHUNK))
    return np.sum([parts[start] for start in sorted(parts)], 0), choice
