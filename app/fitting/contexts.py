"""What the network is told besides a pixel's windows: its IRF, and what the whole sample has in common."""

from typing import NamedTuple

import numpy as np

from flimfpga.calibration.accounts import LITTLE_JUMP
from flimfpga.calibration.cube import Index, evenly, pick
from flimfpga.calibration.irfs import MISSING
from flimfpga.common.small import median
from flimfpga.fitting.encoding import ModelWindows
from flimfpga.fitting.neighbours import classes_to_tag, tag_classes
from flimfpga.fixed.context import irf_codes
from flimfpga.fixed.pixels import Flag
from flimfpga.fixed.sample import BLOCK, describe_sample

_DESCRIBED_PIXELS, _CENTRE = 2048, BLOCK // 2
_LEAST_RESOLVED = 0.4
# Pixels that were corrected differently still differ, and a network would take that for a short component that varies.
# As a variance, it is up to the noise of 2,000 counts, and this multiple of the square of the scatter's range.
_FIELD_RESIDUE, _SCATTER_RESIDUE = 5e-4, 0.5


class Tagged(NamedTuple):
    """Each pixel's tag and flags, or one for all; each tag's class and the reverse; and the `reach` of pooled tags."""

    tags: np.ndarray
    flags: np.ndarray
    classes: np.ndarray
    class_tags: np.ndarray
    reach: int

    def context(self, by_class: np.ndarray) -> np.ndarray:
        """Of each tag."""
        return by_class[self.classes] * (self.classes[:, None] != MISSING)


def tag_pixels(windows: ModelWindows, index: Index) -> Tagged:
    """With `tags_by_frame`, the pixels are of one frame."""
    irfs, astray = windows.calibration.irfs, windows.route.placement.astray
    classes, used = np.maximum(pick(irfs.choice, index), 0), classes_to_tag(irfs, index)
    by_class, reach = tag_classes(irfs, used)
    by_tag = np.full(by_class.max() + 1, MISSING)
    by_tag[by_class[used]] = used
    flags = np.full(len(irfs), Flag.OUT_OF_RANGE, np.uint8)
    flags[used] *= astray[used]
    return Tagged(by_class.take(classes), flags.take(classes), by_tag, by_class, reach)


def _described(windows: ModelWindows) -> np.ndarray | None:
    found, model, placement = windows.calibration, windows.route.model, windows.route.placement
    middle, (height, width) = evenly(found.cube.pixels, _DESCRIBED_PIXELS), found.cube.shape
    y, x = np.divmod(middle % found.cube.frame_pixels, width)
    down, across = np.arange(-1, 2)[:, None, None], np.arange(-1, 2)[:, None]
    inside = (abs(2 * (y + down) + 1 - height) < height) & (abs(2 * (x + across) + 1 - width) < width)
    around, inside = (middle + (down * width + across) * inside).ravel(), inside.reshape(BLOCK, -1)
    read = windows.read(around)
    blocks, usable = read.windows.T.reshape(-1, *inside.shape), read.flags.reshape(inside.shape)[_CENTRE] == 0
    if found.shift.varies:  # Beside a step that a tile hides, pixels differ by their IRF and not by their sample.
        usable &= found.shift.resolved(LITTLE_JUMP * found.irfs.edge_ns).of_tile(middle) > _LEAST_RESOLVED
    if not usable.any():
        return None
    classes = found.irfs.classes(middle)
    if len(found.irfs) > 1:  # A block takes in only those pixels that pooling might.
        centres = found.irfs.centres_ns[found.irfs.classes(around)].reshape(inside.shape)
        inside &= abs(centres - centres[_CENTRE]) < found.irfs.edge_ns / 4
    return describe_sample(
        model,
        blocks[:, _CENTRE].compress(usable, 1).T,
        np.einsum("wbp,bp->wp", blocks, inside.astype(np.float32)).compress(usable, 1).T,
        placement.irfs[classes[usable]] if len(found.irfs) > 1 else placement.irfs,
        placement.live,
        background=windows.flat_share(placed=True),
        dark_variance=median(read.variance) * windows.own(windows.corrector.axis.bins).sum(),
        residue=_FIELD_RESIDUE * (len(found.irfs) > 1 or found.scatter.varies)
        + _SCATTER_RESIDUE * float(np.ptp(found.scatter.values)) ** 2,
    )


def class_contexts(windows: ModelWindows, *, is_list: bool) -> np.ndarray:
    """int16 (classes, codes). Pixels that are known to be a list of decays have no sample to describe."""
    if unmixer := windows.route.unmixer:
        return unmixer.program.contexts
    model, placement = windows.route.model, windows.route.placement
    sample = None if is_list or model.version == 1 else _described(windows)
    curves = np.where(placement.astray[:, None], 1.0, placement.irfs)
    return model.irf_graph.evaluate(irf=irf_codes(model, curves, placement.live, sample=sample)).astype(np.int16)
