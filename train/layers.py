"""The parts that both networks are made of.

Every place where hardware rounds is a `quantizer` slot, which is the identity until the quantize stage fills it. So
the float network and the quantized one are the same code.

Tensors have their pixels on the first axis. In training that axis is innermost in memory, since the others are too
short for a CPU's vector units, and the layers keep it there.
"""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from flimfpga.fixed.formats import Format

TABLE_BITS = 9
GATE = Format(9, 9, signed=False)


def _pixels_innermost(x: Tensor) -> bool:
    return not torch.jit.is_tracing() and x.ndim in (2, 3) and x.stride(0) == 1 and len(x) > 1


def split(x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """Consecutive parts of the last axis."""
    if _pixels_innermost(x):
        return [part.movedim(-1, 0) for part in x.movedim(0, -1).split(list(sizes), -2)]
    return [x[..., start:stop] for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def join(parts: Sequence[Tensor]) -> Tensor:
    """The vectors, end to end."""
    return torch.cat([part.T for part in parts]).T if _pixels_innermost(parts[0]) else torch.cat(list(parts), -1)


def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b for each pixel."""
    if _pixels_innermost(a):
        return (a.permute(1, 2, 0)[:, :, None] * b.permute(1, 2, 0)).sum(1).permute(2, 0, 1)
    return a @ b


def total(x: Tensor, *, mean: bool = False) -> Tensor:
    """The sum or the mean over the last axis, which keeps a length of 1."""
    reduce = torch.mean if mean else torch.sum
    if _pixels_innermost(x):
        return reduce(x.movedim(0, -1), -2, keepdim=True).movedim(-1, 0)
    return reduce(x, -1, keepdim=True)


def _largest(x: Tensor) -> Tensor:
    if _pixels_innermost(x):  # A softmax does not depend on it, so it needs no gradient.
        return x.detach().movedim(0, -1).amax(-2, keepdim=True).movedim(-1, 0)
    return x.amax(-1, keepdim=True)


class DenseLayer(nn.Module):
    """x @ weight + bias over the last axis. Pruning clears entries of `mask`.

    `unit` is the usual size of an input. The weights start, and move in training, in inverse proportion to it.
    """

    mask: Tensor
    bits: int | None = None  # of a weight, where this layer has a width of its own

    def __init__(self, inputs: int, outputs: int, *, gain: float = 1.0, unit: float = 1.0, bias: bool = True) -> None:
        super().__init__()
        self.unit = unit
        self.weight = nn.Parameter(torch.randn(inputs, outputs) * (gain / unit / inputs**0.5))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.register_buffer("mask", torch.ones(inputs, outputs), persistent=False)
        self.weight_quantizer: nn.Module = nn.Identity()
        self.bias_quantizer: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight_quantizer(self.weight)
        bias = None if self.bias is None else self.bias_quantizer(self.bias)
        if not _pixels_innermost(x):
            return x @ weight if bias is None else x @ weight + bias
        x = x.movedim(0, -1)
        y = weight.T @ x if x.ndim == 2 else torch.bmm(weight.T.expand(len(x), -1, -1), x)
        return (y if bias is None else y.add_(bias[:, None])).movedim(-1, 0)


class Store(nn.Module):
    """A value that hardware keeps in a word. Unsigned, it is a ReLU. Without a `format`, calibration picks one."""

    bits: int | None = None  # where this value has a width of its own

    def __init__(self, format: Format | None = None, *, signed: bool = True) -> None:
        super().__init__()
        self.format, self.signed = format, format.signed if format else signed
        self.quantizer: nn.Module = nn.Identity() if self.signed else nn.ReLU()
        if format == GATE:  # Its saturation is its purpose.
            self.quantizer = nn.Hardtanh(0, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.quantizer(x)


class TableLayer(nn.Module):
    """`function` of a value that saturates at ±2^octaves, or at 0 and 2^octaves, as hardware looks it up.

    `peak` bounds the result, so that every copy of a function has the same entries and shares one table.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], *, octaves: int, signed: bool, peak: float) -> None:
        super().__init__()
        self.function, self.peak = function, peak
        self.index = Format(TABLE_BITS, TABLE_BITS - signed - octaves, signed)
        self.quantizer: nn.Module | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.quantizer is not None:
            return self.quantizer(x)
        return self.function(x.clamp(self.index.low * self.index.step, self.index.high * self.index.step))


