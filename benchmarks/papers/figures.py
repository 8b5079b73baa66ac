"""The page's figures."""

import io
from pathlib import Path

import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter
from PIL import Image

from benchmarks.papers import compact, erbas, wang
from benchmarks.papers.acquisition import TAU1, TAU2, TAU_AMP
from benchmarks.papers.claims import step_means
from benchmarks.papers.study import Study
from flimfpga.analysis.pictures.colours import BLUE, FAINT, GRID, INK, LIFETIME, RED

_GREEN, _ORANGE, _PURPLE = "#1f9d55", "#e8921a", "#8b4cc9"
_DPI, _PALETTE = 90, 256


def _log_axis(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(NullLocator())


def _errors(study: Study) -> Figure:
    figure = Figure((10, 6), layout="constrained")
    error, bias = figure.subplots(1, 2, sharey=True)
    styles = {
        wang.SHIPPED: (BLUE, "o"),
        wang.MIXER: (RED, "s"),
        wang.CNN: (_ORANGE, "^"),
        wang.LEAST_SQUARES: (_GREEN, "x"),
        wang.PROJECTION: (_PURPLE, "+"),
    }
    for name, (colour, marker) in styles.items():
        scores = [by_method[name] for by_method in study.tests.values()]
        for axes, values in (error, [s.error for s in scores]), (bias, [s.bias for s in scores]):
            axes.plot(100 * np.array(values), list(study.tests), marker, color=colour, fillstyle="none", label=name)
    error.set(xlabel="RMS error of tau_amp (%)", xscale="log", yinverted=True)
    _log_axis(error.xaxis)
    bias.set(xlabel="Bias of tau_amp (%)")
    bias.axvline(0, color=INK, linewidth=0.8)
    figure.legend(*error.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    return figure


def _training(study: Study) -> Figure:
    figure = Figure((10, 3.4), layout="constrained")
    families = (wang.MIXER, wang.ANNEALED, wang.CNN), (erbas.MFLINET, erbas.PLAIN, erbas.FLINET)
    for axes, names, title in zip(figure.subplots(1, 2), families, ("Wang et al.", "Erbas et al."), strict=True):
        for name, colour in zip(names, (RED, _PURPLE, _ORANGE), strict=True):
            for seed, each in enumerate(study.networks[name]):
                losses, label = each.trained.losses, None if seed else name
                axes.plot(np.arange(1, len(losses) + 1), losses**0.5, ".-", color=colour, markersize=3, label=label)
        axes.set(title=title, xlabel="Epoch", ylabel="RMS validation error")
        axes.legend()
    figure.axes[0].set(xscale="log")
    _log_axis(figure.axes[0].xaxis)
    return figure


def _ladder(study: Study) -> Figure:
    figure = Figure((10, 4.4), layout="constrained")
    names = (
        erbas.SHIPPED[0],
        erbas.FOR_JITTER,
        erbas.MFLINET,
        erbas.FLAT_FLINET,
        erbas.WITH_OFFSET,
        erbas.WITHOUT_OFFSET,
    )
    for axes, (title, scores) in zip(figure.subplots(1, 2, sharey=True), study.ladders.items(), strict=True):
        axes.axhline(erbas.DYE_NS, color=INK, linewidth=0.8)
        for place, (name, colour) in enumerate(zip(names, (BLUE, _PURPLE, RED, _ORANGE, _GREEN, FAINT), strict=True)):
            heights, sds = np.add(erbas.HEIGHTS_MM, 0.35 * (place - 2.5)), np.nanstd(scores[name].found, axis=1)
            axes.errorbar(heights, step_means(scores[name]), sds, fmt="o-", color=colour, markersize=4, label=name)
        axes.set(title=title, xlabel="Height (mm)", xticks=erbas.HEIGHTS_MM)
    figure.axes[0].set_ylabel("tau_amp, mean ± SD (ns)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def _tumours(study: Study) -> Figure:
    figure, tumours = Figure((10, 4.2), layout="constrained"), study.tumours
    shown = {"Truth": tumours.truth} | {
        n: tumours.maps[n] for n in (erbas.SHIPPED[0], erbas.MFLINET, erbas.WITH_OFFSET)
    }
    outputs = ("tau_amp", TAU_AMP, (0.7, 1.0)), ("tau1", TAU1, (0.3, 0.8)), ("tau2", TAU2, (0.9, 1.5))
    for row, (label, output, limits) in zip(figure.subplots(len(outputs), len(shown)), outputs, strict=True):
        for axes, (name, maps) in zip(row, shown.items(), strict=True):
            image = axes.imshow(maps[output], ListedColormap(LIFETIME / 255), clim=limits, interpolation="nearest")
            axes.set_axis_off()
            axes.set_title(name if output == TAU_AMP else "", size=10)
        figure.colorbar(image, ax=row, label=f"{label} (ns)", aspect=8)
    return figure


def _bit_widths(study: Study) -> Figure:
    figure, widths = Figure((6, 3.6), layout="constrained"), study.bit_widths
    axes = figure.subplots()
    axes.plot(widths.bits, 100 * widths.after_training, "s-", color=RED, label="Post-training quantization")
    axes.plot(widths.bits, 100 * widths.aware, "o-", color=BLUE, label="Quantization-aware training")
    axes.axhline(100 * widths.in_float, color=INK, linestyle="--", linewidth=0.8, label="Float")
    label = f"Bits of a weight (values have {compact.EXTRA_VALUE_BITS} more)"
    axes.set(xlabel=label, ylabel="RMS error of tau_amp (%)", ylim=(0, None), xticks=widths.bits)
    axes.legend()
    return figure


def write(study: Study, folder: Path) -> None:
    folder.mkdir()
    drawings = {"errors": _errors, "training": _training, "ladder": _ladder, "tumours": _tumours, "bits": _bit_widths}
    for name, draw in drawings.items():
        figure, picture = draw(study), io.BytesIO()
        for axes in figure.axes:
            if axes.lines:
                axes.grid(color=GRID)
        figure.savefig(picture, dpi=_DPI)
        Image.open(picture).convert("RGB").quantize(_PALETTE).save(folder / f"{name}.png")
