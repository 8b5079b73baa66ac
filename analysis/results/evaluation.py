"""`evaluate`: a model's bias and error on simulated pixels, beside the best that any method could do."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flimfpga.analysis.results.studies import save_study
from flimfpga.analysis.statistics.scores import OUTPUTS, ModelScore
from flimfpga.common.errors import InputError
from flimfpga.common.progress import Progress, counted
from flimfpga.fixed import cpu
from flimfpga.fixed.context import irf_codes
from flimfpga.fixed.decode import decode
from flimfpga.fixed.model import Model
from flimfpga.fixed.model_file import load_model
from flimfpga.fixed.pixels import DARK_FRAC, Pixels
from flimfpga.physics.bounds import Posterior, cramer_rao
from flimfpga.physics.instrument import Detector, Instrument
from flimfpga.physics.scenes import MAX_FLAT_SHARE, Decays, draw_ideal_pulse, draw_nominal
from flimfpga.physics.simulator import Response, record

EFFORT = (0.05, 25.0)

# At an effort of 1. Pixels are for each pulse and photon number.
_PULSES, _LEVELS, _DYES = 4, 5, 7
_PRIOR_PIXELS, _DYE_PIXELS, _PARTICLES = 320, 60, 40_000
_DYE_BACKGROUND = MAX_FLAT_SHARE / 2


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """`prior` has every output at each photon number, and `dyes` has tau_amp for each dye at each."""

    model: str
    instrument: Instrument
    seed: int
    effort: float
    prior: list[ModelScore]
    dyes: list[ModelScore]

    def save(self, folder: str | Path) -> None:
        """Write evaluation.json, evaluation.csv and evaluation.png, or none of them."""
        from flimfpga.analysis.pictures.evaluation_plots import draw

        save_study(
            Path(folder),
            "evaluation",
            vars(self),
            map(vars, self.prior + self.dyes),
            lambda: draw(self.model, self.prior, self.dyes),
        )


def evaluate(
    model: Model | str | Path, *, effort: float = 1.0, seed: int = 0, progress: Progress | None = None
) -> Evaluation:
    """Run a model's integers, front end included, on its instrument's prior and on dyes across its range.

    Args:
        effort: Scales the time. The pixels and the particles behind the floor each grow as its square root.
        progress: Called with the steps done and their number, in place of a progress bar.
    """
    if not EFFORT[0] <= effort <= EFFORT[1]:
        raise InputError(f"--effort is {effort:g}; give {EFFORT[0]:g} to {EFFORT[1]:g}")
    if seed < 0:
        raise InputError(f"--seed is {seed}; give 0 or more")
    model, rng = load_model(model), np.random.default_rng(seed)
    instrument = model.instrument
    prior_pixels, dye_pixels, particles = (round(n * effort**0.5) for n in (_PRIOR_PIXELS, _DYE_PIXELS, _PARTICLES))
    levels = _round_numbers(instrument.photons, _LEVELS)
    taus = _round_numbers((1.5 * instrument.tau1_ns[0], 0.9 * instrument.tau2_ns[1]), _DYES)
    dyes = _dyes(np.repeat(taus, dye_pixels))

    # Trials are kept by photon number and dye, with None for the prior.
    trials: dict[tuple[float, float | None], list[np.ndarray]] = {(n, t): [] for n in levels for t in (None, *taus)}
    bounds: dict[tuple[float, float | None], list[float]] = {key: [] for key in trials}
    with counted(_PULSES, progress, "evaluating") as step:
        for _ in range(_PULSES):
            response = Response(instrument, draw_ideal_pulse(instrument, rng))
            posterior = Posterior(response, draw_nominal(instrument, particles, rng))
            for photons in levels:
                drawn = draw_nominal(instrument, prior_pixels, rng)
                scenes = Decays(*map(np.concatenate, zip(vars(drawn).values(), vars(dyes).values(), strict=True)))
                trial = _trial(model, response, posterior, scenes, photons, rng)
                trials[photons, None].append(trial[:prior_pixels])
                for tau, part in zip(taus, np.split(trial[prior_pixels:], len(taus)), strict=True):
                    trials[photons, tau].append(part)
                    bound = cramer_rao(
                        response, np.array([tau]), np.ones(1), photons=photons, background=_DYE_BACKGROUND
                    )
                    bounds[photons, tau].append(bound)
            step()

    scores = [
        _score(np.concatenate(parts), output, *key, bounds[key])
        for key, parts in trials.items()
        for output in range(len(OUTPUTS) if key[1] is None else 1)
    ]
    return Evaluation(
        model=model.name,
        instrument=instrument,
        seed=seed,
        effort=effort,
        prior=[score for score in scores if score.tau_ns is None],
        dyes=[score for score in scores if score.tau_ns is not None],
    )


def _round_numbers(ends: tuple[float, float], count: int) -> list[float]:
    return sorted({float(f"{value:.2g}") for value in np.geomspace(*ends, count)})


def _dyes(taus_ns: np.ndarray) -> Decays:
    first = np.tile([1.0, 0, 0], (len(taus_ns), 1))
    return Decays(np.column_stack([taus_ns] * 3), first, np.full(len(taus_ns), _DYE_BACKGROUND))


def _trial(
    model: Model, response: Response, posterior: Posterior, scenes: Decays, photons: float, rng: np.random.Generator
) -> np.ndarray:
    """A record for each pixel: the errors of the model and of the posterior mean, and the model's doubts."""
    instrument, live = model.instrument, (0, model.instrument.bins)
    words = record(instrument, response.shapes(scenes.taus_ns, scenes.amplitudes, scenes.background) * photons, rng)
    frames = instrument.binary_frames if instrument.detector is Detector.SPAD else None
    front_end = model.front_end(live=live, noise_scale=instrument.noise_scale, binary_frames=frames)
    pedestal = instrument.pedestal_adu if instrument.detector is Detector.ICCD else 0
    context = model.irf_graph.evaluate(irf=irf_codes(model, response.irf()[None], live))
    results = cpu.run(model, front_end, Pixels(words, np.array([round(pedestal * 2**DARK_FRAC)]), context))
    maps = decode(dataclasses.replace(results, flags=np.zeros_like(results.flags)))

    each = float, len(OUTPUTS)
    trial = np.empty(len(words), [("model", *each), ("bayes", *each), ("sigmas", float), ("flagged", bool)])
    trial["model"] = np.column_stack([*np.log(maps[:4]), maps.fraction]) - scenes.truth
    trial["bayes"] = posterior.mean(words, photons) - scenes.truth
    trial["sigmas"] = (maps.tau_amp_ns - np.exp(scenes.truth[:, 0])) / maps.tau_amp_sigma_ns
    trial["flagged"] = results.flags != 0
    return trial


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else math.nan


def _rms(values: np.ndarray | list[float]) -> float:
    return math.sqrt(_mean(np.square(values)))


def _score(trial: np.ndarray, output: int, photons: float, tau_ns: float | None, bounds: list[float]) -> ModelScore:
    trial = trial[np.isfinite(trial["bayes"][:, output])]  # One component has no fraction.
    ours, best = trial["model"][:, output], trial["bayes"][:, output]
    return ModelScore(
        output=OUTPUTS[output],
        photons=photons,
        tau_ns=tau_ns,
        pixels=len(trial),
        bias=_mean(ours),
        error=_rms(ours),
        bayes_bias=_mean(best),
        bayes_error=_rms(best),
        cramer_rao=_rms(bounds),
        error_over_sigma=_rms(trial["sigmas"]) if output == 0 else math.nan,
        flagged=_mean(trial["flagged"]),
    )
