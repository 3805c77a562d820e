import math

import numpy as np
from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.concats import is_inner_node, parts_of
from terrace_passes.analysis.state import is_state, without_reshapes
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass


def _scatter_between_transposes(op: ops.TransposeOp) -> Tensor | None:
    """transpose(scatter(transpose(s), i, rows)) -> scatter(s, the places of those rows' parts)"""
    scatter = without_reshapes(op.source).producer
    first = (
        without_reshapes(scatter.source).producer if isinstance(scatter, ops.ScatterOp) else None
    )
    if not isinstance(scatter, ops.ScatterOp) or not isinstance(first, ops.TransposeOp):
        return None
    order, turned = first.permutation, first.tensor
    is_undone = op.source.shape == turned.shape and list(np.argsort(order)) == list(op.permutation)
    indexed = turned.rank - scatter.source.rank + 1
    if not is_undone or not is_state(first.source) or indexed < 1:
        return None
    if scatter.source.shape[1:] != turned.shape[indexed:]:
        return None
    sizes, count = turned.type.static_shape, scatter.indices.shape[0]
    moved = max(indexed, 1 + max(axis for axis, old in enumerate(order) if axis != old))
    shape = (count, *sizes[indexed:moved])
    flat = ops.wrap_indices(scatter.indices, math.prod(sizes[:indexed]), scatter.wrap)
    flat, coordinates = ops.reshape(flat, (count, *[1] * (moved - indexed))), []
    for axis in range(indexed):
        stride = math.prod(sizes[axis + 1 : indexed])
        coordinates.append(
            ops.elementwise("rem", flat / stride, sizes[axis]) if indexed > 1 else flat
        )
    coordinates += [ops.positions_along(shape, axis) for axis in range(1, len(shape))]
    in_order = [coordinates[order.index(axis)] for axis in range(moved)]
    return ops.put_at(first.source, in_order, scatter.updates, scatter.kind)


def _part_between_slices(op: ops.ConcatOp) -> Tensor | None:
    """concat(s[:a], part, s[a + n:]) -> scatter(s, the places from a to a + n)"""
    parts, axis = [] if is_inner_node(op) else parts_of(op), op.axis
    if len(parts) != 3 or not all(isinstance(x.producer, ops.SliceOp) for x in parts[::2]):
        return None
    before, after = parts[0].producer, parts[2].producer
    assert isinstance(before, ops.SliceOp) and isinstance(after, ops.SliceOp)
    state, first, none = before.source, before.shape[axis], (0,) * len(before.shape)
    rest = ops.replaced(none, axis, first + parts[1].shape[axis])
    keeps_the_rest = (before.starts, after.starts) == (none, rest) and after.source == state
    is_whole = op.tensor.shape == state.shape and {*before.steps, *after.steps} == {1}
    return (
        ops.put_along(state, axis, first, parts[1])
        if keeps_the_rest and is_whole and is_state(state)
        else None
    )


@module_pass
def update_state_by_rows(module: ir.Module) -> None:
    """Spell each write to a part of a state as a scatter of rows, which can be done in place."""
    rewrite(
        module, {ops.TransposeOp: _scatter_between_transposes, ops.ConcatOp: _part_between_slices}
    )
