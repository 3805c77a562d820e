"""Ops whose positions come from data."""

from collections.abc import Sequence

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import dims, dtypes, ops
from terrace_dialects.dims import Dim
from terrace_dialects.errors import NotSupported
from terrace_dialects.tensor import Tensor

rule("nonzero")(lambda node, x: ops.nonzero(ops.cast(x, dtypes.BOOL)))


@rule("index_select")
def index_select(node: Node, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return ops.gather(x, ops.reshape(index, [index.size]), dim, wrap=False)


@rule("embedding")
def embedding(
    node: Node,
    weight: Tensor,
    indices: Tensor,
    padding_idx: Dim,
    scale_grad_by_freq: bool,
    sparse: bool,
) -> Tensor:
    """The last three arguments concern only gradients."""
    return ops.gather(weight, indices, 0, wrap=False)


def _checked(positions: Tensor, size: Dim, wrap: bool) -> Tensor:
    """Positions counted from the front. Each must be in range before several are merged."""
    return ops.gather(ops.iota(size), positions, 0, wrap)


def _row_major(positions: Sequence[Tensor], sizes: Sequence[Dim]) -> Tensor:
    offset = positions[0]
    for position, size in zip(positions[1:], sizes[1:], strict=True):
        offset = offset * size + position
    return offset


@rule("index.Tensor")
def index(node: Node, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = {axis: tensor for axis, tensor in enumerate(indices) if tensor is not None}
    if any(tensor.dtype.kind != "i" for tensor in given.values()):
        raise NotSupported("indexing by a boolean mask is not supported")
    axes = list(given)
    if len(axes) == 1:
        return ops.gather(x, given[axes[0]], axes[0])
    # The indexed axes merge into one, which stays in their place only if they are neighbours.
    place = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    others = [axis for axis in range(x.rank) if axis not in given]
    sizes = [x.shape[axis] for axis in axes]
    offsets = _row_major([_checked(given[axis], x.shape[axis], True) for axis in axes], sizes)
    x = ops.transpose(x, [*others[:place], *axes, *others[place:]])
    merged = (*x.shape[:place], dims.product(sizes), *x.shape[place + len(axes) :])
    return ops.gather(ops.reshape(x, merged), offsets, place, wrap=False)


@rule("gather")
def gather(node: Node, x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    """Along the other axes, `index` may be shorter than `x`."""
    source, picks = (ops.with_rank(tensor, max(x.rank, 1)) for tensor in (x, index))
    positions = []
    for axis, (size, count) in enumerate(zip(source.shape, picks.shape, strict=True)):
        own = ops.reshape(ops.iota(count), ops.replaced((1,) * picks.rank, axis, count))
        positions.append(_checked(picks if axis == source.axis(dim) else own, size, False))
    offsets = ops.reshape(_row_major(positions, source.shape), index.shape)
    return ops.gather(ops.reshape(x, [x.size]), offsets, 0, wrap=False)
