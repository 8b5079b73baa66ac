"""What belongs to the instrument is taken off, what belongs to the sample stays, and neither moves the other."""

import numpy as np
import pytest

from flimfpga import fit
from tests.calibration.scenery import EDGES, RAMP, SIDE, STEP, Scope, errors
from tests.fitting.dyes import Bench

MIXTURE = {"long_ns": 2.6, "fraction": 0.7}
SAMPLES = {
    "a gradient of lifetime": {"long_ns": 1 + 3 * RAMP},
    "a step to a long lifetime": {"long_ns": 1.5 + 4.5 * STEP},
    "a step to a short lifetime": {"long_ns": 2.5 - 2.25 * STEP},
    "a gradient of a short component": {"long_ns": 2.5, "short_ns": 0.25, "fraction": 0.7 * RAMP},
    "a step of a short component": {"long_ns": 2.5, "short_ns": 0.2, "fraction": 0.6 * STEP},
    "a narrow band of a short component": {"long_ns": 2.5, "short_ns": 0.25, "fraction": 0.6 * (RAMP > 0.86)},
    "a narrow band of a long component": {"long_ns": 5.0, "short_ns": 1.5, "fraction": 1 - 0.3 * (RAMP > 0.86)},
}
TROUBLES = {
    "a skew": {"shift_ns": 0.25 * RAMP.round(1)},
    "two halves of a sensor": {"shift_ns": 0.12 * STEP},
    "a patch of scatter": {"scatter": 0.06 * STEP},
    "scatter all over": {"scatter": 0.05},
    "scatter under a skew": {"scatter": 0.08 * STEP, "shift_ns": 0.2 * RAMP.round(1)},
}


def assert_right(maps, truth, within=(0.05, 0.03)):
    for where in EDGES:
        assert (abs(errors(maps, truth, where)) < within).all(), errors(maps, truth, where)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_samples_own_structure_is_no_field(name):
    scope = Scope()
    curves, truth = scope.columns(**SAMPLES[name])
    maps = scope.fit(scope.image(curves), binning=3)  # Pooling would flatten a gradient at the image's border.
    assert_right(maps, truth)
    assert not {"scatter_share", "flat_level"} & set(maps.summary["calibration"]["field_ranges"])
    # For single lifetimes, scatter all over is the same as a shift in proportion to the lifetime.
    assert np.ptp(maps.fields["shift_ps"]) <= (25 if name == "a gradient of lifetime" else 0)


@pytest.mark.parametrize("name", TROUBLES)
def test_a_trouble_of_timing_is_taken_off_a_mixture(name):
    scope = Scope()
    curves, truth = scope.columns(**MIXTURE, **TROUBLES[name])
    maps = scope.fit(scope.image(curves))
    assert_right(maps, truth)
    assert maps.summary["regions"][0]["tau_amp_ns"] == pytest.approx(truth[0][0], rel=0.05)


@pytest.mark.parametrize("where", [STEP, 1 - STEP, RAMP, 1.0], ids=["right", "left", "rising", "all over"])
def test_scatter_and_a_skew_are_told_apart(where):
    """Either, taken for the other, leaves a false short component that halves tau_amp."""
    rng, worst = np.random.default_rng(1), []
    for seed in range(5):
        scope, skew_ns = Scope(seed), rng.choice([-1, 1]) * rng.uniform(0.05, 0.3) * RAMP.round(1)
        decay = rng.uniform((1.5, 0.35, 0), (3.5, 0.7, 0.7))
        curves, truth = scope.columns(*decay, skew_ns - skew_ns.min(), rng.uniform(0.03, 0.15) * where)
        maps = scope.fit(scope.image(curves))
        worst.append(max(abs(errors(maps, truth, edge)[0]) for edge in EDGES))
    assert np.median(worst) < 0.04
    assert max(worst) < 0.15


