"""Training the papers' networks on the papers' data, by mean squared error."""

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from benchmarks.papers.setups import OpticalSetup, pedestal
from benchmarks.papers.store import Arrays, remembered
from flimfpga.fixed.irf_input import IRF, encode_irf
from flimfpga.physics.instrument import Detector, Instrument
from flimfpga.physics.scenes import log_uniform
from flimfpga.physics.simulator import record
from flimfpga.train.loop import dense_layers, seeded
from flimfpga.train.optimizer import Soap

_PIXELS_A_PULSE, _PIXELS_AN_IRF = 200, 8
_PIXELS_AT_ONCE = 1024
_WARM_UP_SHARE, _DECAY_SHARE = 0.05, 0.8


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """With `patience`, the rate holds until that many epochs bring no gain. Without, it falls straight to zero.

    `validation` is the share of the `decays` that picks the best epoch. `soap` is the product's optimizer, for Adam.
    """

    decays: int
    validation: float
    batch: int
    rate: float
    epochs: int
    patience: int | None = None
    soap: bool = False


class _Examples(NamedTuple):
    """`irf` is (IRFs, codes); the others start with (IRFs, _PIXELS_AN_IRF)."""

    decay: Tensor
    irf: Tensor
    target: Tensor

    def loss(self, network: nn.Module, irfs: Tensor) -> Tensor:
        outputs = network(self.decay[irfs].flatten(0, 1), self.irf[irfs])
        return nn.functional.mse_loss(outputs, self.target[irfs].flatten(0, 1))


def _inputs(signal: np.ndarray, irfs: np.ndarray) -> tuple[Tensor, Tensor]:
    """Decays with a peak of 1, and IRFs as the product encodes them."""
    codes = encode_irf(irfs, (0, irfs.shape[1])) * IRF.step
    return torch.from_numpy(signal / signal.max(1, keepdims=True).clip(1)).float(), torch.from_numpy(codes).float()


@functools.lru_cache(maxsize=1)
def _examples(setup: OpticalSetup, decays: int) -> _Examples:
    instrument, rng, parts = setup.instrument, np.random.default_rng(0), []
    for _ in range(decays // _PIXELS_A_PULSE):
        response, scenes = setup.draw_response(rng), setup.draw_decays(_PIXELS_A_PULSE, rng)
        photons = log_uniform(instrument.photons, (_PIXELS_A_PULSE, 1), rng)
        words = record(instrument, response.shapes(scenes.taus_ns, scenes.amplitudes) * photons, rng)
        decay, irf = _inputs(words - pedestal(instrument), response.irf()[None])
        truth = np.column_stack([np.exp(scenes.truth[:, :4]), scenes.truth[:, 4]])
        target = torch.from_numpy(truth[:, 2:] if instrument.detector is Detector.ICCD else truth[:, :1]).float()
        decay, target = (x.unflatten(0, (-1, _PIXELS_AN_IRF)) for x in (decay, target))
        parts.append((decay, irf.expand(len(decay), -1), target))
    return _Examples(*map(torch.cat, zip(*parts, strict=True)))


def _optimizer(network: nn.Module, schedule: Schedule) -> Callable[[float], object]:
    """From a learning rate to one step."""
    if schedule.soap:
        return Soap(dense_layers(network)).step
    adam = torch.optim.Adam(network.parameters(), fused=True)

    def step(rate: float) -> None:
        adam.param_groups[0]["lr"] = rate
        adam.step()

    return step


def _train(name: str, network: nn.Module, examples: _Examples, schedule: Schedule) -> Arrays:
    """The weights of the best epoch, with every epoch's validation `losses`."""
    step, parameters = _optimizer(network, schedule), list(network.parameters())
    held, batch = round(len(examples.irf) * schedule.validation), schedule.batch // _PIXELS_AN_IRF
    batches = (len(examples.irf) - held) // batch
    losses, best = [], network.state_dict()
    for epoch in trange(schedule.epochs, desc=name, disable=None, leave=False):
        network.train()
        for index, irfs in enumerate((held + torch.randperm(batches * batch)).split(batch)):
            for parameter in parameters:
                parameter.grad = None
            examples.loss(network, irfs).backward()
            done = (epoch * batches + index + 0.5) / (schedule.epochs * batches)
            step(schedule.rate * (1 if schedule.patience else min(done / _WARM_UP_SHARE, 1, (1 - done) / _DECAY_SHARE)))
        with torch.no_grad():
            parts = torch.arange(held).split(_PIXELS_AT_ONCE // _PIXELS_AN_IRF)
            losses.append(sum(examples.loss(network.eval(), irfs).item() * len(irfs) for irfs in parts) / held)
        if losses[-1] == min(losses):
            best = copy.deepcopy(network.state_dict())
        if epoch - np.argmin(losses) >= (schedule.patience or math.inf):
            break
    weights = {key: values.numpy() for key, values in best.items()}
    return weights | {"losses": np.array(losses)}


@dataclass(frozen=True, eq=False)
class Trained:
    """A network at its best epoch. `losses` has each epoch's validation loss."""

    name: str
    network: nn.Module
    schedule: Schedule
    losses: np.ndarray

    @torch.no_grad()
    def outputs(self, signal: np.ndarray, irfs: np.ndarray) -> np.ndarray:
        """For decays (pixels, bins) that are free of dark level, with one IRF or one each."""
        decay, irf = _inputs(signal, irfs)
        pairs = zip(decay.split(_PIXELS_AT_ONCE), irf.expand(len(decay), -1).split(_PIXELS_AT_ONCE), strict=True)
        return torch.cat([self.network(*pair) for pair in pairs]).numpy()


def train(
    name: str, build: Callable[[Instrument], nn.Module], setup: OpticalSetup, schedule: Schedule, seed: int = 0
) -> Trained:
    """Every seed sees the same decays. It sets the first weights and the order of the batches."""
    with seeded(seed):
        network = build(setup.instrument)
        shapes = {key: tuple(values.shape) for key, values in network.state_dict().items()}
        arrays = remembered(
            lambda: _train(name, network, _examples(setup, schedule.decays), schedule), shapes, setup, schedule, seed
        )
    network.load_state_dict({key: torch.from_numpy(arrays[key]) for key in shapes})
    return Trained(name, network.eval(), schedule, arrays["losses"])
