"""The pooling stage in PyTorch, with the integer one's logarithms, powers and rounded weights, but with gradients.

Values are the reference's codes over 2^LOG_FRAC. A plane has the shape (batch, Y, X), and wraps round.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flimfpga.pooling.parameters import OFFSETS, Parameters
from flimfpga.pooling.reference import ONE
from flimfpga.pooling.settings import (
    CHOICE_BITS,
    CHOICES,
    GAIN_FRAC,
    GUIDE_BITS,
    INPUTS,
    LAYER_FRAC,
    LOG_FRAC,
    RAW_FRAC,
    SHAPE_FRAC,
    SPACINGS,
    TAPS,
    TERMS,
    UNITS,
    Guide,
)
from flimfpga.pooling.survey import FEATURES
from flimfpga.train.layers import DenseLayer

SHAPE_UNIT = 1 << SHAPE_FRAC - LOG_FRAC
_SURVEY_WIDTHS = FEATURES, 24, 10
_FLOAT_BIAS, _FLOAT_MANTISSA = 127, 1 << 23
_LN_2 = float(np.log(2))

# Where training starts, and what each input is near in a uniform field: a trained layer then has modest weights.
_USUAL_CHOICES = [4.0, 2.5, 1.5, 2.5, 1.5, 2.5, 1.5, 1.0, 0.0, 0.0]
_USUAL_INPUTS = [11.7, 14.2, 14.2, 11.4, 14.0, 10.8, 13.3, 5.0, 0.0, 7.0, 0.0, 8.0]
_INPUT_SIZES = [1.0] * TERMS + [3.0, SHAPE_UNIT / 2, 3.0, 1.0, 4.0]
_PHOTONS_INPUT = TERMS + 2


class _Log2(torch.autograd.Function):
    """A float's bits are its logarithm, straight between powers of two, as the reference's is."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.view(torch.int32).float().div_(_FLOAT_MANTISSA).sub_(_FLOAT_BIAS)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.div(ctx.saved_tensors[0]).div_(_LN_2)


class _Exp2(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, log: Tensor) -> Tensor:
        power = log.clamp(-30, 14).add_(_FLOAT_BIAS).mul_(_FLOAT_MANTISSA).int().view(torch.float32)
        ctx.save_for_backward(power)
        return power.floor()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.mul(ctx.saved_tensors[0]).mul_(_LN_2)


def _wrapped(plane: Tensor, spacing: int) -> Tensor:
    return nn.functional.pad(plane, [spacing] * 4, mode="circular")


def _taps(padded: Tensor, spacing: int) -> list[Tensor]:
    height, width = (side - 2 * spacing for side in padded.shape[-2:])
    return [padded[..., (1 + y) * spacing :, (1 + x) * spacing :][..., :height, :width] for y, x in TAPS]


class _Differences(torch.autograd.Function):
    """Each allowed neighbour less the pixel, (TAPS, batch, Y, X). Autograd's own slices are several times slower."""

    @staticmethod
    def forward(ctx: Any, plane: Tensor, allowed: Tensor, spacing: int) -> Tensor:
        ctx.spacing, ctx.allowed = spacing, allowed
        differences = torch.empty_like(allowed)
        for k, tap in enumerate(_taps(_wrapped(plane, spacing), spacing)):
            torch.sub(tap, plane, out=differences[k])
        return differences.mul_(allowed)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # A difference is also, negated, the neighbour's difference at the opposite tap.
        half = len(TAPS) // 2
        gradient = gradient * ctx.allowed
        total = torch.zeros_like(gradient[0])
        for k, (y, x) in enumerate(TAPS[:half]):
            step = y * ctx.spacing, x * ctx.spacing
            flow = gradient[k + half].roll((-step[0], -step[1]), (-2, -1)).sub_(gradient[k])
            total.add_(flow).sub_(flow.roll(step, (-2, -1)))
        return total, None, None


def _matrix(layer: DenseLayer) -> Tensor:
    """Its weights, over a last row of biases."""
    assert layer.bias is not None
    return torch.vstack([layer.weight, layer.bias])


def _rounded(weights: Tensor) -> Tensor:
    limit = (1 << GUIDE_BITS - 1) - 1
    codes = (weights * (1 << LAYER_FRAC)).clamp(-limit, limit)
    return (codes + (codes.round() - codes).detach()) / (1 << LAYER_FRAC)


def _layer(weights: Tensor, biases: Tensor, inputs: Tensor) -> Tensor:
    return (weights @ inputs.flatten(1)).unflatten(1, inputs.shape[1:]) + biases[..., None, None]


