"""Tensors to memrefs inside kernels."""

from torch_mlir import ir
from torch_mlir.dialects import bufferization, func

from terrace_dialects import bindings, program
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.builders import shaped
from terrace_passes.builders.rewriting import before


def _compute_slice_in_place(kernel: func.FuncOp) -> None:
    """For a part of a concatenation, unless tiling has seen to it."""
    for result in bindings.terminator(kernel.entry_block).operands:
        if bindings.producer_name(result) == "tensor.insert_slice":
            insertion, room = result.owner, shaped.storage_of(result.owner.source)
            offsets = shaped.mixed(list(insertion.static_offsets), insertion.offsets)
            sizes = shaped.mixed(list(insertion.static_sizes), insertion.sizes)
            with before(bindings.users(room)[0]):
                room.replace_all_uses_with(shaped.extract_slice(insertion.dest, offsets, sizes))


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


def _retype_routine(kernel: func.FuncOp, routine: ir.OpView) -> None:
    """It works in place, on buffers as on tensors."""
    end = bindings.terminator(kernel.entry_block)
    with before(end):
        func.ReturnOp([])
    end.erase()
    for value in filter(shaped.is_tensor, [*kernel.arguments, routine.result]):
        value.set_type(shaped.buffer_type(value.type))
    program.set_function_type(kernel)


def _run_on(kernels: list[func.FuncOp], pipeline: str, module: ir.Module) -> None:
    """Upstream's one-shot bufferization works on whole modules, so lend it one of kernels only."""
    lent = ir.Module.create()
    for kernel in kernels:
        lent.body.append(kernel)
    bindings.run_upstream(pipeline, lent)
    for kernel in list(lent.body.operations):
        module.body.append(kernel)


def bufferize_kernels(module: ir.Module) -> None:
    """What a task writes in place is left being "copied" onto itself, which is then removed."""
    nests: list[func.FuncOp] = []
    by_hand: list[func.FuncOp] = []
    for kernel in focus.each(host.kernels(module)):
        if routine := host.routine_in(kernel.entry_block):
            _retype_routine(kernel, routine)
            continue
        _compute_slice_in_place(kernel)
        _take_buffers(kernel)
        (by_hand if host.is_sequential(kernel) else nests).append(kernel)
    # `canonicalize` sees through the loops that carry a buffer. But it would also rewrite nests
    # into forms that `build-register-tiles` does not expect.
    _run_on(nests, "one-shot-bufferize,cse", module)
    _run_on(by_hand, "one-shot-bufferize,canonicalize,cse,canonicalize", module)
    for kernel in focus.each(host.kernels(module)):
        for op in bindings.walk(kernel):
            if bindings.op_name(op) == "memref.copy":
                assert op.operands[0] == op.operands[1], f"{kernel.sym_name} is not in place"
                op.erase()
