"""Random acquisitions: what an instrument's windows see of each lifetime, with the faults of real instruments."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from flimfpga.fixed.irf_input import encode_in_windows
from flimfpga.fixed.sample import in_windows, projections
from flimfpga.physics import scenes
from flimfpga.physics.instrument import Detector, Instrument
from flimfpga.physics.simulator import Pulse, Response

SAMPLES_A_PULSE = 20
# Shares of the acquisitions that have each fault.
_REAL_PULSE, _DEAD_BINS = 0.55, 0.25
_DEGREES_OF_JITTER = 3  # of Student's t: a calibration that is some frames old may be far further off than usual


@dataclass(frozen=True)
class Acquisitions:
    """Each array has a row for each sample.

    Attributes:
        responses: (lifetimes, windows), the light that each window gets of each lifetime.
        live_bins: (windows,), how many each has.
        projections: (windows, moments), as the host works them out from the measured IRF.
        irf: The IRF graph's input, with nothing known of the sample.
    """

    responses: np.ndarray
    live_bins: np.ndarray
    projections: np.ndarray
    irf: np.ndarray


def _draw_live(instrument: Instrument, pulse: Pulse, rng: np.random.Generator) -> tuple[int, int]:
    rise = (pulse.centre_ns - instrument.gate_ns / 2 - pulse.fwhm_ns) / instrument.bin_ns
    first = rng.uniform(0, np.clip(rise, 0, instrument.bins / 3)) * (rng.random() < 0.7)
    # Half of the window may go, but never the gate's own fall.
    fall = (pulse.centre_ns + instrument.gate_ns / 2 + 4 * pulse.fwhm_ns) / instrument.window_ns
    return int(first), instrument.bins - int(instrument.bins * np.clip(1 - fall, 0, 0.5) * rng.random() ** 2)


def _measured(instrument: Instrument, irf: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    curves = irf * scenes.log_uniform((1e4, 1e6), (SAMPLES_A_PULSE, 1), rng)
    floor = instrument.read_noise_adu**2 if instrument.detector is Detector.ICCD else 0.5 * rng.random()
    return curves + np.sqrt(curves + floor) * rng.standard_normal(curves.shape, dtype=np.float32)


def _draw(
    instrument: Instrument, edges: tuple[int, ...], taus_ns: np.ndarray, faults: bool, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    real, dead = faults & (rng.random(2) < (_REAL_PULSE, _DEAD_BINS))
    pulse = (scenes.draw_real_pulse if real else scenes.draw_ideal_pulse)(instrument, rng)
    gate_ns = instrument.gate_ns + real * rng.uniform(-1, 1) * scenes.gate_tolerance_ns(instrument)
    response = Response(dataclasses.replace(instrument, gate_ns=gate_ns) if gate_ns else instrument, pulse)
    live = _draw_live(instrument, pulse, rng) if dead else (0, instrument.bins)
    delay_ns = faults * instrument.jitter_ns * np.clip(0.15 * rng.standard_t(_DEGREES_OF_JITTER), -5, 5)
    irf = response.irf(delay_ns)
    shared = (
        in_windows(response.components(taus_ns).clip(0), edges, live),
        in_windows(np.ones(instrument.bins), edges, live),
        projections(instrument, edges, irf, live),
    )
    codes = encode_in_windows(_measured(instrument, irf, rng), live, edges)
    return *(x.astype(np.float32)[None].repeat(SAMPLES_A_PULSE, 0) for x in shared), codes


def draw_acquisitions(
    instrument: Instrument,
    edges: tuple[int, ...],
    taus_ns: np.ndarray,
    pulses: int,
    rng: np.random.Generator,
    *,
    faults: bool = True,
) -> Acquisitions:
    """For `pulses` · SAMPLES_A_PULSE samples. Without `faults`, each IRF is a Gaussian from the instrument's ranges."""
    drawn = [_draw(instrument, edges, taus_ns, faults, rng) for _ in range(pulses)]
    return Acquisitions(*map(np.concatenate, zip(*drawn, strict=True)))
