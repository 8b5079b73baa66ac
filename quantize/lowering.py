"""From QONNX to the fixed-point graph. Anything that cannot be matched exactly is refused."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
import onnx

from flimfpga.fixed import operations as ops
from flimfpga.fixed.formats import Format
from flimfpga.fixed.graph import Builder, Graph
from flimfpga.fixed.operations import GraphError, TensorType, expect
from flimfpga.fixed.steps import WORD
from flimfpga.quantize.export import execute

_FIXED_POINT = "use Brevitas's FixedPoint quantizers, such as Int8WeightPerTensorFixedPoint"
_USUAL_REMEDY = "use dense layers, ReLU, sums, products, reshapes, transposes, slices and joins"
_UNQUANTIZED = "quantize its weights, and its bias with bias_quant=Int16Bias"
_REMEDIES = {
    "Gemm": _UNQUANTIZED,
    "MatMul": _UNQUANTIZED,
    "Add": "add only tensors of one shape, or a bias that has bias_quant=Int16Bias",
    "Mul": "multiply only tensors of one shape, and put constant factors in the weights",
    "Relu": "use QuantReLU",
    "Transpose": "swap only the two axes that follow the pixels",
    "BatchNormalization": "fold it into the layer before",
}


@dataclass(frozen=True)
class _Constant:
    """A quantized weight, bias or table."""

    codes: np.ndarray
    format: Format


@dataclass(frozen=True)
class _Index:
    """A tensor's codes, on their way to a Gather."""

    tensor: str


def lower(file: bytes) -> Graph:
    return _QonnxLowering(file).graph()


