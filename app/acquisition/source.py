"""What every source of frames has in common: a calibration on its first frame, and what it yields."""

import dataclasses
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flimfpga.acquisition.boards import Boards
from flimfpga.analysis.files.measurement import Measurement
from flimfpga.analysis.results.maps import Maps
from flimfpga.common.errors import InputError
from flimfpga.file_fit import Recipe
from flimfpga.firmware.interface.design import Input
from flimfpga.fitting.plan import Plan, make_plan

_log = logging.getLogger(__name__)


class Shot(NamedTuple):
    """A frame's `number`, which skips lost ones, its maps, each bin's sum over its pixels, and whether it agrees."""

    number: int
    maps: Maps
    decay: np.ndarray
    trusted: bool
    dropped_photons: int = 0


class Source(ABC):
    """Frames from `boards`, calibrated on `first`, which is one frame or one whole running sum.

    Attributes:
        input: How the frames reach the board.
        plan: The calibration that is in force. `renewals` counts how often it has been replaced.
        record: What was read and how it was first calibrated, for the summary.
    """

    input: Input

    def __init__(self, boards: Boards, first: Measurement, recipe: Recipe) -> None:
        self.boards, self.renewals, self._first, self._has_warned = boards, 0, first, False
        settings, record = recipe.prepare(first, first.path or Path("camera"))
        self.plan = make_plan(first, raw=self.input is not Input.PIXELS, **settings)
        if self.plan.raw and self.plan.pools and (reason := boards.obstacle(self.plan.model, self.plan.header)):
            self.plan = dataclasses.replace(self.plan, pools=False)
            record["notes"].append(f"Each pixel stands alone, as the board cannot pool: {reason}.")
        record["files"]["data"] = first.path
        record["notes"] = list(dict.fromkeys([*record["notes"], *self.plan.summary["notes"]]))
        self.record: dict[str, Any] = self.plan.summary | record

    @abstractmethod
    def shots(self, *, endless: bool) -> Iterator[Shot]:
        """Load the boards and yield their frames. Unless `endless`, a source that has a last frame ends with it."""

    @property
    def count(self) -> int | None:
        """How many different frames there are, if they end."""
        return None

    def _attempt(self, calibrate: Callable[[np.ndarray], Plan], counts: np.ndarray) -> Plan | None:
        """A frame that cannot be calibrated, as with the room lights on, ends no run."""
        try:
            return calibrate(counts)
        except InputError as error:
            self._warn(f"Frames that disagree with the calibration get no values, and it cannot be renewed: {error}.")
            return None

    def _adopt(self, plan: Plan) -> None:
        self.plan, self.renewals = plan, self.renewals + (plan is not self.plan)

    def _warn(self, text: str) -> None:
        if not self._has_warned:
            _log.warning("%s", text)
        self._has_warned = True
