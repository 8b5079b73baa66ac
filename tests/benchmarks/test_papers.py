import dataclasses
import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.papers import claims, erbas, fit_free, least_squares, methods, networks, store, tables, thinning, wang
from benchmarks.papers.acquisition import TAU1, TAU2, TAU_AMP, MethodScore
from benchmarks.papers.setups import ERBAS, STEADY, WANG
from benchmarks.papers.sizes import QUICK
from benchmarks.papers.training import Schedule, train
from flimfpga.common import files
from flimfpga.common.errors import InputError
from flimfpga.fixed.irf_input import EXTRA_CODES
from flimfpga.fixed.model_file import load_model
from flimfpga.train.transformer import CrossAttention, SelfAttention

FITS = least_squares.marquardt, least_squares.variable_projection, least_squares.with_offset, methods.maximum_likelihood
FIT_FREE = fit_free.centre_of_mass, fit_free.phasor


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "cache_folder", lambda: tmp_path)


def decays(taus_ns, *, snr_db, fraction=1.0, pixels=12):
    test = wang.Test(name="", taus_ns=tuple((tau, tau) for tau in taus_ns), snr_db=(snr_db, snr_db), fraction=fraction)
    return wang.simulate(test, 0.167, pixels, np.random.default_rng(0))


def steps(setup, heights_mm):
    ones = np.ones((len(heights_mm), 1))
    return erbas.surface(
        setup, np.array(heights_mm), (ones, ones, 1e5 * ones[:, 0]), ((0.2, 3),), np.random.default_rng(0)
    )


@pytest.mark.parametrize("method", [*FITS, *FIT_FREE])
@pytest.mark.parametrize("tau_ns", [0.5, 4.0])
def test_baselines_find_a_bright_dye(method, tau_ns):
    data, truth = decays([tau_ns], snr_db=55)
    assert MethodScore(method(data)[:, TAU_AMP], truth).error < 0.015


@pytest.mark.parametrize("method", FITS)
def test_fits_find_both_components(method):
    data, _ = decays([0.7, 3.0], snr_db=58, fraction=0.6)
    assert method(data)[:, [TAU_AMP, TAU1, TAU2]].mean(0) == pytest.approx([1.62, 0.7, 3.0], rel=0.03)


@pytest.mark.parametrize("method", FITS[:2])
def test_least_squares_is_unbiased_and_gives_a_value_with_few_photons(method):
    data, truth = decays([2.0], snr_db=23, pixels=600)
    score = MethodScore(method(data)[:, TAU_AMP], truth)
    assert abs(score.bias) < 0.015
    assert score.error < 1.4 / np.sqrt(200)
    assert score.missing == 0


@pytest.mark.parametrize("method", [least_squares.with_offset, *FIT_FREE])
def test_a_pixels_own_irf_removes_its_height(method):
    assert method(steps(STEADY, [0, 10, 20]))[:, TAU_AMP] == pytest.approx(1, abs=0.02)


def test_without_correction_a_higher_step_reads_shorter():
    low, high = least_squares.without_offset(steps(STEADY, [0, 20]))[:, TAU_AMP]
    assert low == pytest.approx(1, abs=0.02)
    assert high < 0.9


def test_jitter_delays_successive_decays_by_a_gate_and_the_offset_fit_undoes_it():
    data = steps(ERBAS, [10] * 4)
    assert np.diff(fit_free.centre_of_mass(data)[:, TAU_AMP]) == pytest.approx(ERBAS.instrument.bin_ns, abs=0.02)
    assert least_squares.with_offset(data)[:, TAU_AMP] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("build", "setup", "outputs", "published"),
    [(networks.PaperMixer, WANG, 1, 26_081), (networks.Cnn, WANG, 1, 17_409), (networks.FliNet, ERBAS, 3, 824_000)],
)
def test_networks_have_about_the_published_size(build, setup, outputs, published):
    network = build(setup.instrument)
    assert network(torch.rand(5, setup.instrument.bins), None).shape == (5, outputs)
    assert networks.parameters(network) == pytest.approx(published, rel=0.06)


@pytest.mark.parametrize("differential", [True, False])
def test_mflinet_has_two_encoder_blocks_an_input_and_a_decoder_an_output(differential):
    torch.manual_seed(0)
    network, bins = networks.MFliNet(ERBAS.instrument, differential=differential), ERBAS.instrument.bins
    attentions = [module for module in network.modules() if isinstance(module, SelfAttention)]
    assert [each.minus_lambda is not None for each in attentions] == [differential] * (2 + 2 + 3)
    crossings = [module.project.weight for module in network.modules() if isinstance(module, CrossAttention)]
    outputs = network(torch.rand(4, bins), torch.rand(4, bins + EXTRA_CODES)).sum(0)
    used = [[bool(g.any()) for g in torch.autograd.grad(output, crossings, retain_graph=True)] for output in outputs]
    assert sorted(used) == sorted(np.eye(3, dtype=bool).tolist())


