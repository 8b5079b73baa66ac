"""Shares work among the cores."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numba
from threadpoolctl import ThreadpoolController

_sharing = threading.local()


def in_parallel(
    work: Callable[[slice], object], count: int, chunk: int, *, meanwhile: Callable[[], object] | None = None
) -> None:
    """Call `work` on slices of at most `chunk` that cover `count` items, on every core that this process may use.

    `work` should release the GIL. No thread outlives the call, so a program may fork or call this from many threads,
    which Numba's own `parallel` does not allow everywhere. A call from within `work` stays on its thread.
    The calling thread runs `meanwhile` before it joins in.
    """
    if count <= chunk and not meanwhile:
        if count:
            work(slice(0, count))
        return
    nested, failures = getattr(_sharing, "busy", False), list[BaseException]()
    waiting = deque(slice(start, min(start + chunk, count)) for start in range(0, count, chunk))
    cores = 1 if nested else min(numba.config.NUMBA_NUM_THREADS, len(waiting) + bool(meanwhile))  # type: ignore[attr-defined]

    def drain(first: Callable[[], object] | None = None) -> None:
        _sharing.busy = nested or cores > 1
        try:
            if first:
                first()
            while True:
                try:
                    part = waiting.popleft()
                except IndexError:
                    return
                work(part)
        except BaseException as failure:  # noqa: BLE001  (it is raised below, on the calling thread)
            failures.append(failure)
            waiting.clear()  # After an error or Ctrl-C, the others stop too.
        finally:
            _sharing.busy = nested

    helpers = [threading.Thread(target=drain) for _ in range(cores - 1)]
    for helper in helpers:
        helper.start()
    drain(meanwhile)
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]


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
