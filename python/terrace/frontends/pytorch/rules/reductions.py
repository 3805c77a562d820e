"""Reductions along axes."""

from collections.abc import Sequence

from terrace.frontends.pytorch.registry import Node, rule
from terrace.frontends.pytorch.types import kind_for
from terrace_dialects import dims, dtypes, ops
from terrace_dialects.tensor import Tensor

Axes = Sequence[int] | int | None


def _axes(x: Tensor, dim: Axes) -> Sequence[int]:
    """No axes means all of them, and a scalar accepts axis 0."""
    listed = [dim] if isinstance(dim, int) else dim
    return listed if listed and x.rank else range(x.rank)


def _register(kind: str, *names: str) -> None:
    @rule(*names)
    def reduce(node: Node, x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
        axes, x = _axes(x, dim), node.operand(x)
        if kind in ("min", "max"):
            ops.require(dims.less(0, ops.count_along(x, axes)), f"an axis of size 0 has no {kind}")
        return ops.reduce(kind_for(kind, x.dtype), x, axes, keepdim)


def _register_position(kind: str) -> None:
    @rule(f"arg{kind}")
    def position(node: Node, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        if dim is None or x.rank == 0:
            flat = ops.arg_reduce(kind, ops.reshape(x, [x.size]), 0, keep_axis=False)
            return ops.reshape(flat, (1,) * x.rank * keepdim)
        return ops.arg_reduce(kind, x, dim, keepdim)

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
    return ops.mean(node.operand(x), _axes(x, dim), keepdim)


@rule("var.correction")
def variance(node: Node, x: Tensor, dim: Axes, correction: float | None, keepdim: bool) -> Tensor:
    axes, x = _axes(x, dim), node.operand(x)
    deviation = x - ops.mean(x, axes)
    freedom = node.operand(ops.count_along(x, axes)) - (1 if correction is None else correction)
    return ops.reduce("add", deviation * deviation, axes, keepdim) / ops.relu(freedom)


@rule("var_mean.correction")
def variance_and_mean(
    node: Node, x: Tensor, dim: Axes, correction: float | None, keepdim: bool
) -> list[Tensor]:
    return [variance(node, x, dim, correction, keepdim), mean(node, x, dim, keepdim)]


def _register_scan(name: str, kind: str) -> None:
    @rule(name)
    def scan(node: Node, x: Tensor, dim: int) -> Tensor:
        return ops.scan(kind, node.operand(x), dim) if x.rank else x


_register_scan("cumsum", "add")
_register_scan("cumprod", "mul")
