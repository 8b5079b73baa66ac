"""A trained model: two fixed-point graphs, and what they were trained for."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flimfpga.common.errors import InputError
from flimfpga.fixed.front_end import BRIGHTNESS, DECAY, MAX_BINS, SHARE_BITS, VERSION_1_SHARE_BITS, FrontEnd, Ranges
from flimfpga.fixed.graph import Graph
from flimfpga.fixed.irf_input import EXTRA_CODES, IRF
from flimfpga.fixed.operations import TensorType, expect
from flimfpga.fixed.pixels import APART, CLASSES, RESULT, VERSION_1_OUTPUTS, Output, Pixels, expect_shape, expect_within
from flimfpga.fixed.windows import of_edges
from flimfpga.physics.instrument import Instrument

MAX_CONTEXT = 64


def irf_inputs(bins: int) -> dict[str, TensorType]:
    return {"irf": TensorType((bins + EXTRA_CODES,), IRF)}


def pixel_inputs(windows: int, context: TensorType) -> dict[str, TensorType]:
    return {"decay": TensorType((windows,), DECAY), "brightness": TensorType((1,), BRIGHTNESS), "context": context}


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Everything that an engine needs, and everything needed to prove where it came from.

    Attributes:
        edges: Window k is the instrument's bins from edges[k] up to edges[k + 1]. With none, each bin is a window.
        irf_graph: From `irf` to the context. It runs on the host, once an acquisition.
        pixel_graph: From `decay`, `brightness` and `context`, in that order, to the outputs.
        training: How it was trained and how well it did, as plain JSON values.
        attachments: Its QONNX files and Brevitas weights, by file name. Only `verify` reads them.
    """

    name: str
    instrument: Instrument
    ranges: Ranges
    irf_graph: Graph
    pixel_graph: Graph
    edges: tuple[int, ...] = ()
    training: Mapping[str, Any] = field(default_factory=dict)
    attachments: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        bins, context = self.instrument.bins, self.irf_graph.output
        edges = tuple(map(operator.index, self.edges)) or tuple(range(bins + 1))
        object.__setattr__(self, "edges", edges)
        expect(0 < self.windows <= MAX_BINS, f"a model reads 1 to {MAX_BINS} windows, not {self.windows}")
        in_order = edges[0] >= 0 and edges[-1] <= bins and min(np.diff(edges)) > 0
        expect(in_order, f"the windows' edges must rise, within an instrument's {bins} bins")
        expect(len(context.shape) == 1 and context.size <= MAX_CONTEXT, f"the context is over {MAX_CONTEXT} codes")
        outputs = [TensorType((count,), RESULT) for count in (VERSION_1_OUTPUTS, len(Output))]
        expect(self.pixel_graph.output in outputs, "the outputs have the wrong type")
        expect(self.version > 1 or self.windows == bins, f"with {VERSION_1_OUTPUTS} outputs, each bin is a window")
        expect(self.irf_graph.inputs == ("irf",), "the IRF graph must have one input, irf")
        found = [(name, self.pixel_graph.types[name]) for name in self.pixel_graph.inputs]
        suits = found == list(pixel_inputs(self.windows, context).items())
        expect(suits, f"the inputs do not suit {self.windows} windows of an instrument with {bins} bins")

    @property
    def version(self) -> int:
        """Version 1 reads bins, on a scale of their own, and has no sigma but that of tau_amp."""
        return 1 if self.pixel_graph.output.size == VERSION_1_OUTPUTS else 2

    @property
    def share_bits(self) -> int:
        return VERSION_1_SHARE_BITS if self.version == 1 else SHARE_BITS

    @property
    def windows(self) -> int:
        return len(self.edges) - 1

    @property
    def context_size(self) -> int:
        return self.irf_graph.output.size

    def front_end(
        self, *, windows: np.ndarray | None = None, live: tuple[int, int] | None = None, **settings: Any
    ) -> FrontEnd:
        """`FrontEnd.configure` for this model. Without a table of `windows`, the columns are the instrument's bins.

        Of those, `live` is the first that counts and one past the last.
        """
        table = of_edges(self.edges, self.instrument.bins, live) if windows is None else windows
        return FrontEnd.configure(
            self.ranges, windows=table, count=self.windows, share_bits=self.share_bits, **settings
        )

    def check(self, front_end: FrontEnd, pixels: Pixels) -> None:
        """Refuse what does not belong together, before any engine gives integers for it."""
        rows = len(pixels), 1
        expect_shape("words", pixels.words, rows[:1], front_end.windows.shape)
        expect_shape("dark", pixels.dark, rows, ())
        expect_shape("tags", pixels.tags, rows, ())
        if not pixels.context_by_tag:
            expect_shape("context", pixels.context, rows, (self.context_size,))
        self.check_settings(front_end, pixels.dark, pixels.context, pixels.tags, context_by_tag=pixels.context_by_tag)

    def check_settings(
        self, front_end: FrontEnd, dark: np.ndarray, context: np.ndarray, tags: np.ndarray, *, context_by_tag: bool
    ) -> None:
        """The part of `check` that needs no words."""
        if front_end.count != self.windows:
            raise InputError(f"the front end makes {front_end.count} windows, but {self.name} reads {self.windows}")
        if front_end.share_bits != self.share_bits:
            raise InputError(f"the front end is for another version of model than {self.name}; use its front_end()")
        expect_shape("context", context, (len(context),), (self.context_size,))
        expect_within("dark", dark, 0, front_end.dark_limit)
        expect_within("tags", tags, 0, 2 * APART - 1)
        if context_by_tag and (last := (tags & CLASSES - 1).max(initial=0)) >= len(context):
            raise InputError(f"a pixel is of class {last}, but there are contexts for only {len(context)}")
