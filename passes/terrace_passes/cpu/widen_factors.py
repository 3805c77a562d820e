from functools import partial

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.moves import Moved
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.cpu.products import Product, dot_product_for, is_depthwise
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.framework import module_pass


def _widened(factor: Tensor, dtype: dtypes.DType) -> Tensor:
    moved = Moved.of(factor)
    return moved.applied_to(ops.cast(moved.origin, dtype))


def _widen(op: Product, target: CpuTarget) -> Tensor | None:
    """matmul(x, w) -> matmul(widen(x), widen(w)), for the factors that need it"""
    factors = dict(zip(op.FIELDS, map(Tensor, op.operands), strict=False))
    (field, left), instruction = next(iter(factors.items())), dot_product_for(op, target)
    if instruction:
        wide = instruction.factors
        return None if left.dtype == wide else op.rebuild(**{field: _widened(left, wide)})
    wide = dtypes.arithmetic_type(left.dtype)
    if wide == left.dtype or op.packed or is_depthwise(op):
        return None
    widened = {name: _widened(factor, wide) for name, factor in factors.items()}
    return ops.cast(op.rebuild(**widened, dtype=wide), op.dtype)


@module_pass
def widen_factors(module: ir.Module) -> None:
    """Widen the factors that no instruction takes as they are.

    An activation is widened once, ahead of the many products that read it. A weight stays as it is
    stored, since `fuse-producers` has the product widen it in registers.
    """
    pattern = partial(_widen, target=CpuTarget.of(module))
    rewrite(module, {ops.ConvOp: pattern, ops.MatmulOp: pattern})
