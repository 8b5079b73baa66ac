"""Shares work among the cores."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import numba
from threadpoolctl import ThreadpoolController

_Main = TypeVar("_Main")
_Side = TypeVar("_Side")
_sharing = threading.local()


def cores() -> int:
    """That this thread may use: one, if it is already doing its share of some work."""
    return 1 if getattr(_sharing, "busy", False) else numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def in_parallel(
    work: Callable[[slice], object], count: int, chunk: int, *, meanwhile: Callable[[], object] | None = None
) -> None:
    """Call `work` on slices of at most `chunk` that cover `count` items, on every core that this process may use.

    `work` should release the GIL. No thread outlives the call, so a program may fork or call this from many threads,
    which Numba's own `parallel` does not allow everywhere. A call from within `work` stays on its thread.

    The calling thread runs `meanwhile` before it joins in. Each slice then waits for the GIL, so few are best.
    """
    if count <= chunk and not meanwhile:
        if count:
            work(slice(0, count))
        return
    waiting, failures = deque(slice(at, min(at + chunk, count)) for at in range(0, count, chunk)), list[BaseException]()

    def drain(first: Callable[[], object] | None = None) -> None:
        was_busy = getattr(_sharing, "busy", False)
        try:
            if first:
                first()
            _sharing.busy = was_busy or bool(helpers)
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
            _sharing.busy = was_busy

    helpers = [threading.Thread(target=drain) for _ in range(min(cores(), len(waiting) + bool(meanwhile)) - 1)]
    for helper in helpers:
        helper.start()
    drain(meanwhile)
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]


def together(main: Callable[[], _Main], side: Callable[[], _Side]) -> tuple[_Main, _Side]:
    """The results of both. `side` gets one thread of its own, so one of the two should mostly release the GIL."""
    mains, sides = list[_Main](), list[_Side]()
    in_parallel(lambda _: sides.append(side()), 1, 1, meanwhile=lambda: mains.append(main()))
    return mains[0], sides[0]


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
