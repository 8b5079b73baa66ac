"""A quick look at a sample: at what scales its lifetime varies, and whether the light varies with it.

Nine dim pixels cannot show that, but some thousands can. It only tilts the pooling, smoothly: each pixel's weights
still come from its own neighbourhood.
"""

from dataclasses import dataclass

import numpy as np

from flimfpga.common.compiled import FAST, kernel

PATCH_SIDE = 16
MOST_PATCHES = 36
SCALES = 4  # Blocks of 1, 2, 4 and 8 pixels.
FEATURES = 7 * SCALES + 2
_GOLDEN = (5**0.5 - 1) / 2

# Each squared difference is squashed to x / (x + knee), in units of its noise, so that no one pair can rule.
_KNEE, _FAR_KNEE = 4.0, 60.0
_NEAR, _FAR = 0.157, 0.0159  # Their means where there is only noise.
_NOISE_ALONE = np.array([1, _NEAR, _FAR, _NEAR, 0, _NEAR**2, 0, 0, 1])
# A pair's weight halves at these counts and this share of the typical light: a dark medium is not the sample.
_DIM_COUNTS, _DIM_SHARE = 3.0, 0.15
_PIXELS, _COUNTS, _SHAPE, _TAGS = range(4)  # What a block sums over its usable pixels.
_NO_COUNTS = np.float32(1e-6)
_PRIOR_PAIRS = 8.0  # Of pure noise, which is what a scale without pairs then shows.
# Over these ranges an image fades into a list. The spread is about that of the log of the lifetime.
_CLEAR_EXCESS, _WIDE_SPREAD, _STEADY_GROWTH = (1.0, 3.0), (0.06, 0.12), (1.3, 1.8)


@dataclass(frozen=True, eq=False)
class Patches:
    """Squares of `PATCH_SIDE` pixels, from the `places` of an image or a series.

    Attributes:
        windows: (patches, side, side, windows), in the units that will be pooled.
        usable: bool (patches, side, side). It must be false beyond the frame.
        tags: (patches, side, side).
    """

    windows: np.ndarray
    usable: np.ndarray
    tags: np.ndarray

    @classmethod
    def of(cls, windows: np.ndarray, usable: np.ndarray | None = None, tags: np.ndarray | None = None) -> "Patches":
        """From the arguments of `pool`, for a whole frame that is at hand."""
        index = places(1, *windows.shape[:2])
        at = np.divmod(np.maximum(index, 0), windows.shape[1])
        inside = index >= 0
        return cls(
            windows[at], inside if usable is None else inside & usable[at], 0 * index if tags is None else tags[at]
        )


