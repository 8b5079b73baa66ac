"""The tests of Erbas et al., simulated: a dye on a ladder of heights, and two tumour-like regions."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from benchmarks.papers import compact, fit_free, least_squares, methods
from benchmarks.papers.acquisition import TAU1, TAU2, TAU_AMP, Acquisition, Method, MethodScore, expose
from benchmarks.papers.networks import FliNet, MFliNet
from benchmarks.papers.setups import ERBAS, FLAT, STEADY, OpticalSetup
from benchmarks.papers.sizes import Sizes
from benchmarks.papers.training import Trained, train
from flimfpga.analysis.statistics.agreement import Agreement, agreements
from flimfpga.physics.cells import smooth_noise
from flimfpga.physics.forward import mean_lifetimes
from flimfpga.physics.instrument import Range

SHIPPED = "iccd176-diff", "iccd176-mixer"
FOR_JITTER, MFLINET, PLAIN = "Compact Mixer, trained for jitter", "MFliNet", "Plain attention"
FLINET, FLAT_FLINET = "FLI-Net", "FLI-Net, trained flat"
WITH_OFFSET, WITHOUT_OFFSET = "Least squares, offset corrected", "Least squares, not corrected"

HEIGHTS_MM = 0, 5, 10, 15, 20
DYE_NS, DYE_PHOTONS = 1.0, 5000
_PIXELS_A_STEP = 160

# Each region's mean and standard deviation, as the README of the authors' code gives them for two HCC1954 tumours.
TUMOURS_NS = {TAU1: ((0.52, 0.05), (0.58, 0.04)), TAU2: ((1.19, 0.02), (1.18, 0.03))}
TUMOUR_FRACTION, TUMOUR_PHOTONS, TUMOUR_HEIGHT_MM = (0.5, 0.05), (6000, 10_000), 15
TOST_MARGIN_NS, ALPHA = 0.05, 0.05
_PIXELS_A_TUMOUR = 400


@dataclass(frozen=True, kw_only=True)
class GatedNetworks:
    """`differential` and `plain` have one network a seed."""

    differential: list[Trained]
    plain: list[Trained]
    flinet: Trained
    flat_flinet: Trained


def train_networks(sizes: Sizes) -> GatedNetworks:
    seeds, plain = range(sizes.seeds), functools.partial(MFliNet, differential=False)
    return GatedNetworks(
        differential=[train(MFLINET, MFliNet, ERBAS, sizes.mflinet, seed) for seed in seeds],
        plain=[train(PLAIN, plain, ERBAS, sizes.mflinet, seed) for seed in seeds],
        flinet=train(FLINET, FliNet, ERBAS, sizes.flinet),
        flat_flinet=train(FLAT_FLINET, FliNet, FLAT, sizes.flinet),
    )


def competitors(networks: GatedNetworks, sizes: Sizes) -> dict[str, Method]:
    """Of the transformers, the first seed."""
    chosen = networks.differential[0], networks.plain[0], networks.flinet, networks.flat_flinet
    return {
        **{name: methods.fixed_point(name) for name in SHIPPED},
        FOR_JITTER: methods.fixed_point(compact.mixer_for_jitter(sizes)),
        **{trained.name: methods.network(trained) for trained in chosen},
        WITH_OFFSET: methods.kept(least_squares.with_offset),
        WITHOUT_OFFSET: methods.kept(least_squares.without_offset),
        "Maximum likelihood": methods.maximum_likelihood,
        "Centre of mass": fit_free.centre_of_mass,
        "Phasor": fit_free.phasor,
    }


def surface(
    setup: OpticalSetup,
    heights_mm: np.ndarray,
    decays: tuple[np.ndarray, np.ndarray, np.ndarray],
    bounds: tuple[Range, ...],
    rng: np.random.Generator,
) -> Acquisition:
    """Pixels at their own heights, each with its own IRF. `decays` is their lifetimes, amplitudes and photons."""
    shape = len(heights_mm), setup.instrument.bins
    words, irfs = np.empty(shape, np.uint16), np.empty(shape)
    for height_mm in np.unique(heights_mm):
        level, response = heights_mm == height_mm, setup.response(height_mm=height_mm)
        words[level], irfs[level] = expose(response, *(values[level] for values in decays), rng), response.irf()
    return Acquisition(instrument=setup.instrument, words=words, irfs=irfs, bounds=bounds)


def ladder(setup: OpticalSetup, entrants: dict[str, Method], sizes: Sizes) -> dict[str, MethodScore]:
    """Each score's arrays are (heights, pixels)."""
    heights_mm = np.repeat(HEIGHTS_MM, sizes.count(_PIXELS_A_STEP))
    ones = np.ones((len(heights_mm), 1))
    decays = DYE_NS * ones, ones, DYE_PHOTONS * ones[:, 0]
    data = surface(setup, heights_mm, decays, ((0.2, 3.0),), np.random.default_rng(4))
    found = {name: method(data)[:, TAU_AMP].reshape(len(HEIGHTS_MM), -1) for name, method in entrants.items()}
    return {name: MethodScore(steps, np.full_like(steps, DYE_NS)) for name, steps in found.items()}


