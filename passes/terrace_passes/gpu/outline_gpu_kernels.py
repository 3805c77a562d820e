from torch_mlir import ir
from torch_mlir.dialects import func, gpu

from terrace_dialects import bindings, ops
from terrace_passes.analysis import host
from terrace_passes.builders import index
from terrace_passes.builders.rewriting import before
from terrace_passes.framework import module_pass
from terrace_passes.gpu.blocks import THREADS


def _move_to_gpu(kernel: func.FuncOp) -> None:
    arguments = list(kernel.arguments)[:-1]
    written = host.written_arguments(kernel)
    marks = [
        {host.WRITTEN: ir.UnitAttr.get()} if i in written else {} for i in range(len(arguments))
    ]
    moved = gpu.GPUFuncOp(
        ir.FunctionType.get([argument.type for argument in arguments], []),
        kernel.sym_name.value,
        arg_attrs=bindings.to_attribute(marks),
        known_block_size=[THREADS, 1, 1],
        loc=kernel.location,
    )
    moved.attributes["kernel"] = ir.UnitAttr.get()  # The builder sets an older form of it.
    block = moved.add_entry_block()
    with ir.InsertionPoint(block):
        for old, new in zip(kernel.arguments, [*block.arguments, gpu.block_id("x")], strict=True):
            old.replace_all_uses_with(new)
        for op in list(kernel.entry_block.operations)[:-1]:
            block.append(op)
        gpu.ReturnOp([])
    kernel.erase()


@module_pass
def outline_gpu_kernels(module: ir.Module) -> None:
    """Move the kernels that are loop nests into a `gpu.module`, with a block for each task."""
    parallel = {k.sym_name.value: k for k in host.kernels(module) if not host.is_sequential(k)}
    for op in [op for block in host.host_blocks(module) for op in block.operations]:
        if isinstance(op, ops.LaunchOp) and op.call.callee.value in parallel:
            with before(op):
                one, threads = index.value(1), index.value(THREADS)
                gpu.LaunchFuncOp(
                    [host.GPU_MODULE, op.call.callee.value],
                    (op.tasks, one, one),
                    (threads, one, one),
                    list(op.call.operands)[:-1],
                )
            op.erase()
    module.operation.attributes["gpu.container_module"] = ir.UnitAttr.get()
    with ir.InsertionPoint(module.body):
        body = gpu.GPUModuleOp(host.GPU_MODULE).bodyRegion.blocks.append()
    with ir.InsertionPoint(body):
        for kernel in parallel.values():
            _move_to_gpu(kernel)
