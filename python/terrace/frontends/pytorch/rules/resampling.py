"""Interpolation, one spatial axis at a time, and sampling at a grid.

Positions are worked out in the type that PyTorch uses, since their rounding shows in the result.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from terrace.frontends.pytorch.registry import Node, rule
from terrace.frontends.pytorch.sizes import exact_ratio
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import sampling
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

_SMALL_IMAGE = 128
"""Up to this sum of the new height and width, PyTorch has another kernel for nearest pixels."""
_RADII = {**sampling.RADII, "lanczos": 3}


@dataclass(frozen=True)
class _Axis:
    position: int
    old: Dim
    new: Dim
    factor: float | None

    def step(self, dtype: DType, align_corners: bool = False) -> Tensor:
        """How far apart it is sampled."""
        if align_corners:
            span = ops.as_tensor((self.old - 1) * dims.less(1, self.new), dtype)
            return span / dims.maximum(self.new - 1, 1)
        if self.factor:
            return ops.as_tensor(1 / self.factor, dtype)
        return ops.as_tensor(self.old, dtype) / self.new

    def own(self, dtype: DType) -> Tensor:
        return ops.cast(ops.iota(self.new), dtype)

    def keeps_size(self) -> Tensor:
        return ops.as_tensor(dims.equal(self.old, self.new), dtypes.BOOL)


Resize = Callable[[Tensor, Sequence[_Axis], bool], Tensor]
"""Its last argument is `align_corners`."""
Filter = Callable[[_Axis, DType, bool], tuple[Tensor, Tensor]]
"""Gives neighbours and weights, with a row for each tap and a column for each new element."""


def _scaled(size: Dim, factor: float) -> Dim:
    if isinstance(size, int):
        return int(size * factor)
    numerator, denominator = exact_ratio(factor)
    return size * numerator // denominator


def _axes(
    x: Tensor, sizes: Sequence[Dim] | None, factors: Sequence[float | None]
) -> Iterator[_Axis]:
    for i, (old, factor) in enumerate(zip(x.shape[2:], factors, strict=True)):
        if not isinstance(factor, int | float | None):
            raise NotSupported("a scale factor must be fixed, not symbolic")
        new = sizes[i] if sizes else _scaled(old, factor or 0)
        ops.require(dims.less(0, dims.minimum(old, new)), "cannot resize {} to {}", old, new)
        yield _Axis(i + 2, old, new, factor if factor and factor > 0 else None)


def _register(resize: Resize, *names: str) -> None:
    """Export keeps the `vec` overload, and `torch.compile` turns it into the other."""

    @rule(*names, *(f"{name}.vec" for name in names))
    def interpolate(
        node: Node,
        x: Tensor,
        output_size: Sequence[Dim] | None,
        align_corners: bool = False,
        scale_factors: Sequence[float] | None = None,
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Tensor:
        factors = scale_factors or [scales_d, scales_h, scales_w or scales][5 - x.rank :]
        return resize(x, list(_axes(x, output_size, factors)), align_corners)


def _nearest(offset: float, x: Tensor, axes: Sequence[_Axis], align_corners: bool) -> Tensor:
    """A small image's axis that keeps or doubles its size does so evenly, whatever the factor."""
    has_shortcuts = len(axes) == 2 and not offset
    is_small = dims.less_equal(sum(axis.new for axis in axes), _SMALL_IMAGE) * has_shortcuts
    for axis in axes:
        # Exact arithmetic would pick other elements than PyTorch, which works in f32.
        positions = ops.cast((axis.own(dtypes.F32) + offset) * axis.step(dtypes.F32), dtypes.I64)
        for times in (1, 2) if axis.factor and is_small != 0 else ():
            if axis.factor != times and (fits := dims.equal(axis.new, axis.old * times)) != 0:
                is_even = ops.as_tensor(is_small * fits, dtypes.BOOL)
                positions = ops.select(is_even, ops.iota(axis.new) / times, positions)
        x = ops.gather(x, ops.minimum(positions, axis.old - 1), axis.position, wrap=False)
    return x


def _positions(axis: _Axis, dtype: DType, align_corners: bool) -> Tensor:
    own, step = axis.own(dtype), axis.step(dtype, align_corners)
    if align_corners:
        return own * step
    # PyTorch's kernels use a fused multiply-add here, so the product must not be rounded.
    return ops.cast(ops.cast(own + 0.5, dtypes.F64) * ops.cast(step, dtypes.F64) - 0.5, dtype)


def _taps(count: Dim, dtype: DType) -> Tensor:
    return ops.unsqueeze(ops.cast(ops.iota(count), dtype), [1])


def _plain(mode: str, axis: _Axis, dtype: DType, align_corners: bool) -> tuple[Tensor, Tensor]:
    positions, radius = _positions(axis, dtype, align_corners), _RADII[mode]
    positions = composites.relu(positions) if mode == "linear" else positions
    neighbours = ops.elementwise("floor", positions) + (_taps(2 * radius, dtype) - (radius - 1))
    return neighbours, sampling.filter_weight(mode, neighbours - positions)


def _sinc(x: Tensor) -> Tensor:
    return ops.select(ops.equal(x, 0), 1, ops.elementwise("sin", x * math.pi) / (x * math.pi))


