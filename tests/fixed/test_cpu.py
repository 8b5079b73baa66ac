"""The CPU engine against the reference: equal integers, whatever the graph, the settings, the size or the caller."""

import dataclasses
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flimfpga.common import simd
from flimfpga.common.errors import InputError
from flimfpga.common.simd import BLOCK, LANES
from flimfpga.fixed import cpu as with_fallback
from flimfpga.fixed import operations as ops
from flimfpga.fixed import reference
from flimfpga.fixed.cpu import engine as cpu
from flimfpga.fixed.formats import Format
from flimfpga.fixed.front_end import MAX_BINS, Ranges
from flimfpga.fixed.graph import Builder
from flimfpga.fixed.model import Model, irf_inputs, pixel_inputs
from flimfpga.fixed.operations import TensorType
from flimfpga.fixed.pixels import APART, DARK_FRAC, RESULT, Flag, Pixels, Results
from flimfpga.fixed.probes import probe, probe_frame
from flimfpga.fixed.windows import window_sums
from flimfpga.physics.instrument import PRESETS, Instrument
from tests.graphs import (
    EDGES,
    OPERATIONS,
    SIGNED,
    UNSIGNED,
    dense,
    operation_graph,
    random_front_end,
    random_inputs,
    random_model,
    random_words,
    table,
)

WORD = Format(16, 0)
seeds = st.integers(0, 2**32 - 1)
counts = st.sampled_from([0, 1, 2, LANES + 1, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK, 3 * BLOCK + 5])


def assert_evaluates(graph, inputs):
    np.testing.assert_array_equal(cpu.evaluate(graph, **inputs), graph.evaluate(**inputs))


def assert_runs(model, front_end, pixels):
    assert cpu.run(model, front_end, pixels) == reference.run(model, front_end, pixels)


@pytest.fixture(scope="module")
def job():
    model = random_model(edges=EDGES)
    return model, *probe(model, 200)[:2]


@pytest.mark.parametrize("name", [*OPERATIONS, None])
def test_each_operation(name):
    graph = operation_graph(name)
    assert_evaluates(graph, random_inputs(graph, 300))


@given(seeds, counts, st.lists(st.integers(1, 70), min_size=2, max_size=4), st.sampled_from([0, 0.4, 0.9]))
def test_dense_networks_of_any_width_and_sparsity(seed, count, widths, sparse):
    rng, add, x = np.random.default_rng(seed), Builder(x=TensorType((widths[0],), SIGNED)), "x"
    for width in widths[1:]:
        layer = dense(rng, add.types[x].size, width, frac=9, sparse=sparse)
        x = add(ops.Requantize(UNSIGNED if rng.random() < 0.5 else SIGNED), add(layer, x))
    if count:
        assert_evaluates(add.graph(), random_inputs(add.graph(), count, seed))
    else:
        assert cpu.evaluate(add.graph(), x=np.zeros((0, widths[0]), int)).shape == (0, widths[-1])


@given(seeds, st.lists(st.sampled_from(list(OPERATIONS)), min_size=2, max_size=5))
def test_operations_in_any_order(seed, names):
    rng = np.random.default_rng(seed)
    add, tensors = Builder(x=TensorType((4, 6), SIGNED), y=TensorType((4, 6), SIGNED)), ["x", "y"]
    for name in names:
        result = add(ops.Requantize(SIGNED), OPERATIONS[name](add, rng, tensors[-1], rng.choice(tensors)))
        flat = add(ops.Reshape((add.types[result].size,)), result)
        mixed = add(ops.Requantize(SIGNED), add(dense(rng, add.types[flat].size, 24, frac=8, sparse=0.6), flat))
        tensors.append(add(ops.Transpose(), add(ops.Reshape((6, 4)), mixed)))
    assert_evaluates(add.graph(), random_inputs(add.graph(), BLOCK + 3, seed))


@pytest.mark.parametrize("shift", [0, 1, 7, 15])
def test_rounding_at_every_code_and_at_both_ends_of_the_accumulator(shift):
    add = Builder(x=TensorType((1,), WORD))
    layer = ops.Dense(np.array([[1, 1, 1, -32_767, 3]]), shift, np.array([0, 2**31 - 2**15, 2**15 - 2**31, 0, 1]))
    add(ops.Requantize(WORD), add(layer, "x"))
    assert_evaluates(add.graph(), {"x": np.arange(WORD.low, WORD.high + 1)[:, None]})


