"""A calibration in words and plain numbers, for the summary and the report."""

import math
from typing import Any

import numpy as np

from flimfpga.calibration.components import lifetimes
from flimfpga.calibration.fields import Field
from flimfpga.calibration.likelihood import GATE, LOG_SIGMA, TAIL
from flimfpga.calibration.refusals import misfit
from flimfpga.calibration.result import Calibration
from flimfpga.common.small import runs_of
from flimfpga.physics.simulator import FWHM_SIGMAS

MISFIT_ADVISORY = 0.1
_DISCOUNTED = 0.5  # of a tile's weight
_NOTABLE_EDGES, _NOTABLE_SHARE = 0.05, 0.002  # Smaller changes of the IRF, and less scatter, get no note.


def fields(found: Calibration) -> dict[str, np.ndarray]:
    """Each is (frames, tiles in y, tiles in x)."""
    values = {
        "flat_level": found.dark.values * found.noise.scale + found.cube.dark.mean(dtype=float),
        "flat_share": Field.constant(found.cube, found.share / (1 + found.share)).values,
        "shift_ps": 1000 * (found.shift.values + found.whole.moved_ns),
        "scatter_share": found.scatter.values,
        "weight": found.weight.values,
    }
    return {name: field.astype(np.float32) for name, field in values.items()}


def _discounted_ns(found: Calibration) -> list[list[float]]:
    ends = runs_of(found.survey.live & ~found.axis.live)
    return (found.timing.times_ns[ends - (0, 1)] + np.array([-0.5, 0.5]) * found.timing.bin_ns).round(4).tolist()


def _widening_ps(found: Calibration) -> float:
    return 1000 * FWHM_SIGMAS * (math.exp(found.irfs.pulse[LOG_SIGMA]) - math.exp(found.whole.irfs.pulse[LOG_SIGMA]))


def describe(found: Calibration) -> dict[str, Any]:
    given, live, (taus_ns, shares), maps = found.given, np.flatnonzero(found.axis.live), found.components, fields(found)
    origin = "estimated" if given.irf is None else "reference dye" if given.irf.dye_ns else "measured"
    origin += ", per pixel" if len(found.whole.irfs) > 1 else ", varying" * (len(found.irfs) > 1)
    means = lifetimes(shares, taus_ns)
    return {
        "irf": origin,
        "irf_estimated": given.irf is None,
        "irf_shift_ps": float(maps["shift_ps"].mean()) if given.irf else 0.0,
        "irf_widening_ps": _widening_ps(found) if given.irf else 0.0,
        "live_bins": [int(live[0]), int(live[-1]) + 1],
        "discounted_ns": _discounted_ns(found),
        "discounted_tiles": float(np.mean(found.weight.values < _DISCOUNTED)),
        "noise_scale": found.noise.scale,
        "read_noise": math.sqrt(found.noise.floor),
        "dark_level": float(maps["flat_level"].mean()),
        "background_share": float(maps["flat_share"].mean()),
        "scatter_share": float(maps["scatter_share"].mean()),
        "field_ranges": {
            name: [float(field.min()), float(field.max())] for name, field in maps.items() if np.ptp(field)
        },
        "clip_level": float(found.cube.clip_level),
        "typical_photons": found.typical_photons,
        "sampled_pixels": len(found.sample),
        "tau_amp_ns": float(means.tau_amp_ns),
        "tau_int_ns": float(means.tau_int_ns),
        "lifetimes_ns": taus_ns.tolist(),
        "misfit": float(misfit(found.fits)[0]),
    }


def _where(field: Field) -> str:
    in_time, in_space = np.ptp(field.values, axis=0).any(), np.ptp(field.values, axis=(1, 2)).any()
    return " and ".join(["over the field"] * bool(in_space) + ["from frame to frame"] * bool(in_time))


def _about_irf(found: Calibration, facts: dict[str, Any]) -> list[str]:
    given, pulse, notes = found.given, found.irfs.pulse, []
    notable_ps = 1000 * _NOTABLE_EDGES * found.irfs.edge_ns
    if given.irf is None:
        gate = f", through a gate of {pulse[GATE]:.3g} ns" if given.gated else ""
        notes.append(
            f"No IRF was given, so it was estimated from the rise: a pulse of "
            f"{1000 * FWHM_SIGMAS * math.exp(pulse[LOG_SIGMA]):.0f} ps with a tail of {1000 * pulse[TAIL]:.0f} ps"
            f"{gate}, at {found.irfs.centres_ns.mean():.3g} ns. tau_amp is then less certain than tau_int."
        )
        return notes
    if given.irf.dye_ns:
        notes.append(f"The IRF comes from a dye of {given.irf.dye_ns:g} ns, which alone reads {found.dye_ns:.3g} ns.")
    if given.irf.cube.pixels > 1 and len(found.whole.irfs) == 1:
        notes.append(f"The pixels of {given.irf.source} differ only by noise, so they were summed into one IRF.")
    if abs(facts["irf_shift_ps"]) > notable_ps:
        notes.append(f"The IRF was moved by {facts['irf_shift_ps']:+.0f} ps to line up with the decay.")
    if abs(facts["irf_widening_ps"]) > FWHM_SIGMAS * notable_ps:
        notes.append(f"The IRF's width was changed by {facts['irf_widening_ps']:+.0f} ps to match the decay's rise.")
    return notes


def notes(found: Calibration, facts: dict[str, Any]) -> list[str]:
    """One sentence for each thing that was assumed, estimated or corrected. `facts` are from `describe`."""
    given, cube = found.given, found.cube
    ranges, said = facts["field_ranges"], _about_irf(found, facts)
    if found.shift.varies:
        said.append(
            f"The pulse moves by {np.ptp(ranges['shift_ps']):.0f} ps {_where(found.shift)}, and the IRF follows it."
        )
    if found.dark.varies:
        low, high = ranges["flat_level"]
        said.append(
            f"The flat level varies {_where(found.dark)}, from {low:.3g} to {high:.3g} a bin, and was taken off."
        )
    if (most := found.scatter.values.max()) > _NOTABLE_SHARE:
        said.append(
            f"{'Up to ' * found.scatter.varies}{most:.1%} of the light is scatter, which is left out of the lifetimes."
        )
    if spans := facts["discounted_ns"]:
        listed = ", ".join(f"{start:.3g} to {stop:.3g}" for start, stop in spans[:4]) + " and more" * (len(spans) > 4)
        said.append(f"The bins from {listed} ns do not belong to the decay, and were left out.")
    if facts["discounted_tiles"]:
        said.append(
            f"{facts['discounted_tiles']:.1%} of the tiles are unlike the rest, and were discounted in the calibration."
        )
    if math.isinf(given.timing.period_ns):
        said.append("No laser period was given; the decay ends within the window, so none is needed.")
    if dead := np.count_nonzero(given.wanted & ~found.survey.live):
        said.append(f"{dead} of the {cube.bins} time bins are dead or faulty and were left out.")
    if found.noise.scale != (given.noise_scale or 1):
        said.append(f"Going by the noise, one photon is worth {found.noise.scale:.3g} of the data's units.")
    if cube.clip_level < given.cube.clip_level:
        said.append(clipping_note(cube.clip_level))
    if facts["misfit"] > MISFIT_ADVISORY:
        said.append(
            f"The model misses the summed decay by {facts['misfit']:.0%}, so the lifetimes may be biased. "
            "Look at the residuals, and check the IRF and the period."
        )
    return said


def clipping_note(level: float) -> str:
    return f"The data clip at {level:g}; pixels that reach that level have no value."
