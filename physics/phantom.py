"""A simulated sample with a known truth, and everything that a user would record of it.

Each pixel of a cell has two lifetimes inside the instrument's ranges, and those between the cells get a little flat
light. The pulse is from the middle of the ranges, with some skew and a tail, and the noise is the detector's own.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from flimfpga.common.errors import InputError
from flimfpga.common.threads import in_parallel
from flimfpga.physics.cells import Region, draw_cells, smooth_noise
from flimfpga.physics.forward import mean_lifetimes
from flimfpga.physics.instrument import Detector, Instrument
from flimfpga.physics.simulator import Pulse, Response, record

MAX_SIDE = 4096
MAX_PHOTONS = 1e7
MAX_RELIEF_MM = 100.0
GATED_RELIEF_MM = 20.0
NS_PER_MM = 0.008  # Erbas et al. measured 40 ps for each step of 5 mm.

_HEIGHTS = 64  # The surface is terraced, so that pixels can share a response.
_FLAT_SHARE = 0.02
_STRAY_SHARE = 0.003  # Flat light outside the cells, as a share of a typical cell's.
_FRAMES_AVERAGED = 16  # For a camera's IRF and dark frame.
_IRF_PEAK, _LONE_IRF_PEAK, _ICCD_IRF_PEAK_ADU = 4000, 40_000, 3000
_WORDS_AT_ONCE = 1 << 20
_SCENE, _DATA, _IRF, _DARK = range(4)  # Independent random streams.


class Phantom:
    """Cells under an instrument. Equal arguments give equal arrays, on any number of cores.

    Args:
        shape: (Y, X).
        photons: What a typical pixel of a cell receives.
        relief_mm: The range of the surface's height, which moves each pixel's IRF. With 0 there is one IRF. The
            default is 0 for TCSPC and `GATED_RELIEF_MM` for cameras.

    Attributes:
        truth: float32 (Y, X) `tau_amp_ns`, `tau_int_ns`, `tau1_ns`, `tau2_ns` and `fraction`, which are NaN outside
            the cells, and `intensity`: the expected sum of a pixel's words, free of dark level and pile-up.
        labels: uint8 (Y, X), each pixel's `Region`.
        height_mm: float32 (Y, X).

    >>> phantom = Phantom("iccd176", (24, 32))
    >>> phantom.record().shape, phantom.irf().shape, phantom.dark().shape
    ((24, 32, 176), (24, 32, 176), (24, 32))
    """

    def __init__(
        self,
        instrument: Instrument | str,
        shape: tuple[int, int],
        *,
        photons: float = 2000,
        relief_mm: float | None = None,
        seed: int = 0,
    ) -> None:
        self.instrument, self.shape, self.seed = Instrument.load(instrument), tuple(shape), seed
        if relief_mm is None:
            relief_mm = 0 if self.instrument.detector is Detector.TCSPC else GATED_RELIEF_MM
        if len(shape) != 2 or not all(1 <= side <= MAX_SIDE for side in shape):
            raise InputError(f"the size is {' × '.join(map(str, shape))}; give two sides of 1 to {MAX_SIDE} pixels")
        if not 0 < photons <= MAX_PHOTONS:
            raise InputError(f"photons is {photons:g}; give more than 0 and at most {MAX_PHOTONS:,.0f}")
        if not 0 <= relief_mm <= MAX_RELIEF_MM:
            raise InputError(f"the relief is {relief_mm:g} mm; give 0 to {MAX_RELIEF_MM:g} mm")
        if seed < 0:
            raise InputError(f"the seed is {seed}; give 0 or more")

        self.relief_mm, rng = relief_mm, self._rng(_SCENE)
        self._cells = cells = draw_cells(self.instrument, shape, rng)
        self._photons = photons * np.maximum(cells.brightness, _STRAY_SHARE).ravel()
        self.labels = cells.labels

        hills = smooth_noise(shape, max(*shape, 4) / 2, rng)
        self._heights_mm = np.linspace(0, relief_mm, _HEIGHTS if relief_mm else 1, dtype=np.float32)
        terraces = np.interp(hills, (hills.min(), hills.max()), (0, len(self._heights_mm) - 1))
        self._terraces = np.rint(terraces).astype(np.uint8)
        self.height_mm = self._heights_mm[self._terraces]

        tau_amp, tau_int = mean_lifetimes(*self._components(slice(None)))
        decays = {"tau_amp_ns": tau_amp, "tau_int_ns": tau_int}
        decays |= {name: getattr(cells, name) for name in ("tau1_ns", "tau2_ns", "fraction")}
        self.truth = {name: np.where(self.labels, x.reshape(shape), np.float32("nan")) for name, x in decays.items()}
        gain = self.instrument.gain_adu if self.instrument.detector is Detector.ICCD else 1
        self.truth["intensity"] = (self._photons * gain).reshape(shape)

    @property
    def irf_shape(self) -> tuple[int, ...]:
        return (*(self.shape if len(self._heights_mm) > 1 else ()), self.instrument.bins)

    def record(self, frame: int = 0, out: np.ndarray | None = None) -> np.ndarray:
        """One acquisition, uint16 (Y, X, bins), with fresh noise for each `frame`. `out` may be a memory map."""

        def words(pixels: slice, rng: np.random.Generator) -> np.ndarray:
            taus, amplitudes = self._components(pixels)
            terraces, lit = self._terraces.ravel()[pixels], self.labels.ravel()[pixels] != Region.OUTSIDE
            shapes = np.full((len(lit), self.instrument.bins), 1 / self.instrument.bins, np.float32)
            for terrace in np.unique(terraces[lit]):
                chosen = lit & (terraces == terrace)
                shapes[chosen] = self._responses[terrace].shapes(taus[chosen], amplitudes[chosen], _FLAT_SHARE)
            return record(self.instrument, shapes * self._photons[pixels, None], rng)

        return self._fill(out, (*self.shape, self.instrument.bins), words, _DATA, frame)

    def irf(self, out: np.ndarray | None = None) -> np.ndarray:
        """The IRF as measured, uint16 of `irf_shape`: noisy, on an ICCD's pedestal, and free of pile-up."""
        curves = np.array([response.irf() for response in self._responses])
        if self.instrument.detector is Detector.ICCD:
            detector = self._averaging(_FRAMES_AVERAGED * (1 if len(curves) > 1 else 64))
            peak = _ICCD_IRF_PEAK_ADU / detector.gain_adu
        else:
            detector = dataclasses.replace(self.instrument, detector=Detector.TCSPC)
            peak = _IRF_PEAK if len(curves) > 1 else _LONE_IRF_PEAK
        curves *= peak / curves.max()
        terraces = self._terraces.ravel()
        return self._fill(out, self.irf_shape, lambda part, rng: record(detector, curves[terraces[part]], rng), _IRF)

    def dark(self) -> np.ndarray:
        """The dark frame, float32 (Y, X): the mean word without light. It is 0 for detectors that count photons."""
        if self.instrument.detector is not Detector.ICCD:
            return np.zeros(self.shape, np.float32)
        mean = self._averaging(_FRAMES_AVERAGED * self.instrument.bins)
        return self._rng(_DARK).normal(mean.pedestal_adu, mean.read_noise_adu, self.shape).astype(np.float32)

    def _averaging(self, frames: int) -> Instrument:
        """The ICCD whose one frame, of `frames` times the light, is like the mean of that many."""
        gain, noise = self.instrument.gain_adu / frames, self.instrument.read_noise_adu / math.sqrt(frames)
        return dataclasses.replace(self.instrument, gain_adu=gain, read_noise_adu=noise)

    @functools.cached_property
    def _responses(self) -> list[Response]:
        centre_ns, fwhm_ns = np.mean([self.instrument.irf_centre_ns, self.instrument.irf_fwhm_ns], axis=1)
        # Light returns sooner from a higher surface.
        centres_ns = centre_ns - NS_PER_MM * (self._heights_mm - self._heights_mm.mean())
        pulse = Pulse(centre_ns=centre_ns, fwhm_ns=fwhm_ns, skew_ns=0.2 * fwhm_ns, tail_share=0.02, tail_ns=2 * fwhm_ns)
        return [Response(self.instrument, dataclasses.replace(pulse, centre_ns=float(at))) for at in centres_ns]

    def _components(self, pixels: slice) -> tuple[np.ndarray, np.ndarray]:
        tau1, tau2, share = (
            x.ravel()[pixels] for x in (self._cells.tau1_ns, self._cells.tau2_ns, self._cells.fraction)
        )
        return np.column_stack([tau1, tau2]), np.column_stack([share, 1 - share])

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=stream))

    def _fill(
        self,
        out: np.ndarray | None,
        shape: tuple[int, ...],
        words: Callable[[slice, np.random.Generator], np.ndarray],
        *stream: int,
    ) -> np.ndarray:
        out = np.empty(shape, np.uint16) if out is None else out
        if out.shape != shape or out.dtype != np.uint16 or not out.flags.c_contiguous:
            raise InputError(f"out is {out.dtype} {out.shape}; give a contiguous uint16 array of {shape}")
        rows = out.reshape(-1, shape[-1])
        with tqdm(total=len(rows), desc="simulating", unit="px", delay=1, leave=False, disable=None) as progress:

            def work(part: slice) -> None:
                rows[part] = words(part, self._rng(*stream, part.start))
                progress.update(part.stop - part.start)

            in_parallel(work, len(rows), _WORDS_AT_ONCE // shape[-1])
        return out
