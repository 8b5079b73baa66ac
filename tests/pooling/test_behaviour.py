"""What the shipped parameters do to samples whose right answer is known."""

import dataclasses

import numpy as np
import pytest

from flimfpga.pooling.configuration import examine
from flimfpga.pooling.cpu import pool
from flimfpga.pooling.settings import REACH, RESULT_FRAC, SHARE_FRAC
from flimfpga.pooling.survey import Patches
from tests.pooling.dyes import DELAYS, RESPONSES, SCALE, SIDE, TAUS_NS, X, Y, light, record


def settings_for(windows, *, surveyed=True, usable=None, tags=None, **options):
    patches = Patches.of(windows, usable, tags) if surveyed else None
    mean = windows.sum((0, 1), float)
    return examine(RESPONSES[::8], TAUS_NS[::8], mean, noise_scale=SCALE, patches=patches, **options).settings()


def pooled(windows, **options):
    return pool(settings_for(windows, **options), windows, options.get("usable"), options.get("tags"))


def lifetime(windows):
    """From the mean root of the delay, which is nearly as good as a fit."""
    return np.interp(windows @ DELAYS / np.maximum(windows.sum(-1), 1e-9), RESPONSES @ DELAYS, TAUS_NS)


def rms(windows, truth_ns, where=...):
    return np.sqrt(np.mean(np.log(lifetime(windows) / truth_ns)[where] ** 2))


def photons_of(result):
    return 2 ** (result.photons / (1 << RESULT_FRAC))


@pytest.mark.parametrize(("surveyed", "gain"), [(True, 11), (False, 8)])
def test_a_dim_uniform_field_is_pooled_widely(surveyed, gain):
    windows = record(light(2.0, 35))
    assert rms(pooled(windows, surveyed=surveyed).windows, 2.0) < rms(windows, 2.0) / gain


@pytest.mark.parametrize("tau_ns", [0.5, 3.0])
@pytest.mark.parametrize(
    ("photons", "dark_variance"), [(1, 0), (3, 0), (10, 0), (35, 0), (1e5, 0), (30, 10), (100, 100)]
)
def test_brightness_does_not_pass_for_lifetime(photons, dark_variance, tau_ns):
    windows = record(light(tau_ns, photons), dark_variance=dark_variance)
    found = np.median(lifetime(pooled(windows, dark_variance=dark_variance).windows))
    assert found == pytest.approx(lifetime(windows.sum((0, 1))), rel=0.015)


@pytest.mark.parametrize("photons", [200, 5000])
@pytest.mark.parametrize("tags", [None, Y], ids=["one IRF", "an IRF a row"])
@pytest.mark.parametrize("taus_ns", [(0.3, 5), (0.7, 1.5)])
def test_pixels_unlike_all_their_neighbours_come_to_no_harm(taus_ns, photons, tags):
    truth_ns = np.random.default_rng(1).uniform(*taus_ns, (SIDE, SIDE))
    windows = record(light(truth_ns, photons))
    assert rms(pooled(windows, tags=tags).windows, truth_ns) < 1.01 * rms(windows, truth_ns)


def test_a_sensor_with_a_slight_pattern_of_its_own_is_still_pooled():
    windows = record(light(2 * np.exp(np.random.default_rng(1).normal(0, 0.03, (SIDE, SIDE))), 2000))
    assert np.median(photons_of(pooled(windows))) > 3 * 2000


