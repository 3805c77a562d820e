from functools import partial

from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.dtypes import DType
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.framework import module_pass


def panel_width(columns: dims.Dim, groups: int, factors: DType, target: CpuTarget) -> int:
    """How many result columns a register tile should hold."""
    widest = target.panel_width(factors)
    if isinstance(columns, dims.Expr):
        return widest
    if groups == 1:
        return min(widest, 1 << max(columns - 1, 0).bit_length())
    # A panel cannot span two groups. LLVM keeps an odd width in registers only if one holds it.
    lanes = target.instruction_for(factors).shape[1]
    widths = [n for n in range(1, widest + 1) if n <= lanes or n.bit_count() == 1]
    return max(n for n in widths if columns // groups % n == 0)


def _pack(op: ops.ConvOp | ops.MatmulOp, target: CpuTarget) -> Tensor | None:
    """conv(x, w) -> conv(x, pack(w)), and likewise for a matmul's right operand"""
    result = op.tensor
    is_conv = isinstance(op, ops.ConvOp)
    factors = Tensor(op.operands[0]).dtype
    width = panel_width(result.shape[-1], op.groups if is_conv else 1, factors, target)
    if op.packed or width == 1:  # A depthwise convolution already reads its weights in order.
        return None
    field, axis = ("weights", 0) if is_conv else ("right", result.rank - 2)
    packed = ops.PackOp.build(source=getattr(op, field), width=width, axis=axis)
    return op.rebuild(packed=True, **{field: packed})


@module_pass
def pack_weights(module: ir.Module) -> None:
    """Lay out each contraction's right operand in panels as wide as the target's register tile.

    `fold-constants` then packs weights at compile time. Any other operand is packed by a kernel.
    """
    pattern = partial(_pack, target=CpuTarget.of(module))
    rewrite(module, {ops.ConvOp: pattern, ops.MatmulOp: pattern})
