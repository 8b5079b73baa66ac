import dataclasses

import numpy as np
import onnx
import pytest
import torch
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.infer_shapes import InferShapes

from flimfpga.fixed.formats import Format
from flimfpga.fixed.model_file import describe_graph, load_model, save_model, shipped_names
from flimfpga.fixed.operations import GraphError, TensorType
from flimfpga.fixed.probes import probe
from flimfpga.fixed.steps import Sum, flatten
from flimfpga.physics.instrument import Instrument
from flimfpga.quantize.export import to_qonnx
from flimfpga.quantize.lowering import lower
from flimfpga.quantize.quantizers import Precision, correct_biases, quantizer
from flimfpga.quantize.recipe import IRF_QONNX, PIXEL_QONNX, RECIPES, make_model
from flimfpga.train.layers import DenseLayer
from flimfpga.train.loop import seeded
from flimfpga.train.mixer import MixerShape
from flimfpga.train.transformer import TransformerShape
from flimfpga.verification import verify

SMALL = Instrument(bins=24, bin_ns=0.5, period_ns=12.5, irf_fwhm_ns=(0.6, 0.9))


def brief(seed=0, **changes):
    recipe = dataclasses.replace(RECIPES["mixer"], pixels=1000, float_steps=10, quantized_steps=4, **changes)
    return make_model("brief", SMALL, recipe, seed)


def terms(model):
    return sum(
        len(step.terms) for layer in flatten(model.pixel_graph).layers for step in layer if isinstance(step, Sum)
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"shape": MixerShape(blocks=2, tokens=5, channels=3), "precision": Precision(4, 8)},
        {"shape": TransformerShape(encoder_blocks=2, differential=False, tokens=5, keys=3, gates=8)},
        {"shape": TransformerShape(decoders=3, channels=4, keys=1, gates=8)},
    ],
    ids=["narrow mixer", "plain attention", "three decoders"],
)
def test_other_shapes_need_no_new_code_to_be_bit_exact(changes):
    assert set(verify(brief(**changes), stages=["brevitas", "qonnx", "cpu"])) == {"brevitas", "qonnx", "cpu"}


def test_the_seed_decides_the_file(tmp_path):
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        save_model(brief(seed), tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()


def test_pruning_removes_its_share_of_the_terms():
    assert terms(brief(prune=0.4)) / terms(brief(prune=0.0)) == pytest.approx(0.6, abs=0.06)


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_graphs_are_what_their_qonnx_lowers_to(name):
    model = load_model(name)
    for file, graph in (IRF_QONNX, model.irf_graph), (PIXEL_QONNX, model.pixel_graph):
        assert describe_graph(lower(model.attachments[file])) == describe_graph(graph)


def test_qonnxs_own_executor_agrees_on_an_ordinary_pixel():
    model = load_model("spad64-mixer")
    front_end, pixels, _ = probe(model, 1)
    prepared, graph = front_end.prepare(pixels.words, pixels.dark), model.pixel_graph
    codes = {"decay": prepared.decay, "brightness": prepared.brightness, "context": pixels.context}
    values = {name: (x * graph.types[name].format.step).astype(np.float32) for name, x in codes.items()}
    file = ModelWrapper(onnx.load_from_string(model.attachments[PIXEL_QONNX])).transform(InferShapes())
    assert np.array_equal(execute_onnx(file, values)["output"] / graph.output.format.step, graph.evaluate(**codes))


@pytest.mark.parametrize(("module", "node"), [(torch.nn.Sigmoid(), "Sigmoid"), (torch.nn.Linear(4, 2), "Gemm")])
def test_a_node_without_an_exact_form_is_refused(module, node):
    with pytest.raises(GraphError, match=f"this {node} node has no exact"):
        lower(to_qonnx(module, {"x": TensorType((4,), Format(8, 4))}))


def test_corrected_biases_keep_the_mean_output_through_coarse_weights():
    with seeded(0):
        layer, x = DenseLayer(200, 4), 1 + 0.1 * torch.randn(500, 200)
    before = layer(x).mean(0)
    layer.weight_quantizer = quantizer(Format(4, 3))
    assert (layer(x).mean(0) - before).abs().max() > 0.1
    correct_biases(layer, (x,))
    assert (layer(x).mean(0) - before).abs().max() < 1e-4
