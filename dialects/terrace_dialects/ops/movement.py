"""Ops that rearrange elements without computing new ones."""

import math
from collections.abc import Sequence

import numpy as np

from terrace_dialects import dims
from terrace_dialects.definition import PURE, Dims, Ints, expect
from terrace_dialects.dims import Dim, Shape
from terrace_dialects.ops.base import TensorOp, check_sizes, constant
from terrace_dialects.ops.guards import named, require
from terrace_dialects.tensor import Tensor, TensorType, normalize_axis

_UNBOUNDED = 2**62
"""Exporters write "to the end" as a slice bound near the largest int64."""


def replaced(shape: Sequence[Dim], axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])


class ReshapeOp(TensorOp, name="reshape", traits=PURE):
    """The same elements in row-major order, under the result's shape.

    `"terrace.reshape"(%x) : (tensor<2x3xf32>) -> tensor<6xf32>`
    """

    source: Tensor
    shape: Shape

    def infer(self) -> TensorType:
        source, shape = self.source, self.shape
        check_sizes(shape)
        same_size = dims.equal(source.size, dims.product(shape))
        expect(same_size != 0, f"cannot reshape {source.type} to {list(shape)}")
        return source.type.with_shape(shape)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return operands[0].reshape(self.tensor.type.static_shape)


def reshape(source: Tensor, shape: Sequence[Dim]) -> Tensor:
    """One size may be -1, which stands for whatever makes the number of elements agree."""
    shape = tuple(shape)
    if -1 in shape:
        expect(shape.count(-1) == 1, f"the shape {list(shape)} has more than one -1")
        rest = dims.product(dim for dim in shape if dim != -1)
        shape = replaced(shape, shape.index(-1), dims.floordiv(source.size, rest))
    if shape == source.shape:
        return source
    require_sizes(shape)
    message = f"cannot reshape {_slots(source.shape)} to {_slots(shape)}"
    require(dims.equal(source.size, dims.product(shape)), message, *source.shape, *shape)
    return ReshapeOp.build(source=source, shape=shape)


def _slots(shape: Shape) -> str:
    return f"({', '.join('{}' for _ in shape)})"


def require_sizes(shape: Sequence[Dim]) -> None:
    for dim in shape:
        require(dims.less_equal(0, dim), "a tensor would have the negative size {}", dim)


def conform(source: Tensor, shape: Sequence[Dim], what: str) -> Tensor:
    """`source` under a shape that must equal its own, though that may not be provable."""
    expect(source.rank == len(shape), f"{what} must have rank {len(shape)}, not {source.rank}")
    if source.shape == tuple(shape):
        return source
    message = f"{what} has shape {_slots(source.shape)}, but needs {_slots(source.shape)}"
    for actual, needed in zip(source.shape, shape, strict=True):
        require(dims.equal(actual, needed), message, *source.shape, *shape)
    return ReshapeOp.build(source=source, shape=shape)


def unsqueeze(source: Tensor, axes: Sequence[int]) -> Tensor:
    rank = source.rank + len(axes)
    new = {normalize_axis(axis, rank) for axis in axes}
    expect(len(new) == len(axes), f"the axes {list(axes)} repeat")
    sizes = iter(source.shape)
    return reshape(source, [1 if axis in new else next(sizes) for axis in range(rank)])


def squeeze(source: Tensor, axes: Sequence[int]) -> Tensor:
    gone = {source.axis(axis) for axis in axes}
    for axis in sorted(gone):
        size = source.shape[axis]
        require(dims.equal(size, 1), f"cannot squeeze axis {axis} of size {{}}", size)
    return reshape(source, [dim for axis, dim in enumerate(source.shape) if axis not in gone])


def with_rank(source: Tensor, rank: int) -> Tensor:
    """Add leading axes of size 1, as broadcasting does."""
    expect(source.rank <= rank, f"cannot broadcast {source.type} to rank {rank}")
    return reshape(source, (1,) * (rank - source.rank) + source.shape)


