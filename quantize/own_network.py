"""A user's own module of Brevitas layers, as the pixel half of a model.

The engines rescale by shifts alone, but Brevitas's default scales are any real number. So each layer is replaced by
one with the same weights and bit widths whose scale is a power of two. The module's own `forward` stays as it is.
"""

import copy
import inspect
from dataclasses import dataclass

import torch
from brevitas import nn as qnn
from brevitas.quant_tensor import QuantTensor
from torch import Tensor, nn

from flimfpga.common.errors import InputError
from flimfpga.fixed.pixels import RESULT, Output
from flimfpga.quantize.quantizers import BITS, quantizer
from flimfpga.train.conditioning import ContextPerceptron
from flimfpga.train.layers import DenseLayer, Store
from flimfpga.train.network import SplitNetwork

CONTEXT = 16  # codes
_IRF_HIDDEN = 64, 48
_INPUTS = "decay", "brightness", "context"
_LAYERS = "QuantLinear, QuantReLU, QuantIdentity, Linear and ReLU"


def _bits(proxy: nn.Module, name: str) -> int | None:
    if not proxy.is_quant_enabled:
        return None
    bits = int(proxy.bit_width())  # type: ignore[operator]
    if not BITS[0] <= bits <= BITS[1]:
        raise InputError(f"layer {name} has {bits} bits; give it {BITS[0]} to {BITS[1]}")
    return bits


def _stores(proxy: nn.Module, name: str, *, relu: bool = False) -> list[nn.Module]:
    if not (relu or proxy.is_quant_enabled):
        return []
    store = Store(signed=not relu and bool(proxy.is_signed))
    store.bits = _bits(proxy, name)
    return [store]


def _dense(linear: nn.Linear, bits: int | None) -> DenseLayer:
    dense = DenseLayer(linear.in_features, linear.out_features, bias=linear.bias is not None)
    dense.weight.data, dense.bits = linear.weight.detach().T.float().clone(), bits
    if dense.bias is not None:
        dense.bias.data = linear.bias.detach().float().clone()
    return dense


def _adopt(module: nn.Module, name: str) -> nn.Module:
    match module:
        case qnn.QuantLinear():
            dense = _dense(module, _bits(module.weight_quant, name))
            return nn.Sequential(*_stores(module.input_quant, name), dense, *_stores(module.output_quant, name))
        case qnn.QuantReLU() | qnn.QuantIdentity():
            return nn.Sequential(*_stores(module.act_quant, name, relu=isinstance(module, qnn.QuantReLU)))
        case nn.Linear():
            return _dense(module, None)
        case nn.ReLU():
            return Store(signed=False)
    if next(module.parameters(recurse=False), None) is not None or type(module).__module__.startswith("brevitas"):
        raise InputError(
            f"{name or 'the module'} is a {type(module).__name__} with no exact form; build it of {_LAYERS}"
        )
    for child, layer in list(module._modules.items()):  # `named_children` would skip a layer's second use.
        setattr(module, child, layer and _adopt(layer, f"{name}.{child}".lstrip(".")))
    return module


class _Pixel(nn.Module):
    """Gives a module as many of the inputs as it takes, and rounds its outputs."""

    def __init__(self, module: nn.Module, inputs: int) -> None:
        super().__init__()
        self.module, self.inputs, self.result = module, inputs, Store(RESULT)

    def forward(self, *inputs: Tensor) -> Tensor:
        outputs = self.module(*(x.contiguous() for x in inputs[: self.inputs]))
        return self.result(outputs.value if isinstance(outputs, QuantTensor) else outputs)


@dataclass(frozen=True)
class OwnShape:
    """`module.forward` takes the decay (pixels, windows), and may go on to take the brightness and the context."""

    module: nn.Module

    @property
    def inputs(self) -> int:
        parameters = inspect.signature(self.module.forward).parameters.values()
        count = sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
        if not 1 <= count <= len(_INPUTS):
            raise InputError(f"the module takes {count} inputs; it can have {', then '.join(_INPUTS)}")
        return count

    def widened(self, factor: float) -> "OwnShape":
        if factor != 1:
            raise InputError("a module of your own has its own width; leave out `width`")
        return self

    def build(self, windows: int, irf_codes: int) -> SplitNetwork:
        """A copy in float, which training then quantizes."""
        return self._whole(_adopt(copy.deepcopy(self.module).cpu(), ""), windows, irf_codes)

    def as_it_is(self, windows: int, irf_codes: int) -> SplitNetwork:
        """A copy with its own quantizers, and an IRF half that gives zeros."""
        if self.inputs == len(_INPUTS):
            raise InputError("a module that reads the context is trained with the half that makes it; give an effort")
        network = self._whole(copy.deepcopy(self.module).cpu(), windows, irf_codes)
        network.irf, network.pixel.result = (
            nn.Sequential(DenseLayer(irf_codes, 1, gain=0), quantizer(RESULT)),
            quantizer(RESULT),
        )
        network.irf[0].weight_quantizer, network.irf[0].bias_quantizer = quantizer(RESULT), quantizer(RESULT)
        return network

    def _whole(self, module: nn.Module, windows: int, irf_codes: int) -> SplitNetwork:
        reads_context = self.inputs == len(_INPUTS)
        irf = ContextPerceptron(irf_codes, _IRF_HIDDEN, CONTEXT) if reads_context else DenseLayer(irf_codes, 1, gain=0)
        network, pixels = SplitNetwork(nn.Sequential(irf, Store()), _Pixel(module, self.inputs)), 3
        shapes = (pixels, windows), (pixels, 1), (pixels, CONTEXT)
        given = ", ".join(f"{name} {shape}" for name, shape in zip(_INPUTS[: self.inputs], shapes, strict=False))
        try:
            found = tuple(network.pixel.eval()(*map(torch.zeros, shapes)).shape)
        except Exception as error:  # The module is the user's own code.
            raise InputError(f"the module fails on {given}: {error}") from error
        if found != (pixels, len(Output)):
            raise InputError(f"the module turns {given} into {found}; end it with {len(Output)} outputs a pixel")
        return network