@pytest.mark.parametrize("photons", [100, 1000, 1e5])
def test_an_edge_that_the_light_does_not_mark_stays_sharp(photons):
    truth_ns = np.where(X + Y // 3 < 60, 1.2, 3.0)
    windows = record(light(truth_ns, photons))
    edge = abs(X + Y // 3 - 59.5) < 1
    assert rms(pooled(windows).windows, truth_ns, edge) < rms(windows, truth_ns, edge)


@pytest.mark.parametrize(("photons", "radius"), [(30, 4), (300, 1.5), (3000, 0.5)])
def test_one_rare_object_keeps_its_lifetime(photons, radius):
    distance = np.hypot(X - 50, Y - 41)
    expected, settings = (
        light(np.where(distance < radius, 1.2, 2.5), photons),
        settings_for(record(light(2.5, photons))),
    )
    found = [lifetime(pool(settings, record(expected, seed)).windows[41, 50]) for seed in range(12)]
    assert np.mean(found) == pytest.approx(1.2, rel=0.1)


@pytest.mark.parametrize(("photons", "limit"), [(15, 0.07), (50, 0.03), (300, 0.03)])
def test_a_dark_medium_gives_a_cell_little_rim(photons, limit):
    distance = np.hypot(X - 48, Y - 48)
    cell = distance < 30
    found = lifetime(pooled(record(light(np.where(cell, 1.0, 4.0), photons * np.where(cell, 1, 0.05)))).windows)
    assert np.median(found[cell & (distance > 29)]) == pytest.approx(1.0, rel=limit)
    assert np.median(found[~cell & (distance < 33)]) > 2.5


def test_dim_and_very_bright_parts_of_one_image():
    bright = X < SIDE // 2
    found = lifetime(pooled(record(light(np.where(bright, 3.0, 1.0), np.where(bright, 1e5, 2)))).windows)
    assert found[bright] == pytest.approx(3.0, rel=0.01)
    assert np.median(found[:, SIDE // 2 + 1 :]) == pytest.approx(1.0, rel=0.04)


@pytest.mark.parametrize("photons", [5, 50, 2000])
def test_the_photons_and_the_blur_state_the_error(photons):
    truth_ns = 2 * np.exp(0.4 * np.tanh(3 * np.sin(X / 7) * np.sin(Y / 5)))
    result = pooled(record(light(truth_ns, photons)))
    noise = rms(record(light(2.0, 1000)), 2.0) * np.sqrt(1000 / photons_of(result))
    scores = np.log(lifetime(result.windows) / truth_ns) / np.hypot(noise, 2 ** (result.blur / (1 << RESULT_FRAC)))
    assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.4


@pytest.mark.parametrize("dark_variance", [0, 2, 30])
def test_darkness_is_not_pooled_into_photons(dark_variance):
    windows = record(light(2.0, 100 * (X < 20)), dark_variance=dark_variance)
    assert photons_of(pooled(windows, dark_variance=dark_variance))[:, 20 + REACH :].max() < 30


@pytest.mark.parametrize(("photons", "limit"), [(100, 0.15), (500, 0.02), (20_000, 0.02)])
def test_few_empty_pixels_between_cells_get_a_value(photons, limit):
    cells = (X % 24 > 4) & (Y % 24 > 4)
    assert np.mean(photons_of(pooled(record(light(2.0, photons * cells))))[~cells] >= 30) < limit


def test_what_is_unusable_or_of_another_irf_reaches_nobody():
    windows, usable, tags = record(light(2.0, 20)), (X * Y) % 17 > 0, np.where(Y < 40, 3, 7)
    settings, kept = settings_for(windows, tag_reach=3), usable & (Y < 40)
    changed = np.where(kept[..., None], windows, record(light(1.8, 25), 1))
    before, after = (pool(settings, frame, usable, tags) for frame in (windows, changed))
    assert np.array_equal(before.windows[kept], after.windows[kept])
    own = windows / windows.sum(-1, keepdims=True) * (1 << SHARE_FRAC)
    assert abs(before.windows - own)[~usable].max() < 3
    settings = dataclasses.replace(settings, tag_reach=4)
    assert not np.array_equal(*(pool(settings, frame, usable, tags).windows[kept] for frame in (windows, changed)))


def test_the_result_is_a_mixture_of_measured_decays():
    windows = record(light(np.where(X < 50, 0.5, 3.0), 500))
    own, result = windows / windows.sum(-1, keepdims=True) * (1 << SHARE_FRAC), pooled(windows).windows
    assert (result >= own.min((0, 1)) - 2).all()
    assert (result <= own.max((0, 1)) + 2).all()
    assert result.sum(-1) == pytest.approx(1 << SHARE_FRAC, abs=20)


def test_a_few_more_photons_change_little():
    expected = light(np.where(np.hypot(X - 48, Y - 48) < 30, 1.5, 2.5), 30)
    windows = record(expected)
    before, after = pooled(windows).windows, pooled(windows + record(expected / 100, 1)).windows
    assert rms(after, lifetime(before)) < 0.01
