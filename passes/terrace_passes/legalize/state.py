"""Lowerings of the ops on states, which stay whole until their buffers are known."""

from collections.abc import Sequence

from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.state import without_reshapes
from terrace_passes.legalize.control_flow import lowered_type
from terrace_passes.legalize.lowering import Lowering, lowers


@lowers(ops.StateOp)
def _state(to: Lowering, op: ops.StateOp) -> ir.Value:
    return ops.StateOp.create([lowered_type(op.result)], key=op.key).result


@lowers(ops.AssignOp)
def _assign(to: Lowering, op: ops.AssignOp) -> Sequence[ir.Value]:
    """Another state's value is saved first, since that state may be assigned to as well."""
    state, value = (to.value(Tensor(x)) for x in op.operands)
    if isinstance(without_reshapes(Tensor(op.value)).producer, ops.StateOp):
        value = ops.DuplicateOp.create([value.type], source=value).result
    ops.AssignOp.create(state=state, value=value)
    return []


@lowers(ops.ReadLengthOp)
def _read_length(to: Lowering, op: ops.ReadLengthOp) -> Sequence[ir.Value]:
    assert isinstance(op.symbol, dims.Expr)
    to.size.bind({op.symbol: to.read(op.source, []).to_index()})
    return []