def test_a_true_gradient_survives_a_skew_and_stray_light_along_it():
    scope = Scope()
    curves, truth = scope.columns(long_ns=1 + 2 * RAMP, shift_ns=0.2 * RAMP.round(1))
    maps = scope.fit(scope.image(curves) + 2 * RAMP[:, None])
    assert_right(maps, truth)
    assert np.ptp(maps.fields["shift_ps"]) == pytest.approx(200, rel=0.15)
    assert np.ptp(maps.fields["flat_level"]) == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_light_added_in_one_place_moves_no_other(seed):
    scope = Scope(seed)
    rng = scope.rng
    counts, options = (
        scope.record(scope.image(scope.columns(rng.uniform(2, 3.5), fraction=rng.uniform(0, 0.7))[0])),
        scope.timing,
    )
    (y, x), side, lit = rng.integers(30, 38, 2), rng.integers(2, 11), counts.copy()
    lit[y : y + side, x : x + side] += rng.poisson(10 ** rng.uniform(0, 1.7), (side, side, 256)).astype(np.uint16)
    irf = scope.irf()
    before, after = (fit(each, irf=irf, **options) for each in (counts, lit))
    for name in "tau_amp_ns", "tau_int_ns":
        assert np.median((getattr(after, name) / getattr(before, name))[:24]) == pytest.approx(1, abs=0.015)


@pytest.mark.parametrize("seed", range(3))
def test_light_added_in_one_frame_moves_no_other(seed):
    scope = Scope(seed)
    counts = scope.record(np.stack([scope.image(scope.columns(**MIXTURE)[0], 600)[:20, :20]] * 5))
    lit, irf = counts.copy(), scope.irf()
    lit[2] += scope.rng.poisson(scope.rng.uniform(0.3, 10), lit[2].shape).astype(np.uint16)
    before, after = (
        np.array([row["tau_int_ns"] for row in fit(each, irf=irf, **scope.timing).summary["regions"]])
        for each in (counts, lit)
    )
    assert np.delete(after / before, 2) == pytest.approx(1, abs=0.01)
    assert after[2] == pytest.approx(before[2], rel=0.08)


@pytest.mark.parametrize("seed", range(4))
def test_a_regions_lifetime_does_not_depend_on_what_else_is_in_the_image(seed):
    scope, labels = Scope(seed), np.tile(1 + STEP.astype(int), (SIDE, 1))
    own, irf, found = scope.record(scope.image(scope.columns(**MIXTURE)[0])), scope.irf(), []
    for long_ns, fraction, photons in (2.6, 0.7, 1500), (*scope.rng.uniform((0.5, 0, 300), (7, 0.8, 6000)),):
        other = scope.record(scope.image(scope.columns(long_ns, fraction=fraction)[0], photons))
        maps = fit(np.where(labels[..., None] == 1, own, other), irf=irf, roi=labels, **scope.timing)
        region = maps.summary["regions"][0]
        found.append([region["tau_amp_ns"], region["tau_int_ns"], np.median(maps.tau_int_ns[EDGES[0]])])
    assert found[1] == pytest.approx(found[0], rel=0.03)


@pytest.mark.parametrize("growing", ["fraction", "scatter", "shift_ns"])
def test_a_small_change_in_the_data_makes_a_small_change_in_the_result(growing):
    """Noise is held fixed while a component, or a trouble, grows from nothing to plain to see."""
    scope = Scope()
    irf, noise, found = scope.irf(), scope.rng.standard_normal((24, SIDE, 256)), []
    for size in np.linspace(0, {"fraction": 0.1, "scatter": 0.015, "shift_ns": 0.04}[growing], 11):
        mean = scope.image(scope.columns(2.5, 0.7, **{growing: size * (1 if growing == "fraction" else STEP)})[0], 400)[
            :24
        ]
        maps = fit(mean + 5 + np.sqrt(mean + 5) * noise, irf=irf, background=5, method="mle", **scope.timing)
        found.append([maps.summary["regions"][0]["tau_amp_ns"], np.median(maps.tau_int_ns[EDGES[1]])])
    assert abs(np.diff(np.log(found), axis=0)).max() < 0.025


def test_a_variety_of_lifetimes_is_no_background_even_through_a_wide_gate():
    scope = Scope(name="spad64", bin_ns=12.5 / 64, centre_ns=4.3, fwhm_ns=0.3)
    taus = scope.rng.uniform(0.3, 5, (SIDE * SIDE, 1))
    expected = 3000 * scope.response.shapes(taus, np.ones_like(taus), 0.06).reshape(SIDE, SIDE, -1)
    assert scope.fit(expected, binary_frames=255).summary["calibration"]["background_share"] == pytest.approx(
        0.06, abs=0.01
    )


