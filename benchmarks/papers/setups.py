"""The two papers' instruments, and what each network is trained on."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from flimfpga.physics.instrument import Detector, Instrument, Range, preset
from flimfpga.physics.phantom import NS_PER_MM
from flimfpga.physics.scenes import Decays, draw_nominal
from flimfpga.physics.simulator import Pulse, Response


class Jittered(Response):
    """Successive pixels' decays come 0, 1, ... `gates` gates later than their IRF."""

    def __init__(self, instrument: Instrument, pulse: Pulse, gates: int) -> None:
        super().__init__(instrument, pulse)
        centres_ns = pulse.centre_ns + instrument.bin_ns * np.arange(gates + 1)
        self._late = [Response(instrument, dataclasses.replace(pulse, centre_ns=centre)) for centre in centres_ns]

    def shapes(self, taus_ns: np.ndarray, amplitudes: np.ndarray, background: np.ndarray | float = 0.0) -> np.ndarray:
        shapes, flat = np.empty((len(taus_ns), self.instrument.bins), np.float32), np.resize(background, len(taus_ns))
        for first, response in enumerate(self._late[: len(shapes)]):
            rows = slice(first, None, len(self._late))
            shapes[rows] = response.shapes(taus_ns[rows], amplitudes[rows], flat[rows])
        return shapes


@dataclass(frozen=True, kw_only=True)
class OpticalSetup:
    """An instrument, whose ranges are the prior, with a pulse that returns sooner from a higher surface."""

    instrument: Instrument
    pulse: Pulse
    heights_mm: Range = (0.0, 0.0)
    jitter_gates: int = 0

    def response(self, *, fwhm_ns: float | None = None, height_mm: float = 0.0) -> Response:
        centre_ns = self.pulse.centre_ns - NS_PER_MM * height_mm
        pulse = dataclasses.replace(self.pulse, centre_ns=centre_ns, fwhm_ns=fwhm_ns or self.pulse.fwhm_ns)
        return Jittered(self.instrument, pulse, self.jitter_gates)

    def draw_response(self, rng: np.random.Generator) -> Response:
        return self.response(fwhm_ns=rng.uniform(*self.instrument.irf_fwhm_ns), height_mm=rng.uniform(*self.heights_mm))

    def draw_decays(self, count: int, rng: np.random.Generator) -> Decays:
        """Without a flat background."""
        return dataclasses.replace(draw_nominal(self.instrument, count, rng), background=np.zeros(count))


def pedestal(instrument: Instrument) -> float:
    return instrument.pedestal_adu if instrument.detector is Detector.ICCD else 0.0


WANG = OpticalSetup(
    instrument=dataclasses.replace(preset("tcspc256"), irf_fwhm_ns=(0.107, 0.227)),
    pulse=Pulse(centre_ns=0.7, fwhm_ns=0.167),
)
ERBAS = OpticalSetup(
    instrument=dataclasses.replace(preset("iccd176"), irf_fwhm_ns=(0.1, 0.14), mono_share=0, photons=(1000, 10_000)),
    pulse=Pulse(centre_ns=1.15, fwhm_ns=0.12, skew_ns=0.025, tail_share=0.003, tail_ns=0.5),
    heights_mm=(-2.0, 22.0),
    jitter_gates=3,
)
STEADY = dataclasses.replace(ERBAS, jitter_gates=0)
FLAT = dataclasses.replace(STEADY, heights_mm=(0.0, 0.0))
