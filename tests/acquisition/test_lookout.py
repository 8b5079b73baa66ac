import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from flimfpga.acquisition.cameras import CameraSource
from flimfpga.acquisition.lookout import Lookout
from flimfpga.file_fit import Recipe
from flimfpga.firmware.interface.frames import ResultFrame, Tally
from flimfpga.firmware.interface.inputs.gates import Camera
from flimfpga.fitting.plan import make_plan
from flimfpga.fixed import cpu
from flimfpga.fixed.pixels import Pixels
from flimfpga.physics.phantom import Phantom
from tests.fitting.dyes import Bench


def spad(photons=4000, seed=0):
    """A wide gate, and much pile-up."""
    return Phantom("spad64", (96, 96), photons=photons, relief_mm=0, seed=seed)


def lit(counts, level):
    return np.minimum(counts + np.random.default_rng(0).poisson(level, counts.shape), 255).astype(np.uint16)


def results(plan, counts):
    return cpu.run(plan.model, plan.front_end, plan.frame(counts)[0])


@pytest.fixture(scope="module")
def agrees():
    first = spad().record()
    plan = make_plan(first, raw=True, pooling=False, instrument="spad64", irf=spad().irf())
    return lambda counts: Lookout(plan, first).agrees(counts.sum((0, 1)), results(plan, counts))


@pytest.mark.parametrize("phantom", [spad(), spad(8000), spad(400), spad(seed=3)])
def test_another_brightness_or_another_sample_is_no_drift(agrees, phantom):
    assert agrees(phantom.record(1))


def test_stray_light_that_dims_with_the_laser_is_drift(agrees):
    """The calibrated dark level is then as much as the light, and would halve a pooled tau_int."""
    assert not agrees(spad(10).record(1))


def test_a_closed_shutter_is_no_drift(agrees):
    assert agrees(np.zeros_like(spad().record()))


@pytest.mark.parametrize("level", [1, 3, 20])
def test_flat_light_is_seen_behind_a_wide_gate(agrees, level):
    """These lengthen tau_int by 3 to 58 %."""
    assert not agrees(lit(spad().record(1), level))


def test_a_pulse_that_has_moved_by_one_gate_is_seen(agrees):
    assert not agrees(np.roll(spad().record(1), 1, -1))


class Tissue(Bench):
    """It fills the field, and its long component is nearly flat behind a wide gate."""

    SHAPE, TAUS_NS, PHOTONS = (64, 64), np.array([0.8, 4.0]), {"spad64": 3000, "spad16": 900}

    def __init__(self, name, seed=0):
        super().__init__(name)
        self.rng = np.random.default_rng(seed)
        texture = gaussian_filter(self.rng.normal(size=self.SHAPE), 3, mode="wrap")
        self.brightness = np.exp(0.25 * texture / texture.std())
        self.options = {"instrument": name, "irf": self.irf()}

    def frame(self, stray=0.0, tau=1.0, gain=1.0, moved=0, blur=0.0):
        """`stray` is a share of the light, and `tau` a factor on both lifetimes."""
        photons = self.PHOTONS[self.instrument.name]
        light = gain * photons * gaussian_filter(np.roll(self.brightness, moved, 1), blur, mode="wrap")
        return self.record(self.expected(tau * self.TAUS_NS, light) + stray * photons / self.instrument.bins)


class StandIn:
    """For `Boards`, with a camera that sends these frames, and the CPU as the engine."""

    def __init__(self, frames):
        self._frames = iter(frames)
        self.check_shape = self.obstacle = lambda *_: None

    def capture(self, camera):
        return next(self._frames).reshape(camera.pixels, -1)

    def load(self, model, front_end, header, camera):
        self._loaded = SimpleNamespace(model=model, front_end=front_end, header=header, camera=camera)

    def frames(self):
        loaded = self._loaded
        for number in itertools.count():
            words = self.capture(loaded.camera)
            found = cpu.run(loaded.model, loaded.front_end, Pixels(words, **loaded.header.description))
            yield ResultFrame(found, number, 0, Tally(0, 1, words.sum(0)))


def filmed(tissue, changes, count):
    """The median tau_int of a camera's first frames. It calibrates on a plain one; the last of `changes` lasts."""
    frames = (tissue.frame(**each) for each in itertools.chain([{}], changes, itertools.repeat(changes[-1])))
    camera = Camera(pixels=tissue.brightness.size, gates=tissue.instrument.bins)
    source = CameraSource(StandIn(frames), "camera", tissue.SHAPE, camera, Recipe(tissue.options))
    return np.array([np.median(shot.maps.tau_int_ns) for shot in itertools.islice(source.shots(endless=True), count)])


@pytest.mark.parametrize("name", Tissue.PHOTONS)
@pytest.mark.parametrize("stray", [0.05, 0.4])
@pytest.mark.parametrize("seed", range(2))
def test_stray_light_on_a_full_field_costs_two_frames_and_moves_no_lifetime(name, stray, seed):
    before, *lit, after, later = filmed(Tissue(name, seed), [{}, {"stray": stray}], 5)
    assert np.isnan(lit).all()
    assert [after, later] == pytest.approx([before] * 2, rel=0.04)


@pytest.mark.parametrize("name", Tissue.PHOTONS)
def test_stray_light_that_creeps_in_moves_no_lifetime(name):
    taus_ns = filmed(Tissue(name), [{"stray": 0.005 * step} for step in range(30)], 24)
    assert np.isfinite(taus_ns).mean() > 0.6
    assert np.nanmax(abs(taus_ns / taus_ns[0] - 1)) < 0.06


def test_stray_light_that_undoes_a_shorter_lifetime_is_seen():
    taus_ns = filmed(Tissue("spad16"), [{"tau": 0.85}, {"tau": 0.85, "stray": 0.1}], 4)
    assert np.isnan(taus_ns).tolist() == [False, True, True, False]
    assert taus_ns[-1] == pytest.approx(taus_ns[0], rel=0.04)


@pytest.mark.parametrize("name", Tissue.PHOTONS)
@pytest.mark.parametrize(
    "change", [{"tau": 1.15}, {"tau": 0.7, "gain": 0.7}, {"gain": 0.5}, {"moved": 9}, {"blur": 4}], ids=str
)
def test_a_change_of_the_sample_costs_no_frame(name, change):
    assert np.isfinite(filmed(Tissue(name), [{}, change], 5)).all()


@pytest.mark.parametrize("name", Tissue.PHOTONS)
def test_a_replay_follows_stray_light_on_a_full_field(name):
    tissue = Tissue(name)
    first, second, stray = tissue.frame(), tissue.frame(), tissue.frame(stray=0.1)
    plan = make_plan(first, **tissue.options)
    assert plan.follow(second) is plan

    def tau_ns(counts):
        own = plan.follow(counts)
        return np.median(own.maps(results(own, counts)).tau_int_ns)

    assert tau_ns(stray) == pytest.approx(tau_ns(second), rel=0.04)