class _Pass(nn.Module):
    def __init__(self, spacing: int) -> None:
        super().__init__()
        self.spacing, self.leak = spacing, 0.0
        self.hidden, self.choices = DenseLayer(INPUTS, UNITS, gain=0.8), DenseLayer(UNITS, CHOICES, gain=0.2)

    def integer_form(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weights of both layers, and this pass's part of the `OFFSETS`."""
        own, chosen = _matrix(self.hidden)[-1], _matrix(self.choices)[-1]
        scaled = self.hidden.weight.T / torch.tensor(_INPUT_SIZES)
        # Roughness is judged beside the noise, whose log is minus half that of the photons.
        noise = scaled[:, :TERMS].sum(1, keepdim=True) / 2 * (torch.arange(INPUTS) == _PHOTONS_INPUT)
        hidden_biases = own + 0.3 - scaled @ torch.tensor(_USUAL_INPUTS)
        offsets = torch.cat([hidden_biases, chosen + torch.tensor(_USUAL_CHOICES), torch.tensor([0, 1, 0.5])])
        return _rounded(scaled + noise), _rounded(self.choices.weight.T), offsets

    def forward(self, planes: list[Tensor], allowed: Tensor, tilt: Tensor) -> list[Tensor]:
        hidden_weights, choice_weights, offsets = self.integer_form()
        hidden_biases, choice_biases, numbers = (tilt + offsets[:, None]).split([UNITS, CHOICES, 3])
        diagonal, trust, novelty = numbers[..., None, None]
        differences = [_Differences.apply(plane, allowed, self.spacing) for plane in planes]
        light, first, _, photons, memory = planes[: len(Guide)]

        alone = [difference.abs() for difference in differences[: Guide.PHOTONS]]
        halves = [difference.chunk(2) for difference in differences[: Guide.SECOND]]
        paired = [(near + far).abs() for near, far in halves] + [(near - far).abs() for near, far in halves]
        sums = torch.stack([term.sum(0) for term in alone + paired]) * ONE
        known = torch.stack([light, first, photons, memory, allowed.sum(0)])
        inputs = torch.cat([_Log2.apply(sums.clamp(1, 1 << 15)), known])
        hidden = nn.functional.leaky_relu(_layer(hidden_weights, hidden_biases, inputs), self.leak)
        hidden = hidden.clamp(max=(1 << GUIDE_BITS - 1) / ONE)
        limit = (1 << CHOICE_BITS - 1) / ONE
        choices = _layer(choice_weights, choice_biases, hidden).clamp(-limit, limit)
        log_gains, slack, welcome, news = choices.split([TERMS, 1, 1, 1])

        gains = (_Exp2.apply(log_gains + photons / 2) / (SHAPE_UNIT << GAIN_FRAC)).unbind()
        of_pairs = sum(term * (gain / 2) for term, gain in zip(paired, gains[len(alone) :], strict=True)) - slack
        mismatch = torch.cat([of_pairs, of_pairs])
        for term, gain in zip(alone, gains, strict=False):
            mismatch = mismatch.addcmul(term, gain)
        place = welcome + diagonal * (torch.arange(len(TAPS)) % 2)[:, None, None, None]
        logs = (place - mismatch.relu()).addcmul(differences[Guide.PHOTONS], trust.sigmoid()) + (allowed - 1) * 100

        top = RAW_FRAC - logs.detach().amax(0).relu()
        raw = _Exp2.apply(logs + top)
        own = _Exp2.apply(top)
        total = own + raw.sum(0)
        weights = raw / total
        planes = [plane + (weights * change).sum(0) for plane, change in zip(planes, differences, strict=True)]
        gain = -_Log2.apply((own / total).square() + (weights * weights).sum(0))
        planes[Guide.PHOTONS] = planes[Guide.PHOTONS] + novelty.sigmoid() * gain
        planes[Guide.MEMORY] = planes[Guide.MEMORY] + news[0]
        return planes


class PoolingNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.passes = [_Pass(spacing) for spacing in SPACINGS]
        inner = [DenseLayer(a, b, gain=0.7) for a, b in pairwise(_SURVEY_WIDTHS)]
        self.survey = [*inner, DenseLayer(_SURVEY_WIDTHS[-1], len(SPACINGS) * OFFSETS, gain=0.1)]
        self.trained = nn.ModuleList([*self.passes, *self.survey])

    def forward(self, planes: Tensor, tags: Tensor, features: Tensor) -> list[Tensor]:
        """Pool `planes`: the guides, then any others.

        Pixels mix if their tags are equal and not negative. `tags` has two planes: the second lies beyond each border.
        """
        *inner, last = self.survey
        for layer in inner:
            features = layer(features).tanh()
        pooled = list(planes)
        for spacing, step, tilt in zip(SPACINGS, self.passes, last(features).T.split(OFFSETS), strict=True):
            padded = _wrapped(tags[1], spacing)
            padded[..., spacing:-spacing, spacing:-spacing] = tags[0]
            allowed = (torch.stack(_taps(padded, spacing)) == tags[0]) & (tags[0] >= 0)
            pooled = step(pooled, allowed.float(), tilt)
        return pooled

    @torch.no_grad()
    def export(self) -> Parameters:
        hidden, choice, offsets = map(torch.stack, zip(*(step.integer_form() for step in self.passes), strict=True))
        layers = [_matrix(layer).numpy() for layer in self.survey]
        layers[-1][-1] += offsets.flatten().numpy()
        codes = [(weights * (1 << LAYER_FRAC)).round().short().numpy() for weights in (hidden, choice)]
        return Parameters(codes[0], codes[1], tuple(layers))
