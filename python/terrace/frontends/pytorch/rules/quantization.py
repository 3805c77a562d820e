"""The `quantized_decomposed` ops, fake quantization and integer products.

PyTorch multiplies by a scale's reciprocal, and its ops differ in the types that they round to. Each
rule follows its own op, so that the results are the same to the last bit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from terrace.frontends.pytorch.registry import Node, rule
from terrace.frontends.pytorch.torch_dialect import dtype_numbered
from terrace.frontends.pytorch.types import promoted
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import centred, spread
from terrace_dialects.dtypes import BOOL, F32, F64, I8, I16, I32, I64, U8, DType
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Operand, Tensor

Placing = Callable[[Tensor], Tensor]
"""Shapes scales or zero points, so that they broadcast to the tensor that they describe."""

_LEVEL_TYPES = (U8, I8, np.dtype(np.uint16), I16)
"""Those that `ops.quantize` gives."""
_SMALLEST_OBSERVED_SCALE = 6.1e-5


def decomposed(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return rule(*(f"quantized_decomposed::{name}" for name in names))


def _whole(values: Tensor) -> Tensor:
    return ops.reshape(values, ())


def _along(x: Tensor, axis: int) -> Placing:
    return lambda values: spread(ops.reshape(values, [values.size]), x, axis)


def _in_groups(x: Tensor, size: int) -> Placing:
    groups = (x.shape[0], dims.ceildiv(x.shape[-1], size))
    return lambda values: spread(ops.reshape(values, groups), x, 1, size)


def _scalar(value: Operand, dtype: DType) -> Tensor:
    return ops.cast(_whole(ops.as_tensor(value, dtype)), dtype)


def _vector(value: Operand, dtype: DType) -> Tensor:
    """One number, with a rank that gives it a say in PyTorch's promotion."""
    return ops.cast(ops.reshape(ops.as_tensor(value, dtype), [1]), dtype)


def _round(x: Tensor) -> Tensor:
    return ops.elementwise("round", x)


def _narrowed(values: Tensor, dtype: DType) -> Tensor:
    """The values in `dtype` if it is known to hold them, and otherwise as they are.

    PyTorch keeps scales and zero points in wide types, and a zero point need not be a level.
    """
    op = values.producer
    source = op.source if isinstance(op, ops.CastOp | ops.BroadcastOp) else values
    if not np.can_cast(source.dtype, values.dtype):
        source = values
    if ops.is_constant(source) and (known := ops.known_value(source)) is not None:
        with np.errstate(all="ignore"):
            narrow = known.astype(dtype)
        if known.dtype != dtype and (narrow == known).all():
            source = ops.constant(narrow, name=ops.weight_name(source))
    fits = np.can_cast(source.dtype, dtype)
    return ops.broadcast(ops.cast(source, dtype), values.shape) if fits else values


def _levels(steps: Tensor, zero: Tensor, low: Operand, high: Operand, dtype: DType) -> Tensor:
    """`clamp(round(steps) + zero, low, high)`. Whole bounds may as well precede the rounding."""
    if dtype not in _LEVEL_TYPES:
        levels = ops.cast(_round(steps) + ops.cast(zero, steps.dtype), F64)
        return ops.cast(composites.clamp(levels, _scalar(low, F64), _scalar(high, F64)), dtype)
    if zero.dtype != dtype:
        steps, zero = _round(steps) + ops.cast(zero, steps.dtype), ops.constant(0, dtype)
    least, most = (
        None if bound == end(dtype) else _scalar(bound, steps.dtype) - ops.cast(zero, steps.dtype)
        for bound, end in [(low, dtypes.lowest), (high, dtypes.highest)]
    )
    return ops.quantize(composites.clamp(steps, least, most), 1, zero)


def _shifted_levels(steps: Tensor, zero: Tensor, low: int, high: int, dtype: DType) -> Tensor:
    """`clamp(round(steps + zero), low, high)`, which decides some ties the other way."""
    common = promoted(steps, zero)
    shifted = ops.widen(ops.cast(steps, common) + ops.cast(zero, common))
    return _levels(shifted, ops.constant(0, dtype), low, high, dtype)


def _steps(x: Tensor, scale: Tensor, place: Placing) -> Tensor:
    """The reciprocal is rounded to the scale's own type."""
    common = promoted(x, scale)
    return ops.cast(x, common) * place(ops.cast(1 / scale, common))


