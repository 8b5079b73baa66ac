"""The product's own Mixer, trained afresh: for an instrument with jitter, and at several bit widths."""

import copy
import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.papers.acquisition import MethodScore
from benchmarks.papers.sizes import Sizes
from benchmarks.papers.store import Arrays, folder_name, remembered
from flimfpga.common.files import cached
from flimfpga.fixed.model import Model
from flimfpga.fixed.model_file import SUFFIX, load_model, save_model
from flimfpga.fixed.pixels import Output
from flimfpga.physics.instrument import preset
from flimfpga.quantize.quantizers import Precision
from flimfpga.quantize.recipe import RECIPES, TrainingRecipe, make_model, quantize, simulate, train_in_float
from flimfpga.train import loop
from flimfpga.train.examples import nominal_examples
from flimfpga.train.network import SplitNetwork
from flimfpga.train.windows import window_edges

# Training's shifts are mostly within this limit, and their spread is then near that of 0 to 3 gates.
JITTER_NS = 0.17
EXTRA_VALUE_BITS = 2
PHOTONS = 1000
_TEST_PULSES = 60


def mixer_for_jitter(sizes: Sizes) -> Model:
    instrument, recipe = (
        dataclasses.replace(preset("iccd176"), jitter_ns=JITTER_NS),
        RECIPES["mixer"].scaled(sizes.effort),
    )

    def build(folder: Path) -> None:
        save_model(make_model("jitter-mixer", instrument, recipe, seed=0), folder / f"model{SUFFIX}")

    return load_model(cached(folder_name(instrument, recipe), build) / f"model{SUFFIX}")


@dataclass(frozen=True, kw_only=True, eq=False)
class BitWidths:
    """The error of tau_amp for each of `bits`, the width of a weight. All start from one network, `in_float`."""

    recipe: TrainingRecipe
    bits: tuple[int, ...]
    in_float: float
    after_training: np.ndarray
    aware: np.ndarray


def _sweep(recipe: TrainingRecipe, widths: tuple[int, ...], pulses: int) -> Arrays:
    instrument, rng = preset("tcspc256"), np.random.default_rng(0)
    edges = window_edges(instrument)
    examples = simulate(instrument, edges, recipe.pixels, rng)
    test = nominal_examples(instrument, edges, PHOTONS, pulses, rng)

    def error(network: SplitNetwork) -> float:
        logs = loop.predict(network, test)[:, Output.LOG_TAU_AMP], test.truth[..., Output.LOG_TAU_AMP].ravel()
        return MethodScore(*np.exp(logs)).error

    def quantized(bits: int, steps: int) -> float:
        network, precision = copy.deepcopy(in_float), Precision(bits, bits + EXTRA_VALUE_BITS)
        quantize(network, examples, dataclasses.replace(recipe, precision=precision, quantized_steps=steps), rng)
        return error(network)

    with loop.seeded(0):
        in_float = recipe.shape.build(len(edges) - 1, examples.irf.shape[1])
        train_in_float(in_float, examples, recipe, rng)
        return {
            "in_float": np.array(error(in_float)),
            "after_training": np.array([quantized(bits, 0) for bits in widths]),
            "aware": np.array([quantized(bits, recipe.quantized_steps) for bits in widths]),
        }


def bit_widths(sizes: Sizes) -> BitWidths:
    """Post-training quantization is the same formats and corrected biases with no further step. Nothing is pruned."""
    recipe = dataclasses.replace(RECIPES["mixer"].scaled(sizes.effort), prune=0)
    settings = recipe, sizes.bits, sizes.count(_TEST_PULSES)
    errors = remembered(lambda: _sweep(*settings), "bit widths", *settings)
    return BitWidths(recipe=recipe, bits=sizes.bits, in_float=float(errors.pop("in_float")), **errors)
