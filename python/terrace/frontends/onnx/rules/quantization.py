"""Linear quantization, and the products of quantized tensors, which for integers are exact."""

from collections.abc import Sequence

from terrace.frontends.onnx.protos import dtype_of
from terrace.frontends.onnx.registry import Node, find_rule, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import centred, spread
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import E8M0, F32, F64, U8, DType
from terrace_dialects.tensor import Tensor

Ints = Sequence[int] | None


def _to_small_float(
    steps: Tensor, zero_point: Tensor | None, dtype: DType, saturate: int
) -> Tensor:
    expect(dtype != E8M0, f"cannot quantize to {dtype}")
    steps = steps if zero_point is None else steps + ops.cast(zero_point, steps.dtype)
    return composites.saturating_cast(steps, dtype) if saturate else ops.cast(steps, dtype)


@rule("QuantizeLinear", since=10)
def quantize_linear(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    implied = U8 if zero_point is None else zero_point.dtype
    dtype = dtype_of(output_dtype) if output_dtype else implied
    if zero_point is not None:
        expect(dtype == implied, f"output_dtype is {dtype}, but the zero point is {implied}")
        zero_point = spread(zero_point, x, axis, block_size)
    scale = ops.widen(scale) if scale.dtype == E8M0 else scale
    division = dtype_of(precision) if precision else scale.dtype
    division = division if dtypes.is_float(division) else F64
    x, scale = ops.cast(x, division), ops.cast(spread(scale, x, axis, block_size), division)
    if dtypes.is_small_float(dtype):
        return _to_small_float(x / scale, zero_point, dtype, saturate)
    zero_point = ops.constant(0, dtype) if zero_point is None else zero_point
    if division in (F32, F64):
        return ops.quantize(x, scale, zero_point)
    return ops.quantize(ops.widen(x / scale), 1, zero_point)  # The quotient is in half precision.


@rule("DequantizeLinear", since=10)
def dequantize_linear(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    expect(dtypes.is_float(dtype) and not dtypes.is_small(dtype), f"cannot dequantize to {dtype}")
    scale = spread(ops.widen(scale), x, axis, block_size)
    zero_point = None if zero_point is None else spread(zero_point, x, axis, block_size)
    return ops.cast(ops.dequantize(x, scale, zero_point), dtype)


@rule("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(node: Node, x: Tensor) -> list[Tensor]:
    expect(x.dtype == F32, f"it takes float32, not {x.dtype}")
    low = ops.minimum(ops.reduce("min", x, range(x.rank), keep_axes=False), 0)
    high = ops.maximum(ops.reduce("max", x, range(x.rank), keep_axes=False), 0)
    scale = ops.select(ops.equal(low, high), 1, (high - low) / 255)
    zero_point = ops.quantize(-low, scale, ops.constant(0, U8))
    return [ops.quantize(x, scale, zero_point), scale, zero_point]


def _per_line(values: Tensor, matrices: Tensor, axis: int) -> Tensor:
    """One value, or one for each row (axis -2) or column (axis -1), shaped to broadcast."""
    if values.rank <= 1 or values.size == 1:
        return spread(values, matrices, axis)
    summed = matrices.axis(-1 if axis == -2 else -2)
    return ops.stretch(values, ops.replaced(matrices.shape, summed, 1))


def _as_matrices(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, list[int]]:
    """Vectors as a row and a column, and the axes that their product must then lose."""
    expect(a.rank > 0 and b.rank > 0, "cannot multiply a scalar as a matrix")
    added = [axis for axis, side in ((-2, a), (-1, b)) if side.rank == 1]
    return ops.with_rank(a, max(a.rank, 2)), ops.unsqueeze(b, [1] if b.rank == 1 else []), added


@rule("MatMulInteger", since=10)
def matmul_integer(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a, b, added = _as_matrices(a, b)
    left = centred(a, None if a_zero is None else _per_line(a_zero, a, -2))
    right = centred(b, None if b_zero is None else _per_line(b_zero, b, -1))
    return ops.squeeze(ops.matmul(left, right), added)


def _requantized(total: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    y_scale, y_zero = ops.widen(ops.reshape(y_scale, ())), ops.reshape(y_zero, ())
    real = total * scale if dtypes.is_float(total.dtype) else ops.dequantize(total, scale)
    if dtypes.is_small_float(y_zero.dtype):
        return _to_small_float(real / y_scale, y_zero, y_zero.dtype, saturate=True)
    return ops.quantize(real, y_scale, y_zero)


@rule("QLinearMatMul", since=10)
def qlinear_matmul(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    a, b, added = _as_matrices(a, b)
    scale = ops.widen(_per_line(a_scale, a, -2)) * ops.widen(_per_line(b_scale, b, -1))
    if dtypes.is_integer(a.dtype) and dtypes.is_integer(b.dtype):
        total = matmul_integer(node, a, b, a_zero, b_zero)
    else:
        one = ops.constant(1, F32)
        left = ops.dequantize(a, one, _per_line(a_zero, a, -2))
        total = ops.matmul(left, ops.dequantize(b, one, _per_line(b_zero, b, -1)))
    return ops.squeeze(_requantized(total, scale, y_scale, y_zero), added)


@rule("ConvInteger", since=10)
def conv_integer(
    node: Node,
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    weights_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    conv = find_rule("Conv", node.opset)
    assert conv is not None
    # The zero point goes before the padding comes, so that padding stands for a real zero.
    return conv.function(
        node,
        centred(x, None if x_zero is None else ops.reshape(x_zero, ())),
        centred(weights, None if weights_zero is None else spread(weights_zero, weights, 0)),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


@rule("QLinearConv", since=10)
def qlinear_conv(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    weights_scale: Tensor,
    weights_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    total = conv_integer(
        node,
        x,
        weights,
        x_zero,
        weights_zero,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    total = total if bias is None else total + composites.along_channels(bias, total)
    scale = ops.reshape(x_scale, ()) * spread(weights_scale, total, 1)
    return _requantized(total, scale, y_scale, y_zero)
