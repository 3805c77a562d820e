from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.concats import parts_of
from terrace_passes.builders.rewriting import has_one_use, rewrite
from terrace_passes.framework import module_pass
from terrace_passes.simplify.sink_conversions import (
    Move,
    have_the_same_levels,
    keeps_order,
    pooled_image,
)


def _levels_behind(real: Tensor, op: ops.QuantizeOp) -> Tensor | None:
    """quantize(dequantize(x)) -> x, if both have the same scale and zero point"""
    inner = real.producer
    is_undone = isinstance(inner, ops.DequantizeOp) and have_the_same_levels(inner, op)
    return inner.source if is_undone and inner.source.shape == real.shape else None  # type: ignore[union-attr]


def _last_move(real: Tensor, op: ops.QuantizeOp) -> tuple[Tensor, Move] | None:
    """What `real` was moved from, and how to move that tensor's levels in its place."""
    move = real.producer
    if not has_one_use(real):
        return None
    if isinstance(move, ops.TransposeOp | ops.ReshapeOp):
        return move.source, lambda x: move.rebuild(source=x)
    if isinstance(move, ops.PadOp):
        fill = move.fill
        return move.source, lambda x: move.rebuild(source=x, fill=op.rebuild(source=fill))
    return pooled_image(move) if isinstance(move, ops.PoolOp) and keeps_order(op) else None


def _quantized(real: Tensor, op: ops.QuantizeOp, may_split: bool) -> Tensor:
    moves = []
    while found := _last_move(real, op):
        real, move = found
        moves.append(move)
    whole = real.producer
    if may_split and isinstance(whole, ops.ConcatOp) and has_one_use(real):
        levels = ops.concat([_quantized(part, op, False) for part in parts_of(whole)], whole.axis)
    elif (known := _levels_behind(real, op)) is not None:
        levels = known
    else:
        levels = op.rebuild(source=real)
    for move in reversed(moves):
        levels = move(levels)
    return levels


def _hoist(op: ops.QuantizeOp) -> Tensor | None:
    """quantize(move(x)) -> move(quantize(x))"""
    if op.scale.rank or op.zero_point.rank:
        return _levels_behind(op.source, op)
    return _quantized(op.source, op, may_split=True)


@module_pass
def hoist_quantize(module: ir.Module) -> None:
    """Quantize ahead of pools, concatenations and reshapes, where an epilogue can do it."""
    rewrite(module, {ops.QuantizeOp: _hoist})