class TransposeOp(TensorOp, name="transpose", traits=PURE):
    """Axis `i` of the result is axis `permutation[i]` of the source.

    `"terrace.transpose"(%x) {permutation = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>`
    """

    source: Tensor
    permutation: Ints

    def infer(self) -> TensorType:
        source, permutation = self.source, self.permutation
        is_permutation = sorted(permutation) == list(range(source.rank))
        expect(is_permutation, f"{list(permutation)} does not permute the axes of {source.type}")
        return source.type.with_shape([source.shape[axis] for axis in permutation])

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return operands[0].transpose(self.permutation)


def transpose(source: Tensor, permutation: Sequence[int]) -> Tensor:
    permutation = [source.axis(axis) for axis in permutation]
    if permutation == list(range(source.rank)):
        return source
    return TransposeOp.build(source=source, permutation=permutation)


def move_axis(source: Tensor, origin: int, destination: int) -> Tensor:
    order = list(range(source.rank))
    order.insert(source.axis(destination), order.pop(source.axis(origin)))
    return transpose(source, order)


class BroadcastOp(TensorOp, name="broadcast", traits=PURE):
    """Repeat each axis of size 1 to the result's size. A symbolic size may turn out to be 1.

    `"terrace.broadcast"(%x) : (tensor<1x3xf32>) -> tensor<4x3xf32>`
    """

    source: Tensor
    shape: Shape

    def infer(self) -> TensorType:
        source, shape = self.source, self.shape
        check_sizes(shape)
        fits = source.rank == len(shape) and 0 not in map(_can_repeat, source.shape, shape)
        expect(fits, f"cannot broadcast {source.type} to {list(shape)}")
        return source.type.with_shape(shape)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return np.broadcast_to(operands[0], self.tensor.type.static_shape)


def _can_repeat(size: Dim, to: Dim) -> Dim:
    return dims.either(dims.equal(size, to), dims.equal(size, 1))


def broadcast(source: Tensor, shape: Sequence[Dim]) -> Tensor:
    source = with_rank(source, len(shape))
    sizes = zip(source.shape, shape, strict=True)
    source = conform(source, [b if dims.is_capped(a, b) else a for a, b in sizes], "an operand")
    if source.shape == tuple(shape):
        return source
    require_sizes(shape)
    message = f"cannot broadcast {_slots(source.shape)} to {_slots(source.shape)}"
    for size, to in zip(source.shape, shape, strict=True):
        require(_can_repeat(size, to), message, *source.shape, *shape)
    return BroadcastOp.build(source=source, shape=shape)


def repeat(source: Tensor, counts: Sequence[Dim]) -> Tensor:
    """NumPy's `tile`, with one count for each axis."""
    expect(len(counts) == source.rank, f"needs one count for each axis of {source.type}")
    pairs = list(zip(counts, source.shape, strict=True))
    spaced = reshape(source, [size for _, length in pairs for size in (1, length)])
    copies = broadcast(spaced, [size for pair in pairs for size in pair])
    return reshape(copies, [count * length for count, length in pairs])


def broadcast_shape(*shapes: Shape) -> Shape:
    """The shape that NumPy's rules give. `broadcast` checks that each operand reaches it."""
    rank = max(map(len, shapes))
    result: Shape = (1,) * rank
    for shape in shapes:
        result = tuple(map(dims.broadcast, result, (1,) * (rank - len(shape)) + shape))
    return result


def stretch(source: Tensor, shape: Shape) -> Tensor:
    """Make every axis either the size in `shape` or statically 1, which ops repeat themselves."""
    source = with_rank(source, len(shape))
    return broadcast(source, [1 if a == 1 else b for a, b in zip(source.shape, shape, strict=True)])


