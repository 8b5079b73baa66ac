"""The first fit, of the whole sample at full time resolution. It finds the pulse, and the bins that do not belong."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration.axis import Axis, compact
from flimfpga.calibration.components import again, ladder, one_more
from flimfpga.calibration.detector import CHI2_MEDIAN, quiet_bins
from flimfpga.calibration.given import Given
from flimfpga.calibration.grid import Grid
from flimfpga.calibration.irfs import Irfs
from flimfpga.calibration.likelihood import DARK, GATE, INSTRUMENT, LOG_SIGMA, SCATTER, SHIFT, TAIL
from flimfpga.calibration.measured_irf import Pulses, first_guess, shape_belief
from flimfpga.calibration.model import Belief, Fits, ModelError, fit, height_and_bends
from flimfpga.calibration.sample import Sample
from flimfpga.calibration.survey import Survey
from flimfpga.common.small import geometric, median, medians

_WINDOWS = 512
_OUTLYING_SIGMAS, _ADJOINING_SIGMAS = (
    5.0,
    1.5,
)  # A run of bins is left out if it has one so far off, and goes on so far.
_OUTLYING_SHARE = 0.03  # of a bin's counts; a converter's own unevenness reaches half of this
_MOST_OUTLYING = 0.25  # of the bins
_MOST_ERROR = ModelError(height=0.03, bends=0.15)  # With more, a fit would hardly heed the data.
_CALM = 0.08  # A window whose bend is under this share of its height is clear of the pulse.
_ROUNDS = 4
_OTHER_CLOCK_COST = 25.0  # The fall in deviance that overrules the times that the files state.
# What a measured IRF may differ by from the sample's own, as standard deviations: its place, as a share of its edge,
# and the log of its width. Colour and focus do that much.
_STATED_SHIFT, _MEASURED_WIDTH = 0.6, 0.15
SCATTER_SIGMA = 0.15  # of the light


@dataclass(frozen=True, kw_only=True, eq=False)
class Whole:
    """`irfs` and `belief` are as they were before the fit. `fits` discounts the outlying windows by its `trust`.

    `moved_ns` is how far `irfs` lie from where the files put them.
    """

    moved_ns: float
    irfs: Irfs
    belief: Belief
    fits: Fits

    @property
    def instrument(self) -> np.ndarray:
        return self.fits.instrument[0]

    @property
    def live(self) -> np.ndarray:
        """The bins that are to be used."""
        axis = self.fits.sums.axis
        return axis.live & (np.broadcast_to(self.fits.sums.trust, axis.windows)[axis.table] > 0)


def _belief(given: Given, survey: Survey, irfs: Irfs, *, aligned: bool) -> Belief:
    timing, free_gate = given.timing, given.gated and given.irf is None
    belief = shape_belief(irfs.pulse, irfs.grid, timing, free_gate=free_gate)
    if given.irf is not None:
        belief = belief.holding(TAIL).but(LOG_SIGMA, sigma=_MEASURED_WIDTH, low=irfs.pulse[LOG_SIGMA] - 1)
        # With a measured IRF, whatever is far too short to resolve is scatter.
        belief = dataclasses.replace(belief, shortest_ns=min(irfs.edge_ns, timing.span_ns / 160))
        belief = belief if aligned else belief.but(SHIFT, sigma=_STATED_SHIFT * irfs.edge_ns)
    # Counts have no negative level, beyond undoing what was taken off them.
    lowest = -np.inf if survey.noise.analog else -float(survey.variance(survey.index).mean())
    # Scatter through a pulse with a tail is exactly a short component through a pulse without, so it needs an IRF.
    scatter = SCATTER_SIGMA * (given.irf is not None)
    return belief.but(DARK, sigma=np.inf, low=lowest).but(SCATTER, sigma=scatter, low=0.0, high=1.5)


def _start(given: Given, survey: Survey, irfs: Irfs, sample: Sample, belief: Belief) -> Fits:
    """Two components, from one that is read off the curve."""
    axis, (groups, count) = sample.axis, compact(sample.positions(irfs))
    height = (sample.planes[:-1] @ np.ones(len(sample), np.float32)) / axis.sampling.dark / len(sample)
    level = max(float(height[quiet_bins(height, np.ones(axis.windows, bool))].mean()) * 0.7, belief.low[DARK])
    sums = sample.sums(irfs, groups, (1, count), sample.total - level * axis.sampling.dark.sum())
    above = np.maximum(height - level, 0)
    lasting_ns = above.mean() / max(above.max(), 1e-30) * min(given.timing.window_ns, given.timing.period_ns)
    tau_ns = np.clip(lasting_ns - irfs.pulse[GATE] / 2, sums.limits_ns[1] / 12, sums.limits_ns[1])
    start = belief.but(DARK, value=level).value
    single = fit(sums, belief.holding(SCATTER, LOG_SIGMA, TAIL), np.array([tau_ns]), np.ones(1), start=start)
    return one_more(single, belief)


def _candidates(given: Given, survey: Survey, pulses: Pulses | None) -> list[tuple[Irfs, Belief, float]]:
    """Where the IRF may lie, with the cost of each: as the files say, or at the decay's own rise."""
    timing = given.timing
    if pulses is not None:
        timing = timing if not given.gated else dataclasses.replace(timing, gate_ns=pulses.typical[GATE])
    centre_ns, pulse = first_guess(survey.summed, survey.live, timing, gated=given.gated, decays=True)
    if pulses is None or given.irf is None:
        irfs = Irfs.parametric(Grid.for_pulse(timing, math.exp(pulse[LOG_SIGMA]) / 1.3), centre_ns, pulse)
        return [(irfs, _belief(given, survey, irfs, aligned=True), 0.0)]
    grid = Grid.for_pulse(timing, math.exp(pulses.typical[LOG_SIGMA]))
    stated = pulses.on_grid(grid, given.irf.start_ns, timing, gated=given.gated)
    found = [(stated, _belief(given, survey, stated, aligned=False), 0.0)]
    gap_ns = math.remainder(centre_ns - median(stated.centres_ns), min(timing.period_ns, 1e12))
    if abs(gap_ns) > stated.edge_ns + np.ptp(stated.centres_ns) / 2:
        moved = pulses.on_grid(grid, given.irf.start_ns + gap_ns, timing, gated=given.gated)
        found.append((moved, _belief(given, survey, moved, aligned=True), _OTHER_CLOCK_COST))
    return found


