"""The choice of a route: a shipped model, or maximum likelihood. A network is trained only on request."""

import math
from dataclasses import dataclass

import numpy as np

from flimfpga.calibration.components import lifetimes
from flimfpga.calibration.corrections import own_windows
from flimfpga.calibration.likelihood import GATE, SHIFT
from flimfpga.calibration.model import resolved_ns
from flimfpga.calibration.result import Calibration
from flimfpga.calibration.whole import Whole
from flimfpga.common.errors import InputError
from flimfpga.fitting.fractions import Unmixer
from flimfpga.fitting.inputs import Inputs
from flimfpga.fitting.placement import Placement, place, start_for, table_for, time_scales
from flimfpga.fixed.linear import model_of
from flimfpga.fixed.model import Model
from flimfpga.fixed.model_file import load_model, shipped_names
from flimfpga.physics.instrument import PRESETS, Detector, Instrument, Prior
from flimfpga.physics.simulator import FWHM_SIGMAS

_FEWEST_BINS, _TRAINED_BINS = 16, 256
_STRONG = 0.15  # Of the light. Such a component may be all that some pixels have.
_WITHIN = 1.5, 0.9  # The sample's lifetimes keep these factors inside a model's range, so that its pixels do.


@dataclass(frozen=True, eq=False)
class Route:
    """A model, where the data lie on its axis, and how it was come by. One for fractions has its `unmixer`."""

    model: Model
    placement: Placement
    origin: str
    unmixer: Unmixer | None = None


def _lifetime_objection(found: Calibration, model: Model, scale: float) -> str | None:
    (shortest, longest), (taus_ns, shares) = np.multiply(model.ranges.tau_ns, scale), found.components
    means = lifetimes(shares, taus_ns)
    short_ns, long_ns = means.tau_amp_ns, max(means.tau_int_ns, taus_ns[shares > _STRONG].max(initial=0))
    # A network knows components down to its instrument's shortest, although it trusts means that are shorter.
    too_short = (
        short_ns < _WITHIN[0] * shortest or taus_ns[shares > _STRONG / 3].min() < model.instrument.tau1_ns[0] * scale
    )
    if too_short or long_ns > _WITHIN[1] * longest:
        tau_ns = taus_ns.min() if too_short else long_ns
        return f"a lifetime of {tau_ns:.3g} ns is not well within its {shortest:.2g} to {longest:.2g} ns"
    return None


def _suited(found: Calibration, model: Model, *, raw: bool, any_lifetime: bool) -> Placement | str:
    """At the first time scale that suits the sample's lifetimes. With `any_lifetime`, pixels beyond get a flag."""
    scales = list(time_scales(found.timing, model.instrument, raw=raw))
    reasons = []
    for scale in scales:
        reasons.append(_lifetime_objection(found, model, scale) or place(found, model, scale, raw=raw))
        if isinstance(reasons[-1], Placement):
            return reasons[-1]
    return place(found, model, scales[0], raw=raw) if any_lifetime else reasons[0]


def _shipped_in_order(inputs: Inputs, gate_ns: float, kind: str) -> list[str]:
    """The likeliest to suit come first."""
    timing, named = inputs.given.timing, inputs.instrument and inputs.instrument.name
    wide = gate_ns > timing.window_ns / 5
    detector = Detector.SPAD if wide else Detector.ICCD if inputs.given.gated else Detector.TCSPC

    def unlikeness(each: Instrument) -> tuple:
        return each.name != named, each.detector is not detector, abs(math.log(each.bins / timing.bins))

    names = (f"{each.name}-{kind}" for each in sorted(PRESETS.values(), key=unlikeness))
    return [name for name in names if name in shipped_names()]


def likely_windows(inputs: Inputs, whole: Whole) -> tuple[np.ndarray, int] | None:
    """The table, and the number of windows, that the rest of a calibration will most likely lead to."""
    timing, model = inputs.given.timing, inputs.model
    if not isinstance(model, Model):
        if not (names := _shipped_in_order(inputs, whole.instrument[GATE], model)):
            return None
        model = load_model(names[0])
    scale = next(time_scales(timing, model.instrument, raw=False))
    start_ns = start_for(timing, whole.irfs.centres_ns + whole.instrument[SHIFT], model.instrument, scale)
    return table_for(timing, whole.live, model, scale, start_ns)[0], model.windows


def _shipped(inputs: Inputs, found: Calibration, kind: str, *, raw: bool, needed: bool) -> Route | str:
    names, reasons = _shipped_in_order(inputs, found.irfs.pulse[GATE], kind), []
    for any_lifetime in (False, True)[: 1 + needed]:
        for name in names:
            placed = _suited(found, load_model(name), raw=raw, any_lifetime=any_lifetime)
            if isinstance(placed, Placement):
                return Route(load_model(name), placed, "shipped")
            reasons.append(f"{name}: {placed}")
    return next(iter(reasons), "none is installed")