def _real(
    levels: Tensor, scale: Tensor, zero: Tensor | None, place: Placing, result: DType
) -> Tensor:
    """`(levels - zero) * scale`, rounded to the type that PyTorch promotes those to."""
    zero = ops.constant([0], levels.dtype) if zero is None else zero
    product, level = promoted(zero, scale), _narrowed(zero, levels.dtype)
    if level.dtype != levels.dtype or not np.can_cast(levels.dtype, I32):
        common = promoted(levels, zero)
        difference = ops.cast(levels, common) - place(ops.cast(zero, common))
        return ops.cast(difference, product) * place(ops.cast(scale, product))
    scale = ops.cast(scale, dtypes.arithmetic_type(product))
    if product == F64 != result and levels.dtype in _LEVEL_TYPES:
        # A short integer times an f32 is exact in f64, so it is rounded only once either way.
        scale = _narrowed(scale, F32)
        product = scale.dtype
    level = _whole(level) if level.size == 1 else place(level)
    return ops.cast(ops.dequantize(levels, place(scale), level), product)


@decomposed("quantize_per_tensor", "quantize_per_tensor.tensor", "quantize_per_tensor.tensor2")
def quantize_per_tensor(
    node: Node,
    x: Tensor,
    scale: Operand,
    zero_point: Operand,
    quant_min: Operand,
    quant_max: Operand,
) -> Tensor:
    """Python takes the reciprocal, in f64."""
    steps = ops.widen(x) * ops.cast(1 / _scalar(scale, F64), F32)
    zero = _whole(_narrowed(_vector(zero_point, I64), node.dtype))
    return _levels(steps, zero, quant_min, quant_max, node.dtype)


@decomposed(
    "dequantize_per_tensor", "dequantize_per_tensor.tensor", "dequantize_per_tensor.tensor2"
)
def dequantize_per_tensor(
    node: Node,
    x: Tensor,
    scale: Operand,
    zero_point: Operand,
    quant_min: Operand,
    quant_max: Operand,
    out_dtype: int | None,
) -> Tensor:
    scale = _vector(scale, dtypes.arithmetic_type(node.dtype))
    return _real(x, scale, _vector(zero_point, I64), _whole, node.dtype)


@decomposed("quantize_per_channel")
def quantize_per_channel(
    node: Node,
    x: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    axis: int,
    quant_min: int,
    quant_max: int,
) -> Tensor:
    place = _along(x, axis)
    zero = place(_narrowed(zero_points, node.dtype))
    return _levels(_steps(ops.widen(x), scales, place), zero, quant_min, quant_max, node.dtype)


@decomposed("dequantize_per_channel")
def dequantize_per_channel(
    node: Node,
    x: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    axis: int,
    quant_min: int,
    quant_max: int,
    out_dtype: int | None,
) -> Tensor:
    return _real(x, scales, zero_points, _along(x, axis), node.dtype)


@decomposed("quantize_per_token")
def quantize_per_token(
    node: Node, x: Tensor, scales: Tensor, zero_points: Tensor, quant_min: int, quant_max: int
) -> Tensor:
    steps = _steps(x, scales, lambda values: values)
    return _shifted_levels(steps, zero_points, quant_min, quant_max, node.dtype)


@decomposed("dequantize_per_token")
def dequantize_per_token(
    node: Node,
    x: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    quant_min: int,
    quant_max: int,
    output_dtype: int,
) -> Tensor:
    return _real(x, scales, zero_points, lambda values: values, node.dtype)


@decomposed("quantize_per_channel_group")
def quantize_per_channel_group(
    node: Node,
    x: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    quant_min: int,
    quant_max: int,
    group_size: int,
) -> Tensor:
    place = _in_groups(x, group_size)
    steps = _steps(x, scales, place)
    return _shifted_levels(steps, place(zero_points), quant_min, quant_max, node.dtype)


@decomposed("dequantize_per_channel_group")
def dequantize_per_channel_group(
    node: Node,
    x: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    quant_min: int,
    quant_max: int,
    group_size: int,
    output_dtype: int,
) -> Tensor:
    return _real(x, scales, zero_points, _in_groups(x, group_size), node.dtype)


