"""The page's tables, as Markdown."""

from collections.abc import Callable, Iterable, Sequence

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


def head_to_head(study: Study) -> str:
    def row(name: str, scores: dict[str, MethodScore]) -> list[str]:
        ours, theirs = scores[wang.SHIPPED], scores[wang.MIXER]
        ratio = "{:.2f} ± {:.2f}".format(*ours.ratio_to(theirs))
        return [
            name,
            f"{100 * ours.error:.2f}",
            f"{100 * theirs.error:.2f}",
            ratio,
            "yes" if wins(scores) else "**no**",
        ]

    header = ["Test", f"`{wang.SHIPPED}` (%)", f"{wang.MIXER} (%)", "Ratio ± standard error", "At most the paper's"]
    return _table(header, (row(*item) for item in study.contests.items()))


def wins(scores: dict[str, MethodScore]) -> bool:
    return scores[wang.SHIPPED].error <= scores[wang.MIXER].error


def _by_test(study: Study, tests: list[wang.Test], cell: Callable[[MethodScore], str]) -> str:
    columns = [study.tests[test.name] for test in tests]
    rows = ([name, *(cell(scores[name]) for scores in columns)] for name in columns[0])
    return _table(["Method", *(test.name for test in tests)], rows)


def dyes(study: Study) -> str:
    tests = [*wang.BANDS[1], *wang.BANDS[4], *wang.RHODAMINES]
    return _by_test(study, tests, lambda score: f"{score.mean:.2f} ± {score.sd:.3f}")


def grid(study: Study) -> str:
    tests = [test for family in wang.GRID.values() for test in family]
    return _by_test(study, tests, lambda score: f"{100 * score.error:.1f} ({100 * score.bias:+.1f})")


def thinning(study: Study) -> str:
    shares = study.thinned.values()

    def row(name: str) -> list[str]:
        whole = np.nanmedian(next(iter(shares))[name].whole, axis=(1, 2))
        cells = (f"{maps[name].ssim:.3f} | {100 * maps[name].score.bias:+.1f}" for maps in shares)
        return [name, ", ".join(f"{median:.2f}" for median in whole), *cells]

    header = [f"{title}: {what}" for title in study.thinned for what in ("SSIM", "shift (%)")]
    return _table(["Method", "All photons: each image's median (ns)", *header], map(row, next(iter(shares))))


def networks(study: Study) -> str:
    def row(name: str) -> list[object]:
        first = study.networks[name][0]
        trained, errors = first.trained, [each.errors_ns[TAU_AMP] for each in study.networks[name]]
        schedule = trained.schedule
        rate = f"{schedule.rate:g} {'held' if schedule.patience else 'annealed'}"
        return [
            name,
            *(f"{count:,}" for count in (first.parameters, first.multiply_adds, schedule.decays)),
            f"{'SOAP' if schedule.soap else 'Adam'}, {rate}, batch {schedule.batch}",
            f"{len(trained.losses)} ({trained.losses.argmin() + 1})",
            f"{trained.seconds:.0f}",
            f"{np.mean(errors) / first.floors_ns[TAU_AMP]:.2f}",
        ]

    header = [
        "Network",
        "Parameters",
        "Multiply-adds",
        "Decays",
        "Optimizer",
        "Epochs (best)",
        "CPU s",
        "Error ÷ floor",
    ]
    return _table(header, map(row, study.networks))


def ladder(scores: dict[str, MethodScore]) -> str:
    def row(name: str, score: MethodScore) -> list[str]:
        steps = map(MethodScore, score.found, score.truth)
        return [name, *(f"{step.mean:.3f} ± {step.sd:.3f}" for step in steps), f"{100 * score.error:.1f}"]

    header = ["Method", *(f"{height} mm" for height in erbas.HEIGHTS_MM), "Error (%)"]
    return _table(header, (row(*item) for item in scores.items()))


def ablation(study: Study) -> str:
    rows = [
        [name, seed, *(f"{1000 * error:.1f}" for error in each.errors_ns), f"{each.trained.losses.min():.5f}"]
        for name in (erbas.MFLINET, erbas.PLAIN)
        for seed, each in enumerate(study.networks[name])
    ]
    floor = ["Bayes floor", "", *(f"{1000 * error:.1f}" for error in study.networks[erbas.MFLINET][0].floors_ns), ""]
    return _table(["Network", "Seed", *(f"{output} (ps)" for output in _OUTPUTS), "Validation loss"], [*rows, floor])


def tumours_against_truth(study: Study) -> str:
    def cells(name: str) -> Iterable[str]:
        for output in _OUTPUTS.values():
            yield from (f"{region.mae:.3f} ({region.bias:+.3f})" for region in study.tumours.agreement(name, output))

    header = ["Method", *(f"{output}, {region}" for output in _OUTPUTS for region in "AB")]
    return _table(header, ([name, *cells(name)] for name in study.tumours.maps))


def tumours_against_least_squares(study: Study) -> str:
    rows = (
        [
            name,
            f"{title}, {letter}",
            f"{r.bias:+.3f} ({r.lower_limit:+.2f} to {r.upper_limit:+.2f})",
            f"{r.pearson_r:.2f}",
            f"{r.mae:.3f}",
            f"{r.rmse:.3f}",
            f"{r.mape_percent:.1f}",
            f"{r.p_bonferroni:.3f}" if r.p_bonferroni >= 0.001 else "< 0.001",
            "yes" if r.equivalent else "no",
        ]
        for name in (erbas.MFLINET, erbas.SHIPPED[0])
        for title, output in _OUTPUTS.items()
        for letter, r in zip("AB", study.tumours.agreement(name, output, erbas.WITH_OFFSET), strict=True)
    )
    header = ["Method", "Output", "Bias (limits)", "Pearson r", "MAE", "RMSE", "MAPE (%)", "Paired t: p", "Equivalent"]
    return _table(header, rows)


def bit_widths(study: Study) -> str:
    widths = study.bit_widths
    series = {"Post-training quantization": widths.after_training, "Quantization-aware training": widths.aware}
    rows = ([name, *(f"{100 * error:.2f}" for error in errors)] for name, errors in series.items())
    return _table(["Bits of a weight", *widths.bits], rows)
