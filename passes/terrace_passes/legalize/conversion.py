"""Converting whole functions, by the shared rules and those of a back end."""

from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import ops, program
from terrace_dialects.program import Port, Signature
from terrace_dialects.shapes import dim_text, dims
from terrace_passes.builders import index, shaped
from terrace_passes.legalize import (  # noqa: F401  # The rules.
    arithmetic,
    attention,
    contractions,
    control_flow,
    movement,
    state,
    storage,
    winograd,
)
from terrace_passes.legalize.lowering import Lowering, Rules
from terrace_passes.legalize.sizes import Sizes


def _check_inputs(to: Lowering, ports: Sequence[Port], arguments: Sequence[ir.Value]) -> None:
    """A symbol's first appearance gave its value. Every later one must agree."""
    origins: dict[dims.Dim, str] = {}
    for port, argument in zip(ports, arguments, strict=True):
        for axis, dim in enumerate(port.type.shape):
            place = f"dimension {axis} of input {port.name!r}"
            if isinstance(dim, int) or (
                dims.is_symbol(dim) and origins.setdefault(dim, place) == place
            ):
                continue
            reason = f"{dim_text.display(dim)!r}" + (f" ({origins[dim]})" if dim in origins else "")
            message = f"{ops.literal_text(place)} is {{}}, but {ops.literal_text(reason)} is {{}}"
            sizes = shaped.shape_of(argument)[axis], to.size(dim)
            shown = [index.value(size) for size in sizes]
            ops.CheckOp.create(condition=index.compare("eq", *sizes), values=shown, message=message)


def _convert_function(function: func.FuncOp, ports: Sequence[Port], to: Lowering) -> None:
    old = function.entry_block
    converted = func.FuncOp(
        function.sym_name.value,
        (list(map(control_flow.lowered_type, old.arguments)), []),
        ip=ir.InsertionPoint(function),
    )
    with ir.InsertionPoint(converted.add_entry_block()), to.size.scope():
        to.adopt(old.arguments, converted.arguments)
        with to.size.on_entry():
            _check_inputs(to, ports, converted.arguments)
        to.convert(old)
    program.set_function_type(converted)
    function.erase()


def convert(module: ir.Module, own_rules: Rules) -> None:
    """Types lose their symbols, their signedness and their bools.

    The module's signature keeps those of the model's inputs and outputs.
    """
    declared = Signature.of(module)
    for function in program.functions(module):
        is_entry = function.sym_name.value == program.ENTRY
        signature = declared if declared and is_entry else Signature.infer(function)
        if is_entry:
            signature.attach(module)
        to = Lowering(Sizes(program.typical_sizes(module)), own_rules)
        _convert_function(function, signature.inputs, to)