class _QonnxLowering:
    """Shapes, scales and quantized constants are read off one run of the file itself."""

    def __init__(self, file: bytes) -> None:
        self.onnx = onnx.load_from_string(file).graph
        fixed = {tensor.name for tensor in self.onnx.initializer}
        inputs = [x for x in self.onnx.input if x.name not in fixed]
        zeros = {x.name: np.zeros([size.dim_value for size in x.type.tensor_type.shape.dim]) for x in inputs}
        names = [*zeros, *fixed, *(node.output[0] for node in self.onnx.node)]
        self.values = dict(zip(names, execute(file, zeros, names), strict=True))
        self.readers = {name: [node for node in self.onnx.node if name in node.input] for name in names}

        types = {}
        for name, x in zeros.items():
            expect([node.op_type for node in self.readers[name]] == ["Quant"], f"the input {name} has no format")
            types[name] = TensorType(x.shape[1:], self._format(self.readers[name][0]))
        self.add = Builder(**types)
        self.lowered: dict[str, str | _Constant | _Index] = {name: name for name in zeros}

        varying = set(zeros)
        for node in self.onnx.node:
            if varying.intersection(node.input):
                varying.add(node.output[0])
            elif node.op_type == "Quant":
                self.lowered[node.output[0]] = self._constant(node)
            elif node.op_type == "Transpose" and isinstance(weights := self.lowered.get(node.input[0]), _Constant):
                self.lowered[node.output[0]] = _Constant(weights.codes.T, weights.format)

    def graph(self) -> Graph:
        for node in self.onnx.node:
            if node.output[0] not in self.lowered and any(name in self.lowered for name in node.input):
                self.lowered[node.output[0]] = self._lower(node)
        return self.add.graph()

    def _fracs(self, node: onnx.NodeProto) -> np.ndarray:
        """The fractional bits that each of a Quant node's scales stands for."""
        scale, zero_point = (self.values[name] for name in node.input[1:3])
        mantissas, exponents = np.frexp(scale)
        expect((mantissas == 0.5).all(), f"{node.name}: the scale is no power of two; {_FIXED_POINT}")
        expect(not zero_point.any(), f"{node.name} has a zero point; {_FIXED_POINT}")
        return 1 - exponents

    def _format(self, node: onnx.NodeProto) -> Format:
        fracs, options = self._fracs(node), _attributes(node)
        expect(fracs.size == 1, f"{node.name}: values have one scale for all channels; use a PerTensor quantizer")
        expect(not options["narrow"], f"{node.name}: values saturate at their full range; set narrow_range=False")
        expect(options["rounding_mode"] == b"ROUND", f"{node.name}: values are rounded half to even; use ROUND")
        return Format(int(self.values[node.input[3]].item()), fracs.item(), bool(options["signed"]))

    def _constant(self, node: onnx.NodeProto) -> _Constant:
        """However a constant was rounded, its codes are what they are. With a scale a channel, all take the finest."""
        fracs, bits = self._fracs(node), int(self.values[node.input[3]].item())
        format = Format(bits + int(np.ptp(fracs)), int(fracs.max()), bool(_attributes(node)["signed"]))
        return _Constant(format.encode(self.values[node.output[0]]), format)

    def _lower(self, node: onnx.NodeProto) -> str | _Constant | _Index:
        add, shape = self.add, self.values[node.output[0]].shape[1:]
        match node.op_type, [self.lowered.get(name) for name in node.input]:
            case "Quant", [str(x), *_]:
                return x if x == node.input[0] else add(ops.Requantize(self._format(node)), x)
            case "MatMul", [str(x), _Constant() as weights]:
                return self._dense(node, x, weights)
            case "Gemm", [str(x), _Constant(codes, format), *bias] if all(isinstance(b, _Constant) for b in bias):
                weights = _Constant(codes.T if _attributes(node).get("transB") else codes, format)
                return self._biased(x, weights, *cast(list[_Constant], bias))
            case "Relu", [str(x)] if all(_is_unsigned_quant(reader) for reader in self.readers[node.output[0]]):
                return x
            case "Relu", [str(x)] if (format := add.types[x].format).bits <= WORD.bits:
                return add(ops.Requantize(Format(format.bits - format.signed, format.frac, signed=False)), x)
            case "MatMul", [str(a), str(b)]:
                return add(ops.MatMul(), a, b)
            case "Add", [str(a), str(b)]:
                return add(ops.Add(), a, b)
            case "Sub", [str(a), str(b)]:
                negated = self._weighted(b, -np.eye(add.types[b].shape[-1], dtype=np.int64))
                return add(ops.Add(), *((a, negated) if add.types[a].shape == shape else (negated, a)))
            case "Mul", [str(a), str(b)]:
                return add(ops.Multiply(), a, b)
            case "Mul", [str(x), None] if self.values[node.input[1]].item() * add.types[x].format.step == 1:
                return _Index(x)
            case "Cast", [_Index() as index]:
                return index
            case "Gather", [_Constant(codes, format), _Index(x)]:
                return add(ops.Table(np.roll(codes, -add.types[x].format.low), format), x)
            case "ReduceMax", [str(x), *_] if shape == (*add.types[x].shape[:-1], 1):
                return add(ops.Max(), x)
            case "ReduceSum" | "ReduceMean", [str(x), *_] if shape == (*add.types[x].shape[:-1], 1):
                width = add.types[x].shape[-1]
                frac = math.log2(width) if node.op_type == "ReduceMean" else 0.0
                expect(frac.is_integer(), f"{node.name}: a mean of {width} values is not a shift")
                return self._weighted(x, np.ones((width, 1), np.int64), int(frac))
            case "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze", [str(x), *_]:
                return add(ops.Reshape(shape), x)
            case "Transpose", [str(x)] if _attributes(node)["perm"] == [0, 2, 1]:
                return add(ops.Transpose(), x)
            case "Slice", [str(x), *_] if self._slices_last_axis(node):
                start = self.values[node.input[1]].item()
                return add(ops.Slice(start, start + shape[-1]), x)
            case "Concat", parts if _attributes(node)["axis"] in (-1, len(shape)) and set(map(type, parts)) == {str}:
                return add(ops.Concatenate(), *map(str, parts))
        remedy = _REMEDIES.get(node.op_type, _USUAL_REMEDY)
        raise GraphError(f"{node.name}: this {node.op_type} node has no exact fixed-point form; {remedy}")

    def _slices_last_axis(self, node: onnx.NodeProto) -> bool:
        x, _, _, axes, *steps = (self.values[name] for name in node.input)
        return axes.tolist() in ([-1], [x.ndim - 1]) and all(step.tolist() == [1] for step in steps)

    def _weighted(self, x: str, weights: np.ndarray, frac: int = 0) -> str:
        return self.add(ops.Dense(weights, frac, np.zeros(weights.shape[-1], np.int64)), x)

    def _dense(self, node: onnx.NodeProto, x: str, weights: _Constant) -> str:
        """A MatMul, with the Add of its bias if one follows."""
        match self.readers[node.output[0]]:
            case [follower] if follower.op_type == "Add" and isinstance(
                bias := self.lowered.get(follower.input[follower.input[0] == node.output[0]]), _Constant
            ):
                self.lowered[follower.output[0]] = dense = self._biased(x, weights, bias)
                return dense
        return self._biased(x, weights)

    def _biased(self, x: str, weights: _Constant, bias: _Constant | None = None) -> str:
        if bias is None:
            return self._weighted(x, weights.codes, weights.format.frac)
        frac = self.add.types[x].format.frac + weights.format.frac
        finer = max(bias.format.frac - frac, 0)
        codes = bias.codes << (frac + finer - bias.format.frac)
        return self.add(ops.Dense(weights.codes << finer, weights.format.frac + finer, codes), x)


def _is_unsigned_quant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Quant" and not _attributes(node)["signed"]


def _attributes(node: onnx.NodeProto) -> dict[str, object]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
