"""Opening a fit's inputs, and settling what is known of them: by an option, else the file, else the instrument."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from flimfpga.analysis.files.measurement import Measurement
from flimfpga.calibration.cube import Cube, evenly, take
from flimfpga.calibration.given import AXES_HINT, FEWEST_BINS, Given, MeasuredIrf
from flimfpga.common.errors import InputError
from flimfpga.fitting.options import KINDS, Options, Source, as_numbers, common_lifetimes, number_list
from flimfpga.fixed.model import Model
from flimfpga.fixed.model_file import load_model
from flimfpga.physics.dead_time import DeadTime
from flimfpga.physics.instrument import MAX_BINS, Detector, Instrument
from flimfpga.physics.timing import Timing

_BUSY = 0.02  # Photons a laser pulse, from which pile-up moves a lifetime by 1 %.
_NEGLIGIBLE_RATE = 2e-3  # The same, for 0.1 %.


@dataclass(frozen=True, kw_only=True, eq=False)
class Inputs:
    """What is known before any calibration.

    Attributes:
        model: A model that was asked for, or the kind of network to choose.
        shape: Of the maps.
    """

    options: Options
    given: Given
    instrument: Instrument | None
    model: Model | str
    shape: tuple[int, ...]
    notes: tuple[str, ...]

    @property
    def pools(self) -> bool:
        """A list of decays is no image, so its rows are no neighbours."""
        return self.options.binning is None and len(self.shape) > 1

    def as_fitted(self, counts: np.ndarray) -> np.ndarray:
        """Counts from the same instrument, with time running forwards."""
        return counts[..., ::-1] if self.options.reverse_gates else counts


def _measurement(source: Source, role: str, data: Measurement | None = None) -> Measurement:
    if isinstance(source, str | Path):
        from flimfpga.analysis.files import readers

        source = readers.read_irf(source, data) if data else readers.read(source)
    if not isinstance(source, Measurement):
        source = Measurement(counts=as_numbers(source, role), source=role)
    counts = as_numbers(source.counts, source.source)
    if not counts.size or not counts.ndim:
        raise InputError(f"{source.source} has the shape {counts.shape}; expected (bins,) or (..., Y, X, bins)")
    return source


def _first(*choices: Any) -> Any:
    return next((choice for choice in choices if choice is not None), None)


def _gates(options: Options, data: Measurement) -> dict[str, Any]:
    """The `delays_ns` and `exposures` of a timing, in the order in which the data are stored."""
    found = {}
    for name in "delays_ns", "exposures":
        if (given := _first(getattr(options, name), getattr(data, name))) is not None:
            values = found[name] = number_list(name, given)
            if values.shape != (data.bins,):
                raise InputError(
                    f"--{name.replace('_', '-')} has {values.size} values, but {data.source} has {data.bins} gates"
                )
    if "exposures" in found and found["exposures"].min() <= 0:
        raise InputError("--exposures must all be above 0")
    if options.reverse_gates and "exposures" in found:
        found["exposures"] = found["exposures"][::-1]
    if "delays_ns" in found:
        delays = found["delays_ns"][::-1] if options.reverse_gates else found["delays_ns"]
        steps = np.diff(delays)
        if not ((steps > 0).all() or (options.reverse_gates and (steps < 0).all())):
            raise InputError("--delays-ns must rise from gate to gate; if they fall, give --reverse-gates too")
        found["delays_ns"] = abs(delays - delays[0])
    return {name: tuple(values.tolist()) for name, values in found.items()}


def _timing(options: Options, data: Measurement, irf: Measurement | None, instrument: Instrument | None) -> Timing:
    bins, name = data.bins, data.source
    bin_ns = options.bin_ps / 1000 if options.bin_ps else data.bin_ns
    if not FEWEST_BINS <= bins <= MAX_BINS:
        raise InputError(f"{name}: {bins} time bins, outside {FEWEST_BINS} to {MAX_BINS}; {AXES_HINT}")
    gates = _gates(options, data)
    if options.bin_ps and options.delays_ns is None:
        gates.pop("delays_ns", None)
    bin_ns = float(np.diff(gates["delays_ns"]).min()) if "delays_ns" in gates else bin_ns
    if bin_ns is None and instrument and instrument.bins != bins:
        remedy = AXES_HINT if instrument.bins in data.counts.shape else "give their bin width with --bin-ps"
        raise InputError(
            f"{name}: shape {data.counts.shape}, but {instrument.name} has {instrument.bins} bins; {remedy}"
        )
    bin_ns = _first(bin_ns, instrument and instrument.bin_ns, irf.bin_ns if irf and irf.bins == bins else None)
    if bin_ns is None:
        raise InputError(f"the bin width of {name} is not known; give --bin-ps (and --period-ns), or --instrument")
    stated = options.period_ns, data.period_ns, instrument and instrument.period_ns, irf and irf.period_ns
    period_ns = _first(*stated, math.inf)
    gate_ns = _first(options.gate_ns, data.gate_ns, instrument and instrument.gate_ns, 0.0)
    if period_ns < FEWEST_BINS * bin_ns or gate_ns >= period_ns:
        widest = f"bins of {1000 * bin_ns:g} ps" if gate_ns < period_ns else f"a gate of {gate_ns:g} ns"
        raise InputError(f"a period of {period_ns:g} ns is too short for {widest}; check the options' units")
    return Timing(bins, float(bin_ns), float(period_ns), float(gate_ns), **gates)


def _wanted(options: Options, timing: Timing) -> np.ndarray:
    wanted = np.ones(timing.bins, bool)
    if options.skip_ns is not None:
        spans = number_list("skip_ns", options.skip_ns)
        if spans.shape[-1] != 2 or spans.ndim > 2 or (np.diff(spans) <= 0).any():
            raise InputError(f"--skip-ns is {options.skip_ns!r}; give two times, the earlier first")
        for start_ns, stop_ns in spans.reshape(-1, 2):
            skipped = (timing.times_ns >= start_ns) & (timing.times_ns <= stop_ns)
            if not skipped.any():
                raise InputError(
                    f"--skip-ns {start_ns:g} {stop_ns:g} holds no bin; the data cover 0 to {timing.window_ns:.4g} ns"
                )
            wanted &= ~skipped
    if wanted.sum() < FEWEST_BINS:
        raise InputError(f"--skip-ns leaves {wanted.sum()} time bins; a decay needs {FEWEST_BINS}")
    return wanted


def _background(options: Options, data: Measurement, cube: Cube) -> dict[str, Any]:
    """The `dark` or the `blank` of a cube."""
    given = options.background
    if isinstance(given, str | Path):
        from flimfpga.analysis.files.readers import read_background

        given = read_background(given, data)
    levels = as_numbers(given.counts if isinstance(given, Measurement) else given, "the background")
    shape, pixels = data.counts.shape, data.counts.shape[:-1]
    if levels.size == 1 or (levels.shape in (pixels, pixels[-2:]) and levels.shape != shape[-1:]):
        dark = cube.linear(levels.reshape(-1))
    elif levels.shape in (shape, shape[-3:], shape[-1:]):
        levels = levels[..., ::-1] if options.reverse_gates else levels
        scan = levels.reshape(-1, shape[-1]) if levels.ndim == 1 else levels
        rows = cube.linear(take(scan, evenly(math.prod(scan.shape[:-1]), 4096)))
        course = rows.mean(0, dtype=float)
        used = course != 0 if course.any() else np.ones(len(course), bool)
        scatter = np.mean(np.diff(course[used], prepend=course[used][0]) ** 2) / 2
        if not course[used].var() <= 2 * scatter + (1e-3 * course.mean()) ** 2:
            return {"blank": np.broadcast_to(levels, cube.counts.shape)}
        # A scan without a time course says the same in every bin, and their mean has far less noise.
        flat = Cube(counts=scan[None], binary_frames=cube.binary_frames)
        dark = flat.read(slice(0, flat.pixels), used.astype(np.int16) - 1).total / np.float32(used.sum())
    else:
        raise InputError(f"the background has the shape {levels.shape}; give a number, {pixels[-2:]} or {shape}")
    if not np.isfinite(dark).all():
        raise InputError("the background holds NaN or infinity; replace those with a level")
    return {"dark": dark[:1] if (dark == dark[0]).all() else dark}


def _dead_time(options: Options, data: Measurement, cube: Cube, timing: Timing, notes: list[str]) -> DeadTime | None:
    """Where the pile-up of a TCSPC channel is known, and large enough to matter."""
    dead_ns, dwell_s = (
        _first(options.dead_time_ns, data.dead_time_ns),
        _first(options.dwell_us and options.dwell_us / 1e6, data.dwell_s),
    )
    if options.dead_time_ns and not (dwell_s and math.isfinite(timing.period_ns)):
        raise InputError("--dead-time-ns needs the laser period, and how long each pixel was lit; give --dwell-us")
    if not dwell_s or dead_ns == 0 or math.isinf(timing.period_ns):
        return None
    totals = np.nan_to_num(take(cube.counts, evenly(cube.pixels, 4096)), posinf=0, neginf=0).sum(1, dtype=float)
    rate = float(np.quantile(totals, 0.999)) * timing.period_ns * 1e-9 / dwell_s
    if dead_ns is None:
        if rate > _BUSY:
            notes.append(
                f"The brightest pixels count a photon in {rate:.0%} of the laser's pulses, so pile-up may shorten "
                "their lifetimes by up to half as much. Give --dead-time-ns to correct it."
            )
        return None
    if rate < _NEGLIGIBLE_RATE:
        return None
    notes.append(f"Pile-up was corrected for a dead time of {dead_ns:g} ns, at up to {rate:.1%} of the laser's rate.")
    return DeadTime(timing, dead_ns, dwell_s)


def _measured_irf(options: Options, data: Measurement, irf: Measurement, timing: Timing, gated: bool) -> MeasuredIrf:
    counts, name, pixels = as_numbers(irf.counts, irf.source), irf.source, data.counts.shape[:-1]
    bin_ns = options.irf_bin_ps and options.irf_bin_ps / 1000
    # If --bin-ps corrects the data's file, it corrects the IRF from the same software too.
    unit = timing.bin_ns / data.bin_ns if data.bin_ns else 1
    bin_ns = bin_ns or (irf.bin_ns and irf.bin_ns * unit)
    if not bin_ns and irf.bins != timing.bins:
        remedy = AXES_HINT if timing.bins in counts.shape else "give its bin width with --irf-bin-ps"
        raise InputError(f"{name} has {irf.bins} bins but the data have {timing.bins}; {remedy}")
    if counts.size > irf.bins and counts.shape[:-1] not in (pixels, pixels[-2:]):
        expected = f"({irf.bins},) or {(*pixels[-2:], irf.bins)}" if pixels else f"({irf.bins},)"
        raise InputError(f"{name} has the shape {counts.shape}; these data need an IRF of {expected}")
    if irf.bins < FEWEST_BINS:
        raise InputError(f"{name} has {irf.bins} time bins; an IRF needs {FEWEST_BINS}")
    own, start_ns = timing, 0.0
    if bin_ns:
        gates = _gates(dataclasses.replace(options, delays_ns=None, exposures=None), irf)
        own = Timing(irf.bins, bin_ns, timing.period_ns, timing.gate_ns, **gates)
    if irf.start_ns is not None and data.start_ns is not None and irf.format == data.format:
        start_ns = (irf.start_ns - data.start_ns) * unit
    if options.reverse_gates:
        counts, start_ns = (
            counts[..., ::-1],
            timing.window_ns - own.window_ns - start_ns - (timing.bin_ns - own.bin_ns) * gated,
        )
    # A gate's time is its delay, whatever the step, but a bin's is its middle.
    start_ns += (timing.bin_ns - own.bin_ns) / 2 * gated
    cube = Cube(counts=counts[(None,) * 2], binary_frames=irf.binary_frames)
    return MeasuredIrf(source=name, cube=cube, timing=own, start_ns=start_ns, dye_ns=options.reference_ns)


def gather(decays: Source, options: Options) -> Inputs:
    """Open, check and combine everything that was given."""
    data = _measurement(decays, "the data")
    irf = None if options.irf is None else _measurement(options.irf, "the IRF", data)
    kind = str(options.model).lower() if isinstance(options.model, str) else None
    model = kind if kind and kind in KINDS else load_model(options.model)
    instrument = None if options.instrument is None else Instrument.load(options.instrument)
    if instrument is None and isinstance(model, Model) and not (options.bin_ps or data.bin_ns):
        instrument = model.instrument
    timing, notes = _timing(options, data, irf, instrument), [*data.notes, *(irf.notes if irf else ())]
    if (
        instrument
        and max(abs(timing.bin_ns / instrument.bin_ns - 1), abs(timing.period_ns / instrument.period_ns - 1)) > 0.01
    ):
        notes.append(
            f"The timing used is {1000 * timing.bin_ns:.4g} ps a bin and a period of {timing.period_ns:.4g} ns, "
            f"not that of {instrument.name}: the file and the options come before the instrument."
        )

    detector = _first(
        options.detector and Detector(options.detector), data.detector, instrument and instrument.detector
    )
    usual_frames = instrument.binary_frames if instrument and instrument.detector is detector is Detector.SPAD else None
    frames = _first(options.binary_frames, data.binary_frames, usual_frames) or None
    counts = as_numbers(data.counts, data.source)
    # A lone decay is often recorded until one bin is full, and that bin is still right.
    full = np.iinfo(counts.dtype).max if counts.dtype.kind in "iu" and counts.ndim > 1 else math.inf
    cube = Cube(
        counts=(counts[..., ::-1] if options.reverse_gates else counts)[(None,) * max(3 - counts.ndim, 0)],
        binary_frames=frames and int(frames),
        clip_level=min(_first(options.clip_level, data.clip_level if counts.ndim > 1 else None, full), frames or full),
    )
    given = Given(
        source=data.source,
        cube=cube,
        timing=timing,
        wanted=_wanted(options, timing),
        detector=Detector.SPAD if frames else detector,
        noise_scale=instrument.noise_scale if instrument and instrument.detector is Detector.ICCD else None,
        background_given=options.background is not None,
        clip_level_given=options.clip_level is not None,
        lifetimes=common_lifetimes(options.lifetimes_ns),
    )
    if options.background is not None:
        cube = dataclasses.replace(cube, **_background(options, data, cube))
    if not given.gated:
        cube = dataclasses.replace(cube, dead_time=_dead_time(options, data, cube, timing, notes))
    measured = _measured_irf(options, data, irf, timing, given.gated) if irf else None
    given = dataclasses.replace(given, cube=cube, irf=measured)
    return Inputs(
        options=options, given=given, instrument=instrument, model=model, shape=counts.shape[:-1], notes=tuple(notes)
    )
