"""The arithmetic between a sample's pixels and the fields."""

import numpy as np
import pytest

from flimfpga.calibration.fields import Tiling, departures
from flimfpga.calibration.sample import by_group


@pytest.mark.parametrize("seed", range(20))
def test_sums_by_group_are_numpys(seed):
    rng = np.random.default_rng(seed)
    count = 1 + seed % 5
    groups = np.repeat(rng.integers(count, size=40), rng.integers(1, 9, 40))
    weights, values = rng.integers(-9, 9, (2, len(groups)))
    for each in values, 0, 3:
        assert np.array_equal(by_group(groups, weights, each, count), np.bincount(groups, weights * each, count))


@pytest.mark.parametrize("tiles", [(1, 8, 8), (1, 1, 16), (3, 6, 4)])
def test_a_slope_is_found_to_half_a_tiles_noise_despite_a_wild_tile(tiles):
    tiling, across = Tiling(tiles[0], (64, 64), tiles[1:]), np.indices(tiles)[2]
    truth = 8 * (across - across.mean()) / np.ptp(across)
    values = truth.copy()
    values[0, 0, 0] += 200
    field, _ = departures(tiling, values.ravel(), np.ones(values.size), 0.0)
    assert np.abs(field.values - truth).ravel()[1:].max() < 0.5
