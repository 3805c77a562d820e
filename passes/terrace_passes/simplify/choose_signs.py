from functools import partial

from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.dtypes import I8, U8, DType
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import Pattern, folded, rewrite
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


def sign_for(zero_point: Tensor, signs: tuple[DType, ...]) -> DType:
    """Where there is a choice, that which makes the zero point 0, and otherwise its own."""
    own, other = (U8, I8) if zero_point.dtype == U8 else (I8, U8)
    gains = other in signs and ops.known_number(zero_point) == _TOP_BIT[own]
    return other if gains or own not in signs else own


def _rebuilt(op: ops.TensorOp, dtype: DType) -> Tensor:
    given = {name: x for name, x in op.fields().items() if name in _LEVELS}
    return op.rebuild(
        **{name: with_sign(x, dtype) for name, x in given.items() if x.dtype in _TOP_BIT}
    )


def _quantize(op: ops.QuantizeOp, signs: tuple[DType, ...]) -> Tensor | None:
    """quantize(x, s, z) -> flip(quantize(x, s, flip(z)))"""
    own = op.tensor.dtype
    wanted = sign_for(op.zero_point, signs) if own in _TOP_BIT else own
    return with_sign(_rebuilt(op, wanted), own) if own != wanted else None


def _sink(op: ops.TensorOp, signs: tuple[DType, ...]) -> Tensor | None:
    """move(flip(x)) -> flip(move(x)), and dequantize(flip(x), s, z) -> dequantize(x, s, flip(z))"""
    levels = Tensor(op.operands[0])
    if (original := _before_flipping(levels)) is None or original.dtype not in signs:
        return None
    if isinstance(op, ops.PoolOp) and op.kind != "max":
        return None
    result = _rebuilt(op, original.dtype)
    return result if isinstance(op, ops.DequantizeOp) else with_sign(result, levels.dtype)


@target_pass
def choose_signs(module: ir.Module, target: Target) -> None:
    """Store 8-bit activations with the sign that the target multiplies. No real value changes."""
    if signs := target.activation_levels:
        moves = ops.TransposeOp, ops.ReshapeOp, ops.SliceOp, ops.PadOp, ops.GatherOp, ops.ConcatOp
        sinks: dict[type, Pattern] = dict.fromkeys(
            [*moves, ops.PoolOp, ops.DequantizeOp], partial(_sink, signs=signs)
        )
        rewrite(module, {ops.QuantizeOp: partial(_quantize, signs=signs), **sinks})
