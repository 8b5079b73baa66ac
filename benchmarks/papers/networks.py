"""The papers' networks, in float. Each maps decays, and the IRFs that all but MFliNet ignore, to its outputs.

The outputs are tau_amp alone (Wang et al.), or tau1, tau2 and the fraction (Erbas et al.). As published:

- The Mixer has 26,081 parameters in one place and 61,306 in another. It trains on 40,000 decays, by Adam at 1e-4 with
  batches of 200 and a patience of 20. Dividing its input by the peak, and log-uniform photons, are our choices.
- The 1D CNN has 17,409 parameters, and FLI-Net about 824,000.
- MFliNet's public model has 34.7 million, and a sequence of length 1, so its softmax has nothing to choose between.
  Ours is narrow, with time tokens, one head and no L2 penalty. The product's optimizer makes up for its few steps.
"""

import dataclasses

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from flimfpga.fixed.irf_input import EXTRA_CODES
from flimfpga.fixed.model import Model
from flimfpga.fixed.steps import Sum, flatten
from flimfpga.physics import scenes
from flimfpga.physics.instrument import Instrument
from flimfpga.physics.simulator import Response
from flimfpga.train.layers import DenseLayer, PatchEmbedding, perceptron
from flimfpga.train.mixer import MixerBlock, MixerShape
from flimfpga.train.transformer import Decoder, TransformerShape, encoder

PATCH, DIMENSION = 10, 16
MFLINET = TransformerShape(channels=16, keys=4, values=16, hidden=16, encoder_blocks=2, decoders=3, head=(32,))
_MIXER_HEAD = 56, 16  # Not published. These come closest to the smaller of the paper's two parameter counts.


class PaperMixer(nn.Module):
    """One embedding for all patches, one block with norms and GELU, and three dense layers."""

    def __init__(self, instrument: Instrument) -> None:
        super().__init__()
        tokens = -(-instrument.bins // PATCH)
        shape = MixerShape(tokens=tokens, channels=DIMENSION, token_hidden=DIMENSION, channel_hidden=DIMENSION)
        self.layers = nn.Sequential(
            nn.ZeroPad1d((0, tokens * PATCH - instrument.bins)),
            nn.Unflatten(1, (tokens, PATCH)),
            DenseLayer(PATCH, DIMENSION),
            # The product's LayerNorm is made for tables: it saturates, and has a large ε and no gain.
            MixerBlock(shape, nn.GELU, lambda: nn.LayerNorm(DIMENSION)),
            nn.Flatten(),
            perceptron([tokens * DIMENSION, *_MIXER_HEAD, 1], nn.GELU),
        )

    def forward(self, decay: Tensor, irf: Tensor) -> Tensor:
        return self.layers(decay)


def _token_edges(instrument: Instrument, tokens: int) -> list[int]:
    """Bin edges that give each token an equal share of the average decay's light."""
    rng, light = np.random.default_rng(0), np.zeros(instrument.bins)
    for _ in range(32):
        decays = scenes.draw_nominal(instrument, 32, rng)
        response = Response(instrument, scenes.draw_ideal_pulse(instrument, rng))
        light += response.shapes(decays.taus_ns, decays.amplitudes, decays.background).sum(0)
    return [0, *np.searchsorted(np.cumsum(light) / light.sum(), np.arange(1, tokens) / tokens).tolist(), len(light)]


class MFliNet(nn.Module):
    """The product's blocks on all the bins: two encoder blocks an input, and a decoder and a head for each output."""

    def __init__(self, instrument: Instrument, *, differential: bool = True) -> None:
        super().__init__()
        shape = dataclasses.replace(MFLINET, differential=differential)
        edges, outputs = _token_edges(instrument, shape.tokens), range(shape.decoders)
        self.decay, self.irf = (nn.Sequential(PatchEmbedding(edges, shape.channels), encoder(shape)) for _ in range(2))
        self.memories = nn.ModuleList(DenseLayer(shape.channels, shape.keys + shape.values) for _ in outputs)
        self.decoders = nn.ModuleList(Decoder(shape) for _ in outputs)
        self.heads = nn.ModuleList(
            perceptron([shape.tokens * shape.channels, *shape.head, 1], gain=0.1) for _ in outputs
        )

    def forward(self, decay: Tensor, irf: Tensor) -> Tensor:
        x, response, each = self.decay(decay), self.irf(irf[:, :-EXTRA_CODES]), len(decay) // len(irf)
        outputs = [
            head(decoder(x, memory(response).repeat_interleave(each, 0)).flatten(1))
            for memory, decoder, head in zip(self.memories, self.decoders, self.heads, strict=True)
        ]
        return nn.functional.elu(torch.cat(outputs, 1))


def _normalised(layer: nn.Module, width: int) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm1d(width), nn.ReLU())