decomposed("convert_element_type.no_fuse")(lambda node, x: x)
rule("_int_mm")(lambda node, x, mat2: ops.matmul(centred(x, None), centred(mat2, None)))


def _extremes(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    """A range always includes zero."""
    low, high = (ops.reduce(kind, x, axes) for kind in ("min", "max"))
    return ops.minimum(low, 0), ops.maximum(high, 0)


def _level_type(low: int, high: int) -> DType:
    holding = (t for t in _LEVEL_TYPES if dtypes.lowest(t) <= low and high <= dtypes.highest(t))
    return next(holding, I64)


def _scale_over(span: Tensor, count: float, least: float) -> Tensor:
    """The quotient is rounded to the type of `span`, which may be in half precision."""
    return ops.maximum(ops.widen(ops.cast(ops.widen(span) / count, span.dtype)), least)


@decomposed("choose_qparams.tensor")
def choose_qparams(
    node: Node, x: Tensor, quant_min: int, quant_max: int, eps: float, dtype: int
) -> list[Tensor]:
    low, high = (ops.reshape(end, [1]) for end in _extremes(x, [*range(x.rank)]))
    scale = _scale_over(high - low, quant_max - quant_min, eps)
    zero = ops.cast(quant_min - _round(ops.widen(low) / scale), F64)
    return [scale, ops.cast(composites.clamp(zero, quant_min, quant_max), dtype_numbered(dtype))]


@decomposed("choose_qparams_symmetric.tensor")
def choose_qparams_symmetric(
    node: Node, x: Tensor, quant_min: int, quant_max: int, eps: float, dtype: int
) -> list[Tensor]:
    low, high = (ops.reshape(end, [1]) for end in _extremes(x, [*range(x.rank)]))
    scale = _scale_over(ops.maximum(-low, high), (quant_max - quant_min) / 2, eps)
    return [scale, ops.constant([128 if dtype_numbered(dtype) == U8 else 0])]


@decomposed("choose_qparams_per_token_asymmetric", "_choose_qparams_per_token_asymmetric_impl")
def choose_qparams_per_token_asymmetric(node: Node, x: Tensor) -> list[Tensor]:
    """The levels are int8, whatever type it is given."""
    low, high = _extremes(x, [-1])
    scale = ops.maximum((high - low) / 255, float(np.finfo(F32).eps))
    low, high = low / scale, high / scale
    zero = ops.select((low - 128) + (high + 127) > 0, -128 - low, 127 - high)
    return [scale, ops.cast(_round(composites.clamp(zero, -128, 127)), I8)]


def _fake_levels(
    x: Tensor, scale: Tensor, zero: Tensor, place: Placing, low: int, high: int
) -> Tensor:
    """The reciprocal is an f32, whatever the type of `x`. A float zero point joins the product."""
    dtype, x = _level_type(low, high), ops.widen(x)
    inverse = place(ops.cast(1 / ops.cast(scale, F32), x.dtype))
    if dtypes.is_float(zero.dtype):
        shifted = ops.elementwise("fma", x, inverse, place(ops.cast(zero, x.dtype)))
        return _levels(shifted, ops.constant(0, dtype), low, high, dtype)
    return _levels(x * inverse, place(_narrowed(zero, dtype)), low, high, dtype)


def _switched(flag: Tensor, on: Tensor, off: Tensor) -> Tensor:
    on, known = ops.cast(on, off.dtype), ops.known_number(flag)
    if known is None:
        return ops.select(_scalar(flag, BOOL), on, off)
    return on if known else off


def _nearest_level(zero: Tensor, low: int, high: int) -> Tensor:
    return ops.cast(composites.clamp(_round(zero), low, high), _level_type(low, high))


@rule("fake_quantize_per_tensor_affine_cachemask")
def fake_quantize_per_tensor(
    node: Node, x: Tensor, scale: Operand, zero_point: Operand, quant_min: int, quant_max: int
) -> Tensor:
    scale, zero = _vector(scale, F32), _vector(zero_point, I64)
    levels = _fake_levels(x, scale, zero, _whole, quant_min, quant_max)
    return _real(levels, scale, zero, _whole, x.dtype)


@rule("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def fake_quantize_if_enabled(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    fake_quant_enabled: Tensor,
    quant_min: int,
    quant_max: int,
) -> Tensor:
    faked = fake_quantize_per_tensor(node, x, scale, zero_point, quant_min, quant_max)
    return _switched(fake_quant_enabled, faked, x)


@rule("fake_quantize_per_channel_affine_cachemask")
def fake_quantize_per_channel(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int,
    quant_min: int,
    quant_max: int,
) -> Tensor:
    """This one goes back to real numbers in f64."""
    place = _along(x, axis)
    levels = _fake_levels(x, scale, zero_point, place, quant_min, quant_max)
    zero = ops.cast(zero_point, F64) if dtypes.is_float(zero_point.dtype) else zero_point
    return _real(levels, ops.cast(scale, F64), zero, place, x.dtype)


@rule("_fake_quantize_learnable_per_tensor_affine")
def learnable_per_tensor(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    quant_min: int,
    quant_max: int,
    grad_factor: float,
) -> Tensor:
    zero = _nearest_level(_vector(zero_point, F32), quant_min, quant_max)
    return fake_quantize_per_tensor(node, x, scale, zero, quant_min, quant_max)


@rule("_fake_quantize_learnable_per_channel_affine")
def learnable_per_channel(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int,
    quant_min: int,
    quant_max: int,
    grad_factor: float,
) -> Tensor:
    zero = _nearest_level(ops.cast(zero_point, F32), quant_min, quant_max)
    return fake_quantize_per_channel(node, x, scale, zero, axis, quant_min, quant_max)


def _observed_parameters(
    low: Tensor, high: Tensor, first: int, last: int, is_symmetric: bool
) -> tuple[Tensor, Tensor]:
    """The scale and the zero point that FBGEMM gives to levels `first` to `last` for a range."""
    is_centred = (low < 0) & (high > 0) & ops.constant(is_symmetric)
    above = (last - first) // 2
    step = ops.maximum(low / -(above + 1), high / above)
    low = ops.select(is_centred, step * -(above + 1), ops.minimum(low, 0))
    high = ops.select(is_centred, step * above, ops.maximum(high, 0))

    fitted = ops.cast((ops.cast(high, F64) - ops.cast(low, F64)) / (last - first), F32)
    fitted = ops.select(1 / fitted < np.inf, fitted, 0.1)
    scale = ops.maximum(fitted, _SMALLEST_OBSERVED_SCALE)
    below, beyond = (
        ops.cast(end * (scale / fitted), F64) / ops.cast(scale, F64) for end in (low, high)
    )
    # Both ends give the zero point. The one with the smaller terms has the smaller error.
    zero = ops.select(abs(first) - below < abs(last) + beyond, first - below, last - beyond)
    return scale, _nearest_level(ops.select(is_centred, (first + last) / 2, zero), first, last)


@rule("_fused_moving_avg_obs_fq_helper_functional")
def observe_and_fake_quantize(
    node: Node,
    x: Tensor,
    observer_on: Tensor,
    fake_quant_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool,
    symmetric_quant: bool,
) -> list[Tensor | None]:
    """The result, no mask, and the new state. The parameters always follow from the range."""
    axes = [i for i in range(x.rank) if not per_row_fake_quant or i != x.axis(ch_axis)]

    def moved(kind: str, running: Tensor) -> Tensor:
        seen = ops.reshape(ops.cast(ops.reduce(kind, x, axes), running.dtype), running.shape)
        is_first = ops.equal(ops.elementwise("abs", running), np.inf)
        average = ops.select(is_first, seen, running + averaging_const * (seen - running))
        return _switched(observer_on, average, running)

    low, high = moved("min", running_min), moved("max", running_max)
    least, most = (ops.reshape(ops.cast(end, F32), scale.shape) for end in (low, high))
    new_scale, zero = _observed_parameters(least, most, quant_min, quant_max, symmetric_quant)
    if per_row_fake_quant:
        faked = fake_quantize_per_channel(node, x, new_scale, zero, ch_axis, quant_min, quant_max)
    else:
        faked = fake_quantize_per_tensor(node, x, new_scale, zero, quant_min, quant_max)
    changes = (faked, x), (new_scale, scale), (zero, zero_point)
    result, scale, zero_point = (_switched(fake_quant_on, new, old) for new, old in changes)
    return [result, None, low, high, scale, zero_point]
