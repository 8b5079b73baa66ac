"""A measured IRF, or a reference dye, as a pulse and a remainder.

The pulse carries the IRF between coarse samples and beyond the ends of its scan. The remainder keeps every tail and
echo that was measured.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration import detector
from flimfpga.calibration.axis import Axis
from flimfpga.calibration.baseline import clean
from flimfpga.calibration.given import AXES_HINT, MeasuredIrf
from flimfpga.calibration.grid import Grid
from flimfpga.calibration.irf_image import sort_into_classes
from flimfpga.calibration.irfs import MISSING, Irfs, drawn, pulse_of
from flimfpga.calibration.likelihood import DARK, GATE, LOG_SIGMA, SCATTER, SHIFT, TAIL
from flimfpga.calibration.model import Belief, Fits, Sums, fit
from flimfpga.common.errors import InputError
from flimfpga.common.small import medians
from flimfpga.physics.forward import sharpen
from flimfpga.physics.irf import QUARTILES, crossing_ns
from flimfpga.physics.timing import Timing

_PULSE_COUNTS = 1e5  # Curves are scaled to this, so that the priors matter only where the samples say nothing.
_DYE_TOLERANCE = 1.5  # A dye's lifetime may be off by this factor before it is taken for the wrong dye.


def first_guess(
    curve: np.ndarray, live: np.ndarray, timing: Timing, *, gated: bool, decays: bool
) -> tuple[float, np.ndarray]:
    """The centre and the shape of the pulse, read off the rise of a curve. It is an IRF unless it `decays`."""
    curve = curve / timing.exposure
    low, high = (crossing_ns(curve, live, timing, share) for share in (0.25, 0.75))
    rise_ns = (high - low) % timing.period_ns if high >= low or timing.period_ns < 2 * timing.window_ns else 0.0
    above = curve[live] - curve[live].min()
    top_ns = np.mean(above > above.max() / 2) * min(timing.window_ns, timing.period_ns)
    gate_ns = timing.gate_ns or (0.7 * top_ns if gated and decays else timing.bin_ns)
    if not (decays or timing.gate_ns) and (gated or top_ns > 5 * max(rise_ns, timing.bin_ns)):
        gate_ns = top_ns
    # A decay rises for as long as the gate is opening on it; an IRF, only while the pulse crosses the gate's edge.
    own_ns = math.sqrt(max(rise_ns**2 - (min(gate_ns, 1.9 * rise_ns) * decays) ** 2 / 4 - timing.bin_ns**2 / 4, 0))
    sigma_ns = min(max(own_ns / QUARTILES * (1 if decays else 1.4), timing.span_ns / 2000), timing.span_ns / 50)
    sigma_ns = max(sigma_ns, min(timing.bin_ns / 3, timing.span_ns / 200))
    centre_ns = low + max(gate_ns * (0.35 if decays else 0.5), sigma_ns * (0.7 if decays else 1.6))
    return centre_ns, pulse_of(sigma_ns, sigma_ns / 3, max(gate_ns, 1e-3 * sigma_ns))


def shape_belief(pulse: np.ndarray, grid: Grid, timing: Timing, *, free_gate: bool) -> Belief:
    """For a pulse that is only roughly known. Nothing else is free."""
    sigma_ns, gate_ns = math.exp(pulse[LOG_SIGMA]), pulse[GATE]
    gate_doubt = 0.0 if not free_gate else 0.05 if timing.gate_ns else 0.5
    return (
        Belief.about(pulse)
        .but(SHIFT, sigma=3 * sigma_ns + gate_ns / 3 + timing.bin_ns)
        .but(LOG_SIGMA, sigma=1.0, low=math.log(grid.step_ns / 2), high=math.log(timing.span_ns / 20))
        .but(TAIL, sigma=1.5 * sigma_ns, low=0.05 * sigma_ns, high=timing.span_ns / 25)
        .but(GATE, sigma=gate_doubt * gate_ns, low=gate_ns / 3, high=min(2 * gate_ns, 0.95 * timing.period_ns))
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Pulses:
    """The classes of a measured IRF, on its own time axis.

    Attributes:
        shapes: (classes, INSTRUMENT), with each pulse's centre as its shift.
        remainders: (classes, bins), on the scale of a pulse whose bins sum to 1.
        dye_ns: The lifetime that a reference dye shows by itself.
    """

    timing: Timing
    shapes: np.ndarray
    remainders: np.ndarray
    choice: np.ndarray
    dye_ns: float | None

    @functools.cached_property
    def typical(self) -> np.ndarray:
        return medians(self.shapes.T)

    def once_in(self, period_ns: float) -> "Pulses":
        """For a slower laser. What the scan lacked, where the pulse would have come again, is no part of the IRF."""
        within = abs(self.timing.times_ns - self.typical[SHIFT]) < self.timing.period_ns / 2
        return dataclasses.replace(
            self, timing=dataclasses.replace(self.timing, period_ns=period_ns), remainders=self.remainders * within
        )

    def on_grid(self, grid: Grid, start_ns: float, data: Timing, *, gated: bool) -> Irfs:
        """For `data` on whose time axis this one begins at `start_ns`."""
        timing, shapes, remainders = self.timing, self.shapes.copy(), self.remainders
        # A bin sums the light over its own width, so the data's bins take the place of the IRF's.
        counted = not gated and self.typical[GATE] < 1.01 * timing.bin_ns
        if counted:
            shapes[:, GATE] = data.bin_ns
        blur = round(max(data.bin_ns * counted, grid.step_ns) / timing.bin_ns)
        box = np.full(max(blur, 1), 1 / max(blur, 1))
        remainders = np.apply_along_axis(np.convolve, 1, remainders, box, "same") if blur > 1 else sharpen(remainders)
        times = timing.times_ns + start_ns - (blur > 1 and blur % 2 == 0) * timing.bin_ns / 2
        turns = np.zeros(1)
        if math.isfinite(grid.period_ns):
            first, last = (times[0] - grid.times_ns[-1]) / grid.period_ns, (times[-1] - grid.start_ns) / grid.period_ns
            turns = np.arange(math.floor(first), math.ceil(last) + 1) * grid.period_ns
        at = grid.times_ns + turns[:, None]
        seen = np.maximum(((at >= times[0]) & (at <= times[-1])).sum(0), 1) * timing.bin_ns / grid.step_ns
        centres = shapes[:, SHIFT] + start_ns
        curves = [
            drawn(grid, centre, shape) + np.interp(at, times, remainder, 0, 0).sum(0) / seen
            for centre, shape, remainder in zip(centres, shapes, remainders, strict=True)
        ]
        typical = medians(shapes.T)
        pulse = pulse_of(math.exp(typical[LOG_SIGMA]), typical[TAIL], typical[GATE])
        return Irfs(grid=grid, curves=np.array(curves), centres_ns=centres, pulse=pulse, choice=self.choice)


def _sums(curves: np.ndarray, live: np.ndarray, timing: Timing, *, gated: bool, dye: bool) -> tuple[Sums, Belief]:
    _, pulse = first_guess(curves[len(curves) // 2], live, timing, gated=gated, decays=dye)
    grid = Grid.for_pulse(timing, math.exp(pulse[LOG_SIGMA]) / 1.3)
    axis, count = Axis.even(timing, grid, live, timing.bins), len(curves)
    centres = np.array([first_guess(curve, live, timing, gated=gated, decays=dye)[0] for curve in curves])
    if math.isfinite(timing.period_ns):
        centres -= np.round((centres - centres[count // 2]) / timing.period_ns) * timing.period_ns
    sums = Sums(
        axis=axis,
        counts=curves[:, None, live],
        pixels=np.ones((count, 1)),
        # An IRF's foot is left to the remainder, so that it does not bend the pulse.
        variance=curves.max(1, keepdims=True) * (0.0 if dye else 0.1),
        light=np.full((count, 1), _PULSE_COUNTS),
        irfs=np.array([drawn(grid, centre, pulse) for centre in centres])[:, None],
        centres_ns=centres[:, None],
        pulse=pulse,
        known=np.zeros((count, 1, axis.windows)),
    )
    return sums, shape_belief(pulse, grid, timing, free_gate=pulse[GATE] > 1.01 * timing.bin_ns or gated)


def _fit_dye(sums: Sums, belief: Belief, tau_ns: float) -> tuple[Fits, float]:
    belief = belief.but(DARK, sigma=np.inf)
    free = fit(sums[slice(len(sums) // 2, len(sums) // 2 + 1)], belief, np.array([tau_ns]), np.ones(1))
    found_ns, sigma_ns = float(free.taus_ns.ravel()[0]), math.exp(free.instrument[0, LOG_SIGMA])
    if not 1 / _DYE_TOLERANCE < found_ns / tau_ns < _DYE_TOLERANCE and abs(found_ns - tau_ns) > 3 * sigma_ns:
        raise InputError(f"the reference decays in about {found_ns:.3g} ns, not the {tau_ns:g} ns of --reference-ns")
    return fit(sums, belief, np.array([tau_ns]), np.ones(1), tau_sigma=0), found_ns


def _undecayed(fits: Fits, residuals: np.ndarray, tau_ns: float) -> np.ndarray:
    """R + τ·dR/dt of what the pulse leaves of a dye. That amplifies noise, so only what exceeds it is kept."""
    axis, times = fits.sums.axis, fits.sums.axis.timing.times_ns[fits.sums.axis.live]
    shape = fits.instrument[:, :, None]
    edge_ns = np.hypot(np.exp(shape[:, LOG_SIGMA]), shape[:, TAIL])
    away_ns = times - fits.sums.centres_ns - shape[:, SHIFT] - 3 * edge_ns
    if math.isfinite(period_ns := axis.timing.period_ns):
        away_ns = (away_ns + period_ns / 2) % period_ns - period_ns / 2
    near = abs(away_ns) < shape[:, GATE] / 2 + 7 * edge_ns
    squares = residuals**2 / fits.noise[:, 0]
    inside, outside = ((squares * part).sum(1) / np.maximum(part.sum(1), 1) for part in (near, ~near))
    real = np.clip(1 - 2 * outside / np.maximum(inside, 1e-30), 0, 1)
    return (residuals + tau_ns * np.gradient(residuals, times, axis=1)) * near * real[:, None]


def describe(measured: MeasuredIrf, *, gated: bool) -> Pulses:
    """Raises InputError where no pulse shows."""
    cube, timing, dye_ns = measured.cube, measured.timing, measured.dye_ns
    if cube.pixels > 1:
        curves, choice = sort_into_classes(cube)
    else:
        curves, choice = (
            np.nan_to_num(cube.linear(cube.counts.reshape(1, -1)), posinf=0, neginf=0),
            np.zeros(1, np.int16),
        )
    if not curves.any():
        raise InputError(f"{measured.source} is empty; give a measured IRF, or leave out --irf to have one estimated")
    curves, live = curves.astype(float), np.ones(timing.bins, bool)
    if dye_ns:
        live = detector.live_bins(curves.sum(0) * (1e6 / abs(curves).sum()))
    else:
        curves = np.array([clean(curve) for curve in curves])
    lit = curves.sum(1) > 0
    if not lit.any():
        raise InputError(f"{measured.source} shows no pulse above its baseline; check the file, and that {AXES_HINT}")
    choice = np.append(np.where(lit, np.cumsum(lit) - 1, MISSING), MISSING).astype(np.int16)[choice]
    curves = curves[lit] * (_PULSE_COUNTS / curves[lit].sum(1, keepdims=True))

    sums, belief = _sums(curves, live, timing, gated=gated, dye=bool(dye_ns))
    remainders, found_ns = np.zeros(curves.shape), None
    if dye_ns:
        fits, found_ns = _fit_dye(sums, belief, dye_ns)
        remainders[:, live] = _undecayed(fits, (sums.counts - fits.mean)[:, 0], dye_ns) / fits.light[:, 0]
    else:
        fits = fit(sums, belief.but(SCATTER, value=1, sigma=np.inf, low=1e-3), np.empty(0), np.empty(0))
        remainders = (sums.counts - fits.mean)[:, 0] / (_PULSE_COUNTS * fits.instrument[:, SCATTER, None])
    shapes = fits.instrument.copy()
    shapes[:, SHIFT] += sums.centres_ns[:, 0]
    plain = dataclasses.replace(timing, exposures=None)
    return Pulses(timing=plain, shapes=shapes, remainders=remainders / timing.exposure, choice=choice, dye_ns=found_ns)
