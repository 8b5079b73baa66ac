"""Shares work among the cores.

No thread outlives a call, so a program may fork or call these from many threads, which Numba's own `parallel` does not
allow everywhere. A call from within some work stays on its thread.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import intrinsic
from threadpoolctl import ThreadpoolController

SHARE = 4096  # Pixels that a thread claims at a time. Fewer would be done before another thread had started.

_Kernels = TypeVar("_Kernels")
_Python = TypeVar("_Python")


class _ThreadState(threading.local):
    busy = False
    waiting: Callable[[], None] | None = None
    helpers: Sequence[threading.Thread] = ()  # that are at work beside this thread


_sharing = _ThreadState()


def cores() -> int:
    """That this thread may use: one, if it is doing its share of some work, and none that its helpers still have."""
    taken = sum(helper.is_alive() for helper in _sharing.helpers)
    return 1 if _sharing.busy else max(numba.config.NUMBA_NUM_THREADS - taken, 1)  # type: ignore[attr-defined]


def _on_threads(work: Callable[[], object], threads: int, first: Callable[[], None] | None = None) -> None:
    """This thread is one of them, and runs `first` while the others start."""
    failures, was_busy, earlier = list[BaseException](), _sharing.busy, _sharing.helpers

    def share(first: Callable[[], None] | None = None) -> None:
        try:
            if first:
                first()
            _sharing.busy = was_busy or threads > 1
            work()
        except BaseException as failure:  # noqa: BLE001  (it is raised below, on the calling thread)
            failures.append(failure)
        finally:
            _sharing.busy = was_busy

    helpers = [threading.Thread(target=share) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    _sharing.helpers = helpers
    share(first)
    _sharing.helpers = earlier
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]


def in_parallel(work: Callable[[slice], object], count: int, chunk: int) -> None:
    """Call `work`, which should release the GIL, on slices of at most `chunk` that cover `count` items."""
    waiting = deque(slice(start, min(start + chunk, count)) for start in range(0, count, chunk))

    def drain() -> None:
        try:
            while True:
                try:
                    part = waiting.popleft()
                except IndexError:
                    return
                work(part)
        finally:
            waiting.clear()  # After an error or Ctrl-C, the others stop too.

    _on_threads(drain, min(cores(), len(waiting)))


@intrinsic
def _fetch_and_add(_: Any, cursor: Any, step: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> Any:
        place = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", place, arguments[1], "monotonic")

    return numba.int64(cursor, numba.int64), generate


@numba.njit(inline="always")
def claim(cursor: np.ndarray, pixels: int) -> tuple[int, int]:
    """In a kernel: the start and the stop of some `pixels` that no other thread will be given; at the end, of none."""
    start: int = _fetch_and_add(cursor, SHARE)  # type: ignore[call-arg]
    return start, min(start + SHARE, pixels)


def on_every_core(kernel: Callable[[np.ndarray], object], pixels: int) -> None:
    """Give each thread the same cursor, from which its `kernel` is to `claim` pixels until there are none left.

    Unlike `in_parallel` this needs the GIL only to start, so it goes at full speed `beside` Python.
    """
    cursor, threads = (
        np.zeros(1, np.int64),
        min(cores(), pixels // SHARE),
    )
    if threads < 2:
        kernel(cursor)
        return
    waiting, _sharing.waiting = _sharing.waiting, None
    _on_threads(lambda: kernel(cursor), threads, waiting)


def beside(kernels: Callable[[], _Kernels], python: Callable[[], _Python]) -> tuple[_Kernels, _Python]:
    """The results of both. This thread runs `python` while the others begin the first work `on_every_core`, if any."""
    outcome: list[Any] = []

    def run() -> None:
        try:
            outcome.append(python())
        except Exception as failure:  # noqa: BLE001  (it is raised below, where the kernels' caller cannot catch it)
            outcome.append(failure)

    outer, _sharing.waiting = _sharing.waiting, run
    try:
        result = kernels()
    finally:
        _sharing.waiting = outer
    if not outcome:
        return result, python()
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return result, outcome[0]


class _Blas:
    """After each product, BLAS's own threads spin on every core for a tenth of a second, which is longer than a fit."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    @functools.cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        """The limit holds for the whole process, so the last thread to leave lifts it."""
        with self._lock:
            if not self._users:
                self._limit.enter_context(self._libraries.limit(limits=1))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.close()


blas_on_one_thread = _Blas().on_one_thread
