"""Picks a power-of-two format for every weight and stored value, and fills a network's slots with Brevitas."""

import functools
import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from brevitas.inject.enum import ScalingImplType
from brevitas.nn import QuantIdentity
from brevitas.quant import Int8ActPerTensorFixedPoint
from torch import Tensor, nn

from flimfpga.common.errors import InputError
from flimfpga.fixed.formats import Format
from flimfpga.train.layers import DenseLayer, Store, TableLayer
from flimfpga.train.loop import dense_layers
from flimfpga.train.network import SplitNetwork

BITS = 2, 14  # of a weight or a value: any more, and their sums would pass 32
BIAS = Format(16, 9)
# With these limits, no rounding drops more bits than the engines' shifter can.
_MAX_FRAC, _MAX_WEIGHT_FRAC = 9, 11
_MAX_WEIGHT_OCTAVES, _MAX_VALUE_OCTAVES = 3, 6
# Calibration sees few pixels, so values get this much more room than those need.
_HEADROOM = 1.5
_SATURATING = 1e-4  # The share of the values that may: those of pixels whose total is nearly all noise.


@dataclass(frozen=True)
class Precision:
    """Of the half that runs on the board."""

    weight_bits: int = 12
    value_bits: int = 14

    def __post_init__(self) -> None:
        for what, bits in ("weights", self.weight_bits), ("activations", self.value_bits):
            if bits not in range(BITS[0], BITS[1] + 1):
                raise InputError(f"{what} cannot have {bits} bits; give a whole number from {BITS[0]} to {BITS[1]}")


@functools.cache
def _injector(format: Format) -> type:
    limit = 2.0 ** (format.bits - format.signed - format.frac)
    return Int8ActPerTensorFixedPoint.let(
        scaling_impl_type=ScalingImplType.CONST,
        bit_width=format.bits,
        signed=format.signed,
        min_val=-limit * format.signed,
        max_val=limit,
    )


def quantizer(format: Format) -> nn.Module:
    """Brevitas's rounding to `format`, with a straight-through gradient."""
    return QuantIdentity(act_quant=_injector(format))


class _TableQuantizer(nn.Module):
    """Gives the table's entries, as the hardware does, with the gradient of the smooth function."""

    entries: Tensor

    def __init__(self, table: TableLayer, format: Format) -> None:
        super().__init__()
        self.function, self.scale = table.function, 1 / table.index.step
        self.index_quantizer, self.entry_quantizer = quantizer(table.index), quantizer(format)
        # Rolled, so that a negative code indexes from the end.
        codes = torch.arange(table.index.low, table.index.high + 1, dtype=torch.float64).roll(table.index.low)
        entries = format.encode(table.function(codes / self.scale).numpy()) * format.step
        self.register_buffer("entries", torch.tensor(entries, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        x = self.index_quantizer(x)
        if not self.training:
            return self.entry_quantizer(self.entries)[(x * self.scale).long()]
        smooth = self.function(x)
        return smooth + (self.entries[(x.detach() * self.scale).long()] - smooth.detach())


def _closest(values: Tensor, bits: int, max_octaves: int, *, finest: int = _MAX_FRAC, signed: bool = True) -> Format:
    """The format that loses least of `values` to rounding and saturation together."""
    fracs = range(min(max(bits - 1 - max_octaves, 0), finest), finest + 1)
    kept = (values if signed else values.relu()).detach().cpu().numpy()
    return min(
        (Format(bits, frac, signed) for frac in fracs), key=lambda f: ((f.encode(kept) * f.step - kept) ** 2).sum()
    )


def calibrate(network: SplitNetwork, inputs: tuple[Tensor, ...], precision: Precision) -> dict[str, Format]:
    """A format for each layer of a float network, by name, from the values that it meets on `inputs`."""
    seen: dict[nn.Module, list[Tensor]] = defaultdict(list)
    stores = [module for module in network.modules() if isinstance(module, Store)]
    hooks = [store.register_forward_pre_hook(lambda store, x: seen[store].append(x[0].flatten())) for store in stores]
    with torch.no_grad():
        network(*inputs)
    for hook in hooks:
        hook.remove()

    formats = {}
    for name, module in network.named_modules():
        own = Precision() if name.startswith("irf.") else precision  # Bits cost the host nothing.
        if isinstance(module, DenseLayer):
            bits = module.bits or own.weight_bits
            finest = _MAX_WEIGHT_FRAC if min(bits, own.value_bits) >= Precision.weight_bits else _MAX_FRAC
            formats[name] = _closest(module.weight, bits, _MAX_WEIGHT_OCTAVES, finest=finest)
        elif isinstance(module, Store) and module in seen:
            values = torch.cat(seen[module])
            limit = _HEADROOM * values.abs().kthvalue(math.ceil(len(values) * (1 - _SATURATING))).values
            values = (values * _HEADROOM).clamp(-limit, limit)
            bits = module.bits or own.value_bits
            formats[name] = module.format or _closest(values, bits, _MAX_VALUE_OCTAVES, signed=module.signed)
        elif isinstance(module, TableLayer):
            bits = own.value_bits
            formats[name] = Format(bits, min(bits - 1 - math.ceil(math.log2(module.peak)), _MAX_FRAC))
    return formats


def attach(network: SplitNetwork, formats: dict[str, Format]) -> None:
    """Quantize `network` in place."""
    like = next(network.parameters())
    for name, format in formats.items():
        module = network.get_submodule(name)
        if isinstance(module, DenseLayer):
            module.weight_quantizer, module.bias_quantizer = quantizer(format), quantizer(BIAS)
        elif isinstance(module, TableLayer):
            module.quantizer = _TableQuantizer(module, format)
        else:
            module.quantizer = quantizer(format)
    network.to(like)


def correct_biases(network: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Give each bias of a quantized network what rounding its layer's weights takes from the mean of the output.

    An IRF's running sum is the same in most bins, so the rounding errors of its weights add up instead of averaging.
    """

    def correct(dense: nn.Module, arguments: tuple[Tensor]) -> None:
        assert isinstance(dense, DenseLayer)
        hooks.pop(dense).remove()  # A layer may be applied several times.
        if dense.bias is not None:
            lost = dense.weight - dense.weight_quantizer(dense.weight)
            dense.bias.add_(arguments[0].flatten(0, -2).mean(0) @ lost)

    hooks = {dense: dense.register_forward_pre_hook(correct) for dense in dense_layers(network)}
    with torch.no_grad():
        network(*inputs)