@pytest.mark.parametrize("bits", [1, 5, 6, 7, 10])
def test_every_entry_of_tables_on_inputs_on_sums_and_on_each_other(bits):
    rng, index = np.random.default_rng(bits), Format(bits, 0)
    add = Builder(x=TensorType((3,), index), wide=TensorType((1,), WORD))
    shuffled = add(ops.Table(rng.permutation(1 << bits) + index.low, index), "x")
    add(
        table(rng, bits),
        add(ops.Concatenate(), shuffled, add(ops.Slice(1, 3), "x"), add(ops.Requantize(index), "wide")),
    )
    codes = np.arange(index.low, index.high + 1)
    x = np.column_stack([rng.permutation(codes) for _ in range(3)])
    assert_evaluates(add.graph(), {"x": x, "wide": codes[:, None] << rng.integers(0, 6, (len(codes), 1))})


def test_a_graph_that_only_rearranges():
    add = Builder(x=TensorType((3, 5), SIGNED), unused=TensorType((2,), SIGNED))
    add(ops.Transpose(), add(ops.Slice(1, 4), "x"))
    assert_evaluates(add.graph(), random_inputs(add.graph(), 70))


@pytest.mark.parametrize("preset", PRESETS)
def test_probes_with_shared_and_own_contexts(preset):
    model = random_model(preset)
    front_end, pixels, irf = probe(model, 300)
    np.testing.assert_array_equal(cpu.evaluate(model.irf_graph, irf=irf), pixels.context)
    for context in pixels.context, pixels.context[:1], pixels.context[7:8]:
        for dark in pixels.dark, pixels.dark[:1]:
            assert_runs(model, front_end, Pixels(pixels.words, dark, context))


@pytest.mark.parametrize(("preset", "edges"), [("tcspc256", EDGES), ("iccd176", ()), ("spad64", EDGES)])
@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (29, 17)])
def test_pooled_frames(preset, edges, shape):
    model = random_model(preset, edges=edges)
    front_end, frame = probe_frame(model, shape)
    two = dataclasses.replace(frame[np.r_[: len(frame), len(frame) - 1 : -1 : -1]], shape=shape)
    found, alone = cpu.run(model, front_end, two), cpu.run(model, dataclasses.replace(front_end, pooling=None), two)
    assert found == reference.run(model, front_end, two)
    assert found[: len(frame)] == cpu.run(model, front_end, frame)
    assert np.array_equal(found.total, alone.total)
    assert np.array_equal(found.flags & Flag.CLIPPED, alone.flags & Flag.CLIPPED)


def test_clipped_and_apart_pixels_reach_no_neighbour_and_others_do():
    model = random_model(edges=EDGES)
    front_end, frame = probe_frame(model, (20, 20))
    before = cpu.run(model, front_end, frame)
    shunned = (before.flags & Flag.CLIPPED != 0) | (frame.tags >= APART)
    for changed, spreads in (shunned, False), (np.arange(400) == np.flatnonzero(~shunned)[200], True):
        words = frame.words.copy()
        words[changed, 5:9] = np.maximum(words[changed, 5:9], 30)
        after = cpu.run(model, front_end, dataclasses.replace(frame, words=words))
        assert (after[~changed] != before[~changed]) == spreads
    with pytest.raises(InputError, match="pooling needs whole frames, but 399 pixels have the frame shape None"):
        cpu.run(model, front_end, frame[1:])


def revealing_model(bins, rng, outputs=7):
    """A model whose outputs are its inputs' sums at full precision, coarser sums, and a product with the context."""
    add = Builder(**irf_inputs(bins))
    add(ops.Requantize(SIGNED), add(ops.Slice(0, 1), "irf"))
    irf_graph, add = add.graph(), Builder(**pixel_inputs(bins, TensorType((1,), SIGNED)))

    def mix(name, outputs, dropped_bits):
        weights = rng.choice([-1, 1], (add.types[name].size, outputs))
        return add(ops.Dense(weights, RESULT.frac - add.types[name].format.frac + dropped_bits, weights[0]), name)

    parts = (
        mix("decay", outputs - 4, 0),
        mix("decay", 2, 6),
        mix("brightness", 1, 0),
        add(ops.Multiply(), "brightness", "context"),
    )
    add(ops.Concatenate(), *(add(ops.Requantize(RESULT), part) for part in parts))
    instrument = Instrument(bins=bins, bin_ns=0.02, period_ns=12.5)
    ranges = Ranges((0.1, 6.0), (30.0, 20_000.0))
    return Model(name="revealing", instrument=instrument, ranges=ranges, irf_graph=irf_graph, pixel_graph=add.graph())


_COLUMNS = st.sampled_from([1, 8, 9, 2 * LANES + 1, 177, 1100])


