"""`acquire` by each sensor input, with two halves, and while the instrument drifts."""

import dataclasses
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import flimfpga
from benchmarks.sensors import replay_photons
from flimfpga.acquisition.boards import Boards
from flimfpga.acquisition.scans import Scan
from flimfpga.file_fit import Recipe
from flimfpga.firmware.interface.design import Input
from flimfpga.firmware.interface.frames import ResultFrame, Tally
from flimfpga.fitting.plan import make_plan
from flimfpga.fixed import reference
from flimfpga.fixed.pixels import Flag, Results
from flimfpga.fixed.windows import window_sums
from flimfpga.physics.phantom import Phantom
from flimfpga.sim.board import SMALL
from flimfpga.sim.transport import SimTransport
from tests.acquisition.test_acquire import assert_same_maps, by_the_reference
from tests.analysis import photon_files

pytestmark = pytest.mark.needs("verilator")
SHAPE = (8, 16)
PHOTONS = dataclasses.replace(SMALL, input=Input.PHOTONS, row_pixels=0, columns=512)  # which builds quickly
BITS = dataclasses.replace(PHOTONS, input=Input.BITS)


class Wired(SimTransport):
    """A board whose sensor the test drives, as a real one's would be."""

    can_play = False


def write_scan(path, frames):
    events = photon_files.scan([frame[:, :, None] for frame in frames], two_way=True, spacing=3)
    timing = {"MeasDesc_Resolution": 39e-12, "MeasDesc_GlobalResolution": 12.5e-9, "TTResult_SyncRate": 80_000_000}
    return photon_files.ptu(path, events, *SHAPE, ImgHdr_BiDirect=1, **timing)


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    """A two-way scan of four frames, as a .ptu file and as counts."""
    phantom = Phantom("tcspc256", SHAPE, photons=60)
    counts = np.stack([phantom.record(number) for number in range(4)])
    path = write_scan(tmp_path_factory.mktemp("scan") / "scan.ptu", counts)
    return SimpleNamespace(path=path, counts=flimfpga.read(path, frame="all").counts, photons=counts.sum())


def test_a_tagger_file_is_sent_as_its_own_records_and_summed(scanned, tmp_path):
    assert replay_photons(SimTransport(PHOTONS), scanned.path, 3, output=tmp_path) == scanned.photons
    recording = flimfpga.Recording(tmp_path)
    assert any("the board cannot pool: it was built without" in note for note in recording.summary["notes"])
    light = scanned.counts.sum(-1)  # of which calibration leaves a bin or two out
    for number, frame in enumerate(recording):
        assert np.allclose(frame.maps.intensity, light[max(number - 2, 0) : number + 1].sum(0), 0.05, 1)


def test_a_frame_of_a_file_that_lacks_lines_is_lost_and_in_no_sum(scanned, tmp_path):
    frames = [*scanned.counts[:2], scanned.counts[2, :5], scanned.counts[3]]
    path = write_scan(tmp_path / "short.ptu", frames)
    with flimfpga.acquire(SimTransport(PHOTONS), replay=path, sum_frames=2) as acquisition:
        found = list(acquisition)
    assert acquisition.summary["board"]["input"] == "photons"
    assert [(frame.number, frame.lost) for frame in found] == [(0, 0), (1, 0), (3, 1)]
    assert np.allclose(found[-1].maps.intensity, scanned.counts[[1, 3]].sum((0, 3)), 0.05, 1)


def test_a_board_that_restarts_is_given_its_running_sum_again(scanned):
    board = SimTransport(PHOTONS)
    with flimfpga.acquire(board, replay=scanned.path, sum_frames=3, frames=8) as acquisition:
        before = list(itertools.islice(acquisition, 7))
        board.board.reset()
        after = next(acquisition)
    assert after.recoveries == 1
    assert_same_maps(after.maps, before[3].maps)


def test_a_taggers_frames_get_no_values_while_the_pulse_has_moved(scanned):
    board = Wired(PHOTONS)
    with pytest.raises(flimfpga.FlimError, match=r"takes a tagger's photons: give --like"):
        flimfpga.acquire(Wired(board.board.design)).__enter__()
    scanner, rng = Scan.read(scanned.path, Recipe()).scanner, np.random.default_rng(0)
    dim = scanned.counts[1]
    frames, receive = iter([dim, np.roll(dim, 12, -1), dim]), board.receive

    def receive_with_a_tagger(size):
        if not board.board.pending("s_photons_t") and next(waiting, None):
            board.board.clock_sensor(0.3)
            board.board.send("s_photons_t", data=scanner.records(next(frames), rng))
        return receive(size)

    with flimfpga.acquire(board, like=scanned.path) as acquisition:
        board.receive, found = receive_with_a_tagger, []
        for _ in range(3):
            waiting = iter([True])
            found.append(next(acquisition))
    assert [np.isfinite(frame.maps.tau_amp_ns).any() for frame in found] == [True, False, True]
    assert [frame.dropped_photons for frame in found] == [0, 0, 0]
    assert acquisition.untrusted == 1


