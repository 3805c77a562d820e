"""Views, and the ops that join, pad and flip."""

from collections.abc import Sequence

import numpy as np

from terrace.frontends.pytorch.registry import Node, fixed, rule
from terrace.frontends.pytorch.types import converted
from terrace_dialects import dtypes, ops
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

rule("view", "_unsafe_view")(lambda node, x, size: ops.reshape(x, size))
rule("permute")(lambda node, x, dims: ops.transpose(x, dims))
rule("unsqueeze")(lambda node, x, dim: ops.unsqueeze(x, [dim]))
rule("repeat")(lambda node, x, repeats: ops.repeat(ops.with_rank(x, len(repeats)), repeats))
rule("split_with_sizes")(lambda node, x, split_sizes, dim: ops.split(x, dim, split_sizes))


@rule("squeeze.dim", "squeeze.dims")
def squeeze(node: Node, x: Tensor, dim: int | Sequence[int]) -> Tensor:
    """The rank cannot vary, so a symbolic axis stays, and then it must not be 1."""
    axes = ([dim] if isinstance(dim, int) else dim) if x.rank else []
    for axis in axes:
        if isinstance(size := x.shape[axis], dims.Expr):
            message = f"axis {axis} has size 1, but tracing assumed that squeeze would keep it"
            ops.require(1 - dims.equal(size, 1), message)
    return ops.squeeze(x, [axis for axis in axes if x.shape[axis] == 1])


@rule("expand")
def expand(node: Node, x: Tensor, size: Sequence[Dim]) -> Tensor:
    x = ops.with_rank(x, len(size))
    return ops.broadcast(
        x, [old if new == -1 else new for old, new in zip(x.shape, size, strict=True)]
    )


@rule("slice.Tensor")
def strided_slice(
    node: Node, x: Tensor, dim: int, start: Dim | None, end: Dim | None, step: Dim
) -> Tensor:
    return ops.strided_slice(x, dim, start, end, *fixed([step], "a slice's step"))


def _from_front(index: Dim, size: Dim) -> Dim:
    in_range = dims.minimum(dims.less_equal(-size, index), dims.less(index, size))
    ops.require(in_range, "index {} is out of range for an axis of size {}", index, size)
    return dims.select(dims.less(index, 0), index + size, index)


@rule("select.int")
def select(node: Node, x: Tensor, dim: int, index: Dim) -> Tensor:
    axis = x.axis(dim)
    return ops.squeeze(ops.narrow(x, axis, _from_front(index, x.shape[axis]), 1), [axis])


def _overwrite(x: Tensor, part: Tensor, axis: int, first: Dim, step: int) -> Tensor:
    """`x`, with `part` at every `step`th position of an axis from `first` on."""
    size, count, part = x.shape[axis], part.shape[axis], converted(part, x.dtype)
    if step == 1:
        before = ops.narrow(x, axis, 0, first)
        after = ops.narrow(x, axis, first + count, size - first - count)
        return ops.concat([before, part, after], axis)
    own = ops.iota(size)
    nth = (own - first) / step
    is_new = ops.equal(nth * step + first, own) & (nth >= 0) & (nth < count)
    return ops.gather(ops.concat([x, part], axis), ops.select(is_new, nth + size, own), axis)


@rule("slice_scatter")
def slice_scatter(
    node: Node, x: Tensor, src: Tensor, dim: int, start: Dim | None, end: Dim | None, step: Dim
) -> Tensor:
    axis, (stride,) = x.axis(dim), fixed([step], "a slice's step")
    part = ops.conform(src, ops.strided_slice(x, axis, start, end, stride).shape, "the new slice")
    first = x.shape[axis] - ops.strided_slice(x, axis, start, None).shape[axis]
    return _overwrite(x, part, axis, first, stride)


@rule("select_scatter")
def select_scatter(node: Node, x: Tensor, src: Tensor, dim: int, index: Dim) -> Tensor:
    axis = x.axis(dim)
    return _overwrite(x, ops.unsqueeze(src, [axis]), axis, _from_front(index, x.shape[axis]), 1)


