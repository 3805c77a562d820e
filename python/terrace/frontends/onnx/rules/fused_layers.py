"""The products and convolutions that ONNX Runtime's optimizer joins with their neighbours."""

import inspect
from collections.abc import Sequence
from functools import partial

from terrace.frontends.onnx.registry import Node, find_rule, microsoft
from terrace.frontends.onnx.rules import linear_algebra, windows
from terrace_dialects import composites, ops
from terrace_dialects.definition import expect
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor

Ints = Sequence[int] | None

_ACTIVATIONS = frozenset(
    "Clip Elu HardSigmoid HardSwish LeakyRelu ParametricSoftplus Relu ScaledTanh Selu Sigmoid "
    "Softplus Softsign Tanh ThresholdedRelu".split()
)
_CLIP_HAS_ATTRIBUTES = 10
"""The last opset in which it does."""


def _activated(node: Node, x: Tensor, name: str, parameters: Sequence[float | None]) -> Tensor:
    """`parameters` are the attributes of the op that is named, in their usual order."""
    if not name:
        return x
    if name not in _ACTIVATIONS or (found := find_rule(name, _CLIP_HAS_ATTRIBUTES)) is None:
        raise NotSupported(f"the activation {name!r} is not supported")
    names = list(inspect.signature(found.function).parameters)[2:]
    given = {key: value for key, value in zip(names, parameters, strict=False) if value is not None}
    return found.function(node, x, **given)


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    """In the type that it is computed in."""
    wide = ops.widen(x)
    return wide if bias is None else wide + ops.stretch(ops.widen(bias), x.shape)


microsoft("Gelu")(lambda node, x: composites.gelu(x, False))


@microsoft("BiasGelu")
def bias_gelu(node: Node, x: Tensor, bias: Tensor) -> Tensor:
    return ops.cast(composites.gelu(_biased(x, bias), False), x.dtype)


@microsoft("FastGelu")
def fast_gelu(node: Node, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.cast(composites.gelu(_biased(x, bias), True), x.dtype)


@microsoft("GemmFastGelu")
def gemm_fast_gelu(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.cast(fast_gelu(node, ops.matmul(ops.widen(x), ops.widen(weights)), bias), x.dtype)


@microsoft("QuickGelu")
def quick_gelu(node: Node, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    wide = ops.widen(x)
    return ops.cast(wide * composites.sigmoid(wide if alpha == 1 else alpha * wide), x.dtype)


@microsoft("BiasSplitGelu")
def bias_split_gelu(node: Node, x: Tensor, bias: Tensor) -> Tensor:
    values, gates = ops.split(_biased(x, bias), -1, [x.shape[x.axis(-1)] // 2] * 2)
    return ops.cast(values * composites.gelu(gates, False), x.dtype)


@microsoft("BiasAdd")
def bias_add(node: Node, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return ops.cast(_biased(_biased(x, bias), skip), x.dtype)


@microsoft("BiasSoftmax")
def bias_softmax(
    node: Node, x: Tensor, bias: Tensor, *, is_inner_broadcast: int, axis: int = 1
) -> Tensor:
    """Each row of the bias serves a run of neighbouring rows, or else the rows take turns."""
    length = dims.product(x.shape[x.axis(axis) :])
    count = bias.size // length
    shape = (count, 1, length) if is_inner_broadcast else (1, count, length)
    rows = ops.reshape(x, (count, -1, length) if is_inner_broadcast else (-1, count, length))
    weights = composites.softmax(_biased(rows, ops.reshape(bias, shape)), [2])
    return ops.reshape(ops.cast(weights, x.dtype), x.shape)


def _turned(x: Tensor, last_two: int, batch: int) -> Tensor:
    """With `batch`, the first axis holds the rows, and the batch axes come after it."""
    x = ops.move_axis(x, 0, -2) if batch else x
    return ops.move_axis(x, -1, -2) if last_two and x.rank > 1 else x


@microsoft("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    node: Node,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    left, right = _turned(a, transA, transBatchA), _turned(b, transB, transBatchB)
    return composites.scaled_product(left, right, alpha, None, 0)


@microsoft("FusedGemm")
def fused_gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = linear_algebra.gemm(node, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    second = activation_gamma if activation == "Selu" else activation_beta
    return _activated(node, y, activation, [activation_alpha, second])


def _register_conv(name: str, is_channels_last: bool, are_weights_too: bool = False) -> None:
    @microsoft(name)
    def fused_conv(
        node: Node,
        x: Tensor,
        weights: Tensor,
        bias: Tensor | None = None,
        addend: Tensor | None = None,
        *,
        activation: str = "",
        activation_params: Sequence[float] = (),
        auto_pad: str = "NOTSET",
        dilations: Ints = None,
        group: int = 1,
        kernel_shape: Ints = None,
        pads: Ints = None,
        strides: Ints = None,
    ) -> Tensor:
        expect(x.rank == weights.rank > 2, f"cannot convolve {x.type} with {weights.type}")
        conv = partial(windows.conv, auto_pad=auto_pad, dilations=dilations, group=group)
        image = ops.move_axis(x, -1, 1) if is_channels_last else x
        weights = ops.move_axis(weights, -1, 1) if are_weights_too else weights
        y = conv(node, image, weights, bias, kernel_shape=kernel_shape, pads=pads, strides=strides)
        y = ops.move_axis(y, 1, -1) if is_channels_last else y
        y = y if addend is None else y + ops.stretch(addend, y.shape)
        return _activated(node, y, activation, activation_params)


_register_conv("FusedConv", is_channels_last=False)
_register_conv("NhwcFusedConv", is_channels_last=True)
_register_conv("NhwcConv", is_channels_last=True, are_weights_too=True)
