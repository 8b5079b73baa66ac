"""Filling the maps part by part, by a network on any engine or by maximum likelihood, in bounded memory."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from flimfpga.calibration.calibrate import first_look, refine
from flimfpga.calibration.corrections import Corrected
from flimfpga.calibration.cube import Cube
from flimfpga.calibration.model import ModelError, resolved_ns
from flimfpga.calibration.planes import transposed
from flimfpga.calibration.refusals import DECAY_EVIDENCE
from flimfpga.calibration.result import Calibration
from flimfpga.common.progress import Progress, counted
from flimfpga.common.threads import beside, cores, in_parallel
from flimfpga.fitting import pixel_mle
from flimfpga.fitting.encoding import ReadAhead, with_the_rest
from flimfpga.fitting.fractions import Estimates, Unmixer, dark_ratio, fraction_names
from flimfpga.fitting.gathering import Gatherer
from flimfpga.fitting.inputs import Inputs
from flimfpga.fitting.neighbours import parts, tags_by_frame
from flimfpga.fitting.overview import Overview
from flimfpga.fitting.plan import Plan
from flimfpga.fitting.record import Columns, Row, first_reason
from flimfpga.fitting.route import likely_windows
from flimfpga.fixed.pixels import Flag
from flimfpga.fixed.reference import Engine

# The fields, and the neighbours that it takes in, leave a pixel's timing less sure than a sum's.
_PIXEL_ERROR = ModelError(height=0.005, bends=0.03)
_TRIED, _TRUSTED = (1 / 3, 4.0), (0.45, 2.0)  # Times the limits of the lifetimes that the instrument resolves.
_READ_AHEAD = range(1 << 22, (1 << 26) + 1)  # Values. Fewer are not worth a thread, nor more the risk of a wrong guess.
_FITTED_PIXELS = 2048  # at a time


def _each(some: Sequence[slice], progress: Progress | None) -> Iterator[slice]:
    if len(some) == 1 and progress is None:
        yield from some
        return
    with counted(len(some), progress) as step:
        for part in some:
            yield part
            step()


def calibrate_and_read(inputs: Inputs) -> tuple[Calibration, ReadAhead | None]:
    """While one core calibrates, another sums an image's windows, if they can be guessed."""
    look = first_look(inputs.given)
    cube, part = look.survey.cube, parts(look.survey.cube, whole_frames=inputs.options.binning != 1)[0]
    worthwhile = cube.quick and cores() > 1 and part.stop * cube.bins in _READ_AHEAD
    if not worthwhile or inputs.options.method == "mle" or inputs.given.lifetimes:
        return refine(look), None
    if (windows := likely_windows(inputs, look.whole)) is None:
        return refine(look), None
    table = with_the_rest(*windows, look.whole.live)
    sums, found = beside(lambda: cube.sums(part, table), lambda: refine(look))
    return found, ReadAhead(part, table, sums)


def by_network(
    plan: Plan, engine: Engine, ahead: ReadAhead | None, overview: Overview, progress: Progress | None
) -> Columns:
    """The `overview` is completed beside the last part's kernels."""
    cube, whole = plan.calibration.cube, plan.inputs.options.binning != 1
    out = plan.columns(cube.pixels)
    for part in _each(parts(cube, whole_frames=whole, single_frames=tags_by_frame(plan.calibration.irfs)), progress):
        pixels, known = plan.prepare(part, ahead=ahead)
        run = functools.partial(engine, plan.model, plan.front_end, pixels)
        if part.stop < cube.pixels:
            plan.finish(run(), known, out[part])
        else:
            results, _ = beside(run, lambda: (plan.summary, overview.extras, overview.phasors))
            beside(functools.partial(plan.finish, results, known, out[part]), lambda: overview.sum_regions(out.flags))
    return out


def _fractions_by_likelihood(gatherer: Gatherer, unmixer: Unmixer, progress: Progress | None) -> Columns:
    found = gatherer.calibration
    out = Columns.empty(found.cube.pixels, fraction_names(found.common))
    for part in _each(gatherer.parts(), progress):
        (read, blur), classes, some = gatherer.read(part), found.irfs.classes(part), out[part]
        total = np.maximum(read.windows.sum(1), 1e-9)
        ratio = dark_ratio(read.variance, total)
        shares, flat = unmixer.by_likelihood(read.windows / total[:, None], ratio, classes)
        dim = total / (1 + ratio) < max(gatherer.inputs.options.min_counts, 1)
        some.flags[:] = first_reason(read.flags | dim * np.uint8(Flag.TOO_DIM) | flat * np.uint8(Flag.NO_DECAY))
        blur = np.zeros(1, np.float32) if blur is None else blur
        unmixer.fill(Estimates(shares, total, ratio, blur, classes), some.flags, some.by_name)
        some.values[Row.INTENSITY] = read.total * np.float32(found.noise.scale)
    return out