def test_the_shipped_mixer_needs_under_a_quarter_of_the_papers_multiply_adds():
    papers = networks.float_multiply_adds(networks.PaperMixer(WANG.instrument), WANG.instrument.bins)
    embedding, tokens, channels, head = 26 * 10 * 16, 16 * 2 * 26 * 16, 26 * 2 * 16 * 16, 416 * 56 + 56 * 16 + 16
    assert papers == embedding + tokens + channels + head
    assert WANG.instrument.bins < networks.fixed_multiply_adds(load_model(wang.SHIPPED)) < papers / 4


@pytest.mark.usefixtures("empty_cache")
def test_training_learns_and_is_then_read_from_the_cache(monkeypatch):
    schedule = Schedule(decays=2000, validation=0.2, batch=40, rate=4e-3, epochs=3)
    first = train("", networks.PaperMixer, WANG, schedule)
    monkeypatch.setattr("benchmarks.papers.training._train", pytest.fail)
    again = train("", networks.PaperMixer, WANG, schedule)
    data, truth = decays([3.0], snr_db=38)
    assert np.array_equal(*(methods.network(each)(data) for each in (first, again)), equal_nan=True)
    assert MethodScore(methods.network(again)(data)[:, TAU_AMP], truth).error < 0.2


@pytest.mark.usefixtures("empty_cache")
def test_patience_stops_a_training_that_gains_nothing():
    schedule = Schedule(decays=400, validation=0.5, batch=200, rate=0, epochs=50, patience=3)
    assert len(train("", networks.PaperMixer, WANG, schedule).losses) == 4


@pytest.mark.usefixtures("empty_cache")
def test_the_cache_tells_apart_large_arrays_that_differ_in_one_value():
    data, _ = decays([1.0], snr_db=30)
    other = dataclasses.replace(data, words=data.words.copy())
    other.words[6, 128] += 500
    kept = methods.kept(fit_free.centre_of_mass)
    assert kept(data)[6, TAU_AMP] < kept(other)[6, TAU_AMP]
    assert store.remembered(lambda: {"x": np.ones(1)}, 1) == store.remembered(pytest.fail, 1)


def test_rebinning_keeps_each_photon_and_its_time():
    counts = np.array([[0, 4000, 0, 0], [0, 0, 0, 10]])
    rebinned = thinning.rebin(counts, np.array([0, 1.25, 3, 4]), np.random.default_rng(0))
    assert rebinned.sum(1).tolist() == [4000, 10]
    assert rebinned == pytest.approx(np.array([[1000, 3000, 0], [0, 0, 10]]), rel=0.08)


def test_thinning_lowers_the_ssim_of_measured_images(measured):
    found = thinning.run(measured / "vf21-sdt", {"fit": least_squares.variable_projection}, QUICK)
    half, tenth = (by_method["fit"] for by_method in found.values())
    assert np.nanmedian(half.whole, axis=(1, 2)) == pytest.approx([1.979, 1.675, 2.139], rel=0.1)
    assert 1 > half.ssim > tenth.ssim > 0


def test_a_folder_without_an_irf_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"must hold \.sdt images and one IRF"):
        thinning.run(tmp_path, {}, QUICK)


def test_the_ratio_of_two_errors_has_the_spread_that_it_states():
    rng, truth = np.random.default_rng(0), np.ones(500)
    shared, own = rng.normal(0, 0.1, (2, 400, 500))
    ratios, stated = np.transpose(
        [MethodScore(1 + a + b, truth).ratio_to(MethodScore(1 + a, truth)) for a, b in zip(shared, own, strict=True)]
    )
    assert ratios.mean() == pytest.approx(np.sqrt(2), rel=0.01)
    assert stated.mean() == pytest.approx(ratios.std(), rel=0.1)


def test_verdicts_follow_the_numbers():
    def ablation(differential, plain):
        seeds = ([SimpleNamespace(errors_ns=[error]) for error in errors] for errors in (differential, plain))
        return claims.ablation(SimpleNamespace(networks=dict(zip((erbas.MFLINET, erbas.PLAIN), seeds, strict=True))))

    assert ablation([1.0, 1.1, 0.9], [2.0, 2.1, 1.9]).high < 0
    assert (level := ablation([1.0, 1.1, 0.9], [1.1, 1.2, 0.9])).low < 0 < level.high

    score = functools.partial(MethodScore, truth=np.ones(2))
    near, far = score(np.array([1.1, 0.9])), score(np.array([1.2, 0.8]))
    contests = {"won": {wang.SHIPPED: near, wang.MIXER: far}, "lost": {wang.SHIPPED: far, wang.MIXER: near}}
    assert tables.losses(SimpleNamespace(contests=contests)) == {"lost": (wang.MIXER, pytest.approx(2))}
    assert tables.mean_error(contests.values(), wang.SHIPPED) == pytest.approx(np.sqrt(0.1 * 0.2))
