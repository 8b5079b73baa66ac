"""From an instrument to a model: simulate, train in float, train quantized, export and lower."""

import copy
import dataclasses
import functools
import io
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from flimfpga.common.errors import InputError
from flimfpga.common.progress import Progress, counted
from flimfpga.fixed import cpu
from flimfpga.fixed.formats import Format
from flimfpga.fixed.irf_input import IRF, input_size
from flimfpga.fixed.model import Model, pixel_inputs
from flimfpga.fixed.operations import GraphError, TensorType, expect
from flimfpga.fixed.pixels import RESULT
from flimfpga.fixed.probes import random_inputs
from flimfpga.fixed.steps import flatten
from flimfpga.physics.instrument import Instrument
from flimfpga.quantize.export import on_codes, running, to_qonnx
from flimfpga.quantize.lowering import lower
from flimfpga.quantize.own_network import OwnShape
from flimfpga.quantize.pruning import Pruner, count_uses
from flimfpga.quantize.quantizers import Precision, attach, calibrate, correct_biases
from flimfpga.train import loop
from flimfpga.train.examples import Examples, nominal_examples, trained_ranges, training_examples
from flimfpga.train.labelled import Labelled, counts_of
from flimfpga.train.mixer import MixerShape
from flimfpga.train.network import SplitNetwork
from flimfpga.train.transformer import TransformerShape
from flimfpga.train.windows import window_edges

IRF_QONNX, PIXEL_QONNX, WEIGHTS = "irf.onnx", "pixel.onnx", "brevitas.npz"
FLOAT_RATE = 0.012
_QUANTIZED_RATE = 0.0002  # at 12 bits. It doubles for every two fewer, as there is then more to make good.
_CALIBRATION_SAMPLES = 1024
_PIXELS_A_CHUNK, _MIN_PIXELS, _MAX_PIXELS = 20_000, 5_000, 6_000_000
_STEPS_A_CHUNK = 20  # that take as long as simulating one
_TEST_PULSES, _CHECKED_PIXELS = 24, 200
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainingRecipe:
    """A network and how long to train it. `prune` is the share of its dense multiply-adds to remove."""

    shape: MixerShape | TransformerShape | OwnShape
    pixels: int
    float_steps: int
    quantized_steps: int
    prune: float
    precision: Precision = field(default_factory=Precision)

    def scaled(self, effort: float) -> "TrainingRecipe":
        return dataclasses.replace(
            self,
            pixels=int(np.clip(self.pixels * effort, _MIN_PIXELS, _MAX_PIXELS)),
            float_steps=math.ceil(self.float_steps * effort),
            quantized_steps=math.ceil(self.quantized_steps * effort),
        )


RECIPES = {
    "mixer": TrainingRecipe(shape=MixerShape(), pixels=2_400_000, float_steps=12_000, quantized_steps=200, prune=0.27),
    "diff": TrainingRecipe(
        shape=TransformerShape(), pixels=1_600_000, float_steps=5_000, quantized_steps=150, prune=0.27
    ),
}
_SHAPES = {shape.__name__: shape for shape in (MixerShape, TransformerShape)}


def recipe_for(network: str | torch.nn.Module) -> TrainingRecipe:
    if isinstance(network, torch.nn.Module):
        return dataclasses.replace(RECIPES["mixer"], shape=OwnShape(network), prune=0)
    if not isinstance(network, str) or network not in RECIPES:
        raise InputError(f"unknown network {network!r}; choose {' or '.join(RECIPES)}, or give a PyTorch module")
    return RECIPES[network]


def simulate(
    instrument: Instrument,
    edges: tuple[int, ...],
    pixels: int,
    rng: np.random.Generator,
    advance: Callable[[int], None] = lambda _: None,
) -> Examples:
    parts = []
    for size in np.diff([*range(0, pixels, _PIXELS_A_CHUNK), pixels]).tolist():
        parts.append(training_examples(instrument, edges, size, rng))
        advance(_STEPS_A_CHUNK)
    return Examples.join(parts)


def train_in_float(
    network: SplitNetwork,
    examples: Examples,
    recipe: TrainingRecipe,
    rng: np.random.Generator,
    advance: Callable[[], None] = lambda: None,
) -> None:
    """Train and prune a network in place."""
    irf, decay, brightness = loop.network_inputs(network, examples[:1])
    prune = Pruner(count_uses(network.pixel, decay[:1], brightness[:1], network.irf(irf)), recipe.prune)
    loop.train(network, examples, steps=recipe.float_steps, rate=FLOAT_RATE, rng=rng, advance=advance, prune=prune)


def quantize(
    network: SplitNetwork,
    examples: Examples,
    recipe: TrainingRecipe,
    rng: np.random.Generator,
    advance: Callable[[], None] = lambda: None,
) -> dict[str, Format]:
    """Quantize a trained float network in place, and train it to give what it gave in float. Returns its formats."""
    inputs = loop.network_inputs(network, examples[rng.integers(0, len(examples.irf), _CALIBRATION_SAMPLES)])
    formats, in_float = calibrate(network, inputs, recipe.precision), copy.deepcopy(network)
    attach(network, formats)
    correct_biases(network, inputs)
    rate = _QUANTIZED_RATE * 2 ** ((12 - min(dataclasses.astuple(recipe.precision))) / 2)
    # Some weights flip between two codes until the very last step, so the biases settle after them, alone.
    settling = recipe.quantized_steps // 3
    imitate = functools.partial(loop.train, network, examples, rate=rate, rng=rng, advance=advance, teacher=in_float)
    imitate(steps=recipe.quantized_steps - settling)
    imitate(steps=settling, only_biases=True)
    return formats


