"""What a GPU thread has of its block: its own number, shared memory, barriers and shuffles."""

import math
from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import gpu

from terrace_dialects.bindings import DYNAMIC
from terrace_dialects.ops import PIECE
from terrace_passes.builders import index, shaped, values
from terrace_passes.builders.index import Index
from terrace_passes.builders.values import integer
from terrace_passes.gpu import narrow
from terrace_passes.gpu.target import WARP

SHARED_ALIGNMENT = 1024
"""Of a block's shared memory: the length of the widest swizzle's pattern."""


def shared_type(shape: Sequence[int], element: ir.Type) -> ir.Type:
    space = ir.Attribute.parse("#gpu.address_space<workgroup>")
    return ir.MemRefType.get(list(shape), element, memory_space=space)


def shared_array(offset: int, shape: Sequence[int], element: ir.Type) -> ir.Value:
    memory = gpu.dynamic_shared_memory(shared_type([DYNAMIC], integer(8)))
    return shaped.view(memory, offset, shared_type(shape, element), [])


class Block:
    def __init__(self) -> None:
        self.number, self.thread = index.of(gpu.block_id("x")), index.of(gpu.thread_id("x"))
        self.shared_bytes = self._top = 0

    def reserve(self, shape: Sequence[int], element: ir.Type, alignment: int = PIECE) -> int:
        """Room in shared memory. Gives its offset."""
        offset = self._top + -self._top % alignment
        self._top = offset + math.prod(shape) * element.width // 8
        self.shared_bytes = max(self.shared_bytes, self._top)
        return offset

    def shared(self, shape: Sequence[int], element: ir.Type) -> ir.Value:
        return shared_array(self.reserve(shape, element), shape, element)

    def reuse_shared_memory(self) -> None:
        """The caller puts a barrier between the old uses and the new."""
        self._top = 0


def shuffle_xor(value: ir.Value, distance: int) -> ir.Value:
    """The value of the lane whose number differs from this one's in the bit `distance`."""
    is_narrow = value.type.width < 32
    word = values.apply("arith.extui", [value], integer(32)) if is_narrow else value
    numbers = (values.constant(n, integer(32)) for n in (distance, WARP))
    word = gpu.ShuffleOp(word, *numbers, gpu.ShuffleMode.XOR).shuffleResult
    return values.apply("arith.trunci", [word], value.type) if is_narrow else word


def uniform(position: Index) -> Index:
    """Lane 0's value, which ptxas then knows to be the whole warp's."""
    numbers = (values.constant(n, integer(32)) for n in (0, WARP))
    return narrow.from_word(
        gpu.ShuffleOp(narrow.to_word(position), *numbers, gpu.ShuffleMode.IDX).shuffleResult
    )
