"""An IRF for each pixel, sorted into classes. A class's sum has far less noise than any of its pixels."""

import heapq

import numpy as np

from flimfpga.calibration.baseline import baseline_bins
from flimfpga.calibration.cube import Cube, evenly, take
from flimfpga.calibration.irfs import MISSING, MOST_CLASSES
from flimfpga.common.compiled import BORROWS, FAST, kernel, prefetch
from flimfpga.common.threads import in_parallel

_SAMPLE, _FEATURES = 4096, 6
_FEWEST_COUNTS = 300  # In a pixel's own IRF. Fewer place it no better than the fit of the shift does.
_SAME = 0.015  # IRFs whose running sums differ by this much at their steepest are the same: 2 ps for a pulse of 150.
_NOISE_MARGIN = 2.0  # A class is split only where it varies this many times more than its noise would make it.
_FAINTEST = 1e-3  # of the typical IRF's light; a pixel with less has none
_CHUNK, _TILE, _WHOLE_VECTORS, _LINE_BYTES = 8192, 16, 32, 64


@kernel(**FAST, **BORROWS)
def _project(rows: np.ndarray, weights: np.ndarray, first: int, out: np.ndarray) -> None:
    """Four of the `weights`, on two rows at a time: eight sums keep the vector units busy, and stay in registers."""
    w0, w1, w2, w3 = weights[first], weights[first + 1], weights[first + 2], weights[first + 3]
    for pair in range(len(rows) // 2):
        one, other = rows[2 * pair], rows[2 * pair + 1]
        a = b = c = d = e = f = g = h = np.float32(0)
        for k in range(len(one)):
            a, b, c, d = a + w0[k] * one[k], b + w1[k] * one[k], c + w2[k] * one[k], d + w3[k] * one[k]
            e, f, g, h = e + w0[k] * other[k], f + w1[k] * other[k], g + w2[k] * other[k], h + w3[k] * other[k]
        for k, (x, y) in enumerate(((a, e), (b, f), (c, g), (d, h))):
            out[2 * pair, first + k], out[2 * pair + 1, first + k] = x, y


@kernel(**FAST)
def _sort(rows: np.ndarray, tree: tuple, least_light: float, choice: np.ndarray, sums: np.ndarray) -> None:
    """Choose each row's class, and add the row to that class's sum.

    `tree` has weights for the features and the light, then planes and children. A node's children are other nodes, or
    −1 − a class. The last entry of its plane is the threshold.
    """
    weights, planes, children = tree
    tile, found, nodes = (
        np.zeros((_TILE, weights.shape[1]), np.float32),
        np.empty((_TILE, 8), np.float32),
        np.empty(_TILE, np.intp),
    )
    for first in range(0, len(rows), _TILE):
        count = min(_TILE, len(rows) - first)
        for pixel in range(count):
            nodes[pixel] = 0
            for k in range(rows.shape[1]):
                tile[pixel, k] = rows[np.uint64(first + pixel), k]
        _project(tile, weights, np.int64(0), found)
        _project(tile, weights, np.int64(4), found)
        deepest = 0
        while deepest >= 0:  # Level by level, so that no pixel waits for another.
            deepest = -1
            for pixel in range(count):
                at = np.uint64(max(nodes[pixel], 0))
                side = -planes[at, _FEATURES] * found[pixel, _FEATURES]
                for k in range(_FEATURES):
                    side += planes[at, k] * found[pixel, k]
                child = children[at, np.uint64(side > 0)]
                nodes[pixel] = child if nodes[pixel] >= 0 else nodes[pixel]
                deepest = max(deepest, nodes[pixel])
        for pixel in range(count):
            lit, chosen = found[pixel, _FEATURES] > least_light, np.uint64(-1 - nodes[pixel])
            for k in range(0, rows.shape[1], _LINE_BYTES // rows.itemsize):
                prefetch(rows, (first + pixel + 2 * _TILE) * rows.shape[1] + k)  # type: ignore[call-arg]
            choice[first + pixel] = np.int64(chosen) if lit else MISSING
            for k in range(tile.shape[1] * lit):
                sums[chosen, k] += tile[pixel, k]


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
            centred = features.take(members, 0)
            centred -= np.full(len(members), 1 / len(members)) @ centred
            slack = _NOISE_MARGIN + 4 * np.sqrt(features.shape[1] / len(members))
            values, vectors = np.linalg.eigh(centred.T @ centred / len(members) - slack * noise)
            if values[-1] > least:
                heapq.heappush(waiting, (-values[-1], parent, side, members, vectors[:, -1]))

    offer(np.arange(len(features)), 0, 0)
    while waiting and len(planes) < MOST_CLASSES:
        _, parent, side, members, direction = heapq.heappop(waiting)
        along = features[members] @ direction
        above = along > along.mean()
        middle = (along[above].mean() + along[~above].mean()) / 2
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
    light = some @ (1 - cube.bins * level).astype(np.float32)
    typical, counted = np.quantile(light, 0.9), cube.counts.dtype.kind in "iu"
    if typical <= (_FEWEST_COUNTS if counted else 0):
        summed = sum(
            rows_of(slice(at, min(at + _CHUNK, cube.pixels))).sum(0, float) for at in range(0, cube.pixels, _CHUNK)
        )
        return np.reshape(summed, (1, -1)), np.zeros(1, np.int16)

    # A decay is the IRF's running sum at heart, so that is where IRFs are compared.
    faintest = max(_FAINTEST * typical, counted * 5 * np.sqrt(abs(some.mean(0)) @ (1 - cube.bins * level) ** 2))
    lit = light > min(faintest, typical / 2)
    some, light = some[lit], light[lit]
    shapes = (some - (some @ level.astype(np.float32))[:, None]) / light[:, None]
    rise = shapes[evenly(len(shapes), 128)]
    few = np.cumsum(rise, 1)
    apart = np.zeros((max(len(few), _FEATURES), cube.bins))
    apart[: len(few)] = few - np.cumsum(np.full(len(shapes), 1 / len(shapes), np.float32) @ shapes)
    directions = np.linalg.eigh(apart @ apart.T).eigenvectors[:, : -_FEATURES - 1 : -1].T @ apart
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-30
    columns = np.vstack([np.cumsum(directions[:, ::-1], 1)[:, ::-1], np.ones(cube.bins)]).T
    features = (shapes @ columns[:, :-1].astype(np.float32)).astype(float)
    columns = (columns - np.outer(level, columns.sum(0))).astype(np.float32)
    slopes = columns[:, :-1] - np.outer(columns[:, -1], features.mean(0))
    noise = counted * (slopes.T * (light**-2 @ abs(some) / len(light))) @ slopes
    planes, children = _tree(
        features, noise, float(np.median(_SAME**2 * ((rise / rise.max(1)[:, None]) ** 2).sum(1))) / 4
    )

    choice, parts, words = (
        np.empty(cube.pixels, np.int16),
        {},
        cube.counts.dtype == np.uint16 and not cube.binary_frames,
    )
    tree = np.pad(columns, [(0, -cube.bins % _WHOLE_VECTORS), (0, 1)]).T.copy(), planes, children

    def work(part: slice) -> None:
        sums = parts[part.start] = np.zeros((len(planes), cube.bins))
        for at in range(part.start, part.stop, _CHUNK):
            block, some = slice(at, min(at + _CHUNK, part.stop)), np.zeros((len(sums), tree[0].shape[1]), np.float32)
            rows = np.ascontiguousarray(take(cube.counts, block)) if words else rows_of(block)
            _sort(rows, tree, float(min(faintest, typical / 2)), choice[block], some)
            sums += some[:, : cube.bins]

    in_parallel(work, cube.pixels, max(cube.pixels // 16, _CHUNK))
    return np.sum([parts[start] for start in sorted(parts)], 0), choice
