"""Times as files write them: with units, and as lists that must be evenly spaced."""

import math
import re
from typing import Any

import numpy as np

from flimfpga.analysis.files.readers.request import ReadRequest

NS_PER_UNIT = {"fs": 1e-6, "ps": 1e-3, "ns": 1.0, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "s": 1e9}
HZ_PER_UNIT = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
NUMBER = r"\d*[.,]?\d+(?:[eE][-+]?\d+)?"

# Delays are written rounded. A third of a step admits that, and no missing or repeated gate.
_ROUNDING_STEPS = 0.34


def positive(value: Any, scale: float = 1.0) -> float | None:
    """`value` × `scale`, or None for the 0, −1 and NaN by which files say that they do not know."""
    return None if value is None or not 0 < float(value) < math.inf else float(value) * scale


def period_ns(rate_hz: Any) -> float | None:
    return 1e9 / rate if (rate := positive(rate_hz)) else None


def nanoseconds(text: str | None) -> float | None:
    """A time such as "183.5 ps", or the period of a rate such as "80 MHz". None without a unit."""
    if not (match := re.match(rf"\s*({NUMBER})\s*([^\W\d_]+)", text or "")):
        return None
    value, unit = float(match[1].replace(",", ".")), match[2].lower()
    if unit in HZ_PER_UNIT:
        return period_ns(value * HZ_PER_UNIT[unit])
    return positive(value, NS_PER_UNIT[unit]) if unit in NS_PER_UNIT else None


def is_even(delays: np.ndarray) -> bool:
    """Whether these rising delays have one step."""
    if len(delays) < 2 or not delays[-1] > delays[0]:
        return False
    ideal, step = np.linspace(delays[0], delays[-1], len(delays), retstep=True)
    return bool(max(np.abs(delays - ideal).max(), np.abs(np.diff(delays) - step).max()) <= _ROUNDING_STEPS * step)


def even_step(delays: np.ndarray, what: str, request: ReadRequest) -> float:
    """The step of rising delays. An uneven one is refused, as it shows that something is missing."""
    if not is_even(delays):
        steps = np.diff(delays)
        worst = np.abs(steps - np.median(steps)).argmax()
        raise request.error(
            f"has unevenly spaced {what}: {delays[worst + 1]:.10g} follows {delays[worst]:.10g} where the usual step "
            f"is {np.median(steps):.6g}; restore what is missing, or keep only an evenly spaced run"
        )
    return float(delays[-1] - delays[0]) / (len(delays) - 1)
