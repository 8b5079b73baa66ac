"""The signatures of the shell's ports, and of the links inside it.

Every stream follows the AXI rule: a beat passes on a clock edge at which valid and ready are both high, and valid stays
high, with the same payload, until then. The one exception is a sensor's, which has no ready.
"""

from typing import Any

from amaranth.hdl import Module, Shape, ShapeLike, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from flimfpga.firmware.gateware.pipeline import delay, ram, read, write
from flimfpga.firmware.interface.design import Design, Input
from flimfpga.firmware.interface.inputs.gates import BITS_A_WORD
from flimfpga.firmware.interface.inputs.memory import MEMORY_ADDRESS_BITS
from flimfpga.firmware.interface.records import DARK_BITS
from flimfpga.firmware.interface.registers import ADDRESS_BITS, REGISTERS, WINDOWS, WORD_BYTES, RegisterKind
from flimfpga.fixed.pixels import APART, Output
from flimfpga.fixed.steps import WORD

SETTINGS = data.StructLayout(
    {name: Shape(entry.bits, entry.signed) for name, entry in REGISTERS.items() if entry.kind is RegisterKind.SETTING}
)
CODES = data.ArrayLayout(signed(WORD.bits), len(Output))
HEADER = data.StructLayout({"dark": DARK_BITS, "tag": APART.bit_length()})
PAIR = data.ArrayLayout(signed(32), 2)
# What passes the core by, for each pixel. With `flush` it ends a frame, which `cut` says is not whole.
NOTE = data.StructLayout(
    {"total": signed(32), "pooled": signed(WORD.bits), "blur": signed(WORD.bits)}
    | dict.fromkeys(("clipped", "too_dim", "flush", "cut"), 1)
)
FACTS = data.StructLayout({"divisor": signed(32), "tag": HEADER["tag"].shape, "note": NOTE})
# A write to a memory window: `index` is its byte address over four.
LOAD = data.StructLayout({"valid": 1, "index": ADDRESS_BITS - 2, "value": 32})


def loads(load: data.View, window: str) -> tuple[Value, Value]:
    """Whether `load` writes to a window, and to which entry."""
    bits = (WINDOWS[window].entries - 1).bit_length()
    return load.valid & (load.index[bits:] == WINDOWS[window].address // WORD_BYTES >> bits), load.index[:bits]


def loaded_table(
    m: Module,
    load: Any,
    window: str,
    shape: ShapeLike,
    depth: int,
    row: Value,
    *,
    banks: int = 1,
    in_luts: bool = False,
) -> list[Any]:
    """Keep `depth` rows of `banks` entries of a window, and return those of one `row`, two cycles later."""
    loading, index = loads(load, window)
    bits = (banks - 1).bit_length()
    place, value, found = delay(m, index[bits:]), delay(m, load.value[: Shape.cast(shape).width]), []
    for bank in range(banks):
        table = ram(m, shape, depth, in_luts=in_luts, apart=True)
        writes = delay(m, loading & (index[:bits] == bank) & (index[bits:] < depth))
        write(m, table, writes, place, value)
        found.append(delay(m, read(m, table, row)))
    return found


def windows_stream() -> wiring.Signature:
    """Each pixel's windows, in `pairs`, and its `facts`, whose divisor is their sum. Either may run ahead."""
    return wiring.Signature({"pairs": Out(stream.Signature(PAIR)), "facts": Out(stream.Signature(FACTS))})


def words(width: int) -> data.ArrayLayout:
    return data.ArrayLayout(WORD.bits, width)


def record_beat(width: int) -> data.StructLayout:
    """`end` marks a record's last beat, and `flush` with it a frame's: no more records may come for a while."""
    return data.StructLayout({"words": words(width), "end": 1, "flush": 1})


def core_members(width: int) -> dict[str, wiring.Member]:
    """What makes a component a core, together with `capacity`: the most pixels that it can hold.

    A core takes whole records, laid out as `RecordLayout.places` says, and gives each one's codes in the same order.
    While `run` is low it forgets every pixel. `settings` and `load` change only then.
    """
    return {
        "run": In(1),
        "settings": In(SETTINGS),
        "load": In(LOAD),
        "records": In(stream.Signature(record_beat(width))),
        "codes": Out(stream.Signature(CODES)),
    }


def _channel(prefix: str, **payload: int) -> dict[str, wiring.Member]:
    members = {name: Out(bits) for name, bits in payload.items()} | {"valid": Out(1), "ready": In(1)}
    return {prefix + name: member for name, member in members.items()}


def _back_channel(prefix: str, **payload: int) -> dict[str, wiring.Member]:
    return {name: member.flip() for name, member in _channel(prefix, **payload).items()}


def axi_stream(bits: int) -> wiring.Signature:
    return wiring.Signature(_channel("t", data=bits, last=1))


def gate_stream(bits: int) -> wiring.Signature:
    return wiring.Signature({"tdata": Out(bits), "tlast": Out(1), "tuser": Out(2), "tvalid": Out(1)})


PHOTON_STREAM = wiring.Signature({"tdata": Out(32), "tvalid": Out(1)})


def sensor_stream(design: Design) -> wiring.Signature:
    """The port of a design's sensor, which is named `s_` and then the input."""
    if design.input is Input.PHOTONS:
        return PHOTON_STREAM
    return gate_stream((BITS_A_WORD if design.input is Input.BITS else WORD.bits) * design.width)


def axi_lite() -> wiring.Signature:
    """Seen from the master. Registers are written whole, so `wstrb` is ignored."""
    return wiring.Signature(
        _channel("aw", addr=ADDRESS_BITS)
        | _channel("w", data=32, strb=4)
        | _back_channel("b", resp=2)
        | _channel("ar", addr=ADDRESS_BITS)
        | _back_channel("r", data=32, resp=2)
    )


def axi_full(bits: int) -> wiring.Signature:
    """Seen from the master. Every ID is 0, so answers come in order."""
    request = {"id": 1, "addr": MEMORY_ADDRESS_BITS, "len": 8, "size": 3, "burst": 2, "cache": 4, "prot": 3}
    return wiring.Signature(
        _channel("aw", **request)
        | _channel("w", data=bits, strb=bits // 8, last=1)
        | _back_channel("b", id=1, resp=2)
        | _channel("ar", **request)
        | _back_channel("r", id=1, data=bits, resp=2, last=1)
    )
