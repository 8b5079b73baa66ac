"""The fast engine: the reference's integers, from the vector units of every core.

Its kernels, compiled once and cached, serve every model. They transpose a block of pixels so that each vector lane is a
pixel, sum and normalise its windows, and interpret a program of 16-bit multiply-adds, into which `program.py` compiles
the graph. They lean on Numba's internals, so where a Numba cannot compile them, plain NumPy takes over, with a warning.
"""

import importlib
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from flimfpga.common.errors import FlimError
from flimfpga.fixed import reference, windows
from flimfpga.fixed.front_end import FrontEnd
from flimfpga.fixed.graph import Graph
from flimfpga.fixed.model import Model
from flimfpga.fixed.pixels import Pixels, Results
from flimfpga.pooling.reference import pool as pool_plainly
from flimfpga.pooling.settings import Pooled, Pooling

_log = logging.getLogger(__name__)
_broken: set[str] = set()


def _call(name: str, plain: Callable[..., Any], *arguments: Any, **inputs: np.ndarray) -> Any:
    """The function `name` of `engine.py`, or else `plain`."""
    if name in _broken:
        return plain(*arguments, **inputs)
    try:
        return getattr(importlib.import_module(f"{__name__}.engine"), name)(*arguments, **inputs)
    except (FlimError, MemoryError):
        raise
    except Exception as error:  # noqa: BLE001  (a changed internal can raise anything)
        found = plain(*arguments, **inputs)  # If the call itself was at fault, this raises too.
        if not _broken:
            _log.warning(
                "The fast kernels do not compile with this Numba (%s). The results are the same but come far slower; "
                "install the Numba that flimfpga's constraints.txt names.",
                f"{type(error).__name__}: {error}".splitlines()[0],
            )
        _broken.add(name)
        return found


def run(model: Model, front_end: FrontEnd, pixels: Pixels) -> Results:
    """Exactly what `reference.run` returns."""
    return _call("run", reference.run, model, front_end, pixels)


def pool(front_end: FrontEnd, frame: Pixels, results: Results) -> np.ndarray:
    """One frame's pooled windows, int16 (windows, pixels). Fills all of `results` but the codes, with `CLIPPED`."""
    return _call("pool", lambda *given: reference.pool_frames(*given).T.copy(), front_end, frame, results)


def pool_image(settings: Pooling, windows: np.ndarray, usable: np.ndarray | None, tags: np.ndarray | None) -> Pooled:
    """Exactly what `pooling.reference.pool` returns."""
    return _call("pool_image", pool_plainly, settings, windows, usable, tags)


def window_sums(words: np.ndarray, table: np.ndarray, count: int, rows: np.ndarray | None = None) -> np.ndarray:
    """`windows.window_sums` of all the `words`, which are uint16 or uint8, or of some `rows` of them, in one pass.

    The result is float32 (count + 1, pixels): a plane for each window, and then one of the largest words.
    """

    def plain(*_: Any) -> np.ndarray:
        sums, largest = windows.window_sums(words if rows is None else words[rows], table, count)
        return np.ascontiguousarray(np.vstack([sums.T, largest]), np.float32)

    return _call("window_sums", plain, words, table, count, rows)


def evaluate(graph: Graph, **inputs: np.ndarray) -> np.ndarray:
    """Exactly the codes of `graph.evaluate`, as int16.

    The first call for a graph compiles its program, which only pays beyond a thousand pixels or so.
    """
    return _call("evaluate", lambda graph, **codes: graph.evaluate(**codes).astype(np.int16), graph, **inputs)
