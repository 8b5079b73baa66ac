"""`flimfpga.fit`: check, calibrate, choose a route, fit every pixel, then sum the regions."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flimfpga.analysis.files import imagej
from flimfpga.analysis.files.labels import as_labels
from flimfpga.analysis.files.measurement import Measurement
from flimfpga.analysis.results.maps import Maps
from flimfpga.calibration.calibrate import FirstLook, first_look, refine
from flimfpga.calibration.given import NothingToFit
from flimfpga.calibration.notes import clipping_note
from flimfpga.calibration.result import Calibration
from flimfpga.common.errors import InputError
from flimfpga.common.progress import Progress
from flimfpga.common.threads import beside, blas_on_one_thread
from flimfpga.engines import load_engine
from flimfpga.fitting import pixelwise, route, summed
from flimfpga.fitting.fractions import fraction_names
from flimfpga.fitting.fret import with_fret
from flimfpga.fitting.gathering import Gatherer
from flimfpga.fitting.inputs import Inputs, gather
from flimfpga.fitting.options import Lifetimes, Options, Source, as_numbers
from flimfpga.fitting.overview import Overview
from flimfpga.fitting.phasors import of_every_pixel
from flimfpga.fitting.plan import Plan
from flimfpga.fitting.record import Columns, summary
from flimfpga.fixed.front_end import MIN_COUNTS
from flimfpga.fixed.model import Model
from flimfpga.fixed.pixels import Flag
from flimfpga.physics.instrument import Instrument

_READING = "channel", "block", "frame", "z", "dataset", "axes"
Choice = int | str | None


@blas_on_one_thread()
def fit(
    decays: Source,
    *,
    irf: Source | None = None,
    instrument: Instrument | str | Path | None = None,
    model: Model | str | Path = "mixer",
    engine: str = "cpu",
    method: str = "auto",
    bin_ps: float | None = None,
    period_ns: float | None = None,
    gate_ns: float | None = None,
    detector: str | None = None,
    delays_ns: Sequence[float] | None = None,
    exposures: Sequence[float] | None = None,
    reverse_gates: bool = False,
    skip_ns: Sequence[float] | Sequence[Sequence[float]] | None = None,
    binary_frames: int | None = None,
    dead_time_ns: float | None = None,
    dwell_us: float | None = None,
    clip_level: float | None = None,
    irf_bin_ps: float | None = None,
    reference_ns: float | None = None,
    background: float | Source | None = None,
    min_counts: float = MIN_COUNTS,
    binning: int | None = None,
    components: int = 3,
    roi: np.ndarray | str | Path | None = None,
    donor_ns: float | None = None,
    lifetimes_ns: Lifetimes | None = None,
    phasors: bool = False,
    channel: Choice = None,
    block: Choice = None,
    frame: Choice = None,
    z: Choice = None,
    dataset: str | None = None,
    axes: str | None = None,
    progress: Progress | None = None,
) -> Maps:
    """Lifetime maps of `decays`. Timing comes from the keywords, else from the file, else from `instrument`.

    Args:
        decays: An array (..., Y, X, bins) or (bins,), a `Measurement`, or a file's path.
        irf: (bins,) or one a pixel, with or without a baseline. As a bare array it is free of pile-up. With none, a
            pulse is fitted to the rise.
        instrument: A preset's name, a TOML file or an `Instrument`.
        model: "mixer" or "diff", to have a model of that kind chosen; or a shipped name, a file or a `Model`.
        engine: "cpu", "reference", "hls" or "rtl". All give the same maps.
        method: "mle" fits each pixel by maximum likelihood, and "auto" does so where no shipped model suits the data.
            "network" then trains one.
        bin_ps: The width of a bin, or the step between gates.
        period_ns: The time between laser pulses. It is never guessed.
        gate_ns: The width of a gated camera's gate.
        detector: "tcspc", "iccd" or "spad".
        delays_ns: Of each gate, where the steps are uneven.
        exposures: Of each gate, in any unit, where they differ.
        reverse_gates: The gates were scanned backwards, as were those of the IRF and the background.
        skip_ns: A time to leave out, as (from, to) after the first bin; or a list of those.
        dead_time_ns: Of a TCSPC channel, whose pile-up is then undone; 0 for none.
        dwell_us: How long each pixel was lit, over all the scans that were summed.
        binary_frames: One-bit exposures in each gate of a SPAD, whose pile-up is then undone; 0 for no pile-up.
        clip_level: The value at which the detector saturates. The default is what the file or the data show.
        irf_bin_ps: The width of the IRF's bins, where they are not the data's.
        reference_ns: `irf` is a dye of this lifetime.
        background: The level of each bin, as a number or (Y, X); or a dark or blank scan of the data's shape.
        min_counts: Pixels with fewer photons, after pooling, get no value.
        binning: In place of pooling, fit each pixel with the sum of the odd square around it; with 1, by itself.
        components: The most exponentials in a summed or lone decay, from 1 to 3. Fewer are used if they fit as well.
        roi: A mask or a label image, (Y, X) or the maps' shape; or ImageJ's outlines. Each region's sum is fitted.
        donor_ns: The donor's lifetime without an acceptor. Adds the map 1 − tau_amp / donor_ns, and with
            `lifetimes_ns` the interacting fraction.
        lifetimes_ns: One to three lifetimes that all pixels have, each a number or "shared", to have it fitted. Adds
            the maps of their fractions.
        phasors: Adds the maps of calibrated, pooled phasors.
        channel: For a path, as in `read`; and so are `block`, `frame`, `z`, `dataset` and `axes`.
        progress: Called with the steps done and their number, in place of a progress bar.

    Raises:
        InputError: For input that cannot be used, or that would give wrong lifetimes.

    >>> from flimfpga.physics.phantom import Phantom
    >>> phantom = Phantom("tcspc256", (32, 32))
    >>> maps = fit(phantom.record(), irf=phantom.irf(), instrument="tcspc256")
    >>> bool(np.nanmedian(abs(maps.tau_amp_ns / phantom.truth["tau_amp_ns"] - 1)) < 0.1)
    True
    """
    keywords = locals()
    options = Options(**{field.name: keywords[field.name] for field in dataclasses.fields(Options)})
    decays = _opened(decays, {name: keywords[name] for name in _READING if keywords[name] is not None})
    inputs = gather(decays, options)
    labels, outlines = (None, None) if roi is None else _labels(roi, inputs)
    try:
        overview, out, record = _fit_pixels(inputs, labels, engine, progress)
        if math.isfinite(level := overview.missed_clip_level):
            given = dataclasses.replace(inputs.given, cube=dataclasses.replace(inputs.given.cube, clip_level=level))
            inputs = dataclasses.replace(inputs, given=given, notes=(*inputs.notes, clipping_note(level)))
            overview, out, record = _fit_pixels(inputs, labels, engine, progress)
    except NothingToFit as nothing:
        out = pixelwise.without_values(
            nothing.cube, nothing.live, nothing.flag, min_counts, fraction_names(inputs.given.lifetimes)
        )
        record, regions, shown = summary(inputs, None, "none"), [{"label": 1} | summed.NO_VALUES], {}
        record["notes"].append(f"No pixel has a value: {nothing}.")
    else:
        found, regions, shown = overview.calibration, overview.regions, dict(overview.extras)
        if found.cube.pixels == 1:
            out.values[:, 0] = [regions[0].get(name, values[0]) for name, values in out.by_name.items()]
            out.flags[0] = Flag.TOO_DIM * math.isnan(regions[0]["tau_amp_ns"])
        if phasors:
            shown |= of_every_pixel(Gatherer(inputs, found), out.flags, inputs.shape)
        else:
            shown |= overview.phasors.of_unflagged(out.flags)

    record["settings"] |= {"engine": engine}
    record["regions"] = regions
    if isinstance(decays, Measurement):
        record["input"] = decays.describe()
    if outlines:
        record["region_names"] = {str(label): name for label, name in enumerate(outlines.names, 1)}
        record["notes"] += outlines.notes
    return with_fret(out.maps(inputs.shape, labels=labels, summary=record, **shown), donor_ns)


def _opened(decays: Source, reading: dict[str, Any]) -> np.ndarray | Measurement:
    if isinstance(decays, str | Path):
        from flimfpga.analysis.files.readers import read

        return read(decays, **reading)
    if reading:
        raise InputError(f"{next(iter(reading))} chooses a part of a file; give the file's path, or index the array")
    return decays


def _labels(roi: np.ndarray | str | Path, inputs: Inputs) -> tuple[np.ndarray, imagej.Outlines | None]:
    if isinstance(roi, str | Path):
        from flimfpga.analysis.files.readers import read_labels

        if Path(roi).suffix.lower() in imagej.SUFFIXES:
            outlines = imagej.read_outlines(Path(roi), inputs.shape[-2:])
            return outlines.labels, outlines
        roi = read_labels(roi)
    image = as_numbers(roi, "the ROI")
    if not inputs.shape or image.shape not in (inputs.shape, inputs.shape[-2:]):
        raise InputError(f"the ROI has the shape {image.shape}, but the data's pixels have {inputs.shape[-2:]}")
    return as_labels(image), None


def _plan(inputs: Inputs, look: FirstLook, engine: str) -> tuple[Calibration, Plan | str]:
    """With the network's plan, or why maximum likelihood is used."""
    found, method = refine(look), inputs.options.method
    if found.cube.pixels == 1:
        return found, "as for every lone decay"
    if method == "mle" and engine != "cpu":
        raise InputError(f"--method mle runs no network, so it cannot use --engine {engine}; leave out one of them")
    needs_network = method == "network" or engine != "cpu"
    chosen = "as asked" if method == "mle" else route.choose(inputs, found, needs_network=needs_network)
    if isinstance(chosen, str):
        return found, chosen
    plan = Plan(inputs, found, chosen, pools=inputs.pools)
    _ = plan.windows.word_scale  # The pixels wait for this, so it is worked out while they are being read.
    return found, plan