def test_dropped_photons_mark_each_sum_that_lacks_them(scanned):
    with flimfpga.acquire(Wired(PHOTONS), like=scanned.path, sum_frames=2) as acquisition:
        plan, counts = acquisition.plan, scanned.counts[:2].sum(0)
        pixels = plan.frame(counts)[0]
        results, sums = (
            reference.run(plan.model, plan.front_end, pixels),
            window_sums(pixels.words, plan.front_end.windows, plan.model.windows)[0].sum(0),
        )
        acquisition.driver.frames = lambda: (
            ResultFrame(results, number, 0, Tally(dropped, 2, sums)) for number, dropped in enumerate([0, 5, 1, 0, 0])
        )
        assert [frame.dropped_photons for frame in acquisition] == [0, 5, 6, 1, 0]
    assert (acquisition.incomplete, acquisition.untrusted) == (3, 0)


def test_one_bit_frames_give_the_maps_of_their_sums():
    phantom = Phantom("spad16", SHAPE, photons=500)
    options = {"instrument": "spad16", "irf": phantom.irf(), "binning": 1}
    with flimfpga.acquire(SimTransport(BITS), input="bits", replay=phantom.record(), **options) as acquisition:
        [only] = acquisition
    assert acquisition.summary["board"]["input"] == "bits"
    assert_same_maps(only.maps, by_the_reference(make_plan(phantom.record(), raw=True, **options), phantom.record()))
    assert np.array_equal(only.maps.summed.counts, phantom.record().sum((0, 1)))


CAMERA = Phantom("iccd176", SHAPE, photons=5000, relief_mm=0)
OPTIONS = {"instrument": "iccd176", "irf": CAMERA.irf(), "background": CAMERA.dark()}


def test_two_halves_make_one_image():
    options = OPTIONS | {"binning": 1}
    with flimfpga.acquire(["sim", "sim"], replay=CAMERA.record(), **options) as acquisition:
        [only] = acquisition
    assert_same_maps(only.maps, by_the_reference(make_plan(CAMERA.record(), raw=True, **options), CAMERA.record()))


def test_halves_are_paired_by_exposure_whatever_each_loses():
    """The bottom board was started two exposures sooner. Each half's pixel shows its exposure."""

    def half(early, exposures):
        def frames():
            for exposure in exposures:
                results = Results.empty(1)
                results.total[:] = exposure
                yield ResultFrame(results, exposure + early, 0, Tally(0, 1, np.ones(1)))

        transport = SimpleNamespace(name="half", can_play=False)
        counters = {"frames_seen": 7 + early}
        return SimpleNamespace(
            design=SMALL, transport=transport, recoveries=0, frames=frames, counters=lambda: counters
        )

    boards = Boards([half(0, [0, 1, 3, 4, 5, 6, 7]), half(2, [-2, -1, 0, 1, 2, 3, 6, 7])])
    found = [(frame.number, *frame.results.total) for frame in itertools.islice(boards.frames(), 4)]
    assert found == [(0, 0, 0), (1, 1, 1), (3, 3, 3), (6, 6, 6)]


def changed(kind, number):
    counts = CAMERA.record(number)
    return np.roll(counts, 4, -1) if kind == "drift" else counts + np.uint16(counts.mean() - counts.min())


def median_error(frame):
    return np.nanmedian(abs(frame.maps.tau_amp_ns / CAMERA.truth["tau_amp_ns"] - 1))


@pytest.mark.parametrize("kind", ["drift", "stray light"])
def test_a_camera_that_changes_is_flagged_and_then_calibrated_again(kind):
    """One odd frame passes by. Then the change lasts."""
    board = Wired()
    odd = itertools.chain([False, False, True, False], itertools.repeat(True))  # The first is held, to calibrate on.
    board.play(
        (changed(kind, number) if is_odd else CAMERA.record(number)).reshape(-1, 176).T
        for number, is_odd in enumerate(odd)
    )
    with flimfpga.acquire(board, shape=SHAPE, frames=6, timeout_s=20, **OPTIONS) as acquisition:
        frames = list(acquisition)
    flagged = [bool((frame.maps.flags & Flag.UNCALIBRATED).any()) for frame in frames]
    assert flagged == [False, True, False, True, True, False]
    assert all(np.isnan(frame.maps.tau_amp_ns).all() for frame in itertools.compress(frames, flagged))
    assert (frames[-1].renewals, frames[-1].lost) == (1, 1)
    assert median_error(frames[-1]) < median_error(frames[0]) + 0.03


@pytest.mark.parametrize("kind", ["drift", "stray light"])
def test_a_replay_follows_a_change_at_once(kind):
    with flimfpga.acquire(
        "sim", replay=np.stack([CAMERA.record(), CAMERA.record(1), changed(kind, 2)]), **OPTIONS
    ) as run:
        frames = list(run)
    assert [(frame.renewals, frame.lost) for frame in frames] == [(0, 0), (0, 0), (1, 0)]
    assert median_error(frames[-1]) < median_error(frames[0]) + 0.03


def test_the_host_keeps_the_running_sum_of_pixels(scanned):
    with flimfpga.acquire("sim", input="pixels", replay=scanned.path, sum_frames=2, frames=5) as acquisition:
        sums = [frame.maps.summed.counts.sum() for frame in acquisition]
    each = scanned.counts.sum((1, 2, 3))
    assert sums == [each[0], *(each[1:] + each[:-1]), each[3] + each[0]]
