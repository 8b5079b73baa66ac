"""The pixels that a board must get right before it is trusted, and the verdict."""

import numpy as np

from flimfpga.firmware.interface.design import Design
from flimfpga.firmware.interface.pooling import obstacle
from flimfpga.fixed.front_end import FrontEnd
from flimfpga.fixed.model import Model
from flimfpga.fixed.pixels import Pixels, Results
from flimfpga.fixed.probes import probe, probe_frame
from flimfpga.host.transport import BoardError

_FRAME = 14, 16  # which has room for every tap of the pooling


def awkward_cases(design: Design, model: Model) -> list[tuple[FrontEnd, Pixels]]:
    """Pixels for every lane and both pages, and a frame to pool if the design can."""
    cases = [probe(model, 2 * design.lanes + 33)[:2]]
    if obstacle(design, model.windows, _FRAME, own_contexts=False) is None:
        cases.append(probe_frame(model, _FRAME))
    return cases


def expect_same(board: str, found: Results, expected: Results) -> None:
    pairs = zip(vars(found).values(), vars(expected).values(), strict=True)
    wrong = np.flatnonzero(np.column_stack([ours != theirs for ours, theirs in pairs]).any(1))
    if len(wrong):
        raise BoardError(
            f"{board} failed its self-test: {len(wrong)} of {len(found)} pixels differ from the "
            f"reference, from pixel {wrong[0]}; check that its bitstream met timing, and its power supply"
        )