@dataclass(frozen=True, kw_only=True, eq=False)
class Tumours:
    """`truth` and each method's maps are (3, Y, X), with NaN outside the regions of `labels`."""

    labels: np.ndarray
    truth: np.ndarray
    maps: dict[str, np.ndarray]

    def agreement(self, name: str, output: int, reference: str | None = None) -> list[Agreement]:
        """For each region, of one method with another, or with the truth."""
        a, b = self.maps[name][output], (self.maps[reference] if reference else self.truth)[output]
        return agreements(a, b, self.labels, np.full(a.shape, np.nan), margin=TOST_MARGIN_NS, alpha=ALPHA)


def tumours(entrants: dict[str, Method], sizes: Sizes) -> Tumours:
    """Two domes, terraced in millimetres and brightest at the top, whose lifetimes vary smoothly."""
    rng, radius = np.random.default_rng(5), np.sqrt(sizes.count(_PIXELS_A_TUMOUR) / np.pi)
    across = np.arange(-round(radius) - 1, round(radius) + 2) / radius
    dome = np.tile(np.sqrt((1 - across**2 - across[:, None] ** 2).clip(0)), 2)
    labels, _ = ndimage.label(dome > 0)
    inside = labels > 0

    def varying(means_and_sds: tuple[tuple[float, float], ...]) -> np.ndarray:
        (mean, sd), noise = np.array(means_and_sds)[labels[inside] - 1].T, smooth_noise(dome.shape, radius / 2, rng)
        return mean + sd * (noise[inside] - noise[inside].mean()) / noise[inside].std()

    taus_ns = np.column_stack([varying(TUMOURS_NS[output]) for output in (TAU1, TAU2)])
    fraction = varying((TUMOUR_FRACTION,) * 2)
    amplitudes, photons = np.column_stack([fraction, 1 - fraction]), np.interp(dome[inside], (0, 1), TUMOUR_PHOTONS)
    bounds = STEADY.instrument.tau1_ns, STEADY.instrument.tau2_ns
    data = surface(STEADY, np.rint(TUMOUR_HEIGHT_MM * dome[inside]), (taus_ns, amplitudes, photons), bounds, rng)

    def as_maps(columns: np.ndarray) -> np.ndarray:
        maps = np.full((3, *dome.shape), np.nan)
        maps[:, inside] = columns.T
        return maps

    return Tumours(
        labels=labels,
        truth=as_maps(np.column_stack([mean_lifetimes(taus_ns, amplitudes)[0], taus_ns])),
        maps={name: as_maps(method(data)) for name, method in entrants.items()},
    )