def _diagonal(x: Tensor, offset: int, dim1: int, dim2: int) -> tuple[list[int], list[Tensor]]:
    """An order of the axes that begins with the two, and the diagonal's coordinates along them."""
    pair, starts = [x.axis(dim1), x.axis(dim2)], (max(-offset, 0), max(offset, 0))
    length = dims.minimum(x.shape[dim1] - starts[0], x.shape[dim2] - starts[1])
    order = [*pair, *(axis for axis in range(x.rank) if axis not in pair)]
    return order, [ops.iota(dims.maximum(length, 0)) + start for start in starts]


@rule("diagonal")
def diagonal(node: Node, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    order, coordinates = _diagonal(x, offset, dim1, dim2)
    return ops.move_axis(ops.take_at(ops.transpose(x, order), coordinates), 0, -1)


@rule("diagonal_scatter")
def diagonal_scatter(
    node: Node, x: Tensor, src: Tensor, offset: int, dim1: int, dim2: int
) -> Tensor:
    order, coordinates = _diagonal(x, offset, dim1, dim2)
    rows = ops.move_axis(converted(src, x.dtype), -1, 0)
    updated = ops.put_at(ops.transpose(x, order), coordinates, rows)
    return ops.transpose(updated, [order.index(axis) for axis in range(x.rank)])


@rule("unfold")
def unfold(node: Node, x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    if x.rank == 0:
        return ops.broadcast(x, [size])
    axis = x.axis(dimension)
    length = x.shape[axis]
    ops.require(dims.less_equal(size, length), "a window of {} does not fit in {}", size, length)
    positions = ops.unsqueeze(ops.iota((length - size) // step + 1), [1]) * step + ops.iota(size)
    return ops.move_axis(ops.gather(x, positions, axis, wrap=False), axis + 1, -1)


@rule("view.dtype")
def view_bits(node: Node, x: Tensor) -> Tensor:
    """The last axis grows or shrinks with the types' widths. The lowest bits come first."""
    old, new = x.dtype.itemsize, node.dtype.itemsize
    narrow, wide = (np.dtype(f"u{size}") for size in sorted((old, new)))
    parts = wide.itemsize // narrow.itemsize
    shifts = ops.constant(np.arange(parts) * 8 * narrow.itemsize, wide)
    x = ops.cast(x, dtypes.U8) if x.dtype == dtypes.BOOL else x
    if old > new:
        pieces = ops.elementwise("shr", ops.unsqueeze(ops.bitcast(x, wide), [-1]), shifts)
        x = ops.reshape(ops.cast(pieces, narrow), (*x.shape[:-1], x.shape[-1] * parts))
    elif old < new:
        pieces = ops.reshape(ops.bitcast(x, narrow), (*x.shape[:-1], x.shape[-1] // parts, parts))
        x = ops.reduce("add", ops.elementwise("shl", ops.cast(pieces, wide), shifts), [-1], False)
    return ops.bitcast(x, dtypes.U8 if node.dtype == dtypes.BOOL else node.dtype)


@rule("flip")
def flip(node: Node, x: Tensor, dims: Sequence[int]) -> Tensor:
    for axis in dims if x.rank else ():
        x = ops.strided_slice(x, axis, None, None, -1)
    return x


@rule("cat")
def cat(node: Node, tensors: Sequence[Tensor], dim: int) -> Tensor:
    """An empty vector may stand beside tensors of any rank."""
    parts = [ops.cast(tensor, node.dtype) for tensor in tensors if tensor.shape != (0,)]
    return ops.concat(parts, dim) if parts else tensors[0]


def _pad(x: Tensor, amounts: Sequence[Dim], fill: Tensor | float, mode: str) -> Tensor:
    """The amounts come in pairs, from the last axis to the first."""
    untouched = [0] * (x.rank - len(amounts) // 2)
    return ops.pad(x, [*untouched, *amounts[-2::-2]], [*untouched, *amounts[::-2]], fill, mode)


def _register_border(name: str, mode: str) -> None:
    rule(*(f"{name}_pad{rank}d" for rank in (1, 2, 3)))(
        lambda node, x, padding: _pad(x, padding, 0, mode)
    )


_register_border("reflection", "reflect")
_register_border("replication", "edge")
rule("constant_pad_nd")(
    lambda node, x, pad, value: _pad(x, pad, converted(node.operand(value), x.dtype), "constant")
)
