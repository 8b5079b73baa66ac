"""What the ECP5 board asks of its host: `python -m benchmarks.ethernet [MODEL] [--frames N] [--side N]`.

Another process answers the packets at once, on loopback. The time is this process's CPU time for all that a frame
needs: windows, pooling, packets both ways with their system calls, checks and decoding.
"""

import argparse
import dataclasses
import functools
import multiprocessing
import socket
import struct
import time
import zlib

import numpy as np

from flimfpga.firmware.ecp5.board import BOARD
from flimfpga.firmware.interface import frames, packets
from flimfpga.firmware.interface.packets import PacketKind
from flimfpga.firmware.interface.registers import REGISTERS, WORD_BYTES
from flimfpga.fixed.decode import decode
from flimfpga.fixed.model_file import load_model
from flimfpga.fixed.pixels import Results
from flimfpga.fixed.probes import probe_frame
from flimfpga.host.driver import Driver
from flimfpga.host.udp import UdpTransport
from flimfpga.sim.server import LOOPBACK

_TILE = 64
_REQUEST, _REPLY = struct.Struct("<HBB5I"), struct.Struct("<HBB6I")


class InstantLink:
    """The packets' rules for a network that loses nothing. Every result is zero, and comes as soon as its pixel."""

    def __init__(self) -> None:
        values = dataclasses.asdict(BOARD.design) | {"design_id": BOARD.design.id}
        self._registers = {REGISTERS[name].address: int(value) for name, value in values.items()}
        self._open(0)

    def _open(self, session: int) -> None:
        self._owner, self._results = session, bytearray()
        self._accepted = self._offered = self._frame_words = self._number = 0

    def _register(self, name: str) -> int:
        return self._registers[REGISTERS[name].address]

    def _take(self, words: int, last: bool) -> None:
        beats = self._register("record_beats") - self._register("header_beats") + self._register("carried_beats")
        before, pixels = (2 * (self._frame_words + more) // (beats * BOARD.design.width) for more in (0, words))
        self._accepted, self._frame_words = self._accepted + words, self._frame_words + words
        self._results += bytes((pixels - before) * frames.RECORD.itemsize)
        if last:
            frame = frames.pack_frame(frames.ResultFrame(_zeros(pixels), self._number, self._register("label")))
            self._results += frame[pixels * frames.RECORD.itemsize :]
            self._frame_words, self._number = 0, self._number + 1

    def answer(self, datagram: bytes) -> bytes:
        *tag, session, position, address, count, _ = _REQUEST.unpack_from(datagram)
        kind, payload, places = tag[-1], b"", range(address, address + WORD_BYTES * count, WORD_BYTES)
        if kind == PacketKind.OPEN and address == self._owner:
            self._open(session)
        elif kind == PacketKind.READ:
            payload = np.array([self._registers.get(place, 0) for place in places], "<u4").tobytes()
        elif kind == PacketKind.WRITE:
            self._registers.update(zip(places, struct.unpack_from(f"<{count}I", datagram, _REQUEST.size), strict=True))
        elif kind in packets.STREAMING:
            if kind in (PacketKind.SEND, PacketKind.SEND_LAST) and position == self._accepted:
                self._take(count, kind == PacketKind.SEND_LAST)
            position, payload = self._offered, bytes(self._results[: WORD_BYTES * packets.MAX_WORDS])
            del self._results[: len(payload)]
            self._offered += len(payload) // WORD_BYTES
        produced = self._offered + len(self._results) // WORD_BYTES
        body = (
            _REPLY.pack(*tag, session, position, self._owner, self._accepted, packets.INBOX_WORDS, produced) + payload
        )
        return body + zlib.crc32(body).to_bytes(4, "little")


@functools.cache
def _zeros(pixels: int) -> Results:
    return Results(*(np.zeros_like(values) for values in vars(Results.empty(pixels)).values()))


def _serve(listener: socket.socket) -> None:
    link = InstantLink()
    while True:
        datagram, peer = listener.recvfrom(packets.MAX_BYTES)
        listener.sendto(link.answer(datagram), peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="iccd176-mixer")
    parser.add_argument("--frames", type=int, default=10)
    parser.add_argument("--side", type=int, default=512)
    options = parser.parse_args()
    model, count = load_model(options.model), options.side**2
    front_end, tile = probe_frame(model, (_TILE, _TILE))

    def tiled(values: np.ndarray) -> np.ndarray:
        image = values.reshape(_TILE, _TILE, -1)[np.ix_(*[np.arange(options.side) % _TILE] * 2)]
        return image.reshape(count, *values.shape[1:])

    arrays = {name: tiled(getattr(tile, name)) for name in ("words", "dark", "tags")}
    pixels = dataclasses.replace(tile, shape=(options.side, options.side), **arrays)

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind((LOOPBACK, 0))
        board = multiprocessing.Process(target=_serve, args=(listener,), daemon=True)
        board.start()
        with Driver(UdpTransport(*listener.getsockname())) as driver:
            decode(driver.run(model, front_end, pixels))
            began = time.process_time()
            for _ in range(options.frames):
                decode(driver.process(pixels.words))
            rate = options.frames * count / (time.process_time() - began) / 1e6
        board.terminate()
    print(f"{options.model}: {rate:.2f} Mpx/s of the host's CPU time, over {options.frames} frames")


if __name__ == "__main__":
    main()
