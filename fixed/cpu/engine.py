"""The calls that `__init__.py` describes. They check what the kernels take on trust, and share out the pixels."""

import functools

import numpy as np

from flimfpga.common import memory
from flimfpga.common.errors import InputError
from flimfpga.common.simd import BLOCK
from flimfpga.common.threads import on_every_core
from flimfpga.fixed.cpu import kernels
from flimfpga.fixed.cpu.gather import Terms
from flimfpga.fixed.cpu.kernels import Estimator, Scratch, Words
from flimfpga.fixed.cpu.normalise import Settings
from flimfpga.fixed.cpu.program import compile_graph
from flimfpga.fixed.front_end import FrontEnd
from flimfpga.fixed.graph import Graph
from flimfpga.fixed.model import Model
from flimfpga.fixed.pixels import ABSENT, CLASSES, DARK_MAX, Pixels, Results, expect_shape, expect_within
from flimfpga.fixed.steps import flatten
from flimfpga.physics.simulator import WORD_MAX
from flimfpga.pooling.cpu import pool as pool_image

_CHUNK = 1 << 18  # Pixels at a time, which bounds any copy that their layout needs.
_NO_DARK = np.zeros(1, np.int32)


def _checked(name: str, codes: np.ndarray, low: int, high: int, dtype: type) -> np.ndarray:
    """`codes` as a contiguous, read-only array of `dtype`: the one kind for which the kernels are compiled."""
    expect_within(name, codes, low, high)
    view: np.ndarray = np.ascontiguousarray(codes, dtype)
    view = view.view() if view.flags.aligned else view.copy()
    view.flags.writeable = False
    return view


_IN_ORDER = _checked("rows", np.full(1, -1), -1, -1, np.int64)


def _given(terms: Terms, words: np.ndarray, dark: np.ndarray = _NO_DARK) -> Words:
    pixels, (along, across), size = len(words), words.strides, words.itemsize
    # Windows that the host has made lie in planes, and need no transposing.
    stride = across // size if along == size < across and words.dtype == np.uint16 and not len(terms.pile_up) else 0
    if stride:
        words = np.lib.stride_tricks.as_strided(words, ((terms.columns - 1) * stride + pixels,), (size,))
    words = _checked("words", words, 0, WORD_MAX, np.uint8 if words.dtype == np.uint8 else np.uint16).reshape(-1)
    return Words(terms, words, pixels, stride, _checked("dark", dark, 0, DARK_MAX, np.int32), int(len(dark) > 1))


