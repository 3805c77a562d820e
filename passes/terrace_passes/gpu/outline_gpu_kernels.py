from dataclasses import dataclass
from typing import Any

from torch_mlir import ir
from torch_mlir.dialects import func, gpu

from terrace_dialects import bindings, ops
from terrace_dialects.attributes import Attribute
from terrace_dialects.errors import IllFormed
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.builders import control, index
from terrace_passes.builders.control import State
from terrace_passes.builders.rewriting import before, recompute
from terrace_passes.framework import module_pass
from terrace_passes.gpu.emitters import FORMS, emitter_for, kernel_steps, work_in
from terrace_passes.gpu.kernels import GPU_MODULE, VARIANT, WRITTEN, Variant
from terrace_passes.gpu.thread import leading_steps


@dataclass(frozen=True)
class _Form:
    function: gpu.GPUFuncOp
    architecture: str
    threads: int
    blocks: ir.Value


@dataclass(frozen=True)
class _Choice:
    attribute: Attribute[Any]
    schedule: Any


def _copy_to_gpu(kernel: func.FuncOp, name: str, choice: _Choice | None) -> _Form:
    arguments, written = list(kernel.arguments)[:-1], host.written_arguments(kernel)
    marks = [
        {WRITTEN.name: ir.UnitAttr.get()} if i in written else {} for i in range(len(arguments))
    ]
    kind = ir.FunctionType.get([argument.type for argument in arguments], [])
    function = gpu.GPUFuncOp(
        kind, name, arg_attrs=bindings.to_attribute(marks), loc=kernel.location
    )
    function.attributes["kernel"] = ir.UnitAttr.get()  # The builder sets an older form of it.
    block = function.add_entry_block()
    with ir.InsertionPoint(block):
        known = dict(zip(arguments, block.arguments, strict=True))
        for op in list(kernel.entry_block.operations)[:-1]:
            bindings.clone(op, known)
        if choice:
            for step in leading_steps(kernel_steps(block)):
                choice.attribute.set(step.first.op, [choice.schedule])
        emitter = emitter_for(block)
        blocks = index.value(emitter.blocks())
        gpu.ReturnOp([])
    function.attributes["known_block_size"] = ir.DenseI32ArrayAttr.get([emitter.threads, 1, 1])
    return _Form(function, choice.schedule.architecture if choice else "", emitter.threads, blocks)


def _forms_of(kernel: func.FuncOp) -> list[_Form]:
    name, steps = kernel.sym_name.value, kernel_steps(kernel.entry_block)
    if not work_in(kernel.entry_block):
        raise IllFormed(f"the kernel {name} has no schedule for a GPU; run choose-block-tiles")
    choices = [_Choice(x, own) for s in steps[:1] for x in FORMS for own in x.get(s.first.op) or []]
    if len(choices) < 2:
        return [_copy_to_gpu(kernel, name, None)]
    forms = [
        _copy_to_gpu(kernel, f"{name}_{x.schedule.architecture}".rstrip("_"), x) for x in choices
    ]
    for form in forms:
        VARIANT.set(form.function, Variant(name, form.architecture))
    return forms


def _launch(forms: list[_Form], operands: list[ir.Value]) -> State:
    """The first form that suits the GPU. The last suits any."""
    form, *others = forms
    if others:
        number = index.of(ops.ArchitectureOp.create([ir.IndexType.get()]).result)
        suits = index.compare("eq", number, int(form.architecture.removeprefix("sm_")))
        return control.if_else(
            suits, lambda: _launch([form], operands), lambda: _launch(others, operands)
        )
    known = dict(zip(bindings.body_of(form.function).arguments, operands, strict=True))
    one = index.value(1)
    gpu.LaunchFuncOp(
        [GPU_MODULE, form.function.name.value],
        (recompute(form.blocks, known), one, one),
        (index.value(form.threads), one, one),
        operands,
    )
    return []


@module_pass
def outline_gpu_kernels(module: ir.Module) -> None:
    """Move the kernels into a `gpu.module`, and work out their grids.

    A kernel with a schedule for each family of GPUs is copied for each, and the host picks one.
    """
    module.operation.attributes["gpu.container_module"] = ir.UnitAttr.get()
    with ir.InsertionPoint(module.body):
        body = gpu.GPUModuleOp(GPU_MODULE).bodyRegion.blocks.append()
    forms = {}
    for kernel in focus.each(host.kernels(module)):
        with ir.InsertionPoint(body):
            forms[kernel.sym_name.value] = _forms_of(kernel)
        kernel.erase()
    for op in [op for block in host.host_blocks(module) for op in block.operations]:
        if isinstance(op, ops.LaunchOp):
            with before(op):
                _launch(forms[op.call.callee.value], list(op.call.operands)[:-1])
            op.erase()
