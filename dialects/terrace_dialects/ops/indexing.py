"""Ops that read positions from data, or give positions as data."""

from collections.abc import Sequence

import numpy as np

from terrace_dialects import dtypes
from terrace_dialects.definition import PURE, expect
from terrace_dialects.ops.base import TensorOp, constant, iota
from terrace_dialects.ops.guards import literal_text, read_sizes, require
from terrace_dialects.ops.movement import broadcast, conform, replaced, reshape
from terrace_dialects.ops.pointwise import cast
from terrace_dialects.ops.reduction import check_reduction, reduce, require_an_end
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor, TensorType
from terrace_dialects.workspace import Workspace


class GatherOp(TensorOp, name="gather", traits=PURE):
    """NumPy's `take` along `axis`. An index out of range is an input error.

    With `wrap`, a negative index counts from the end.

    `"terrace.gather"(%x, %i) {axis = 0, wrap = true}
    : (tensor<9x4xf32>, tensor<2xi64>) -> tensor<2x4xf32>`
    """

    source: Tensor
    indices: Tensor
    axis: int
    wrap: bool
    takes_small_types = True

    def infer(self) -> TensorType:
        source, indices, axis = self.source, self.indices, self.axis
        expect(0 <= axis < source.rank, f"has no axis {axis}")
        expect(indices.dtype.kind == "i", f"indices must be signed integers, not {indices.dtype}")
        shape = source.shape[:axis] + indices.shape + source.shape[axis + 1 :]
        return source.type.with_shape(shape)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        source, indices = operands
        size = source.shape[self.axis]
        if indices.dtype == object or not ((indices >= -size * self.wrap) & (indices < size)).all():
            return None
        return np.asarray(np.take(source, indices, self.axis), source.dtype)


def _require_an_element(size: Dim, indices: Tensor) -> None:
    """A kernel reports a bad index and uses element 0 in its place, so that one must exist."""
    possible = dims.either(dims.less(0, size), dims.equal(indices.size, 0))
    require(possible, "cannot index an axis of size 0")


def require_all(condition: Tensor, message: str) -> None:
    """Fail the call with an input error if any element is zero."""
    holds = reduce("min", cast(condition, dtypes.BOOL), range(condition.rank))
    require(dims.equal(read_sizes(cast(holds, dtypes.I64))[0], 1), literal_text(message))


def gather(source: Tensor, indices: Tensor, axis: int, wrap: bool = True) -> Tensor:
    axis = source.axis(axis)
    _require_an_element(source.shape[axis], indices)
    return GatherOp.build(source=source, indices=indices, axis=axis, wrap=wrap)


def wrap_indices(indices: Tensor, size: Dim, wrap: bool = True) -> Tensor:
    """Indices as int64 positions from the front. One that is out of range is an input error."""
    return gather(iota(size), indices, 0, wrap)


def flat_positions(coordinates: Sequence[Tensor], shape: Shape) -> Tensor:
    """Row-major positions within `shape`. The coordinates broadcast, and must be in range."""
    flat = constant(0, dtypes.I64)
    for axis, (coordinate, size) in enumerate(zip(coordinates, shape, strict=True)):
        flat = flat * size + coordinate if axis else coordinate
    return flat


def positions_along(shape: Shape, axis: int) -> Tensor:
    """0, 1, 2, ... along one axis, shaped to broadcast against `shape`."""
    return reshape(iota(shape[axis]), replaced((1,) * len(shape), axis, shape[axis]))


