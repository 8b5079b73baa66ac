"""Measured images with photons taken away at random, which is exactly what a shorter exposure would record."""

import dataclasses
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import flimfpga
from benchmarks.papers.acquisition import TAU_AMP, Acquisition, Method, MethodScore
from benchmarks.papers.setups import WANG
from benchmarks.papers.sizes import Sizes
from benchmarks.papers.wang import TWO_COMPONENTS
from flimfpga.analysis.files.readers import read_irf
from flimfpga.analysis.statistics.agreement import local_ssim
from flimfpga.calibration.baseline import clean
from flimfpga.common.errors import InputError
from flimfpga.physics import irf
from flimfpga.physics.timing import Timing

SHARES = {"Half": 0.5, "A tenth": 0.1}
SSIM_RANGE_NS = WANG.instrument.tau2_ns[1]
_MASK_SHARE = 0.1
_REPEATS = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Thinned:
    """One method's tau_amp maps, NaN outside the masks: `whole` (images, Y, X) and `thin` (repeats, images, Y, X)."""

    whole: np.ndarray
    thin: np.ndarray

    @property
    def score(self) -> MethodScore:
        """There is no truth, so the reference is the method's own map of all the photons."""
        known = np.isfinite(self.whole)
        return MethodScore(self.thin[:, known].ravel(), np.tile(self.whole[known], len(self.thin)))

    @property
    def ssim(self) -> float:
        return float(np.nanmean(local_ssim(self.thin, np.broadcast_to(self.whole, self.thin.shape), SSIM_RANGE_NS)))


def rebin(counts: np.ndarray, edges: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Histograms (pixels, bins) between new `edges`, in old bins. Each photon gets a random time within its bin."""
    pixels, bins = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    times = bins + rng.random(len(bins))
    return np.histogram2d(pixels, times, (np.arange(len(counts) + 1), edges))[0].astype(np.uint16)


def _on_papers_axis(path: Path, irf_path: Path, rng: np.random.Generator) -> tuple[Acquisition, np.ndarray]:
    """The bright pixels and their mask. The papers' networks know one time axis and one position of the IRF."""
    data, instrument = flimfpga.read(path), WANG.instrument
    measured = read_irf(irf_path, data)
    calibration = flimfpga.fit(data, irf=measured, method="mle", binning=1).summary["calibration"]
    timing = Timing(data.bins, data.bin_ns, data.period_ns)
    # The papers' methods know no scatter, which to first order is an earlier pulse.
    shift_ns = calibration["irf_shift_ps"] / 1000 - calibration["scatter_share"] * calibration["tau_amp_ns"]
    pulse = irf.delayed(clean(measured.counts), shift_ns, timing)
    start_ns = pulse @ timing.times_ns / pulse.sum() - WANG.pulse.centre_ns
    edges = (start_ns + instrument.bin_ns * np.arange(instrument.bins + 1)) / timing.bin_ns
    pulse = np.diff(np.interp(edges, np.arange(timing.bins + 1), np.append(0, pulse.cumsum())))
    totals = data.counts.sum(-1)
    mask = totals >= _MASK_SHARE * totals.max()
    return Acquisition(
        instrument=instrument,
        words=rebin(data.counts[mask], edges, rng),
        irfs=pulse[None] / pulse.sum(),
        bounds=TWO_COMPONENTS,
        background=calibration["background_share"],
    ), mask


def run(folder: Path, entrants: dict[str, Method], sizes: Sizes) -> dict[str, dict[str, Thinned]]:
    """By the name of a share and of a method, for the .sdt images of `folder` and the one whose name has IRF in it."""
    irf_paths = sorted(folder.glob("*IRF*.sdt"))
    paths = sorted(set(folder.glob("*.sdt")) - set(irf_paths))
    if len(irf_paths) != 1 or not paths:
        raise InputError(f"{folder} must hold .sdt images and one IRF, named *IRF*.sdt; see docs/papers.md")
    rng, repeats = np.random.default_rng(3), max(round(_REPEATS * sizes.pixels), 1)
    maps: dict[tuple[str, float], list[np.ndarray]] = defaultdict(list)
    for path in paths:
        whole, mask = _on_papers_axis(path, irf_paths[0], rng)
        for share in 1.0, *SHARES.values():
            exposures = [rng.binomial(whole.words, share).astype(np.uint16) for _ in range(repeats if share < 1 else 1)]
            for name, method in entrants.items():
                images = np.full((len(exposures), *mask.shape), np.nan)
                images[:, mask] = [method(dataclasses.replace(whole, words=words))[:, TAU_AMP] for words in exposures]
                maps[name, share].append(images)
    return {
        title: {
            name: Thinned(whole=np.concatenate(maps[name, 1.0]), thin=np.stack(maps[name, share], axis=1))
            for name in entrants
        }
        for title, share in SHARES.items()
    }
