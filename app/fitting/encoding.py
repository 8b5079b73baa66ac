"""Calibrated data as an engine's integers.

The host makes the windows where it has the counts. A board that is fed by a camera makes them itself, and then the
placement's matrix becomes the first layer of its network.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flimfpga.calibration import corrections, hot
from flimfpga.calibration import planes as plane_kernels
from flimfpga.calibration.corrections import Corrected, Correction, Corrector, correct, new_tile
from flimfpga.calibration.cube import Cube, Index, size_of
from flimfpga.calibration.planes import TILE, empty_tile, put_back, tile_of
from flimfpga.calibration.result import Calibration
from flimfpga.common import threads
from flimfpga.common.compiled import BORROWS, FAST, kernel, prefetch
from flimfpga.common.memory import empty, empty_planes
from flimfpga.common.threads import claim, on_every_core
from flimfpga.fitting.neighbours import square_sums
from flimfpga.fitting.route import Route
from flimfpga.fixed.front_end import DECAY
from flimfpga.fixed.graph import Builder
from flimfpga.fixed.model import Model
from flimfpga.fixed.operations import Dense, Requantize
from flimfpga.fixed.windows import NO_WINDOW, of_edges, widths_of
from flimfpga.physics.simulator import WORD_MAX

PEDESTAL = 8192  # The word that stands for no light.
_MOST_WORDS_A_COUNT = 64
_HEADROOM = 3  # for brighter pixels and frames than the sample has
_TRANSFER_FRAC = 12


@kernel(**FAST, **BORROWS)
def _to_words(tile: np.ndarray, count: int, scale: np.float32, words: np.ndarray, first: int) -> None:
    """Fill `count` pixels of the planes of `words` from a row of `tile` each. Its last two rows are borrowed.

    The running sum is rounded, so that no bias builds up. A pixel too bright for the words is scaled down.
    """
    rest, factor, too_bright = tile[-1], tile[-2], False
    top, bottom = np.float32(WORD_MAX - PEDESTAL - 4), np.float32(2 - PEDESTAL)
    most, least = top / scale, bottom / scale
    for k in range(len(words)):
        row = tile[k]
        for pixel in range(count):
            too_bright |= (row[pixel] > most) | (row[pixel] < least)
    for pixel in range(count):
        factor[pixel], rest[pixel] = scale, 0
    for k in range(len(words) if too_bright else 0):
        row = tile[k]
        for pixel in range(count):
            factor[pixel] = min(factor[pixel], (top if row[pixel] > 0 else -bottom) / abs(row[pixel]))
    for k in range(len(words)):
        row, word = tile[k], words[k, first:]
        for pixel in range(count, 2 * count, 32):
            prefetch(word, pixel)  # type: ignore[call-arg]
        for pixel in range(count):
            exact = rest[pixel] + row[pixel] * factor[pixel]
            rest[pixel], word[pixel] = exact - np.rint(exact), np.int32(np.rint(exact) + np.float32(PEDESTAL))


@kernel(**FAST, **BORROWS)
def _mix(transfer: np.ndarray, tile: np.ndarray, count: int, out: np.ndarray) -> None:
    for k in range(transfer.shape[1]):
        target = out[k]
        for pixel in range(count):
            target[pixel] = 0
        for j in range(len(transfer)):
            row, weight = tile[j], transfer[j, k]
            for pixel in range(count if weight else 0):
                target[pixel] += weight * row[pixel]


@kernel(corrections, plane_kernels, hot, threads, **FAST)
def _encode(
    job: Correction, sums: np.ndarray, transfer: np.ndarray, scale: np.float32, out: tuple, cursor: np.ndarray
) -> None:
    """From `Cube.sums` to `Encoded`, within the cache. An empty `transfer` leaves the first windows as they are."""
    (words, light, variance, flags), tile = out, new_tile(job)
    placed = empty_tile(len(words) + 2) if len(transfer) else tile
    start, stop = claim(cursor, len(flags))
    while start < stop:
        for first in range(start, stop, TILE):
            last = min(first + TILE, stop)
            correct(job, sums, first, tile, variance[first:last], flags[first:last])
            put_back(tile[len(job.shape) :], last - first, light, first)
            _mix(transfer, tile, last - first, placed)
            _to_words(placed, last - first, scale, words, first)
        start, stop = claim(cursor, len(flags))


@kernel(plane_kernels, threads, **FAST)
def _encode_windows(planes: np.ndarray, scale: np.float32, words: np.ndarray, cursor: np.ndarray) -> None:
    tile = empty_tile(len(planes) + 2)
    start, stop = claim(cursor, planes.shape[1])
    while start < stop:
        for first in range(start, stop, TILE):
            last = min(first + TILE, stop)
            count = last - first
            for k in range(len(planes)):
                tile_of(planes[k], first, tile[k, :count])
            _to_words(tile, count, scale, words, first)
        start, stop = claim(cursor, planes.shape[1])


def with_the_rest(table: np.ndarray, windows: int, live: np.ndarray) -> np.ndarray:
    """Live bins that a model does not read get a last window, since they count towards the intensity."""
    return np.where(live & (table == NO_WINDOW), windows, table).astype(np.int16)


class ReadAhead(NamedTuple):
    """`Cube.sums` of a `part`, by a `table` that was guessed."""

    part: slice
    table: np.ndarray
    sums: np.ndarray


class Encoded(NamedTuple):
    """uint16 `words` (pixels, windows), with the rest as in `Corrected`."""

    words: np.ndarray
    total: np.ndarray
    variance: np.ndarray
    flags: np.ndarray


@dataclass(frozen=True, eq=False)
class ModelWindows:
    """Any pixels on a model's windows, in Poisson counts."""

    calibration: Calibration
    route: Route
    binning: int = 1

    @functools.cached_property
    def corrector(self) -> Corrector:
        axis, route = self.calibration.axis, self.route
        table = with_the_rest(route.placement.table, route.model.windows, axis.live)
        return Corrector(self.calibration, dataclasses.replace(axis, table=table))

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """How many of the model's live bins each window has."""
        model = self.route.model
        return widths_of(of_edges(model.edges, model.instrument.bins, self.route.placement.live), model.windows)

    def own(self, values: np.ndarray) -> np.ndarray:
        """From the corrector's windows to the sums of the placement's table."""
        missing = self.route.model.windows - values.shape[-1]
        return (
            np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, missing)])
            if missing > 0
            else values[..., : missing or None]
        )

    def placed(self, values: np.ndarray) -> np.ndarray:
        """From the corrector's windows to the model's."""
        transfer = self.route.placement.transfer
        return self.own(values) if transfer is None else (transfer.T.astype(values.dtype) @ self.own(values).T).T

    def read(self, index: Index, cube: Cube | None = None, sums: np.ndarray | None = None) -> Corrected:
        read = self.corrector.read(index, cube, sums)
        return read._replace(windows=self.placed(read.windows))

    @functools.cached_property
    def sample(self) -> Corrected:
        return self.corrector.sample._replace(windows=self.placed(self.corrector.sample.windows))

    def flat_share(self, *, placed: bool) -> float:
        """Of a corrected pixel's counts, in the model's windows or in the table's."""
        corrector, convert = self.corrector, self.placed if placed else self.own
        flat = convert(corrector.axis.sampling.flat * corrector.flat_share).sum()
        return float(
            flat / (flat + convert(corrector.decay / corrector.decay.sum() * (1 - corrector.flat_share)).sum())
        )

    @functools.cached_property
    def word_scale(self) -> float:
        """Words for each Poisson count."""
        highest, lowest = (float(x) * self.binning**2 for x in (self.sample.windows.max(), self.sample.windows.min()))
        room = min((WORD_MAX - PEDESTAL) / max(highest, 1), PEDESTAL / max(-lowest, 1)) / _HEADROOM
        return 2.0 ** math.floor(math.log2(min(room, _MOST_WORDS_A_COUNT)))

    @functools.cached_property
    def _transfer(self) -> np.ndarray:
        """`placed` as a matrix, which is empty where that only leaves out a last window."""
        own = self.corrector.axis.windows
        plain = self.route.placement.transfer is None and own >= self.route.model.windows
        return np.zeros((0, 0), np.float32) if plain else np.ascontiguousarray(self.placed(np.eye(own)), np.float32)

    def encode(self, part: slice, cube: Cube, ahead: ReadAhead | None) -> Encoded:
        """With `binning`, `part` is whole frames, and `ahead` is used up."""
        count, table = size_of(part), self.corrector.axis.table
        is_read = ahead is not None and ahead.part == part and np.array_equal(ahead.table, table)
        sums = ahead.sums if ahead and is_read else cube.sums(part, table)
        words, scale = empty_planes(self.route.model.windows, count, np.uint16), np.float32(self.word_scale)
        if self.binning > 1:
            windows, total, _, variance, flags = self.read(part, cube, sums)
            planes = square_sums(windows.T.reshape(-1), cube.shape, self.binning).reshape(-1, count)
            on_every_core(functools.partial(_encode_windows, planes, scale, words), count)
            return Encoded(words[:, :count].T, total, square_sums(variance, cube.shape, self.binning), flags)
        job, floats, flags = (
            self.corrector.correction(part, cube),
            empty((2, count), np.float32),
            empty((count,), np.uint8),
        )
        out = words, floats[:1], floats[1], flags
        on_every_core(functools.partial(_encode, job, sums, self._transfer, scale, out), count)
        return Encoded(words[:, :count].T, floats[0], floats[1], flags)


def with_transfer(model: Model, transfer: np.ndarray) -> Model:
    """The same network behind one more dense layer, which multiplies its windows by `transfer`."""
    graph = model.pixel_graph
    add = Builder(**{name: graph.types[name] for name in graph.inputs})
    weights = np.rint(transfer * (1 << _TRANSFER_FRAC)).astype(np.int64)
    names = {
        "decay": add(Requantize(DECAY), add(Dense(weights, _TRANSFER_FRAC, np.zeros(model.windows, np.int64)), "decay"))
    }
    for node in graph.nodes:
        names[node.name] = add(node.operation, *(names.get(name, name) for name in node.inputs))
    return dataclasses.replace(model, pixel_graph=add.graph(), attachments={})
