import numpy as np
from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import DType
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.moves import factors_of
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass


def _fits(tensor: Tensor, half: DType) -> bool:
    if tensor.dtype == half or not ops.is_constant(tensor):
        return tensor.dtype == half
    arrays = ops.layer_values(tensor)
    with np.errstate(over="ignore"):
        return all(np.array_equal(x.astype(half).astype(x.dtype), x) for x in arrays)


def _narrow(op: ops.ConvOp | ops.MatmulOp) -> Tensor | None:
    """conv(pad(widen(x)), widen(w)) -> conv(pad(x), w), whose result is still f32"""
    factors = factors_of(op)
    half = min((x.origin.dtype for x in factors.values()), key=lambda dtype: dtype.itemsize)
    if Tensor(op.operands[0]).dtype != dtypes.F32 or half == dtypes.F32:
        return None
    if not all(_fits(tensor, half) for x in factors.values() for tensor in (x.origin, *x.fills)):
        return None
    return op.rebuild(
        **{field: x.applied_to(ops.cast(x.origin, half)) for field, x in factors.items()}
    )


@module_pass
def absorb_casts(module: ir.Module) -> None:
    """Give a contraction its factors in half precision, if they were only widened from that.

    No number changes. Tensor cores can then multiply them, and the weights stay half as large.
    """
    rewrite(module, {ops.ConvOp: _narrow, ops.MatmulOp: _narrow})
