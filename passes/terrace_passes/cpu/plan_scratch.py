from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import bindings, ops, program
from terrace_passes.analysis import host
from terrace_passes.analysis.step import Step, scheduled_steps
from terrace_passes.bufferize.scratch import aligned_bytes, scratch_type
from terrace_passes.builders import index, shaped
from terrace_passes.builders.index import Index
from terrace_passes.builders.rewriting import before, recompute, replace
from terrace_passes.cpu.schedule import SCHEDULE
from terrace_passes.framework import module_pass


def _allocations(kernel: func.FuncOp) -> list[ir.OpView]:
    """All but those of totals that never leave their registers."""
    blocks = (block for op in kernel.entry_block.operations for block in bindings.blocks_in(op))
    steps = [step for block in blocks for step in scheduled_steps(block, SCHEDULE.is_on)]
    return list(map(_allocation_of, steps[:-1]))


def _allocation_of(step: Step) -> ir.OpView:
    """Of the room for a tile that a later step reads."""
    tile = step.last.destination
    is_a_part = bindings.producer_name(tile) == "memref.subview"
    return tile.owner.operands[0].owner if is_a_part else tile.owner


@module_pass
def plan_scratch(module: ir.Module) -> None:
    """Place the tiles that pass between a kernel's steps in scratch, which the host requests."""
    block = scratch_type()
    kernels = {kernel.sym_name.value: kernel for kernel in host.kernels(module)}
    allocations = {name: _allocations(kernel) for name, kernel in kernels.items()}
    for call in host.calls(module):
        name = call.callee.value
        if allocations[name]:
            known = dict(zip(kernels[name].arguments, call.operands, strict=True))
            with before(call):
                total = sum(
                    aligned_bytes(op.result.type, [recompute(size, known) for size in op.operands])
                    for op in allocations[name]
                )
                scratch = ops.ScratchOp.create([block], sizes=[index.value(total)]).result
                func.CallOp([], name, [*call.operands, scratch])
            call.erase()
    for name, kernel in kernels.items():
        if allocations[name]:
            scratch = kernel.entry_block.add_argument(block, ir.Location.unknown())
            host.SCRATCH.set(kernel, scratch.arg_number)
            program.set_function_type(kernel)
            offset: Index = 0
            for op in allocations[name]:
                sizes = list(op.operands)
                with before(op):
                    view = shaped.view(scratch, offset, op.result.type, sizes)
                    offset += aligned_bytes(op.result.type, sizes)
                replace(op, [view])
