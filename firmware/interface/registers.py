"""The one table of registers and memory windows. The gateware, the driver and the manual are all made from it."""

from dataclasses import dataclass
from enum import Enum

ADDRESS_BITS = 19
WORD_BYTES = 4


class RegisterKind(Enum):
    CONSTANT = "read"  # fixed when the design is built
    CONTROL = "read, write"
    SETTING = "read, write while stopped"
    STATUS = "read (live)"
    COUNTER = "read (counter)"  # cleared by each start; wraps


@dataclass(frozen=True)
class Register:
    address: int
    kind: RegisterKind
    bits: int
    meaning: str
    signed: bool = False


@dataclass(frozen=True)
class Window:
    """A write-only memory with an entry at every fourth byte address. It takes writes only while stopped."""

    address: int
    entries: int
    meaning: str


def _block(address: int, kind: RegisterKind, **rows: tuple[int, str]) -> dict[str, Register]:
    """Consecutive registers from (bits, meaning). A negative number of bits marks a signed value."""
    return {
        name: Register(address + WORD_BYTES * index, kind, abs(bits), meaning, bits < 0)
        for index, (name, (bits, meaning)) in enumerate(rows.items())
    }


REGISTERS = {
    **_block(
        0x000,
        RegisterKind.CONSTANT,
        design_id=(32, "CRC-32 of the interface's version, this table and the values below"),
        lanes=(32, "Pixels that the lane array computes at once"),
        width=(32, "16-bit words a beat on the pixel, gate and memory ports"),
        lane_words=(32, "Words of RAM in each lane"),
        instructions=(32, "Size of the instruction memory"),
        sums=(32, "Size of the bias and finish memories"),
        input=(32, "The sensor input that is built: 0 none, 1 gates, 2 bits, 3 photons"),
        hls_graph=(32, "0 for the lane array; for an HLS core, the ID of the graph that it computes"),
        columns=(32, "Most words that a pixel brings"),
        row_pixels=(32, "Longest row that can be pooled; 0 if pooling is not built"),
    ),
    **_block(0x040, RegisterKind.CONTROL, run=(1, "1 runs. 0 stops, and discards every pixel in flight")),
    **_block(
        0x044,
        RegisterKind.STATUS,
        memory_busy=(1, "1 while the memory port has a transfer to finish"),
        frames_stored=(2, "Whole frames in the buffers. The first after a start is in `first_buffer`"),
    ),
    **_block(
        0x080,
        RegisterKind.SETTING,
        label=(32, "Any value. Every result frame repeats it"),
        header_beats=(6, "Beats of a pixel's header: its dark level, tag and context"),
        carried_beats=(6, "Header beats that come with each pixel"),
        record_beats=(12, "Beats of a pixel's header and columns together"),
        core_beats=(9, "Beats of a pixel's header and windows together"),
        shared_header=(31, "The dark level and tag of all pixels, if no header beat is carried"),
        contexts=(2, "A pixel's context is 0: the first in `contexts`, 1: that of its class, 2: its own"),
        undo_pile_up=(1, "1 replaces each word through `pile_up`"),
        clip_level=(17, "A word this large, in a live column, flags the pixel as clipped"),
        last_pair=(8, "Half of the number of windows, rounded up, less 1"),
        first_edge=(12, "The column before the first window"),
        reversed=(1, "1 if the windows run from later columns to earlier ones"),
        version_1=(1, "1 for a model of version 1: shares have 16 bits, and the last three codes are absent"),
        pooling=(2, "0: none. 1: on the board. 2: by the host, which sends `pooled` in place of the dark level"),
        image_width=(12, "Pixels in a row of the frames that the board pools"),
        least_light=(-32, "A smaller total, or with pooling a smaller `pooled`, flags the pixel as too dim"),
        brightness_offset=(-16, "Taken off the log of the total, or off `pooled`"),
        brightness_low=(-16, "Lowest brightness code"),
        brightness_high=(-16, "Highest brightness code"),
        tau_low=(-16, "A lower code of tau_amp flags the pixel as out of range"),
        tau_high=(-16, "A higher code of tau_int flags the pixel as out of range"),
        program_length=(16, "Instructions in the program"),
        paged_words=(11, "Lane words that alternate between batches; 0 if loading must wait for computing"),
    ),
    **_block(
        0x100,
        RegisterKind.COUNTER,
        cycles=(32, "Clock cycles spent running"),
        pixels_out=(32, "Pixels sent"),
        frames_out=(32, "Result frames sent"),
        frames_seen=(32, "Frames that began at the sensor input"),
        frames_overrun=(32, "Of those, dropped because no buffer was free or the memory fell behind"),
        frames_malformed=(32, "Of those, dropped as short, long, aborted or lacking a start"),
        photons_dropped=(32, "Photons left out of their frames because the memory fell behind"),
        ignored_writes=(32, "Writes to settings and windows that came while running"),
    ),
    **_block(
        0x200,
        RegisterKind.SETTING,
        use_sensor=(1, "1 takes pixels from the sensor input, 0 from the pixel stream"),
        hold_frames=(1, "1 leaves frames in the buffers, for the host to read, and computes nothing"),
        line_pixels=(24, "Pixels in a line of a scan, or in a camera's whole image"),
        frame_lines=(13, "Lines in a scan's image; 1 for a camera"),
        pixel_words=(10, "Words a pixel: a camera's gates, or a scan's windows"),
        read_beats=(4, "Beats in each read from the memory: 1, 2, 4 or 8"),
        frame_pages=(24, "Such reads for one plane of a frame"),
        headers=(32, "Byte address of the pixels' headers"),
        first_buffer=(32, "Byte address of the first frame buffer"),
        last_buffer=(32, "Byte address of the last frame buffer"),
        buffer_bytes=(32, "From one frame buffer to the next"),
        binary_frames=(12, "Bits: one-bit frames a gate"),
        from_host=(1, "Photons: 1 takes the records from `s_axis`, 0 from `s_photons`"),
        tagger=(2, "Photons: 0 for PicoHarp's T3 records, 1 for HydraHarp's and later, 2 for HydraHarp's first"),
        photon_channel=(7, "Photons: the channel to take, as the records number it; 64 for all"),
        start_mark=(4, "Photons: mask of the mark that starts a line"),
        stop_mark=(4, "Photons: mask of the mark that stops a line, or 0"),
        frame_mark=(4, "Photons: mask of the mark between frames"),
        line_ticks=(30, "Photons: laser periods from a line's start mark to the end of its last pixel"),
        two_way=(1, "Photons: 1 if odd lines run backwards"),
        most_lines=(13, "Photons: a frame with more lines is malformed"),
        bin_scale=(21, "Photons: a delay times this, over 2^20, is its bin"),
        photon_bins=(11, "Photons: the first bin that is left out"),
        line_bursts=(13, "Photons: bursts that a line takes in the memory"),
        sum_frames=(8, "Photons: frames in the running sum"),
        frame_share=(16, "Photons: 2^16 over that, by which the dark level grows with each until the sum is whole"),
    ),
}

WINDOWS = {
    "reciprocal": Window(0x02000, 1024, "The front end's reciprocals"),
    "table": Window(0x04000, 2048, "The model's tables, end to end"),
    "pixel_edges": Window(0x06000, 2048, "Photons: the time at which each pixel of a line begins, as a binary tree"),
    "bias": Window(0x08000, 8192, "Each sum's bias"),
    "finish": Window(0x10000, 8192, "Each sum's rounding, range and destination"),
    "photon_windows": Window(0x18000, 1024, "Photons: for each bin, a bit for its window, or 0"),
    "instruction": Window(0x20000, 32768, "The program"),
    "contexts": Window(0x40000, 16384, "Headers of whole beats, end to end: one, or one for each class"),
    "pile_up": Window(0x50000, 4096, "The front end's pile-up table"),
    "live": Window(0x54000, 2048, "For each beat of columns, a bit for each that counts"),
    "edges": Window(0x56000, 512, "Each window's last column, whether it wraps, and its exposure"),
    "floor": Window(0x56800, 512, "Taken off each window's share"),
    "pooling": Window(0x58000, 2048, "The parameters of each pass of pooling, then those of its ends"),
}
