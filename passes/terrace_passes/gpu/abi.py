"""A GPU kernel's parameters. `runtime/cuda/launch.c` passes the other side.

Each is a 64-bit word: a buffer's address and then its dynamic sizes, each scalar, and the host's
address of each message. Then come three from the runtime: the record of the call's first error,
the host's address of the call site's name, and the number of this grid's first block.
"""

import math
from dataclasses import dataclass

from torch_mlir import ir
from torch_mlir.dialects import gpu, llvm

from terrace_dialects import bindings, ops
from terrace_dialects.attributes import Attribute
from terrace_dialects.bindings import DYNAMIC
from terrace_passes.builders import control, index, shaped, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.builders.values import integer
from terrace_passes.gpu.kernels import WRITTEN
from terrace_passes.llvm import abi
from terrace_passes.llvm.abi import Words, pointer, to_word


@dataclass(frozen=True)
class Buffer:
    """The parameter at `position` has `bytes`, times each of the next `sizes` parameters."""

    position: int
    bytes: int
    sizes: int = 0
    is_written: bool = False


BUFFERS = Attribute("buffers", list[Buffer], ["gpu.func", "llvm.func"])
"""What a kernel may touch, for the emulator."""
_RECORD_WORDS = 8


class _Parameters:
    def __init__(self, block: ir.Block) -> None:
        self._block = block
        self.marks: list[dict[str, object]] = []
        self.buffers: list[Buffer] = []

    def _add(self, kind: ir.Type, marks: dict[str, object]) -> ir.Value:
        self.marks.append(marks)
        return self._block.add_argument(kind, ir.Location.unknown())

    def word(self) -> ir.Value:
        return self._add(integer(64), {})

    def index(self) -> Index:
        return index.of(values.apply("arith.index_cast", [self.word()], ir.IndexType.get()))

    def address(self, size: int, sizes: int, is_written: bool) -> ir.Value:
        """What no kernel writes while this one runs may be read through the faster cache."""
        promises = ["llvm.noalias"] + ["llvm.readonly"] * (not is_written)
        self.buffers.append(Buffer(len(self.marks), size, sizes, is_written))
        return self._add(pointer(), dict.fromkeys(promises, ir.UnitAttr.get()))

    def buffer(self, kind: ir.Type, is_written: bool) -> ir.Value:
        size = math.prod(n for n in kind.shape if n != DYNAMIC) * shaped.element_bytes(kind)
        address = self.address(size, kind.shape.count(DYNAMIC), is_written)
        return abi.as_memref(
            address, kind, [self.index() if n == DYNAMIC else n for n in kind.shape]
        )


def _report(op: ops.CheckOp, record: ir.Value, message: ir.Value, site: ir.Value) -> None:
    """The thread that puts its message in the empty record goes on to fill the rest."""
    assert len(op.values) + 2 <= _RECORD_WORDS

    def fill() -> State:
        Words(record).write([site, *op.values], start=1)
        return []

    def claim() -> State:
        outcome = llvm.StructType.get_literal([integer(64), integer(1)])
        relaxed = llvm.AtomicOrdering.monotonic
        swap = llvm.AtomicCmpXchgOp(
            record, to_word(0), message, relaxed, relaxed, results=[outcome]
        )
        return control.if_else(llvm.extractvalue(integer(1), swap.result, [1]), fill, list)

    control.if_else(op.condition, list, claim)


def lower_gpu_kernel(kernel: gpu.GPUFuncOp) -> list[str]:
    """Gives the messages that its launches must pass."""
    checks = [op for op in bindings.walk(kernel) if isinstance(op, ops.CheckOp)]
    block = bindings.body_of(kernel)
    old, count = list(block.arguments), len(kernel.function_type.value.inputs)
    marks, parameters = bindings.get_attribute(kernel, "arg_attrs"), _Parameters(block)
    with ir.InsertionPoint.at_block_begin(block):
        for argument, own in zip(old, marks, strict=False):
            if isinstance(argument.type, ir.MemRefType):
                new = parameters.buffer(argument.type, WRITTEN.name in own)
            else:
                new = index.value(parameters.index())
            argument.replace_all_uses_with(new)
        messages = {text: parameters.word() for text in dict.fromkeys(op.message for op in checks)}
        record, site = parameters.address(8 * _RECORD_WORDS, 0, True), parameters.word()
        first_block = parameters.index()
    for op in bindings.walk(kernel):
        if isinstance(op, gpu.BlockIdOp):
            with before(op):
                number = values.apply("arith.addi", [gpu.block_id("x"), index.value(first_block)])
            replace(op, [number])
    for op in checks:
        with before(op):
            _report(op, record, messages[op.message], site)
        op.erase()
    types = [argument.type for argument in list(block.arguments)[len(old) :]]
    for shared in old[count:]:
        shared.replace_all_uses_with(block.add_argument(shared.type, ir.Location.unknown()))
    for _ in old:
        block.erase_argument(0)
    kernel.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, []))
    bindings.set_attribute(kernel, "arg_attrs", parameters.marks)
    BUFFERS.set(kernel, parameters.buffers)
    return list(messages)