def any_table(rng, columns, windows):
    table = rng.integers(-1, windows, columns)
    table[rng.integers(columns)] = 0
    return np.sort(table) if rng.random() < 0.5 else table


@given(seeds, counts, _COLUMNS, st.sampled_from([8, 9, 24, MAX_BINS]), st.data())
def test_any_front_end(seed, count, columns, windows, data):
    rng = np.random.default_rng(seed)
    model = revealing_model(windows, rng, outputs=data.draw(st.sampled_from([7, 10])))
    front_end = random_front_end(rng, any_table(rng, columns, windows), windows, model.share_bits)
    words, dark = random_words(rng, front_end, count)
    dark = data.draw(st.sampled_from([dark, np.zeros(1, np.int32)]))
    context = rng.integers(SIGNED.low, SIGNED.high, (data.draw(st.sampled_from([1, count])), 1), np.int16)
    assert_runs(model, front_end, Pixels(words, dark, context))
    assert_runs(model, front_end, Pixels(np.asfortranarray(np.vstack([words, words]))[:count], dark, context))


@given(seeds, counts, _COLUMNS, st.integers(1, 30), st.sampled_from([np.uint8, np.uint16]))
def test_window_sums_alone(seed, count, columns, windows, kind):
    rng = np.random.default_rng(seed)
    front_end = random_front_end(rng, any_table(rng, columns, windows), windows)
    words, rows = random_words(rng, front_end, count)[0].astype(kind), rng.permutation(2 * count)[:count] // 2
    wanted = np.column_stack(window_sums(words, front_end.windows, windows)).T.astype(np.float32)
    assert np.array_equal(cpu.window_sums(words, front_end.windows, windows), wanted)
    assert np.array_equal(cpu.window_sums(words, front_end.windows, windows, rows), wanted[:, rows])


def test_contexts_chosen_by_tag(job):
    model, front_end, pixels = job
    tags = np.random.default_rng(0).integers(0, 9, len(pixels), np.uint16)
    tagged = dataclasses.replace(pixels, context=pixels.context[:9], tags=tags | tags % 2 * APART, context_by_tag=True)
    expected = reference.run(model, front_end, dataclasses.replace(pixels, context=pixels.context[tags]))
    assert cpu.run(model, front_end, tagged) == reference.run(model, front_end, tagged) == expected


@pytest.mark.parametrize("background", [0, 0.06, 0.7])
def test_peaks_and_dips_on_either_side_of_saturation(background):
    model = revealing_model(8, np.random.default_rng(0))
    front_end = model.front_end(background=background)
    words = np.full((600, 8), 1150)
    words[:, 3] = np.linspace(0, 3000, len(words))
    pixels = Pixels(np.repeat(words, BLOCK, 0), np.array([1000 << DARK_FRAC]), np.zeros((1, 1), int))
    assert cpu.run(model, front_end, pixels) == reference.run(model, front_end, pixels)


def test_words_in_any_layout(job, tmp_path):
    model, front_end, pixels = job
    np.save(tmp_path / "words.npy", pixels.words)
    misaligned = np.frombuffer(b"\0" + pixels.words.tobytes(), np.uint16, offset=1).reshape(pixels.words.shape)
    expected = reference.run(*job)
    for words in (
        np.load(tmp_path / "words.npy", mmap_mode="r"),
        np.asfortranarray(pixels.words),
        np.repeat(pixels.words, 2, axis=1)[:, ::2],
        pixels.words[::-1].copy()[::-1],
        pixels.words.astype(">u2"),
        pixels.words.astype(np.int64),
        misaligned,
    ):
        assert cpu.run(model, front_end, dataclasses.replace(pixels, words=words)) == expected


def run_many(model, front_end, pixels, repeats=180):
    """Whether a job that spans several threads' shares gives what its pixels give alone."""
    many = pixels[np.tile(np.arange(len(pixels)), repeats)]
    expected = reference.run(model, front_end, pixels)
    return cpu.run(model, front_end, many) == expected.join([expected] * repeats)


def test_window_sums_over_several_threads_shares():
    words, table = np.random.default_rng(0).integers(0, 256, (70_001, 9), np.uint8), np.arange(9) // 2
    wanted, rows = np.column_stack(window_sums(words, table, 5)).T, np.arange(len(words))[::-2]
    assert np.array_equal(cpu.window_sums(words, table, 5), wanted)
    assert np.array_equal(cpu.window_sums(words, table, 5, rows), wanted[:, rows])


