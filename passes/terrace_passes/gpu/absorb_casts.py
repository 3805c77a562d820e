import numpy as np
from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import DType
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass

_MOVES = ops.TransposeOp | ops.ReshapeOp | ops.BroadcastOp | ops.SliceOp | ops.PadOp


def _moves_behind(factor: Tensor) -> tuple[Tensor, list[ops.TensorOp]]:
    """The tensor whose elements it holds, and the ops in between, from first to last."""
    moves = []
    while isinstance(op := factor.producer, _MOVES):
        moves.append(op)
        factor = op.source
    if isinstance(op, ops.CastOp) and op.source.dtype in (dtypes.F16, dtypes.BF16):
        factor = op.source
    return factor, moves[::-1]


def _fits(tensor: Tensor, half: DType) -> bool:
    if tensor.dtype == half or not ops.is_constant(tensor):
        return tensor.dtype == half
    array = np.asarray(ops.known_value(tensor))
    with np.errstate(over="ignore"):
        return np.array_equal(array.astype(half).astype(array.dtype), array)


def _narrow(op: ops.ConvOp | ops.MatmulOp) -> Tensor | None:
    """conv(pad(widen(x)), widen(w)) -> conv(pad(x), w), whose result is still f32"""
    fields = ("source", "weights") if isinstance(op, ops.ConvOp) else ("left", "right")
    chains = {field: _moves_behind(getattr(op, field)) for field in fields}
    origins = [origin for origin, _ in chains.values()]
    half = min((origin.dtype for origin in origins), key=lambda dtype: dtype.itemsize)
    if getattr(op, fields[0]).dtype != dtypes.F32 or half == dtypes.F32:
        return None
    fills = [x.fill for _, moves in chains.values() for x in moves if isinstance(x, ops.PadOp)]
    if not all(_fits(tensor, half) for tensor in origins + fills):
        return None
    factors = {}
    for field, (origin, moves) in chains.items():
        factors[field] = ops.cast(origin, half)
        for move in moves:
            fill = {"fill": ops.cast(move.fill, half)} if isinstance(move, ops.PadOp) else {}
            factors[field] = move.rebuild(source=factors[field], **fill)
    return op.rebuild(**factors)


@module_pass
def absorb_casts(module: ir.Module) -> None:
    """Give a contraction its factors in half precision, if they were only widened from that.

    No number changes. Tensor cores can then multiply them, and the weights stay half as large.
    """
    rewrite(module, {ops.ConvOp: _narrow, ops.MatmulOp: _narrow})
