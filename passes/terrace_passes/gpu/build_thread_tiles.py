from torch_mlir import ir
from torch_mlir.dialects import memref

from terrace_dialects import bindings
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.analysis.step import Step
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.cpu.plan_scratch import allocation_of
from terrace_passes.cpu.schedule import Schedule, scheduled_steps
from terrace_passes.framework import module_pass
from terrace_passes.gpu.block import Block, barrier
from terrace_passes.gpu.blocks import Teams, layout_of
from terrace_passes.gpu.products import ProductEmitter
from terrace_passes.gpu.teams import TeamEmitter


def _keep_in_shared_memory(step: Step, block: Block) -> None:
    """Its users keep their types, and LLVM finds the address space again."""
    op = allocation_of(step)
    kind = op.result.type
    with before(op):
        array = memref.memory_space_cast(kind, block.shared(kind.shape, kind.element_type))
    replace(op, [array])


def _emit(step: Step, block: Block) -> None:
    layout, schedule = layout_of(step.first.op), Schedule.of(step.first.op)
    assert schedule
    if isinstance(layout, Teams):
        TeamEmitter(step, layout, block).emit()
    else:
        ProductEmitter(step, layout, block).emit(schedule.tile[-1])


@module_pass
def build_thread_tiles(module: ir.Module) -> None:
    """Turn each GPU block's `linalg` ops into the work of one thread, around shared memory."""
    for kernel in focus.each(host.gpu_kernels(module)):
        block, body = Block(kernel), bindings.body_of(kernel)
        for step in scheduled_steps(body)[:-1]:
            _keep_in_shared_memory(step, block)
        spare = block.top
        for number, step in enumerate(scheduled_steps(body)):
            with before(step.last.op):
                if number:
                    barrier()
                    block.top = spare
                _emit(step, block)
            for op in step.ops:
                op.erase()
        block.finish()
