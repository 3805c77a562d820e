import math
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


def _finds_empty_rows(condition: Tensor, weights: Tensor) -> bool:
    """isnan(weights), or max(scores) == -inf"""
    test = _uncast(condition).producer
    if not isinstance(test, ops.BinaryOp):
        return False
    if test.kind == "ne":
        return _uncast(test.left) == _uncast(test.right) == _uncast(weights)
    largest, scores = _along_rows(test.left, "max"), _softmax_input(_uncast(weights))
    is_of_scores = (
        largest is not None and scores is not None and _uncast(largest) == _uncast(scores)
    )
    return test.kind == "eq" and is_of_scores and is_number(test.right, -math.inf)


def _weights_behind(tensor: Tensor) -> tuple[Tensor, bool, set[DType]]:
    """The softmax, whether its empty rows become zeros, and the types that it passes through."""
    zeros, types = False, {tensor.dtype}
    while True:
        op = tensor.producer
        if is_float_cast(op) or regroups_batches(op):
            tensor = Tensor(op.operands[0])  # type: ignore[union-attr]
        elif (
            isinstance(op, ops.SelectOp)
            and is_number(op.if_true, 0)
            and _finds_empty_rows(op.condition, op.if_false)
        ):
            tensor, zeros = op.if_false, True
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


def _masks(scores: Scores, batch: Shape, dtype: DType) -> dict[str, Any]:
    wide, found = dtypes.arithmetic_type(dtype), dict[str, Any]()
    if selection := scores.selection:
        condition = _regrouped(selection.condition, batch)
        found["visible"] = condition if selection.keeps else ~condition
        found["hidden"] = ops.cast(selection.hidden, wide)
    if scores.biases:
        first, *others = (ops.cast(_regrouped(x, batch), wide) for x in scores.biases)
        found["bias"] = ops.cast(sum(others, first), dtype if scores.rounding == dtype else wide)
    return found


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
    merges = (x.source.shape for x in factors[0].moves[-1:] if regroups_batches(x))
    whole = (x for x in merges if product.left.shape[:-1] == product.shape[:-1])
    batch = max([*scores.shapes, *whole, (1, 1, 1)], key=len)[:-2]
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
    masks = _masks(scores, batch, dtype)
    result = ops.attention(
        query, key, value, scale, cap=scores.cap, zeros=zeros, dtype=wide, **masks
    )
    return ops.reshape(ops.cast(result, op.dtype), op.shape)


@module_pass
def recognize_attention(module: ir.Module) -> None:
    """Make one `terrace.attention` of two matmuls around a softmax, with their scales and masks."""
    rewrite(module, {ops.MatmulOp: _recognize})