def trainable(found: Calibration) -> bool:
    """A network reads even steps, and enough of them to fill its windows."""
    return found.timing.delays_ns is None and found.timing.bins >= _FEWEST_BINS


def instrument_for(found: Calibration) -> tuple[Instrument, float]:
    """An instrument to train for, and its time scale. Its ranges are rounded, so that similar data share a model."""
    timing, irfs, (taus_ns, shares) = found.timing, found.irfs, found.components
    taus_ns, limits_ns = taus_ns[shares > 0.05], resolved_ns(found.axis, irfs.pulse)
    shortest = 2.0 ** math.floor(math.log2(max(taus_ns.min() / 4, limits_ns[0] / 2)))
    longest = 2.0 ** math.ceil(math.log2(taus_ns.max() * 2))
    longest = min(longest, max(limits_ns[1], longest / 2))
    scale = 4.0 ** round(math.log(math.sqrt(shortest * longest) / 0.8, 4))

    span = min(timing.window_ns, timing.period_ns, max(12 * longest, _TRAINED_BINS * timing.bin_ns)) / timing.bin_ns
    merged = math.ceil(round(span) / _TRAINED_BINS)
    bin_ns, bins = timing.bin_ns * merged, math.ceil(round(span) / merged)
    gate_ns = round(irfs.pulse[GATE] / bin_ns * 4) * bin_ns / 4 if irfs.pulse[GATE] > 1.01 * timing.bin_ns else 0.0
    fwhm_ns, step_ns = 2.0 ** round(math.log2(FWHM_SIGMAS * irfs.edge_ns)), bins * bin_ns / 32
    first_ns = gate_ns / 2 + 2 * fwhm_ns + step_ns
    reach_ns = (math.ceil(np.ptp(irfs.centres_ns) / step_ns) + 2) * step_ns

    def scaled(*times_ns: float) -> tuple:
        return tuple(float(f"{time_ns / scale:.7g}") for time_ns in times_ns)

    (middling,) = scaled(math.sqrt(shortest * longest))
    return Instrument(
        name="automatic",
        detector=Detector.ICCD if found.noise.analog else Detector.TCSPC,
        bins=bins,
        bin_ns=scaled(bin_ns)[0],
        period_ns=float(f"{min(timing.period_ns, 20 * bins * bin_ns) / scale:.4g}"),
        gate_ns=scaled(gate_ns)[0],
        irf_fwhm_ns=scaled(fwhm_ns / 2, fwhm_ns * 1.5),
        irf_centre_ns=scaled(first_ns, first_ns + reach_ns),
        jitter_ns=scaled(fwhm_ns / 20)[0],
        tau1_ns=(*scaled(shortest), middling),
        tau2_ns=(middling, *scaled(longest)),
        mono_share=0.3,
        prior=Prior.LOG,
    ), bin_ns / scaled(bin_ns)[0]


def _for_fractions(unmixer: Unmixer) -> Route:
    """The model is made for the data's own windows, so it suits any data."""
    model, classes = model_of(unmixer.program, "fractions"), len(unmixer.program.contexts)
    placement = Placement(
        time_scale=1.0,
        start_ns=0.0,
        table=unmixer.corrector.axis.table,
        transfer=None,
        live=(0, model.instrument.bins),
        irfs=np.empty((classes, 0)),
        astray=np.zeros(classes, bool),
    )
    return Route(model, placement, "worked-out", unmixer)


def choose(inputs: Inputs, found: Calibration, *, needs_network: bool, raw: bool = False) -> Route | str:
    """The network to use, or why maximum likelihood is used instead."""
    if found.common:
        return _for_fractions(Unmixer(own_windows(found), found.common, raw))
    wanted = inputs.model
    if isinstance(wanted, Model):
        placed = _suited(found, wanted, raw=raw, any_lifetime=True)
        if isinstance(placed, str):
            raise InputError(f"{wanted.name} does not suit these data: {placed}; leave out --model, or train one")
        return Route(wanted, placed, "given")
    shipped = _shipped(inputs, found, wanted, raw=raw, needed=needs_network)
    if isinstance(shipped, Route):
        return shipped
    reason = f"no shipped model covers these data ({shipped})"
    if not needs_network:
        return f"as {reason}"
    if not trainable(found):
        raise InputError(
            f"{reason}, and a network needs {_FEWEST_BINS} evenly spaced gates; fit them with --method mle"
        )
    from flimfpga import training

    try:
        instrument, scale = instrument_for(found)
        placed = place(found, model := training.cached_model(instrument, wanted), scale, raw=raw)
    except InputError as error:
        placed = str(error)
    if isinstance(placed, str):
        raise InputError(f"{reason}, and none can be trained for them ({placed}); fit them with --method mle")
    return Route(model, placed, "trained")
