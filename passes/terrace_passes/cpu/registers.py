"""Cutting and joining vectors, for the instructions that LLVM takes only by name."""

from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import llvm, vector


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