class SliceOp(TensorOp, name="slice", traits=PURE):
    """Element `i` along each axis is the source's `starts + i * steps`, which must be in range.

    `"terrace.slice"(%x) {starts = [1], steps = [2]} : (tensor<6xf32>) -> tensor<3xf32>`
    """

    source: Tensor
    starts: Dims
    steps: Dims
    shape: Shape

    def infer(self) -> TensorType:
        source, starts, steps, shape = self.source, self.starts, self.steps, self.shape
        ranks = {source.rank, len(starts), len(steps), len(shape)}
        expect(len(ranks) == 1, "needs one start, step and size for each axis")
        expect(0 not in steps, "a slice's step cannot be zero")
        check_sizes(shape)
        for size, start, step, count in zip(source.shape, starts, steps, shape, strict=True):
            for index in (start, start + (count - 1) * step) if dims.less(0, count) == 1 else ():
                inside = dims.less_equal(0, index) != 0 and dims.less(index, size) != 0
                expect(inside, f"reads index {index} of an axis of size {size}")
        return source.type.with_shape(shape)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        result = operands[0]
        for axis, (start, step) in enumerate(zip(self.starts, self.steps, strict=True)):
            if isinstance(start, dims.Expr) or isinstance(step, dims.Expr):
                return None
            count = self.tensor.type.static_shape[axis]
            result = result[(slice(None),) * axis + (slice(start, None, step),)]
            result = result[(slice(None),) * axis + (slice(count),)]
        return result if result.shape == self.shape else None


def narrow(source: Tensor, axis: int, start: Dim, count: Dim, step: Dim = 1) -> Tensor:
    """`count` elements along an axis. The caller has made sure that they exist."""
    if (start, count, step) == (0, source.shape[axis], 1):
        return source
    return SliceOp.build(
        source=source,
        starts=replaced((0,) * source.rank, axis, start),
        steps=replaced((1,) * source.rank, axis, step),
        shape=replaced(source.shape, axis, count),
    )