def test_calls_from_several_threads(job):
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda repeats: run_many(*job, repeats), [41, 170, 350]))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_a_call_after_a_fork(job):
    assert run_many(*job)
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(not run_many(*job)), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: {"words": p.words[:, :39]}, r"words has the shape \(200, 39\), not \(200, 40\)"),
        (lambda p: {"words": p.words * 1.0}, "words must be integers, not float64"),
        (lambda p: {"words": p.words.astype(int) - 1}, "words holds -1, outside 0 to 65535"),
        (lambda p: {"dark": p.dark[:7]}, r"dark has the shape \(7,\), not \(200,\) or \(1,\)"),
        (lambda p: {"dark": p.dark + 1}, "dark holds 4194241"),
        (lambda p: {"tags": np.array([512])}, "tags holds 512, outside 0 to 511"),
        (lambda p: {"tags": np.array([200]), "context_by_tag": True}, "class 200, but there are contexts for only 200"),
        (lambda p: {"context": p.context[:, :3]}, r"context has the shape \(200, 3\)"),
        (lambda p: {"context": np.full((1, 8), 2048)}, "context holds 2048, outside -2048 to 2047"),
    ],
)
def test_bad_pixels_are_refused(job, change, message):
    model, front_end, pixels = job
    with pytest.raises(InputError, match=message):
        cpu.run(model, front_end, dataclasses.replace(pixels, **change(pixels)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"windows": np.arange(40)}, "a column goes to window 39, outside -1 to 11"),
        ({"reciprocal": np.ones(5, np.uint16)}, r"the reciprocal table has the shape \(5,\), not \(1024,\)"),
        ({"pile_up": np.ones(5000, np.uint16)}, "the pile-up table has the shape"),
        ({"brightness_limits": (0, 512)}, "do not fit 10 bits"),
    ],
)
def test_bad_settings_are_refused(job, change, message):
    model, front_end, pixels = job
    with pytest.raises(InputError, match=message):
        cpu.run(model, dataclasses.replace(front_end, **change), pixels)


def test_bad_graph_inputs_are_refused():
    graph = operation_graph("signed table")
    x = np.zeros((3, 24), int)
    with pytest.raises(InputError, match="the graph takes x, y, but was given x"):
        cpu.evaluate(graph, x=x)
    with pytest.raises(InputError, match=r"y has the shape \(2, 24\), not \(3, 24\)"):
        cpu.evaluate(graph, x=x, y=x[:2])
    with pytest.raises(InputError, match="x holds 5000, outside -2048 to 2047"):
        cpu.evaluate(graph, x=x + 5000, y=x)


def test_an_instruction_that_llvm_no_longer_names_is_not_used(monkeypatch):
    monkeypatch.setattr(type(simd.cpu_target.target_context.codegen()), "magic_tuple", lambda _: ("", "", "+avx2"))
    assert simd._has("avx2", "<8 x i32> @llvm.smax.v8i32(<8 x i32>, <8 x i32>)")
    assert not simd._has("avx2", "<8 x i32> @llvm.x86.avx2.gone(<8 x i32>, <8 x i32>)")


def test_kernels_that_do_not_compile_give_way_to_numpy_with_one_warning(job, monkeypatch, caplog):
    model, (front_end, frame) = job[0], probe_frame(job[0], (5, 7))

    def answers():
        results, irf = Results.empty(len(frame)), probe(model, 3)[2]
        found = with_fallback.pool(front_end, frame, results), with_fallback.evaluate(model.irf_graph, irf=irf)
        sums = with_fallback.window_sums(frame.words, front_end.windows, front_end.count)
        return *found, results.pooled, sums, with_fallback.run(model, front_end, frame).codes

    fast = answers()
    assert not caplog.records
    monkeypatch.setattr(with_fallback, "_broken", set())
    monkeypatch.setattr(cpu, "kernels", None)
    for ours, theirs in zip(fast, answers(), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert len(with_fallback._broken) == 4
    assert ["do not compile with this Numba" in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize(("name", "features", "lanes"), [("generic", "", 4), ("haswell", "+avx,+avx2", 8)])
def test_narrower_processors(name, features, lanes):
    """Numba's own variables choose the target. The generic one runs the portable code, as ARM does."""
    if lanes >= LANES:
        pytest.skip("this processor is no wider")
    script = f"""
from tests.fixed.test_cpu import *
assert LANES == {lanes}
test_probes_with_shared_and_own_contexts("spad64")
test_pooled_frames("spad64", EDGES, (29, 17))
test_window_sums_alone.hypothesis.inner_test(0, 70, 177, 5, np.uint8)
test_rounding_at_every_code_and_at_both_ends_of_the_accumulator(15)
test_every_entry_of_tables_on_inputs_on_sums_and_on_each_other(10)
"""
    target = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", script], env=target, cwd=Path(__file__).parents[2], check=True)
