import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from flimfpga.common.threads import SHARE, beside, blas_on_one_thread, claim, in_parallel, on_every_core


@given(st.integers(0, 200), st.integers(1, 50))
def test_each_item_is_worked_once(count, chunk):
    seen = []
    in_parallel(lambda part: seen.extend(range(part.start, part.stop)), count, chunk)
    assert sorted(seen) == list(range(count))


@pytest.mark.parametrize("failing", [0, 1, 9])
def test_an_error_in_any_thread_reaches_the_caller(failing):
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda part: 1 / (part.start - failing), 10, 1)


@numba.njit(nogil=True)
def _visit(visits, cursor):
    start, stop = claim(cursor, len(visits))
    while start < stop:
        for pixel in range(start, stop):
            visits[pixel] += 1
        start, stop = claim(cursor, len(visits))


def visited(pixels):
    visits = np.zeros(pixels, int)
    on_every_core(lambda cursor: _visit(visits, cursor), pixels)
    return visits


@pytest.fixture(params=[1, 5])
def _cores(request, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", request.param)


@pytest.mark.usefixtures("_cores")
@pytest.mark.parametrize("pixels", [0, 1, SHARE, 2 * SHARE + 1, 300 * SHARE - 1])
def test_each_pixel_is_claimed_once_and_python_runs_once_beside_it(pixels):
    runs = []
    visits, answer = beside(lambda: visited(pixels) + visited(pixels), lambda: runs.append(1) or visited(9 * SHARE))
    assert (visits.tolist(), runs, set(answer)) == ([2] * pixels, [1], {1})


@pytest.mark.usefixtures("_cores")
def test_an_error_beside_a_kernel_is_not_taken_for_the_kernels_own():
    def with_a_fallback():
        try:
            return visited(9 * SHARE)
        except ZeroDivisionError:
            return pytest.fail("the kernel's caller saw it")

    with pytest.raises(ZeroDivisionError):
        beside(with_a_fallback, lambda: 1 / 0)
    assert set(visited(9 * SHARE)) == {1}


def test_blas_gets_its_threads_back_when_the_last_user_leaves():
    def threads():
        return min(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")

    with threadpool_limits(2, "blas"):
        first, second = blas_on_one_thread(), blas_on_one_thread()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == 1
        second.__exit__(None, None, None)
        assert threads() == 2
