"""The training loop, for float and quantized networks alike."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from flimfpga.fixed.front_end import BRIGHTNESS, DECAY
from flimfpga.fixed.irf_input import IRF
from flimfpga.train.examples import Examples
from flimfpga.train.layers import DenseLayer
from flimfpga.train.loss import Loss, imitation
from flimfpga.train.network import SplitNetwork
from flimfpga.train.optimizer import Soap

BATCH_SAMPLES = 128
_WARM_UP_STEPS = 100
_DECAY_SHARE = 0.8
_GRADIENT_LIMIT = 10.0
_WEIGHT_DECAY = 0.02  # Without it the values grow, and with them the steps of their formats.


@contextmanager
def seeded(seed: int) -> Iterator[torch.device]:
    """Yield the device to train on, and leave the caller's random state and threads as they were.

    One thread is the quickest for tensors this small, and makes the result the same on any number of cores.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            yield torch.device("cuda" if torch.cuda.is_available() else "cpu")
    finally:
        torch.set_num_threads(threads)


def dense_layers(network: torch.nn.Module) -> list[DenseLayer]:
    return [module for module in network.modules() if isinstance(module, DenseLayer)]


def network_inputs(network: SplitNetwork, examples: Examples) -> tuple[Tensor, Tensor, Tensor]:
    """The values that the examples' codes stand for, on the network's device and with the pixels innermost."""
    like = next(network.parameters())
    irf, decay, brightness = (
        torch.from_numpy(codes).to(like).mul_(format.step).flatten(0, -2)
        for codes, format in ((examples.irf, IRF), (examples.decay, DECAY), (examples.brightness, BRIGHTNESS))
    )
    return irf, decay.T.contiguous().T, brightness


@torch.no_grad()
def predict(network: SplitNetwork, examples: Examples) -> np.ndarray:
    """Outputs, shape (pixels, len(Output))."""
    return network.eval()(*network_inputs(network, examples)).cpu().numpy()


def train(
    network: SplitNetwork,
    examples: Examples,
    *,
    steps: int,
    rate: float,
    rng: np.random.Generator,
    advance: Callable[[], None] = lambda: None,
    prune: Callable[[float], None] | None = None,
    teacher: SplitNetwork | None = None,
    only_biases: bool = False,
) -> None:
    """Train in place, at a learning rate that holds and then falls straight to zero.

    `advance` is called after each step, and `prune` with the share of the steps done, while gradients are at hand.
    With a `teacher`, the network learns its outputs in place of the truth.
    """
    parameters = list(network.train().parameters())
    device = parameters[0].device
    optimizer, loss = Soap(dense_layers(network), weight_decay=_WEIGHT_DECAY, only_biases=only_biases), Loss(device)
    warm_up = min(_WARM_UP_STEPS, steps / 5)
    for step in range(steps):
        batch = examples[rng.integers(0, len(examples.irf), BATCH_SAMPLES)]
        inputs = network_inputs(network, batch)
        for parameter in parameters:
            parameter.grad = None
        if teacher is None:
            loss(network(*inputs), *(torch.from_numpy(x).to(device).flatten(0, 1) for x in batch.targets)).backward()
        else:
            with torch.no_grad():
                taught = teacher(*inputs)
            imitation(network(*inputs), taught).backward()
        torch.nn.utils.clip_grad_norm_(parameters, _GRADIENT_LIMIT, foreach=True)
        if prune:
            prune((step + 1) / steps)
        optimizer.step(rate * min((step + 1) / warm_up, 1, (1 - step / steps) / _DECAY_SHARE))
        advance()
