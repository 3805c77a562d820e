"""Where each element of a `terrace.shared_tile` lies."""

from torch_mlir import ir
from torch_mlir.dialects import memref

from terrace_dialects.ops import PIECE
from terrace_passes.builders import index, shaped, values
from terrace_passes.builders.index import Index
from terrace_passes.builders.values import integer
from terrace_passes.gpu import narrow
from terrace_passes.gpu.block import shared_array

_LINE = 128
"""The bytes that cover every bank once."""


class SharedTile:
    def __init__(self, tile: ir.Value) -> None:
        op, kind = tile.owner, tile.type
        self.element, self.swizzle, self._offset = kind.element_type, op.swizzle, op.offset
        self._stages, self.rows, self.columns = kind.shape
        self.element_bytes = shaped.element_bytes(kind)

    @property
    def panel_bytes(self) -> int:
        return self.rows * self.swizzle

    def unswizzled(self, stage: Index, row: Index, column: Index) -> Index:
        """The element's number, as if the pieces of its row were in order."""
        width = self.swizzle // self.element_bytes
        return (
            stage * self.rows * self.columns
            + (column // width * self.rows + row) * width
            + column % width
        )

    def number(self, stage: Index, row: Index, column: Index) -> Index:
        """Of the first element of a piece. Whole patterns stay constant terms, which are free."""
        within = column % (self.swizzle // self.element_bytes)
        line = row // (_LINE // self.swizzle) % (self.swizzle // PIECE)
        moved = index.operate("arith.xori", within, line * (PIECE // self.element_bytes))
        return self.unswizzled(stage, row, column) - within + moved

    def array(self) -> ir.Value:
        return shared_array(self._offset, [self._stages * self.rows * self.columns], self.element)

    def address(self, number: Index) -> ir.Value:
        """In shared memory, as 32 bits."""
        memory = memref.extract_aligned_pointer_as_index(shared_array(0, [0], integer(8)))
        whole = index.of(memory) + self._offset + number * self.element_bytes
        constant = whole.constant
        return values.apply(
            "arith.addi", [narrow.to_word(whole - constant), narrow.to_word(constant)]
        )
