"""The quick stand-ins against NumPy's own functions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flimfpga.common import memory, small


@given(st.integers(0, 2**32 - 1), st.integers(1, 40), st.floats(0, 1), st.integers(0, 5))
def test_statistics_are_numpys(seed, count, share, reach):
    rows = np.random.default_rng(seed).normal(size=(3, count)).round(1)
    assert small.quantile(rows, share) == pytest.approx(np.quantile(rows, share))
    assert small.median(rows[0]) == pytest.approx(np.median(rows[0]))
    assert small.medians(rows) == pytest.approx(np.median(rows, 1))
    assert small.mean_and_deviation(rows[0]) == pytest.approx((rows[0].mean(), rows[0].std()))
    padded = np.lib.stride_tricks.sliding_window_view(np.pad(rows[0], reach, "edge"), 2 * reach + 1)
    assert small.moving_sum(rows[0], reach) == pytest.approx(padded.sum(1))
    assert small.geometric(0.1, 1 + share, count + 1) == pytest.approx(np.geomspace(0.1, 1 + share, count + 1))


@pytest.mark.parametrize("pixels", [0, 5, 1 << 16, (1 << 18) + 1])
def test_planes_have_room_and_lie_an_odd_number_of_lines_apart(pixels):
    planes = memory.empty_planes(17, pixels, np.uint16)
    planes[:] = 1
    assert planes.flags.c_contiguous
    assert (len(planes), planes.dtype, planes.strides[0] % 128) == (17, np.uint16, 64)
    assert pixels <= planes.shape[1] <= pixels + 64
