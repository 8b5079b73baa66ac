"""Fit measured files, and write lifetime maps, tables and a report."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flimfpga.commands._reading import add_calibration, add_fractions, positive
from flimfpga.commands._tables import print_lifetimes, with_sigma
from flimfpga.common.errors import InputError

if TYPE_CHECKING:
    from flimfpga.batch import FileOutcome

_NOT_THE_RECIPE = ("run", "data", "output", "redo", "conditions")
_LISTED_REGIONS = 8
_NOTABLE = 0.05  # where many dim pixels differ from the bright ones, the plain median misleads


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA [DATA ...] [--irf FILE] [options] -o DIR"
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help="a file or a folder of gates; several, or their folder, make a batch")
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder for the results")
    add("--roi", metavar="MASK", help="mask, label image, or ImageJ .roi or RoiSet .zip: regions to measure")
    add("--roi-parts", action="store_const", const=True, help="make each connected part of the mask a region")
    add("--roi-dataset", metavar="NAME", help="the mask's name in a .mat, .npz or HDF5 file")
    add("--phasors", action="store_const", const=True, help="also write g and s, for phasorpy, in phasors.ome.tif")
    add("--engine", choices=("cpu", "reference", "hls", "rtl"), help="what runs the network (default: cpu)")
    add("--method", choices=("auto", "network", "mle"), help="mle is maximum likelihood, as a cross-check")
    add("--components", type=int, choices=(1, 2, 3), help="the most exponentials in a summed decay (default: 3)")
    add("--tau-range-ns", type=float, nargs=2, metavar=("LOW", "HIGH"), help="colour scale of both mean lifetimes")
    add("--colour-map", "--colormap", metavar="NAME", help="of the pictures: lifetime, or one of Matplotlib's")
    add("--conditions", type=Path, metavar="FILE.csv", help="for a batch: columns file, and condition or time_s")
    add("--interval-s", type=positive, metavar="X", help="time between frames, or else between a batch's files")
    add("--redo", action="store_true", help="in a batch, fit again the files that have not changed")
    parser.epilog = "In a batch, {name} in the path of --irf, --background or --roi stands for each data file's name."
    add_fractions(parser)
    add_calibration(parser)


def run(options: argparse.Namespace) -> int:
    from flimfpga import batch
    from flimfpga.analysis.files import outputs
    from flimfpga.analysis.files.ownership import check_replaceable
    from flimfpga.analysis.results.maps import save
    from flimfpga.file_fit import Recipe

    settings = {name: value for name, value in vars(options).items() if name not in _NOT_THE_RECIPE}
    recipe, folder = Recipe(settings), options.output
    paths = batch.find_data(options.data, recipe, options.conditions)
    if len(paths) > 1 or (folder / "batch.csv").exists():
        if len(paths) == 1:
            raise InputError(f"{folder} holds the results of a batch; give this file another folder")
        outcomes = batch.fit_files(paths, folder, redo=options.redo, conditions=options.conditions, **settings)
        return _print_batch(outcomes, folder)
    if options.conditions:
        raise InputError(
            f"--conditions compares the files of a batch, but only {paths[0]} was given; name the others too"
        )
    written = {(folder / name).resolve() for name in outputs.EVERY_OUTPUT}
    for path in (paths[0], *recipe.companions(paths[0]).values()):
        if path.resolve() in written:
            raise InputError(f"the results would replace {path}; give another folder with -o")
    check_replaceable(folder, outputs.OUTPUTS)
    _print_summary(save(recipe.fit(paths[0]), folder))
    print(f"wrote {folder / 'report.html'}, with the maps and tables beside it")
    return 0


def _print_summary(summary: Mapping[str, Any]) -> None:
    source, regions = summary["input"], summary["regions"]
    print(f"{source['source']}: {' x '.join(map(str, source['shape']))}, {source['format']}")
    for note in summary["notes"]:
        print(f"- {note}")
    print(f"route: {summary['route']}")
    print_lifetimes(summary)
    if summary["shape"]:
        flagged = [f"{name} {_share(count, summary)}" for name, count in summary["flag_counts"].items() if count]
        flags = f"; flagged: {', '.join(flagged)}" if flagged else ""
        print(f"pixels with a value: {_share(summary['pixels_with_value'], summary)}{flags}")
    for region in regions[:_LISTED_REGIONS]:
        print(_region_line(region, summary))
    if len(regions) > _LISTED_REGIONS:
        print(f"and {len(regions) - _LISTED_REGIONS} more in regions.csv")


def _share(pixels: int, summary: Mapping[str, Any]) -> str:
    share = pixels / summary["pixels"]
    return f"{share:.1%}" if share >= 0.001 or not pixels else f"{pixels} pixel{'s' * (pixels > 1)}"


def _region_line(region: Mapping[str, Any], summary: Mapping[str, Any]) -> str:
    def pair(prefix: str) -> str:
        amp, intensity = (region.get(f"{prefix}tau_{mean}_ns") for mean in ("amp", "int"))
        return "no value" if amp is None else f"tau_amp {amp:.4g} ns, tau_int {intensity:.4g} ns"

    where = [f"frame {region['frame']}"] if "frame" in region else []
    where += [region.get("name") or f"region {region['label']}"] if "roi" in summary["files"] else []
    text = f"summed {pair('')}; median pixel {pair('median_')}" if summary["shape"] else pair("")
    median, weighted = region["median_tau_int_ns"], region["weighted_median_tau_int_ns"]
    if median and abs(weighted / median - 1) > _NOTABLE:
        text += f"; median by light {pair('weighted_median_')}"
    if (
        not summary["shape"]
        and "fraction_1" not in region
        and all(region.get(name) is not None for name in ("tau1_ns", "tau2_ns", "fraction"))
    ):
        text += f"; components {region['tau1_ns']:.4g} ns ({region['fraction']:.0%}) and {region['tau2_ns']:.4g} ns"
    names = ["interacting_fraction"] if "interacting_fraction" in region else ["fraction_1", "fraction_2", "fraction_3"]
    if shares := [with_sigma(region[name], region[f"{name}_sigma"]) for name in names if region.get(name) is not None]:
        text += f"; {'interacting fraction' if len(names) == 1 else 'fractions'} {', '.join(shares)}"
    if region.get("fret_efficiency") is not None:
        text += f"; FRET efficiency {region['fret_efficiency']:.3f}"
    return f"{', '.join(where)}: {text}" if where else text


def _print_batch(outcomes: "Sequence[FileOutcome]", folder: Path) -> int:
    for outcome in outcomes:
        if outcome.status == "failed":
            print(f"{outcome.folder.name}: failed: {outcome.error}", file=sys.stderr)
        else:
            regions = outcome.summary["regions"]
            more = f"; {len(regions) - 1} more in regions.csv" * (len(regions) > 1)
            print(f"{outcome.folder.name}: {_region_line(regions[0], outcome.summary)}{more}")
    print_lifetimes(next((outcome.summary for outcome in outcomes if outcome.summary), {}))
    notes = [outcome.summary["notes"] for outcome in outcomes if outcome.summary]
    if notes and notes[0]:
        print("For the first file (each report has its own):", *notes[0], sep="\n- ")
    fitted, kept, failed = (sum(job.status == status for job in outcomes) for status in ("fitted", "kept", "failed"))
    print(f"{fitted} fitted, {kept} kept from an earlier run, {failed} failed; see {folder / 'report.html'}")
    return int(failed > 0)
