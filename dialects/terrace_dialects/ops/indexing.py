"""Ops that read positions from data, or give positions as data."""

import numpy as np

from terrace_dialects import dims, dtypes
from terrace_dialects.definition import PURE, expect
from terrace_dialects.dims import Shape
from terrace_dialects.ops.base import TensorOp
from terrace_dialects.ops.guards import require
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


def gather(source: Tensor, indices: Tensor, axis: int, wrap: bool = True) -> Tensor:
    axis = source.axis(axis)
    # A kernel reports a bad index and reads element 0 in its place, so that element must exist.
    possible = dims.either(dims.less(0, source.shape[axis]), dims.equal(indices.size, 0))
    require(possible, "cannot take an element from an axis of size 0")
    return GatherOp.build(source=source, indices=indices, axis=axis, wrap=wrap)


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
    return NonZeroOp.build(mask=mask, shape=(Workspace.current().new_symbol(), mask.rank))
