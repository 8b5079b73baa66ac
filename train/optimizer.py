"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each layer's gradient covariances.

Neighbouring bins are strongly correlated, which slows Adam badly. These layers are so small that whitening their
gradients costs about as much as the step itself. PyTorch has no such optimizer.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from flimfpga.train.layers import DenseLayer

_MOMENTUM, _VARIANCE_MEMORY, _COVARIANCE_MEMORY = 0.95, 0.99, 0.99
_STEPS_A_BASIS = 40


class _Layer:
    """The state of one dense layer, whose bias counts as a last row of weights."""

    def __init__(self, dense: DenseLayer, only_bias: bool) -> None:
        self.dense, self.only_bias = dense, only_bias
        rows, columns = 1 if only_bias else len(dense.weight) + (dense.bias is not None), dense.weight.shape[1]
        self.momentum, self.variance = dense.weight.new_zeros(2, rows, columns)
        self.covariances = [dense.weight.new_zeros(size, size) for size in (rows, columns)]
        self.bases = [torch.eye(size).to(dense.weight) for size in (rows, columns)]

    def gradient(self) -> Tensor:
        dense = self.dense
        assert dense.weight.grad is not None
        weights = dense.weight.grad * dense.mask
        if dense.bias is None or dense.bias.grad is None:
            return weights
        return dense.bias.grad[None] if self.only_bias else torch.vstack([weights, dense.bias.grad])

    def renew_bases(self) -> None:
        for axis, covariance in enumerate(self.covariances):
            basis = torch.linalg.eigh(covariance.double()).eigenvectors.to(covariance)
            # Each new direction inherits the variance of the old ones that it overlaps.
            overlap = (basis.T @ self.bases[axis]).square()
            self.variance = self.variance @ overlap.T if axis else overlap @ self.variance
            self.bases[axis] = basis

    def step(self, rate: float, decay: float, renew: bool) -> None:
        gradient = self.gradient()
        self.covariances[0].addmm_(gradient, gradient.T, beta=_COVARIANCE_MEMORY)
        self.covariances[1].addmm_(gradient.T, gradient, beta=_COVARIANCE_MEMORY)
        if renew:
            self.renew_bases()
        left, right = self.bases
        self.momentum.lerp_(gradient, 1 - _MOMENTUM)
        self.variance.lerp_((left.T @ gradient @ right).square_(), 1 - _VARIANCE_MEMORY)
        update = left @ (left.T @ self.momentum @ right).div_(self.variance.sqrt().add_(1e-9)) @ right.T
        weight, bias = self.dense.weight, self.dense.bias
        if not self.only_bias:
            weight.mul_(1 - rate * decay).sub_(update[: len(weight)], alpha=rate / self.dense.unit).mul_(
                self.dense.mask
            )
        if bias is not None:
            bias.sub_(update[-1], alpha=rate)


class Soap:
    def __init__(self, layers: Iterable[DenseLayer], *, weight_decay: float = 0.0, only_biases: bool = False) -> None:
        self._weight_decay = weight_decay
        self._layers = [_Layer(dense, only_biases) for dense in layers if not (only_biases and dense.bias is None)]
        self._steps = 0

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self._steps += 1
        unbias = (1 - _VARIANCE_MEMORY**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        for layer in self._layers:
            if layer.dense.weight.grad is not None:  # A user's module may leave a layer idle.
                layer.step(rate * unbias, self._weight_decay, renew=self._steps % _STEPS_A_BASIS == 1)
