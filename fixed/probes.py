"""Pixels that put an engine to the test: ordinary decays among empty, saturated and absurd ones."""

import dataclasses

import numpy as np

from flimfpga.fixed.context import irf_codes
from flimfpga.fixed.front_end import FrontEnd
from flimfpga.fixed.graph import Graph
from flimfpga.fixed.model import Model
from flimfpga.fixed.pixels import APART, DARK_FRAC, DARK_MAX, Pixels
from flimfpga.physics.instrument import Detector
from flimfpga.physics.simulator import WORD_MAX, Pulse, Response, record
from flimfpga.pooling.configuration import examine

_EXTREMES_IN = 32
_LIFETIMES = 12
_CLASSES = 12
_STREWN = 0.15


def _response(model: Model) -> Response:
    instrument = model.instrument
    pulse = Pulse(centre_ns=float(np.mean(instrument.irf_centre_ns)), fwhm_ns=float(np.mean(instrument.irf_fwhm_ns)))
    return Response(instrument, pulse)


def probe(model: Model, count: int, *, seed: int = 0) -> tuple[FrontEnd, Pixels, np.ndarray]:
    """A front end with every feature in use, `count` pixels for it, and the IRF codes behind their contexts."""
    rng, instrument = np.random.default_rng(seed), model.instrument
    bins, is_spad = instrument.bins, instrument.detector is Detector.SPAD
    front_end = model.front_end(
        live=(1, bins - 3),
        noise_scale=instrument.noise_scale,
        background=0.06,
        binary_frames=instrument.binary_frames if is_spad else None,
    )
    response = _response(model)
    taus = np.exp(rng.uniform(np.log(model.ranges.tau_ns[0] / 2), np.log(model.ranges.tau_ns[1] * 2), (count, 2)))
    shapes = response.shapes(taus, rng.uniform(0.01, 1, (count, 2)), 0.06)
    words = record(instrument, shapes * 10 ** rng.uniform(1.3, 4.3, (count, 1)), rng)
    pedestal = instrument.pedestal_adu if instrument.detector is Detector.ICCD else 0
    dark = (round(pedestal * (1 << DARK_FRAC)) + rng.integers(0, 4, count)).astype(np.int32)

    spike = np.arange(bins) == bins // 3
    extremes = [
        (0, 0),
        (WORD_MAX, 0),
        (spike * WORD_MAX, 0),
        (spike, 0),
        (20, 0),
        (0, DARK_MAX),
        (np.arange(bins) % 2 * 200, 100 << DARK_FRAC),
        (rng.integers(0, WORD_MAX + 1, bins), DARK_MAX // 2),
    ]
    for index, (curve, level) in enumerate(extremes):
        rows = slice(1 + 2 * index, None, _EXTREMES_IN)
        words[rows], dark[rows] = curve, level

    irf = irf_codes(model, rng.poisson(response.irf() * 1e4, (count, bins)), front_end.live)
    return front_end, Pixels(words, dark, model.irf_graph.evaluate(irf=irf).astype(np.int16)), irf


def probe_frame(model: Model, shape: tuple[int, int], *, seed: int = 0) -> tuple[FrontEnd, Pixels]:
    """A front end that pools, and a frame for it: two dim patches of IRFs that drift, strewn with pixels of `probe`."""
    rng, count, response = np.random.default_rng(seed), shape[0] * shape[1], _response(model)
    front_end, pixels, _ = probe(model, count, seed=seed)
    taus = np.geomspace(*model.ranges.tau_ns, _LIFETIMES)
    shapes = response.shapes(taus[:, None], np.ones((_LIFETIMES, 1)), 0.06)
    y, x = np.indices(shape).reshape(2, -1)
    patches = shapes[np.where(x * shape[0] > y * shape[1], _LIFETIMES // 2, -3)] * (40 + 10 * (y % 7))[:, None]
    plain = rng.random(count) > _STREWN
    pixels.words[plain], pixels.dark[plain] = record(model.instrument, patches[plain], rng), pixels.dark[0]
    tags = (x // 2 + y) % _CLASSES | (rng.random(count) < _STREWN / 2) * APART

    responses = shapes @ (front_end.windows[:, None] == np.arange(model.windows))
    pooling = examine(
        responses,
        taus,
        responses.mean(0),
        noise_scale=front_end.count_total,
        dark_variance=2.0,
        tag_reach=_CLASSES // 2,
    ).settings()
    context = np.resize(pixels.context, (_CLASSES, model.context_size))
    frame = Pixels(pixels.words, pixels.dark, context, tags.astype(np.uint16), shape, context_by_tag=True)
    return dataclasses.replace(front_end, pooling=pooling), frame


def random_inputs(graph: Graph, count: int, seed: int = 0) -> dict[str, np.ndarray]:
    """Codes of all sizes for each input, starting with both extremes. They reach the weights that no decay does."""
    rng, inputs = np.random.default_rng(seed), {}
    for name in graph.inputs:
        format, shape = graph.types[name].format, (count, *graph.types[name].shape)
        inputs[name] = rng.integers(format.low, format.high + 1, shape) >> rng.integers(0, format.bits, shape)
        inputs[name][:1], inputs[name][1:2] = format.low, format.high
    return inputs
