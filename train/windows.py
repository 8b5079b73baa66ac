"""Where to cut an instrument's bins into windows, and its windows into time tokens."""

import numpy as np

from flimfpga.physics import scenes
from flimfpga.physics.instrument import Instrument
from flimfpga.physics.simulator import Pulse, Response

WINDOWS = 16  # More gain little; docs/models.md has the cost of these.
_PULSES, _DECAYS = 64, 24


def window_edges(instrument: Instrument, windows: int = WINDOWS) -> tuple[int, ...]:
    """The first bin of each window, then the number of bins. With few bins, each is a window.

    Summing over a width w loses information in proportion to w³·p·(d ln p/dt)², where p is a decay's light. So the
    least is lost where each window has an equal share of the cube root of that, averaged over decays and pulses.
    """
    bins = instrument.bins
    if bins <= windows:
        return tuple(range(bins + 1))
    rng, loss = np.random.default_rng(0), np.zeros(bins)
    for centre_ns in np.linspace(*instrument.irf_centre_ns, _PULSES):
        decays = scenes.draw_nominal(instrument, _DECAYS, rng)
        response = Response(instrument, Pulse(centre_ns=centre_ns, fwhm_ns=rng.uniform(*instrument.irf_fwhm_ns)))
        light = response.shapes(decays.taus_ns, decays.amplitudes, scenes.MAX_FLAT_SHARE / 2)
        slope = np.gradient(np.log(light), axis=1)
        loss += (light * (slope - (light * slope).sum(1, keepdims=True)) ** 2).sum(0)
    shares = np.append(0, np.cumsum(np.cbrt(loss)))
    ideal = np.interp(np.linspace(0, shares[-1], windows + 1), shares, np.arange(bins + 1))
    # What each edge has over the least that leaves no window empty must never fall.
    spare = np.maximum.accumulate(np.rint(ideal) - np.arange(windows + 1)).clip(0, bins - windows)
    return tuple((spare + np.arange(windows + 1)).astype(int).tolist())


def token_edges(windows: int, tokens: int) -> list[int]:
    """The first window of each token, then the number of windows. Windows already hold like amounts of information."""
    return [windows * token // tokens for token in range(tokens + 1)]