def make_model(
    name: str,
    instrument: Instrument,
    recipe: TrainingRecipe,
    seed: int,
    *,
    labelled: Labelled | None = None,
    progress: Progress | None = None,
) -> Model:
    """Train a model. `training["errors"]` compares its float and fixed-point forms on pixels that it has not seen."""
    rng, edges = np.random.default_rng(seed), window_edges(instrument)
    pixels = recipe.pixels if labelled is None else -(-recipe.pixels // 4)
    steps = -(-pixels // _PIXELS_A_CHUNK) * _STEPS_A_CHUNK + recipe.float_steps + recipe.quantized_steps
    with loop.seeded(seed) as device, counted(steps, progress, "training") as advance:
        if labelled is None:
            least, most = instrument.photons
            levels = sorted(set(map(round, (min(2 * least, most), (least * most) ** 0.5, max(most / 2, least)))))
            tests = {photons: nominal_examples(instrument, edges, photons, _TEST_PULSES, rng) for photons in levels}
        else:
            own, held_out = labelled.examples(instrument, edges, rng)
            tests = {round(np.median(counts_of(held_out.brightness)) / instrument.counts_a_photon): held_out}
        irf_codes = next(iter(tests.values())).irf.shape[1]
        network = recipe.shape.build(len(edges) - 1, irf_codes).to(device)
        if isinstance(recipe.shape, OwnShape):  # Refuse before the long wait what could not be exported after it.
            trial, few = copy.deepcopy(network), dataclasses.replace(recipe, quantized_steps=0)
            quantize(trial, next(iter(tests.values())), few, rng)
            package(name, instrument, edges, irf_codes, trial.cpu())
        examples = simulate(instrument, edges, pixels, rng, advance)
        examples = examples if labelled is None else labelled.mix(own, examples)

        train_in_float(network, examples, recipe, rng, advance)
        in_float = [test.errors(loop.predict(network, test)).tolist() for test in tests.values()]
        formats = quantize(network, examples, recipe, rng, advance)
        model = package(name, instrument, edges, irf_codes, network.cpu())
    in_fixed_point = [test.errors(_fixed_outputs(model, test)).tolist() for test in tests.values()]
    training = {"seed": seed, "errors": {"photons": list(tests), "float": in_float, "fixed": in_fixed_point}}
    if isinstance(recipe.shape, OwnShape):  # Its code cannot go in the file, so its weights would be of no use there.
        return dataclasses.replace(model, training=training)
    weights = io.BytesIO()
    np.savez(weights, allow_pickle=False, **{key: values.numpy() for key, values in network.state_dict().items()})
    described = {"shape": type(recipe.shape).__name__, "formats": {key: vars(each) for key, each in formats.items()}}
    return dataclasses.replace(
        model,
        training=training | {"recipe": dataclasses.asdict(recipe), "network": described},
        attachments={**model.attachments, WEIGHTS: weights.getvalue()},
    )


def export_as_it_is(name: str, instrument: Instrument, recipe: TrainingRecipe) -> Model | None:
    """A model of a user's trained module with its own quantizers, or None if the engines cannot follow those."""
    assert isinstance(recipe.shape, OwnShape)
    edges = window_edges(instrument)
    windows = len(edges) - 1
    network = recipe.shape.as_it_is(windows, input_size(windows))
    try:
        return package(name, instrument, edges, input_size(windows), network)
    except GraphError as error:
        _log.warning("The module's scales are moved to powers of two, which changes its outputs a little: %s", error)
        return None


def restore_network(model: Model) -> SplitNetwork:
    """The Brevitas network that a model was exported from."""
    description = model.training["network"]
    shape = _SHAPES[description["shape"]](**model.training["recipe"]["shape"])
    network = shape.build(model.windows, model.irf_graph.types["irf"].size)
    attach(network, {name: Format(**format) for name, format in description["formats"].items()})
    with np.load(io.BytesIO(model.attachments[WEIGHTS]), allow_pickle=False) as weights:
        network.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()})
    return network.eval()


def package(name: str, instrument: Instrument, edges: tuple[int, ...], irf_codes: int, network: SplitNetwork) -> Model:
    """Export and lower a quantized network. Raises `GraphError` where an engine could not run it exactly."""
    irf_file = to_qonnx(network.irf, {"irf": TensorType((irf_codes,), IRF)})
    irf_graph = lower(irf_file)
    pixel_file = to_qonnx(network.pixel, pixel_inputs(len(edges) - 1, irf_graph.output))
    pixel_graph = lower(pixel_file)
    flatten(irf_graph), flatten(pixel_graph)
    codes = random_inputs(pixel_graph, _CHECKED_PIXELS, 0)
    found = on_codes(pixel_graph, running(copy.deepcopy(network.pixel)))(**codes)
    expect(np.array_equal(found, pixel_graph.evaluate(**codes)), "the exported graph differs from its Brevitas network")
    return Model(
        name=name,
        instrument=instrument,
        ranges=trained_ranges(instrument),
        edges=edges,
        irf_graph=irf_graph,
        pixel_graph=pixel_graph,
        attachments={IRF_QONNX: irf_file, PIXEL_QONNX: pixel_file},
    )


def _fixed_outputs(model: Model, examples: Examples) -> np.ndarray:
    context = cpu.evaluate(model.irf_graph, irf=examples.irf).repeat(examples.decay.shape[1], 0)
    decay, brightness = (codes.reshape(len(context), -1) for codes in (examples.decay, examples.brightness))
    return cpu.evaluate(model.pixel_graph, decay=decay, brightness=brightness, context=context) * RESULT.step
