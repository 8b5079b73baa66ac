"""MFliNet's differential transformer (Erbas et al.), with time tokens for the decay and for the IRF.

A block is differential self-attention, softmax(Q₁K₁ᵀ)·V₁ − λ·softmax(Q₂K₂ᵀ)·V₂ with λ learned, then a SwiGLU, each with
a residual and LayerNorm. The decoder adds cross-attention, with the decay's queries on the IRF's keys and values, which
come in the context. It differs from the paper in these ways:

- It has 4 tokens. The authors' code has one, so that each softmax is 1.
- It has one encoder block and one decoder, to save cycles. `encoder_blocks=2, decoders=3` is the paper's depth.
- The head is the Mixer's. Its outputs are logs, which need no ELU.
- Softmax, Swish and the inverse root are tables. The four have 512 entries each, which fill the array's table RAM.
- 1/√d is a constant, so it is in the weights of Q.
- LayerNorm has no gain or offset, which the next layer supplies. Its ε is large, so one step of its table matters
  little.
- Heights are simulated pulses, not a measured library of IRFs. Jitter is the instrument's `jitter_ns`, not 0 to 3
  gates: the default is what calibration leaves, and more costs accuracy.
"""

from dataclasses import dataclass, replace

from torch import Tensor, nn

from flimfpga.fixed.irf_input import CODES_A_WINDOW
from flimfpga.train.conditioning import MEANS, ContextPerceptron, DecayTokens, Head
from flimfpga.train.layers import (
    DenseLayer,
    LayerNorm,
    PatchEmbedding,
    Softmax,
    Store,
    join,
    matrix_product,
    scaled_widths,
    split,
    swish,
)
from flimfpga.train.network import SplitNetwork
from flimfpga.train.windows import token_edges

_LAMBDA_START = 0.8


@dataclass(frozen=True, kw_only=True)
class TransformerShape:
    """Depth and width. The defaults are the compact form.

    Attributes:
        channels: Width of a token. A power of two, so that LayerNorm's mean is a shift.
        keys: Width of a query and a key.
        values: Width of a value in the cross-attention. The context holds a key and a value for each token.
        hidden: Width of each SwiGLU.
        decoders: How many read the encoder. The head reads their tokens side by side.
        gates: How many features the head takes from the tokens; `head` has the widths of its dense layers.
        irf_hidden: Widths of the perceptron that steers the head.
        differential: False gives plain attention.
    """

    tokens: int = 4
    channels: int = 8
    keys: int = 2
    values: int = 1
    hidden: int = 4
    encoder_blocks: int = 1
    decoders: int = 1
    gates: int = 22
    head: tuple[int, ...] = (48, 28)
    irf_hidden: tuple[int, ...] = (80, 56)
    differential: bool = True

    def widened(self, factor: float) -> "TransformerShape":
        """With `factor` times as many units in each hidden layer that runs on the board."""
        hidden, gates, *head = scaled_widths((self.hidden, self.gates, *self.head), factor)
        return replace(self, hidden=hidden, gates=min(gates, self.gates), head=tuple(head))

    def build(self, windows: int, irf_codes: int) -> SplitNetwork:
        """A new network, whose IRF half reads `irf_codes`."""
        return SplitNetwork(_IrfEncoder(self, windows, irf_codes), _Transformer(self, windows))


class SelfAttention(nn.Module):
    """softmax(Q₁K₁ᵀ)·V₁ − λ·softmax(Q₂K₂ᵀ)·V₂, or only the first term. The weights of Q absorb 1/√d."""

    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.parts = [shape.keys, shape.keys, shape.channels] * (1 + shape.differential)
        self.project = DenseLayer(shape.channels, sum(self.parts), gain=0.7)
        # One format for both maps and one for both values, so that the two terms share an accumulator.
        self.projected, self.softmax, self.map = Store(), Softmax(shape.tokens), Store()
        self.minus_lambda = DenseLayer(1, 1, bias=False) if shape.differential else None
        if self.minus_lambda is not None:
            nn.init.constant_(self.minus_lambda.weight, -_LAMBDA_START)

    def _term(self, parts: list[Tensor], scale: DenseLayer | None) -> Tensor:
        queries, keys, values = parts
        return matrix_product(self.map(self.softmax(matrix_product(queries, keys.transpose(1, 2)), scale)), values)

    def forward(self, x: Tensor) -> Tensor:
        parts = split(self.projected(self.project(x)), self.parts)
        first = self._term(parts[:3], None)
        return first if self.minus_lambda is None else first + self._term(parts[3:], self.minus_lambda)


