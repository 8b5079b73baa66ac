"""What a fit says of the whole sample and its regions. It needs no pixel's value, so it is worked out beside them."""

import functools
from typing import Any

import numpy as np

from flimfpga.calibration.corrections import Corrector
from flimfpga.calibration.result import Calibration
from flimfpga.fitting import summed
from flimfpga.fitting.inputs import Inputs
from flimfpga.fitting.phasors import SampledPhasors
from flimfpga.fitting.record import extras


class Overview:
    """`regions` is the table of the `labels`, once `sum_regions` has run."""

    def __init__(self, inputs: Inputs, calibration: Calibration, labels: np.ndarray | None) -> None:
        self.calibration, self.regions = calibration, list[dict[str, Any]]()
        self._inputs, self._labels, self._corrector = inputs, labels, Corrector(calibration, calibration.axis)

    @functools.cached_property
    def extras(self) -> dict[str, Any]:
        return extras(self.calibration)

    @functools.cached_property
    def phasors(self) -> SampledPhasors:
        return SampledPhasors.of(self._corrector)

    def sum_regions(self, flags: np.ndarray) -> None:
        by_frame = -1, self.calibration.cube.frame_pixels
        labels = None if self._labels is None else self._labels.reshape(by_frame)
        rows, sums = summed.region_sums(self._inputs, self._corrector, flags.reshape(by_frame), labels)
        self.regions = summed.with_lifetimes(self._inputs, rows, sums)
