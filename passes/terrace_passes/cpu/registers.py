"""Cutting and joining vectors, for the instructions that LLVM takes only by name."""

from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import llvm, vector

from terrace_passes.builders import values
from terrace_passes.cpu.target import CpuTarget


def part(whole: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return vector.shuffle(whole, whole, list(lanes))


def split(whole: ir.Value, count: int) -> list[ir.Value]:
    size = whole.type.shape[0] // count
    return [part(whole, range(i * size, (i + 1) * size)) for i in range(count)]


def joined(parts: Sequence[ir.Value]) -> ir.Value:
    """There must be a power of two of them."""
    if len(parts) == 1:
        return parts[0]
    first, second = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    return vector.shuffle(first, second, list(range(2 * first.type.shape[0])))


def viewed(bits: ir.Value, element: ir.Type) -> ir.Value:
    count = bits.type.shape[0] * bits.type.element_type.width // element.width
    return vector.bitcast(ir.VectorType.get([count], element), bits)


def intrinsic(name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    return llvm.call_intrinsic(result, f"llvm.{name}", operands, [], [])


def vacate(target: CpuTarget) -> None:
    """Let no value stay in a vector register past here.

    LLVM would keep the constants of a deeply nested step there, and spill another step's totals.
    """
    prefix = "xmm" if target.has("sse2") else "v"
    clobbers = ",".join(f"~{{{prefix}{number}}}" for number in range(target.vector_registers))
    llvm.InlineAsmOp(None, [], "", clobbers, has_side_effects=True)


def _halves(first: ir.Value, second: ir.Value, distance: int) -> tuple[ir.Value, ir.Value]:
    """Runs of `distance` lanes from each in turn: their even runs, and then their odd ones."""
    width = first.type.shape[0]
    even = [i if i // distance % 2 == 0 else width + i - distance for i in range(width)]
    odd = [lane + distance for lane in even]
    return vector.shuffle(first, second, even), vector.shuffle(first, second, odd)


def transposed(rows: Sequence[ir.Value]) -> list[ir.Value]:
    """Of a square whose side is a power of two."""
    rows = list(rows)
    for distance in (1 << bit for bit in range(len(rows).bit_length() - 1)):
        for i in (i for i in range(len(rows)) if not i & distance):
            rows[i], rows[i + distance] = _halves(rows[i], rows[i + distance], distance)
    return rows


def sums_of(rows: Sequence[ir.Value]) -> ir.Value:
    """Each row's sum in a lane, of such a square of floats."""
    distance = 1
    while len(rows) > 1:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [values.apply("arith.addf", _halves(*pair, distance)) for pair in pairs]
        distance *= 2
    return rows[0]
