"""Calibrated data as an engine's integers.

The host makes the windows where it has the counts. A board that is fed by a camera makes them itself, and then the
placement's matrix becomes the first layer of its network.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration import cube as cubes
from flimfpga.calibration.corrections import Corrected, Corrector
from flimfpga.calibration.cube import CHUNK, TILE, Cube, Index
from flimfpga.calibration.result import Calibration
from flimfpga.common.compiled import FAST, kernel
from flimfpga.common.threads import in_parallel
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


@kernel(cubes, **FAST)
def _to_words(planes: np.ndarray, scale: np.float32, out: np.ndarray, start: int, stop: int) -> None:
    """The running sum is rounded, so that no bias builds up. A pixel too bright for the words is scaled down."""
    low, high, words = np.empty(TILE, np.float32), np.empty(TILE, np.float32), np.empty((len(planes), TILE), np.uint16)
    factor, rest = high, low
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        for pixel in range(count):
            low[pixel], high[pixel] = -1e-9, 1e-9
        for k in range(len(planes)):
            row = planes[k, first:]
            for pixel in range(count):
                low[pixel], high[pixel] = min(low[pixel], row[pixel]), max(high[pixel], row[pixel])
        for pixel in range(count):
            room = min(np.float32(WORD_MAX - PEDESTAL - 4) / high[pixel], np.float32(2 - PEDESTAL) / low[pixel])
            factor[pixel], rest[pixel] = min(scale, room), 0
        for k in range(len(planes)):
            row, word = planes[k, first:], words[k]
            for pixel in range(count):
                exact = rest[pixel] + row[pixel] * factor[pixel]
                rest[pixel], word[pixel] = exact - np.rint(exact), PEDESTAL + np.int32(np.rint(exact))
        for k in range(len(planes)):
            for pixel in range(count):
                out[np.uint64(first + pixel), k] = words[k, pixel]


@dataclass(frozen=True, eq=False)
class ModelWindows:
    """Any pixels on a model's windows, in Poisson counts."""

    calibration: Calibration
    route: Route

    @functools.cached_property
    def corrector(self) -> Corrector:
        """Live bins that the model does not read have a last window, since they count towards the intensity."""
        axis, table = self.calibration.axis, self.route.placement.table
        table = np.where(axis.live & (table == NO_WINDOW), self.route.model.windows, table).astype(np.int16)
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

    def word_scale(self, pixels_summed: int) -> float:
        """Words for each Poisson count."""
        windows = self.sample.windows * pixels_summed
        room = min((WORD_MAX - PEDESTAL) / max(windows.max(), 1), PEDESTAL / max(-windows.min(), 1)) / _HEADROOM
        return 2.0 ** math.floor(math.log2(min(room, _MOST_WORDS_A_COUNT)))


def to_words(windows: np.ndarray, scale: float, out: np.ndarray) -> None:
    planes = np.ascontiguousarray(windows.T)
    in_parallel(lambda part: _to_words(planes, np.float32(scale), out, part.start, part.stop), len(out), CHUNK)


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
