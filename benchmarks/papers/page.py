"""Writes papers.md with its pictures and its tables of figures."""

from pathlib import Path

import jinja2
import numpy as np

from benchmarks.papers import claims, compact, erbas, figures, networks, tables, thinning, wang
from benchmarks.papers.study import Study
from flimfpga.analysis.files.tables import write_csv
from flimfpga.common.files import new_files
from flimfpga.fixed.model_file import load_model

_CLOSE = 1.05  # Of the float network's error.


def _fewest_bits(widths: compact.BitWidths, errors: np.ndarray) -> int | None:
    """From which on every width is close to float."""
    close = np.logical_and.accumulate(errors[::-1] <= _CLOSE * widths.in_float)
    return widths.bits[-close.sum()] if close.any() else None


def write(study: Study, folder: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"count": "{:,.0f}".format, "percent": lambda share: f"{100 * share:.1f} %"}
    widths, contests = study.bit_widths, study.contests.values()
    scores = [score for group in (*contests, *study.ladders.values()) for score in group.items()]
    text = environment.get_template("papers.md.j2").render(
        {
            module.__name__.rpartition(".")[2]: module
            for module in (claims, compact, erbas, networks, tables, thinning, wang)
        },
        study=study,
        of_wang=list(claims.of_wang(study)),
        of_erbas=list(claims.of_erbas(study)),
        losses=tables.losses(study),
        wins=sum(scores[wang.SHIPPED].error <= scores[wang.MIXER].error for scores in contests),
        mean_ratio={
            rival: tables.mean_error(contests, wang.SHIPPED) / tables.mean_error(contests, rival)
            for rival in (wang.MIXER, wang.ANNEALED, wang.CNN)
        },
        most_missing=max((score.missing, name) for name, score in scores),
        close=_CLOSE,
        shipped_jitter_ns=load_model(erbas.SHIPPED[0]).instrument.jitter_ns,
        fewest_bits=[_fewest_bits(widths, errors) for errors in (widths.aware, widths.after_training)],
    )
    with new_files(folder) as scratch:
        (scratch / "papers.md").write_text(text, encoding="utf-8")
        figures.write(study, scratch / "papers")
        write_csv(scratch / "papers" / "scores.csv", tables.score_rows(study))
        write_csv(scratch / "papers" / "tumours.csv", tables.tumour_rows(study))
