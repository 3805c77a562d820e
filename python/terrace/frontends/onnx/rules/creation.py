"""Ops that make a tensor from attributes or from sizes."""

from collections.abc import Sequence

import numpy as np

from terrace.frontends.onnx.registry import Node, rule, sizes
from terrace_dialects import dims, dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.tensor import Tensor


@rule("Constant")
def constant(
    node: Node,
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    forms = [(value, None), (value_float, dtypes.F32), (value_floats, dtypes.F32)]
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


@rule("Range")
def arange(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = (ops.reshape(x, ()) for x in (start, limit, delta))
    if dtypes.is_float(start.dtype):
        span, step = (
            ops.cast(limit, dtypes.F64) - ops.cast(start, dtypes.F64),
            ops.cast(delta, dtypes.F64),
        )
        (count,) = ops.read_sizes(ops.cast(ops.elementwise("ceil", span / step), dtypes.I64))
    else:
        first, last, stride = (ops.read_sizes(x)[0] for x in (start, limit, delta))
        ops.require(1 - dims.equal(stride, 0), "a range's step cannot be zero")
        count = -((first - last) // stride)
    positions = ops.cast(ops.iota(dims.maximum(count, 0)), dtypes.arithmetic_type(start.dtype))
    return ops.cast(positions * ops.widen(delta) + ops.widen(start), start.dtype)
