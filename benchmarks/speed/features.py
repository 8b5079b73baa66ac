"""What is timed. Each group yields a feature's name and its cost, for an image of one size."""

import dataclasses
import functools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import ptufile
import scipy.io
import tifffile
from phasorpy.lifetime import phasor_to_apparent_lifetime
from phasorpy.phasor import phasor_divide, phasor_from_signal

import flimfpga
from benchmarks import driver
from benchmarks.dim.scoring import phasor_filter_median
from benchmarks.papers.acquisition import Acquisition
from benchmarks.papers.least_squares import marquardt
from benchmarks.speed.measure import Cost, call, command
from flimfpga.analysis.pictures import report
from flimfpga.analysis.statistics.summary import summarise
from flimfpga.fitting.plan import make_plan
from flimfpga.fixed import cpu
from flimfpga.fixed.decode import decode
from flimfpga.physics.instrument import PRESETS
from flimfpga.physics.phantom import Phantom
from tests.analysis import vendor_files

Timings = Iterator[tuple[str, Cost]]
MIXER, PHASORPY, FLIMLIB = "fit, Mixer", "phasorpy, phase lifetime", "flimlib, two components, one core"
DIM, FILTERED = "fit, 30 photons a pixel", "phasorpy with its median filter, 30 photons a pixel"
ONE_PASS = "one pass over the counts, one core"
_TILE = 256
_REGION_SIDE = 32
_READER_BINS = 32
_FLIMLIB_PIXELS = 1000


@functools.cache
def _tile(preset: str, side: int, relief_mm: float, photons: float) -> tuple[np.ndarray, np.ndarray]:
    phantom = Phantom(preset, (side, side), photons=photons, relief_mm=relief_mm, seed=7)
    return phantom.record(), phantom.irf()


