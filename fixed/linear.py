"""Pixel graphs that are worked out, not trained: weighted sums of the windows, with other weights for each IRF.

The weights of all the IRFs are a few patterns, mixed in proportions that the context holds. So one graph serves a whole
acquisition, on any engine, and takes milliseconds to make.
"""

import math
from typing import NamedTuple

import numpy as np

from flimfpga.fixed import operations as ops
from flimfpga.fixed.formats import Format
from flimfpga.fixed.front_end import DECAY, SHARE_BITS, Ranges
from flimfpga.fixed.graph import ACCUMULATOR_BITS, Builder, Graph
from flimfpga.fixed.model import Model, irf_inputs, pixel_inputs
from flimfpga.fixed.pixels import RESULT, Output, Results
from flimfpga.fixed.steps import MAX_SHIFT, WORD
from flimfpga.physics.instrument import preset

SUM = Format(15, RESULT.frac)
FACTOR = Format(12, 10)
FIRST_VALUE = Output.LOG_TAU1  # The outputs before it stay 0, since the engines judge them as lifetimes.
_ANY = Ranges(tau_ns=(0.5, 2.0), counts=(1.0, 1e6))  # So the outputs of 0 pass, and the brightness is not read.
_MOST_PATTERNS = 24
_CLOSE_ENOUGH = 1e-3  # as the RMS, over a decay's photons, of the error of a weight


class LinearProgram(NamedTuple):
    """A pixel graph, and its int16 `contexts` (IRFs, codes)."""

    graph: Graph
    contexts: np.ndarray


class PartialGraph(NamedTuple):
    """A graph in the making. Its node `values` is a vector in `SUM` format."""

    add: Builder
    values: str
    contexts: np.ndarray

    def part(self, start: int, stop: int) -> str:
        return self.add(ops.Slice(start, stop), self.values)

    def finish(self, values: str) -> LinearProgram:
        """Output `values` from `FIRST_VALUE` on, but the last of them as `Output.NO_DECAY`."""
        count = self.add.types[values].size
        places = np.eye(len(Output), dtype=int)[[*range(FIRST_VALUE, FIRST_VALUE + count - 1), Output.NO_DECAY]]
        self.add(ops.Requantize(RESULT), self.add(ops.Dense(places, 0, np.zeros(len(Output), int)), values))
        return LinearProgram(self.add.graph(), self.contexts)


def weighted_sums(weights: np.ndarray, typical: np.ndarray) -> PartialGraph:
    """Σ weights · the windows' shares, from a front end that takes no background off them.

    Args:
        weights: (IRFs, sums, windows).
        typical: (windows,), a decay's shares. The weights are kept most exact where it is bright.
    """
    irfs, count, windows = weights.shape
    mean, emphasis = weights.mean(0), np.sqrt(typical.clip(0) + 0.01 / windows)
    departures = ((weights - mean) * emphasis).reshape(irfs, -1)
    directions = np.linalg.eigh(departures.T @ departures)[1][:, ::-1] if irfs > 1 else np.eye(count * windows)
    scores = departures @ directions
    left = np.sqrt(np.cumsum(scores[:, ::-1] ** 2, 1).max(0))[::-1]
    rank = min(int((left > _CLOSE_ENOUGH).sum()), _MOST_PATTERNS - 1)
    reach = np.abs(scores[:, :rank]).max(0)
    patterns = np.concatenate([mean[None], (directions[:, :rank] * reach).T.reshape(rank, count, windows) / emphasis])
    contexts = FACTOR.encode(np.column_stack([np.ones(irfs), scores[:, :rank] / reach])).astype(np.int16)

    matrix = patterns.transpose(2, 1, 0).reshape(windows, -1)
    room = 2.0 ** (ACCUMULATOR_BITS - 1 - DECAY.bits)  # for a column's weights, which leaves as much for its bias
    largest = max(np.abs(matrix).sum(0).max() / min(room, WORD.high), 1e-9)
    frac = min(math.floor(-math.log2(largest)), MAX_SHIFT + SUM.frac - SHARE_BITS)
    codes = np.rint(matrix * 2.0**frac).astype(np.int64)
    # The bias makes up for what the rounding does to a typical decay.
    bias = typical @ (matrix * 2.0**frac - codes) * (1 << SHARE_BITS)
    add = Builder(**pixel_inputs(windows, ops.TensorType((rank + 1,), FACTOR)))
    dense = ops.Dense(codes, frac + SHARE_BITS - DECAY.frac, np.rint(bias).astype(np.int64))
    each = add(ops.Requantize(SUM), add(dense, "decay"))
    return PartialGraph(add, add(ops.Requantize(SUM), times(add, each, "context")), contexts)


def times(add: Builder, rows: str, vector: str) -> str:
    """The product of a matrix, whose `rows` lie end to end, with a `vector`."""
    size = add.types[vector].size
    count = add.types[rows].size // size
    product = add(ops.MatMul(), add(ops.Reshape((count, size)), rows), add(ops.Reshape((size, 1)), vector))
    return add(ops.Reshape((count,)), product)


def model_of(program: LinearProgram, name: str) -> Model:
    """The program as the engines take it.

    Its windows and contexts come from a calibration, not from the model. The instrument, the edges and the one context
    that it states serve only to make test pixels, as for a board's self-test.
    """
    instrument, context = preset("tcspc256"), program.contexts[0].astype(np.int64)
    add = Builder(**irf_inputs(instrument.bins))
    nothing = np.zeros((add.types["irf"].size, len(context)), int)
    add(ops.Requantize(FACTOR), add(ops.Dense(nothing, FACTOR.frac - add.types["irf"].format.frac, context), "irf"))
    edges = tuple(np.linspace(0, instrument.bins, program.graph.types["decay"].size + 1).astype(int).tolist())
    return Model(
        name=name, instrument=instrument, ranges=_ANY, edges=edges, irf_graph=add.graph(), pixel_graph=program.graph
    )


def values(results: Results, count: int) -> np.ndarray:
    """float32 (count, pixels): the values that a program put out."""
    codes = results.codes[:, FIRST_VALUE : FIRST_VALUE + count]
    return np.multiply(codes.T, np.float32(RESULT.step), order="C")
