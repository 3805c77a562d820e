"""ONNX Runtime's quantized ops. Each is the ordinary op between a dequantize and a quantize, or
else begins with an exact product of integers."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from terrace.frontends.onnx.registry import Node, microsoft
from terrace.frontends.onnx.rules import quantization, windows
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import DType
from terrace_dialects.tensor import Tensor

Ints = Sequence[int] | None

microsoft("QuantizeLinear")(quantization.quantize_linear)
microsoft("DequantizeLinear")(quantization.dequantize_linear)


def _scalar(parameter: Tensor) -> Tensor:
    return ops.reshape(parameter, ())


def real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return ops.dequantize(x, _scalar(scale), None if zero is None else _scalar(zero))


def _levels(y: Tensor, scale: Tensor, zero: Tensor | None, default: DType) -> Tensor:
    """Without a zero point, a result has the type of the op's input."""
    zero = ops.constant(0, default) if zero is None else _scalar(zero)
    return ops.quantize(y, _scalar(scale), zero)


def _in_layout(channels_last: int, op: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return ops.move_axis(op(ops.move_axis(x, -1, 1)), 1, -1) if channels_last else op(x)


def _register_binary(name: str, kind: str) -> None:
    @microsoft(name)
    def binary(
        node: Node,
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        y = ops.elementwise(kind, real(a, a_scale, a_zero), real(b, b_scale, b_zero))
        return _levels(y, y_scale, y_zero, a.dtype)


_register_binary("QLinearAdd", "add")
_register_binary("QLinearMul", "mul")


@microsoft("QLinearWhere")
def qlinear_where(
    node: Node,
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    y = ops.select(condition, real(a, a_scale, a_zero), real(b, b_scale, b_zero))
    return _levels(y, y_scale, y_zero, a.dtype)


@microsoft("QLinearConcat")
def qlinear_concat(
    node: Node, y_scale: Tensor, y_zero: Tensor, *inputs: Tensor, axis: int
) -> Tensor:
    expect(len(inputs) > 0 and len(inputs) % 3 == 0, "each part needs a scale and a zero point")
    parts = [real(*inputs[i : i + 3]) for i in range(0, len(inputs), 3)]
    return _levels(ops.concat(parts, axis), y_scale, y_zero, inputs[0].dtype)


@microsoft("QLinearSigmoid")
def qlinear_sigmoid(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
) -> Tensor:
    return _levels(composites.sigmoid(real(x, x_scale, x_zero)), y_scale, y_zero, x.dtype)


@microsoft("QLinearLeakyRelu")
def qlinear_leaky_relu(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    y = composites.leaky_relu(real(x, x_scale, x_zero), alpha)
    return _levels(y, y_scale, y_zero, x.dtype)


@microsoft("QLinearSoftmax")
def qlinear_softmax(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    axis: int = -1,
    opset: int,
) -> Tensor:
    """`opset` is that of the Softmax which it replaces, and says what the axis means."""
    axes = [axis] if opset >= 13 else range(x.axis(axis), x.rank)
    return _levels(composites.softmax(real(x, x_scale, x_zero), axes), y_scale, y_zero, x.dtype)


@microsoft("QLinearReduceMean")
def qlinear_reduce_mean(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    axes: Sequence[int],
    keepdims: int,
) -> Tensor:
    y = composites.mean(real(x, x_scale, x_zero), axes or range(x.rank), bool(keepdims))
    return _levels(y, y_scale, y_zero, x.dtype)


@microsoft("QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return _levels(composites.mean(real(x, x_scale, x_zero), axes), y_scale, y_zero, x.dtype)


@microsoft("QLinearAveragePool")
def qlinear_average_pool(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """Unlike AveragePool, it counts what `ceil_mode` adds as padding."""
    divisor = math.prod(kernel_shape) if count_include_pad else None

    def pool(image: Tensor) -> Tensor:
        window = windows.sliding_window(image, kernel_shape, strides, None, pads, auto_pad)
        rounds_up = windows.uses_ceiling(ceil_mode, auto_pad)
        return composites.average_pool(image, window, rounds_up, bool(count_include_pad), divisor)

    y = _in_layout(channels_last, pool, real(x, x_scale, x_zero))
    return _levels(y, y_scale, y_zero, x.dtype)


@microsoft("NhwcMaxPool")
def nhwc_max_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    image = ops.move_axis(x, -1, 1)
    window = windows.sliding_window(image, kernel_shape, strides, dilations, pads, auto_pad)
    pooled = composites.max_pool(image, window, windows.uses_ceiling(ceil_mode, auto_pad))
    return ops.move_axis(pooled, 1, -1)


@microsoft("QLinearConv")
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
    channels_last: int = 0,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """The weights have ONNX's layout, wherever the channels of `x` are."""
    others = x_scale, x_zero, weights, weights_scale, weights_zero, y_scale, y_zero, bias
    conv = partial(
        quantization.qlinear_conv,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _in_layout(channels_last, lambda image: conv(node, image, *others), x)


def _scaled(total: Tensor, scale: Tensor) -> Tensor:
    """An integer product in real numbers, by one scale or by one for each column."""
    scale = _scalar(scale) if scale.size == 1 else ops.stretch(scale, total.shape)
    return ops.dequantize(total, scale)


@microsoft("QGemm")
def qgemm(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """`c` joins the integer sum, so `alpha` scales it too. Without a `y_scale` it gives floats."""
    expect(a.rank == b.rank == 2, f"it needs two matrices, not {a.type} and {b.type}")
    expect((y_scale is None) == (y_zero is None), "y_scale and y_zero_point go together")
    left = ops.transpose(a, (1, 0)) if transA else a
    right = ops.transpose(b, (1, 0)) if transB else b
    total = quantization.matmul_integer(node, left, right, _scalar(a_zero), b_zero)
    total = total if c is None else total + ops.stretch(c, total.shape)
    y = _scaled(total, alpha * _scalar(a_scale) * b_scale)
    return y if y_scale is None else _levels(y, y_scale, y_zero, a.dtype)


@microsoft("MatMulIntegerToFloat")
def matmul_integer_to_float(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    expect(dtypes.is_float(a_scale.dtype), f"a scale cannot be {a_scale.dtype}")
    total = quantization.matmul_integer(node, a, b, a_zero, b_zero)
    y = _scaled(total, ops.widen(a_scale) * ops.widen(b_scale))
    y = y if bias is None else y + ops.stretch(ops.widen(bias), y.shape)
    return ops.cast(y, a_scale.dtype)


@microsoft("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    node: Node,
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    levels, a_scale, a_zero = quantization.dynamic_quantize_linear(node, a)
    return matmul_integer_to_float(node, levels, b, a_scale, b_scale, a_zero, b_zero, bias)
