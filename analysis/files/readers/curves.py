"""Which of a file's curves is the decay, and which the IRF. A curve is never its own IRF."""

from collections.abc import Mapping, Sequence

import numpy as np

from flimfpga.analysis.files.measurement import Measurement
from flimfpga.analysis.files.readers.request import ReadRequest

_WIDTH_AT = 0.1  # of the peak, above the floor
_NARROWER = 2  # An IRF is at least this much narrower than a decay that it can serve.
_PEAK_SIGMAS = 10  # A lower peak is noise.
_SAME_SHAPE = 0.05  # The share of the light that has come by any time differs by less.
_PARTS = ("block", "dataset", "channel", "frame", "z")


def choose_curve(option: str, curves: Mapping[str, np.ndarray], request: ReadRequest, also: Sequence[str] = ()) -> str:
    """The brightest curve that is not named for another role. Beside each other, an IRF and a decay go by width."""
    widths = {name: _width(curve) for name, curve in curves.items()}
    names, why = request.suited(list(curves)), "the brightest"
    if request.role == "data":
        widest = max((widths[name] for name in names if widths[name] < np.inf), default=0)
        if len(decays := [name for name in names if _NARROWER * widths[name] > widest]) < len(names):
            names, why = decays, "the brightest that is not as narrow as an IRF"
    elif request.role == "irf" and (own := request.own(option) or "") in curves:
        request.preferred, why = {}, "the narrowest"
        narrow = [name for name in names if name != own and _NARROWER * widths[name] <= widths[own]]
        names = sorted(narrow, key=widths.__getitem__)[:1] or (names if own not in names else [own])
    totals = {name: np.sum(curves[name] - curves[name].min(), dtype=float) for name in names}
    return request.choose(option, list(curves), lambda: max(totals, key=totals.__getitem__), why, also)


def check_not_own(irf: Measurement, data: Measurement, request: ReadRequest) -> None:
    """Refuse an IRF that is the data, a part of them, or a copy. Every lifetime would come out near 0."""
    differs = [
        option
        for option in _PARTS
        if irf.selected.get(option) != data.selected.get(option)
        and not {irf.selected.get(option), data.selected.get(option)} & {"sum", "all"}
    ]
    # SPCM stores an image's summed decay in a block beside it.
    summed = "block" in differs and irf.counts.ndim < data.counts.ndim
    if (request.is_data_file and (not differs or (summed and _alike(irf, data)))) or _equal(irf.counts, data.counts):
        choices = [f"--{option} and {request.flag(option)}" for option in irf.available if option in _PARTS[:3]]
        raise request.error(
            "gives the same curve for the IRF as for the data, and a decay is not its own IRF; "
            + "".join(f"choose two with {flags}, " for flags in choices[:1])
            + "give the IRF's own file, or leave out --irf"
        )


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    """One pixel decides nearly always, which saves a pass over both."""
    middle = tuple(size // 2 for size in first.shape[:-1])
    return first.shape == second.shape and all(np.array_equal(first[at], second[at]) for at in (middle, ...))


def _alike(first: Measurement, second: Measurement) -> bool:
    """Whether two summed curves have one shape, whatever their bins."""
    shares = []
    for counts in (first.counts, second.counts):
        curve = counts.sum(tuple(range(counts.ndim - 1)), dtype=float)
        so_far = np.cumsum([0, *np.maximum(curve - np.quantile(curve, 0.1), 0)])
        shares.append(np.interp(np.linspace(0, 1, 65), np.linspace(0, 1, len(so_far)), so_far / max(so_far[-1], 1)))
    return bool(np.abs(shares[0] - shares[1]).max() < _SAME_SHAPE)


def _width(curve: np.ndarray) -> float:
    """In bins. It is infinite for a curve with no peak."""
    lit = np.trim_zeros(np.asarray(curve, float))
    if not lit.size:
        return np.inf
    floor = np.quantile(lit, 0.1)
    height = lit.max() - floor
    return float((lit > floor + _WIDTH_AT * height).sum()) if height > _PEAK_SIGMAS * abs(lit.max()) ** 0.5 else np.inf