def _planes(count: int, pixels: int) -> np.ndarray:
    """Room for whole blocks. An odd number of them keeps the planes out of each other's way in the cache."""
    return memory.empty((count, (pixels // BLOCK + 1 | 1) * BLOCK), np.int32)


def window_sums(words: np.ndarray, table: np.ndarray, count: int, rows: np.ndarray | None = None) -> np.ndarray:
    terms, pixels = Terms.of(table, count, None), len(words if rows is None else rows)
    expect_shape("words", words, (len(words),), table.shape)
    given, planes = _given(terms, np.ascontiguousarray(words)), memory.empty((count + 1, pixels), np.float32)
    rows, bits = (
        _IN_ORDER if rows is None else _checked("rows", rows, 0, len(words) - 1, np.int64),
        planes.view(np.int32),
    )
    scratch = functools.partial(Scratch.of, windows=count, codes=len(table))
    on_every_core(lambda cursor: kernels.window_sums(given, rows, scratch(cursor), bits), pixels)
    return planes


def pool(front_end: FrontEnd, frame: Pixels, results: Results) -> np.ndarray:
    assert front_end.pooling is not None
    terms, settings = Terms.of(front_end.windows, front_end.count, front_end.pile_up), Settings.of(front_end)
    expect_shape("words", frame.words, (len(results),), front_end.windows.shape)
    expect_shape("dark", frame.dark, (len(results), 1), ())
    planes = _planes(front_end.count, len(frame))
    given, outputs = _given(terms, frame.words, frame.dark), (results.total, results.flags)
    scratch = functools.partial(Scratch.of, windows=terms.windows, codes=terms.columns)
    on_every_core(lambda cursor: kernels.signals(given, settings, scratch(cursor), planes, outputs), len(frame))
    pooled = pool_image(front_end.pooling, *frame.as_image(planes[:, : len(frame)].T, results.flags))
    results.pooled[:], results.blur[:] = pooled.photons.ravel(), pooled.blur.ravel()
    return np.ascontiguousarray(np.moveaxis(pooled.windows, -1, 0)).reshape(front_end.count, -1)


def run(model: Model, front_end: FrontEnd, pixels: Pixels) -> Results:
    model.check(front_end, pixels)
    graph, results = model.pixel_graph, Results.empty(len(pixels))
    terms, settings = Terms.of(front_end.windows, front_end.count, front_end.pile_up), Settings.of(front_end)
    inputs, format = flatten(graph).inputs, graph.types["context"].format
    if len(pixels.context) == 1:
        program = compile_graph(graph, tuple(inputs.values()), inputs["context"]).program(pixels.context[0])
    else:
        program = compile_graph(graph, tuple(inputs.values())).program()

    results.codes[:, graph.output.size :] = ABSENT
    scratch = functools.partial(
        Scratch.of, rows=program.rows, windows=model.windows, codes=max(terms.columns, model.context_size)
    )

    def estimate(some: Pixels, found: Results) -> None:
        context, chosen = _checked("context", some.context, format.low, format.high, np.int16), _IN_ORDER
        if some.context_by_tag and len(pixels.context) > 1:
            chosen = _checked(
                "tags", np.broadcast_to(some.tags & CLASSES - 1, len(some)), 0, len(context) - 1, np.int64
            )
        contexts = len(context) if len(pixels.context) > 1 else program.reads_constants
        estimator = Estimator(program, context, contexts, model.context_size, chosen)
        given: Words | np.ndarray
        if front_end.pooling is None:
            found.pooled[:] = found.blur[:] = ABSENT
            kernel, given, light = kernels.run, _given(terms, some.words, some.dark), found.total
        else:
            kernel, given, light = kernels.run_pooled, pool(front_end, some, found), found.pooled
        outputs = found.codes, light, found.flags
        on_every_core(lambda cursor: kernel(given, settings, estimator, scratch(cursor), outputs), len(some))

    alone = (slice(start, start + _CHUNK) for start in range(0, len(pixels), _CHUNK))
    for rows in alone if front_end.pooling is None else pixels.frames():
        estimate(pixels[rows], results[rows])
    return results


def evaluate(graph: Graph, **inputs: np.ndarray) -> np.ndarray:
    if set(inputs) != set(graph.inputs):
        raise InputError(f"the graph takes {', '.join(graph.inputs)}, but was given {', '.join(inputs) or 'nothing'}")
    count, types = len(inputs[graph.inputs[0]]), {name: graph.types[name] for name in graph.inputs}
    for name, kind in types.items():
        expect_shape(name, inputs[name], (count,), kind.shape)
    program = compile_graph(graph, (range(sum(kind.size for kind in types.values())),)).program()
    out = np.empty((count, graph.output.size), np.int16)
    columns = [
        _checked(name, inputs[name], kind.format.low, kind.format.high, np.int16).reshape(-1, kind.size)
        for name, kind in types.items()
    ]
    codes = np.hstack(columns) if len(columns) > 1 else columns[0]
    codes.flags.writeable, scratch = False, functools.partial(Scratch.of, rows=program.rows, codes=codes.shape[1])
    on_every_core(lambda cursor: kernels.evaluate(program, codes, scratch(cursor), out), count)
    return out.reshape(count, *graph.output.shape)
