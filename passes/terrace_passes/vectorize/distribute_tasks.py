from torch_mlir import ir
from torch_mlir.dialects import func, scf

from terrace_dialects import ops, program
from terrace_passes.analysis import host
from terrace_passes.builders import index, shaped
from terrace_passes.builders.index import Index
from terrace_passes.builders.rewriting import before, recompute
from terrace_passes.framework import module_pass


def _task_loop(kernel: func.FuncOp) -> scf.ForallOp | None:
    return next((op for op in kernel.entry_block.operations if isinstance(op, scf.ForallOp)), None)


def _count_tasks(kernel: func.FuncOp, call: func.CallOp) -> Index:
    loop = _task_loop(kernel)
    if loop is None:
        return 1
    known = dict(zip(kernel.arguments, call.operands, strict=True))
    bounds = [recompute(bound, known) for bound in loop.dynamicUpperBound]
    return index.product(shaped.mixed(list(loop.staticUpperBound), bounds))


def _take_one_task(kernel: func.FuncOp) -> None:
    task = kernel.entry_block.add_argument(ir.IndexType.get(), ir.Location.unknown())
    program.set_function_type(kernel)
    if (loop := _task_loop(kernel)) is None:
        return
    with before(loop):
        counts = shaped.mixed(list(loop.staticUpperBound), loop.dynamicUpperBound)
        positions = index.unravel(index.of(task), counts)
        for argument, position in zip(loop.body.arguments, positions, strict=True):
            argument.replace_all_uses_with(index.value(position))
    for op in list(loop.body.operations)[:-1]:
        op.move_before(loop)
    loop.erase()


def launch_calls(module: ir.Module) -> None:
    kernels = {kernel.sym_name.value: kernel for kernel in host.kernels(module)}
    for call in host.calls(module):
        with before(call):
            tasks = index.value(_count_tasks(kernels[call.callee.value], call))
            body = ops.LaunchOp.create(tasks=tasks).body.blocks.append(tasks.type)
            with ir.InsertionPoint(body):
                func.CallOp([], call.callee.value, [*call.operands, *body.arguments])
        call.erase()


@module_pass
def distribute_tasks(module: ir.Module) -> None:
    """Hand each kernel's `scf.forall` to the thread pool: calls become `terrace.launch`.

    A kernel then takes its task's number as a last argument. That makes the tile's sizes values
    of the function's top level, which `affine` loops may use as bounds.
    """
    launch_calls(module)
    for kernel in host.kernels(module):
        _take_one_task(kernel)
