"""The packets, the link's gateware, and what only a network can do to them."""

import socket
import zlib

import numpy as np
import pytest
from amaranth.sim import Simulator
from hypothesis import given
from hypothesis import strategies as st

from flimfpga.firmware.interface import packets
from flimfpga.firmware.interface.packets import MAX_WORDS, MODULUS, Packet, PacketKind, Request, decode, encode
from flimfpga.firmware.interface.registers import REGISTERS
from flimfpga.firmware.link.checks import Transmitter
from flimfpga.fixed import reference
from flimfpga.fixed.probes import probe
from flimfpga.host.driver import Driver
from flimfpga.host.transport import BoardError, LinkError
from flimfpga.host.udp import UdpTransport
from flimfpga.sim.board import SMALL
from flimfpga.sim.server import LOOPBACK, EthernetBoard
from tests.graphs import random_model
from tests.host.rigs import udp_rig

needs_verilator = pytest.mark.needs("verilator")
SESSION, LABEL = 77, REGISTERS["label"].address


def request(kind, position=0, address=0, count=0, words=(), session=SESSION):
    payload = np.array(words, "<u4").tobytes()
    return encode(kind, Request(session, position, address, count or len(words), 0), payload)


def sealed(body):
    return body + zlib.crc32(body).to_bytes(4, "little")


@pytest.fixture(scope="module")
def simulation():
    return EthernetBoard(SMALL)


def opened(simulation):
    simulation.reset()
    assert decode(simulation.answer(request(PacketKind.OPEN))).owner == SESSION
    return lambda *arguments, **options: decode(simulation.answer(request(*arguments, **options)))


@given(st.integers(0, 2**40), st.integers(-(2**31), 2**31 - 1))
def test_the_counters_are_followed_round_their_wrap_and_never_back(near, ahead):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as deaf:
        deaf.bind((LOOPBACK, 0))
        host, counter = UdpTransport(*deaf.getsockname()), (near + ahead) % MODULUS
        host._accepted = host._produced = host._received = near
        session = host._session
        host._note(Packet(0, packets.VERSION, PacketKind.POLL, session, counter, session, counter, 0, counter, b"word"))
        host.close()
    assert host._accepted == host._produced == near + max(ahead, 0)
    assert (host._received, host._has_gap) == (near + (ahead == 0), ahead > 0)


@needs_verilator
def test_the_longest_reply_fills_a_datagram(simulation):
    opened(simulation)
    reply = simulation.answer(request(PacketKind.READ, count=MAX_WORDS))
    assert len(reply) == packets.MAX_BYTES
    assert decode(reply).payload[:4] == SMALL.id.to_bytes(4, "little")


@needs_verilator
def test_a_late_copy_of_a_request_changes_nothing(simulation):
    ask = opened(simulation)
    for position, value in (0, 10), (1, 11), (0, 10), (3, 13):
        ask(PacketKind.WRITE, position, LABEL, words=[value])
    assert [ask(PacketKind.SEND, position, words=[1, 2]).accepted for position in (0, 0, 4, 2)] == [2, 2, 2, 4]
    assert ask(PacketKind.OPEN).accepted == 4
    assert ask(PacketKind.WRITE, 2, LABEL, words=[12], session=5).owner == SESSION
    assert ask(PacketKind.READ, address=LABEL, count=1).payload == bytes([11, 0, 0, 0])
    assert ask(PacketKind.OPEN, address=SESSION, session=5)[5:7] == (5, 0)
    assert ask(PacketKind.OPEN).owner == 5


@needs_verilator
def test_pixels_that_do_not_fit_are_refused(simulation):
    ask = opened(simulation)
    for position in range(0, packets.INBOX_WORDS + 2 * MAX_WORDS, MAX_WORDS):
        reply = ask(PacketKind.SEND, position, words=range(MAX_WORDS))
    assert reply.accepted == packets.INBOX_WORDS // MAX_WORDS * MAX_WORDS
    assert reply.room < MAX_WORDS


