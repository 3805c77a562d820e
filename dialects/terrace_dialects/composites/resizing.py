"""Resizing a tensor, one axis at a time.

Positions are worked out in f64, once for each element of an axis, and divide last. One that is
whole or halfway between two pixels is then exactly so, and rounds as it should.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from terrace_dialects import dtypes
from terrace_dialects.composites.formulas import clamp
from terrace_dialects.composites.sampling import RADII, blending_type, clamped_index, filter_weight
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import F64, DType
from terrace_dialects.errors import NotSupported
from terrace_dialects.ops.base import SizesOp, constant, iota, known_value
from terrace_dialects.ops.control import if_else
from terrace_dialects.ops.guards import named, read_sizes, require
from terrace_dialects.ops.indexing import gather
from terrace_dialects.ops.movement import (
    broadcast,
    move_axis,
    replaced,
    require_sizes,
    reshape,
    unsqueeze,
)
from terrace_dialects.ops.pointwise import (
    as_tensor,
    cast,
    elementwise,
    equal,
    minimum,
    select,
)
from terrace_dialects.ops.reduction import reduce
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Operand, Tensor

_HALF_PIXEL = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
TRANSFORMS = (
    *_HALF_PIXEL,
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)

ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": lambda x: elementwise("floor", x),
    "ceil": lambda x: elementwise("ceil", x),
    "round_prefer_floor": lambda x: elementwise("ceil", x - 0.5),
    "round_prefer_ceil": lambda x: elementwise("floor", x + 0.5),
}

_LARGEST_SIZE = 2**40
_F32_ROUNDING = 2.0**-24
_MANY_CHANNELS = 8


@dataclass(frozen=True)
class Method:
    """How to resize. The names are those of ONNX, whose choices include every framework's."""

    mode: str = "nearest"
    transform: str = "asymmetric"
    rounding: str = "floor"
    shrinking_rounds_up: bool = False
    """Round up, whatever `rounding` is, along an axis whose scale is below 1."""
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    fill: float = 0
    """The value where a crop reaches outside the source."""

    def __post_init__(self) -> None:
        expect(self.mode in RADII, f"the mode {self.mode!r} is unknown")
        expect(self.transform in TRANSFORMS, f"the transformation {self.transform!r} is unknown")
        expect(self.rounding in ROUNDINGS, f"the rounding mode {self.rounding!r} is unknown")

    @property
    def repeats_pixels(self) -> bool:
        """Whether growing by a whole factor gives each pixel that many times."""
        if self.transform in _HALF_PIXEL:
            return self.mode == "nearest" and self.rounding.startswith("round")
        from_corner = self.transform in ("asymmetric", "tf_half_pixel_for_nn")
        return self.mode == "nearest" and from_corner and self.rounding == "floor"


@dataclass(frozen=True)
class Target:
    """What becomes of one axis."""

    size: Dim
    scale: tuple[Operand, Operand] | None = None
    """A numerator and a denominator, where they are not the new size and the old one."""
    crop: tuple[Tensor, Tensor] | None = None
    """The first and last position for `tf_crop_and_resize`, as fractions of the axis."""


def _intended_fraction(scale: float) -> Fraction:
    """A scale is an f32 that stands for a fraction such as 1/3 or 13/7, which it rounds from."""
    for limit in (2**bits for bits in range(25)):
        fraction = Fraction(scale).limit_denominator(limit)
        if np.float32(fraction) == scale:
            return fraction
    return Fraction(scale)


def _snapped(value: Tensor) -> Tensor:
    """The nearest multiple of a half, if only the rounding of an f32 scale can have missed it."""
    nearest = elementwise("round", value * 2) / 2
    is_near = elementwise("abs", value - nearest) <= elementwise("abs", value) * _F32_ROUNDING
    return select(is_near, nearest, value)


