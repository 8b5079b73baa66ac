"""What a fit says of the whole sample and its regions. It needs no pixel's value, so it is worked out beside them."""

import functools
import math
from typing import Any

import numpy as np

from flimfpga.calibration.corrections import Corrector
from flimfpga.calibration.cube import take
from flimfpga.calibration.detector import find_clip_level
from flimfpga.calibration.result import Calibration
from flimfpga.fitting import summed
from flimfpga.fitting.inputs import Inputs
from flimfpga.fitting.phasors import SampledPhasors
from flimfpga.fitting.record import Columns, Row, extras
from flimfpga.fixed.pixels import Flag

_BRIGHTEST = 256


def _missed_clip_level(found: Calibration, out: Columns) -> float:
    """The level at which pixels clip that are too few for the calibration's sample to have met; else infinity."""
    intensity, sampled = out.values[Row.INTENSITY], found.survey.index
    if found.given.clip_level_given or len(sampled) == len(intensity):
        return math.inf
    brighter = np.flatnonzero(intensity >= 0.97 * intensity[sampled].max())
    brighter = brighter[out.flags[brighter] & Flag.CLIPPED.value == 0]
    if not len(brighter):
        return math.inf
    raw = np.nan_to_num(take(found.cube.counts, np.sort(brighter[np.argsort(intensity[brighter])[-_BRIGHTEST:]])))
    return find_clip_level(raw, raw.max(1))


class Overview:
    """`complete` finds the table of the `regions`, and any level at which pixels clip that calibration missed."""

    def __init__(self, inputs: Inputs, calibration: Calibration, labels: np.ndarray | None) -> None:
        self.calibration, self.regions, self.missed_clip_level = calibration, list[dict[str, Any]](), math.inf
        self._inputs, self._labels, self._corrector = inputs, labels, Corrector(calibration, calibration.axis)

    @functools.cached_property
    def extras(self) -> dict[str, Any]:
        return extras(self.calibration)

    @functools.cached_property
    def phasors(self) -> SampledPhasors:
        return SampledPhasors.of(self._corrector)

    def complete(self, out: Columns) -> None:
        """From the pixels' flags and intensity."""
        self.missed_clip_level = _missed_clip_level(self.calibration, out)
        by_frame, flags = (-1, self.calibration.cube.frame_pixels), out.flags
        labels = None if self._labels is None else self._labels.reshape(by_frame)
        rows, sums = summed.region_sums(self._inputs, self._corrector, flags.reshape(by_frame), labels)
        self.regions = summed.with_lifetimes(self._inputs, rows, sums)
