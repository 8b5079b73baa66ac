"""Pixels' windows in floating point, pooled or binned, for the likelihood and for phasors."""

import functools
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration.corrections import Corrected, Corrector, own_windows
from flimfpga.calibration.result import Calibration
from flimfpga.common.small import median
from flimfpga.common.threads import in_parallel
from flimfpga.fitting.inputs import Inputs
from flimfpga.fitting.neighbours import classes_to_tag, parts, pooling_for, square_sums, tag_classes, tags_by_frame
from flimfpga.fixed.cpu import pool_image
from flimfpga.fixed.pixels import OCTAVE_BITS
from flimfpga.pooling.settings import Pooling

_INTEGER_LIGHT = 1 << 26  # What the sample's brightest pixel is scaled to, for pooling.
_CHUNK = 8192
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
        return tag_classes(irfs, classes_to_tag(irfs, part))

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
        planes, variance = read.windows.T, read.variance * np.float32(self.corrector.axis.bins.sum())
        if width > 1 and len(self.inputs.shape) > 1:
            planes = square_sums(planes.reshape(-1), shape, width).reshape(planes.shape)
            variance = square_sums(variance, shape, width)
        if self.pooling is None:
            return read._replace(windows=planes.T, variance=variance), None
        # Effective photons allow for the dark's noise. The likelihood needs the counts and that noise apart.
        light, dark = (square_sums(x, shape, _DARK_SQUARE) for x in (planes.sum(0), variance))
        ratio = dark / np.maximum(light, np.sqrt(dark) + 1e-3)
        tags = self._tags(part)[0].take(self.calibration.irfs.classes(part))
        counts, blur = self._pool(self.pooling, planes, read.flags == 0, tags)
        counts *= 1 + ratio
        planes *= counts / np.maximum(planes.sum(0), 1)
        return read._replace(windows=planes.T, variance=counts * ratio), blur

    def _pool(self, pooling: Pooling, planes: np.ndarray, usable: np.ndarray, tags: np.ndarray) -> np.ndarray:
        """Replace the `planes` of whole frames by their pooled shares, and return the photons and the blur."""
        shape, size, codes = self.calibration.cube.shape, self.calibration.cube.frame_pixels, planes.view(np.int32)

        def to_integers(some: slice) -> None:
            # A pixel too bright for 32 bits is scaled down, which keeps its shape.
            scale = np.minimum(self._scale, 2.0**30 / np.maximum(abs(planes[:, some]).sum(0), 1), dtype=np.float32)
            codes[:, some] = np.rint(planes[:, some] * scale)

        in_parallel(to_integers, len(usable), _CHUNK)
        logs = np.empty((2, len(usable)), np.float32)
        for frame in (slice(start, start + size) for start in range(0, len(usable), size)):
            windows = np.moveaxis(codes[:, frame].reshape(-1, *shape), 0, -1)
            pooled = pool_image(pooling, windows, usable[frame].reshape(shape), tags[frame].reshape(shape))
            planes[:, frame] = np.moveaxis(pooled.windows, -1, 0).reshape(-1, size)
            logs[0, frame], logs[1, frame] = pooled.photons.ravel(), pooled.blur.ravel()
        logs /= 1 << OCTAVE_BITS
        return np.exp2(logs, out=logs)
