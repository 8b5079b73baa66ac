"""Fields over frame, y and x. Each is constant unless its tiles say otherwise, and may have slopes and steps."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration import algebra
from flimfpga.calibration.algebra import factorise, substitute
from flimfpga.calibration.cube import Cube, Index, numbers, size_of
from flimfpga.common.compiled import FAST, kernel
from flimfpga.common.small import median

_REACHES = np.array([(0, 1), (0, 2), (0, 4), (3, 6)])  # in frames and in tiles, of each round of averaging
_APART = 14.0  # Tiles whose means differ by this chi-squared are not averaged.
_NOISE_SIGMAS, _REAL_SIGMAS = 3.0, 4.5  # A departure is dropped below the first, and kept whole above the second.
_SHARED_ERROR = 0.25  # of a tile's sigma: the bias of its fit, which tiles of one kind have in common
PARAMETER_COST = 9.0  # in chi-squared, for each slope or separate level


@kernel(**FAST)
def _locate(pixels: np.ndarray, height: int, width: int, down: int, across: int) -> tuple:
    tiles, dy, dx = np.empty(len(pixels), np.intp), np.empty(len(pixels), np.float32), np.empty(len(pixels), np.float32)
    row_start, first_tile, y_within = -width, 0, 0.0
    for at, pixel in enumerate(pixels):
        if not row_start <= pixel < row_start + width:
            frame, y = divmod(pixel // width, height)
            row, rest = divmod((2 * y + 1) * down, 2 * height)
            row_start, first_tile, y_within = pixel - pixel % width, (frame * down + row) * across, rest / (2 * height)
        place = (pixel - row_start + 0.5) * across / width + 1e-9
        tiles[at], dy[at], dx[at] = first_tile + int(place), y_within - 0.5, place - int(place) - 0.5
    return tiles, dy, dx


@dataclass(frozen=True, eq=False)
class Tiling:
    """Each frame is cut into `grid` tiles, of as equal a size as whole pixels allow."""

    frames: int
    shape: tuple[int, int]
    grid: tuple[int, int]

    @classmethod
    def of(cls, cube: Cube, tiles: float, least_side: int = 1) -> "Tiling":
        """At most about `tiles` a frame, as square as may be. An even number across puts a seam in the middle."""
        (height, width), side = cube.shape, max(math.sqrt(cube.frame_pixels / max(tiles, 1)), least_side)
        down = max(round(height / side), 1)
        across = max(min(int(tiles / down + 0.5), width // least_side), 1)
        down = max(min(down, int(tiles), height // least_side), 1)
        return cls(cube.frames, cube.shape, (down - (down > 2) * (down % 2), across - (across > 2) * (across % 2)))

    @property
    def tiles(self) -> tuple[int, int, int]:
        return self.frames, *self.grid

    def __len__(self) -> int:
        return math.prod(self.tiles)

    def locate(self, index: Index) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pixel's tile, and its y and x from the middle of that tile, in tiles."""
        return _locate(numbers(index), *self.shape, *self.grid)


