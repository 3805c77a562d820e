"""Intel's AMX: eight tile registers, each of up to 16 rows of 64 bytes, used by number."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import llvm, memref

from terrace_passes.builders import index, shaped, values
from terrace_passes.builders.index import Index
from terrace_passes.builders.values import integer

ROWS, ROW_BYTES = 16, 64
TOTALS, LEFTS, RIGHTS = (0, 1, 2, 3), (4, 5), (6, 7)
"""What each register is for."""


@dataclass(frozen=True)
class Rows:
    """In a buffer. The first one's address and the stride are counted in its elements."""

    source: ir.Value
    first: Index
    stride: Index

    def operands(self) -> list[ir.Value]:
        stride = self.stride * shaped.element_bytes(self.source.type)
        return [_pointer(self.source, self.first), _narrowed(stride, 64)]


def _narrowed(number: Index, bits: int) -> ir.Value:
    return values.apply("arith.index_cast", [index.value(number)], integer(bits))


def _pointer(source: ir.Value, address: Index) -> ir.Value:
    metadata = memref.ExtractStridedMetadataOp(source)
    base = index.of(memref.extract_aligned_pointer_as_index(metadata.base_buffer))
    skipped = (index.of(metadata.offset) + address) * shaped.element_bytes(source.type)
    return llvm.inttoptr(llvm.PointerType.get(), _narrowed(base + skipped, 64))


def run(name: str, tiles: Sequence[int] = (), operands: Sequence[ir.Value] = ()) -> None:
    numbers = [values.constant(tile, integer(8)) for tile in tiles]
    llvm.CallIntrinsicOp(None, f"llvm.x86.{name}", [*numbers, *operands], [], [])


def configure(height: Index) -> None:
    """For this thread. The totals and the left factor get that many rows, from 1 to 16."""
    palette, widths = [1, *bytes(15)], np.array([ROW_BYTES] * 8 + [0] * 8, "<u2").tobytes()
    heights = [*[height] * len(TOTALS + LEFTS), *[ROWS] * len(RIGHTS), *bytes(8)]
    table = memref.alloca(ir.MemRefType.get([64], integer(8)), [], [], alignment=64)
    for position, byte in enumerate([*palette, *widths, *heights]):
        memref.store(_narrowed(byte, 8), table, [index.value(position)])
    run("ldtilecfg", operands=[_pointer(table, 0)])


def load(tile: int, rows: Rows) -> None:
    run("tileloadd64", [tile], rows.operands())


def store(tile: int, rows: Rows) -> None:
    run("tilestored64", [tile], rows.operands())
