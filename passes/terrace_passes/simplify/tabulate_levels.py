from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_dialects.dtypes import I8, U8
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import before, replace_and_prune
from terrace_passes.framework import module_pass

_LEAST_OPS = 5
"""Fewer, such as a dequantize, a ReLU and a quantize, are as fast as a table."""


@dataclass(frozen=True)
class _Table:
    levels: Tensor
    values: np.ndarray
    """For each of the 256 patterns of bits."""
    op_count: int = 0


def _table_of(op: ops.ElementwiseOp | ops.CastOp, known: dict[Tensor, _Table]) -> _Table | None:
    inputs = list(map(Tensor, op.operands))
    if isinstance(op, ops.DequantizeOp) and op.source.dtype in (U8, I8) and op.source not in known:
        known[op.source] = _Table(op.source, np.arange(256, dtype=U8).view(op.source.dtype))
    varying = [x for x in inputs if ops.known_number(x) is None]
    if not varying or not all(x in known and x.shape == op.tensor.shape for x in varying):
        return None
    tables = [known[x] for x in varying]
    if len({table.levels for table in tables}) > 1:
        return None
    with np.errstate(all="ignore"):
        values = op.evaluate(
            *(known[x].values if x in varying else np.ravel(ops.known_value(x)) for x in inputs)  # type: ignore[arg-type]
        )
        count = 1 + max(table.op_count for table in tables)
        return (
            None
            if values is None
            else _Table(tables[0].levels, values.astype(op.tensor.dtype), count)
        )


@module_pass
def tabulate_levels(module: ir.Module) -> None:
    """Look a function from one byte to another up in a table, such as a quantized SiLU or GELU."""
    known: dict[Tensor, _Table] = {}
    ends = []
    for op in bindings.walk(module.operation):
        if isinstance(op, ops.ElementwiseOp | ops.CastOp) and (table := _table_of(op, known)):
            is_an_end = isinstance(op, ops.QuantizeOp) and op.tensor.dtype in (U8, I8)
            known[op.tensor] = table
            ends += [(op, table)] if is_an_end and table.op_count >= _LEAST_OPS else []
    for op, table in ends:
        with before(op):
            values = ops.constant(table.values, name="table")
            replace_and_prune(op, ops.gather(values, ops.bitcast(table.levels, I8), 0))