@dataclass(frozen=True, eq=False)
class Field:
    """`values` has the shape of the tiling's `tiles`."""

    tiling: Tiling
    values: np.ndarray

    @classmethod
    def constant(cls, cube: Cube, value: float = 0.0) -> "Field":
        return cls(Tiling.of(cube, 1), np.full((cube.frames, 1, 1), value))

    @functools.cached_property
    def varies(self) -> bool:
        return self.values.size > 1 and bool(self.values.min() < self.values.max())

    @functools.cached_property
    def usual(self) -> float:
        return median(self.values)

    def __add__(self, level: float) -> "Field":
        return Field(self.tiling, self.values + level)

    def of_tile(self, index: Index) -> np.ndarray:
        """As `at`, but the same all over each tile."""
        return self.values.ravel()[self.tiling.locate(index)[0] if self.varies else np.zeros(size_of(index), int)]

    def at_least(self, least: float) -> "Field":
        return Field(self.tiling, np.maximum(self.values, least))

    @functools.cached_property
    def _slopes(self) -> list[np.ndarray]:
        """The lesser of the steps to each side, or none where they disagree: exact on a slope, and sharp at a step."""
        slopes = []
        for axis in 1, 2:
            steps = np.moveaxis(np.diff(self.values, axis=axis), axis, 0)
            if len(steps) < 2:
                slopes.append(np.zeros(self.values.size, np.float32))
                continue
            steps = np.concatenate([steps[1:2], steps, steps[-2:-1]])
            lesser = np.median([steps[:-1], steps[1:], 0 * steps[1:]], axis=0)
            slopes.append(np.moveaxis(lesser, 0, axis).astype(np.float32).ravel())
        return slopes

    def resolved(self, little: float) -> "Field":
        """A weight for each tile: 1 for the smoothest quarter, and a half beside a jump of `little`.

        The step may lie anywhere within the tile on either side of a jump.
        """
        jumps = np.zeros(self.values.shape)
        for axis, slopes in enumerate(self._slopes, 1):
            values, half, out = (x.reshape(jumps.shape).swapaxes(0, axis) for x in (self.values, slopes / 2, jumps))
            gaps = abs((values - half)[1:] - (values + half)[:-1])
            for side in out[1:], out[:-1]:
                np.maximum(side, gaps, out=side)
        doubt = 1 + (jumps / little) ** 2
        return Field(self.tiling, np.minimum(np.quantile(doubt, 0.25) / doubt, 1))

    def at(self, index: Index) -> np.ndarray:
        """float32, for each of these pixels; or one value for all."""
        if not self.varies:
            return self.values.ravel()[:1].astype(np.float32)
        (tile, dy, dx), (down, across) = self.tiling.locate(index), self._slopes
        return self.values.astype(np.float32).ravel()[tile] + down[tile] * dy + across[tile] * dx


