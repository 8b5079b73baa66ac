"""What gated cameras write beside their images: LaVision's .set file and Pi Imaging's PNG text."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flimfpga.analysis.files.readers.request import ReadRequest
from flimfpga.analysis.files.readers.timing import NS_PER_UNIT, nanoseconds, period_ns
from flimfpga.physics.instrument import Detector


@dataclass(frozen=True)
class DelayScan:
    """A delay scan as the camera's software recorded it.

    Attributes:
        gates: How many gates it has, where that is stated.
        falling: Whether the delay falls from one image to the next.
        facts: Fields of `Measurement`.
    """

    gates: int | None = None
    falling: bool = False
    facts: dict[str, Any] = field(default_factory=dict)


def lavision(folder: Path) -> DelayScan | None:
    """From the .set file that has the folder's name, beside it or in it."""
    folder = folder.absolute()
    found = [path for place in (folder.parent, folder) for path in place.glob("*.[sS][eE][tT]")]
    own = [path for path in found if path.stem.lower() == folder.name.lower()]
    inside = [path for path in found if path.parent == folder]
    if not own and len(inside) != 1:
        return None
    text = (own or inside)[0].read_text(encoding="latin-1")
    settings = dict(re.findall(r'^(\w+) = "?(.*?)"?;\s*$', text, re.MULTILINE))
    scale = NS_PER_UNIT.get(settings.get("ASD_DeviceUnit", "").strip("[]"))
    if not scale or "ASD_Incr" not in settings:
        return None
    start, step = float(settings["ASD_Start"]), float(settings["ASD_Incr"])
    stop = float(settings.get("ASD_Stop", start + step))
    width = re.search(r"\d+[pn]s", settings.get("HRImodeString", ""))
    facts = {
        "format": "LaVision PicoStar folder",
        "detector": Detector.ICCD,
        "bin_ns": abs(step) * scale,
        "start_ns": min(start, stop) * scale,
        "gate_ns": nanoseconds(width[0]) if width else None,
        "period_ns": period_ns(float(settings.get("hriPRF", 0)) * 1e6),
    }
    return DelayScan(int(settings.get("ASD_NSteps", 0)) or None, stop < start, facts)


def pi_imaging(text: dict[str, str], request: ReadRequest) -> DelayScan | None:
    """From the text chunks of a SPAD512's PNG."""
    if "Gate steps" not in text:
        return None
    if text.get("Gate step arbitrary", "0") != "0":
        raise request.error("was scanned with arbitrary gate steps, which it does not list; use one step size")
    frames = None
    if depth := re.search(r"(\d+)[ -]?bit", text.get("Mode", "")):
        bits = int(depth[1])
        frames = 2**bits - 1 if bits <= 8 else 255 << (bits - 8)  # deeper images are sums of 8-bit ones
    facts = {
        "format": "Pi Imaging SPAD512 folder",
        "detector": Detector.SPAD,
        "bin_ns": nanoseconds(text.get("Gate step size")),
        "start_ns": (nanoseconds(text["Gate offset"]) or 0.0) if "Gate offset" in text else None,
        "gate_ns": nanoseconds(text.get("Gate width")),
        "period_ns": nanoseconds(text.get("Laser frequency")),
        "binary_frames": frames,
        "clip_level": frames,
    }
    return DelayScan(int(text["Gate steps"]), facts=facts)
