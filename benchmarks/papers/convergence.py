"""How far each trained network is from the least error that its own training prior allows."""

from dataclasses import dataclass

import numpy as np

from benchmarks.papers import methods
from benchmarks.papers.acquisition import Acquisition, expose
from benchmarks.papers.networks import float_multiply_adds, parameters
from benchmarks.papers.setups import OpticalSetup
from benchmarks.papers.sizes import Sizes
from benchmarks.papers.store import Arrays, remembered
from benchmarks.papers.training import Trained
from flimfpga.physics.bounds import Posterior

_PULSES, _PIXELS, _PARTICLES = 4, 1500, 40_000
_LOGS = [0, 2, 3]  # tau_amp, tau1 and tau2 among `Decays.truth`


@dataclass(frozen=True, kw_only=True, eq=False)
class Convergence:
    """`errors_ns` are the RMS errors of tau_amp, tau1 and tau2 at `photons`; `floors_ns` are the posterior mean's."""

    trained: Trained
    parameters: int
    multiply_adds: int
    photons: float
    errors_ns: np.ndarray
    floors_ns: np.ndarray


def _trial(setup: OpticalSetup, photons: float, pixels: int, particles: int) -> Arrays:
    rng, parts = np.random.default_rng(1), []
    for _ in range(_PULSES):
        response, decays = setup.draw_response(rng), setup.draw_decays(pixels, rng)
        words = expose(response, decays.taus_ns, decays.amplitudes, np.full(pixels, photons), rng)
        best = Posterior(response, setup.draw_decays(particles, rng)).mean(words, photons)
        parts.append((words, np.tile(response.irf(), (pixels, 1)), *np.exp([decays.truth[:, _LOGS], best[:, _LOGS]])))
    return dict(zip(("words", "irfs", "truth", "best"), map(np.concatenate, zip(*parts, strict=True)), strict=True))


def assess(trained: Trained, setup: OpticalSetup, sizes: Sizes) -> Convergence:
    """On fresh decays from `setup`, at the middle of its range of photons."""
    photons = float(np.sqrt(np.prod(setup.instrument.photons)))
    settings = setup, photons, sizes.count(_PIXELS), sizes.count(_PARTICLES)
    trial = remembered(lambda: _trial(*settings), "floor", *settings)
    data = Acquisition(instrument=setup.instrument, words=trial["words"], irfs=trial["irfs"], bounds=())
    errors_ns, floors_ns = (
        np.sqrt(np.mean((found - trial["truth"]) ** 2, axis=0))
        for found in (methods.network(trained)(data), trial["best"])
    )
    return Convergence(
        trained=trained,
        parameters=parameters(trained.network),
        multiply_adds=float_multiply_adds(trained.network, setup.instrument.bins),
        photons=photons,
        errors_ns=errors_ns,
        floors_ns=floors_ns,
    )
