"""Tensors to memrefs inside kernels."""

from torch_mlir import ir
from torch_mlir.dialects import bufferization, func

from terrace_dialects import bindings, program
from terrace_passes import host
from terrace_passes.emit import shaped
from terrace_passes.rewriting import before


def _take_buffers(kernel: func.FuncOp) -> None:
    """Make the kernel take memrefs and return nothing, with tensors still inside."""
    arguments, end = list(kernel.arguments), bindings.terminator(kernel.entry_block)
    destinations = arguments[len(arguments) - len(end.operands) :]
    with ir.InsertionPoint.at_block_begin(kernel.entry_block):
        for argument in filter(shaped.is_tensor, arguments):
            writable = argument in destinations
            entered = bufferization.ToTensorOp(
                argument.type, argument, restrict=True, writable=writable
            )
            argument.replace_all_uses_except(entered.result, entered.operation)
            argument.set_type(shaped.buffer_type(argument.type))
    with before(end):
        for result, destination in zip(end.operands, destinations, strict=True):
            bufferization.MaterializeInDestinationOp(None, result, destination, writable=True)
        func.ReturnOp([])
    end.erase()
    program.set_function_type(kernel)


def bufferize_kernels(module: ir.Module) -> None:
    """Upstream's one-shot bufferization works on whole modules, so lend it one of kernels only."""
    lent = ir.Module.create()
    for kernel in host.kernels(module):
        _take_buffers(kernel)
        lent.body.append(kernel)
    bindings.run_upstream("one-shot-bufferize,cse", lent)
    for op in bindings.walk(lent.operation):
        # What a task wrote in place is "copied" onto itself. `canonicalize` would remove that,
        # but also the loops of one iteration that later passes look for.
        if bindings.op_name(op) == "memref.copy" and op.operands[0] == op.operands[1]:
            op.erase()
    for kernel in list(lent.body.operations):
        module.body.append(kernel)
