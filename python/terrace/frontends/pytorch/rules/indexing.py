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
    given = [(axis, tensor) for axis, tensor in enumerate(indices) if tensor is not None]
    if len(given) != 1 or given[0][1].dtype.kind != "i":
        raise NotSupported("only indexing by a single integer tensor is supported")
    return ops.gather(x, given[0][1], given[0][0])
