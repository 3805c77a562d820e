import math
from collections.abc import Callable
from typing import Any

from torch_mlir import ir

from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.dtypes import DType
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import has_one_use, rewrite
from terrace_passes.framework import module_pass
from terrace_passes.simplify.spelled_scores import (
    Factor,
    Mask,
    Scores,
    is_float_cast,
    is_kind,
    is_number,
    regroups_batches,
)


def _uncast(tensor: Tensor) -> Tensor:
    while is_float_cast(op := tensor.producer) or isinstance(op, ops.BroadcastOp):
        tensor = Tensor(op.operands[0])  # type: ignore[union-attr]
    return tensor


def _along_rows(tensor: Tensor, kind: str) -> Tensor | None:
    op = tensor.producer
    is_it = isinstance(op, ops.ReduceOp) and (op.kind, op.axes) == (kind, (tensor.rank - 1,))
    return Tensor(op.operands[0]) if is_it else None  # type: ignore[union-attr]


def _softmax_input(weights: Tensor) -> Tensor | None:
    """x, of exp(x - max(x)) / sum(exp(x - max(x)))"""
    ratio = weights.producer
    if not isinstance(ratio, ops.BinaryOp) or ratio.kind != "div":
        return None
    power = ratio.left.producer
    if _along_rows(ratio.right, "add") != ratio.left or not is_kind(power, "exp"):
        return None
    shifted = Tensor(power.operands[0]).producer  # type: ignore[union-attr]
    if not isinstance(shifted, ops.BinaryOp) or shifted.kind != "sub":
        return None
    return shifted.left if _along_rows(shifted.right, "max") == shifted.left else None


def _zeroed_rows(op: object) -> str | None:
    """Of select(isnan(weights), 0, weights), or select(max(scores) == -inf, 0, weights)"""
    if not isinstance(op, ops.SelectOp) or not is_number(op.if_true, 0):
        return None
    test, weights = _uncast(op.condition).producer, _uncast(op.if_false)
    if not isinstance(test, ops.BinaryOp):
        return None
    if test.kind == "ne" and _uncast(test.left) == _uncast(test.right) == weights:
        return "nan"
    largest, scores = _along_rows(test.left, "max"), _softmax_input(weights)
    is_of_scores = (
        largest is not None and scores is not None and _uncast(largest) == _uncast(scores)
    )
    return (
        "empty" if test.kind == "eq" and is_of_scores and is_number(test.right, -math.inf) else None
    )


def _weights_behind(tensor: Tensor) -> tuple[Tensor, str, set[DType]]:
    """The softmax, which of its rows become zeros, and the types that it passes through."""
    zeros, types = "never", {tensor.dtype}
    while True:
        op = tensor.producer
        if is_float_cast(op) or regroups_batches(op):
            tensor = Tensor(tensor.value.owner.operands[0])
        elif zeros == "never" and (rows := _zeroed_rows(op)):
            tensor, zeros = tensor.value.owner.if_false, rows
        else:
            return tensor, zeros, types
        types.add(tensor.dtype)


def _regrouped(part: Mask, batch: Shape) -> Tensor:
    """Exporters merge the batch with the heads for each product, and part them for a mask."""
    tensor = ops.with_rank(part.tensor, max(part.tensor.rank, 2))
    matrix = tensor.shape[-2:]
    if part.batch == batch:
        return ops.with_rank(tensor, len(batch) + 2)
    if tensor.size == dims.product(matrix):
        return ops.reshape(tensor, (1,) * len(batch) + matrix)
    return ops.reshape(ops.broadcast(tensor, part.batch + matrix), batch + matrix)


def _factor_type(op: ops.MatmulOp, factors: list[Factor], weight_types: set[DType]) -> DType:
    """Half precision would round the weights, so they or the result must be rounded anyway."""
    dtype, users = factors[0].origin.dtype, bindings.users(op.result)
    rounded = weight_types | {x.dtype for x in users if is_float_cast(x) and not users[1:]}
    is_narrow = dtype in rounded and all(x.origin.dtype == dtype for x in factors)
    return dtype if is_narrow else dtypes.arithmetic_type(op.dtype)


def _masks(scores: Scores, batch: Shape, wide: DType) -> dict[str, Any]:
    found, biases = dict[str, Any](), [ops.cast(_regrouped(x, batch), wide) for x in scores.biases]
    if selection := scores.selection:
        condition, earlier = _regrouped(selection.condition, batch), selection.earlier_biases
        visible = condition if selection.keeps else ~condition
        # The op adds its bias last, so one that the selection hides must not be there.
        biases[:earlier] = [ops.select(visible, bias, 0) for bias in biases[:earlier]]
        found |= {"visible": visible, "hidden": ops.cast(selection.hidden, wide)}
    if biases:
        found["bias"] = ops.cast(sum(biases[1:], biases[0]), scores.rounding or wide)
    return found


def _batch_of(scores: Scores, query: Factor) -> Shape:
    """With the most axes, since `bmm` takes `[batch, heads]` as `[batch * heads]`, by a copy."""
    shapes, product = [*scores.shapes, (1, 1, 1)], scores.product
    is_merged = query.moves and regroups_batches(query.moves[-1])
    if is_merged and product.left.shape[:-1] == product.shape[:-1]:
        shapes.append(query.moves[-1].source.shape)
    return max(shapes, key=len)[:-2]


def _recognize(op: ops.MatmulOp) -> Tensor | None:
    """matmul(softmax(mask(scale(matmul(q, kT)))), v) -> attention(q, k, v)"""
    weights, zeros, weight_types = _weights_behind(op.left)
    logits = _softmax_input(weights)
    scores = None if logits is None else Scores.of(logits)
    if scores is None or op.packed or op.left.shape[:-2] != op.shape[:-2]:
        return None
    product, wide = scores.product, dtypes.arithmetic_type(op.dtype)
    if not has_one_use(op.left) or dtypes.arithmetic_type(product.dtype) != wide:
        return None
    factors = [*map(Factor.behind, (product.left, product.right)), Factor.behind(op.right, False)]
    dtype = _factor_type(op, factors, weight_types)
    batch = _batch_of(scores, factors[0])
    query, turned, value = (
        _regrouped(Mask(x.build(dtype), owner.shape[:-2]), batch)
        for x, owner in zip(factors, (product, product, op), strict=True)
    )
    scale = ops.constant(1, wide)
    for kind, by in (*factors[0].scalings, *factors[1].scalings, *scores.scalings):
        scale = ops.elementwise(kind, scale, ops.reshape(ops.cast(by, wide), ()))
    query, key = ops.broadcast(query, batch + query.shape[-2:]), ops.move_axis(turned, -1, -2)
    heads = dims.broadcast(key.shape[-3], value.shape[-3])
    key, value = (ops.broadcast(x, (*x.shape[:-3], heads, *x.shape[-2:])) for x in (key, value))
    masks = _masks(scores, batch, wide)
    result = ops.attention(
        query, key, value, scale, cap=scores.cap, zeros=zeros, dtype=wide, **masks
    )
    return ops.reshape(ops.cast(result, op.dtype), op.shape)


def recognize(module: ir.Module, is_wanted: Callable[[ops.MatmulOp], bool]) -> None:
    """`is_wanted` is asked of the second matmul."""
    rewrite(module, {ops.MatmulOp: lambda op: _recognize(op) if is_wanted(op) else None})


@module_pass
def recognize_attention(module: ir.Module) -> None:
    """Make one `terrace.attention` of two matmuls around a softmax, with their scales and masks.

    It also takes in the casts that exporters put between them.
    """
    recognize(module, lambda _: True)
