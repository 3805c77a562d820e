"""Building a module with any of its tensors as the outputs, and leaving it as it was."""

from collections.abc import Mapping, Sequence

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace.driver import compiler
from terrace.driver.compiler import Settings
from terrace.loading import structure
from terrace.loading.model import Model
from terrace.loading.scratch import scratch_folder
from terrace_dialects import bindings, program
from terrace_dialects.program import Port, Signature
from terrace_dialects.tensor import Tensor
from terrace_dialects.workspace import Workspace


def returned(module: ir.Module) -> dict[str, Tensor]:
    """The module's own outputs, by name."""
    signature = Signature.of(module)
    assert signature
    values = bindings.terminator(program.entry_function(module).entry_block).operands
    return {port.name: Tensor(x) for port, x in zip(signature.outputs, values, strict=True)}


def _return(function: func.FuncOp, values: Sequence[ir.Value]) -> None:
    bindings.terminator(function.entry_block).erase()
    with ir.InsertionPoint(function.entry_block):
        func.ReturnOp(values)
    program.set_function_type(function)


def _copy_returning(module: ir.Module, outputs: Mapping[str, Tensor]) -> ir.Module:
    function, signature = program.entry_function(module), Signature.of(module)
    assert signature
    own = list(bindings.terminator(function.entry_block).operands)
    _return(function, [tensor.value for tensor in outputs.values()])
    copy = ir.Module.parse(program.to_text(module))
    _return(function, own)
    ports = [Port(name, tensor.type) for name, tensor in outputs.items()]
    flat = structure.flat_structure([port.name for port in signature.inputs], len(ports))
    Signature(signature.inputs, ports, flat).attach(copy)
    return copy


def _drop_later_ops(function: func.FuncOp) -> None:
    """Or a check that fails further on would keep the earlier tensors from being seen."""
    for op in reversed(list(function.entry_block.operations)[:-1]):
        if not bindings.is_unused(op):
            break
        op.erase()


def build(
    module: ir.Module, outputs: Mapping[str, Tensor], settings: Settings, is_whole: bool = True
) -> Model:
    """Unless it `is_whole`, the model ends with the last of `outputs`."""
    copy = _copy_returning(module, outputs)
    if not is_whole:
        _drop_later_ops(program.entry_function(copy))
    with Workspace.current().borrowed_weights(), scratch_folder() as scratch:
        compiler.attach(settings, copy)
        compiler.write_model(copy, folder := scratch / "model", settings)
        return Model(folder, settings.threads, device=settings.device)