def take_at(source: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
    """`source[c0, c1, ...]` for coordinates of leading axes that are in range, and broadcast."""
    leading, rest = source.shape[: len(coordinates)], source.shape[len(coordinates) :]
    rows = reshape(source, (dims.product(leading), *rest))
    return gather(rows, flat_positions(coordinates, leading), 0, wrap=False)


def coordinates_along(
    source: Tensor, indices: Tensor, axis: int, wrap: bool = True
) -> list[Tensor]:
    """The coordinates that `indices` give along `axis`, each element keeping its others."""
    expect(source.rank == indices.rank, f"{indices.type} cannot index {source.type}")
    axis = source.axis(axis)
    coordinates = [positions_along(indices.shape, other) for other in range(source.rank)]
    coordinates[axis] = wrap_indices(indices, source.shape[axis], wrap)
    for other, sizes in enumerate(zip(indices.shape, source.shape, strict=True)):
        if other != axis:
            require(dims.less_equal(*sizes), "{} indices do not fit an axis of size {}", *sizes)
    return coordinates


def take_along(source: Tensor, indices: Tensor, axis: int, wrap: bool = True) -> Tensor:
    """NumPy's `take_along_axis`, without broadcasting."""
    return take_at(source, coordinates_along(source, indices, axis, wrap))


class ScatterOp(TensorOp, name="scatter", traits=PURE):
    """The source with row `indices[i]` replaced by, or combined with, `updates[i]`, in order.

    `kind` is replace, add, mul, min or max. Indices are checked as those of `terrace.gather` are.

    `"terrace.scatter"(%x, %i, %rows) {kind = "replace", wrap = true}
    : (tensor<9x4xf32>, tensor<2xi64>, tensor<2x4xf32>) -> tensor<9x4xf32>`
    """

    source: Tensor
    indices: Tensor
    updates: Tensor
    kind: str
    wrap: bool

    @property
    def takes_small_types(self) -> bool:  # type: ignore[override]
        return self.kind == "replace"

    def infer(self) -> TensorType:
        source, indices = self.source, self.indices
        if self.kind != "replace":
            check_reduction(self.kind, source)
        expect(source.rank > 0, "cannot update a row of a scalar")
        is_list = indices.rank == 1 and indices.dtype.kind == "i"
        expect(is_list, f"needs a list of signed indices, not {indices.type}")
        rows = source.type.with_shape(indices.shape + source.shape[1:])
        expect(self.updates.type == rows, f"needs {rows} updates, not {self.updates.type}")
        return source.type


def scatter(
    source: Tensor, indices: Tensor, updates: Tensor, kind: str = "replace", wrap: bool = True
) -> Tensor:
    """`source[indices] = updates`, for indices of any shape. Updates apply in order."""
    expect(source.rank > 0, "cannot update a row of a scalar")
    _require_an_element(source.shape[0], indices)
    updates = conform(updates, indices.shape + source.shape[1:], "the tensor of updates")
    rows = reshape(updates, (indices.size, *source.shape[1:]))
    indices = reshape(indices, [indices.size])
    return ScatterOp.build(source=source, indices=indices, updates=rows, kind=kind, wrap=wrap)


def put_at(
    source: Tensor, coordinates: Sequence[Tensor], updates: Tensor, kind: str = "replace"
) -> Tensor:
    """The reverse of `take_at`."""
    leading, rest = source.shape[: len(coordinates)], source.shape[len(coordinates) :]
    rows = reshape(source, (dims.product(leading), *rest))
    positions = broadcast(
        flat_positions(coordinates, leading), updates.shape[: updates.rank - len(rest)]
    )
    return reshape(scatter(rows, positions, updates, kind, wrap=False), source.shape)


def put_along(source: Tensor, axis: int, first: Dim, part: Tensor) -> Tensor:
    """`source`, with `part` in its place along an axis from `first` on, where it must fit."""
    coordinates = [positions_along(part.shape[: axis + 1], own) for own in range(axis + 1)]
    return put_at(source, [*coordinates[:axis], coordinates[axis] + first], part)


class NonZeroOp(TensorOp, name="nonzero"):
    """The positions of the true elements, one row each, in row-major order.

    It defines the symbol that counts the rows, so it stays even when its result is unused.

    `"terrace.nonzero"(%mask) : (tensor<2x3xi1>) -> tensor<?x2xi64, ["_0", 2]>`
    """

    mask: Tensor
    shape: Shape

    def infer(self) -> TensorType:
        mask, shape = self.mask, self.shape
        expect(mask.dtype == dtypes.BOOL, f"needs a bool mask, not {mask.dtype}")
        counted = len(shape) == 2 and dims.is_data_symbol(shape[0])
        expect(counted, "must count its rows with a data symbol")
        return TensorType((shape[0], mask.rank), dtypes.I64)


def nonzero(mask: Tensor) -> Tensor:
    require_an_end(mask.size)
    return NonZeroOp.build(mask=mask, shape=(Workspace.current().new_symbol(), mask.rank))
