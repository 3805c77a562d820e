"""Ops whose positions come from data."""

from collections.abc import Sequence

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import dtypes, ops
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


@rule("index.Tensor")
def index(node: Node, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = {axis: tensor for axis, tensor in enumerate(indices) if tensor is not None}
    if any(tensor.dtype.kind != "i" for tensor in given.values()):
        raise NotSupported("indexing by a boolean mask is not supported")
    axes = list(given)
    if len(axes) == 1:
        return ops.gather(x, given[axes[0]], axes[0])
    others = [axis for axis in range(x.rank) if axis not in given]
    coordinates = [ops.wrap_indices(given[axis], x.shape[axis]) for axis in axes]
    taken = ops.take_at(ops.transpose(x, [*axes, *others]), coordinates)
    # The new axes come first, unless the indexed ones were neighbours: then they take their place.
    place = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    order, new = list(range(taken.rank)), taken.rank - len(others)
    return ops.transpose(taken, order[new : new + place] + order[:new] + order[new + place :])


@rule("gather")
def gather(node: Node, x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    source, picks = (ops.with_rank(tensor, max(x.rank, 1)) for tensor in (x, index))
    return ops.reshape(ops.take_along(source, picks, dim, wrap=False), index.shape)
