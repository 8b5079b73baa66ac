"""The picture of an evaluation: a model's bias and error against photons and lifetime, beside the bounds."""

from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from flimfpga.analysis.pictures.colours import BLUE, GRID, INK, RED
from flimfpga.analysis.statistics.scores import OUTPUTS, ModelScore

_COLOURS = (BLUE, RED, "#1f9d55")
_STYLES = {"model": "o-", "posterior mean (over the prior, the Bayes floor)": "--", "Cramér-Rao bound": ":"}
_ERROR, _BIAS = ("error", "bayes_error", "cramer_rao"), ("bias", "bayes_bias")
_TITLES = {"photons": "Photons", "tau_ns": "Lifetime (ns)"}


def draw(model: str, prior: list[ModelScore], dyes: list[ModelScore]) -> Figure:
    figure = Figure(figsize=(15, 9.4))
    top, bottom = figure.subplots(2, 3)
    figure.subplots_adjust(left=0.055, right=0.985, bottom=0.06, top=0.87, wspace=0.2, hspace=0.27)
    figure.suptitle(f"{model} on simulated pixels", size=14, parse_math=False)
    keys = [top[0].plot([], [], style, color=INK)[0] for style in _STYLES.values()]
    figure.legend(keys, _STYLES, loc="center", bbox_to_anchor=(0.5, 0.93), ncols=3, frameon=False)

    by_output = {output: [score for score in prior if score.output == output] for output in OUTPUTS}
    means, components = ({output: by_output[output] for output in some} for some in (OUTPUTS[:2], OUTPUTS[2:]))
    _panel(top[0], "The prior: error of the means", means, "photons", _ERROR)
    _panel(top[1], "The prior: error of the components", components, "photons", _ERROR)
    _panel(top[2], "Dyes: error by photons", _three(dyes, "tau_ns", "{:g} ns".format), "photons", _ERROR)

    by_photons = _three(dyes, "photons", "{:,g} photons".format)
    _panel(bottom[0], "Dyes: error by lifetime", by_photons, "tau_ns", _ERROR)
    _panel(bottom[1], "Dyes: bias by lifetime", by_photons, "tau_ns", _BIAS)
    _panel(bottom[2], "Dyes: bias by photons", _three(dyes, "tau_ns", "{:g} ns".format), "photons", _BIAS)
    return figure


def _three(scores: list[ModelScore], field: str, name: Callable[[float], str]) -> dict[str, list[ModelScore]]:
    """The scores at the least, the middle and the greatest value of `field`."""
    values = sorted({getattr(score, field) for score in scores})
    chosen = values[0], values[len(values) // 2], values[-1]
    return {name(value): [score for score in scores if getattr(score, field) == value] for value in chosen}


def _panel(axes: Axes, title: str, curves: dict[str, list[ModelScore]], along: str, fields: Sequence[str]) -> None:
    for (name, scores), colour in zip(curves.items(), _COLOURS, strict=False):
        x = [getattr(score, along) for score in scores]
        for field, style in zip(fields, _STYLES.values(), strict=False):
            y = [100 * getattr(score, field) for score in scores]
            axes.plot(x, y, style, color=colour, markersize=4, label=name if field == fields[0] else None)
    axes.set(title=title, xlabel=_TITLES[along], xscale="log", xticks=x)
    if fields == _BIAS:
        axes.set_ylabel("Bias (%)")
        axes.axhline(0, color=INK, linewidth=0.8)
    elif any(score.pixels for scores in curves.values() for score in scores):
        axes.set(ylabel="RMS error (%)", yscale="log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_locator(NullLocator())
    axes.grid(color=GRID)
    axes.legend()
