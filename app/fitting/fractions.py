"""Fractions of the common lifetimes in every pixel, by a model that is worked out for the calibration."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flimfpga.calibration.corrections import Corrector
from flimfpga.calibration.given import CommonLifetimes
from flimfpga.calibration.result import Calibration
from flimfpga.common.threads import in_parallel
from flimfpga.fixed import linear
from flimfpga.fixed.pixels import ABSENT, OCTAVE_BITS, Flag, Results
from flimfpga.fixed.unmixing import unmixing
from flimfpga.physics.mixture import Mixture, described, flatness

_CHUNK = 16_384  # pixels, whose intermediate values stay in the cache
_REWEIGHTINGS = 3
_SLOW = 0.3  # of the time range. A pixel that is nearer to flat light than to such a lifetime shows no decay.


def fraction_names(common: CommonLifetimes | None) -> tuple[str, ...]:
    """The maps that a fit with these lifetimes adds."""
    numbers = range(1, 1 + len(common.taus_ns)) if common else ()
    return tuple(f"fraction_{number}{suffix}" for suffix in ("", "_sigma") for number in numbers)


class Estimates(NamedTuple):
    """Of some pixels. `dark_ratio`, `blur` and `classes` may have one value for all.

    Attributes:
        others: (lifetimes − 1, pixels), the share of the light of each lifetime but the first.
        photons: The Poisson counts behind them, and `dark_ratio` the variance of the dark that came with each.
        blur: The relative error of a lifetime that pooling adds.
    """

    others: np.ndarray
    photons: np.ndarray
    dark_ratio: np.ndarray
    blur: np.ndarray
    classes: np.ndarray


def dark_ratio(variance: np.ndarray, light: np.ndarray) -> np.ndarray:
    """The dark `variance` of a pixel's total over its `light`, which is known no better than that noise allows."""
    return (variance / np.maximum(light, np.sqrt(variance) + 1)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Unmixer:
    """For the windows of a `corrector`. They still hold their scatter if they are a camera's `raw` words."""

    corrector: Corrector
    common: CommonLifetimes
    raw: bool = False

    @functools.cached_property
    def mixture(self) -> Mixture:
        found, corrector, taus_ns = self.corrector.calibration, self.corrector, self.common.taus_ns
        axis, scatter = corrector.axis, float(found.scatter.values.mean()) * self.raw
        responses = with_companions(corrector, axis.responses(found.irfs.curves, taus_ns) * taus_ns[:, None], scatter)
        dark = dark_ratio(np.median(found.sample.variance) * axis.bins.sum(), np.array(found.typical_photons))
        return Mixture(taus_ns, responses, axis.bins / axis.bins.sum(), float(dark))

    @functools.cached_property
    def _no_decay(self) -> np.ndarray:
        found, axis = self.corrector.calibration, self.corrector.axis
        slowest_ns = max(self.common.taus_ns.max(), _SLOW * found.timing.span_ns)
        return flatness(axis.responses(found.irfs.curves, [slowest_ns])[:, 0], axis.sampling.flat)

    @functools.cached_property
    def program(self) -> linear.LinearProgram:
        return unmixing(self.mixture, self._no_decay)

    def from_codes(self, results: Results, count_total: float, variance: np.ndarray, classes: np.ndarray) -> Estimates:
        """`variance` is what the dark adds to each bin of a pixel."""
        light = np.maximum(results.total, 1).astype(np.float32) / np.float32(count_total)
        photons, ratio = light, dark_ratio(variance * self.corrector.axis.bins.sum(), light)
        blur = np.zeros(1, np.float32)
        if len(results) and results.pooled[0] != ABSENT:
            effective, blur = (
                np.exp2(codes * np.float32(2.0**-OCTAVE_BITS)) for codes in (results.pooled, results.blur)
            )
            photons = effective * (1 + ratio)
        return Estimates(linear.values(results, len(self.common.taus_ns) - 1), photons, ratio, blur, classes)

    def by_likelihood(
        self, windows: np.ndarray, dark: np.ndarray, classes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`Estimates.others` in floating point, and whether each pixel is flat, for `windows` that add up to 1."""
        mixture, shapes = self.mixture, self.mixture.shapes[classes]
        shares = np.full(shapes.shape[:2], 1 / shapes.shape[1])
        for _ in range(_REWEIGHTINGS):
            expected = np.einsum("pk,pkw->pw", shares.clip(0, 1), shapes).clip(0)
            weighted = shapes / (expected + (dark[:, None] + 1e-3) * mixture.dark)[:, None]
            shares = np.linalg.solve(weighted @ shapes.swapaxes(1, 2), weighted @ windows[..., None])[..., 0]
        return shares[:, 1:].T.astype(np.float32), (self._no_decay[classes] * windows).sum(1) > 0

    def fill(self, estimates: Estimates, flags: np.ndarray, out: dict[str, np.ndarray]) -> None:
        """Fill the maps in `out`, and add to `flags` for each pixel that no mixture is near."""
        taus_ns, sigmas_ns = self.common.taus_ns, self.common.sigmas_ns.astype(np.float32)
        shortest, range_ns = taus_ns.argmin(), np.float32(max(np.ptp(taus_ns), 1e-9))

        def work(part: slice) -> None:
            some = Estimates(*(x if x.shape[-1] == 1 else x[..., part] for x in estimates))
            found = self.mixture.fractions(some.others, np.maximum(some.photons, 1), some.dark_ratio, some.classes)
            flags[part] |= (found.foreign & (flags[part] == 0)) * np.uint8(Flag.OUT_OF_RANGE)
            values: dict[str, Any] = described(found.fractions, taus_ns)
            blur_ns = some.blur * values["tau_amp_ns"]
            sigmas = np.sqrt(found.sigmas**2 + (blur_ns / range_ns * (len(taus_ns) > 1)) ** 2)
            values |= {f"fraction_{number}_sigma": sigma for number, sigma in enumerate(sigmas, 1)} | {
                "fraction_sigma": sigmas[shortest],
                "tau_amp_sigma_ns": np.sqrt(found.tau_amp_sigma_ns**2 + blur_ns**2),
                "tau1_sigma_ns": sigmas_ns[shortest],
                "tau2_sigma_ns": np.where(len(taus_ns) < 3, sigmas_ns[taus_ns.argmax()], np.nan),
            }
            keep = np.where(flags[part], np.float32(np.nan), np.float32(1))
            for name, value in values.items():
                np.multiply(value, keep, out=out[name][part])
            out["photons"][part] = some.photons / (1 + some.dark_ratio)

        in_parallel(work, len(flags), _CHUNK)


def with_companions(corrector: Corrector, responses: np.ndarray, scatter: float = 0.0) -> np.ndarray:
    """`responses` (classes, lifetimes, windows), with the flat light and the share of `scatter` that come with them."""
    prompt = scatter * corrector.scatter[:, None] if scatter else np.zeros((1, 1, 1))
    total = responses.sum(-1, keepdims=True) / (1 - corrector.flat_share - prompt.sum(-1, keepdims=True))
    return responses + total * (corrector.flat_share * corrector.axis.sampling.flat + prompt)


def describe(found: Calibration) -> tuple[dict[str, Any], list[str]]:
    """The summary's entries on the common lifetimes, and its notes."""
    if (common := found.common) is None:
        return {}, []
    notes = [
        f"The data show no lifetime {number + 1} that differs from the others. Its fraction is that of a stand-in of "
        f"{common.taus_ns[number]:.2g} ns. Fix it, or fit these data in a batch with some that have it."
        for number in np.flatnonzero(common.unseen)
    ]
    if objection := found.evidence.objection(found.fits):
        notes.append(objection)
    return {
        "lifetimes_ns": [
            None if unseen else float(tau) for tau, unseen in zip(common.taus_ns, common.unseen, strict=True)
        ],
        "lifetimes_sigma_ns": [float(sigma) if np.isfinite(sigma) else None for sigma in common.sigmas_ns],
    }, notes