def _image(preset: str, side: int, relief_mm: float = 0, photons: float = 1000) -> list[np.ndarray]:
    """Data and IRF. A large image repeats a smaller one, as simulating it would take longer than all the rest."""
    repeats = max(side // _TILE, 1)
    return [
        x if x.ndim == 1 else np.tile(x, (repeats, repeats, 1))
        for x in _tile(preset, side // repeats, relief_mm, photons)
    ]


def _fit_command(folder: Path, data: np.ndarray, irf: np.ndarray) -> Callable[..., Cost]:
    np.save(folder / "data.npy", data)
    np.save(folder / "irf.npy", irf)
    return functools.partial(command, "fit", folder / "data.npy", "--irf", folder / "irf.npy", "-o", folder / "maps")


def _phase_lifetime(data: np.ndarray, irf: np.ndarray, *, filtered: bool = False) -> np.ndarray:
    phasors = phasor_from_signal(data, num_threads=0)
    if filtered:
        phasors = phasor_filter_median(*phasors, size=3, repeat=2, num_threads=0)
    calibrated = phasor_divide(*phasors[1:], *phasor_from_signal(irf)[1:])
    return phasor_to_apparent_lifetime(*calibrated, frequency=1000 / PRESETS["tcspc256"].window_ns)[0]


def networks(side: int, folder: Path) -> Timings:
    data, irf = _image("tcspc256", side)
    options = {"irf": irf, "instrument": "tcspc256"}
    yield ONE_PASS, call(data.view(np.uint64).max)
    yield "calibration", call(lambda: make_plan(data, **options).front_end)
    by_command = _fit_command(folder, data, irf)
    for name, model in ("Mixer", "mixer"), ("transformer", "diff"):
        plan = make_plan(data, model=model, **options)
        yield f"CPU engine, {name}", call(functools.partial(cpu.run, plan.model, plan.front_end, plan.frame(data)[0]))
        yield f"fit, {name}", call(functools.partial(flimfpga.fit, data, model=model, **options))
        yield f"`flimfpga fit`, {name}", by_command("--instrument", "tcspc256", "--model", model)
    yield "fit, no IRF", call(lambda: flimfpga.fit(data, instrument="tcspc256"))
    yield "fit, 3 × 3 binning", call(lambda: flimfpga.fit(data, binning=3, **options))
    yield PHASORPY, call(lambda: _phase_lifetime(data, irf))
    instrument, rows = plan.model.instrument, data[:_TILE, :_TILE].reshape(-1, len(irf))
    lit = rows[rows.sum(1) > 100][:_FLIMLIB_PIXELS]
    bounds = instrument.tau1_ns, instrument.tau2_ns
    some = Acquisition(instrument=instrument, words=lit, irfs=irf[None] / irf.sum(), bounds=bounds, background=0.02)
    cost = call(lambda: marquardt(some, quick=True))
    yield FLIMLIB, dataclasses.replace(cost, seconds=cost.seconds * side**2 / len(lit))

    maps = flimfpga.fit(data, **options)
    summary = summarise(maps)
    yield "all writers", call(lambda: maps.save(folder / "maps"))
    yield "the report alone", call(lambda: report.write(folder / "report.html", folder / "maps.png", maps, summary))


def variants(side: int, folder: Path) -> Timings:
    dim, irf = _image("tcspc256", side, photons=30)
    fit = functools.partial(flimfpga.fit, irf=irf, instrument="tcspc256")
    yield DIM, call(lambda: fit(dim))
    yield FILTERED, call(lambda: _phase_lifetime(dim, irf, filtered=True))
    yield "`flimfpga fit`, 30 photons a pixel", _fit_command(folder, dim, irf)("--instrument", "tcspc256")
    data = _image("tcspc256", side)[0]
    squares = np.add.outer(np.arange(side) // _REGION_SIDE * side, np.arange(side) // _REGION_SIDE) + 1
    each: dict[str, dict[str, Any]] = {
        "each pixel alone": {"binning": 1},
        "phasors": {"phasors": True},
        "fractions": {"lifetimes_ns": (2.6, "shared")},
        f"a region every {_REGION_SIDE}²": {"roi": squares},
        "dead time": {"dead_time_ns": 100, "dwell_us": 2000},
    }
    for name, keywords in each.items():
        yield f"fit, {name}", call(functools.partial(fit, data, **keywords))
    by_command = _fit_command(folder, data, irf)
    yield (
        "`flimfpga fit --phasors --lifetimes-ns`",
        by_command("--instrument", "tcspc256", "--phasors", "--lifetimes-ns", 2.6, "shared"),
    )
    gates = np.moveaxis(np.ascontiguousarray(np.moveaxis(data, -1, 0)), 0, -1)
    yield "fit, stored bin by bin", call(lambda: fit(gates))


def cameras(side: int, folder: Path) -> Timings:
    data, irf = _image("iccd176", side, relief_mm=20)
    for name, model in ("Mixer", "mixer"), ("transformer", "diff"):
        fit = functools.partial(flimfpga.fit, data, irf=irf, instrument="iccd176", background=123, model=model)
        yield f"fit, an IRF a pixel, {name}", call(fit)
    by_command = _fit_command(folder, data, irf)
    yield "`flimfpga fit`, an IRF a pixel", by_command("--instrument", "iccd176", "--background", 123)
    with driver.streaming(flimfpga.load_model("iccd176-mixer"), side**2) as board:
        frames = board.frames()
        yield "driver, a frame", call(lambda: decode(next(frames).results))


def likelihood(side: int, folder: Path) -> Timings:
    data, irf = _image("spad64", side)
    yield "fit, maximum likelihood", call(lambda: flimfpga.fit(data, irf=irf, instrument="spad64", method="mle"))
    if side <= 512:  # Beyond this the command only repeats the call above.
        yield (
            "`flimfpga fit --method mle`",
            _fit_command(folder, data, irf)("--instrument", "spad64", "--method", "mle"),
        )


def _hdf5(path: Path, counts: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("counts", data=counts, chunks=True)


_WRITERS: dict[str, Callable[[Path, np.ndarray], object]] = {
    "npy": np.save,
    "npz": np.savez,
    "mat": lambda path, counts: scipy.io.savemat(path, {"counts": counts}),
    "h5": _hdf5,
    "tif": lambda path, counts: tifffile.imwrite(path, np.moveaxis(counts, -1, 0), metadata=None),
    "sdt": lambda path, counts: vendor_files.sdt(path, [counts]),
    "ptu": lambda path, counts: ptufile.imwrite(path, counts // 4, 12.8e-9, 0.3999e-9),
    "bin": vendor_files.pq_bin,
    "SwissSPAD.hdf5": lambda path, counts: vendor_files.alligator(path, {"Gate": counts}),
    "TIFF gates": lambda path, counts: vendor_files.gates(path, counts, "B{:03d}.tif".format),
    "PNG gates": lambda path, counts: vendor_files.gates(path, counts.astype(np.uint8), "{:03d}.png".format),
}


def readers(side: int, folder: Path) -> Timings:
    counts = np.ascontiguousarray(_image("tcspc256", side)[0][..., :: 256 // _READER_BINS])
    for kind, write in _WRITERS.items():
        path = folder / "files" / f"scan.{kind.replace(' ', '_')}"
        path.parent.mkdir()
        write(path, counts)
        # Taking the maximum touches every value of a file that is only mapped.
        yield (
            f"read {kind}",
            call(functools.partial(lambda file: flimfpga.read(file).counts.max(), path), fresh_memory=True),
        )
        if kind == "sdt":
            yield "`flimfpga info`, sdt", command("info", path)
        shutil.rmtree(path.parent)


def commands(folder: Path) -> Timings:
    """What does not depend on an image's size."""
    yield "`flimfpga --help`", command("--help")
    for model in "mixer", "diff":
        flimfpga.verify(f"iccd176-{model}")  # This builds and caches the simulators.
        yield f"`flimfpga verify iccd176-{model}`", command("verify", f"iccd176-{model}")
        yield (
            f"`flimfpga train --model {model}`",
            command("train", "--instrument", "tcspc256", "--model", model, "-o", folder / "model.flimnet"),
        )


BY_SIZE = {group.__name__: group for group in (networks, variants, cameras, likelihood, readers)}
