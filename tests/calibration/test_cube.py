"""Reading and binning the data, against plain NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter

from flimfpga.calibration.cube import Cube, evenly
from flimfpga.fitting.neighbours import square_sums
from flimfpga.fixed.pixels import Flag


@given(st.integers(0, 2**32 - 1), st.sampled_from([None, 255]), st.booleans(), st.sampled_from(["u1", ">u4", "f8"]))
def test_a_pixels_windows_are_its_counts_less_all_that_is_known_of_its_background(seed, frames, has_blank, dtype):
    rng = np.random.default_rng(seed)
    counts, blank = rng.integers(0, [[[[[202]]]], [[[[20]]]]], (2, 2, 3, 5, 37)).astype(dtype)
    table, dark = rng.permutation(np.arange(37) % 6 - 1).astype(np.int16), rng.random(15, np.float32)
    cube = Cube(counts=counts, binary_frames=frames, clip_level=200, dark=dark, blank=blank if has_blank else None)
    light, blank_light = (-frames * np.log(1 - x / frames) if frames else x * 1.0 for x in (counts, blank))
    expected = (light - has_blank * blank_light - dark.reshape(3, 5, 1)).reshape(30, 37) @ (table[:, None] == range(5))
    flags = (counts[..., table >= 0] >= 200).any(-1).ravel() * Flag.CLIPPED.value
    found = cube.read(slice(0, 30), table)
    assert np.array_equal(found.flags, flags)
    assert found.total == pytest.approx(expected.sum(1), rel=1e-5)
    assert found.windows == pytest.approx(expected * (flags == 0)[:, None], abs=1e-3)


def test_nan_counts_only_in_a_live_bin():
    counts = np.ones((1, 2, 20))
    counts[0, 0, 3] = counts[0, 1, 19] = np.nan
    found = Cube(counts=counts).read(slice(0, 2), (np.arange(20) < 19).astype(np.int16) - 1)
    assert found.flags.tolist() == [Flag.TOO_DIM.value, 0]
    assert found.total.tolist() == found.windows.sum(1).tolist() == [0, 19]


@given(st.integers(1, 40), st.integers(1, 400), st.sampled_from([3, 5, 11]))
def test_binning_is_a_sliding_sum_within_each_frame(height, width, binning):
    counts = np.random.default_rng(0).integers(0, 50, (2, height, width, 3)).astype(np.float32)
    means = uniform_filter(counts.astype(float), (1, binning, binning, 1), mode="constant")
    found = square_sums(counts.reshape(-1, 3), (height, width), binning)
    assert np.array_equal(found, np.rint(means * binning**2).reshape(-1, 3))


LAYOUTS = {
    "floats": lambda counts: counts.astype(np.float32),
    "gate by gate": lambda counts: np.moveaxis(np.moveaxis(counts, -1, 0).copy(), 0, -1),
    "backwards": lambda counts: counts[..., ::-1].copy()[..., ::-1],
    "cropped": lambda counts: np.pad(counts, 1)[1:-1, 1:-1, 1:-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("index", [slice(3, 9001), evenly(9100, 700, 8), np.array([9099, 0, 0])])
def test_the_sums_do_not_depend_on_how_the_counts_lie_in_memory(layout, index):
    rng = np.random.default_rng(0)
    counts, table = rng.integers(0, 900, (70, 130, 37), np.uint16), (np.arange(37) // 4 - 1).astype(np.int16)
    quick, other = Cube(counts=counts), Cube(counts=LAYOUTS[layout](counts))
    assert (quick.quick, other.quick) == (True, False)
    assert np.array_equal(other.sums(index, table), quick.sums(index, table))


def test_an_even_sample_is_the_golden_sequence_in_order():
    rng = np.random.default_rng(0)
    for _ in range(200):
        run, runs = rng.choice([1, 8]), rng.integers(10, 5000)
        count = rng.integers(1, runs // 2)
        chosen = np.unique((np.arange(count) * ((5**0.5 - 1) / 2) % 1 * runs).astype(int))
        assert np.array_equal(evenly(runs * run, count * run, run), np.add.outer(chosen * run, range(run)).ravel())