def test_a_reflection_is_left_out_and_reported():
    scope = Scope()
    curves, truth = scope.columns(**MIXTURE)
    maps = scope.fit(scope.image(curves + 0.04 * scope.response.irf(5.0)))
    assert_right(maps, truth)
    ((start_ns, stop_ns),) = maps.summary["calibration"]["discounted_ns"]
    assert 6 < start_ns < 6.5 < stop_ns < 7.2
    assert np.isnan(maps.summed.residuals[round(6.5 / scope.instrument.bin_ns)])


@pytest.mark.parametrize("seed", range(3))
def test_a_lifetime_near_the_period_beside_a_short_one_is_no_dark_level(seed):
    scope = Scope(seed)
    curves, truth = scope.columns(np.where(STEP, 10.5, 1.0))
    maps = scope.fit(scope.image(curves, 300))
    assert all(abs(errors(maps, truth, edge)).max() < 0.06 for edge in EDGES)


@pytest.mark.parametrize("model", ["mixer", "diff"])
@pytest.mark.parametrize("trouble", [{"scatter": 0.08 * STEP}, {"shift_ns": 0.2 * RAMP}], ids=["scatter", "skew"])
def test_what_a_field_leaves_is_no_short_component_to_a_network(model, trouble):
    scope = Scope()
    curves, truth = scope.columns(1.7, **trouble)
    maps = scope.fit(scope.image(curves, 2500), method="network", model=model)
    assert all(abs(errors(maps, truth, edge)).max() < 0.03 for edge in EDGES)


@pytest.mark.parametrize("model", ["mixer", "diff"])
@pytest.mark.parametrize(("photons", "column"), [(200, 20), (1500, 21), (6000, 22)])
def test_a_step_of_timing_within_a_tile_moves_no_other_tile(model, photons, column):
    scope = Scope()
    curves, truth = scope.columns(2.5, 0.35, fraction=0.15 * STEP, shift_ns=0.14 * (np.arange(SIDE) >= column))
    maps = scope.fit(scope.image(curves, photons), method="network", model=model)
    assert_right(maps, truth, within=(0.04, 0.03))


def test_a_short_component_that_lies_along_a_step_of_timing_is_no_shift():
    scope, band = Scope(), abs(RAMP - 0.5) < 0.08
    curves, truth = scope.columns(2.5, 0.35, fraction=0.5 * band, shift_ns=0.12 * (RAMP > 0.5))
    assert abs(errors(scope.fit(scope.image(curves, 2000)), truth, np.s_[:, band])).max() < 0.04


@pytest.mark.parametrize("seed", range(2))
def test_a_steep_skew_is_followed_in_a_dim_image(seed):
    scope = Scope(seed)
    curves, truth = scope.columns(2.5, shift_ns=0.6 * (RAMP - 0.5))
    maps = scope.fit(scope.image(curves, 40))
    assert np.nanmean(abs(maps.tau_amp_ns / truth[0] - 1)) < 0.06


@pytest.mark.parametrize("seed", range(8))
def test_flat_light_under_three_components_is_no_long_lifetime(seed):
    """The search may merge two of them, and spend the third on the flat light."""
    bench, taus_ns, amplitudes = Bench(), np.array([0.25, 1.5, 3.0]), np.array([0.4, 0.4, 0.2])
    bench.rng = np.random.default_rng(seed)
    counts = bench.dye(taus_ns, 1500, amplitudes=amplitudes, background=0.07)
    maps = fit(counts, irf=bench.irf(), method="mle", **bench.timing)
    assert np.median(maps.tau_int_ns) == pytest.approx(amplitudes @ taus_ns**2 / (amplitudes @ taus_ns), rel=0.1)


def test_an_irf_that_was_edited_in_place_is_described_anew():
    scope = Scope()
    data, irf = scope.record(scope.image(scope.columns(2.5)[0])), scope.irf()
    before = fit(data, irf=irf, **scope.timing).summary["calibration"]["irf_shift_ps"]
    irf[:] = np.roll(irf, 1)
    after = fit(data, irf=irf, **scope.timing).summary["calibration"]["irf_shift_ps"]
    assert before - after == pytest.approx(12_500 / 256, abs=3)
