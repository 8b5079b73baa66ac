"""What each pixel takes in from those around it: pooling's settings for an acquisition, or a plain square."""

from collections.abc import Callable

import numpy as np

from flimfpga.calibration.corrections import Corrector
from flimfpga.calibration.cube import Cube, Index, pick
from flimfpga.calibration.irfs import MOST_CLASSES, Irfs
from flimfpga.common.small import geometric
from flimfpga.fixed.pixels import CLASSES
from flimfpga.pooling import survey
from flimfpga.pooling.configuration import examine
from flimfpga.pooling.settings import Pooling

# IRFs may be pooled if their running sums differ no more than a delay of this share of their edge would make them.
_ALIKE = 0.12
_TAGS_ALIKE = 6
_PART_PIXELS = 1 << 18


def tags_by_frame(irfs: Irfs) -> bool:
    """Whether there are too many classes for every frame to share the tags."""
    return len(irfs) > MOST_CLASSES


def classes_to_tag(irfs: Irfs, index: Index) -> np.ndarray:
    """All of them, or with `tags_by_frame` those of these pixels, which are of one frame."""
    if not tags_by_frame(irfs):
        return np.arange(len(irfs))
    return np.unique(np.maximum(pick(irfs.choice, index), 0))[:MOST_CLASSES]


def tag_classes(irfs: Irfs, classes: np.ndarray) -> tuple[np.ndarray, int]:
    """Each class's tag, and the difference within which all are alike.

    Those of `classes` differ, in the order of arrival. The others' are 0.
    """
    tags = np.zeros(len(irfs), np.uint16)
    if len(classes) == 1:
        return tags, 0
    order = np.argsort(irfs.centres_ns[classes], kind="stable")
    curves = irfs.curves[classes[order]]
    running = np.cumsum(
        np.roll(curves / curves.sum(1, keepdims=True), len(curves[0]) // 2 - curves.sum(0).argmax(), 1), 1
    )
    alike = _ALIKE * irfs.edge_ns / irfs.grid.step_ns * np.mean(curves.max(1) / curves.sum(1))
    apart = np.append(0, np.cumsum(np.minimum(abs(np.diff(running, axis=0)).max(1) / alike, 1.2)))
    ordered = np.arange(len(classes)) + (
        apart * min((CLASSES - len(classes)) / max(apart[-1], 1e-9), _TAGS_ALIKE)
    ).astype(int)
    unlike = np.searchsorted(apart, apart + 1, "right")
    gaps = (ordered[np.minimum(unlike, len(classes) - 1)] - ordered)[unlike < len(classes)]
    tags[classes[order]] = ordered
    return tags, int(gaps.min(initial=CLASSES) - 1)


def parts(cube: Cube, *, whole_frames: bool, single_frames: bool = False) -> list[slice]:
    """The pixels, a few at a time."""
    step = _PART_PIXELS
    if whole_frames or single_frames:
        step = cube.frame_pixels * (1 if single_frames else max(_PART_PIXELS // cube.frame_pixels, 1))
    return [slice(start, min(start + step, cube.pixels)) for start in range(0, cube.pixels, step)]


def square_sums(values: np.ndarray, shape: tuple[int, int], width: int) -> np.ndarray:
    """For `values` (pixels, ...) of whole frames: the sum of the square round each pixel, as far as its frame goes."""
    sums, reach = np.reshape(values, (-1, *shape, *values.shape[1:])), width // 2
    for axis in 1, 2:
        alone, sums = np.moveaxis(sums, axis, 0), sums.copy()
        for step in range(1, reach + 1):
            np.moveaxis(sums, axis, 0)[step:] += alone[:-step]
            np.moveaxis(sums, axis, 0)[:-step] += alone[step:]
    return sums.reshape(values.shape)


def pooling_for(
    corrector: Corrector,
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray,
    *,
    noise_scale: float,
    dark_variance: np.ndarray,
    tags: np.ndarray,
    tag_reach: int,
) -> Pooling | None:
    """None where neighbours have nothing to do with each other, as in a list of decays.

    Args:
        convert: From the corrector's windows to those that are pooled.
        noise_scale: What one Poisson count is worth in the integers that will be pooled.
        tags: Of each class of IRF.
    """
    found = corrector.calibration
    cube, (taus_ns, shares) = found.cube, found.components
    places = survey.places(cube.frames, *cube.shape)
    index = np.maximum(places, 0).ravel()
    read = corrector.read(index)
    patches = survey.Patches(
        (convert(read.windows) * np.float32(noise_scale)).reshape(*places.shape, -1),
        (read.flags.reshape(places.shape) == 0) & (places >= 0),
        tags[found.irfs.classes(index)].reshape(places.shape),
    )
    grid_ns = geometric(0.008, 0.64, 20) * found.timing.span_ns
    light = convert(corrector.axis.responses(found.irfs.mean, np.append(grid_ns, taus_ns))[0])
    findings = examine(
        light[: len(grid_ns)],
        grid_ns,
        shares @ light[len(grid_ns) :],
        noise_scale=noise_scale,
        dark_variance=dark_variance,
        tag_reach=tag_reach,
        patches=patches,
    )
    return findings.settings() if findings.unrelated < 1 else None
