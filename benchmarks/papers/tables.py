"""The page's tables, as Markdown, and the rows of the two files of figures that go with it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from benchmarks.papers import erbas, wang
from benchmarks.papers.acquisition import TAU1, TAU2, TAU_AMP, MethodScore
from benchmarks.papers.claims import Claim
from benchmarks.papers.study import Study

_OUTPUTS = {"tau_amp": TAU_AMP, "tau1": TAU1, "tau2": TAU2}


def _table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def claims(found: Iterable[Claim]) -> str:
    rows = ([*claim[:3], "yes" if claim.holds else "**no**"] for claim in found)
    return _table(["Claim", "Published", "Here", "Reproduces"], rows)


def losses(study: Study) -> dict[str, tuple[str, float]]:
    """The tests in which a rival beats the shipped Mixer, with the best rival and the ratio of the errors."""
    found = {}
    for name, scores in study.contests.items():
        best = min(scores, key=lambda method: scores[method].error)
        if best != wang.SHIPPED:
            found[name] = best, scores[wang.SHIPPED].error / scores[best].error
    return found


def mean_error(tests: Iterable[dict[str, MethodScore]], method: str) -> float:
    """A geometric mean."""
    return float(np.exp(np.mean([np.log(scores[method].error) for scores in tests])))


def tcspc(study: Study) -> str:
    grid = {test.name for family in wang.GRID.values() for test in family}
    families = [[each for name, each in study.tests.items() if (name in grid) == mixed] for mixed in (False, True)]

    def row(name: str) -> list[str]:
        errors = (f"{100 * mean_error(family, name):.1f}" for family in families)
        return [name, *errors, *(f"{maps[name].ssim:.2f}" for maps in study.thinned.values())]

    header = ["Method", "One component", "Two", *(f"SSIM, {title.lower()}" for title in study.thinned)]
    return _table(header, map(row, families[0][0]))


def tumour_error_ps(study: Study, method: str, output: str) -> float:
    return 1000 * float(np.mean([region.mae for region in study.tumours.agreement(method, _OUTPUTS[output])]))


def gated(study: Study) -> str:
    def row(name: str) -> list[str]:
        cells = [f"{100 * scores[name].error:.1f}" for scores in study.ladders.values()]
        if name not in study.tumours.maps:
            return [name, *cells, ""]
        return [name, *cells, ", ".join(f"{tumour_error_ps(study, name, output):.0f}" for output in _OUTPUTS)]

    header = ["Method", *study.ladders, f"Tumours: {', '.join(_OUTPUTS)}"]
    return _table(header, map(row, next(iter(study.ladders.values()))))


def networks(study: Study) -> str:
    def row(name: str) -> list[object]:
        first, errors = study.networks[name][0], [each.errors_ns[TAU_AMP] for each in study.networks[name]]
        counts = first.parameters, first.trained.schedule.decays, len(first.trained.losses)
        return [name, *(f"{count:,}" for count in counts), f"{np.mean(errors) / first.floors_ns[TAU_AMP]:.2f}"]

    return _table(["Network", "Parameters", "Decays", "Epochs", "Error/floor"], map(row, study.networks))


def _rounded(row: dict[str, object]) -> dict[str, object]:
    return {key: float(f"{value:.4g}") if isinstance(value, float) else value for key, value in row.items()}


def score_rows(study: Study) -> Iterator[dict[str, object]]:
    """Every method in every test, and on each step of the ladders."""
    tests = dict(study.contests)
    for title, scores in study.ladders.items():
        for step, height in enumerate(erbas.HEIGHTS_MM):
            steps = {name: MethodScore(score.found[step], score.truth[step]) for name, score in scores.items()}
            tests[f"Ladder at {height} mm, {title.lower()}"] = steps
    for test, scores in tests.items():
        for method, score in scores.items():
            row = {"test": test, "method": method, "mean_ns": score.mean, "sd_ns": score.sd}
            row |= {"error": score.error, "bias": score.bias, "missing": score.missing}
            if wang.MIXER in scores:
                row |= dict(zip(("ratio_to_paper", "ratio_sigma"), score.ratio_to(scores[wang.MIXER]), strict=True))
            yield _rounded(row)


def tumour_rows(study: Study) -> Iterator[dict[str, object]]:
    """The statistics of `flimfpga compare`, against the truth and, as in the paper, against least squares."""
    for reference in None, erbas.WITH_OFFSET:
        for method in (name for name in study.tumours.maps if name != reference):
            for title, output in _OUTPUTS.items():
                for region in study.tumours.agreement(method, output, reference):
                    row = {"method": method, "reference": reference or "Truth", "output": title} | vars(region)
                    yield _rounded({key: value for key, value in row.items() if key != "ssim"})
