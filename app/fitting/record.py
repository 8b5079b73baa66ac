"""What a fit hands back: the maps as they fill, and the record of how they were made."""

import dataclasses
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from flimfpga.analysis.files.maps import SummedDecay
from flimfpga.analysis.results.maps import Maps
from flimfpga.calibration import notes
from flimfpga.calibration.result import Calibration
from flimfpga.common import memory
from flimfpga.fitting import fractions
from flimfpga.fitting.inputs import Inputs
from flimfpga.fixed.decode import Decoded
from flimfpga.fixed.pixels import Flag

NAMES = *Decoded._fields, "intensity"


class Row(IntEnum):
    """Of `Columns.values`, in the order of `NAMES`."""

    TAU_AMP, TAU_INT, TAU1, TAU2, FRACTION = range(5)
    TAU_AMP_SIGMA, TAU1_SIGMA, TAU2_SIGMA, FRACTION_SIGMA, PHOTONS, INTENSITY = range(5, 11)


LIFETIME_ROWS = [row for row, name in enumerate(NAMES) if name.endswith("_ns")]
_REASONS = Flag.UNCALIBRATED, Flag.CLIPPED, Flag.HOT, Flag.NO_IRF, Flag.TOO_DIM, Flag.NO_DECAY, Flag.OUT_OF_RANGE
_FIRST = bytes(next((reason for reason in _REASONS if flags & reason.value), 0) for flags in range(256))


def first_reason(flags: np.ndarray) -> np.ndarray:
    """Only the flag that the others follow from: a clipped or an empty pixel is bound to look odd in other ways."""
    if not (flags & (flags - np.uint8(1))).any():
        return flags
    return np.frombuffer(flags.tobytes().translate(_FIRST), np.uint8)


@dataclass(frozen=True)
class Columns:
    """float32 `values` (len(names), pixels) and uint8 `flags` (pixels,). The names begin with `NAMES`."""

    values: np.ndarray
    flags: np.ndarray
    names: tuple[str, ...] = NAMES

    @classmethod
    def empty(cls, pixels: int, more: tuple[str, ...] = ()) -> "Columns":
        return cls(memory.empty((len(NAMES + more), pixels), np.float32), np.empty(pixels, np.uint8), NAMES + more)

    def __getitem__(self, part: slice) -> "Columns":
        return Columns(self.values[:, part], self.flags[part], self.names)

    @property
    def by_name(self) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self.values, strict=True))

    def maps(self, shape: tuple[int, ...], **others: Any) -> Maps:
        arrays: dict[str, Any] = {name: row.reshape(shape) for name, row in self.by_name.items()}
        return Maps(**arrays, flags=self.flags.reshape(shape), **others)


def _summed_decay(found: Calibration) -> SummedDecay:
    """The first fit's, which has every bin. Where bins are many, each run of them shares its window's mean."""
    fits, scale = found.whole.fits, found.noise.scale
    axis, counts, mean = fits.sums.axis, fits.sums.counts[0].sum(0), fits.mean[0].sum(0)

    def by_bin(values: np.ndarray, used: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
        return np.where(used, values[axis.table], otherwise)

    return SummedDecay(
        time_ns=found.timing.times_ns,
        counts=by_bin(counts / axis.bins * scale, axis.live, 0),
        fit=by_bin(mean / axis.bins * scale, axis.live),
        residuals=by_bin((counts - mean) / np.sqrt(fits.noise[0].sum(0)), found.axis.live),
        irf=dataclasses.replace(axis.each_bin(), pedestal=False).responses(found.irfs.mean, [0])[0, 0],
    )


def extras(found: Calibration) -> dict[str, Any]:
    """What `Maps` shows of a calibration."""
    return {"summed": _summed_decay(found), "fields": notes.fields(found)}


def summary(
    inputs: Inputs, found: Calibration | None, route: str, *, pooled: bool = False, is_list: bool = False
) -> dict[str, Any]:
    """`is_list` is for pixels that would have been `pooled`, but proved unrelated."""
    options, given, timing = inputs.options, inputs.given, inputs.given.timing
    settings = {
        "instrument": inputs.instrument and inputs.instrument.name,
        "detector": given.detector and given.detector.value,
        "bins": timing.bins,
        "bin_ps": 1000 * timing.bin_ns,
        "period_ns": timing.period_ns if np.isfinite(timing.period_ns) else None,
        "gate_ns": timing.gate_ns,
        "delays_ns": timing.delays_ns and list(timing.delays_ns),
        "exposures": timing.exposures and list(timing.exposures),
        "skip_ns": None if options.skip_ns is None else np.array(options.skip_ns, float).tolist(),
        "binary_frames": given.cube.binary_frames,
        "dead_time_ns": given.cube.dead_time and given.cube.dead_time.dead_ns,
        "background_given": given.background_given,
        "model": inputs.model if isinstance(inputs.model, str) else inputs.model.name,
        **{
            name: getattr(options, name)
            for name in ("method", "reference_ns", "min_counts", "components", "reverse_gates", "donor_ns")
        },
    }
    said, calibration, binning = list(inputs.notes), {}, options.binning or 1
    common, about_common = fractions.describe(found) if found else ({}, [])
    if found:
        calibration = notes.describe(found) | {"binning": binning, "pooling": pooled}
        said += notes.notes(found, calibration) + about_common
        if pooled:
            said.append(
                "Each pixel took in those neighbours whose photons agree with its own (--binning 1 turns this off)."
            )
        elif is_list:
            said.append("Neighbouring pixels are unrelated, as in a list of decays, so each was fitted alone.")
        elif binning > 1:
            said.append(f"Each pixel was fitted with the sum of the {binning} x {binning} around it.")
    return {"settings": settings, "calibration": calibration, "route": route, "notes": said} | common
