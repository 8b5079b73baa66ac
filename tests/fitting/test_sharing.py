"""How a fit is shared among the cores changes no map."""

import numba
import numpy as np
import pytest

import flimfpga
from flimfpga.fitting import encoding, pixelwise
from tests.fitting.dyes import Bench


def fitted(centre_ns, cores, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", cores)
    bench = Bench(centre_ns=centre_ns)
    return flimfpga.fit(bench.dye(1.5, 200, (128, 130)), irf=bench.irf(), instrument="tcspc256")


def assert_same(maps, others):
    for name, values in maps.arrays.items():
        np.testing.assert_array_equal(values, others.arrays[name], name)
    assert maps.summary["regions"] == others.summary["regions"]


@pytest.mark.parametrize("centre_ns", [1.0, 2.5])
def test_the_windows_that_are_read_during_calibration_are_used_wherever_the_pulse_lies(centre_ns, monkeypatch):
    alone, encode, guesses = fitted(centre_ns, 1, monkeypatch), encoding.ModelWindows.encode, []

    def watched(self, part, cube, ahead):
        guesses.append(np.array_equal(ahead.table, self.corrector.axis.table))
        return encode(self, part, cube, ahead)

    monkeypatch.setattr(encoding.ModelWindows, "encode", watched)
    assert_same(fitted(centre_ns, 3, monkeypatch), alone)
    assert guesses == [True]


def test_a_wrong_guess_of_the_windows_is_thrown_away(monkeypatch):
    alone, likely = fitted(1.0, 1, monkeypatch), pixelwise.likely_windows
    monkeypatch.setattr(pixelwise, "likely_windows", lambda *given: (np.roll(likely(*given)[0], 3), 16))
    assert_same(fitted(1.0, 3, monkeypatch), alone)


@pytest.mark.parametrize("method", ["auto", "mle"])
def test_a_list_of_decays_is_fitted_as_if_pooling_were_off(method):
    bench = Bench()
    rows = bench.record(2000 * bench.response.shapes(bench.rng.uniform(0.6, 3, (900, 1)), np.ones((900, 1)), 0.02))
    options = {"irf": bench.irf(), "instrument": "tcspc256", "method": method}
    maps, alone = (flimfpga.fit(rows.reshape(30, 30, -1), binning=binning, **options) for binning in (None, 1))
    assert not maps.summary["calibration"]["pooling"]
    assert any("unrelated" in note for note in maps.summary["notes"])
    np.testing.assert_array_equal(maps.tau_amp_ns, alone.tau_amp_ns)
