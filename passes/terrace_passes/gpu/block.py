"""What a GPU thread has of its block: its own number, shared memory, barriers and shuffles."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from torch_mlir import ir
from torch_mlir.dialects import gpu

from terrace_dialects.bindings import DYNAMIC
from terrace_dialects.dtypes import BOOL
from terrace_dialects.ops import PIECE
from terrace_passes.builders import control, index, shaped, values
from terrace_passes.builders.control import State, when
from terrace_passes.builders.index import Index
from terrace_passes.builders.scalar import Scalar
from terrace_passes.builders.values import integer
from terrace_passes.gpu import narrow
from terrace_passes.gpu.memory import load_run, store_run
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
    def __init__(self, threads: int) -> None:
        self.threads = threads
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

    def share(self, count: Index, body: Callable[[Index], None]) -> None:
        """The threads take turns at the numbers below `count`."""

        def one(number: Index, _: State) -> State:
            body(number)
            return []

        control.for_range(self.thread, count, [], one, self.threads)

    def scan(
        self, own: Scalar, combine: Callable[[Scalar, Scalar], Scalar], identity: Scalar
    ) -> tuple[Scalar, Scalar]:
        """What the threads before this one have, combined, and what all of them have."""

        def if_before(is_before: ir.Value, part: Scalar, before: Scalar) -> Scalar:
            return Scalar(is_before, BOOL).select(combine(part, before), before)

        before, warp = identity, self.thread // WARP
        for distance in (1 << bit for bit in range(WARP.bit_length() - 1)):
            other = Scalar(shuffle_xor(own.value, distance), own.dtype)
            before = if_before(index.compare("ne", self.thread // distance % 2, 0), other, before)
            own = combine(own, other)
        if (warps := self.threads // WARP) == 1:
            return before, own
        parts = self.shared([warps], own.store(own.dtype).type)
        is_first = index.compare("eq", self.thread % WARP, 0)
        when(is_first, lambda: store_run([own.store(own.dtype)], parts, [warp]))
        gpu.barrier()
        totals = [Scalar.load(total, own.dtype) for total in load_run(parts, [0], warps)]
        gpu.barrier()
        for number in reversed(range(warps - 1)):
            before = if_before(index.compare("slt", number, warp), totals[number], before)
        return before, reduce(combine, totals)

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
