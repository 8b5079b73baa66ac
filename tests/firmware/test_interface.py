import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flimfpga.common.errors import InputError
from flimfpga.firmware.interface.design import Design, graph_id
from flimfpga.firmware.interface.frames import FrameError, ResultFrame, frame_bytes, pack_frame, unpack_frame
from flimfpga.firmware.interface.inputs.gates import Camera
from flimfpga.firmware.interface.inputs.memory import MemoryLayout
from flimfpga.firmware.interface.records import RecordLayout
from flimfpga.firmware.interface.registers import ADDRESS_BITS, REGISTERS, WINDOWS, WORD_BYTES
from flimfpga.firmware.interface.setup import configure
from flimfpga.fixed.pixels import Pixels, Results
from tests.firmware.models import random_pixels, summing_model


def test_registers_and_windows_do_not_overlap():
    spans = [(entry.address, WORD_BYTES) for entry in REGISTERS.values()]
    spans += [(window.address, WORD_BYTES * window.entries) for window in WINDOWS.values()]
    for (start, size), (following, _) in itertools.pairwise([*sorted(spans), (1 << ADDRESS_BITS, 0)]):
        assert start % size == 0
        assert start + size <= following


def _registers(design):
    values = vars(design) | {"design_id": design.id}
    return {REGISTERS[name].address: int(value) for name, value in values.items()}


def test_a_design_is_read_back_from_its_registers():
    design = Design(lanes=96, width=8, input="pixels")
    assert Design.read(_registers(design).get) == design


@pytest.mark.parametrize("name", ["design_id", *vars(Design())])
def test_a_design_whose_id_does_not_match_is_refused(name):
    registers = _registers(Design())
    registers[REGISTERS[name].address] ^= 1 if name == "input" else 16
    with pytest.raises(InputError, match=r"design ID 0x[0-9a-f]{8} is not one that this flimfpga builds"):
        Design.read(registers.get)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lanes": 20}, "20 lanes cannot be built; use 4, 8 or a multiple of 16"),
        ({"lanes": 8}, "a width of 16 cannot be built"),
        ({"lane_words": 256}, "1024 or 2048 words, not 256"),
        ({"columns": 600}, "2048 or 4096 columns, not 600"),
        ({"instructions": 40_000}, "instructions is 40000, outside 64 to 32768"),
    ],
)
def test_impossible_designs_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Design(**settings)


def _frame(count):
    rng = np.random.default_rng(count)
    codes, total = rng.integers(-8192, 8192, (count, 10), np.int16), rng.integers(-(2**31), 2**31, count, np.int32)
    results = Results(
        codes, total, rng.integers(0, 16, count, np.uint8), *rng.integers(-999, 999, (2, count), np.int16)
    )
    return ResultFrame(results, number=2**32 - 1, label=count)


@given(st.integers(0, 50))
def test_a_frame_survives_packing(count):
    data = pack_frame(_frame(count))
    assert len(data) == frame_bytes(count)
    assert unpack_frame(data) == _frame(count)


@given(st.integers(0, 8 * frame_bytes(3) - 1), st.integers(1, frame_bytes(3)))
def test_a_flipped_bit_or_a_lost_byte_is_noticed(bit, lost):
    data = bytearray(pack_frame(_frame(3)))
    for damaged in data[lost:], data[:-lost]:
        with pytest.raises(FrameError):
            unpack_frame(damaged)
    data[bit // 8] ^= 1 << bit % 8
    with pytest.raises(FrameError, match="does not match its trailer and checksum"):
        unpack_frame(data)


def test_a_record_is_the_dark_level_the_context_and_the_bins_in_whole_beats():
    pixels = Pixels(np.array([[1, 2, 3, 4, 5]], np.uint16), np.array([0x12_3456]), np.array([[-1, 7, 8]], np.int16))
    packed = RecordLayout(width=4, bins=5, context=3, carried_beats=2).pack(pixels)
    assert packed.tolist() == [[0x3456, 0x12, 0xFFFF, 7, 8, 0, 0, 0, 1, 2, 3, 4, 5, 0, 0, 0]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.arange(16) % 8, "needs the windows in the order of the bins"),
        (np.arange(800) // 100, "800 bins, but the design takes 512"),
    ],
)
def test_windows_that_the_board_cannot_make_are_refused(table, message):
    model = summing_model()
    with pytest.raises(InputError, match=message):
        configure(Design(), model, model.front_end(windows=table), np.zeros(1, int), np.zeros((1, 1), int))


def test_only_what_differs_between_pixels_is_streamed():
    model = summing_model(bins=32, context=20)
    front_end, pixels = random_pixels(model, 3)
    cases = [
        (pixels.dark[:1], pixels.context[:1]),
        (pixels.dark, pixels.context[:1]),
        (pixels.dark[:1], pixels.context),
    ]
    assert [configure(Design(), model, front_end, *case).record.stream_words for case in cases] == [32, 48, 64]


@given(st.integers(1, 10**6), st.integers(1, 64), st.sampled_from([2, 4, 8, 16]))
def test_the_stacks_have_room_and_no_burst_crosses_a_page(pixels, gates, width):
    record = RecordLayout(width, gates, 10, carried_beats=1)
    memory = MemoryLayout(Design(width=width), Camera(pixels=pixels, gates=gates), record, 8192)
    edges = [memory.headers, *memory.buffers, memory.end]
    assert all(np.diff(edges) >= 2 * pixels * np.array([width, gates, gates]))
    assert all(edge % (16 * width) == 0 for edge in edges)


@pytest.mark.parametrize(
    ("design", "camera", "message"),
    [
        (Design(input="pixels"), {}, "built for pixels; build one with --input gates"),
        (Design(), {"gates": 7}, "a pixel has 7 words, but the front end takes 8"),
        (Design(input="bits"), {"binary_frames": 4096}, "4096 one-bit frames, outside 1 to 4,095"),
        (Design(input="bits"), {"binary_frames": 9, "pixels": 2**18}, "outside the 385 to 131,072 that this board"),
        (Design(), {"pixels": 2**24}, "16,777,216 pixels, outside 1 to 16,777,215"),
        (Design(), {"pixels": 5}, "the sensor has 5 pixels, but there are dark levels or contexts for 4"),
        (Design(), {"address": 100}, "must start at a multiple of 4096"),
        (Design(), {"address": 2**32 - 4096}, "end within 4 GiB"),
        (Design(hls_graph=graph_id(summing_model(seed=1).pixel_graph)), {}, "built for another model than small"),
    ],
)
def test_a_setup_that_cannot_work_is_refused(design, camera, message):
    model = summing_model()
    front_end, pixels = random_pixels(model, 4)
    options = {"pixels": 4, "gates": 8} | camera
    address, camera = options.pop("address", 0), Camera(**options)
    with pytest.raises(InputError, match=message):
        configure(design, model, front_end, pixels.dark, pixels.context, camera=camera, address=address)
