"""Reading and writing along one axis, at positions that come from data."""

from collections.abc import Callable

from terrace.frontends.pytorch.registry import Node, rule
from terrace.frontends.pytorch.types import converted, kind_for
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites.selection import tally
from terrace_dialects.errors import NotSupported
from terrace_dialects.ops.indexing import require_all
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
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
    if index.size == 0:  # It may then have any type and rank.
        return ops.broadcast(ops.constant(0, x.dtype), index.shape)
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
    return total / divisor if dtypes.is_float(x.dtype) else composites.floor_divide(total, divisor)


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
    src = ops.broadcast(converted(node.operand(value), x.dtype), index.shape)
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
    return index_reduce(node, x, dim, index, converted(filled, x.dtype))


def _segments(starts: Tensor, length: Dim) -> Tensor:
    """For each position below `length`, how many of `starts` are at or before it."""
    return ops.scan("add", ops.narrow(tally(starts, length + 1), 0, 0, length), 0)


def _size_from(count: Tensor) -> Dim:
    return ops.named(dims.maximum(ops.read_sizes(count)[0], 0))


@rule("repeat_interleave.Tensor")
def repeat_positions(node: Node, repeats: Tensor, output_size: Dim | None) -> Tensor:
    repeats = ops.cast(repeats, dtypes.I64)
    require_all(repeats >= 0, "repeats cannot be negative")
    total = _size_from(ops.reduce("add", repeats, [0]))
    positions = _segments(ops.scan("add", repeats, 0), total)
    return ops.conform(positions, [total if output_size is None else output_size], "the result")


@rule("bincount")
def bincount(node: Node, x: Tensor, weights: Tensor | None, minlength: Dim) -> Tensor:
    summed = dtypes.F32 if weights is not None and weights.dtype == dtypes.F32 else dtypes.F64
    if node.dtype != (dtype := dtypes.I64 if weights is None else summed):
        raise NotSupported(f"it gives {dtype}, but PyTorch traced it as {node.dtype}")
    bins = ops.cast(x, dtypes.I64)
    count = _size_from(ops.maximum(ops.reduce("max", bins, [0]) + 1, minlength))
    return tally(bins, count, None if weights is None else ops.cast(weights, dtype))


@rule("histc")
def histogram(node: Node, x: Tensor, bins: int, min: float, max: float) -> Tensor:
    """Equal limits stand for the data's own. Values beyond the limits are not counted."""
    x = ops.reshape(ops.widen(x) if dtypes.is_float(x.dtype) else ops.cast(x, dtypes.F64), [x.size])
    low, high = (ops.as_tensor(limit, x.dtype) for limit in (min, max))
    if min == max:
        low, high = (ops.reduce(kind, x, [0]) for kind in ("min", "max"))
        margin = ops.cast(ops.equal(low, high), x.dtype)
        low, high = low - margin, high + margin
    is_counted = (x >= low) & (x <= high)
    places = ops.cast(ops.select(is_counted, (x - low) * bins / (high - low), 0), dtypes.I64)
    return tally(ops.minimum(places, bins - 1), bins, ops.cast(is_counted, dtypes.I64))


@rule("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    node: Node,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int,
) -> Tensor:
    """Padding goes to a spare bag, which is dropped. An empty bag gives zeros."""
    count = offsets.size - int(include_last_offset)
    rows = node.operand(ops.gather(weight, indices, 0, wrap=False))
    if per_sample_weights is not None:
        rows *= ops.unsqueeze(node.operand(per_sample_weights), [1])
    bags = ops.select(ops.equal(indices, padding_idx), count, _segments(offsets, indices.size) - 1)
    zeros = ops.broadcast(node.operand(0), (count + 1, weight.shape[1]))
    reduce = ("sum", "mean", "amax")[mode]
    return ops.narrow(
        index_reduce(node, zeros, 0, bags, rows, reduce, reduce == "sum"), 0, 0, count
    )
