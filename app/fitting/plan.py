"""A calibrated plan for a network: from counts to an engine's input, and from its results to maps.

`fit` and `acquire` both go through it, and all of the preparation happens here, so every engine gives the same maps.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flimfpga.analysis.results.maps import Maps
from flimfpga.calibration import drift
from flimfpga.calibration.calibrate import calibrate
from flimfpga.calibration.corrections import Corrected
from flimfpga.calibration.cube import Cube, pick
from flimfpga.calibration.given import Flat
from flimfpga.calibration.model import Sums
from flimfpga.calibration.result import Calibration
from flimfpga.common.errors import InputError
from flimfpga.common.small import median
from flimfpga.common.threads import beside, blas_on_one_thread
from flimfpga.fitting import route
from flimfpga.fitting.contexts import Tagged, class_contexts, tag_pixels
from flimfpga.fitting.encoding import PEDESTAL, ModelWindows, ReadAhead, with_transfer
from flimfpga.fitting.fractions import fraction_names
from flimfpga.fitting.fret import with_fret
from flimfpga.fitting.inputs import Inputs, gather
from flimfpga.fitting.neighbours import pooling_for
from flimfpga.fitting.options import Options, Source
from flimfpga.fitting.record import LIFETIME_ROWS, Columns, Row, extras, first_reason, summary
from flimfpga.fixed.decode import decode
from flimfpga.fixed.front_end import MAX_BACKGROUND, PILE_UP_ENTRIES, TRAINED_BACKGROUND, FrontEnd, pile_up_scale
from flimfpga.fixed.model import Model
from flimfpga.fixed.pixels import APART, DARK_FRAC, DARK_MAX, Flag, Pixels, Results
from flimfpga.fixed.windows import NO_WINDOW
from flimfpga.physics.scenes import MAX_FLAT_SHARE
from flimfpga.physics.simulator import WORD_MAX
from flimfpga.pooling.settings import Pooling


class Known(NamedTuple):
    """What the host knows of some pixels: flags, dark variance a bin, light if it saw them, and classes of IRF."""

    flags: np.ndarray
    variance: np.ndarray
    light: np.ndarray | None
    classes: np.ndarray


@dataclass(frozen=True, eq=False)
class Plan:
    """What stays the same for as long as a calibration holds.

    Attributes:
        raw: Whether the engine is given the camera's own words, and not windows that the host has made.
        pools: Whether the engine may pool.
    """

    inputs: Inputs
    calibration: Calibration
    route: route.Route
    raw: bool = False
    pools: bool = True

    @functools.cached_property
    def windows(self) -> ModelWindows:
        return ModelWindows(self.calibration, self.route, self._binning)

    @functools.cached_property
    def _codes(self) -> np.ndarray:
        """Each class's context."""
        return class_contexts(self.windows, is_list=self._is_list)

    @functools.cached_property
    def model(self) -> Model:
        transfer = self.route.placement.transfer
        return with_transfer(self.route.model, transfer) if self.raw and transfer is not None else self.route.model

    @property
    def shape(self) -> tuple[int, int]:
        return self.calibration.cube.shape

    @property
    def _is_list(self) -> bool:
        return self.pools and self.pooling is None

    @property
    def _binning(self) -> int:
        return self.inputs.options.binning or 1

    @property
    def _frame(self) -> slice:
        return slice(0, self.calibration.cube.frame_pixels)

    @functools.cached_property
    def _words_a_count(self) -> float:
        """After any pile-up table."""
        if not self.raw:
            return self.windows.word_scale
        frames = self.calibration.cube.binary_frames
        return self.calibration.noise.scale * (pile_up_scale(frames) if frames else 1)

    @functools.cached_property
    def _share(self) -> float:
        if self.route.unmixer:  # Its weights allow for flat light and scatter, so the front end takes off neither.
            return TRAINED_BACKGROUND
        return min(self.windows.flat_share(placed=not self.raw), MAX_BACKGROUND)

    @functools.cached_property
    def _dark_bins(self) -> np.ndarray:
        return self.windows.own(self.windows.corrector.axis.bins)

    def _raw_settings(self) -> dict[str, Any]:
        found, windows, corrector = self.calibration, self.windows, self.windows.corrector
        scatter = 0.0 if self.route.unmixer else found.scatter.values.mean()
        seen = windows.own(corrector.decay).sum() / corrector.decay.sum()
        return {
            "windows": self.inputs.as_fitted(self.route.placement.table).copy(),
            "exposure": windows.own(corrector.axis.sampling.dark),
            "widths": windows.own(corrector.axis.exposure),
            "stray": windows.own(corrector.scatter.mean(0)) * scatter / seen,
            "noise_scale": found.noise.scale,
            "binary_frames": found.cube.binary_frames,
            "clip_level": math.ceil(min(found.cube.clip_level, WORD_MAX)),
        }

    @functools.cached_property
    def _dark_variance(self) -> np.ndarray:
        """Of each window."""
        return median(self.windows.sample.variance) * self._dark_bins * self._binning**2

    @functools.cached_property
    def pooling(self) -> Pooling | None:
        if not self.pools:
            return None
        return pooling_for(
            self.windows.corrector,
            self.windows.own if self.raw else self.windows.placed,
            noise_scale=self._words_a_count * (1 << DARK_FRAC),
            dark_variance=self._dark_variance,
            tags=self._tagged.class_tags,
            tag_reach=self._tagged.reach,
        )

    @functools.cached_property
    def front_end(self) -> FrontEnd:
        widths, least = self.windows.widths, self.inputs.options.min_counts
        if self.raw:
            settings = self._raw_settings()
        else:
            table = np.where(widths > 0, np.arange(self.model.windows), NO_WINDOW).astype(np.int16)
            settings = {"windows": table, "exposure": 1, "widths": widths, "noise_scale": self._words_a_count}
        if not self.pooling:  # A pixel needs the signal-to-noise ratio that `min_counts` photons have on their own.
            least = (least + math.sqrt(least**2 + 4 * least * self._dark_variance.sum())) / 2
        return self.model.front_end(background=self._share, min_counts=least, pooling=self.pooling, **settings)

    @functools.cached_property
    def _tagged(self) -> Tagged:
        return tag_pixels(self.windows, self._frame)

    @functools.cached_property
    def _first_frame(self) -> Corrected:
        return self.windows.corrector.read(self._frame)

    @functools.cached_property
    def header(self) -> Pixels:
        """All of a frame's `Pixels` but the words, of which there are none: what a camera's board is loaded with."""
        tagged, dark = self._tagged, np.full(1, PEDESTAL << DARK_FRAC, np.int32)
        tags = tagged.tags
        if self.raw:
            cube, first = self.calibration.cube, self._first_frame
            levels = (first.dark + pick(cube.dark, self._frame) / self.calibration.noise.scale) * self._words_a_count
            dark = np.clip(np.rint(levels * (1 << DARK_FRAC)), 0, DARK_MAX).astype(np.int32)
            dark = dark[:1] if (dark == dark[0]).all() else dark
            tags = tags | (self._lasting_flags != 0) * np.uint16(APART) if self._lasting_flags.any() else tags
        words = np.empty((0, len(self.front_end.windows)), np.uint16)
        return self._pixels(words, dark, tagged, tags, self.shape)

    def _pixels(
        self, words: np.ndarray, dark: np.ndarray, tagged: Tagged, tags: np.ndarray, shape: tuple[int, int] | None
    ) -> Pixels:
        context = tagged.context(self._codes)
        return Pixels(words, dark, context, tags, shape, context_by_tag=len(context) > 1)

    @functools.cached_property
    def _lasting_flags(self) -> np.ndarray:
        """Those that hold in every frame."""
        return self._first_frame.flags & np.uint8(Flag.HOT | Flag.NO_IRF) | self._tagged.flags

    @blas_on_one_thread()
    def prepare(self, part: slice, cube: Cube | None = None, ahead: ReadAhead | None = None) -> tuple[Pixels, Known]:
        """Windows that the host makes for the engine. To be pooled or binned, `part` is whole frames."""
        encode = functools.partial(self.windows.encode, part, cube or self.calibration.cube, ahead)
        encoded, _ = beside(encode, lambda: (self.front_end, self._codes))
        words, light, variance, flags = encoded
        tagged = self._tagged if part == self._frame else tag_pixels(self.windows, part)
        flags |= tagged.flags
        tags = tagged.tags | (flags != 0) * np.uint16(APART) if flags.any() else tagged.tags
        dark, shape = np.full(1, PEDESTAL << DARK_FRAC, np.int32), self.shape if self.pooling else None
        pixels = self._pixels(words, dark, tagged, tags, shape)
        return pixels, Known(flags, variance, light, pick(self.calibration.irfs.choice, part))

    def columns(self, pixels: int) -> Columns:
        return Columns.empty(pixels, fraction_names(self.calibration.common))

    def finish(self, results: Results, known: Known, out: Columns) -> None:
        """Decode `results` into `out`, which has a column for each. Flags and intensity come before any kernel runs."""
        values, count_total = out.values, self.front_end.count_total
        out.flags[:] = first_reason(results.flags | known.flags)
        light = results.total / np.float32(count_total) if known.light is None else known.light
        np.multiply(light, np.float32(self.calibration.noise.scale), out=values[Row.INTENSITY], casting="unsafe")
        if unmixer := self.route.unmixer:
            estimates = unmixer.from_codes(results, count_total, known.variance, known.classes)
            unmixer.fill(estimates, out.flags, out.by_name)
        else:
            decode(dataclasses.replace(results, flags=out.flags), values[: Row.INTENSITY], count_total=count_total)
            self._adjust(values, known)

    def _adjust(self, values: np.ndarray, known: Known) -> None:
        scale = self.route.placement.time_scale
        if scale != 1:
            for row in LIFETIME_ROWS:
                values[row] *= np.float32(scale)

        # The network's sigma knows of a little flat light, but not of the noise of more that was taken off. Pooling
        # allows for the dark level's.
        instrument, flat = self.model.instrument, max(self._share - MAX_FLAT_SHARE, 0)
        learnt = (
            (instrument.read_noise_adu / instrument.noise_scale) ** 2 * instrument.bins * (instrument.noise_scale > 1)
        )
        most = 0 if self.pooling else float(known.variance.max()) * self._dark_bins.sum() - learnt
        if flat or most > 5:
            dark = 0 if self.pooling else np.maximum(known.variance * self._dark_bins.sum() - learnt, 0)
            values[Row.TAU_AMP_SIGMA : Row.PHOTONS] *= np.sqrt(
                1 + (flat + dark / np.maximum(values[Row.PHOTONS], 1)) / (1 - flat)
            )

    def _cube(self, counts: np.ndarray) -> Cube:
        cube = self.calibration.cube
        if counts.shape != (*cube.shape, cube.bins):
            raise InputError(f"a frame has the shape {counts.shape}, but {(*cube.shape, cube.bins)} was calibrated")
        return dataclasses.replace(cube, counts=self.inputs.as_fitted(counts))

    def frame(self, counts: np.ndarray) -> tuple[Pixels, Known | None]:
        """The engine's input for one frame (Y, X, bins), and the second argument of `maps`."""
        cube = self._cube(counts)
        if self.raw:
            return dataclasses.replace(
                self.header, words=counts.reshape(-1, cube.bins).astype(np.uint16, copy=False)
            ), None
        return self.prepare(self._frame, cube)

    def known(self, counts: np.ndarray) -> Known:
        """For `maps` of a raw frame that the host has too. Its light includes the bins that the model does not read."""
        read = self.windows.corrector.read(self._frame, self._cube(counts))
        return Known(self._lasting_flags, read.variance, read.total, pick(self.calibration.irfs.choice, self._frame))

    def maps(self, results: Results, known: Known | None = None, *, trusted: bool = True) -> Maps:
        """One frame's maps. Unless it is `trusted` to agree with the calibration, no pixel has a value."""
        out, classes = self.columns(len(results)), pick(self.calibration.irfs.choice, self._frame)
        known = known or Known(self._lasting_flags, self._first_frame.variance, None, classes)
        self.finish(results, known._replace(flags=known.flags | np.uint8(Flag.UNCALIBRATED * (not trusted))), out)
        return with_fret(out.maps(self.shape, summary=self.summary, **self._extras), self.inputs.options.donor_ns)

    @functools.cached_property
    def _extras(self) -> dict[str, Any]:
        return extras(self.calibration)

    @functools.cached_property
    def _watch(self) -> drift.Watch:
        return drift.Watch(self.calibration, drift.in_tiles(self.calibration, self.calibration.cube))

    def frame_sums(self, columns: np.ndarray) -> Sums:
        """Of a frame whose words, after any pile-up table, have these sums."""
        linear = self.inputs.as_fitted(columns) * (self.calibration.noise.scale / self._words_a_count)
        return drift.frame_sums(self.calibration, linear)

    @blas_on_one_thread()
    def follow(self, counts: np.ndarray) -> "Plan":
        """This plan if its calibration holds all over the frame `counts`; else one calibrated on that frame."""
        seen = drift.in_tiles(self.calibration, self._cube(counts))
        return self if self._watch.agrees(seen) else self.renewed(counts, self._watch.flat(seen))

    @blas_on_one_thread()
    def renewed(self, counts: np.ndarray, flat: Flat | None) -> "Plan":
        """For the same model, calibrated on a later frame that is expected to have this `flat` light."""
        given, cube = self.inputs.given, self._cube(counts)
        given = dataclasses.replace(given, cube=dataclasses.replace(given.cube, counts=cube.counts), flat=flat)
        given = dataclasses.replace(given, lifetimes=self.calibration.common)  # so that all frames share them
        return _planned(dataclasses.replace(self.inputs, given=given, model=self.route.model), self.raw, self.pools)

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """The settings, the calibration, the route and the notes, as JSON holds them."""
        placement = self.route.placement
        how = {
            "model": self.model.name,
            "time_scale": placement.time_scale,
            "start_ns": placement.start_ns,
            "rebinned": placement.transfer is not None,
            "live_bins": list(placement.live),
            "background_share": self._share,
            "tau_range_ns": [tau * placement.time_scale for tau in self.model.ranges.tau_ns],
        }
        name = f"{self.route.origin} model {self.model.name}"
        record = summary(self.inputs, self.calibration, name, pooled=self.pooling is not None, is_list=self._is_list)
        return record | {"network": how}