def _least_error(
    squares: np.ndarray, noise: np.ndarray, scale: np.ndarray, ends: tuple[float, float], *, robust: bool
) -> float:
    """The share of `scale` that, with the `noise`, makes residuals as large as `squares`."""
    if not len(squares):
        return ends[0]
    errors = geometric(*ends, 40)
    scores = squares / (noise + (errors[:, None] * scale) ** 2)
    typical = medians(scores) / CHI2_MEDIAN if robust else scores.mean(1)
    allowed = 1 + (4 if robust else 1.5) * math.sqrt(2 / len(squares))
    return float(np.exp(np.interp(-allowed, -typical, np.log(errors))))


def model_error(fits: Fits, *, robust: bool = False) -> ModelError:
    """The error that makes the residuals as large as they are; with `robust`, most of them."""
    sums, least = fits.sums, ModelError()
    used = sums.weights > 0
    squares, noise = ((sums.counts - fits.mean) ** 2)[used], fits.noise[used]
    height, bends = (x[used] for x in height_and_bends(fits.mean, sums.axis))
    calm = bends < _CALM * height
    smooth = _least_error(squares[calm], noise[calm], height[calm], (least.height, _MOST_ERROR.height), robust=robust)
    noise = noise + (smooth * height) ** 2
    return ModelError(
        smooth,
        _least_error(squares[~calm], noise[~calm], bends[~calm], (least.bends, _MOST_ERROR.bends), robust=robust),
    )


def _outlying(fits: Fits, irfs: Irfs) -> np.ndarray:
    """Windows that the model misses by far more than the others. Misfit under the pulse is the IRF's, and stays."""
    sums, error = fits.sums, model_error(fits, robust=True)
    residual, mean = (sums.counts - fits.mean)[0].sum(0), fits.mean[0].sum(0)
    score = residual / np.sqrt(fits.noise[0].sum(0) + (error.height * mean) ** 2)
    pulse = sums.axis.responses(irfs.refined(fits.instrument[0]).mean, [0])[0, 0] / sums.axis.exposure
    edges = abs(np.gradient(pulse))
    doubtful = np.convolve(edges > 0.02 * edges.max(), np.ones(3), "same") > 0
    score[doubtful] = 0
    runs = np.cumsum(np.diff(np.sign(score) * (abs(score) > _ADJOINING_SIGMAS), prepend=9) != 0)
    # The worst come first, since they drag the fit off the others.
    limit = max(_OUTLYING_SIGMAS, abs(score).max() / 4)
    found = np.isin(runs, runs[(abs(score) > limit) & (abs(residual) > _OUTLYING_SHARE * abs(mean))])
    return (
        found if found.mean() <= _MOST_OUTLYING else found & (abs(score) >= np.quantile(abs(score), 1 - _MOST_OUTLYING))
    )


def fit_whole(given: Given, survey: Survey, pulses: Pulses | None, *, discount: bool = True) -> Whole:
    candidates, tried = _candidates(given, survey, pulses), []
    pedestal = survey.noise.analog and not given.background_given
    axis = Axis.even(given.timing, candidates[0][0].grid, survey.live, _WINDOWS, pedestal=pedestal)
    sample = Sample.read(survey, axis, candidates[0][0], survey.index).or_nothing(survey)
    for irfs, belief, odds in candidates:
        fits = _start(given, survey, irfs, sample, belief)
        tried.append((fits.cost[0] + odds * max(fits.cost[0] / fits.freedom[0], 1), fits, irfs, belief))
    _, fits, irfs, belief = min(tried, key=lambda each: each[0])
    spare = axis.windows - INSTRUMENT - 6  # With few gates, there are none to spare.
    if spare > 0 and fits.cost[0] > fits.freedom[0] + 3 * math.sqrt(2 * fits.freedom[0]):
        fits = ladder(fits, belief, 3).best
    outlying = np.zeros(axis.windows, bool)
    for _ in range(_ROUNDS if discount and spare > INSTRUMENT else 0):
        found = _outlying(fits, irfs)
        # What was left out stays out while the fit improves, if it is still off.
        score = (fits.sums.counts - fits.mean)[0].sum(0) / np.sqrt(fits.noise[0].sum(0))
        found |= outlying & (abs(score) > _ADJOINING_SIGMAS)
        if np.array_equal(found, outlying) or found.mean() > _MOST_OUTLYING:
            break
        outlying = found
        fits = again(fits, belief, dataclasses.replace(fits.sums, trust=1.0 * ~outlying))
    return Whole(
        moved_ns=float(irfs.centres_ns[0] - candidates[0][0].centres_ns[0]), irfs=irfs, belief=belief, fits=fits
    )
