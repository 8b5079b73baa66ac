"""The compact MLP-Mixer, after Wang et al., steered by a context that a perceptron makes of the IRF and the sample.

Like the paper's, it has patch embedding, token mixing and channel mixing around skips, then three dense layers. It
differs in these ways:

- It has 4 patches of 4 windows, each with its own embedding, for 26 of 10 bins with one. The rise needs narrow patches
  and the tail does not. There are 4 channels for 16, to save area and cycles.
- The context gives an offset for each window and each mean, and a gate for each of the features that the head reads. So
  one model serves any IRF and sample.
- The input is divided by its total, so no norm is needed. The log of the total says how far to trust the shape.
- ReLU replaces GELU, as it is free in a saturating rounding.
- There are ten outputs, for tau_amp alone. They are trained on the squared log error, since relative error is what
  matters, and by SOAP, which reaches a lower error than Adam in fewer steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor, nn

from flimfpga.train.conditioning import MEANS, ContextPerceptron, DecayTokens, Head
from flimfpga.train.layers import Store, perceptron, relu, scaled_widths, split
from flimfpga.train.network import SplitNetwork


@dataclass(frozen=True, kw_only=True)
class MixerShape:
    """Depth and width. The context has a code for each window and for each gate, and two more."""

    tokens: int = 4
    channels: int = 4
    token_hidden: int = 6
    channel_hidden: int = 6
    blocks: int = 1
    gates: int = 28
    head: tuple[int, ...] = (48, 32)
    irf_hidden: tuple[int, ...] = (80, 56)

    def widened(self, factor: float) -> "MixerShape":
        """With `factor` times as many units in each hidden layer that runs on the board."""
        token_hidden, channel_hidden, *head = scaled_widths(
            (self.token_hidden, self.channel_hidden, *self.head), factor
        )
        gates = min(self.gates, *scaled_widths([self.gates], factor))  # More would not fit the context.
        return replace(self, token_hidden=token_hidden, channel_hidden=channel_hidden, gates=gates, head=tuple(head))

    def build(self, windows: int, irf_codes: int) -> SplitNetwork:
        """A new network, whose IRF half reads `irf_codes`."""
        irf = ContextPerceptron(irf_codes, self.irf_hidden, windows + self.gates + MEANS)
        return SplitNetwork(nn.Sequential(irf, Store()), _Mixer(self, windows))


class MixerBlock(nn.Module):
    """Mixing across tokens, then across channels, each around a skip. The compact form has no `norm`."""

    def __init__(
        self,
        shape: MixerShape,
        activation: Callable[[], nn.Module] = relu,
        norm: Callable[[], nn.Module] = nn.Identity,
    ) -> None:
        super().__init__()
        self.across_tokens = perceptron([shape.tokens, shape.token_hidden, shape.tokens], activation)
        self.across_channels = perceptron([shape.channels, shape.channel_hidden, shape.channels], activation)
        self.token_norm, self.channel_norm = norm(), norm()
        self.middle, self.result = Store(), Store()

    def forward(self, x: Tensor) -> Tensor:
        x = self.middle(x + self.across_tokens(self.token_norm(x).transpose(1, 2)).transpose(1, 2))
        return self.result(x + self.across_channels(self.channel_norm(x)))


class _Mixer(nn.Module):
    def __init__(self, shape: MixerShape, windows: int) -> None:
        super().__init__()
        self.parts = windows, shape.gates + MEANS
        self.tokens = DecayTokens(windows, shape.tokens, shape.channels)
        self.blocks = nn.Sequential(*(MixerBlock(shape) for _ in range(shape.blocks)))
        self.head = Head(shape.tokens * shape.channels, shape.gates, shape.head)

    def forward(self, decay: Tensor, brightness: Tensor, context: Tensor) -> Tensor:
        offsets, steering = split(context, self.parts)
        return self.head(self.blocks(self.tokens(decay, offsets)), brightness, steering)
