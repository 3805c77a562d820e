"""Looking bytes up in a table of 256 by shuffles, which are far faster than a gather."""

from torch_mlir import ir

from terrace_passes.builders import values
from terrace_passes.builders.values import integer
from terrace_passes.cpu.memory import VectorBuffer
from terrace_passes.cpu.registers import intrinsic, joined, part, split
from terrace_passes.cpu.target import CpuTarget

_SHUFFLES = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}


def _with(name: str, places: ir.Value, number: int) -> ir.Value:
    return values.apply(name, [places, values.constant(number, integer(8))])


def _by_bit(bit: int, places: ir.Value, clear: ir.Value, set_: ir.Value) -> ir.Value:
    at_the_top = _with("arith.shli", places, 7 - bit)
    return values.select(
        values.compare("slt", at_the_top, values.constant(0, integer(8))), set_, clear
    )


def _by_vpermi2b(table: VectorBuffer, places: ir.Value) -> ir.Value:
    name, quarters = "x86.avx512.vpermi2var.qi.512", [table.load_run(64 * i, 64) for i in range(4)]
    halves = (intrinsic(name, places.type, quarters[i], places, quarters[i + 1]) for i in (0, 2))
    return _by_bit(7, places, *halves)


def _by_pshufb(table: VectorBuffer, places: ir.Value) -> ir.Value:
    """It picks among 16 bytes by the low bits of a place, or gives 0 if the top bit is set."""
    width, flipped = places.type.shape[0], _with("arith.xori", places, -128)

    def pick(row: int, own: ir.Value) -> ir.Value:
        rows = part(table.load_run(16 * row, 16), [lane % 16 for lane in range(width)])
        return intrinsic(f"x86.{_SHUFFLES[width]}", own.type, rows, own)

    found = [values.apply("arith.ori", [pick(i, places), pick(8 + i, flipped)]) for i in range(8)]
    for bit in (4, 5, 6):
        found = [_by_bit(bit, places, *pair) for pair in zip(found[::2], found[1::2], strict=True)]
    return found[0]


def _by_tbx(table: VectorBuffer, places: ir.Value) -> ir.Value:
    """It picks among 64 bytes, and keeps what a lane had if its place is beyond those."""
    found = places
    for first in range(0, 256, 64):
        rows, own = split(table.load_run(first, 64), 4), _with("arith.subi", places, first)
        found = intrinsic("aarch64.neon.tbx4", places.type, found, *rows, own)
    return found


def look_up(table: VectorBuffer, places: ir.Value, target: CpuTarget) -> ir.Value | None:
    """None if the target has no way to."""
    width = places.type.shape[0]
    if width.bit_count() > 1 or not (target.has("ssse3") or target.has("neon")):
        return None
    method, lanes = _by_tbx, 16
    if target.has("avx512vbmi"):
        method, lanes = _by_vpermi2b, 64
    elif target.has("ssse3"):
        method, lanes = _by_pshufb, min(max(width, 16), 4 * target.integer_lanes)
    places = values.apply("arith.index_cast", [places], integer(8))
    filled = part(places, [lane % width for lane in range(max(width, lanes))])
    registers = split(filled, max(width // lanes, 1))
    return part(joined([method(table, own) for own in registers]), range(width))
