import numpy as np
import pytest

from flimfpga.calibration import detector
from flimfpga.physics.instrument import Detector
from tests.fitting.dyes import Bench


@pytest.mark.parametrize("scale", [1, 4, 0.37])
def test_what_a_photon_is_worth(scale):
    rows = Bench().dye(1.5, shape=(200,)).astype(np.float32) * scale
    noise = detector.estimate_noise(rows, rows, None, None)
    assert not noise.analog
    assert noise.scale == (pytest.approx(scale, rel=0.05) if scale < 1 else scale)


@pytest.mark.parametrize("stated", [Detector.ICCD, None])
def test_an_intensifier_is_recognised_with_its_gain(stated):
    rows = Bench("iccd176", gain_adu=3).dye(0.6, 3000, shape=(200,), background=0).astype(np.float32)
    noise = detector.estimate_noise(rows, rows, stated, None)
    assert noise.analog
    assert (noise.scale, noise.floor) == pytest.approx((6, 3.8**2), rel=0.15)


def test_bins_that_are_empty_by_chance_stay_live():
    counts = np.concatenate([np.zeros(10), np.full(100, 50), [0], np.full(50, 50), 50 * 0.9 ** np.arange(60) // 1])
    counts[-30:] = np.arange(30) % 7 == 0
    assert np.flatnonzero(~detector.live_bins(counts)).tolist() == [*range(11), 110]


@pytest.mark.parametrize("photons", [2, 100, 5000])
def test_a_clipping_level_is_found_only_where_there_is_one(photons):
    rows = Bench().dye(1.5, photons, shape=(500,))
    assert detector.find_clip_level(rows, rows.max(1)) == np.inf
    rows = np.minimum(rows, 90)
    assert detector.find_clip_level(rows, rows.max(1)) == (90 if photons == 5000 else np.inf)
