from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import has_one_use, rewrite
from terrace_passes.framework import module_pass
from terrace_passes.simplify.merge_reshapes import merge_reshapes, reshaped


def _before_repeating(heads: Tensor) -> Tensor | None:
    """x, of reshape(broadcast(x)), where that gives neighbouring heads the same matrix"""
    merge = heads.producer
    repeat = merge.source.producer if isinstance(merge, ops.ReshapeOp) else None
    if not isinstance(repeat, ops.BroadcastOp) or repeat.source.rank != heads.rank + 1:
        return None
    own = repeat.source.shape
    is_a_repeat = own == ops.replaced(repeat.shape, len(own) - 3, 1)
    keeps_others = (own[:-4], own[-2:]) == (heads.shape[:-3], heads.shape[-2:])
    return repeat.source if is_a_repeat and keeps_others else None


def _share_heads(op: ops.AttentionOp) -> Tensor | None:
    """attention(q, repeat(k), repeat(v)) -> attention(q, k, v)"""
    key, value = map(_before_repeating, (op.key, op.value))
    if key is None or value is None or key.shape[-4] != value.shape[-4]:
        return None
    key, value = (reshaped(x, x.shape[:-3] + x.shape[-2:]) for x in (key, value))
    return op.rebuild(key=key, value=value)


def _stack_queries(op: ops.AttentionOp) -> Tensor | None:
    """The lone queries of heads that share a key become the rows of one head."""
    (*batch, heads, rows, _), shared = op.query.shape, op.key.shape[-3]
    sees_all = not op.causal or dims.less(op.past + 1, op.key.shape[-2]) == 0
    if rows != 1 or heads == shared or not sees_all or list(op.order) != sorted(op.order):
        return None

    def stacked(x: Tensor) -> Tensor:
        own = (shared, heads // shared) if x.shape[-3] == heads else (1, 1)
        return reshaped(x, (*x.shape[:-3], *own, x.shape[-1]))

    fields = {name: stacked(getattr(op, name)) for name in ("query", "visible", "bias")}
    return reshaped(op.rebuild(causal=False, past=0, **fields), (*batch, *op.tensor.shape[-3:]))


def _own_copy(mask: Tensor, shape: Shape, depth: int = 8) -> Tensor:
    """In `shape`, which has the mask's sizes with more or fewer ones."""
    op, own = mask.producer, [axis for axis, size in enumerate(mask.shape) if size != 1]
    if not depth or 1 in shape[-2:]:
        return reshaped(mask, shape)
    if isinstance(op, ops.ReshapeOp):
        keeps_axes = [n for n in op.source.shape if n != 1] == [mask.shape[axis] for axis in own]
        return _own_copy(op.source, shape, depth) if keeps_axes else reshaped(mask, shape)

    def operand(x: Tensor) -> Tensor:
        sizes = (x.shape[axis] for axis in own)
        wanted = tuple(1 if n == 1 else next(sizes) for n in shape) if x.rank else ()
        return _own_copy(x, wanted, depth - 1) if x.rank else x

    if isinstance(op, ops.BroadcastOp):
        return ops.broadcast(operand(op.source), shape)
    if isinstance(op, ops.CastOp):
        return ops.cast(operand(op.source), mask.dtype)
    if isinstance(op, ops.SelectOp):
        return ops.select(*(operand(Tensor(x)) for x in op.operands))
    if isinstance(op, ops.BinaryOp) and op.kind not in ("pow", "div"):
        return op.rebuild(left=operand(op.left), right=operand(op.right))
    return reshaped(mask, shape)


def _compute_masks_again(op: ops.AttentionOp) -> Tensor | None:
    """A mask that layers share would be stored, and grows with the square of the length."""
    masks = {"visible": op.visible, "bias": op.bias}
    own = {name: _own_copy(x, x.shape) for name, x in masks.items()}
    return None if own == masks else op.rebuild(**own)


def _sole_attention(op: ops.CastOp | ops.TransposeOp) -> ops.AttentionOp | None:
    inner = op.source.producer
    return inner if isinstance(inner, ops.AttentionOp) and has_one_use(op.source) else None


def _absorb_cast(op: ops.CastOp) -> Tensor | None:
    inner = _sole_attention(op)
    return inner.rebuild(dtype=op.dtype) if inner and inner.query.dtype == op.dtype else None


def _absorb_transpose(op: ops.TransposeOp) -> Tensor | None:
    inner = _sole_attention(op)
    if inner is None or op.permutation[-1] != op.source.rank - 1:
        return None
    return inner.rebuild(order=[inner.order[axis] for axis in op.permutation])


@module_pass
def fit_attention(module: ir.Module) -> None:
    """Read each shared key once, and write attention's result in the layout that its user wants.

    Keys that were repeated for each head are shared again, and each attention gets its own copy of
    the ops that make its mask.
    """
    rewrite(module, {ops.AttentionOp: _share_heads})
    rewrite(module, {ops.AttentionOp: _stack_queries})
    merge_reshapes.apply(module)
    rewrite(module, {ops.AttentionOp: _compute_masks_again})
    rewrite(module, {ops.CastOp: _absorb_cast, ops.TransposeOp: _absorb_transpose})
