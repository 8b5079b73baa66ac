"""How both networks are told of the IRF and the sample: the host's perceptron, and the pixel's head that it steers."""

from collections.abc import Sequence

from torch import Tensor, nn

from flimfpga.fixed.formats import Format
from flimfpga.fixed.front_end import DECAY, SHARE_BITS
from flimfpga.fixed.pixels import RESULT, Output
from flimfpga.train.layers import GATE, DenseLayer, PatchEmbedding, Store, join, perceptron, relu, split
from flimfpga.train.windows import token_edges

MEANS = int(Output.LOG_TAU1)  # The context moves these outputs directly, since it knows their average.


class ContextPerceptron(nn.Module):
    """Two hidden layers. The result also reads the first, and the input, in which much of it is linear."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.first = nn.Sequential(DenseLayer(inputs, hidden[0]), relu())
        self.second = nn.Sequential(DenseLayer(hidden[0], hidden[1]), relu())
        self.parts = nn.ModuleList(DenseLayer(width, outputs, gain=0.2) for width in (inputs, *hidden))

    def forward(self, x: Tensor) -> Tensor:
        first = self.first(x)
        return self.parts[0](x) + self.parts[1](first) + self.parts[2](self.second(first))


class DecayTokens(nn.Module):
    """The windows, each with an offset from the context, as time tokens."""

    def __init__(self, windows: int, tokens: int, channels: int) -> None:
        super().__init__()
        self.centred = Store(Format(DECAY.bits, DECAY.frac - 1))
        self.patches = PatchEmbedding(
            token_edges(windows, tokens), channels, unit=DECAY.step * (1 << SHARE_BITS) / windows
        )

    def forward(self, decay: Tensor, offsets: Tensor) -> Tensor:
        return self.patches(self.centred(decay + offsets))


class Head(nn.Module):
    """From the tokens to the outputs: gated features, then dense layers. Its context has `gates` + MEANS codes.

    How far to trust a feature of the decay rises with its spread in the sample and with the counts. So each is
    multiplied by a gate from 0 to 1, which is a code of the context plus a multiple of the brightness.
    """

    def __init__(self, inputs: int, gates: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.gates, self.features = gates, nn.Sequential(DenseLayer(inputs, gates), Store())
        self.opening, self.gate, self.gated = DenseLayer(1, gates, gain=0.2), Store(GATE), Store()
        self.gather, self.brightness = DenseLayer(gates, widths[0]), DenseLayer(1, widths[0], bias=False)
        self.trunk = nn.Sequential(relu(), *perceptron(widths), relu())
        self.last, self.result = DenseLayer(widths[-1], len(Output), gain=0.1), Store(RESULT)
        assert self.opening.bias is not None
        nn.init.constant_(self.opening.bias, 0.6)

    def forward(self, tokens: Tensor, brightness: Tensor, context: Tensor) -> Tensor:
        openings, averages = split(context, [self.gates, MEANS])
        gated = self.gated(self.features(tokens.flatten(1)) * self.gate(openings + self.opening(brightness)))
        outputs = self.last(self.trunk(self.gather(gated) + self.brightness(brightness)))
        means, others = split(outputs, [MEANS, len(Output) - MEANS])
        return join([self.result(means + averages), self.result(others)])
