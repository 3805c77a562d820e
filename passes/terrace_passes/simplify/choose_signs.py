from functools import partial

from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.dtypes import I8, U8, DType
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import folded, rewrite
from terrace_passes.framework import target_pass
from terrace_passes.target import Target

_TOP_BIT = {U8: 128, I8: -128}
_LEVELS = ("source", "left", "right", "fill", "zero_point")
"""The fields of the ops below that hold levels."""


def _before_flipping(levels: Tensor) -> Tensor | None:
    op = levels.producer
    inner = op.source.producer if isinstance(op, ops.BitcastOp) else None
    if not isinstance(inner, ops.BinaryOp) or inner.kind != "xor" or levels.dtype not in _TOP_BIT:
        return None
    return (
        inner.left if ops.known_number(inner.right) == _TOP_BIT.get(inner.left.dtype, ()) else None
    )


def with_sign(levels: Tensor, dtype: DType) -> Tensor:
    """Flipping the top bit moves every level, and so the zero point, by the same 128."""
    if levels.dtype == dtype:
        return levels
    if (original := _before_flipping(levels)) is not None:
        return original
    return folded(
        ops.bitcast(folded(ops.elementwise("xor", levels, _TOP_BIT[levels.dtype])), dtype)
    )


def _rebuilt(op: ops.TensorOp, dtype: DType) -> Tensor:
    given = {name: x for name, x in op.fields().items() if name in _LEVELS}
    return op.rebuild(
        **{name: with_sign(x, dtype) for name, x in given.items() if x.dtype in _TOP_BIT}
    )


def _quantize(op: ops.QuantizeOp, wanted: DType) -> Tensor | None:
    """quantize(x, s, z) -> flip(quantize(x, s, flip(z)))"""
    own = op.tensor.dtype
    return with_sign(_rebuilt(op, wanted), own) if own in _TOP_BIT and own != wanted else None


def _sink(op: ops.TensorOp, wanted: DType) -> Tensor | None:
    """move(flip(x)) -> flip(move(x)), and dequantize(flip(x), s, z) -> dequantize(x, s, flip(z))"""
    levels = Tensor(op.operands[0])
    if levels.dtype == wanted or _before_flipping(levels) is None:
        return None
    if isinstance(op, ops.PoolOp) and op.kind != "max":
        return None
    result = _rebuilt(op, wanted)
    return result if isinstance(op, ops.DequantizeOp) else with_sign(result, levels.dtype)


@target_pass
def choose_signs(module: ir.Module, target: Target) -> None:
    """Store 8-bit activations with the sign that the target multiplies. No real value changes."""
    if (wanted := target.activation_levels) is not None:
        moves = ops.TransposeOp, ops.ReshapeOp, ops.SliceOp, ops.PadOp, ops.GatherOp, ops.ConcatOp
        kinds: list[type] = [*moves, ops.PoolOp, ops.DequantizeOp]
        sinks = dict.fromkeys(kinds, partial(_sink, wanted=wanted))
        rewrite(module, {ops.QuantizeOp: partial(_quantize, wanted=wanted), **sinks})
