"""Laying calibrated data on a model's windows, or finding why they do not lie within what it has learnt.

The data's own bins are summed into the nearest windows. Where those are not exactly the model's, a small matrix makes
up the difference: it takes the decay of every lifetime to the decay that the model's own instrument would record.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration.axis import Axis
from flimfpga.calibration.cube import evenly
from flimfpga.calibration.irfs import drawn, pulse_of
from flimfpga.calibration.model import resolved_ns
from flimfpga.calibration.result import Calibration
from flimfpga.common.small import geometric, median
from flimfpga.fixed.model import Model
from flimfpga.fixed.windows import NO_WINDOW, of_edges
from flimfpga.physics.forward import decay
from flimfpga.physics.instrument import Instrument, Range
from flimfpga.physics.irf import QUARTILES, add_pulse, quantiles
from flimfpga.physics.scenes import gate_spread_ns
from flimfpga.physics.simulator import FWHM_SIGMAS
from flimfpga.physics.timing import Timing

_PERIOD_TOLERANCE = 0.005  # What wraps round the period barely changes within this.
_MARGIN = 0.3  # Training reaches a quarter beyond an instrument's ranges, and skew adds a little.
_WIDEST_GAP = 0.1  # Of the model's bins. A shorter run that was left out is filled in from the rest.
_WIDEST_BLUR = 4  # An IRF is widened by at most this factor, to be as wide as those that the model knows.
_LIFETIMES, _FINER = 14, 3  # The decays that are matched, and how much finer than the bins they are worked out.
_MATCHED_COUNTS = 1e5  # The matrix follows each decay as closely as this many counts would show.
# It may leave an error that 5,000 counts would show, and multiply the variance of the noise by so much.
_MOST_BIAS, _MOST_NOISE = 5000**-0.5, 3.0
_FEWEST_WINDOWS = 0.65  # Of the model's. With fewer of their own, the data hold less than the model believes.
_OUTLYING_IRFS = 0.04  # of the pixels, which are flagged instead


@dataclass(frozen=True, kw_only=True, eq=False)
class Placement:
    """Time has no scale of its own, so a model serves any period once every time is divided by `time_scale`.

    Attributes:
        start_ns: Where the model's first bin begins on the data's axis.
        table: The model's window for each of the data's bins, or `NO_WINDOW`.
        transfer: (windows, windows), which the table's sums are multiplied by, on the right; None if they need none.
        live: The model's bins that the data cover.
        irfs: (classes, the model's bins), and whether each is `astray`, beyond the positions that the model knows.
    """

    time_scale: float
    start_ns: float
    table: np.ndarray
    transfer: np.ndarray | None = None
    live: tuple[int, int]
    irfs: np.ndarray
    astray: np.ndarray


def _centre_limits(instrument: Instrument) -> Range:
    """In bins, where the middle of an IRF may lie."""
    early, late = instrument.irf_centre_ns
    margin = _MARGIN * (late - early) + 0.1 * instrument.irf_fwhm_ns[1]
    return (early - margin) / instrument.bin_ns, (late + margin) / instrument.bin_ns


@functools.lru_cache(maxsize=16)
def _width_limits(instrument: Instrument) -> Range:
    """In bins, the interquartile range of the narrowest and of the widest IRF."""
    (narrow_ns, wide_ns), play_ns, unit = instrument.irf_fwhm_ns, gate_spread_ns(instrument), instrument.bin_ns
    curves = np.zeros((2, instrument.bins))
    for curve, fwhm_ns, sign in zip(curves, (narrow_ns * (1 - _MARGIN), wide_ns * 1.6), (-1, 1), strict=True):
        gate = max((instrument.gate_ns + sign * play_ns) / unit, 1.0)
        add_pulse(1.0, instrument.bins / 2, fwhm_ns / FWHM_SIGMAS / unit, 0.0, gate, math.inf, curve)
    narrowest, widest = np.ptp(quantiles(curves, (0.25, 0.75)), axis=0)
    return 0.9 * narrowest, widest


def time_scales(timing: Timing, instrument: Instrument, *, raw: bool) -> Iterator[float]:
    """The scale that matches the periods; then, for decays that end well within a long period, smaller ones."""
    by_bins = timing.bin_ns / instrument.bin_ns
    if math.isinf(timing.period_ns):  # Nothing wraps round, so any period will do in which the decay ends.
        scale = by_bins if timing.bins == instrument.bins else max(timing.window_ns / instrument.period_ns, 1.0)
    else:
        scale = timing.period_ns / instrument.period_ns
        scale = by_bins if abs(by_bins / scale - 1) < _PERIOD_TOLERANCE else scale
    for halvings in range(1 if raw or instrument.gate_ns > instrument.window_ns / 5 else 4):
        yield scale / 2**halvings


def _sampled(found: Calibration, curves: np.ndarray, bins: int, unit_ns: float, start_ns: float) -> np.ndarray:
    """IRFs on other bins. A grid that is not a whole period has no light beyond its ends."""
    grid, delays = found.irfs.grid, start_ns + np.arange(bins) * unit_ns
    axis, at = (
        Axis(Timing(bins, unit_ns, grid.period_ns, delays_ns=tuple(delays)), grid, np.arange(bins)),
        grid.position(delays),
    )
    known = math.isclose(grid.period, grid.points) or (at > 0) & (at < grid.points - 2)
    return axis.responses(curves, [0])[:, 0] * known


def _widened(found: Calibration, sigma_ns: float) -> np.ndarray:
    grid = found.irfs.grid
    spectrum = np.fft.rfft(drawn(grid, grid.start_ns, pulse_of(sigma_ns, 0.0, 1e-3 * sigma_ns)))
    return np.fft.irfft(np.fft.rfft(found.irfs.curves) * abs(spectrum / spectrum[0]), grid.points)


def start_for(timing: Timing, centres_ns: np.ndarray, instrument: Instrument, scale: float) -> float:
    """Where the model's first bin should begin, for IRFs with these centres to lie where it has met them."""
    (early_ns, late_ns), unit_ns = (scale * x for x in instrument.irf_centre_ns), instrument.bin_ns * scale
    first_ns, last_ns = centres_ns.min(), centres_ns.max()
    if early_ns - unit_ns <= first_ns and last_ns <= late_ns + unit_ns:
        return 0.0
    step_ns = timing.bin_ns if timing.bin_ns < unit_ns * (1 + _PERIOD_TOLERANCE) else unit_ns
    return round((first_ns + last_ns - early_ns - late_ns) / 2 / step_ns) * step_ns


def table_for(
    timing: Timing, live: np.ndarray, model: Model, scale: float, start_ns: float
) -> tuple[np.ndarray, tuple[int, int]]:
    """The window of each of the data's `live` bins, and the model's bins that those cover."""
    bins, unit_ns = model.instrument.bins, model.instrument.bin_ns * scale
    at = (timing.times_ns - start_ns) % min(timing.period_ns, 1e12) / unit_ns
    inside = np.flatnonzero(live & (at < bins))
    inside, half = inside[np.argsort(at[inside])], timing.bin_ns / unit_ns / 2
    runs = np.split(inside, np.flatnonzero(np.diff(at[inside]) > max(_WIDEST_GAP * bins, 2.01 * half)) + 1)
    used = max(runs, key=lambda run: np.ptp(at[run]) if len(run) else 0)
    table = np.full(timing.bins, NO_WINDOW, np.int16)
    if not len(used):
        return table, (0, 0)
    table[used] = of_edges(model.edges, bins)[at[used].astype(int)]
    first = min(max(round(at[used[0]] - half), 0), int(at[used[0]]))
    return table, (first, max(min(round(at[used[-1]] + half), bins), int(at[used[-1]]) + 1))


def _decays(
    found: Calibration, model: Model, placed: Placement, curves: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each lifetime with some of the IRFs, and flat light: in the table's windows, and as the model expects them.

    `curves` are the IRFs that the model is told of, on the grid. The last result is each window's number of bins.
    """
    instrument, scale, timing = model.instrument, placed.time_scale, found.timing
    shortest = max(model.ranges.tau_ns[0] * scale, resolved_ns(found.axis, found.irfs.pulse)[0] / 1.5)
    taus_ns, unit_ns = (
        geometric(shortest, 1.5 * model.ranges.tau_ns[1] * scale, _LIFETIMES),
        instrument.bin_ns * scale,
    )
    some = found.irfs.spanning(7, ~placed.astray)
    axis = dataclasses.replace(found.axis, table=placed.table)
    own = np.zeros((len(some) * _LIFETIMES + 1, model.windows))
    own[:, : axis.windows] = np.vstack([*axis.responses(found.irfs.curves[some], taus_ns), axis.exposure / timing.bins])

    fine = _FINER * _sampled(found, curves[some], _FINER * instrument.bins, unit_ns / _FINER, placed.start_ns)
    period_ns, middles = instrument.period_ns * scale, slice(_FINER // 2, None, _FINER)
    wanted = [decay(taus_ns, irf=curve, bin_ns=unit_ns / _FINER, period_ns=period_ns)[:, middles] for curve in fine]
    flat = np.full(instrument.bins, unit_ns / timing.bin_ns / timing.bins)
    onto = of_edges(model.edges, instrument.bins, placed.live)[:, None] == np.arange(model.windows)
    periods = max(round(axis.exposure.sum() * timing.bin_ns / (np.ptp(placed.live) * unit_ns)), 1)
    return own, periods * np.vstack([*wanted, flat]) @ onto, axis.bins


def _transfer(own: np.ndarray, wanted: np.ndarray, model: Model, *, raw: bool) -> np.ndarray | str | None:
    """The matrix, by ridge regression from the identity; None if that will do; or why there is no good one.

    With `raw` it keeps each pixel's total, since a board applies it to shares of that.
    """
    count, light = model.windows, np.maximum(own.sum(1, keepdims=True), 1e-9)
    own, wanted = own / light, wanted / (wanted.sum(1, keepdims=True) if raw else light)
    own_noise, noise = (np.maximum(x.mean(0), 1e-9) for x in (own, wanted))

    def bias(matrix: np.ndarray) -> float:
        return float(np.sqrt((((own @ matrix - wanted) ** 2) / (abs(wanted) + noise / 10)).sum(1).mean()))

    if bias(np.eye(count)) < _MOST_BIAS / 5:
        return None
    weighted = own / own_noise * (_MATCHED_COUNTS / len(own) * _LIFETIMES)
    matrix = np.eye(count) + weighted.T @ np.linalg.solve(weighted @ own.T + np.eye(len(own)), wanted - own)
    # A model of version 1 reads single bins, whose own noise it averages.
    gain = np.linalg.norm(np.sqrt(own_noise)[:, None] * matrix / np.sqrt(noise), 2) ** 2 if model.version > 1 else 1
    return matrix if bias(matrix) <= _MOST_BIAS and gain <= _MOST_NOISE else "the data's bins are too unlike its own"


def _objection(placed: Placement, area: np.ndarray, pixels: np.ndarray, instrument: Instrument) -> str | None:
    """Why the IRFs, of which `pixels` are a fair sample, or the live bins are unlike what the model was trained on."""
    unit_ns, curves = instrument.bin_ns * placed.time_scale, placed.irfs[pixels]
    if median(curves.sum(1) / area[pixels]) < 0.9:
        return "the IRF does not lie within its window"
    onset, low, middle, high = quantiles(curves, (0.02, 0.25, 0.5, 0.75))
    for name, values, (least, most) in (
        ("interquartile width", high - low, _width_limits(instrument)),
        ("position", middle, _centre_limits(instrument)),
    ):
        few, ordered = int(len(values) * _OUTLYING_IRFS), np.sort(values)
        if not least <= ordered[few] <= ordered[-1 - few] <= most:
            value = ordered[few] if ordered[few] < least else ordered[-1 - few]
            return (
                f"the IRF's {name} is {value * unit_ns:.3g} ns, outside {least * unit_ns:.3g} to {most * unit_ns:.3g}"
            )
    first, last = placed.live
    if first > median(onset) + 1 or last < max(instrument.bins / 2, high.max() + (high - low).max() / 2):
        return f"the data cover only {first * unit_ns:.3g} to {last * unit_ns:.3g} ns of its window"
    return None


def _laid(found: Calibration, model: Model, curves: np.ndarray, scale: float, start_ns: float) -> Placement:
    instrument, (table, live) = model.instrument, table_for(found.timing, found.axis.live, model, scale, start_ns)
    irfs, (earliest, latest) = (
        _sampled(found, curves, instrument.bins, instrument.bin_ns * scale, start_ns),
        _centre_limits(instrument),
    )
    middle = quantiles(irfs, (0.5,))[0]
    astray = (middle < earliest - 1) | (middle > latest + 1) | (irfs.sum(1) < curves.sum(1) / 2)
    return Placement(time_scale=scale, start_ns=start_ns, table=table, live=live, irfs=irfs, astray=astray)


def place(found: Calibration, model: Model, scale: float, *, raw: bool = False) -> Placement | str:
    """The data on a model's windows, changed as little as possible; or why they cannot go there."""
    instrument, curves = model.instrument, found.irfs.curves
    pixels, area = (
        found.irfs.classes(found.sample.index[evenly(len(found.sample), 100 if len(curves) > 1 else 1)]),
        curves.sum(1),
    )
    start_ns, unit_ns = (
        start_for(found.timing, found.irfs.centres_ns[pixels], instrument, scale),
        instrument.bin_ns * scale,
    )
    placed = _laid(found, model, curves, scale, start_ns)
    width, least = np.ptp(quantiles(placed.irfs[pixels], (0.25, 0.75)), axis=0).min(), _width_limits(instrument)[0]
    if least / _WIDEST_BLUR < width < least and not instrument.gate_ns:
        curves = _widened(found, math.sqrt(2 * least**2 - width**2) * unit_ns / QUARTILES)
        placed = _laid(found, model, curves, scale, start_ns)
    if objection := _objection(placed, area, pixels, instrument):
        return objection
    own, wanted, bins = _decays(found, model, placed, curves)
    if np.count_nonzero(bins) < _FEWEST_WINDOWS * min(int(np.count_nonzero(wanted[-1])), 16):
        return f"the data fill only {np.count_nonzero(bins)} of its {model.windows} windows"
    transfer = _transfer(own, wanted, model, raw=raw)
    return transfer if isinstance(transfer, str) else dataclasses.replace(placed, transfer=transfer)