@blas_on_one_thread()
def _planned(inputs: Inputs, raw: bool, pools: bool) -> Plan:
    found = calibrate(inputs.given)
    cube = found.cube
    if raw and (
        cube.blank is not None or cube.dead_time or (cube.binary_frames or 0) >= PILE_UP_ENTRIES or cube.dark.min() < 0
    ):
        raise InputError(
            "these frames need arithmetic that the board lacks: a background with a time course or below 0, or a "
            "correction of pile-up; record them and use flimfpga fit"
        )
    chosen = route.choose(inputs, found, needs_network=True, raw=raw)
    assert isinstance(chosen, route.Route)
    return Plan(inputs, found, chosen, raw, pools)


def make_plan(counts: Source, *, raw: bool = False, pooling: bool = True, **options: Any) -> Plan:
    """Calibrate on one frame (Y, X, bins), with the keywords of `fit` other than `engine`, `roi` and `phasors`.

    Args:
        raw: The engine is given the frame's own words, as a camera feeds them to a board.
        pooling: Whether the engine can pool.
    """
    if raw and (options.get("binning") or 1) > 1:
        raise InputError("a camera's gates go to the board as they are, so they cannot be binned")
    inputs = gather(counts, Options(**options))
    return _planned(inputs, raw, pooling and inputs.pools)
