"""The kernels' own arithmetic, against NumPy's."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flimfpga.calibration.algebra import SHARED, factorise, log, substitute


@given(st.floats(1e-300, 1e300) | st.floats(0.5, 2))
def test_the_logarithm_has_nine_digits(x):
    assert log(x) == pytest.approx(math.log(x), rel=3e-9, abs=1e-300)


@given(st.integers(0, 2**32 - 1), st.integers(0, 5), st.integers(1, 6), st.booleans())
def test_decays_that_share_only_some_parameters_are_solved_for_exactly(seed, decays, own, tied):
    rng, size = np.random.default_rng(seed), decays * own + SHARED
    information, free = np.eye(size), rng.random(size) < 0.8
    for decay in range(decays):
        slopes = np.zeros((20, size))
        for part in slice(decay * own, (decay + 1) * own), slice(-SHARED - tied, None):
            slopes[:, part] = rng.normal(size=slopes[:, part].shape)
        information += slopes.T @ slopes
    vector, factors, wanted = rng.normal(size=size), np.empty((size, size)), np.zeros(size)
    wanted[free] = np.linalg.solve(information[np.ix_(free, free)], vector[free])
    factorise(information, free, 0.0, factors)
    substitute(factors, vector)
    assert vector == pytest.approx(wanted)
