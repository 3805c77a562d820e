"""Nearest and linear interpolation, one spatial axis at a time."""

from collections.abc import Iterator, Sequence

from terrace.frontends.pytorch.registry import Node, rule
from terrace.frontends.pytorch.sizes import exact_ratio
from terrace_dialects import dims, dtypes, ops
from terrace_dialects.dims import Dim
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import NotSupported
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


@rule("upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec")
def linear(
    node: Node, x: Tensor, output_size: Sizes, align_corners: bool, scale_factors: Factors
) -> Tensor:
    if not dtypes.is_float(x.dtype):
        raise NotSupported(f"linear interpolation of {x.dtype} is not supported")
    x = node.operand(x)
    for axis, old, new, step in _axes(x, output_size, scale_factors, x.dtype):
        own = node.operand(ops.iota(new))
        if align_corners:
            positions = own * (node.operand(old - 1) / dims.maximum(new - 1, 1))
        else:
            # PyTorch copies an axis that keeps its size, whatever the factor.
            is_same = ops.as_tensor(dims.equal(old, new), dtypes.BOOL)
            positions = ops.select(is_same, own, ops.relu((own + 0.5) * step - 0.5))
        first = ops.minimum(ops.cast(positions, dtypes.I64), old - 1)
        low, high = (
            ops.gather(x, i, axis, False) for i in (first, ops.minimum(first + 1, old - 1))
        )
        weight = ops.reshape(
            positions - node.operand(first), ops.replaced((1,) * x.rank, axis, new)
        )
        x = low * (1 - weight) + high * weight
    return x
