from torch_mlir import ir
from torch_mlir.dialects import gpu

from terrace_dialects import bindings
from terrace_passes import focus
from terrace_passes.builders import values
from terrace_passes.builders.rewriting import before
from terrace_passes.builders.values import integer
from terrace_passes.framework import module_pass
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.emitters import emitter_for, work_in
from terrace_passes.gpu.kernels import gpu_kernels, launches


@module_pass
def build_block_tiles(module: ir.Module) -> None:
    """Turn each GPU kernel's nests, or its routine, into one thread's work, on the tile level."""
    shared_bytes = {}
    for kernel in focus.each(gpu_kernels(module)):
        if work := work_in(body := bindings.body_of(kernel)):
            with before(work[-1]):
                emitter = emitter_for(body)
                emitter.emit(block := Block(emitter.threads))
            for op in work:
                op.erase()
            shared_bytes[kernel.name.value] = block.shared_bytes
    for op in launches(module):
        if size := shared_bytes.get(op.kernel.value[-1]):
            with before(op):
                grid, threads = (
                    (x, op.gridSizeY, op.gridSizeZ) for x in (op.gridSizeX, op.blockSizeX)
                )
                request = values.constant(size, integer(32))
                gpu.LaunchFuncOp(
                    op.kernel.value,
                    grid,
                    threads,
                    list(op.kernelOperands),
                    dynamic_shared_memory_size=request,
                )
            op.erase()
    bindings.run_upstream("cse,trivial-dce", module)
