"""The simulated tests of Wang et al.: dyes by SNR band, the bi-exponential grid, and the two rhodamines."""

from dataclasses import dataclass

import numpy as np

from benchmarks.papers import fit_free, least_squares, methods
from benchmarks.papers.acquisition import TAU_AMP, Acquisition, Method, MethodScore, expose
from benchmarks.papers.networks import Cnn, PaperMixer
from benchmarks.papers.setups import WANG
from benchmarks.papers.sizes import Sizes
from benchmarks.papers.training import Trained, train
from flimfpga.physics.forward import mean_lifetimes
from flimfpga.physics.instrument import Range

SHIPPED, MIXER, ANNEALED, CNN = "tcspc256-mixer", "Paper's Mixer", "Paper's Mixer, annealed", "1D CNN"
LEAST_SQUARES, PROJECTION = "Least squares", "Variable projection"
ONE_COMPONENT, TWO_COMPONENTS = ((0.1, 8.0),), ((0.1, 1.5), (1.5, 5.0))
_PIXELS_AN_IRF = 1000


@dataclass(frozen=True, kw_only=True)
class Test:
    """Each lifetime is uniform in its range, and so is the SNR: 20·log10(√photons)."""

    name: str
    taus_ns: tuple[Range, ...]
    snr_db: Range
    fraction: float = 1.0


BANDS = {
    tau: [
        Test(name=f"{tau} ns, {low}–{high} dB", taus_ns=((tau, tau),), snr_db=(low, high))
        for low, high in ((20, 32), (32, 38), (38, 40))
    ]
    for tau in (1, 4)
}
GRID = {
    a: [
        Test(name=f"a = {a}, {snr} dB", taus_ns=((0.5, 1.5), (2.5, 3.5)), snr_db=(snr, snr), fraction=a)
        for snr in (26, 34, 38)
    ]
    for a in (0.2, 0.5, 0.8)
}
# 500 to 5,000 photons: what a mask at a tenth of the brightest pixel leaves.
RHODAMINES = [
    Test(name=f"Rhodamine {name} (simulated)", taus_ns=((tau, tau),), snr_db=(27, 37))
    for name, tau in (("B", 1.72), ("6G", 4.06))
]
TESTS = [*(test for family in (*BANDS.values(), *GRID.values()) for test in family), *RHODAMINES]


def train_networks(sizes: Sizes) -> list[Trained]:
    return [
        train(MIXER, PaperMixer, WANG, sizes.mixer),
        train(ANNEALED, PaperMixer, WANG, sizes.annealed),
        train(CNN, Cnn, WANG, sizes.cnn),
    ]


def competitors(networks: list[Trained]) -> dict[str, Method]:
    return {
        SHIPPED: methods.fixed_point(SHIPPED),
        **{trained.name: methods.network(trained) for trained in networks},
        LEAST_SQUARES: methods.kept(least_squares.marquardt),
        PROJECTION: methods.kept(least_squares.variable_projection),
        "Maximum likelihood": methods.maximum_likelihood,
        "Centre of mass": fit_free.centre_of_mass,
        "Phasor": fit_free.phasor,
    }


def simulate(test: Test, fwhm_ns: float, pixels: int, rng: np.random.Generator) -> tuple[Acquisition, np.ndarray]:
    """An acquisition and its tau_amp."""
    response, components = WANG.response(fwhm_ns=fwhm_ns), len(test.taus_ns)
    taus_ns = rng.uniform(*np.transpose(test.taus_ns), (pixels, components))
    amplitudes = np.tile([test.fraction, 1 - test.fraction][:components], (pixels, 1))
    data = Acquisition(
        instrument=WANG.instrument,
        words=expose(response, taus_ns, amplitudes, 10 ** (rng.uniform(*test.snr_db, pixels) / 10), rng),
        irfs=response.irf()[None],
        bounds=ONE_COMPONENT if components == 1 else TWO_COMPONENTS,
    )
    return data, mean_lifetimes(taus_ns, amplitudes)[0]


def run(test: Test, entrants: dict[str, Method], sizes: Sizes) -> dict[str, MethodScore]:
    """Every method on the same pixels, under IRFs from the middle of each third of the trained widths."""
    rng, widths_ns = np.random.default_rng([2, *test.name.encode()]), np.linspace(*WANG.instrument.irf_fwhm_ns, 7)[1::2]
    parts, truths = zip(*(simulate(test, width, sizes.count(_PIXELS_AN_IRF), rng) for width in widths_ns), strict=True)
    return {
        name: MethodScore(np.concatenate([method(data)[:, TAU_AMP] for data in parts]), np.concatenate(truths))
        for name, method in entrants.items()
    }
