"""Ops that make a tensor, or a mask for one, from attributes or from sizes."""

from collections.abc import Sequence

import numpy as np

from terrace.frontends.onnx import protos
from terrace.frontends.onnx.registry import Node, rule, sizes
from terrace_dialects import dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor


@rule("Constant")
def constant(
    node: Node,
    *,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    forms = [
        (value, None),
        (sparse_value, None),
        (value_float, dtypes.F32),
        (value_floats, dtypes.F32),
    ]
    forms += [(value_int, dtypes.I64), (value_ints, dtypes.I64)]
    given = [form for form in forms if form[0] is not None]
    expect(len(given) == 1, "it needs exactly one value")
    return ops.constant(*given[0])


@rule("ConstantOfShape")
def constant_of_shape(node: Node, shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    element = ops.constant(0, dtypes.F32) if value is None else ops.reshape(ops.constant(value), ())
    return ops.broadcast(element, sizes(shape, "the shape"))


@rule("Shape")
def shape(node: Node, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return ops.strided_slice(ops.shape_of(x), 0, start, end)


@rule("Size")
def size(node: Node, x: Tensor) -> Tensor:
    return ops.as_tensor(x.size, dtypes.I64)


def _count_of_floats(start: Tensor, limit: Tensor, delta: Tensor) -> dims.Dim:
    first, last, step = (ops.cast(x, dtypes.F64) for x in (start, limit, delta))
    count = ops.elementwise("ceil", (last - first) / step)
    if isinstance(count.producer, ops.SizesOp):
        return ops.read_sizes(ops.cast(count, dtypes.I64))[0]
    count = ops.maximum(count, 0)
    is_valid = (count < 2**62) & ops.not_equal(step, 0)
    (length,) = ops.read_sizes(ops.cast(ops.select(is_valid, count, -1), dtypes.I64))
    ops.require(dims.less_equal(0, length), "a range needs finite bounds and a step that is not 0")
    return length


def _count_of_integers(start: Tensor, limit: Tensor, delta: Tensor) -> dims.Dim:
    first, last, step = (ops.read_sizes(x)[0] for x in (start, limit, delta))
    ops.require(1 - dims.equal(step, 0), "a range's step cannot be zero")
    return -((first - last) // step)


@rule("Range")
def arange(
    node: Node, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1
) -> Tensor:
    start, limit, delta = (ops.reshape(x, ()) for x in (start, limit, delta))
    dtype = start.dtype
    count = (_count_of_floats if dtypes.is_float(dtype) else _count_of_integers)(
        start, limit, delta
    )
    if dtype in (dtypes.F16, dtypes.BF16):
        dtype = protos.dtype_of(stash_type)
        if dtype not in (dtypes.F32, dtypes.F64):
            raise NotSupported(f"a stash_type of {dtype} is not supported")
    positions = ops.cast(ops.iota(dims.maximum(count, 0)), dtype)
    return ops.cast(positions * ops.cast(delta, dtype) + ops.cast(start, dtype), start.dtype)


def _diagonal_numbers(x: Tensor) -> Tensor:
    """For each element of a matrix, 0 on the main diagonal, 1 on the one above it, and so on."""
    return ops.positions_along(x.shape[-2:], 1) - ops.positions_along(x.shape[-2:], 0)


@rule("EyeLike", since=9)
def eye_like(node: Node, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    expect(x.rank == 2, f"{x.type} is not a matrix")
    wanted = x.dtype if dtype is None else protos.dtype_of(dtype)
    return ops.cast(ops.equal(_diagonal_numbers(x), k), wanted)


@rule("Trilu", since=14)
def trilu(node: Node, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    expect(x.rank >= 2, f"{x.type} is not a matrix")
    diagonal, edge = _diagonal_numbers(x), 0 if k is None else ops.reshape(k, ())
    return ops.select(diagonal >= edge if upper else diagonal <= edge, x, 0)
