"""What a GPU thread has of its block: its own number, shared memory, barriers and shuffles."""

import math
from collections.abc import Callable, Sequence

from torch_mlir import ir
from torch_mlir.dialects import gpu

from terrace_dialects import bindings
from terrace_passes.builders import control, index, shaped, values
from terrace_passes.builders.control import State
from terrace_passes.builders.values import integer
from terrace_passes.gpu.blocks import SHARED_BYTES, WARP

VECTOR_BYTES = 16
"""The widest access, to which everything in shared memory is aligned."""


def _shared_type(shape: Sequence[int], element: ir.Type) -> ir.Type:
    space = ir.Attribute.parse("#gpu.address_space<workgroup>")
    return ir.MemRefType.get(list(shape), element, memory_space=space)


class Block:
    def __init__(self, kernel: gpu.GPUFuncOp) -> None:
        self._kernel, self._size = kernel, 0
        body = bindings.body_of(kernel)
        self._memory = body.add_argument(_shared_type([0], integer(8)), ir.Location.unknown())
        with ir.InsertionPoint.at_block_begin(body):
            self.thread = index.of(gpu.thread_id("x"))
        self.top = 0
        """Where the next shared array starts. Lowering it reuses memory, given a barrier."""

    def shared(self, shape: Sequence[int], element: ir.Type) -> ir.Value:
        array = shaped.view(self._memory, self.top, _shared_type(shape, element), [])
        self.top += -(-math.prod(shape) * element.width // 8 // VECTOR_BYTES) * VECTOR_BYTES
        self._size = max(self._size, self.top)
        return array

    def finish(self) -> None:
        """Declare the shared memory, now that its size is known."""
        assert self._size <= SHARED_BYTES, f"a block needs {self._size} bytes of shared memory"
        if not bindings.users(self._memory):
            self._memory.owner.erase_argument(self._memory.arg_number)
            return
        self._memory.set_type(_shared_type([self._size], integer(8)))
        bindings.set_attribute(self._kernel, "workgroup_attributions", 1)
        bindings.set_attribute(
            self._kernel, "workgroup_attrib_attrs", [{"llvm.align": VECTOR_BYTES}]
        )


def barrier() -> None:
    gpu.barrier()


def shuffle_xor(value: ir.Value, distance: int) -> ir.Value:
    """The value of the lane whose number differs from this one's in the bit `distance`."""
    is_narrow = value.type.width < 32
    word = values.apply("arith.extui", [value], integer(32)) if is_narrow else value
    numbers = (values.constant(n, integer(32)) for n in (distance, WARP))
    word = gpu.ShuffleOp(word, *numbers, gpu.ShuffleMode.XOR).shuffleResult
    return values.apply("arith.trunci", [word], value.type) if is_narrow else word


def when(condition: ir.Value, body: Callable[[], object]) -> None:
    def taken() -> State:
        body()
        return []

    control.if_else(condition, taken, list)