def _fit_pixels(
    inputs: Inputs, labels: np.ndarray | None, engine: str, progress: Progress | None
) -> tuple[Overview, Columns, dict[str, Any]]:
    look, run = first_look(inputs.given), load_engine(engine)
    ahead, planned = beside(lambda: pixelwise.read_ahead(inputs, look), lambda: _plan(inputs, look, engine))
    found, plan = planned
    overview = Overview(inputs, found, labels)
    if isinstance(plan, Plan):
        return overview, pixelwise.by_network(plan, run, ahead, overview, progress), plan.summary
    if found.cube.pixels == 1:  # Its one region is the whole of it.
        record = summary(inputs, found, f"maximum likelihood, {plan}")
        out = pixelwise.without_values(found.cube, found.axis.live, Flag.TOO_DIM, 0, fraction_names(found.common))
    else:
        gatherer = Gatherer(inputs, found)
        pooled = gatherer.pooling is not None
        record = summary(
            inputs, found, f"maximum likelihood, {plan}", pooled=pooled, is_list=inputs.pools and not pooled
        )
        if inputs.options.method != "mle":
            record["notes"].append(
                "No shipped network suits these data, so they were fitted by maximum likelihood, which is slower."
                + " --method network trains one for them, once, as does flimfpga train." * route.trainable(found)
            )
        out = pixelwise.by_likelihood(gatherer, progress)
    overview.complete(out)
    return overview, out, record
