"""Ops that rearrange a whole tensor: reshape, transpose and broadcast."""

from collections.abc import Sequence

import numpy as np

from terrace_dialects.definition import PURE, Ints, expect
from terrace_dialects.ops.base import TensorOp, check_sizes
from terrace_dialects.ops.guards import require
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor, TensorType, normalize_axis


def replaced(shape: Sequence[Dim], axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])


class ReshapeOp(TensorOp, name="reshape", traits=PURE):
    """The same elements in row-major order, under the result's shape.

    `"terrace.reshape"(%x) : (tensor<2x3xf32>) -> tensor<6xf32>`
    """

    source: Tensor
    shape: Shape
    takes_small_types = True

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
    takes_small_types = True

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
    takes_small_types = True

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