def places(frames: int, height: int, width: int) -> np.ndarray:
    """Flat indices (patches, side, side) of squares spread evenly over the frames, with −1 beyond a small frame."""
    down, across = max(height // PATCH_SIDE, 1), max(width // PATCH_SIDE, 1)
    squares = frames * down * across
    count = min(squares, MOST_PATCHES)
    # One from each run of squares, at a place in it that does not repeat, lest all fall in one column.
    runs = np.arange(count + 1) * squares // count
    chosen = runs[:-1] + (np.arange(count) * _GOLDEN % 1 * np.diff(runs)).astype(int)
    frame, row, column = (x[:, None, None] for x in np.unravel_index(chosen, (frames, down, across)))
    y = row * (height - PATCH_SIDE) // max(down - 1, 1) + np.arange(PATCH_SIDE)[:, None]
    x = column * (width - PATCH_SIDE) // max(across - 1, 1) + np.arange(PATCH_SIDE)
    return np.where((y < height) & (x < width), (frame * height + y) * width + x, -1)


@kernel(**FAST)
def _add_pairs(one: tuple, other: tuple, adjoin: np.ndarray, terms: np.ndarray, sums: np.ndarray) -> None:
    """Of blocks with `other` ones, where they `adjoin`. The loop has no branch, so it is vectorised."""
    dark_variance, dim_counts, tag_reach, knee, far_knee, least = terms
    zero, unit, two = np.float32(0), np.float32(1), np.float32(2)
    pairs = near = far = lights = together = products = weights = darks = roots = zero
    for k in range(len(other[0])):
        pixels, pixels2, counts, counts2 = one[_PIXELS][k], other[_PIXELS][k], one[_COUNTS][k], other[_COUNTS][k]
        alike = abs(one[_TAGS][k] * pixels2 - other[_TAGS][k] * pixels) <= tag_reach * pixels * pixels2
        used = adjoin[k] & alike & (counts > _NO_COUNTS) & (counts2 > _NO_COUNTS)
        inverse, inverse2 = unit / (counts if used else unit), unit / (counts2 if used else unit)
        dark = dark_variance * (pixels * inverse * inverse + pixels2 * inverse2 * inverse2)
        precision = unit / (inverse + inverse2 + dark)
        shape = one[_SHAPE][k] * inverse - other[_SHAPE][k] * inverse2
        light = two * (counts * pixels2 - counts2 * pixels) / (counts * pixels2 + counts2 * pixels if used else unit)
        a, b = precision * shape * shape, precision * light * light
        strong, both = a / (a + far_knee), precision * shape * light / np.sqrt((a + knee) * (b + knee))
        a, b = a / (a + knee), b / (b + knee)
        weight = precision / (precision + least + dim_counts * pixels) if used else zero
        pairs, near, far, lights = pairs + weight, near + weight * a, far + weight * strong, lights + weight * b
        together, products, weights = together + weight * both, products + weight * a * b, weights + weight * weight
        darks, roots = darks + weight * precision * dark, roots + weight * np.sqrt(np.sqrt(precision))
    for k, total in enumerate((pairs, near, far, lights, together, products, weights, darks, roots)):
        sums[k] += total


@kernel(**FAST)
def _tally(blocks: np.ndarray, terms: np.ndarray, sums: np.ndarray) -> None:
    """`blocks` has a plane of whole patches for each thing that is summed, in place, into ever larger blocks."""
    count, adjoin = blocks.shape[1], np.empty(blocks.shape[1], np.bool_)
    for scale in range(SCALES):
        side = PATCH_SIDE >> scale
        for apart in 1, side:
            edge = apart * (side - 1)
            for k in range(count):
                adjoin[k] = k & edge != edge
            one = blocks[0], blocks[1], blocks[2], blocks[3]
            other = blocks[0, apart:count], blocks[1, apart:count], blocks[2, apart:count], blocks[3, apart:count]
            _add_pairs(one, other, adjoin, terms, sums[scale])
        count //= 4
        for plane in blocks:
            for k in range(count):
                at = 4 * k - 2 * (k & side // 2 - 1)
                plane[k] = plane[at] + plane[at + 1] + plane[at + side] + plane[at + side + 1]


def tally(
    patches: Patches | None, projection: np.ndarray, *, noise_scale: float, dark_variance: float, tag_reach: int
) -> np.ndarray:
    """Sums over all pairs of adjacent blocks, a row for each scale. Those of two samples add up to that of both."""
    sums = np.zeros((SCALES, len(_NOISE_ALONE)))
    if patches is not None:
        reading = (np.stack([np.ones(len(projection)), projection]) / noise_scale).astype(np.float32)
        read = reading @ patches.windows.reshape(-1, len(projection)).astype(np.float32, copy=False).T
        blocks, usable = np.empty((4, read.shape[1]), np.float32), patches.usable.ravel()
        blocks[_PIXELS], blocks[_TAGS] = usable, usable * patches.tags.ravel()
        blocks[_COUNTS], blocks[_SHAPE] = np.where(usable, read, 0)
        roots = np.sqrt(np.maximum(blocks[_COUNTS], 0))
        dim_counts = _DIM_SHARE * float(roots @ blocks[_COUNTS]) / max(float(roots.sum()), 1)
        _tally(
            blocks, np.array([dark_variance, dim_counts, tag_reach, _KNEE, _FAR_KNEE, _DIM_COUNTS], np.float32), sums
        )
    return sums


def _means(sums: np.ndarray) -> np.ndarray:
    sums = sums + _PRIOR_PAIRS * _NOISE_ALONE
    return np.moveaxis(sums / sums[..., :1], -1, 0)


def describe(sums: np.ndarray) -> np.ndarray:
    """The `FEATURES` of tallies (..., scales, sums), each of about unit size."""
    _, shape, strong, light, both, product, weight, dark, root = _means(sums)
    spread = np.sqrt(shape * light)
    by_scale = [
        2 * np.log(shape / _NEAR),
        np.log(strong / _FAR),
        np.log(light / _NEAR),
        3 * np.hypot(both / spread, 0.03),
        3 * (product - shape * light) / spread,
        weight,
        _PRIOR_PAIRS / (sums[..., 0] + _PRIOR_PAIRS),
    ]
    return np.concatenate([*by_scale, 3 * dark[..., :1], 2 * np.log(root[..., :1]) - 1], -1)


def unrelated(sums: np.ndarray) -> float:
    """From 0 for an image to 1 for a list of decays, whose neighbours have nothing to do with each other.

    Optics blur a real sample, so its blocks differ ever further beyond their noise as they grow. A list's do not. The
    same goes for a sensor's fixed pattern, or noise that is underrated, but those are far slighter.
    """
    _, _, strong, *_, root = _means(sums)
    excess = _FAR_KNEE * strong / (1 - strong) - 1  # in units of the noise's variance
    if excess[0] <= 0:
        return 0.0
    spread, growth = np.sqrt(excess[0] / 2) / root[0] ** 2, excess[1:3].mean() / excess[0]
    signs = np.interp(excess[0], _CLEAR_EXCESS, (0, 1)), np.interp(spread, _WIDE_SPREAD, (0, 1))
    return float(min(signs) * np.interp(growth, _STEADY_GROWTH, (1, 0)))
