import dataclasses

import numpy as np
import pytest
import torch

from flimfpga.pooling import reference, survey
from flimfpga.pooling.configuration import Contrast, entry_settings
from flimfpga.pooling.parameters import Parameters
from flimfpga.pooling.settings import LOG_FRAC, RESULT_FRAC, SHARE_FRAC, Guide
from flimfpga.train.pooling import loop
from flimfpga.train.pooling.__main__ import main
from flimfpga.train.pooling.examples import ImageExamples
from flimfpga.train.pooling.network import PoolingNetwork, _Differences
from tests.pooling.dyes import RESPONSES, SCALE, TAUS_NS, X, Y, light, record


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    rng, network = np.random.default_rng(0), PoolingNetwork()
    examples = ImageExamples.draw(30, rng)
    batch = list(map(torch.from_numpy, examples.batch(12, rng)))
    before = loop.losses(network, *batch)[0].item()
    loop.fit(network, examples, 30, rng)
    return network, before, loop.losses(network, *batch)[0].item()


def test_training_lowers_the_error(trained):
    _, before, after = trained
    assert after < before - 0.03


def test_what_is_trained_is_what_the_integers_compute(trained):
    network, features = trained[0], np.linspace(-1, 1, survey.FEATURES, dtype=np.float32)
    windows, usable = record(light(np.where(X < Y, 1.0, 2.0), 40))[:32, :32], (X * Y % 13 > 0)[:32, :32]
    entry = entry_settings(Contrast.of(RESPONSES, TAUS_NS, RESPONSES[120]), SCALE, np.zeros(16), 0)
    exact = reference.pool(dataclasses.replace(entry, passes=network.export().passes(features)), windows, usable)

    shares, guides = reference.enter(entry, np.moveaxis(windows, -1, 0).astype(int))
    planes = torch.tensor(np.vstack([guides / (1 << LOG_FRAC), shares[5:6]]), dtype=torch.float32)[:, None]
    tags = torch.tensor(np.array([usable - 1, np.full(usable.shape, -1)]))[:, None]
    with torch.no_grad():
        *guides, share = (plane[0].numpy() for plane in network(planes, tags, torch.tensor(features)[None]))
    assert (share - exact.windows[..., 5]).std() < 3e-4 * (1 << SHARE_FRAC)
    assert abs(guides[Guide.PHOTONS] - exact.photons / (1 << RESULT_FRAC)).mean() < 0.05


def test_the_gradient_of_the_differences():
    torch.manual_seed(0)
    allowed, plane = (torch.rand(8, 1, 5, 6) > 0.3).double(), torch.randn(1, 5, 6, dtype=float, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: _Differences.apply(x, allowed, 2), plane, fast_mode=True)


def test_the_recipe_is_repeatable(tmp_path):
    threads, paths = torch.get_num_threads(), [tmp_path / "first.json", tmp_path / "second.json"]
    for path in paths:
        main([str(path), "--samples", "6", "--steps", "2"])
    torch.set_num_threads(threads)
    assert paths[0].read_text() == paths[1].read_text()
    assert Parameters.load(paths[0]).hidden_weights.any()
