"""A camera on the board's own port. The host sees its counts only in a held frame, and in each frame's tally."""

import logging
from collections.abc import Iterator

import numpy as np

from flimfpga.acquisition.boards import Boards
from flimfpga.acquisition.lookout import Lookout
from flimfpga.acquisition.source import Shot, Source
from flimfpga.analysis.files.measurement import Measurement
from flimfpga.file_fit import Recipe
from flimfpga.firmware.interface.inputs.gates import Camera

_PATIENCE = 2  # frames in a row that disagree with the calibration before it is renewed; one may be a passing flash
_log = logging.getLogger(__name__)


class CameraSource(Source):
    """A frame whose tally disagrees with the calibration gets no values. If that lasts, a new frame is held."""

    def __init__(self, boards: Boards, name: str, shape: tuple[int, int], camera: Camera, recipe: Recipe) -> None:
        self.input, self._camera, self._shape = camera.input, camera, shape
        boards.check_shape(shape)
        _log.info("Taking a frame from %s, to calibrate on.", name)
        first = Measurement(counts=self._capture(boards), source=name, format="gates")
        super().__init__(boards, first, recipe)

    def _capture(self, boards: Boards) -> np.ndarray:
        return np.ascontiguousarray(boards.capture(self._camera)).reshape(*self._shape, -1)

    def shots(self, *, endless: bool) -> Iterator[Shot]:
        first, lookout = 0, Lookout(self.plan, self._first.counts)
        while True:
            plan, doubted = self.plan, 0
            self.boards.load(plan.model, plan.front_end, plan.header, self._camera)
            for frame in self.boards.frames():
                assert frame.tally is not None
                trusted = lookout.agrees(frame.tally.sums, frame.results)
                yield Shot(first + frame.number, plan.maps(frame.results, trusted=trusted), frame.tally.sums, trusted)
                doubted = 0 if trusted else doubted + 1
                if doubted == _PATIENCE:
                    first += frame.number + 2  # The held frame counts as lost.
                    break
            counts = self._capture(self.boards)
            if renewed := self._attempt(lookout.renewed, counts):
                self._adopt(renewed)
                lookout = Lookout(renewed, counts)