def by_likelihood(gatherer: Gatherer, progress: Progress | None = None) -> Columns:
    inputs, found = gatherer.inputs, gatherer.calibration
    if found.common:
        return _fractions_by_likelihood(gatherer, Unmixer(gatherer.corrector, found.common), progress)
    out = Columns.empty(found.cube.pixels)
    axis, limits_ns, (taus_ns, shares) = (
        gatherer.corrector.axis,
        np.array(resolved_ns(found.axis, found.irfs.pulse)),
        found.components,
    )
    ends, usual = np.log(limits_ns * _TRIED), np.maximum(gatherer.corrector.decay, 0.05 * axis.sampling.flat)
    decays = pixel_mle.Decays(
        table=axis.responses(found.irfs.curves, np.exp(np.linspace(ends[0], ends[1], pixel_mle.TABLE_ROWS))),
        log_ends=ends,
        log_limits=np.log(limits_ns),
        flat=axis.sampling.flat,
        flat_share=gatherer.corrector.flat_share,
        floor=axis.bins / axis.bins.sum(),
        error=ModelError(*np.maximum(found.fits.sums.error, _PIXEL_ERROR)).variance(usual, axis) / usual**2,
        logs=np.clip(np.log(taus_ns), *ends),
        shares=shares,
        components=inputs.options.components,
    )

    def fit_some(read: Corrected, blur: np.ndarray | None, classes: np.ndarray, columns: Columns, some: slice) -> None:
        windows, variance, values = (
            transposed(np.ascontiguousarray(read.windows[some].T)),
            read.variance[some],
            columns.values[:, some],
        )
        total = windows @ np.ones(windows.shape[1], np.float32)
        photons = np.maximum(total, 0) ** 2 / np.maximum(total + variance, 1e-9)
        dim = photons * (1 - decays.flat_share) < max(inputs.options.min_counts, 1)
        flags = read.flags[some] | dim * np.uint8(Flag.TOO_DIM)
        fitted = np.full((len(flags), pixel_mle.OUTPUTS), np.nan, np.float32)
        pixel_mle.fit_pixels(decays, np.flatnonzero(flags == 0), windows, variance, classes[some], fitted)
        amp_ns, int_ns, evidence = (fitted[:, at] for at in (pixel_mle.AMP, pixel_mle.INT, pixel_mle.EVIDENCE))
        inside = (amp_ns > limits_ns[0] * _TRUSTED[0]) & (int_ns < limits_ns[1] * _TRUSTED[1])
        flags |= ~(evidence > DECAY_EVIDENCE / 2) * np.uint8(Flag.NO_DECAY) | ~inside * np.uint8(Flag.OUT_OF_RANGE)
        values[: Row.PHOTONS] = np.where(flags, np.nan, fitted.T[: pixel_mle.EVIDENCE])
        if blur is not None:
            for sigma, tau in (Row.TAU_AMP_SIGMA, Row.TAU_AMP), (Row.TAU1_SIGMA, Row.TAU1), (Row.TAU2_SIGMA, Row.TAU2):
                values[sigma] = np.sqrt(values[sigma] ** 2 + (values[tau] * blur[some]) ** 2)
        values[Row.PHOTONS], values[Row.INTENSITY] = photons, read.total[some] * np.float32(found.noise.scale)
        columns.flags[some] = first_reason(flags)

    for part in _each(gatherer.parts(), progress):
        work = functools.partial(fit_some, *gatherer.read(part), found.irfs.classes(part), out[part])
        in_parallel(work, part.stop - part.start, _FITTED_PIXELS)
    return out


def without_values(cube: Cube, live: np.ndarray, flag: Flag, min_total: float, more: tuple[str, ...]) -> Columns:
    """For data that hold no decay at all. A pixel gets `flag` unless it has a reason of its own."""
    out = Columns.empty(cube.pixels, more)
    (_, total), flags = cube.read(slice(0, cube.pixels), live.astype(np.int16) - 1)
    out.values[:] = np.nan
    out.values[Row.INTENSITY], out.values[Row.PHOTONS] = total, 0
    out.flags[:] = np.where(flags, flags, np.where(total < min_total, Flag.TOO_DIM.value, flag.value))
    return out
