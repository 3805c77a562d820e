"""Reading and writing along one axis, at positions that come from data."""

from collections.abc import Callable

from terrace.frontends.pytorch.registry import Node, rule
from terrace.frontends.pytorch.types import kind_for
from terrace_dialects import dims, dtypes, ops
from terrace_dialects.dims import Dim
from terrace_dialects.tensor import Operand, Tensor

_KINDS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}
_LEGACY_REDUCTIONS = {None: None, "add": "sum", "multiply": "prod"}

Put = Callable[[Tensor, Tensor, str], Tensor]
"""Takes a destination, the updates and a kind of `ops.scatter`."""


def _with_an_axis(x: Tensor) -> Tensor:
    return ops.with_rank(x, max(x.rank, 1))


@rule("index_select")
def index_select(node: Node, x: Tensor, dim: int, index: Tensor) -> Tensor:
    taken = ops.gather(_with_an_axis(x), ops.reshape(index, [index.size]), dim, wrap=False)
    return taken if x.rank else ops.reshape(taken, ())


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


@rule("gather")
def gather(node: Node, x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    source, picks = _with_an_axis(x), _with_an_axis(index)
    return ops.reshape(ops.take_along(source, picks, dim, wrap=False), index.shape)


def _combine(
    put: Put, x: Tensor, updates: Tensor, reduce: str | None, include_self: bool = True
) -> Tensor:
    if reduce is None:
        return put(x, updates, "replace")
    x, updates, kind = ops.widen(x), ops.widen(updates), kind_for(_KINDS[reduce], x.dtype)
    if not include_self:
        neutral = ops.constant(ops.identity_of(kind, x.dtype), x.dtype)
        x = put(x, ops.broadcast(neutral, updates.shape), "replace")
    total = put(x, updates, kind)
    if reduce != "mean":
        return total
    own = ops.broadcast(ops.constant(include_self, dtypes.I64), x.shape)
    counts = put(own, ops.broadcast(ops.constant(1, dtypes.I64), updates.shape), "add")
    divisor = ops.cast(ops.maximum(counts, 1), x.dtype)
    return total / divisor if dtypes.is_float(x.dtype) else ops.floor_divide(total, divisor)


@rule("scatter_reduce.two")
def scatter_reduce(
    node: Node,
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str | None,
    include_self: bool = True,
) -> Tensor:
    """`src` may be larger than `index`, and then only its first corner counts."""
    if index.size == 0:
        return x
    target, index, src = map(_with_an_axis, (x, index, src))
    for axis, sizes in enumerate(zip(index.shape, src.shape, strict=True)):
        ops.require(dims.less_equal(*sizes), "{} indices have only {} values to scatter", *sizes)
        src = ops.narrow(src, axis, 0, sizes[0])
    coordinates = ops.coordinates_along(target, index, dim, wrap=False)

    def put(destination: Tensor, updates: Tensor, kind: str) -> Tensor:
        return ops.put_at(destination, coordinates, updates, kind)

    return ops.reshape(_combine(put, target, src, reduce, include_self), x.shape)


@rule("scatter.src", "scatter.reduce")
def scatter(
    node: Node, x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str | None = None
) -> Tensor:
    return scatter_reduce(node, x, dim, index, src, _LEGACY_REDUCTIONS[reduce])


@rule("scatter.value", "scatter.value_reduce")
def scatter_value(
    node: Node, x: Tensor, dim: int, index: Tensor, value: Operand, reduce: str | None = None
) -> Tensor:
    src = ops.broadcast(ops.cast(node.operand(value), x.dtype), index.shape)
    return scatter(node, x, dim, index, src, reduce)


@rule("scatter_add")
def scatter_add(node: Node, x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_reduce(node, x, dim, index, src, "sum")


@rule("index_copy", "index_reduce")
def index_reduce(
    node: Node,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    def put(destination: Tensor, updates: Tensor, kind: str) -> Tensor:
        return ops.scatter(destination, ops.reshape(index, [index.size]), updates, kind, wrap=False)

    rows, new_rows = (ops.move_axis(_with_an_axis(tensor), dim, 0) for tensor in (x, source))
    combined = _combine(put, rows, new_rows, reduce, include_self)
    return ops.reshape(ops.move_axis(combined, 0, dim), x.shape)


@rule("index_add")
def index_add(
    node: Node, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Operand
) -> Tensor:
    if alpha != 1:
        product = kind_for("mul", x.dtype)
        source = ops.elementwise(product, node.operand(source), node.operand(alpha))
    return index_reduce(node, x, dim, index, source, "sum")


@rule("index_fill.int_Scalar", "index_fill.int_Tensor")
def index_fill(node: Node, x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Unlike its relatives, it counts a negative index from the end."""
    target = _with_an_axis(x)
    axis = target.axis(dim)
    index = ops.wrap_indices(index, target.shape[axis])
    filled = ops.broadcast(node.operand(value), ops.replaced(target.shape, axis, index.size))
    return index_reduce(node, x, dim, index, ops.cast(filled, x.dtype))
