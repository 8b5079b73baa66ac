"""Random decays and pulses: the prior that models are trained on and judged against."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from flimfpga.physics.forward import mean_lifetimes
from flimfpga.physics.instrument import Instrument, Prior, Range
from flimfpga.physics.simulator import Pulse

MAX_FLAT_SHARE = 0.05
_PULSE_MARGIN = 0.25


@dataclass(frozen=True)
class Decays:
    """A decay for each pixel. `taus_ns` and `amplitudes` are (pixels, components); unused ones come last, with 0.

    `background` is the share of each pixel's light that is flat.
    """

    taus_ns: np.ndarray
    amplitudes: np.ndarray
    background: np.ndarray

    @property
    def truth(self) -> np.ndarray:
        """(pixels, 5): the logs of tau_amp, tau_int, tau1 and tau2, then tau1's share of the amplitude.

        One component has tau1 = tau2 and no fraction; three or more have only the two means. What is undefined is NaN.
        """
        components = np.count_nonzero(self.amplitudes, axis=1)
        tau1, tau2 = self.taus_ns[:, 0], np.where(components == 1, self.taus_ns[:, 0], self.taus_ns[:, 1])
        logs = np.log([*mean_lifetimes(self.taus_ns, self.amplitudes), tau1, tau2])
        truth = np.column_stack([*logs, np.where(components == 2, self.amplitudes[:, 0], np.nan)])
        truth[components > 2, 2:] = np.nan
        return truth

    def in_order(self) -> "Decays":
        """The same, with each pixel's components from the shortest up, and the unused ones last."""
        order = np.argsort(np.where(self.amplitudes > 0, self.taus_ns, np.inf), axis=1)
        taus_ns, amplitudes = (np.take_along_axis(x, order, 1) for x in (self.taus_ns, self.amplitudes))
        return Decays(taus_ns, amplitudes, self.background)

    def where(self, chosen: np.ndarray, other: "Decays") -> "Decays":
        """These decays, with the `chosen` pixels taken from `other`."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Decays(*(np.where(chosen, theirs.T, ours.T).T for ours, theirs in pairs))

    def __getitem__(self, rows: slice | np.ndarray) -> "Decays":
        return Decays(*(values[rows] for values in vars(self).values()))


def log_uniform(ends: Range, count: int | tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return np.exp(rng.uniform(np.log(ends[0]), np.log(ends[1]), count))


def _mixtures(taus_ns: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> Decays:
    taus_ns[:, :2].sort(axis=1)
    amplitudes = rng.exponential(size=taus_ns.shape) * (np.arange(3) < components[:, None])
    return Decays(taus_ns, amplitudes / amplitudes.sum(1, keepdims=True), rng.uniform(0, MAX_FLAT_SHARE, len(taus_ns)))


def draw_nominal(instrument: Instrument, count: int, rng: np.random.Generator) -> Decays:
    """Decays from the instrument's own prior."""
    whole = instrument.tau1_ns[0], instrument.tau2_ns[1]
    if instrument.prior is Prior.LOG:
        return draw_broad(whole, count, rng, mono_share=instrument.mono_share)
    mono = rng.random(count) < instrument.mono_share
    pair = np.column_stack([rng.uniform(*ends, count) for ends in (instrument.tau1_ns, instrument.tau2_ns, whole)])
    return _mixtures(np.where(mono[:, None], pair[:, 2:], pair), np.where(mono, 1, 2), rng)


def draw_broad(tau_ns: Range, count: int, rng: np.random.Generator, *, mono_share: float) -> Decays:
    """Lifetimes that are unordered and log-uniform. A quarter of the mixtures have three components."""
    components = np.where(rng.random(count) < mono_share, 1, 2 + (rng.random(count) < 0.25))
    taus = log_uniform(tau_ns, (count, 3), rng)
    return _mixtures(np.where(components[:, None] == 1, taus[:, :1], taus), components, rng)


def draw_close(tau_ns: Range, count: int, rng: np.random.Generator) -> Decays:
    """Two lifetimes within a factor of five of each other, as most fluorophores in cells have."""
    shortest, longest = tau_ns
    taus = np.repeat(rng.uniform(shortest, longest, (count, 1)), 3, axis=1)
    taus[:, 0] = np.maximum(taus[:, 0] / log_uniform((1, 5), count, rng), shortest)
    return _mixtures(taus, np.full(count, 2), rng)


def gate_tolerance_ns(instrument: Instrument) -> float:
    """How far a real gate's width may be from its setting, and vary over the field."""
    return min(0.45 * instrument.gate_ns, 0.2 * (instrument.period_ns - instrument.gate_ns))


def draw_ideal_pulse(instrument: Instrument, rng: np.random.Generator) -> Pulse:
    """A Gaussian from the instrument's ranges."""
    return Pulse(centre_ns=rng.uniform(*instrument.irf_centre_ns), fwhm_ns=rng.uniform(*instrument.irf_fwhm_ns))


def draw_real_pulse(instrument: Instrument, rng: np.random.Generator) -> Pulse:
    """A pulse from somewhat beyond the instrument's ranges, often with skew, a tail or a reflection."""
    (early, late), (narrow, wide) = instrument.irf_centre_ns, instrument.irf_fwhm_ns
    margin = _PULSE_MARGIN * (late - early)
    pulse = Pulse(
        centre_ns=rng.uniform(early - margin, late + margin),
        fwhm_ns=rng.uniform(narrow * (1 - 1.5 * _PULSE_MARGIN), wide / (1 - _PULSE_MARGIN)),
    )
    skewed, tailed, echoed = rng.random(3) < (0.7, 0.6, 0.4)
    return dataclasses.replace(
        pulse,
        skew_ns=skewed * rng.uniform(0, 0.5) * max(pulse.fwhm_ns, wide),
        tail_share=tailed * 0.25 * rng.random() ** 2,
        tail_ns=instrument.window_ns * float(log_uniform((0.015, 0.3), 1, rng)[0]),
        echo_share=echoed * 0.08 * rng.random() ** 2,
        echo_ns=instrument.window_ns * rng.uniform(0.02, 0.6),
    )
