"""Reductions along axes."""

import math
from collections.abc import Callable, Sequence

from terrace.frontends.pytorch.registry import Node, rule
from terrace.frontends.pytorch.types import kind_for
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites.formulas import running_log_sum_exp
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor

Axes = Sequence[int] | int | None


def _axes(x: Tensor, dim: Axes) -> Sequence[int]:
    """No axes means all of them, and a scalar accepts axis 0."""
    listed = [dim] if isinstance(dim, int) else dim
    return listed if listed and x.rank else range(x.rank)


def _register(kind: str, *names: str) -> None:
    @rule(*names)
    def reduce(node: Node, x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
        axes, x = _axes(x, dim), node.rounded(x)
        if kind in ("min", "max"):
            ops.require(
                dims.less(0, composites.count_along(x, axes)), f"an axis of size 0 has no {kind}"
            )
        return ops.reduce(kind_for(kind, x.dtype), x, axes, keepdim)


def _register_position(kind: str) -> None:
    @rule(f"arg{kind}")
    def position(node: Node, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        if dim is None or x.rank == 0:
            flat = composites.arg_reduce(kind, ops.reshape(x, [x.size]), 0, keep_axis=False)
            return ops.reshape(flat, (1,) * x.rank * keepdim)
        return composites.arg_reduce(kind, x, dim, keepdim)

    @rule(f"{kind}.dim")
    def with_position(node: Node, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
        return [ops.reduce(kind, x, _axes(x, dim), keepdim), position(node, x, dim, keepdim)]


_register("add", "sum", "sum.dim_IntList")
_register("mul", "prod", "prod.dim_int")
for _kind in ("min", "max"):
    _register(_kind, _kind, f"a{_kind}")
    _register_position(_kind)


@rule("any", "any.dim", "any.dims")
def any_true(node: Node, x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    return ops.reduce("max", ops.cast(x, dtypes.BOOL), [] if dim == [] else _axes(x, dim), keepdim)


@rule("mean", "mean.dim")
def mean(node: Node, x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    return composites.mean(node.operand(x), _axes(x, dim), keepdim)


def _moments(x: Tensor, dim: Axes, correction: float | None, keepdim: bool) -> list[Tensor]:
    """The variance and the mean. As in PyTorch, their type has room for any element's square."""
    axes, x = _axes(x, dim), ops.cast(x, dtypes.F32 if x.dtype == dtypes.F16 else dtypes.F64)
    centre = composites.mean(x, axes)
    deviation = x - centre
    count = ops.as_tensor(composites.count_along(x, axes), x.dtype)
    freedom = composites.relu(count - (1 if correction is None else correction))
    variance = ops.reduce("add", deviation * deviation, axes, keepdim) / freedom
    return [variance, ops.reshape(centre, variance.shape)]


def _register_spread(name: str, finish: Callable[[Tensor], Tensor]) -> None:
    @rule(f"{name}_mean.correction")
    def with_mean(
        node: Node, x: Tensor, dim: Axes, correction: float | None, keepdim: bool
    ) -> list[Tensor]:
        variance, centre = _moments(x, dim, correction, keepdim)
        return [finish(variance), centre]

    @rule(f"{name}.correction")
    def alone(node: Node, x: Tensor, dim: Axes, correction: float | None, keepdim: bool) -> Tensor:
        return finish(_moments(x, dim, correction, keepdim)[0])


_register_spread("var", lambda variance: variance)
_register_spread("std", composites.sqrt)


def _register_scan(name: str, kind: str) -> None:
    @rule(name)
    def scan(node: Node, x: Tensor, dim: int) -> Tensor:
        return ops.scan(kind, node.rounded(x), dim) if x.rank else x


_register_scan("cumsum", "add")
_register_scan("cumprod", "mul")


def _register_running_extreme(kind: str) -> None:
    @rule(f"cum{kind}")
    def running_extreme(node: Node, x: Tensor, dim: int) -> list[Tensor]:
        """Of equal values, and of NaNs, the position is that of the latest."""
        if x.rank == 0:
            return [x, ops.constant(0, dtypes.I64)]
        best, own = ops.scan(kind, x, dim), ops.positions_along(x.shape, x.axis(dim))
        return [
            best,
            ops.scan("max", ops.select(ops.equal(x, best) | composites.is_nan(x), own, 0), dim),
        ]


_register_running_extreme("min")
_register_running_extreme("max")


@rule("logcumsumexp")
def log_cumulative_sum_exp(node: Node, x: Tensor, dim: int) -> Tensor:
    return running_log_sum_exp(node.operand(x), dim) if x.rank else x


@rule("_cdist_forward")
def distances(node: Node, x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Tensor:
    """`compute_mode` only permits a faster formula that is less exact."""
    gaps = ops.unsqueeze(node.operand(x1), [-2]) - ops.unsqueeze(node.operand(x2), [-3])
    gaps = ops.elementwise("abs", gaps)
    if p == math.inf:
        return composites.relu(ops.reduce("max", gaps, [-1], keep_axes=False))
    if p in (0, 1):
        return ops.reduce("add", gaps if p else composites.sign(gaps), [-1], keep_axes=False)
    total = ops.reduce("add", composites.power(gaps, node.operand(p)), [-1], keep_axes=False)
    return composites.sqrt(total) if p == 2 else composites.power(total, node.operand(1 / p))


@rule("_pdist_forward")
def pairwise_distances(node: Node, x: Tensor, p: float) -> Tensor:
    count = x.shape[0]
    is_pair = ops.unsqueeze(ops.iota(count), [1]) < ops.iota(count)
    pairs = ops.reshape(ops.nonzero(ops.reshape(is_pair, [-1])), [count * (count - 1) // 2])
    return ops.gather(ops.reshape(distances(node, x, x, p, None), [-1]), pairs, 0)
