"""What the network is told besides a pixel's windows: its IRF, and what the whole sample has in common."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flimfpga.calibration.accounts import LITTLE_JUMP
from flimfpga.calibration.cube import Index, evenly, pick
from flimfpga.fitting.encoding import ModelWindows
from flimfpga.fitting.neighbours import classes_to_tag, tag_classes
from flimfpga.fixed.context import irf_codes
from flimfpga.fixed.pixels import Flag
from flimfpga.fixed.sample import describe_sample

_DESCRIBED_PIXELS = 2048
_LEAST_RESOLVED = 0.4
# Pixels that were corrected differently still differ, and a network would take that for a short component that varies.
# As a variance, it is up to the noise of 2,000 counts, and this multiple of the square of the scatter's range.
_FIELD_RESIDUE, _SCATTER_RESIDUE = 5e-4, 0.5


class Tagged(NamedTuple):
    """Each pixel's tag and flags, or one for all; each tag's context; and how far tags may differ and be pooled."""

    tags: np.ndarray
    flags: np.ndarray
    context: np.ndarray
    reach: int


@dataclass(frozen=True, eq=False)
class Contexts:
    windows: ModelWindows

    @functools.cached_property
    def _sample(self) -> np.ndarray | None:
        windows, found = self.windows, self.windows.calibration
        model, placement, (height, width) = windows.route.model, windows.route.placement, found.cube.shape
        if model.version == 1:
            return None
        middle = evenly(found.cube.pixels, _DESCRIBED_PIXELS)
        y, x = np.divmod(middle % found.cube.frame_pixels, width)
        down, across = np.divmod(np.arange(9), 3) - np.ones((2, 1), int)
        inside = (abs(2 * (y[:, None] + down) + 1 - height) < height) & (
            abs(2 * (x[:, None] + across) + 1 - width) < width
        )
        around = (middle[:, None] + (down * width + across) * inside).ravel()
        read = windows.read(around)
        blocks, usable = read.windows.T.reshape(-1, len(middle), 9), read.flags[4::9] == 0
        if found.shift.varies:  # Beside a step that a tile hides, pixels differ by their IRF and not by their sample.
            usable &= found.shift.resolved(LITTLE_JUMP * found.irfs.edge_ns).of_tile(middle) > _LEAST_RESOLVED
        if not usable.any():
            return None
        classes = found.irfs.classes(middle)
        if len(found.irfs) > 1:  # A block takes in only those pixels that pooling might.
            centres = found.irfs.centres_ns[found.irfs.classes(around)].reshape(-1, 9)
            inside &= abs(centres - centres[:, 4:5]) < found.irfs.edge_ns / 4
        return describe_sample(
            model,
            blocks[:, usable, 4].T,
            ((blocks * inside) @ np.ones(9, np.float32)).T[usable],
            placement.irfs[classes[usable]] if len(found.irfs) > 1 else placement.irfs,
            placement.live,
            background=windows.flat_share(placed=True),
            dark_variance=float(np.median(read.variance)) * windows.own(windows.corrector.axis.bins).sum(),
            residue=_FIELD_RESIDUE * (len(found.irfs) > 1 or found.scatter.varies)
            + _SCATTER_RESIDUE * float(np.ptp(found.scatter.values)) ** 2,
        )

    @functools.cached_property
    def _codes(self) -> np.ndarray:
        """Of each class."""
        if unmixer := self.windows.route.unmixer:
            return unmixer.program.contexts
        model, placement = self.windows.route.model, self.windows.route.placement
        curves = np.where(placement.astray[:, None], 1.0, placement.irfs)
        return model.irf_graph.evaluate(irf=irf_codes(model, curves, placement.live, sample=self._sample)).astype(
            np.int16
        )

    def tagged(self, index: Index) -> Tagged:
        """With `tags_by_frame`, the pixels are of one frame."""
        irfs, astray = self.windows.calibration.irfs, self.windows.route.placement.astray
        classes = np.maximum(pick(irfs.choice, index), 0)
        used = classes_to_tag(irfs, index)
        tags, reach = tag_classes(irfs, used)
        context, by_class = np.zeros((tags.max() + 1, self._codes.shape[1]), np.int16), np.zeros(len(irfs), np.uint16)
        context[tags], by_class[used] = self._codes[used], tags
        astray = astray | ~np.isin(np.arange(len(irfs)), used)
        return Tagged(by_class[classes], (astray * np.uint8(Flag.OUT_OF_RANGE))[classes], context, reach)
