"""Ops whose positions come from data."""

from collections.abc import Sequence

from terrace.frontends.onnx.registry import Node, rule, sizes
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor

rule("Gather")(lambda node, x, indices, *, axis=0: ops.gather(x, indices, axis))
rule("GatherElements", since=11)(
    lambda node, x, indices, *, axis=0: ops.take_along(x, indices, axis)
)


def _coordinates_in_tuples(x: Tensor, indices: Tensor, batch_dims: int = 0) -> list[Tensor]:
    """The last axis of `indices` holds coordinates for the axes of `x` after the batch axes."""
    fits = 0 <= batch_dims < indices.rank and batch_dims <= x.rank
    expect(fits, f"{indices.type} cannot index {x.type} with {batch_dims} batch axes")
    length = indices.shape[-1]
    if not isinstance(length, int):
        raise NotSupported("the last size of the indices must be known at compile time")
    expect(batch_dims + length <= x.rank, f"{indices.type} has too many coordinates for {x.type}")
    shape = x.shape[:batch_dims] + indices.shape[batch_dims:-1]
    indices = ops.conform(indices, (*shape, length), "the tensor of indices")
    return [ops.positions_along(shape, axis) for axis in range(batch_dims)] + [
        ops.wrap_indices(ops.reshape(ops.narrow(indices, len(shape), i, 1), shape), size)
        for i, size in enumerate(x.shape[batch_dims : batch_dims + length])
    ]


@rule("GatherND", since=11)
def gather_nd(node: Node, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    coordinates = _coordinates_in_tuples(x, indices, batch_dims)
    expect(len(coordinates) > batch_dims, "its indices hold no coordinates")
    return ops.take_at(x, coordinates)


def _put_mean(x: Tensor, coordinates: Sequence[Tensor], updates: Tensor) -> Tensor:
    """Each value is divided before it is added, so that a mean that fits does not overflow."""
    expect(x.dtype != dtypes.BOOL, "bool elements have no mean")
    is_float = dtypes.is_float(x.dtype)
    dtype = dtypes.F64 if is_float else x.dtype if x.dtype.itemsize == 8 else dtypes.I64
    old, new, one = ops.cast(x, dtype), ops.cast(updates, dtype), ops.constant(1, dtype)
    ones = ops.broadcast(one, new.shape)
    counts = ops.put_at(ops.broadcast(one, x.shape), coordinates, ones, "add")
    shares = ops.take_at(counts, coordinates)
    if is_float:
        return ops.cast(ops.put_at(old / counts, coordinates, new / shares, "add"), x.dtype)
    whole, left_over = (
        ops.put_at(part(old, counts), coordinates, part(new, shares), "add")
        for part in (composites.floor_divide, composites.floor_mod)
    )
    return ops.cast(whole + left_over / counts, x.dtype)


def _put(x: Tensor, coordinates: Sequence[Tensor], updates: Tensor, reduction: str) -> Tensor:
    expect(x.dtype == updates.dtype, f"cannot update {x.dtype} with {updates.dtype}")
    if reduction == "none":
        return ops.put_at(x, coordinates, updates)
    if reduction == "mean":
        return _put_mean(x, coordinates, updates)
    expect(reduction in ("add", "mul", "min", "max"), f"{reduction!r} is not a reduction")
    if x.dtype == dtypes.BOOL:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    return ops.cast(ops.put_at(ops.widen(x), coordinates, ops.widen(updates), reduction), x.dtype)


@rule("Scatter", since=9)
@rule("ScatterElements", since=11)
def scatter_elements(
    node: Node,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Tensor:
    updates = ops.conform(updates, indices.shape, "the tensor of updates")
    return _put(x, ops.coordinates_along(x, indices, axis), updates, reduction)


@rule("ScatterND", since=11)
def scatter_nd(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    coordinates = _coordinates_in_tuples(x, indices)
    shape = indices.shape[:-1] + x.shape[len(coordinates) :]
    return _put(x, coordinates, ops.conform(updates, shape, "the tensor of updates"), reduction)


@rule("TensorScatter", since=24)
def tensor_scatter(
    node: Node,
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    expect(mode in ("linear", "circular"), f"{mode!r} is not a mode")
    axis = cache.axis(axis)
    expect(axis != 0, "the sequence axis cannot be the batch axis")
    expect(update.rank == cache.rank, f"{update.type} cannot update {cache.type}")
    capacity, length = cache.shape[axis], update.shape[axis]
    ops.require(dims.less_equal(length, capacity), "cannot write {} of {} steps", length, capacity)
    update = ops.conform(update, ops.replaced(cache.shape, axis, length), "the update")
    *outer, steps = (ops.positions_along(update.shape[: axis + 1], i) for i in range(axis + 1))
    if write_indices is not None:
        starts = ops.conform(write_indices, cache.shape[:1], "write_indices")
        steps += ops.reshape(starts, outer[0].shape)
        if mode == "circular":
            steps = composites.floor_mod(steps, dims.maximum(capacity, 1))
        steps = ops.wrap_indices(steps, capacity, wrap=False)
    return ops.put_at(cache, [*outer, steps], update)


@rule("NonZero")
def non_zero(node: Node, x: Tensor) -> Tensor:
    return ops.transpose(ops.nonzero(ops.cast(x, dtypes.BOOL)), (1, 0))


@rule("Compress", since=9)
def compress(node: Node, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    expect(condition.rank == 1, f"the condition must be a vector, not {condition.type}")
    if axis is None:
        x, axis = ops.reshape(x, [x.size]), 0
    known = ops.known_value(condition)
    if known is not None and known.dtype == dtypes.BOOL:
        return ops.gather(x, ops.constant(known.nonzero()[0], dtypes.I64), axis)
    return ops.gather(x, ops.squeeze(ops.nonzero(condition), [1]), axis)


@rule("OneHot", since=9)
def one_hot(
    node: Node, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1
) -> Tensor:
    """A negative index counts from the end from opset 11. Before, it is out of range."""
    expect(depth.size == 1, f"the depth must be one number, not {depth.type}")
    (count,) = sizes(ops.cast(depth, dtypes.I64), "the depth")
    ops.require_sizes([count])
    chosen = ops.unsqueeze(ops.cast(indices, dtypes.I64), [axis])
    if node.opset >= 11 and indices.dtype.kind != "u":
        chosen = ops.select(chosen < 0, chosen + count, chosen)
    axis = chosen.axis(axis)
    classes = ops.positions_along(ops.replaced(chosen.shape, axis, count), axis)
    off, on = ops.split(ops.reshape(values, [2]), 0, [1, 1])
    return ops.select(ops.equal(chosen, classes), on, off)


@rule("ReverseSequence", since=10)
def reverse_sequence(
    node: Node, x: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    fits = {batch_axis, time_axis} == {0, 1} and x.rank >= 2
    expect(fits, "the batch and time axes must be the first two")
    batch, time = (ops.positions_along(x.shape[:2], axis) for axis in (batch_axis, time_axis))
    lengths = ops.conform(sequence_lens, [x.shape[batch_axis]], "sequence_lens")
    lengths = ops.wrap_indices(
        ops.reshape(lengths, batch.shape), x.shape[time_axis] + 1, wrap=False
    )
    source = ops.select(time < lengths, lengths - 1 - time, time)
    return ops.take_at(x, [batch, source] if batch_axis == 0 else [source, batch])
