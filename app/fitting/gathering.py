"""Pixels' windows in floating point, pooled or binned, for the likelihood and for phasors."""

import functools
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration.corrections import Corrected, Corrector, own_windows
from flimfpga.calibration.result import Calibration
from flimfpga.common.small import median
from flimfpga.fitting.inputs import Inputs
from flimfpga.fitting.neighbours import classes_to_tag, parts, pooling_for, square_sums, tag_classes, tags_by_frame
from flimfpga.fixed.cpu import pool_image
from flimfpga.fixed.pixels import OCTAVE_BITS
from flimfpga.pooling.settings import Pooling

_INTEGER_LIGHT = 1 << 26  # What the sample's brightest pixel is scaled to, for pooling.
_DARK_SQUARE = 7  # pixels, over which the light is averaged to be set against the dark's noise


@dataclass(frozen=True, eq=False)
class Gatherer:
    """Each pixel's windows on the data's own axis, with what it takes in from its neighbours."""

    inputs: Inputs
    calibration: Calibration

    @functools.cached_property
    def corrector(self) -> Corrector:
        return own_windows(self.calibration)

    @functools.cached_property
    def _scale(self) -> float:
        return float(np.clip(_INTEGER_LIGHT / max(abs(self.corrector.sample.windows).sum(1).max(), 1), 1, 1024))

    def _tags(self, part: slice) -> tuple[np.ndarray, int]:
        """Of each class."""
        irfs = self.calibration.irfs
        used = classes_to_tag(irfs, part)
        tags = np.zeros(len(irfs), np.uint16)
        tags[used], reach = tag_classes(irfs, used)
        return tags, reach

    @functools.cached_property
    def pooling(self) -> Pooling | None:
        if not self.inputs.pools:
            return None
        tags, reach = self._tags(slice(0, self.calibration.cube.frame_pixels))
        variance = median(self.corrector.sample.variance) * self.corrector.axis.bins
        return pooling_for(self.corrector, noise_scale=self._scale, dark_variance=variance, tags=tags, tag_reach=reach)

    def parts(self) -> list[slice]:
        found = self.calibration
        return parts(found.cube, whole_frames=self.inputs.options.binning != 1, single_frames=tags_by_frame(found.irfs))

    def read(self, part: slice) -> tuple[Corrected, np.ndarray | None]:
        """Windows as counts, with the dark variance of their total, and the relative error of a lifetime from blur."""
        read, shape, width = self.corrector.read(part), self.calibration.cube.shape, self.inputs.options.binning or 1
        windows, variance = read.windows, read.variance * np.float32(self.corrector.axis.bins.sum())
        if width > 1 and len(self.inputs.shape) > 1:
            windows, variance = (square_sums(x, shape, width) for x in (windows, variance))
        if self.pooling is None:
            return read._replace(windows=windows, variance=variance), None
        # A pixel too bright for 32 bits is scaled down, which keeps its shape.
        scale = np.minimum(self._scale, 2.0**30 / np.maximum(abs(windows).sum(1, keepdims=True), 1), dtype=np.float32)
        frames = zip(
            np.rint(windows * scale).astype(np.int32).reshape(-1, *shape, windows.shape[1]),
            (read.flags == 0).reshape(-1, *shape),
            self._tags(part)[0][self.calibration.irfs.classes(part)].reshape(-1, *shape),
            strict=True,
        )
        pooled = [pool_image(self.pooling, *frame) for frame in frames]
        shares = np.concatenate([each.windows.reshape(-1, windows.shape[1]) for each in pooled], dtype=np.float32)
        photons, blur = (
            np.exp2(
                np.concatenate([getattr(each, name).ravel() for each in pooled], dtype=np.float32) / (1 << OCTAVE_BITS)
            )
            for name in ("photons", "blur")
        )
        # Effective photons allow for the dark's noise. The likelihood needs the counts and that noise apart.
        light, dark = (square_sums(x, shape, _DARK_SQUARE) for x in (windows.sum(1), variance))
        ratio = dark / np.maximum(light, np.sqrt(dark) + 1e-3)
        counts = photons * (1 + ratio)
        windows = shares * (counts / np.maximum(shares.sum(1), 1))[:, None]
        return read._replace(windows=windows, variance=counts * ratio), blur