def strided_slice(
    source: Tensor, axis: int, start: Dim | None, stop: Dim | None, step: Dim = 1
) -> Tensor:
    """`source[start:stop:step]` along an axis, with Python's wrapping and clamping."""
    require(1 - dims.equal(step, 0), "a slice's step cannot be zero")
    axis = source.axis(axis)
    size = source.shape[axis]
    if isinstance(step, dims.Expr) or abs(step) > _UNBOUNDED:
        step = named(dims.maximum(dims.minimum(step, _UNBOUNDED), -_UNBOUNDED))
    forward = dims.less(0, step)
    low, high = forward - 1, size + forward - 1

    def clamp(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        if isinstance(bound, int) and abs(bound) >= _UNBOUNDED:
            return high if bound > 0 else low
        # Clamping each side first keeps bounds that are read from data from overflowing.
        from_end = dims.maximum(dims.minimum(bound, -1) + size, low)
        clamped = dims.select(dims.less(bound, 0), from_end, dims.minimum(bound, high))
        return named(clamped) if dims.bounds(bound)[0] == -math.inf else clamped

    first = clamp(start, dims.select(forward, low, high))
    last = clamp(stop, dims.select(forward, high, low))
    span = dims.maximum(dims.select(forward, last - first, first - last), 0)
    count = (span - 1) // dims.maximum(step, -step) + 1
    if any(map(dims.is_signed_symbol, dims.symbols_in(count))):
        count = named(dims.maximum(count, 0))
    # So long a step is never taken, and would overflow an address.
    return narrow(source, axis, first, count, 1 if step in (_UNBOUNDED, -_UNBOUNDED) else step)


def split(source: Tensor, axis: int, sizes: Sequence[Dim]) -> list[Tensor]:
    axis = source.axis(axis)
    require_sizes(sizes)
    size, total = source.shape[axis], sum(sizes)
    require(
        dims.equal(size, total), "cannot split {} elements into parts of {} in all", size, total
    )
    parts, start = [], 0 * size
    for count in sizes:
        parts.append(narrow(source, axis, start, count))
        start += count
    return parts


class ConcatOp(TensorOp, name="concat", traits=PURE):
    """Two tensors joined along `axis`. A tree of these is lowered as one concatenation.

    `"terrace.concat"(%a, %b) {axis = 0} : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>`
    """

    left: Tensor
    right: Tensor
    axis: int

    def infer(self) -> TensorType:
        left, right, axis = self.left.type, self.right.type, self.axis
        expect(0 <= axis < min(len(left.shape), len(right.shape)), f"has no axis {axis}")
        fits = right == left.with_shape(replaced(left.shape, axis, right.shape[axis]))
        expect(fits, f"cannot join {left} and {right} along axis {axis}")
        return left.with_shape(replaced(left.shape, axis, left.shape[axis] + right.shape[axis]))

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return np.concatenate(operands, self.axis)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    expect(len(parts) > 0, "there is nothing to join")
    expect(len({part.rank for part in parts}) == 1, "the tensors to join differ in rank")
    axis = parts[0].axis(axis)
    columns = zip(*(part.shape for part in parts), strict=True)
    common = [min(sizes, key=lambda size: isinstance(size, dims.Expr)) for sizes in columns]
    parts = [conform(p, replaced(common, axis, p.shape[axis]), "a joined tensor") for p in parts]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        odd = parts[len(parts) // 2 * 2 :]
        parts = [*(ConcatOp.build(left=a, right=b, axis=axis) for a, b in pairs), *odd]
    return parts[0]


PAD_MODES = ("constant", "edge", "reflect", "wrap")


class PadOp(TensorOp, name="pad", traits=PURE):
    """Extend each axis by `low` and `high` elements, as NumPy's `pad` does in the same `mode`.

    `"terrace.pad"(%x, %zero) {low = [1], high = [2], mode = "constant"}
    : (tensor<4xf32>, tensor<f32>) -> tensor<7xf32>`
    """

    source: Tensor
    fill: Tensor
    low: Dims
    high: Dims
    mode: str

    def infer(self) -> TensorType:
        source, low, high = self.source, self.low, self.high
        expect(self.mode in PAD_MODES, f"has the unknown mode {self.mode!r}")
        expect(source.rank == len(low) == len(high), "needs two amounts for each axis")
        expect(self.fill.type == source.type.with_shape(()), f"needs a {source.dtype} scalar fill")
        expect(all(dims.bounds(n)[1] >= 0 for n in low + high), "cannot pad by a negative amount")
        return source.type.with_shape([sum(n) for n in zip(low, source.shape, high, strict=True)])

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        source, fill = operands
        if object in (source.dtype, fill.dtype) or source.ndim == 0:
            return None
        options = {"constant_values": fill} if self.mode == "constant" else {}
        return np.pad(source, list(zip(self.low, self.high, strict=True)), self.mode, **options)  # type: ignore[call-overload]


def pad(
    source: Tensor,
    low: Sequence[Dim],
    high: Sequence[Dim],
    fill: Tensor | float = 0,
    mode: str = "constant",
) -> Tensor:
    """Pad every axis. A negative amount removes elements, after the other side has been padded."""
    expect(source.rank == len(low) == len(high), "padding needs two amounts for each axis")
    shape = [sum(sizes) for sizes in zip(low, source.shape, high, strict=True)]
    require_sizes(shape)
    before, after = ([dims.maximum(amount, 0) for amount in side] for side in (low, high))
    if any(amount != 0 for amount in before + after):
        for size, a, b in zip(source.shape, before, after, strict=True):
            if mode != "constant":
                has_elements = dims.either(dims.less(0, size), dims.equal(a + b, 0))
                require(has_elements, f"cannot pad an empty axis in {mode} mode")
        fill = reshape(fill, ()) if isinstance(fill, Tensor) else constant(fill, source.dtype)
        source = PadOp.build(source=source, fill=fill, low=before, high=after, mode=mode)
    for axis in range(source.rank):
        source = narrow(source, axis, before[axis] - low[axis], shape[axis])
    return source
