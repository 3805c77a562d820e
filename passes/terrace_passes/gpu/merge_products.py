from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, locations, ops
from terrace_dialects.dtypes import DType
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import is_known
from terrace_passes.builders.rewriting import before, has_one_use, replace_and_prune
from terrace_passes.framework import module_pass

_NEUTRAL = {"add": -0.0, "mul": 1}


@dataclass(frozen=True)
class _Stage:
    """Of an epilogue: a cast to its type, or a sum or a product with a constant row."""

    kind: str
    dtype: DType


@dataclass(frozen=True)
class _Layer:
    product: ops.MatmulOp
    epilogue: list[ops.TensorOp]

    @property
    def result(self) -> Tensor:
        return [self.product, *self.epilogue][-1].tensor

    @property
    def stages(self) -> list[_Stage]:
        return [_Stage(getattr(op, "kind", "cast"), op.tensor.dtype) for op in self.epilogue]

    def rows_for(self, stages: list[_Stage]) -> list[np.ndarray] | None:
        """Its constant for each stage, which is neutral where it lacks that stage."""
        own, rows = list(zip(self.stages, self.epilogue, strict=True)), []
        for stage in stages:
            op = own.pop(0)[1] if own and own[0][0] == stage else None
            if op is None and stage.kind == "cast":
                return None
            given = _row_of(op) if isinstance(op, ops.BinaryOp) else None
            row = _NEUTRAL.get(stage.kind, 0) if given is None else ops.known_value(given)
            rows.append(np.broadcast_to(np.ravel(row), self.product.shape[-1]).astype(stage.dtype))  # type: ignore[arg-type]
        return None if own else rows


def _row_of(op: ops.BinaryOp) -> Tensor | None:
    rows = (x for x in op.inputs if ops.is_constant(x) and set(x.shape[:-1]) <= {1})
    return next(rows, None) if op.kind in _NEUTRAL else None


def _form_of(weights: Tensor, width: Dim) -> object:
    """Weights that have the same one can be joined as they are stored."""
    op = weights.producer
    if isinstance(op, ops.CastOp | ops.DequantizeOp):
        return type(op), weights.dtype, *(_form_of(Tensor(x), width) for x in op.operands)
    if isinstance(op, ops.GatherOp) and op.axis < weights.rank - 1:
        indices = np.asarray(ops.known_value(op.indices)).tobytes()
        return op.axis, indices, _form_of(op.source, width)
    # A scale for each row would grow to one for each weight.
    can_join = ops.is_constant(weights) and (weights.size == 1 or weights.shape[-1] == width)
    return (weights.dtype, weights.shape[:-1]) if can_join else object()


def _joined(parts: Sequence[Tensor], widths: Sequence[int], rank: int) -> Tensor:
    """Side by side. A scale that a layer's columns share is repeated for each of them."""
    first, op = parts[0], parts[0].producer

    def operand(number: int) -> Tensor:
        return _joined([Tensor(x.value.owner.operands[number]) for x in parts], widths, rank)

    if isinstance(op, ops.CastOp | ops.GatherOp):
        return op.rebuild(source=operand(0))
    if isinstance(op, ops.DequantizeOp):
        return op.applied_to(*map(operand, range(len(op.operands))))
    arrays = [np.asarray(ops.known_value(x)) for x in parts]
    if all(x.ndim == 0 and x == arrays[0] for x in arrays):
        return ops.constant(arrays[0])
    rows = first.type.static_shape[:-1] or (1,) * (rank - 1)
    wide = [np.broadcast_to(x, (*rows, n)) for x, n in zip(arrays, widths, strict=True)]
    return ops.constant(np.concatenate(wide, -1), name=ops.weight_name(first))


def _layer_of(op: ops.MatmulOp) -> _Layer | None:
    """None if it has more of an epilogue, which would no longer fuse with it."""
    if op.packed or not is_known(op.right) or set(op.right.shape[:-2]) - {1}:
        return None
    layer = _Layer(op, [])
    while has_one_use(layer.result):
        (user,) = bindings.users(layer.result.value)
        is_a_row = isinstance(user, ops.BinaryOp) and _row_of(user) is not None
        if not (is_a_row or isinstance(user, ops.CastOp)) or user.tensor.shape != op.shape:
            break
        layer.epilogue.append(user)
    users = bindings.users(layer.result.value)
    is_moved = all(isinstance(x, ops.ReshapeOp | ops.TransposeOp | ops.AttentionOp) for x in users)
    return layer if users and is_moved else None


def _origin(tensor: Tensor) -> tuple[ir.Value, tuple[object, ...]]:
    """Each layer has its own reshapes and casts of their one input."""
    steps: list[object] = [tensor.type]
    while isinstance(op := tensor.producer, ops.ReshapeOp | ops.CastOp | ops.TransposeOp):
        tensor = op.source
        steps += [type(op), tensor.type, getattr(op, "permutation", None)]
    return tensor.value, tuple(steps)


def _merge(layers: list[_Layer]) -> None:
    stages = max((layer.stages for layer in layers), key=len)
    pairs = [(x, rows) for x in layers if (rows := x.rows_for(stages)) is not None]
    if len(pairs) < 2:
        return
    layers, first = [layer for layer, _ in pairs], pairs[0][0].product
    members = [op for layer in layers for op in (layer.product, *layer.epilogue)]
    with before(first, locations.merge(op.location for op in members)):
        widths = [layer.product.right.type.static_shape[-1] for layer in layers]
        right = _joined([layer.product.right for layer in layers], widths, first.right.rank)
        whole = first.rebuild(right=right, shape=(*first.shape[:-1], sum(widths)))
        for stage, *rows in zip(stages, *(rows for _, rows in pairs), strict=True):
            if stage.kind == "cast":
                whole = ops.cast(whole, stage.dtype)
            else:
                row = np.concatenate(rows).reshape([1] * (whole.rank - 1) + [-1])
                whole = ops.elementwise(stage.kind, whole, ops.constant(row))
        parts = ops.split(whole, -1, widths)
    for layer, part in zip(layers, parts, strict=True):
        replace_and_prune(layer.result.producer, part)


@module_pass
def merge_products(module: ir.Module) -> None:
    """Compute layers that have the same input, such as Q, K and V, as one wider matmul."""
    siblings = defaultdict[object, list[_Layer]](list)
    for op in bindings.walk(module.operation):
        if isinstance(op, ops.MatmulOp) and (layer := _layer_of(op)):
            kind = op.operation.block, _origin(op.left), _form_of(op.right, op.shape[-1]), op.dtype
            siblings[kind].append(layer)
    for layers in siblings.values():
        _merge(layers)
