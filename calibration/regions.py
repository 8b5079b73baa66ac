"""The summed decays of regions and frames. They share one set of components, unless their own photons object."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flimfpga.calibration.components import HOPELESS, Answers, Lifetimes, ladder, lifetimes
from flimfpga.calibration.corrections import Corrector
from flimfpga.calibration.irf_image import add_rows
from flimfpga.calibration.likelihood import DARK, GATE, SHARE, SHIFT, TAIL
from flimfpga.calibration.model import Belief, Sums, fit
from flimfpga.calibration.planes import transposed
from flimfpga.calibration.refusals import DECAY_EVIDENCE, excess, misfit, structure
from flimfpga.calibration.result import Calibration

_PIXELS, _BATCH = 1 << 17, 1024  # at a time
# A region's lifetimes are the shared ones to within this, in the logarithm; or it has its own, at these prior odds.
_SHARED_TAU_SIGMA, _OWN_COST = 0.02, 7.0
_THIRD_COST = 24.0  # Further odds against a third component, which in measured decays is often the instrument's.
# The calibration has already used a region's photons, so it counts for less than its sigmas say.
_REUSE = 1.5
_FIELD_ERROR = 1e-3  # Of the light, or of a lifetime's worth of shift: what a field leaves in any one place.


@dataclass(frozen=True, eq=False)
class RegionSums:
    """The corrected decays of some groups of pixels. `mix` is the light that each has from each class of IRF."""

    calibration: Calibration
    counts: np.ndarray
    pixels: np.ndarray
    variance: np.ndarray
    mix: np.ndarray

    @classmethod
    def of(cls, corrector: Corrector, index: np.ndarray, groups: np.ndarray, count: int) -> "RegionSums":
        """`groups` has the group of each pixel in `index`. Clipped and hot pixels, and any with no IRF, stay out."""
        found, classes = corrector.calibration, len(corrector.calibration.irfs)
        counts, (pixels, variance), mix = (
            np.zeros((count, found.axis.windows)),
            np.zeros((2, count)),
            np.zeros(count * classes),
        )
        for start in range(0, len(index), _PIXELS):
            some, group = index[start : start + _PIXELS], groups[start : start + _PIXELS]
            read = corrector.read(some)
            usable = (read.flags == 0).astype(np.float32)
            if count == 1:
                counts += usable @ read.windows
            else:
                add_rows(transposed(read.windows.T), group, usable, counts)
            pixels += np.bincount(group, usable, count)
            variance += np.bincount(group, usable * read.variance, count)
            keys = group * classes + np.maximum(found.irfs.classes(some), 0)
            mix += np.bincount(keys, usable * np.maximum(read.total, 1e-3), len(mix))
        return cls(found, counts, pixels, variance, mix.reshape(count, classes))

    @classmethod
    def join(cls, parts: "list[RegionSums]") -> "RegionSums":
        arrays = zip(*((part.counts, part.pixels, part.variance, part.mix) for part in parts), strict=True)
        return cls(parts[0].calibration, *map(np.concatenate, arrays))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: np.ndarray) -> "RegionSums":
        return RegionSums(self.calibration, *(x[rows] for x in (self.counts, self.pixels, self.variance, self.mix)))

    def total(self) -> "RegionSums":
        return RegionSums(
            self.calibration, *(x.sum(0)[None] for x in (self.counts, self.pixels, self.variance, self.mix))
        )

    def problems(self, rows: slice | np.ndarray = slice(None)) -> tuple[Sums, Belief]:
        """One for each of these groups, and what the calibration says of the instrument there."""
        found, counts, pixels = self.calibration, self.counts[rows, None], self.pixels[rows, None]
        mix = self.mix[rows] + 1e-20
        mix /= mix.sum(1, keepdims=True)
        light = np.maximum(counts.sum(-1), 0) / (1 + found.share)
        sums = Sums(
            axis=found.axis,
            counts=counts,
            pixels=pixels,
            variance=self.variance[rows, None],
            light=light,
            irfs=(mix @ found.irfs.curves if len(found.irfs) > 1 else found.irfs.curves)[:, None],
            centres_ns=(mix @ found.irfs.centres_ns)[:, None],
            pulse=found.irfs.pulse,
            known=np.zeros(counts.shape),
            error=found.fits.sums.error,
        )
        height = light[:, 0] / np.maximum(pixels[:, 0], 1) / found.axis.sampling.dark.sum()
        # The dark level and the share are uncertain together, far less than either alone.
        places = found.fits.places[found.fits.sums.light[0].argmax(), [DARK, SHARE]]
        slopes = np.column_stack([np.ones(len(height)), height])
        flat = np.einsum("pi,ij,pj->p", slopes, found.fits.covariance[0][np.ix_(places, places)], slopes).clip(0)
        sigma = _REUSE * found.sigma
        belief = Belief.about(found.irfs.pulse, sigma).holding(TAIL, GATE, SHARE)
        belief = belief.but(SHARE, value=found.share).but(
            SHIFT, sigma=math.hypot(sigma[SHIFT], _FIELD_ERROR * sums.limits_ns[1] / 10)
        )
        return sums, belief.but(DARK, sigma=np.hypot(_REUSE * np.sqrt(flat), _FIELD_ERROR * height))


class Region(NamedTuple):
    """`taus_ns` and `fractions`, which are shares of the amplitude, are the components of the likeliest answer."""

    values: Lifetimes
    sigmas: Lifetimes
    taus_ns: list[float]
    fractions: list[float]
    background_share: float
    misfit: float
    shows_decay: bool


def _own(sums: Sums, belief: Belief, tau_ns: float, most: int) -> Answers:
    found = ladder(fit(sums, belief, np.array([tau_ns]), np.ones(1)), belief, most)
    return Answers(found.fits, [odds + _THIRD_COST * (at > 1) for at, odds in enumerate(found.odds)])


def _described(answers: Answers) -> Iterator[Region]:
    values, sigmas = answers.lifetimes()
    facts = [
        (misfit(each), structure(each) - excess(each), each.flat.sum((1, 2)), each.mean.sum((1, 2)))
        for each in answers.fits
    ]
    for row, best in enumerate(answers.costs.argmin(0)):
        light, taus = answers.fits[best].light[row, 0], answers.fits[best].taus_ns[row, 0]
        order = [at for at in np.argsort(taus) if light[at] > 0]
        amplitudes, (missed, evidence, flat, total) = (light / taus)[order], (x[row] for x in facts[best])
        yield Region(
            Lifetimes(*(x[row] for x in values)),
            Lifetimes(*(x[row] for x in sigmas)),
            taus[order].tolist(),
            (amplitudes / amplitudes.sum()).tolist(),
            float(flat / max(total, 1e-30)),
            float(missed),
            bool(order) and evidence > DECAY_EVIDENCE / 2,
        )


def fit_regions(regions: RegionSums, most: int) -> Iterator[Region]:
    """Each group's lifetimes, with at most `most` components."""
    taus_ns, shares = regions.calibration.components
    tau_ns, most = float(lifetimes(shares, taus_ns).tau_int_ns), min(most, max(regions.counts.shape[1] // 2, 1))
    together = _own(*regions.total().problems(), tau_ns, most)
    if len(regions) == 1:
        yield from _described(together)
        return
    odds = together.costs[:, 0] - together.costs.min()
    for start in range(0, len(regions), _BATCH):
        sums, belief = regions.problems(slice(start, start + _BATCH))
        shared = [
            (
                fit(
                    sums,
                    belief,
                    each.taus_ns[0],
                    each.light[0] / (each.light.sum() + 1e-30),
                    tau_sigma=_SHARED_TAU_SIGMA,
                ),
                cost,
            )
            for each, cost in zip(together.fits, odds, strict=True)
            if cost < HOPELESS
        ]
        own = _own(sums, belief, tau_ns, most)
        yield from _described(
            Answers(*zip(*shared, strict=True)) + Answers(own.fits, [cost + _OWN_COST for cost in own.odds])
        )