_WRITE = request(PacketKind.WRITE, 0, LABEL, words=[9])
_UNSOUND = st.one_of(
    st.binary(max_size=2 * packets.MAX_BYTES),
    st.integers(0, 8 * len(_WRITE) - 1).map(lambda bit: (int.from_bytes(_WRITE) ^ 1 << bit).to_bytes(len(_WRITE))),
    st.integers(0, 5).map(lambda words: sealed(_WRITE[: 4 * words])),
    st.just(sealed(b"XX" + _WRITE[2:-4])),
    st.just(request(PacketKind.READ, count=MAX_WORDS + 1)),
    st.just(request(PacketKind.WRITE, 0, LABEL, count=1, words=[9] * (MAX_WORDS + 1))),
)


@needs_verilator
@given(datagram=_UNSOUND)
def test_an_unsound_datagram_gets_no_answer_and_does_no_harm(simulation, datagram):
    ask = opened(simulation)
    assert decode(datagram) is None or datagram.startswith(b"FL")
    assert simulation.answer(datagram) is None
    assert ask(PacketKind.READ, address=LABEL, count=1).payload == bytes(4)


@needs_verilator
def test_another_version_of_the_packets_is_named(monkeypatch):
    with udp_rig() as rig:
        monkeypatch.setattr(packets, "VERSION", 3)
        with pytest.raises(BoardError, match="speaks version 2 of the packets and this flimfpga version 3; load"):
            Driver(rig.connect())


@needs_verilator
def test_a_second_program_does_not_start_a_tug_of_war():
    with udp_rig() as rig, Driver(rig.connect()) as first, Driver(rig.connect()):
        with pytest.raises(BoardError, match="another program has taken over"):
            first.counters()


def test_silence_ends_in_a_message():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as deaf:
        deaf.bind((LOOPBACK, 0))
        with pytest.raises(LinkError, match=r"did not answer for 0.05 s; check its power, cable and address"):
            Driver(UdpTransport(*deaf.getsockname(), silence_s=0.05))


@needs_verilator
def test_a_bad_network_and_restarts_at_any_moment_cost_no_pixel():
    """The frames are longer than both of the link's queues."""
    model = random_model()
    front_end, pixels, _ = probe(model, 1500)
    expected = reference.run(model, front_end, pixels)
    with udp_rig(0.05, seed=1) as rig, Driver(rig.connect()) as driver:
        start = rig.board.requests
        assert driver.run(model, front_end, pixels) == expected
        length = rig.board.requests - start
        for share in 0.01, 0.06, 0.5:
            rig.board.restarts |= {rig.board.requests + 1 + int(share * length)}
            assert driver.run(model, front_end, pixels) == expected
        assert driver.recoveries >= 2
        assert len(rig.network.faults) == 10


def test_a_reply_leaves_without_a_gap_and_states_its_length():
    """LiteEth needs the length before the first word, and cannot pause a frame on the wire."""
    transmitter = Transmitter()

    async def bench(context):
        for count in 7, 30:
            for word in range(count):
                context.set(transmitter.sink.payload, {"data": word, "last": word == count - 1})
                context.set(transmitter.sink.valid, 1)
                await context.tick()
                context.set(transmitter.sink.valid, 0)
                await context.tick().repeat(1 + word % 3)
            await context.tick().until(transmitter.source.valid)
            context.set(transmitter.source.ready, 1)
            for word in np.frombuffer(sealed(np.arange(count, dtype="<u4").tobytes()), "<u4"):
                ports = transmitter.source.valid, transmitter.source.payload.data, transmitter.length
                assert [context.get(port) for port in ports] == [1, word, count + 1]
                await context.tick()
            assert context.get(transmitter.idle)
            context.set(transmitter.source.ready, 0)

    simulator = Simulator(transmitter)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
