import json

import numpy as np
import pytest

from flimfpga.common.errors import InputError
from flimfpga.pooling import parameters, survey
from flimfpga.pooling.configuration import Contrast, examine
from flimfpga.pooling.cpu import pool
from flimfpga.pooling.reference import ONE, exp2, log2
from tests.pooling.dyes import RESPONSES, SCALE, TAUS_NS, X, light, record


def test_logs_and_powers_are_near_the_real_ones():
    numbers = np.unique(np.geomspace(1, 2**32 - 1, 5000).astype(np.int64))
    assert abs(log2(numbers) / ONE - np.log2(numbers) + 0.045).max() < 0.046
    assert np.array_equal(exp2(log2(np.arange(1, 512))), np.arange(1, 512))
    assert exp2(np.array([-(2**15), -1, 2**15])).tolist() == [0, 0, 16352]


@pytest.mark.parametrize("index", [60, 120, 170])
def test_the_first_projection_is_a_nearly_efficient_estimate_of_the_lifetime(index):
    shape, contrast = RESPONSES[index], Contrast.of(RESPONSES, TAUS_NS, RESPONSES[index])
    change = (RESPONSES[index + 1] - RESPONSES[index - 1]) / np.log(TAUS_NS[index + 1] / TAUS_NS[index - 1])
    first = contrast.projections[0]
    variance = shape @ first**2 - (shape @ first) ** 2
    assert variance == pytest.approx(1, abs=0.3)
    assert (change @ first) ** 2 / variance > 0.9 * (change**2 / shape).sum()
    assert contrast.slope == pytest.approx(change @ first, rel=0.2)


@pytest.mark.parametrize("mean", [np.zeros(16), -np.ones(16), np.eye(16)[3], RESPONSES[99] * (np.arange(16) > 1)])
def test_odd_samples_still_give_settings(mean):
    settings = examine(RESPONSES, TAUS_NS, mean, noise_scale=SCALE).settings()
    assert np.median(pool(settings, record(light(2.0, 10))).windows.sum(-1)) == pytest.approx(1 << 15, abs=20)
    assert not (mean.any() and settings.projections[:, mean == 0].any())


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 7, 400), (1, 96, 96), (1, 512, 576), (50, 20, 40)])
def test_patches_are_spread_over_the_frames_and_never_overlap(shape):
    index = survey.places(*shape)
    index = index[index >= 0]
    assert len(np.unique(index)) == len(index) <= survey.MOST_PATCHES * survey.PATCH_SIDE**2
    for places, side in zip(np.unravel_index(index, shape), shape, strict=True):
        assert abs(places.mean() - (side - 1) / 2) <= 0.15 * side


def test_the_survey_tells_a_lifetime_that_follows_the_light_from_one_that_does_not():
    def features(tau_ns):
        patches = survey.Patches.of(record(light(tau_ns, np.where(X // 5 % 2, 60, 20))))
        projection = Contrast.of(RESPONSES, TAUS_NS, RESPONSES[130]).projections[0]
        sums = survey.tally(patches, projection, noise_scale=SCALE, dark_variance=0, tag_reach=0)
        return survey.describe(sums)[:-2].reshape(-1, survey.SCALES)

    even, marked = features(2.0), features(np.where(X // 5 % 2, 1.5, 2.5))
    assert abs(even[0]).max() < 0.4
    assert marked[0, 2] > 1
    assert marked[3, 2] > 3 * even[3, 2]


def test_parameters_survive_their_file_and_a_newer_one_is_refused(tmp_path):
    parameters.shipped().save(path := tmp_path / "parameters.json")
    assert path.read_text() == parameters.SHIPPED.read_text()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(InputError, match="version 2, not 1"):
        parameters.Parameters.load(path)
