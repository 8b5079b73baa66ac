"""Each published figure beside ours. Whether it reproduces follows from the numbers, by the rule that it states."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks.papers import erbas, wang
from benchmarks.papers.acquisition import TAU1, TAU2, TAU_AMP, MethodScore
from benchmarks.papers.study import LADDERS, Study

STEADY, JITTERED = LADDERS
_DRIFT_NS = 0.05


class Claim(NamedTuple):
    claim: str
    published: str
    here: str
    holds: bool


def _listed(values: Iterable[float], digits: int = 2) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def _scores(study: Study, tests: list[wang.Test], method: str = wang.MIXER) -> list[MethodScore]:
    return [study.tests[test.name][method] for test in tests]


def _dyes(study: Study) -> Iterator[Claim]:
    for tau, percent, published in (1, 2, "0.95, 0.96, 0.98 ns"), (4, 5, "bias under 5 %"):
        scores = _scores(study, wang.BANDS[tau])
        here, holds = _listed(score.mean for score in scores), all(abs(s.bias) < percent / 100 for s in scores)
        yield Claim(f"At {tau} ns, the mean of each band is within {percent} %", published, f"{here} ns", holds)
    sds = [score.sd for score in _scores(study, wang.BANDS[1])]
    yield Claim("At 1 ns, each band's SD is under 0.06 ns", "under 0.06 ns", f"{_listed(sds, 3)} ns", max(sds) < 0.06)
    for test, (low, high) in zip(wang.RHODAMINES, ((1.70, 1.73), (4.00, 4.07)), strict=True):
        mean = round(study.tests[test.name][wang.MIXER].mean, 2)
        yield Claim(f"{test.name} is in range", f"{low:.2f}–{high:.2f} ns", f"{mean:.2f} ns", low <= mean <= high)


def _grid(study: Study) -> Iterator[Claim]:
    def biases(method: str) -> np.ndarray:
        return np.array([abs(np.mean([s.bias for s in _scores(study, tests, method)])) for tests in wang.GRID.values()])

    ours, published = biases(wang.MIXER), (0.037, 0.057, 0.006)
    text = "On the grid, the relative bias at a = 0.2, 0.5, 0.8 is no larger than published"
    yield Claim(text, _listed(published, 3), _listed(ours, 3), all(ours.round(3) <= published))
    for method in wang.LEAST_SQUARES, wang.PROJECTION:
        fitted = biases(method)
        yield Claim(f"{method} has a relative bias over 0.1 there", "over 0.1", _listed(fitted, 3), min(fitted) > 0.1)


def _thinning(study: Study) -> Iterator[Claim]:
    mixer, fitted = (
        np.array([by_method[name].ssim for by_method in study.thinned.values()])
        for name in (wang.MIXER, wang.LEAST_SQUARES)
    )
    text = "SSIM with half and a tenth of the photons is as high as published"
    yield Claim(text, "0.96, 0.95 (0.98 with all)", _listed(mixer), all(mixer.round(2) >= (0.96, 0.95)))
    yield Claim("That of least squares is lower", "0.91, 0.81 (0.94 with all)", _listed(fitted), all(fitted < mixer))


def of_wang(study: Study) -> Iterator[Claim]:
    """They are about the paper's Mixer, as rebuilt here."""
    yield from _dyes(study)
    yield from _grid(study)
    if study.thinned:
        yield from _thinning(study)
    for rival in wang.CNN, wang.LEAST_SQUARES, wang.PROJECTION:
        wins = [scores[wang.MIXER].error < scores[rival].error for scores in study.tests.values()]
        text = f"It has less error in most simulated tests than: {rival}"
        yield Claim(text, "more accurate", f"in {sum(wins)} of {len(wins)}", sum(wins) > len(wins) / 2)


def step_means(score: MethodScore) -> np.ndarray:
    return np.nanmean(score.found, axis=1)


def _ladder(study: Study) -> Iterator[Claim]:
    means = {name: step_means(score) for name, score in study.ladders[JITTERED].items()}
    span = np.ptp(means[erbas.MFLINET])
    text = f"{erbas.MFLINET}: the steps of the ladder agree within 0.02 ns"
    yield Claim(text, "no drift with height", f"{span:.3f} ns apart at most", span <= 0.02)
    for name in erbas.MFLINET, erbas.WITH_OFFSET:
        holds = abs(means[name] - erbas.DYE_NS).max() <= 0.03
        text = f"{name}: every step of the ladder is within 0.03 ns of the truth"
        yield Claim(text, "1.01 ± 0.02 ns", f"{_listed(means[name])} ns", holds)
    drifts = {erbas.WITHOUT_OFFSET: (1.04, 0.93), erbas.FLINET: (0.96, 1.14), erbas.FLAT_FLINET: (0.96, 1.14)}
    for name, (first, last) in drifts.items():
        text = f"{name}: the lifetime {'rises' if last > first else 'falls'} with height by over {_DRIFT_NS} ns"
        holds = (means[name][-1] - means[name][0]) * np.sign(last - first) > _DRIFT_NS
        yield Claim(text, f"{first} to {last} ns", f"{_listed(means[name])} ns", holds)
    middle = np.array([step_means(score)[erbas.HEIGHTS_MM.index(10)] for score in study.plain_ladders])
    text = f"{erbas.PLAIN} is over {_DRIFT_NS} ns off at 10 mm"
    yield Claim(text, "0.91 ns", f"{_listed(middle)} ns, by seed", abs(middle.mean() - erbas.DYE_NS) > _DRIFT_NS)


class Ablation(NamedTuple):
    """The error of tau_amp in ns, over the seeds. `low` to `high` is the 95 % interval of the difference."""

    differential: float
    plain: float
    low: float
    high: float
    p: float


def ablation(study: Study) -> Ablation:
    """Welch's t-test."""
    errors = [[each.errors_ns[TAU_AMP] for each in study.networks[name]] for name in (erbas.MFLINET, erbas.PLAIN)]
    test = stats.ttest_ind(*errors, equal_var=False)
    return Ablation(*np.mean(errors, axis=1), *test.confidence_interval(), test.pvalue)


def of_erbas(study: Study) -> Iterator[Claim]:
    yield from _ladder(study)
    found = ablation(study)
    here = f"error {1000 * found.differential:.1f} against {1000 * found.plain:.1f} ps, p = {found.p:.2f}"
    yield Claim("Differential attention beats plain attention (p < 0.05)", "more accurate", here, found.high < 0)
    maes = [r.mae for output in (TAU1, TAU2) for r in study.tumours.agreement(erbas.MFLINET, output, erbas.WITH_OFFSET)]
    text = "Tumours (simulated): the MAE of tau1 and tau2 against least squares is no larger than published"
    yield Claim(text, "0.028–0.049 ns", f"{min(maes):.3f}–{max(maes):.3f} ns", max(maes) <= 0.049)