def swish() -> TableLayer:
    return TableLayer(nn.functional.silu, octaves=3, signed=True, peak=8)


def relu() -> nn.Module:
    return Store(signed=False)


class Softmax(nn.Module):
    """Softmax over the last axis of `length` values, times an optional learned `scale`."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.scores, self.scaled = Store(), Store()
        self.exp = TableLayer(lambda x: torch.exp(-x), octaves=3, signed=False, peak=1)
        octaves = (length - 1).bit_length()
        self.reciprocal = TableLayer(lambda x: 1 / x.clamp(min=1), octaves=octaves, signed=False, peak=1)

    def forward(self, x: Tensor, scale: DenseLayer | None = None) -> Tensor:
        x = self.scores(x)
        weights = self.exp(_largest(x) - x)
        norm = self.reciprocal(total(weights))
        return weights * (norm if scale is None else self.scaled(scale(norm)))


class LayerNorm(nn.Module):
    """(x − mean) / √(variance + ε) over the last axis. The next dense layer holds the gain and the offset.

    ε is large, so that one step of the table's index never moves the result by much.
    """

    EPSILON = 0.25

    def __init__(self) -> None:
        super().__init__()
        self.whole, self.mean, self.result = Store(), Store(), Store()
        self.centred = Store(Format(12, 8))  # Coarse enough for the engines to round its squares in one shift.
        self.rsqrt = TableLayer(
            lambda x: torch.rsqrt(x + self.EPSILON), octaves=3, signed=False, peak=self.EPSILON**-0.5
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.whole(x)
        x = self.centred(x - self.mean(total(x, mean=True)))
        return self.result(x * self.rsqrt(total(x * x, mean=True)))


class PatchEmbedding(nn.Module):
    """Time tokens: a separate linear embedding of the inputs between each pair of `edges`.

    The embeddings are the blocks of one masked matrix, which trains several times faster than many small ones.
    """

    def __init__(self, edges: Sequence[int], channels: int, *, unit: float = 1.0) -> None:
        super().__init__()
        self.tokens, self.channels = len(edges) - 1, channels
        self.embed, self.store = (
            DenseLayer(edges[-1], self.tokens * channels, gain=self.tokens**0.5, unit=unit),
            Store(),
        )
        self.embed.mask.copy_(torch.block_diag(*(torch.ones(b - a, channels) for a, b in itertools.pairwise(edges))))
        self.embed.weight.data.mul_(self.embed.mask)

    def forward(self, x: Tensor, offsets: Tensor | None = None) -> Tensor:
        """(pixels, tokens, channels). `offsets` is added to them, flattened."""
        tokens = self.embed(x) if offsets is None else self.embed(x) + offsets
        return self.store(tokens).reshape(-1, self.tokens, self.channels)


def scaled_widths(widths: Sequence[int], factor: float) -> list[int]:
    return [max(round(width * factor), 2) for width in widths]


def perceptron(
    widths: Sequence[int], activation: Callable[[], nn.Module] = relu, *, gain: float = 1.0
) -> nn.Sequential:
    """Dense layers from `widths[0]` to `widths[-1]`, with `activation` between them. `gain` scales the last."""
    layers: list[nn.Module] = []
    for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths), 2):
        layers += [DenseLayer(inputs, outputs, gain=gain if depth == len(widths) else 1), activation()]
    return nn.Sequential(*layers[:-1])
