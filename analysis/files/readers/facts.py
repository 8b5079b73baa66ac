"""What a file says about its counts, checked before anything uses it."""

from typing import Any

import numpy as np

from flimfpga.analysis.files.readers.request import ReadRequest
from flimfpga.analysis.files.readers.timing import is_even

# Wide enough for any instrument, from bins of 200 fs to phosphorescence. Outside them a header holds junk.
_POSSIBLE = {
    "bin_ns": ("a bin width", "ns", 1e-4, 1e7),
    "period_ns": ("a laser period", "ns", 0.5, 1e9),
    "gate_ns": ("a gate width", "ns", 1e-3, 1e9),
    "start_ns": ("a first delay", "ns", -1e10, 1e10),
    "pixel_um": ("a pixel size", "um", 1e-4, 1e5),
    "dwell_s": ("a dwell time", "s", 1e-9, 1e7),
    "dead_time_ns": ("a dead time", "ns", 1e-2, 1e5),
    "binary_frames": ("a number of binary frames", "", 1, 2**31),
}
# Delays that are this near to even ones were only rounded, to a picosecond or to three digits of the step.
_ROUNDING_NS, _ROUNDING_STEPS = 1e-3, 0.02


def is_possible(name: str, value: float | None) -> bool:
    _, _, low, high = _POSSIBLE[name]
    return value is not None and low <= value <= high


def checked(facts: dict[str, Any], request: ReadRequest) -> dict[str, Any]:
    """Without the values that no instrument has, each of which gets a note."""
    kept = dict(facts)
    for name, (what, unit, _, _) in _POSSIBLE.items():
        if (value := facts.get(name)) is not None and not is_possible(name, value):
            stated = f"{what} of {value:.3g} {unit}".strip()
            request.notes.append(f"{request.name} states {stated}, which cannot be right, so it was not used.")
            kept[name] = None
        elif isinstance(value, np.generic):
            kept[name] = value.item()
    times = np.asarray(facts.get("frame_times_s", ()), float)
    rising = times.ndim == 1 and times.size > 1 and np.isfinite(times).all() and (np.diff(times) > 0).all()
    return kept | {"frame_times_s": tuple((times - times[0]).tolist()) if rising else None}


def gate_facts(delays_ns: np.ndarray, request: ReadRequest) -> dict[str, Any]:
    """The timing of gates at these delays, which are sorted."""
    steps = np.diff(delays_ns)
    if not (steps.size and np.isfinite(steps).all() and steps.all()):
        raise request.error("has gate delays that repeat or are not numbers; give each gate a delay of its own")
    ideal, step = np.linspace(delays_ns[0], delays_ns[-1], len(delays_ns), retstep=True)
    facts = {"start_ns": float(delays_ns[0]), "bin_ns": float(step)}
    if is_even(delays_ns) and np.abs(delays_ns - ideal).max() <= max(_ROUNDING_NS, _ROUNDING_STEPS * float(step)):
        return facts
    request.notes.append(f"The gates of {request.name} are from {steps.min():.4g} to {steps.max():.4g} ns apart.")
    return facts | {"bin_ns": float(steps.min()), "delays_ns": tuple((delays_ns - delays_ns[0]).tolist())}


def exposure_facts(exposures: np.ndarray, request: ReadRequest) -> dict[str, Any]:
    if not (np.isfinite(exposures).all() and (exposures > 0).all()):
        raise request.error(f"has a gate with an exposure of {exposures.min():g}; each must be above 0")
    return {"exposures": tuple(exposures.astype(float).tolist()) if np.ptp(exposures) else None}