class CrossAttention(nn.Module):
    """The decay's queries on the IRF's keys and values, which arrive side by side as `memory`."""

    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.parts = shape.keys, shape.values
        self.project = DenseLayer(shape.channels, shape.keys)
        self.queries, self.softmax, self.map = Store(), Softmax(shape.tokens), Store()
        narrow = shape.values < shape.channels
        self.back = (
            nn.Sequential(Store(), DenseLayer(shape.values, shape.channels, gain=0.5)) if narrow else nn.Identity()
        )

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        keys, values = split(memory, self.parts)
        scores = matrix_product(self.queries(self.project(x)), keys.transpose(1, 2))
        return self.back(matrix_product(self.map(self.softmax(scores)), values))


class SwiGlu(nn.Module):
    """(Swish(x·W₁ + b₁) ⊙ (x·W₂ + b₂))·W₃ + b₃."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(DenseLayer(channels, hidden), swish())
        self.linear = nn.Sequential(DenseLayer(channels, hidden), Store())
        self.back = nn.Sequential(Store(), DenseLayer(hidden, channels, gain=0.5))

    def forward(self, x: Tensor) -> Tensor:
        return self.back(self.gate(x) * self.linear(x))


class _Residual(nn.Module):
    """Add and LayerNorm."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner, self.norm = inner, LayerNorm()

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        return self.norm(x + self.inner(x, *others))


def encoder(shape: TransformerShape) -> nn.Sequential:
    blocks = ((SelfAttention(shape), SwiGlu(shape.channels, shape.hidden)) for _ in range(shape.encoder_blocks))
    return nn.Sequential(*(_Residual(part) for block in blocks for part in block))


class _IrfEncoder(nn.Module):
    """From the IRF to each decoder's keys and values, and with the sample to what steers the tokens and the head."""

    def __init__(self, shape: TransformerShape, windows: int, irf_codes: int) -> None:
        super().__init__()
        self.parts = CODES_A_WINDOW * windows, irf_codes - CODES_A_WINDOW * windows
        self.patches = PatchEmbedding(
            [CODES_A_WINDOW * edge for edge in token_edges(windows, shape.tokens)], shape.channels
        )
        self.settings, self.encoder = DenseLayer(self.parts[1], shape.tokens * shape.channels, gain=0.3), encoder(shape)
        self.memory = DenseLayer(shape.channels, shape.decoders * (shape.keys + shape.values))
        self.steering = ContextPerceptron(irf_codes, shape.irf_hidden, windows + shape.gates + MEANS)
        self.result = Store()

    def forward(self, irf: Tensor) -> Tensor:
        curve, settings = split(irf, self.parts)
        memory = self.memory(self.encoder(self.patches(curve, self.settings(settings))))
        return join([self.result(self.steering(irf)), self.result(memory).flatten(1)])


class Decoder(nn.Module):
    """Self-attention, cross-attention and a SwiGLU."""

    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.attend, self.consult = _Residual(SelfAttention(shape)), _Residual(CrossAttention(shape))
        self.feed = _Residual(SwiGlu(shape.channels, shape.hidden))

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        return self.feed(self.consult(self.attend(x), memory))


class _Transformer(nn.Module):
    def __init__(self, shape: TransformerShape, windows: int) -> None:
        super().__init__()
        self.memories = [shape.keys + shape.values] * shape.decoders
        self.parts = windows, shape.gates + MEANS, shape.tokens * sum(self.memories)
        self.tokens, self.encoder = DecayTokens(windows, shape.tokens, shape.channels), encoder(shape)
        self.decoders = nn.ModuleList(Decoder(shape) for _ in range(shape.decoders))
        self.alike = Store()  # Only tensors of one format can be joined.
        self.head = Head(shape.decoders * shape.tokens * shape.channels, shape.gates, shape.head)

    def forward(self, decay: Tensor, brightness: Tensor, context: Tensor) -> Tensor:
        offsets, steering, memory = split(context, self.parts)
        x = self.encoder(self.tokens(decay, offsets))
        memories = split(memory.reshape(-1, self.tokens.patches.tokens, sum(self.memories)), self.memories)
        paths = [decoder(x, memory).flatten(1) for decoder, memory in zip(self.decoders, memories, strict=True)]
        return self.head(paths[0] if len(paths) == 1 else join([self.alike(x) for x in paths]), brightness, steering)
