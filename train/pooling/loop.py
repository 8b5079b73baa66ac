"""Fits the pooling stage's parameters."""

import numpy as np
import torch
from torch import Tensor
from tqdm import trange

from flimfpga.pooling.settings import Guide
from flimfpga.train.layers import DenseLayer
from flimfpga.train.optimizer import Soap
from flimfpga.train.pooling.examples import ImageExamples, Plane
from flimfpga.train.pooling.network import SHAPE_UNIT, PoolingNetwork

_BATCH, _RATE, _WARM_UP_STEPS, _GRADIENT_LIMIT = 6, 0.011, 30, 0.3
_SURVEY_DECAY = 0.1  # Of its weights, times the rate. It keeps the settings a smooth function of the survey.
_LEAK, _LEAKY_SHARE = 0.2, 0.5  # Units leak at first, or half of the first pass's would die.
_SECOND_WEIGHT = 0.5  # The second guide's error matters less to the mean lifetimes.
_DETAIL_WEIGHT = 0.3
_BIAS_WEIGHT, _RIM_WEIGHT = 3.0, 0.5  # An error that pixels share survives in a region's mean, or shows as a rim.
_HALO_WEIGHT, _HALO_OCTAVES = 0.5, 2.0  # A dark pixel should not get a value from an object this much brighter.
_HONESTY_WEIGHT = 0.03  # Small, so that no accuracy is given up for a sigma that is easier to state.
# No calibration is better than the first. The second keeps bright pixels from being blurred up to that.
_LEAST_VARIANCE, _MOST_GAIN = 4e-5, 5.0


def losses(network: PoolingNetwork, planes: Tensor, features: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The mean log of the samples' RMS errors, and how badly the photons and the blur state those errors."""
    pooled = network(planes[: Plane.FIRST], planes[Plane.TAG :], features)
    lit = pooled[Plane.LIT].clamp(min=0.2)
    first, second = (
        pooled[guide] / (SHAPE_UNIT * lit) - planes[truth]
        for guide, truth in ((Guide.FIRST, Plane.FIRST), (Guide.SECOND, Plane.SECOND))
    )
    weight, precision = planes[Plane.WEIGHT], planes[Plane.PRECISION]

    def mean(values: Tensor) -> Tensor:
        return values.mean((1, 2))

    squares = first.square() * precision + _SECOND_WEIGHT * second.square()
    biases = _BIAS_WEIGHT * mean(first * weight).square() + _RIM_WEIGHT * mean(first * planes[Plane.RIM]).square()
    shared = biases + 1 / (1 / _LEAST_VARIANCE + _MOST_GAIN * counts)
    overall, detail = ((mean(squares * by) + shared).log().mean() / 2 for by in (weight, planes[Plane.DETAIL]))

    def surprise(square: Tensor, variance: Tensor) -> Tensor:
        # Student's t: a missed object is a rare large error, which should not widen every sigma.
        return (weight * (variance.log() + 9 * torch.log1p(square / (7 * variance)))).mean()

    noise = torch.exp2(-pooled[Guide.PHOTONS])
    blur = torch.exp2(2 * pooled[Guide.MEMORY].clamp(-8, 8)) * noise.detach()
    stated = (noise / (precision * lit.square())).detach() + blur
    honesty = surprise(pooled[Plane.NOISE].square().detach(), noise) + surprise(first.square().detach(), stated)
    halo = (pooled[Plane.LIGHT] - planes[Plane.LIGHT] - _HALO_OCTAVES).relu().mean()
    return overall + _DETAIL_WEIGHT * (detail - overall) + _HALO_WEIGHT * halo, honesty


def fit(network: PoolingNetwork, examples: ImageExamples, steps: int, rng: np.random.Generator) -> None:
    """Train in place, at a learning rate that falls straight to zero."""
    parameters = list(network.parameters())
    optimizer = Soap(module for module in network.modules() if isinstance(module, DenseLayer))
    for step in trange(steps, desc="pooling", disable=None, leave=False):
        network.zero_grad()
        for one in network.passes:
            one.leak = _LEAK * max(1 - step / steps / _LEAKY_SHARE, 0)
        error, honesty = losses(network, *map(torch.from_numpy, examples.batch(_BATCH, rng)))
        (error + _HONESTY_WEIGHT * honesty).backward()
        torch.nn.utils.clip_grad_norm_(parameters, _GRADIENT_LIMIT, foreach=True)
        optimizer.step(rate := _RATE * min((step + 1) / _WARM_UP_STEPS, 1 - step / steps))
        for layer in network.survey:
            layer.weight.detach().mul_(1 - _SURVEY_DECAY * rate)