def scaled(length: Dim, scale: float | Tensor) -> Target:
    """The target of size `floor(length * scale)`, for the scale that was meant."""
    if not isinstance(scale, Tensor):
        expect(0 < scale < _LARGEST_SIZE, f"a scale must be positive and finite, not {scale}")
        numerator, denominator = _intended_fraction(scale).as_integer_ratio()
        if max(numerator, denominator) < 2**32:
            return Target(length * numerator // denominator, (numerator, denominator))
    elif isinstance(scale.producer, SizesOp):  # Old exporters divide the new size by the old.
        ratio = scale.producer.elements.item()
        require(dims.less(0, ratio.numerator), "a scale must be positive and finite")
        size = length * ratio.numerator // ratio.denominator
        return Target(size, (ratio.numerator, ratio.denominator))
    factor = cast(as_tensor(scale, F64), F64)
    exact = _snapped(factor * length)
    is_valid = (factor > 0) & (exact < _LARGEST_SIZE)
    (size,) = read_sizes(cast(select(is_valid, exact, -1), dtypes.I64))
    require(dims.less_equal(0, size), "a scale must be positive and finite")
    return Target(named(dims.maximum(size, 0)), (factor, 1))


def _real(value: Operand) -> Tensor:
    return cast(as_tensor(value, F64), F64)


def _scale(length: Dim, target: Target) -> tuple[Tensor, Tensor]:
    new, old = target.scale or (target.size, length)
    return _real(new), _real(old)


def _positions(length: Dim, target: Target, transform: str) -> Tensor:
    """Where along the source's axis each element of the result lies."""
    size, (new, old) = target.size, _scale(length, target)
    x, steps = cast(iota(size), F64), dims.maximum(size - 1, 1)

    def unscaled(position: Tensor) -> Tensor:
        is_from_data = target.scale is not None and isinstance(target.scale[0], Tensor)
        return _snapped(position * old / new) if is_from_data else position * old / new

    if transform == "asymmetric":
        return unscaled(x)
    if transform == "align_corners":
        return x * (length - 1) / steps
    if transform == "tf_crop_and_resize":
        start, end = map(_real, target.crop or (0, 1))
        spread = x * (end - start) * (length - 1) / steps + start * (length - 1)
        return select(_real(size) > 1, spread, (start + end) * (length - 1) / 2)
    if transform == "half_pixel_symmetric":
        return unscaled(x + 0.5 - _real(size) / 2) + _real(length - 1) / 2
    centre = unscaled(x + 0.5)
    if transform == "pytorch_half_pixel":
        return select(_real(size) > 1, centre - 0.5, 0)
    return centre - 0.5 if transform == "half_pixel" else centre


def _nearest(source: Tensor, axis: int, target: Target, method: Method) -> Tensor:
    length = source.shape[axis]
    positions = _positions(length, target, method.transform)
    whole = ROUNDINGS[method.rounding](positions)
    if method.shrinking_rounds_up:
        new, old = _scale(length, target)
        whole = select(new < old, ROUNDINGS["ceil"](positions), whole)
    return gather(source, clamped_index(whole, length), axis, wrap=False)


def _blend(source: Tensor, axis: int, target: Target, method: Method) -> Tensor:
    length = source.shape[axis]
    positions = unsqueeze(_positions(length, target, method.transform), [0])
    radius: Dim = RADII[method.mode]
    width = _real(1)
    if method.antialias:
        new, old = _scale(length, target)
        # The filter would be wider still only for an empty result.
        width = select(new < old, minimum(old / new, 2 * length + 1), 1)
        (radius,) = read_sizes(cast(elementwise("ceil", width * radius), dtypes.I64))
        radius = named(dims.maximum(radius, 0))
    steps = unsqueeze(cast(iota(2 * radius) - (radius - 1), F64), [1])
    neighbours = elementwise("floor", positions) + steps
    weights = filter_weight(method.mode, (neighbours - positions) / width, method.cubic_coefficient)
    if method.exclude_outside:
        weights = select((neighbours >= 0) & (neighbours < length), weights, 0)
    if method.exclude_outside or method.antialias:
        total = reduce("add", weights, [0])
        weights /= select(equal(total, 0), 1, total)
    terms = gather(source, clamped_index(neighbours, length), axis, wrap=False)
    weights = reshape(cast(weights, source.dtype), weights.shape + (1,) * (source.rank - axis - 1))
    return reduce("add", terms * weights, [axis], keep_axes=False)


def _is_unchanged(length: Dim, target: Target) -> Tensor:
    new, old = _scale(length, target)
    same = constant(dims.equal(length, target.size), dtypes.BOOL) & equal(new, old)
    start, end = map(_real, target.crop or (0, 1))
    return same & equal(start, 0) & equal(end, 1)


def _resize_axis(source: Tensor, axis: int, target: Target, method: Method) -> Tensor:
    if method.mode == "nearest":
        return _nearest(source, axis, target, method)
    is_from_data = any(map(dims.is_data_symbol, dims.symbols_in(target.size)))
    if not is_from_data and all(known_value(x) is not None for x in target.crop or ()):
        return _blend(source, axis, target, method)
    # Blending an axis that keeps its size, such as the batch, would spread NaN along it.
    return if_else(
        _is_unchanged(source.shape[axis], target),
        lambda: [reshape(source, replaced(source.shape, axis, target.size))],
        lambda: [_blend(source, axis, target, method)],
    )[0]


def _whole_factor(length: Dim, target: Target) -> int | None:
    """The constant by which an axis is known to grow, if there is one."""
    crop = [known_value(x) for x in target.crop or ()]
    if crop and (crop[0] is None or crop[1] is None or (crop[0], crop[1]) != (0, 1)):
        return None
    new, old = target.scale or (target.size, length)
    if not isinstance(new, int | dims.Expr) or not isinstance(old, int | dims.Expr):
        return None
    factor = 1 if new == old else 0 if old == 0 else new // old
    is_whole = isinstance(factor, int) and factor > 0 and factor * old == new
    return factor if isinstance(factor, int) and is_whole else None


def _repeat_pixels(source: Tensor, factors: Mapping[int, int]) -> Tensor:
    if not factors:
        return source
    spaced = unsqueeze(source, [axis + i for i, axis in enumerate(sorted(factors), start=1)])
    groups = [(n, factors[i]) if i in factors else (n,) for i, n in enumerate(source.shape)]
    copies = broadcast(spaced, [size for group in groups for size in group])
    return reshape(copies, [dims.product(group) for group in groups])


def _rounded(values: Tensor, dtype: DType) -> Tensor:
    """Integers round to nearest, and saturate where a cubic overshoots."""
    if dtypes.is_integer(dtype) and values.dtype != dtype:
        below_limit = math.nextafter(dtypes.highest(dtype) + 1, 0)
        values = clamp(elementwise("round", values), dtypes.lowest(dtype), below_limit)
    return cast(values, dtype)


def _resize_axes(source: Tensor, targets: Mapping[int, Target], method: Method) -> Tensor:
    factors = {
        axis: factor
        for axis, target in targets.items()
        if method.repeats_pixels and (factor := _whole_factor(source.shape[axis], target))
    }
    result = source if method.mode == "nearest" else cast(source, blending_type(source.dtype))
    # Later axes come first, so that the last pass, often the largest, moves whole rows.
    for axis in sorted(targets.keys() - factors.keys(), reverse=True):
        result = _resize_axis(result, axis, targets[axis], method)
    result = _rounded(_repeat_pixels(result, factors), source.dtype)
    for axis, target in targets.items() if method.transform == "tf_crop_and_resize" else ():
        positions = _positions(source.shape[axis], target, method.transform)
        positions = reshape(positions, replaced((1,) * source.rank, axis, target.size))
        is_inside = (positions >= 0) & (positions <= source.shape[axis] - 1)
        result = select(is_inside, result, _rounded(_real(method.fill), source.dtype))
    return result


def resize(source: Tensor, targets: Mapping[int, Target], method: Method) -> Tensor:
    """Resize the axes, counted from the front, that have a target."""
    if source.dtype == dtypes.BOOL and method.mode != "nearest":
        raise NotSupported(f"bool elements cannot be resized in {method.mode} mode")
    require_sizes([target.size for target in targets.values()])
    targets = {i: t for i, t in targets.items() if _whole_factor(source.shape[i], t) != 1}
    if not targets:
        return source
    channels = source.shape[1] if source.rank > 2 and min(targets) >= 2 else 0
    if dims.less(channels, _MANY_CHANNELS) != 0:
        return _resize_axes(source, targets, method)
    # A feature map lies between convolutions, whose own transposes cancel these.
    moved = {axis - 1: target for axis, target in targets.items()}
    return move_axis(_resize_axes(move_axis(source, 1, -1), moved, method), -1, 1)
