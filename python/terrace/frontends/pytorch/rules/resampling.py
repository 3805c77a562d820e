"""Interpolation, one spatial axis at a time, and sampling at a grid.

Positions are worked out in the type that PyTorch uses, since their rounding shows in the result.
"""

import math
from collections.abc import Iterator, Sequence

from terrace.frontends.pytorch.registry import Node, rule
from terrace.frontends.pytorch.sizes import exact_ratio
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import sampling
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

Sizes = Sequence[Dim] | None
Factors = Sequence[float] | None


def _scaled(size: Dim, factor: float) -> Dim:
    if not isinstance(factor, int | float):
        raise NotSupported("a scale factor must be fixed, not symbolic")
    if isinstance(size, int):
        return int(size * factor)
    numerator, denominator = exact_ratio(factor)
    return size * numerator // denominator


def _axes(
    x: Tensor, sizes: Sizes, factors: Factors, dtype: DType
) -> Iterator[tuple[int, Dim, Dim, Tensor]]:
    """Each spatial axis, its size before and after, and how far apart it is sampled."""
    for i, old in enumerate(x.shape[2:]):
        if factors:
            new, step = _scaled(old, factors[i]), ops.as_tensor(1 / factors[i], dtype)
        else:
            assert sizes
            new, step = sizes[i], ops.as_tensor(old, dtype) / sizes[i]
        ops.require(dims.less(0, dims.minimum(old, new)), "cannot resize {} to {}", old, new)
        yield i + 2, old, new, step


def _register_nearest(name: str, offset: float) -> None:
    @rule(*(f"{name}{rank}d.vec" for rank in (1, 2, 3)))
    def nearest(node: Node, x: Tensor, output_size: Sizes, scale_factors: Factors) -> Tensor:
        for axis, old, new, step in _axes(x, output_size, scale_factors, dtypes.F32):
            # Exact arithmetic would pick other elements than PyTorch, which works in f32.
            positions = ops.cast((ops.cast(ops.iota(new), dtypes.F32) + offset) * step, dtypes.I64)
            x = ops.gather(x, ops.minimum(positions, old - 1), axis, wrap=False)
        return x


_register_nearest("upsample_nearest", 0)
_register_nearest("_upsample_nearest_exact", 0.5)


def _pixels(node: Node, x: Tensor) -> Tensor:
    if not dtypes.is_float(x.dtype):
        raise NotSupported(f"only nearest interpolation is supported for {x.dtype}")
    return node.operand(x)


def _corner_step(node: Node, old: Dim, new: Dim) -> Tensor:
    return node.operand((old - 1) * dims.less(1, new)) / dims.maximum(new - 1, 1)


def _centres(own: Tensor, step: Tensor) -> Tensor:
    """PyTorch's kernels use a fused multiply-add here, so the product must not be rounded."""
    return ops.cast(ops.cast(own + 0.5, dtypes.F64) * ops.cast(step, dtypes.F64) - 0.5, own.dtype)


@rule("upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec")
def linear(
    node: Node, x: Tensor, output_size: Sizes, align_corners: bool, scale_factors: Factors
) -> Tensor:
    x = _pixels(node, x)
    for axis, old, new, step in _axes(x, output_size, scale_factors, x.dtype):
        own = node.operand(ops.iota(new))
        if align_corners:
            positions = own * _corner_step(node, old, new)
        else:
            # PyTorch copies an axis that keeps its size, whatever the factor.
            is_same = ops.as_tensor(dims.equal(old, new), dtypes.BOOL)
            positions = ops.select(is_same, own, composites.relu(_centres(own, step)))
        first = ops.minimum(ops.cast(positions, dtypes.I64), old - 1)
        low, high = (
            ops.gather(x, i, axis, False) for i in (first, ops.minimum(first + 1, old - 1))
        )
        weight = ops.reshape(
            positions - node.operand(first), ops.replaced((1,) * x.rank, axis, new)
        )
        x = low * (1 - weight) + high * weight
    return x


def _blend(x: Tensor, axis: int, neighbours: Tensor, weights: Tensor) -> Tensor:
    """Both have a row for each tap, and a column for each element of the new axis."""
    terms = ops.gather(x, sampling.clamped_index(neighbours, x.shape[axis]), axis, wrap=False)
    weights = ops.reshape(weights, weights.shape + (1,) * (x.rank - axis - 1))
    return ops.reduce("add", terms * weights, [axis], keep_axes=False)


def _taps(node: Node, count: Dim) -> Tensor:
    return ops.unsqueeze(node.operand(ops.iota(count)), [1])


@rule("upsample_bicubic2d.vec")
def cubic(
    node: Node, x: Tensor, output_size: Sizes, align_corners: bool, scale_factors: Factors
) -> Tensor:
    x = _pixels(node, x)
    for axis, old, new, step in _axes(x, output_size, scale_factors, x.dtype):
        own = node.operand(ops.iota(new))
        positions = own * _corner_step(node, old, new) if align_corners else _centres(own, step)
        neighbours = ops.elementwise("floor", positions) + (_taps(node, 4) - 1)
        x = _blend(x, axis, neighbours, sampling.filter_weight("cubic", neighbours - positions))
    return x


def _register_antialiased(name: str, mode: str) -> None:
    @rule(name)
    def antialiased(
        node: Node, x: Tensor, output_size: Sizes, align_corners: bool, scale_factors: Factors
    ) -> Tensor:
        """The filter widens as an axis shrinks, and covers only pixels that exist."""
        x, radius = _pixels(node, x), sampling.RADII[mode]
        for axis, old, new, step in _axes(x, output_size, scale_factors, x.dtype):
            if align_corners:
                step, widest = _corner_step(node, old, new), old // dims.maximum(new - 1, 1) + 1
            else:
                widest = math.ceil(1 / scale_factors[axis - 2]) if scale_factors else old // new + 1
            # PyTorch copies an axis that keeps its size, whatever the factor.
            step += (1 - step) * dims.equal(old, new)
            centres, width = (node.operand(ops.iota(new)) + 0.5) * step, ops.maximum(step, 1)
            first, end = (
                composites.clamp(ops.elementwise("floor", centres + width * reach + 0.5), 0, old)
                for reach in (-radius, radius)
            )
            taps = first + _taps(node, 2 * radius * widest + 1)
            weights = sampling.filter_weight(mode, (taps - centres + 0.5) / width, -0.5)
            weights = ops.select(taps < end, weights, 0)
            # Spare taps repeat the last pixel, since a NaN beyond it would spread.
            x = _blend(
                x, axis, ops.minimum(taps, end - 1), weights / ops.reduce("add", weights, [0])
            )
        return x


_register_antialiased("_upsample_bilinear2d_aa.vec", "linear")
_register_antialiased("_upsample_bicubic2d_aa.vec", "cubic")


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
