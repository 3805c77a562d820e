"""Lowerings of what runs on the host: checks, branches and loops."""

from collections.abc import Sequence

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import scf, tensor

from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.errors import IllFormed
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor, mlir_sizes
from terrace_passes.builders import shaped
from terrace_passes.legalize.lowering import Lowering, lowers


@lowers(ops.RequireOp)
def _require(to: Lowering, op: ops.RequireOp) -> Sequence[ir.Value]:
    to.size.require(op.condition, op.message, op.values)
    return []


@lowers(ops.ReadSizesOp)
def _read_sizes(to: Lowering, op: ops.ReadSizesOp) -> Sequence[ir.Value]:
    symbols = [symbol for symbol in op.symbols if isinstance(symbol, dims.Expr)]
    source = op.source
    if isinstance(source.producer, ops.SizesOp):
        read = to.shape(source.producer.values)
    else:
        read = [to.read(source, i).to_index() for i in np.ndindex(source.type.static_shape)]
    to.size.bind(dict(zip(symbols, read, strict=True)))
    return []


def lowered_type(value: ir.Value) -> ir.Type:
    if not shaped.is_tensor(value):
        return value.type
    old = Tensor(value)
    return ir.RankedTensorType.get(mlir_sizes(old.shape), dtypes.to_storage(old.dtype))


@lowers(tensor.ExtractOp)
def _condition(to: Lowering, op: tensor.ExtractOp) -> ir.Value:
    if op.indices:
        raise IllFormed("tensor.extract may only read the condition of a branch or a loop")
    return to.read(Tensor(op.tensor), []).value


@lowers(ops.GeneralizeOp)
def _generalize(to: Lowering, op: ops.GeneralizeOp) -> ir.Value:
    return shaped.reshape(to.value(op.source), to.shape(op.source.shape), lowered_type(op.result))


@lowers(scf.IfOp)
@lowers(scf.WhileOp)
@lowers(ops.RepeatOp)
def _control_flow(to: Lowering, op: ir.OpView) -> Sequence[ir.Value]:
    operands = [to.value(Tensor(operand)) for operand in op.operands]
    results = list(map(lowered_type, op.results))
    attributes = {name: op.attributes[name] for name in op.attributes}
    new = bindings.create(bindings.op_name(op), operands, results, len(op.regions), **attributes)
    for old, region in zip(bindings.blocks_in(op), new.regions, strict=False):
        block = region.blocks.append(*map(lowered_type, old.arguments))
        with ir.InsertionPoint(block), to.size.scope():
            to.adopt(old.arguments, block.arguments)
            to.convert(old)
    return to.adopt(op.results, new.results)
