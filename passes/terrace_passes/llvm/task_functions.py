"""The C signature of a kernel that the thread pool runs."""

import itertools

from torch_mlir import ir
from torch_mlir.dialects import func, llvm

from terrace_dialects import bindings, ops
from terrace_dialects.bindings import DYNAMIC
from terrace_passes.analysis.host import SCRATCH
from terrace_passes.builders import control, index, values
from terrace_passes.builders.index import Index
from terrace_passes.builders.rewriting import before
from terrace_passes.llvm import abi
from terrace_passes.llvm.abi import Symbols, Words, pointer, to_word


def _is_stack_buffer(op: ir.OpView) -> bool:
    return bindings.op_name(op) == "memref.alloca"


def lower_task_function(kernel: func.FuncOp, symbols: Symbols) -> None:
    """`(arguments..., task)` becomes `(call, packed arguments, first task, end, thread)`."""
    body = list(kernel.entry_block.operations)[:-1]
    block = symbols.define_kernel(kernel).body.blocks.append(*abi.kernel_arguments())
    call, packed, *bounds, thread = block.arguments
    *arguments, task = kernel.arguments
    checks = [op for op in bindings.walk(kernel) if isinstance(op, ops.CheckOp)]

    def one_task(number: Index, _: control.State) -> control.State:
        task.replace_all_uses_with(index.value(number))
        for op in body:
            if not _is_stack_buffer(op):
                control.current_block().append(op)
        return []

    with ir.InsertionPoint(block):
        for op in filter(_is_stack_buffer, body):
            block.append(op)
        words, slots = Words(packed), itertools.count()
        for argument in arguments:
            if isinstance(argument.type, ir.MemRefType):
                address = words.read_pointer(next(slots))
                sizes = [
                    words.read_index(next(slots)) if n == DYNAMIC else n
                    for n in argument.type.shape
                ]
                if argument.arg_number == SCRATCH.get(kernel):
                    skipped = values.apply("arith.muli", [thread, to_word(sizes[0])])
                    address = abi.advanced(address, skipped)
                argument.replace_all_uses_with(abi.as_memref(address, argument.type, sizes))
            else:
                argument.replace_all_uses_with(index.value(words.read_index(next(slots))))
        first, end = (
            index.of(values.apply("arith.index_cast", [n], ir.IndexType.get())) for n in bounds
        )
        control.for_range(first, end, [], one_task)
        llvm.ReturnOp()
    kernel.erase()

    def lower_checks(words: Words) -> None:
        for op in checks:
            with before(op):
                branch = bindings.create("scf.if", [op.condition], regions=2)
            for region in branch.regions:
                with ir.InsertionPoint(region.blocks.append()):
                    end = bindings.create("scf.yield")
            with before(end):
                abi.report(symbols, call, words, op, llvm.mlir_zero(pointer()))
            op.erase()

    if checks:
        abi.with_stack_words(block, lower_checks)
