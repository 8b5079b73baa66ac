"""SimFCS: FLIMbox streams (.fbd), and stacks of square images (.b64, .z64, .b&h and .bhz), which state no timing."""

import struct
import warnings
import zipfile
import zlib
from typing import Any

import numpy as np

from flimfpga.analysis.files.readers.request import ALL, SUM, ReadRequest, Stack
from flimfpga.analysis.files.readers.timing import period_ns
from flimfpga.physics.instrument import Detector

_LEAST_SIDE, _BH_SIDE = 4, 256
_DECODED_BYTES = 6  # that fbdfile makes of each byte of a stream, at most


def load_fbd(request: ReadRequest) -> Stack:
    import fbdfile

    request.check_size([request.path.stat().st_size, _DECODED_BYTES], np.uint8)
    with warnings.catch_warnings(record=True) as remarks:
        warnings.simplefilter("always")
        with fbdfile.FbdFile(request.path) as fbd:
            if any("code from file name" in str(remark.message) for remark in remarks) and fbd.fbs is None:
                raise request.error("has lost the code in its name, such as $EI0S, which gives its scan; restore that")
            records = fbd.decode()
            frames = fbd.frames(records)
            (lines, samples), count = frames[0], len(frames[1])
            choice = request.choose("frame", [str(index) for index in range(count)], lambda: SUM, "", [SUM, ALL])
            taken = frames[1] if choice in (SUM, ALL) else frames[1][[int(choice)]]
            bins = fbd.pmax // fbd.pdiv
            request.check_size((count if choice == ALL else 1, fbd.channels, lines + 1, samples, bins), np.uint16)
            counts = fbd.asimage(records, (frames[0], taken), integrate_frames=int(choice != ALL))
            # Without a header the library assumes a laser. At the second harmonic, the phase spans half of its period.
            stated = fbd.header is not None or fbd.fbs is not None
            period, share = period_ns(fbd.laser_frequency * fbd.harmonics * stated), fbd.harmonics / fbd.windows
    request.notes += [
        f"Of {request.name}, fbdfile reports: {' '.join(str(remark.message).split())}" for remark in remarks
    ]
    total, placed = np.count_nonzero(records[0] >= 0), int(counts.sum())
    if not placed:
        raise request.error(f"has none of its {total:,} photons in an image; check its scanner's settings in SimFCS")
    if placed < total:
        request.notes.append(
            f"Of the {total:,} photons in {request.name}, {total - placed:,} lie outside these frames."
        )
    facts: dict[str, Any] = {"format": "FLIMbox FBD", "detector": Detector.TCSPC}
    if period:  # A photon's phase is known to one sampling window, which blurs the decay as a gate does.
        facts |= {"period_ns": period, "bin_ns": period / bins, "gate_ns": period * share if share < 1 else None}
    else:
        request.notes.append(f"{request.name} does not state its laser's period, which its {bins} bins span.")
    return Stack(counts, "TCYXH", facts) if choice == ALL else Stack(counts[0], "CYXH", facts)


def load_b64(request: ReadRequest) -> Stack:
    (side,) = np.fromfile(request.path, "<i4", 1).tolist()
    images, rest = divmod(request.path.stat().st_size - 4, 2 * side**2)
    if side < _LEAST_SIDE or rest or "carpet" in request.name.lower():
        raise request.error("is not a whole stack of square images; save the measurement as an image")
    if request.role in ("data", "irf") and "axes" not in request.options:
        request.notes.append(f"The {images} images of {request.name} were taken as time bins; it does not say so.")
    return _stack(np.memmap(request.path, "<i2", "r", 4, (images, side, side)))


def load_z64(request: ReadRequest) -> Stack:
    stream = zlib.decompressobj()
    head = stream.decompress(request.path.read_bytes(), 8)
    side, images = struct.unpack("<2i", head)
    if min(side, images) < 1:
        raise ValueError(f"it states {images} images of {side} x {side}")
    request.check_size((images, side, side), np.float32)
    body = stream.decompress(stream.unconsumed_tail, 4 * images * side**2 + 2 * len(head))
    if not stream.eof:
        raise ValueError("it is not of its stated size")
    return _stack(np.frombuffer(body, "<f4", offset=len(head) * body.startswith(head)).reshape(images, side, side))


def load_bh(request: ReadRequest) -> Stack:
    return _stack(np.memmap(request.path, "<f4", "r").reshape(-1, _BH_SIDE, _BH_SIDE))


def load_bhz(request: ReadRequest) -> Stack:
    with zipfile.ZipFile(request.path) as archive:
        request.check_size([archive.filelist[0].file_size], np.uint8)
        return _stack(np.frombuffer(archive.read(archive.filelist[0]), "<f4").reshape(-1, _BH_SIDE, _BH_SIDE))


def _stack(images: np.ndarray) -> Stack:
    return (
        Stack(images, "QYX", {"format": "SimFCS"}) if len(images) != 1 else Stack(images[0], "YX", {"format": "SimFCS"})
    )
