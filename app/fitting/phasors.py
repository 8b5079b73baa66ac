"""Calibrated phasors of every pixel's pooled windows, or of a sample of the pixels."""

import math
from typing import Any, NamedTuple

import numpy as np

from flimfpga.analysis.files.maps import Phasors
from flimfpga.calibration.corrections import Corrector
from flimfpga.calibration.cube import RUN
from flimfpga.calibration.model import resolved_ns
from flimfpga.calibration.result import Calibration
from flimfpga.common.small import geometric
from flimfpga.fitting.fractions import with_companions
from flimfpga.fitting.gathering import Gatherer
from flimfpga.fixed.pixels import Flag
from flimfpga.physics.phasor import phasor_weights

_LIFETIMES = 24
_REACH = 1 / 4, 1.5  # times the limits of the lifetimes that the instrument resolves
_LONG_PERIOD = 4  # times the data's range. At such a laser's frequency, every phasor would lie at (1, 0).
_DIM_PHOTONS = 100  # With fewer, a phasor is uncertain by more than 0.07.
_CHUNK = 8192


def frequency_mhz(found: Calibration) -> float:
    """The laser's; or, if its period is far longer than the data or unknown, that of their range."""
    timing = found.timing
    return 1000 / (timing.period_ns if timing.period_ns < _LONG_PERIOD * timing.window_ns else timing.window_ns)


def _weights(corrector: Corrector) -> np.ndarray:
    found, axis = corrector.calibration, corrector.axis
    shortest_ns, longest_ns = np.multiply(resolved_ns(axis, found.irfs.pulse), _REACH)
    taus_ns = geometric(shortest_ns, longest_ns, _LIFETIMES)
    responses = with_companions(corrector, axis.responses(found.irfs.curves, taus_ns))
    variance = corrector.decay.clip(0) + corrector.decay.sum() * axis.sampling.flat / 20
    return phasor_weights(responses, taus_ns, frequency_mhz(found), variance).astype(np.float32)


def _points(weights: np.ndarray, windows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """(2, pixels): g and s."""
    if len(weights) == 1:
        sums = weights[0] @ windows.T
    else:
        parts = (slice(start, start + _CHUNK) for start in range(0, max(len(windows), 1), _CHUNK))
        sums = np.hstack([np.einsum("pkw,pw->kp", weights[classes[part]], windows[part]) for part in parts])
    return sums[:2] / np.where(sums[2] > 0, sums[2], np.float32(math.nan))


def of_every_pixel(gatherer: Gatherer, flags: np.ndarray, shape: tuple[int, ...]) -> dict[str, Any]:
    """The attributes of `Maps`. Phasors assume no model, so a pixel outside the model's range keeps its own."""
    found, weights = gatherer.calibration, _weights(gatherer.corrector)
    points = np.empty((2, len(flags)), np.float32)
    for part in gatherer.parts():
        points[:, part] = _points(weights, gatherer.read(part)[0].windows, found.irfs.classes(part))
    points[:, (flags != 0) & (flags != Flag.OUT_OF_RANGE)] = np.nan
    g, s = points
    plotted = Phasors(points=g + np.complex64(1j) * s, frequency_mhz=frequency_mhz(found)).binned()
    return {"phasor_g": g.reshape(shape), "phasor_s": s.reshape(shape), "phasors": plotted}


class SampledPhasors(NamedTuple):
    """Only for the report's plot, without another pass over the data. Dim pixels are summed along their row."""

    pixels: np.ndarray
    points: np.ndarray
    frequency_mhz: float

    @classmethod
    def of(cls, corrector: Corrector) -> "SampledPhasors":
        found, index, windows = corrector.calibration, corrector.sampled, corrector.sample.windows
        if found.typical_photons < _DIM_PHOTONS and len(index) > RUN:
            index = index[: len(index) // RUN * RUN : RUN]
            windows = (
                (windows.T[:, : len(index) * RUN].reshape(-1, RUN) @ np.ones(RUN, np.float32)).reshape(-1, len(index)).T
            )
        g, s = _points(_weights(corrector), windows, found.irfs.classes(index))
        return cls(index, g + 1j * s, frequency_mhz(found))

    def of_unflagged(self, flags: np.ndarray) -> dict[str, Any]:
        return {"phasors": Phasors(points=self.points[flags[self.pixels] == 0], frequency_mhz=self.frequency_mhz)}