@kernel(**FAST)
def _average(values: np.ndarray, precision: np.ndarray, reaches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average each tile with ever more distant ones, as far as their means so far agree (Polzehl and Spokoiny).

    Returns the means and their precision.
    """
    frames, height, width = values.shape
    mean, sure = values.copy(), precision + 1e-30
    for step in range(len(reaches)):
        before, known, in_time, in_space = mean.copy(), sure.copy(), reaches[step, 0], reaches[step, 1]
        for f, y, x in np.ndindex(frames, height, width):
            total, weights = 0.0, 1e-30
            for g in range(max(f - in_time, 0), min(f + in_time + 1, frames)):
                for v in range(max(y - in_space, 0), min(y + in_space + 1, height)):
                    for u in range(max(x - in_space, 0), min(x + in_space + 1, width)):
                        apart = (before[f, y, x] - before[g, v, u]) ** 2 / (1 / known[f, y, x] + 1 / known[g, v, u])
                        weight = precision[g, v, u] * min(max(1.5 - 1.5 * apart / _APART, 0.0), 1.0)
                        total, weights = total + weight * values[g, v, u], weights + weight
            mean[f, y, x], sure[f, y, x] = total / weights, weights
    return mean, sure


def kept(sigmas: np.ndarray) -> np.ndarray:
    """The share to keep of a departure of this many standard deviations."""
    return np.clip((abs(sigmas) - _NOISE_SIGMAS) / (_REAL_SIGMAS - _NOISE_SIGMAS), 0, 1)


def _with_steps(values: np.ndarray, precision: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, float]:
    """Departures from the level that most of the tiles have, and what they cost."""
    mean, sure = _average(values, precision, _REACHES)
    typical = median(precision[precision > 0])
    sigma = np.sqrt(1 / sure + _SHARED_ERROR**2 / np.where(precision > 0, precision, typical) + least**2)
    order, votes = np.argsort(mean, None), np.minimum(precision, typical)
    level = mean.ravel()[order[np.searchsorted(np.cumsum(votes.ravel()[order]), votes.sum() / 2)]]
    usual = precision * (1 - kept((mean - level) / sigma)) + 1e-30
    level = np.vdot(values, usual) / usual.sum()
    share = kept((mean - level) / sigma)
    departures = share * (mean - level)
    misses = np.minimum(precision * (values - level - departures) ** 2, _REAL_SIGMAS**2)
    return departures, float(misses.sum() + PARAMETER_COST * (share * precision / sure).sum())


@kernel(algebra, error_model="numpy")
def _robust_fit(design: np.ndarray, values: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The factor of each row of `design`, and its variance. Values that lie far off weigh less."""
    terms, weights, squares = len(design), precision.copy(), np.empty(len(values))
    information, factors, free = np.empty((terms, terms)), np.empty((terms, terms)), np.ones(terms, np.bool_)
    slopes, variance, ridge = np.empty(terms), np.empty(terms), 1e-12 * precision.sum()
    for _ in range(3):
        for i in range(terms):
            slopes[i] = (design[i] * weights * values).sum()
            for j in range(i + 1):
                # The ridge is for a slope that the tiles with any light cannot show.
                information[i, j] = (design[i] * weights * design[j]).sum() + ridge * (i == j)
        factorise(information, free, 0.0, factors)
        substitute(factors, slopes)
        for tile in range(len(values)):
            miss = values[tile]
            for i in range(terms):
                miss -= slopes[i] * design[i, tile]
            squares[tile] = precision[tile] * miss**2
        weights = precision / (1 + squares / (_APART * max(np.median(squares), 1)))
    for i in range(terms):
        unit = np.zeros(terms)
        unit[i] = 1
        substitute(factors, unit)
        variance[i] = unit[i]
    return slopes, variance


@functools.lru_cache(maxsize=16)
def _design(shape: tuple[int, ...]) -> np.ndarray:
    """A constant, and each tile's distance from the middle along each axis that has several."""
    axes = (x - x.mean() for x in np.indices(shape).reshape(3, -1) if x.any())
    return np.array([np.ones(math.prod(shape)), *axes])


def _plane(values: np.ndarray, precision: np.ndarray, least: float) -> tuple[np.ndarray, float]:
    """The slopes that the tiles show, without a constant, and what they cost."""
    design = _design(values.shape)
    slopes, variance = _robust_fit(design, values.ravel(), precision.ravel())
    shared = variance * _SHARED_ERROR**2 * values.size / 4 + (least / np.maximum(2 * design[:, -1], 1)) ** 2
    share = kept(slopes[1:] / np.sqrt(variance + shared + 1e-30)[1:])
    return ((share * slopes[1:]) @ design[1:]).reshape(values.shape), PARAMETER_COST * float(share.sum())


def departures(
    tiling: Tiling, values: np.ndarray, precision: np.ndarray, least: np.ndarray | float
) -> tuple[Field, float]:
    """What the tiles' `values` show beyond their noise: steps on a constant or steps on a slope, by their evidence.

    `least` is an error that no number of photons removes. The field's misses and detail have a cost, in chi-squared.
    """
    if np.count_nonzero(precision) < 2:
        return Field(tiling, np.zeros(tiling.tiles)), 0.0
    values, precision, least = ((x + np.zeros(len(tiling))).reshape(tiling.tiles) for x in (values, precision, least))
    precision = precision / (1 + precision * least**2)
    level, level_cost = _with_steps(values, precision, least)
    plane, plane_cost = _plane(values, precision, median(least))
    if not plane_cost:
        return Field(tiling, level), level_cost
    rest, rest_cost = _with_steps(values - plane, precision, least)
    sloping = np.clip(0.5 + (level_cost - plane_cost - rest_cost) / PARAMETER_COST, 0, 1)
    return Field(tiling, sloping * (plane + rest) + (1 - sloping) * level), min(level_cost, plane_cost + rest_cost)
