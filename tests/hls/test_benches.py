import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

from flimfpga.common.errors import InputError
from flimfpga.fixed import operations as ops
from flimfpga.fixed import reference
from flimfpga.fixed.graph import Builder
from flimfpga.fixed.model import pixel_inputs
from flimfpga.fixed.pixels import RESULT
from flimfpga.fixed.probes import probe
from flimfpga.hls import vitis
from flimfpga.sim.benches import hls_runner
from flimfpga.sim.benches.runner import BenchError, run_benches
from tests.graphs import random_model

WEIGHTS = np.random.default_rng(0).integers(-127, 128, (19, 7))


def run_hls_benches(model, front_end, pixels, verilog=None, **options):
    network = hls_runner.read_verilog(verilog) if verilog else hls_runner.stand_in(model)
    design = hls_runner.hls_design(model)
    sources = vars(network.under(hls_runner.hls_shell(model, design)))
    return run_benches(model, front_end, pixels, design=design, **sources, **options)


def linear_model():
    """One weighted sum of the 19 input codes an output, over 1,024."""
    model = random_model(bins=16, context=2)
    inputs = pixel_inputs(16, model.irf_graph.output)
    add = Builder(**inputs)
    decay, brightness, context = (
        add(ops.Dense(weights, RESULT.frac + 10 - inputs[name].format.frac, np.zeros(7, int)), name)
        for name, weights in zip(inputs, np.split(WEIGHTS, [16, 17]), strict=True)
    )
    add(ops.Requantize(RESULT), add(ops.Add(), add(ops.Add(), decay, brightness), context))
    return dataclasses.replace(model, pixel_graph=add.graph())


def vitis_like(folder, weights):
    shutil.copytree(Path(__file__).parent / "vitis_like", folder, dirs_exist_ok=True)
    rows = [column[::-1].astype(np.int8).tobytes().hex() + "\n" for column in weights.T]
    (folder / "flim_network_weights_ROM.dat").write_text("".join(rows))


@pytest.mark.needs("g++", "verilator")
def test_every_bench_passes_with_the_stand_in():
    model = random_model()
    front_end, pixels, _ = probe(model, 48)
    assert run_hls_benches(model, front_end, pixels) == reference.run(model, front_end, pixels)


@pytest.mark.needs("iverilog")
def test_the_benches_judge_the_verilog_that_they_are_pointed_at(tmp_path):
    model = linear_model()
    front_end, pixels, _ = probe(model, 20)
    vitis_like(tmp_path / vitis.VERILOG, WEIGHTS)
    options = {"benches": ["reset_in_mid_frame"], "simulator": "icarus"}
    results = run_hls_benches(model, front_end, pixels, verilog=tmp_path, **options)
    assert results == reference.run(model, front_end, pixels)

    vitis_like(tmp_path, WEIGHTS + (np.arange(WEIGHTS.size) == 30).reshape(WEIGHTS.shape))
    with pytest.raises(BenchError, match=r"bench pixel_stream failed: pixel \d+ has codes"):
        run_hls_benches(model, front_end, pixels, verilog=tmp_path, **options | {"benches": []})


def test_a_folder_without_the_verilog_is_named(tmp_path):
    model = random_model()
    with pytest.raises(InputError, match=r"has no flim_network.v; give a project from `flimfpga build --core hls`"):
        run_hls_benches(model, *probe(model, 1)[:2], verilog=tmp_path)
