"""What calibration is given, and how it says that there is nothing to fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flimfpga.calibration.cube import Cube
from flimfpga.common.errors import InputError
from flimfpga.fixed.pixels import Flag
from flimfpga.physics.instrument import Detector
from flimfpga.physics.timing import Timing

FEWEST_BINS = 4
LEAST_RATIO = 1.2  # Closer lifetimes take a million photons to tell a fraction within 0.01.
AXES_HINT = "time must be the last axis (--axes names a file's axes, as in --axes HYX)"


@dataclass(frozen=True, kw_only=True, eq=False)
class MeasuredIrf:
    """An IRF, or a reference dye, as it was recorded: one curve, or one for each pixel of a frame or of every frame.

    Attributes:
        start_ns: Where its time axis begins on that of the data, as far as their files say.
        dye_ns: The lifetime of a reference dye.
    """

    source: str
    cube: Cube
    timing: Timing
    start_ns: float = 0.0
    dye_ns: float | None = None


@dataclass(frozen=True, eq=False)
class CommonLifetimes:
    """Lifetimes that all pixels have, in the user's order.

    Attributes:
        taus_ns: NaN for a shared one that is still to be fitted.
        covariance: Of their logarithms.
        unseen: Whether each is shared but absent from the data, so that its value is only a stand-in.
    """

    taus_ns: np.ndarray
    shared: np.ndarray
    covariance: np.ndarray
    unseen: np.ndarray

    @classmethod
    def wanted(cls, taus_ns: Sequence[float]) -> "CommonLifetimes":
        count = len(taus_ns)
        return cls(np.array(taus_ns, float), np.isnan(taus_ns), np.zeros((count, count)), np.zeros(count, bool))

    @property
    def fitted(self) -> np.ndarray:
        return self.shared & ~self.unseen

    @property
    def sigmas_ns(self) -> np.ndarray:
        return np.where(self.unseen, np.nan, self.taus_ns * np.sqrt(self.covariance.diagonal()))


class Flat(NamedTuple):
    """A mean `dark` level, with its `sigma`, and a `share`, all as in `Calibration`."""

    dark: float
    sigma: float
    share: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Given:
    """The data, and what the user or the files say about them.

    Attributes:
        wanted: Which bins the user has not skipped.
        noise_scale: What the instrument's description says that a Poisson count is worth.
        flat: What earlier frames lead one to expect.
    """

    source: str
    cube: Cube
    timing: Timing
    wanted: np.ndarray
    irf: MeasuredIrf | None = None
    detector: Detector | None = None
    noise_scale: float | None = None
    background_given: bool = False
    clip_level_given: bool = False
    lifetimes: CommonLifetimes | None = None
    flat: Flat | None = None

    @property
    def gated(self) -> bool:
        return self.timing.gate_ns > 0 or self.detector in (Detector.ICCD, Detector.SPAD)


class NothingToFit(InputError):
    """No pixel of the data can have a lifetime, for the reason that `flag` gives."""

    def __init__(self, message: str, flag: Flag, cube: Cube, live: np.ndarray) -> None:
        super().__init__(message)
        self.flag, self.cube, self.live = flag, cube, live