class _ResidualBlock(nn.Module):
    """Two convolutions of `length` around a skip; without a length, two dense layers."""

    def __init__(self, width: int, length: int | None = None) -> None:
        super().__init__()
        first, second = (
            nn.Conv1d(width, width, length, padding=length // 2) if length else nn.Linear(width, width)
            for _ in range(2)
        )
        last_norm = nn.BatchNorm1d(width)
        nn.init.zeros_(last_norm.weight)  # Starting as the identity shortens the training.
        self.inner = nn.Sequential(_normalised(first, width), second, last_norm)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.inner(x)).relu()


class Cnn(nn.Module):
    """Two strided convolutions, two residual blocks and three dense layers, at the size that Wang et al. give."""

    def __init__(self, instrument: Instrument) -> None:
        super().__init__()
        positions = (((instrument.bins - 13) // 5 + 1) - 5) // 3 + 1
        self.layers = nn.Sequential(
            _normalised(nn.Conv1d(1, 16, 13, stride=5), 16),
            _normalised(nn.Conv1d(16, 16, 5, stride=3), 16),
            _ResidualBlock(16, 3),
            _ResidualBlock(16, 3),
            nn.Flatten(),
            perceptron([16 * positions, 48, 20, 1]),
        )

    def forward(self, decay: Tensor, irf: Tensor) -> Tensor:
        return self.layers(decay[:, None])


class FliNet(nn.Module):
    """50 filters of length 10 at stride 5, a residual block, dense 256, two residual blocks, and three heads."""

    def __init__(self, instrument: Instrument) -> None:
        super().__init__()
        positions = (instrument.bins - 10) // 5 + 1
        self.trunk = nn.Sequential(
            _normalised(nn.Conv1d(1, 50, 10, stride=5), 50),
            _ResidualBlock(50, 5),
            nn.Flatten(),
            _normalised(nn.Linear(50 * positions, 256), 256),
            _ResidualBlock(256),
            _ResidualBlock(256),
        )
        self.heads = nn.ModuleList(perceptron([256, 64, 32, 1], gain=0.1) for _ in range(3))

    def forward(self, decay: Tensor, irf: Tensor) -> Tensor:
        features = self.trunk(decay[:, None])
        return torch.cat([head(features) for head in self.heads], 1)


def parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


@torch.no_grad()
def float_multiply_adds(network: nn.Module, bins: int) -> int:
    """Those of the matrix products and convolutions that one more pixel under the same IRF costs."""

    def count(pixels: int) -> int:
        with FlopCounterMode(display=False) as counter:
            network.eval()(torch.zeros(pixels, bins), torch.zeros(1, bins + EXTRA_CODES))
        return counter.get_total_flops() // 2

    return count(2) - count(1)


def fixed_multiply_adds(model: Model) -> int:
    """Every term of every sum that an engine works out for a pixel, so skips and norms count too."""
    steps = (step for layer in flatten(model.pixel_graph).layers for step in layer)
    return sum(len(step.terms) + len(step.products) for step in steps if isinstance(step, Sum))
