import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import exponnorm, norm

from flimfpga.physics.forward import convolve, decay, mean_lifetimes
from flimfpga.physics.instrument import Instrument, preset
from flimfpga.physics.simulator import FWHM_SIGMAS, Pulse, Response, record


def exact(times, tau, centre, sigma, period, gate=0.0):
    """A Gaussian pulse's decay in closed form, summed over pulses, as a density or as its mean over a gate."""
    law = exponnorm(tau / sigma, centre, sigma)
    at = times[:, None] + period * np.arange(-1, 40)
    return ((law.cdf(at + gate / 2) - law.cdf(at - gate / 2)) / gate if gate else law.pdf(at)).sum(1)


@given(tau=st.floats(0.1, 8), bins=st.integers(100, 400), centre=st.floats(0.7, 2))
def test_decay_matches_the_closed_form_in_windows_shorter_and_longer_than_the_period(tau, bins, centre):
    times = (np.arange(bins) + 0.5) * 0.039
    irf = sum(norm.pdf(times, centre + 12.5 * pulse, 0.09) for pulse in (0, 1))
    expected = exact(times, tau, centre, 0.09, 12.5)
    assert np.abs(decay(tau, irf=irf, bin_ns=0.039, period_ns=12.5) - expected).max() < 2e-3 * expected.max()


@given(shift=st.integers(0, 249), tau=st.floats(0.1, 20))
def test_a_pulse_may_wrap_round_the_window(shift, tau):
    irf = norm.pdf(np.arange(250), 100, 4)
    curves = [decay(tau, irf=curve, bin_ns=0.05, period_ns=12.5) for curve in (irf, np.roll(irf, shift))]
    np.testing.assert_allclose(curves[1], np.roll(curves[0], shift), atol=1e-12)
    assert curves[0].sum() == pytest.approx(1)


def test_a_single_pulse_leaves_nothing_before_it():
    curve = decay(5.0, irf=norm.pdf(np.arange(200), 50, 2), bin_ns=0.05, period_ns=np.inf)
    assert np.abs(curve[:30]).max() < 1e-12 < curve[-1]


@pytest.mark.parametrize("name", ["tcspc256", "iccd176", "spad64"])
@pytest.mark.parametrize("tau", [0.15, 1.0, 4.0])
def test_simulated_shapes_match_the_closed_form_through_the_gate(name, tau):
    instrument = preset(name)
    pulse = Pulse(centre_ns=instrument.irf_centre_ns[0], fwhm_ns=instrument.irf_fwhm_ns[0])
    times, gate = (np.arange(instrument.bins) + 0.5) * instrument.bin_ns, instrument.gate_ns or instrument.bin_ns
    expected = exact(times, tau, pulse.centre_ns, pulse.fwhm_ns / FWHM_SIGMAS, 12.5, gate)
    found = Response(instrument, pulse).shapes(np.array([[tau]]), np.ones((1, 1)))[0]
    assert np.abs(found - expected / expected.sum()).max() < 3e-3 * found.max()


def test_skew_keeps_the_mean_and_an_echo_arrives_late():
    instrument = Instrument(bins=500, bin_ns=0.025, period_ns=12.5)
    times = (np.arange(500) + 0.5) * 0.025
    skewed = Response(instrument, Pulse(centre_ns=2, fwhm_ns=0.2, skew_ns=0.1)).irf()
    echoed = Response(instrument, Pulse(centre_ns=2, fwhm_ns=0.2, echo_share=0.1, echo_ns=3)).irf()
    assert skewed @ times == pytest.approx(2, abs=1e-3)
    assert skewed @ (times - 2) ** 3 > 0
    assert echoed[times > 4].sum() == pytest.approx(0.1, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "mean", "variance"),
    [
        ("tcspc256", 100, 100),
        ("iccd176", 123 + 800, 2 * 64 * 100 + 3.8**2),
        ("spad64", 255 * (1 - np.exp(-100 / 255)), 255 * (1 - np.exp(-100 / 255)) * np.exp(-100 / 255)),
    ],
)
def test_each_detector_has_its_own_noise(name, mean, variance):
    words = record(preset(name), np.full(50_000, 100.0), np.random.default_rng(0))
    assert words.mean() == pytest.approx(mean, rel=0.003)
    assert words.var() == pytest.approx(variance, rel=0.03)


def test_the_two_mean_lifetimes():
    assert mean_lifetimes(np.array([1.0, 3.0]), np.array([0.5, 0.5])) == (2.0, 2.5)


@given(st.integers(12, 99), st.floats(0.02, 30), st.sampled_from([100.0, 99.3, 60.0, 102.5, 300.0, np.inf]))
def test_an_excitation_may_leave_out_its_dark_end(lit, tau, period):
    excitation, (whole, short) = np.zeros(100), np.empty((2, 100))
    excitation[:11] = np.arange(11, 0, -1)
    convolve(excitation, tau, 1.0, period, whole)
    convolve(excitation[:lit], tau, 1.0, period, short)
    np.testing.assert_allclose(short, whole, atol=1e-12)
