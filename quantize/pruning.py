"""Gradual pruning. A zero weight costs the lane array no cycle."""

import torch
from torch import Tensor, nn

from flimfpga.train.layers import DenseLayer

_BEGINS_AT, _FINISHED_AT = 0.15, 0.6  # The rest of the run is left for recovery.
_STEPS_A_CUT = 50


class Pruner:
    """Clears the weights that matter least for the cycles they cost, until `share` of the multiply-adds are gone.

    What a weight matters is estimated as its square times its mean squared gradient (optimal brain damage, with the
    Fisher information for the curvature). `uses` is how often a pixel reads each layer's weights.
    """

    def __init__(self, uses: dict[DenseLayer, int], share: float) -> None:
        self._uses, self._share, self._steps = uses, share, 0
        self._curvatures = {dense: torch.zeros_like(dense.weight) for dense in uses}
        self._costs = torch.cat([(dense.mask * count).flatten() for dense, count in uses.items()])

    @torch.no_grad()
    def __call__(self, share_done: float) -> None:
        if not self._share or self._steps < 0 or share_done < _BEGINS_AT:
            return
        for dense, curvature in self._curvatures.items():
            if dense.weight.grad is not None:
                curvature.lerp_(dense.weight.grad.square(), 0.02)
        self._steps += 1
        finished = share_done >= _FINISHED_AT
        if finished or self._steps % _STEPS_A_CUT == 0:
            self._cut(self._share * (1 - max((_FINISHED_AT - share_done) / (_FINISHED_AT - _BEGINS_AT), 0) ** 2))
        if finished:
            self._steps = -1

    def _cut(self, share: float) -> None:
        worths = {dense: dense.weight.square() * self._curvatures[dense] / n for dense, n in self._uses.items()}
        ranked, order = torch.cat([worth.flatten() for worth in worths.values()]).sort()
        costs = self._costs[order].cumsum(0)
        threshold = ranked[torch.searchsorted(costs, share * costs[-1])]
        for dense, worth in worths.items():
            dense.mask.mul_(worth > threshold)


def count_uses(module: nn.Module, *inputs: Tensor) -> dict[DenseLayer, int]:
    """How many times each dense layer of `module` is applied to one pixel, on a batch of `inputs`."""
    uses: dict[DenseLayer, int] = {}

    def note(layer: nn.Module, arguments: tuple[Tensor]) -> None:
        assert isinstance(layer, DenseLayer)
        uses[layer] = uses.get(layer, 0) + arguments[0][0].numel() // len(layer.weight)

    hooks = [layer.register_forward_pre_hook(note) for layer in module.modules() if isinstance(layer, DenseLayer)]
    with torch.no_grad():
        module(*inputs)
    for hook in hooks:
        hook.remove()
    return uses
