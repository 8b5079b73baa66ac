"""The table of regions: each one's summed decay in each frame, from its raw photons, by maximum likelihood."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from flimfpga.analysis.statistics.determined import sigma_name
from flimfpga.calibration.components import Lifetimes
from flimfpga.calibration.corrections import Corrector
from flimfpga.calibration.cube import RUN, evenly
from flimfpga.calibration.region_fractions import fit_fractions
from flimfpga.calibration.regions import Region, RegionSums, fit_regions
from flimfpga.calibration.result import Calibration
from flimfpga.fitting.fractions import fraction_names
from flimfpga.fitting.inputs import Inputs

_ENOUGH_PIXELS, _ENOUGH_COUNTS = 4096, 2e6  # Beyond both, a whole frame's decay is summed from an even sample.
_SIGMAS = "tau_amp_sigma_ns", "tau_int_sigma_ns", "tau1_sigma_ns", "tau2_sigma_ns", "fraction_sigma"
NO_VALUES: dict[str, Any] = dict.fromkeys((*Lifetimes._fields, *_SIGMAS), math.nan)


def _members(
    found: Calibration, flags: np.ndarray, labels: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, float]]:
    """For each frame: the labels, the pixels that are summed, the group of each, and the share that they are."""
    pixels = found.cube.frame_pixels
    wanted = int(min(max(_ENOUGH_PIXELS, _ENOUGH_COUNTS / max(found.sample.total.mean(), 1e-9)), pixels))
    for frame, frame_flags in enumerate(flags):
        if labels is None:
            index = evenly(pixels, wanted, RUN)
            valid, share = frame_flags[index] == 0, len(index) / pixels
            index = index[valid] if valid.any() else index
            yield np.ones(1, int), index + frame * pixels, np.zeros(len(index), np.intp), share
        else:
            image = labels[frame % len(labels)]
            index = np.flatnonzero(image)
            names, groups = np.unique(image[index], return_inverse=True)
            yield names, index + frame * pixels, groups, 1.0


def _values(region: Region) -> dict[str, Any]:
    numbers = zip(NO_VALUES, (*region.values, *region.sigmas), strict=True)
    return {name: float(value) for name, value in numbers} | {
        "components": len(region.taus_ns),
        "lifetimes_ns": region.taus_ns,
        "fractions": region.fractions,
        "background_share": region.background_share,
        "misfit": region.misfit,
    }


def region_sums(
    inputs: Inputs, corrector: Corrector, flags: np.ndarray, labels: np.ndarray | None
) -> tuple[list[dict[str, Any]], RegionSums]:
    """A row for each label in each frame, and their decays. With no `labels`, a frame's pixels that have a value.

    `flags` is (frames, pixels), and `labels` the same or (1, pixels). The `corrector` is for the calibration's axis.
    """
    found, rows, sums = corrector.calibration, [], []
    for frame, (names, index, groups, share) in enumerate(_members(found, flags, labels)):
        sums.append(part := RegionSums.of(corrector, index, groups, len(names)))
        where = {"frame": frame} if len(inputs.shape) > 2 else {}
        for name, counts, pixels in zip(names.tolist(), part.counts, part.pixels, strict=True):
            rows.append(
                where
                | {"label": name}
                | NO_VALUES
                | {"photons": float(counts.sum()), "pixels_pooled": int(pixels), "share_summed": share}
            )
    return rows, RegionSums.join(sums)


def with_lifetimes(inputs: Inputs, rows: list[dict[str, Any]], sums: RegionSums) -> list[dict[str, Any]]:
    bright = np.flatnonzero(sums.counts.sum(1) >= max(inputs.options.min_counts, 1))
    if common := sums.calibration.common:
        rows = [row | dict.fromkeys(fraction_names(common), math.nan) for row in rows]
        for at, (values, sigmas) in zip(bright, fit_fractions(sums[bright], common), strict=True):
            rows[at] |= values | {sigma_name(name): sigma for name, sigma in sigmas.items()}
        return rows
    fitted = dict(
        zip(bright.tolist(), fit_regions(sums[bright], inputs.options.components) if len(bright) else (), strict=True)
    )
    return [
        row | _values(fitted[at]) if at in fitted and fitted[at].shows_decay else row for at, row in enumerate(rows)
    ]