def _antialiased(
    mode: str, axis: _Axis, dtype: DType, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """The filter widens as an axis shrinks, and covers only pixels that exist."""
    old, new, radius = axis.old, axis.new, _RADII[mode]
    if align_corners:
        widest = old // dims.maximum(new - 1, 1) + 1
    else:
        widest = math.ceil(1 / axis.factor) if axis.factor else old // new + 1
    step = ops.select(axis.keeps_size(), 1, axis.step(dtype, align_corners))
    centres, width = (axis.own(dtype) + 0.5) * step, ops.maximum(step, 1)
    first, end = (
        composites.clamp(ops.elementwise("floor", centres + width * reach + 0.5), 0, old)
        for reach in (-radius, radius)
    )
    taps = first + _taps(2 * radius * widest + 1, dtype)
    distances = (taps - centres + 0.5) / width
    if mode == "lanczos":
        weights = _sinc(distances) * _sinc(distances / radius)
    else:
        weights = sampling.filter_weight(mode, distances, -0.5)
    weights = ops.select(taps < end, weights, 0)
    # Spare taps repeat the last pixel, since a NaN beyond it would spread.
    return ops.minimum(taps, end - 1), weights / ops.reduce("add", weights, [0])


def _blend(x: Tensor, axis: int, neighbours: Tensor, weights: Tensor) -> Tensor:
    terms = ops.gather(x, sampling.clamped_index(neighbours, x.shape[axis]), axis, wrap=False)
    weights = ops.reshape(weights, weights.shape + (1,) * (x.rank - axis - 1))
    return ops.reduce("add", ops.cast(terms, weights.dtype) * weights, [axis], keep_axes=False)


def _blend_bytes(x: Tensor, axis: _Axis, neighbours: Tensor, weights: Tensor) -> Tensor:
    """In fixed point, with as many fractional bits as leave the largest weight 15 in all.

    Taps that fall on the same pixel, at an edge, are rounded as one.
    """
    pixels = composites.clamp(neighbours, 0, axis.old - 1)
    is_same = ops.equal(ops.unsqueeze(pixels, [1]), pixels)
    tap = ops.positions_along(is_same.shape, 1)
    is_first = ops.equal(
        ops.reduce("min", ops.select(is_same, tap, pixels.shape[0]), [1], keep_axes=False),
        ops.positions_along(pixels.shape, 0),
    )
    merged = ops.reduce("add", ops.select(is_same, weights, 0), [1], keep_axes=False)
    weights = ops.select(is_first, merged, 0)
    largest = ops.reduce("max", weights, [0, 1], keep_axes=False)
    fits = largest * ops.constant([2.0**bits for bits in range(1, 23)], dtypes.F64) + 0.5 < 2**15
    bits = ops.reduce("add", ops.cast(fits, dtypes.I32), [0], keep_axes=False)
    one = ops.elementwise("shl", 1, bits)
    levels = weights * ops.cast(one, dtypes.F64) + composites.sign(weights) / 2
    total = _blend(x, axis.position, pixels, ops.cast(levels, dtypes.I32)) + one / 2
    return ops.cast(composites.clamp(ops.elementwise("shr", total, bits), 0, 255), dtypes.U8)


def _filtered(weigh: Filter, x: Tensor, axes: Sequence[_Axis], align_corners: bool) -> Tensor:
    if dtypes.is_float(x.dtype):
        x = ops.widen(x)
        for axis in axes:
            x = _blend(x, axis.position, *weigh(axis, x.dtype, align_corners))
        return x
    if x.dtype != dtypes.U8 or len(axes) != 2:
        raise NotSupported(f"only nearest interpolation is supported for {x.type}")
    for axis in reversed(axes):  # The rows are rounded to bytes before the columns are blended.
        if axis.old != axis.new:
            neighbours, weights = weigh(axis, dtypes.F64, align_corners)
            # An axis that keeps its size is copied, whatever the factor.
            neighbours = ops.select(axis.keeps_size(), axis.own(dtypes.F64), neighbours)
            x = _blend_bytes(x, axis, neighbours, weights)
    return x


def _linear(x: Tensor, axes: Sequence[_Axis], align_corners: bool) -> Tensor:
    """Two taps need no sum, so that this fuses with what follows."""
    if not dtypes.is_float(x.dtype):
        return _filtered(partial(_plain, "linear"), x, axes, align_corners)
    x = ops.widen(x)
    for axis in axes:
        positions, last = _positions(axis, x.dtype, align_corners), axis.old - 1
        if not align_corners:  # An axis that keeps its size is copied, whatever the factor.
            positions = ops.select(axis.keeps_size(), axis.own(x.dtype), composites.relu(positions))
        first = ops.minimum(ops.cast(positions, dtypes.I64), last)
        low, high = (
            ops.gather(x, i, axis.position, False) for i in (first, ops.minimum(first + 1, last))
        )
        shape = ops.replaced((1,) * x.rank, axis.position, axis.new)
        weight = ops.reshape(positions - ops.cast(first, x.dtype), shape)
        x = low * (1 - weight) + high * weight
    return x


for _name, _offset in (("upsample_nearest", 0), ("_upsample_nearest_exact", 0.5)):
    _register(partial(_nearest, _offset), *(f"{_name}{rank}d" for rank in (1, 2, 3)))
_register(_linear, "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
_register(partial(_filtered, partial(_plain, "cubic")), "upsample_bicubic2d")
for _name, _mode in (("bilinear", "linear"), ("bicubic", "cubic"), ("lanczos", "lanczos")):
    _register(partial(_filtered, partial(_antialiased, _mode)), f"_upsample_{_name}2d_aa")


@rule("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    node: Node,
    x: Tensor,
    grid: Tensor,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
) -> Tensor:
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    return sampling.grid_sample(x, grid, mode, padding, align_corners, mode != "cubic")


@rule("affine_grid_generator")
def affine_grid(node: Node, theta: Tensor, size: Sequence[Dim], align_corners: bool) -> Tensor:
    theta = ops.conform(theta, (size[0], *theta.shape[1:]), "theta")
    return sampling.affine_grid(theta, tuple(size[2:]), align_corners)
