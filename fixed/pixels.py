"""What goes into every engine and what comes out, all as integers."""

import math
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from typing import Any

import numpy as np

from flimfpga.common import memory
from flimfpga.common.errors import InputError
from flimfpga.fixed.formats import Format

DARK_FRAC = 6
DARK_MAX = 65_535 << DARK_FRAC
RESULT = Format(14, 11)
ABSENT = -(1 << 15)  # In place of a code that was not computed.
OCTAVE_BITS = 6  # Logarithms of light rise by 2^6 codes as it doubles.
CLASSES = 256
APART = CLASSES
NO_TAGS = np.zeros(1, np.uint16)


class Output(IntEnum):
    """The network's outputs, in `RESULT` format. Lifetimes are natural logs of nanoseconds."""

    LOG_TAU_AMP = 0
    LOG_TAU_INT = 1
    LOG_TAU1 = 2
    LOG_TAU2 = 3
    FRACTION = 4
    LOG_SIGMA = 5  # of tau_amp, in units of SIGMA_UNIT · tau_amp
    NO_DECAY = 6  # above 0 where the pixel looks like flat background
    LOG_SIGMA_TAU1 = 7  # in units of SIGMA_UNIT · tau1
    LOG_SIGMA_TAU2 = 8  # in units of SIGMA_UNIT · tau2
    LOG_SIGMA_FRACTION = 9  # in units of SIGMA_UNIT


VERSION_1_OUTPUTS = Output.NO_DECAY + 1
SIGMA_UNIT = 0.05


class Flag(IntFlag):
    """Why a pixel has no value. The engines set the first four; the host adds the others."""

    CLIPPED = 1
    TOO_DIM = 2
    NO_DECAY = 4
    OUT_OF_RANGE = 8
    HOT = 16
    NO_IRF = 32
    UNCALIBRATED = 64


@dataclass(frozen=True)
class Pixels:
    """Engine input. `dark`, `context` and `tags` have one row a pixel, or a single row for all.

    Attributes:
        words: uint16 or uint8 (pixels, columns), as the camera reports them or as windows that the host has made.
        dark: int32 (rows,), from 0 to `DARK_MAX`, with `DARK_FRAC` fractional bits. Times a window's exposure, it is
            taken off that window.
        context: int16 (rows, codes), the IRF graph's output.
        tags: uint16 (rows,): the class of the pixel's IRF, below `CLASSES`, plus `APART` if none may take it in.
        shape: The height and width of a frame, which pooling needs. The pixels are whole frames, row by row.
        context_by_tag: Whether `context` has a row for each class instead.
    """

    words: np.ndarray
    dark: np.ndarray
    context: np.ndarray
    tags: np.ndarray = field(default_factory=NO_TAGS.copy)
    shape: tuple[int, int] | None = None
    context_by_tag: bool = False

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, rows: slice | np.ndarray) -> "Pixels":
        """Some of the pixels. They keep their `shape` only as a slice of whole frames."""
        dark, tags = (x if len(x) == 1 else x[rows] for x in (self.dark, self.tags))
        context = self.context if self.context_by_tag or len(self.context) == 1 else self.context[rows]
        whole = False
        if self.shape and isinstance(rows, slice):
            (start, stop, step), size = rows.indices(len(self)), math.prod(self.shape)
            whole = step == 1 and start % size == stop % size == 0
        return Pixels(self.words[rows], dark, context, tags, self.shape if whole else None, self.context_by_tag)

    def frames(self) -> list[slice]:
        if self.shape is None or min(self.shape) < 1 or len(self) % math.prod(self.shape):
            raise InputError(f"pooling needs whole frames, but {len(self)} pixels have the frame shape {self.shape}")
        return [slice(start, start + math.prod(self.shape)) for start in range(0, len(self), math.prod(self.shape))]

    def as_image(self, signal: np.ndarray, clipped: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For one frame's `signal` (pixels, windows): the windows, usable pixels and classes that pooling takes."""
        assert self.shape is not None
        tags = np.broadcast_to(self.tags, len(self)).reshape(self.shape)
        usable = (clipped.reshape(self.shape) == 0) & (tags < APART)
        return signal.reshape(*self.shape, -1), usable, tags.astype(np.uint8)

    @property
    def description(self) -> dict[str, Any]:
        """All but the words, as keywords: what a board is set up with."""
        return {name: value for name, value in vars(self).items() if name != "words"}

    @property
    def own_contexts(self) -> np.ndarray:
        """`context` with one row a pixel, or a single row for all."""
        return self.context.take(self.tags % CLASSES, 0) if self.context_by_tag else self.context


@dataclass(frozen=True, eq=False)
class Results:
    """Engine output. Two are equal when every integer is, flagged pixels included.

    Attributes:
        codes: int16 (pixels, len(Output)). Those that a model lacks are `ABSENT`.
        total: int32 (pixels,), the sum of the pixel's own windows above the dark level, with `DARK_FRAC` more bits.
        flags: uint8 (pixels,).
        pooled: int16 (pixels,): log2 of the Poisson counts behind the value, with `OCTAVE_BITS` fractional bits.
        blur: int16 (pixels,): likewise, of the relative error that pooling adds. Without pooling both are `ABSENT`.
    """

    codes: np.ndarray
    total: np.ndarray
    flags: np.ndarray
    pooled: np.ndarray
    blur: np.ndarray

    def __len__(self) -> int:
        return len(self.flags)

    def __getitem__(self, rows: slice | np.ndarray) -> "Results":
        return Results(*(values[rows] for values in vars(self).values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Results) and all(map(np.array_equal, vars(self).values(), vars(other).values()))

    @classmethod
    def empty(cls, count: int) -> "Results":
        """Room for `count` pixels, not yet filled."""
        others = (memory.empty((count,), kind) for kind in (np.int32, np.uint8, np.int16, np.int16))
        return cls(memory.empty((count, len(Output)), np.int16), *others)

    @classmethod
    def join(cls, parts: "list[Results]") -> "Results":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def expect_shape(name: str, codes: np.ndarray, counts: tuple[int, ...], shape: tuple[int, ...]) -> None:
    allowed = list(dict.fromkeys((count, *shape) for count in counts))
    if codes.shape not in allowed:
        raise InputError(f"{name} has the shape {codes.shape}, not {' or '.join(map(str, allowed))}")
    if codes.dtype.kind not in "iu":
        raise InputError(f"{name} must be integers, not {codes.dtype}")


def expect_within(name: str, codes: np.ndarray, low: int, high: int) -> None:
    possible = np.iinfo(codes.dtype)
    if codes.size and (possible.min < low or possible.max > high):
        least, most = codes.min(), codes.max()
        if least < low or most > high:
            raise InputError(f"{name} holds {least if least < low else most}, outside {low} to {high}")
