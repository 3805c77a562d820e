import itertools
import operator
from collections.abc import Container, Sequence
from typing import Any

from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import Pattern, rewrite, set_operand
from terrace_passes.framework import module_pass


def _transposed(source: Tensor, permutation: Sequence[int]) -> Tensor:
    """Build a transpose, merged with the one that gave `source`."""
    inner = source.producer
    if isinstance(inner, ops.TransposeOp):
        source, permutation = inner.source, [inner.permutation[axis] for axis in permutation]
    return ops.transpose(source, permutation)


class _Layout:
    """The order that axes had before a transpose, in which its consumers can run as well."""

    def __init__(self, transpose: ops.TransposeOp) -> None:
        self.permutation = transpose.permutation
        self._inverse = [self.permutation.index(axis) for axis in range(len(self.permutation))]

    def enter(self, tensor: Tensor) -> Tensor:
        return _transposed(tensor, self._inverse) if tensor.rank else tensor

    def reorder(self, per_axis: Sequence[Any]) -> list[Any]:
        return [per_axis[axis] for axis in self._inverse]

    def leave(self, tensor: Tensor) -> Tensor:
        return ops.transpose(tensor, self.permutation)


def _layout_of(*tensors: Tensor) -> _Layout | None:
    producers = (tensor.producer for tensor in tensors)
    return next((_Layout(op) for op in producers if isinstance(op, ops.TransposeOp)), None)


def _merge(op: ops.TransposeOp) -> Tensor | None:
    """transpose(transpose(x, p), q) -> transpose(x, p after q), or x when q undoes p"""
    return _transposed(op.source, op.permutation) if _layout_of(op.source) else None


def _sink_through_elementwise(op: ops.ElementwiseOp) -> Tensor | None:
    """f(transpose(x, p), y) -> transpose(f(x, transpose(y, inverse p)), p)"""
    inputs, shape = op.inputs, op.tensor.shape
    # A small operand that is broadcast must not decide the layout of a large one.
    layout = _layout_of(*(x for x in inputs if x.shape == shape))
    if layout is None:
        return None
    return layout.leave(op.applied_to(*map(layout.enter, inputs)))


def _sink_through_concat(op: ops.ConcatOp) -> Tensor | None:
    """concat(transpose(x, p), y) -> transpose(concat(x, transpose(y, inverse p)), p)"""
    layout = _layout_of(op.left, op.right)
    if layout is None:
        return None
    left, right = layout.enter(op.left), layout.enter(op.right)
    return layout.leave(op.rebuild(left=left, right=right, axis=layout.permutation[op.axis]))


def _sink_through_unary(op: ops.CastOp | ops.PadOp | ops.SliceOp | ops.ReduceOp) -> Tensor | None:
    """f(transpose(x, p)) -> transpose(f(x), p), with f's per-axis fields reordered"""
    layout = _layout_of(op.source)
    if layout is None:
        return None
    per_axis = [name for name in ("low", "high", "starts", "steps", "shape") if name in op.FIELDS]
    changes = {name: layout.reorder(getattr(op, name)) for name in per_axis}
    if isinstance(op, ops.ReduceOp):
        changes["axes"] = sorted(layout.permutation[axis] for axis in op.axes)
    return layout.leave(op.rebuild(source=layout.enter(op.source), **changes))


def _sink_through_selection(op: ops.GatherOp) -> Tensor | None:
    """transpose(x, p)[i] -> transpose(x[i]), which moves only the part that is selected"""
    layout = _layout_of(op.source)
    if layout is None or op.indices.rank:
        return None
    gone = layout.permutation[op.axis]
    part = op.rebuild(source=layout.enter(op.source), axis=gone)
    return ops.transpose(part, [i - (i > gone) for i in layout.permutation if i != gone])


def _runs(shape: Shape, cuts: Container[Dim]) -> dict[Dim, list[int]]:
    """The axes that are longer than 1, split wherever the product so far is one of `cuts`."""
    runs: dict[Dim, list[int]] = {}
    start: Dim = 1
    for axis, size in enumerate(shape):
        if size != 1:
            runs.setdefault(start, []).append(axis)
            product = dims.product(shape[: axis + 1])
            start = product if product in cuts else start
    return runs


def _sink_through_reshape(op: ops.ReshapeOp) -> Tensor | None:
    """reshape(transpose(x)) -> transpose(reshape(x)), with x first reordered where axes merge

    A reshape turns runs of axes into runs of the same size. Each run stays where it is in `x`.
    """
    layout, old, new = _layout_of(op.source), op.source.shape, op.shape
    if layout is None or 0 in new or dims.product(old) != dims.product(new):
        return None
    first, second = (set(itertools.accumulate(shape, operator.mul)) for shape in (old, new))
    before, after = _runs(old, first & second), _runs(new, first & second)
    starts = sorted(before, key=lambda start: max(layout.permutation[i] for i in before[start]))
    if starts == list(before):
        return None
    moved = [axis for start in starts for axis in before[start]]
    gathered = _transposed(op.source, [i for i in range(len(old)) if i not in moved] + moved)
    moving = iter(axis for start in starts for axis in after[start])
    order = [axis if size == 1 else next(moving) for axis, size in enumerate(new)]
    reshaped = op.rebuild(source=gathered, shape=[new[axis] for axis in order])
    return ops.transpose(reshaped, [order.index(axis) for axis in range(len(new))])


def _retype(value: ir.Value, like: Tensor, layout: _Layout, place: ir.InsertionPoint) -> None:
    """Its users get the tensor that they had."""
    value.set_type(like.value.type)
    with place:
        restored = ops.TransposeOp.build(source=Tensor(value), permutation=layout.permutation)
    value.replace_all_uses_except(restored.value, restored.value.owner.operation)


def _through_layers() -> dict[type, Pattern]:
    """repeat(transpose(x, p)) -> transpose(repeat(x), p), whose layers pass on the layout of x"""
    layouts: dict[ir.Value, _Layout] = {}

    def enter(op: ops.RepeatOp) -> None:
        if layout := _layout_of(op.source):
            layouts[op.result] = layout
            set_operand(op, 0, layout.enter(op.source))
            start = ir.InsertionPoint.at_block_begin(op.block)
            _retype(op.block.arguments[0], op.source, layout, start)
            _retype(op.result, op.source, layout, ir.InsertionPoint.after(op))

    def leave(op: ops.YieldOp) -> None:
        if layout := layouts.get(op.operation.parent.result):
            set_operand(op, 0, layout.enter(op.source))

    return {ops.RepeatOp: enter, ops.YieldOp: leave}


@module_pass
def propagate_layouts(module: ir.Module) -> None:
    """Sink transposes until they cancel, so that tensors stay channels-last between layers.

    Importers wrap each convolution and pool in a pair of transposes. Only those at the edges of
    the network, and before ops that depend on the order of elements, remain.
    """
    unary = (ops.CastOp, ops.PadOp, ops.SliceOp, ops.ReduceOp)
    rewrite(
        module,
        {
            ops.TransposeOp: _merge,
            ops.ElementwiseOp: _sink_through_elementwise,
            ops.ReshapeOp: _sink_through_reshape,
            ops.GatherOp: _sink_through_selection,
            ops.ConcatOp: _sink_through_concat,
            **dict.fromkeys(unary, _sink_through_unary),
            **_through_layers(),
        },
    )
