"""Reductions along axes."""

from collections.abc import Callable, Sequence

from terrace.frontends.onnx.registry import Node, integers, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor

Formula = Callable[[Tensor, Sequence[int]], Tensor]


def _sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return ops.reduce("add", x, axes)


def _in_floats(formula: Formula) -> Formula:
    def compute(x: Tensor, axes: Sequence[int]) -> Tensor:
        wide = ops.widen(x) if dtypes.is_float(x.dtype) else ops.cast(x, dtypes.F64)
        return ops.cast(formula(wide, axes), x.dtype)

    return compute


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The mean of integers rounds toward zero. They are summed as integers, to stay exact."""
    if dtypes.is_float(x.dtype):
        return composites.mean(x, axes)
    wide = x if x.dtype.itemsize == 8 else ops.cast(x, dtypes.I64)
    return ops.cast(_sum(wide, axes) / dims.maximum(composites.count_along(x, axes), 1), x.dtype)


_FORMULAS: dict[str, Formula] = {
    "ReduceSum": _sum,
    "ReduceProd": lambda x, axes: ops.reduce("mul", x, axes),
    "ReduceMin": lambda x, axes: ops.reduce("min", x, axes),
    "ReduceMax": lambda x, axes: ops.reduce("max", x, axes),
    "ReduceMean": _mean,
    "ReduceL1": lambda x, axes: _sum(ops.elementwise("abs", x), axes),
    "ReduceL2": _in_floats(lambda x, axes: composites.sqrt(_sum(x * x, axes))),
    "ReduceSumSquare": composites.rounds_once(lambda x, axes: _sum(x * x, axes)),
    "ReduceLogSum": _in_floats(lambda x, axes: ops.elementwise("log", _sum(x, axes))),
    "ReduceLogSumExp": _in_floats(composites.log_sum_exp),
}


def _register(name: str, formula: Formula) -> None:
    def reduce(x: Tensor, axes: Sequence[int], keepdims: int) -> Tensor:
        return formula(x, axes) if keepdims else ops.squeeze(formula(x, axes), axes)

    @rule(name)
    def with_attribute(
        node: Node, x: Tensor, *, axes: Sequence[int] = (), keepdims: int = 1
    ) -> Tensor:
        return reduce(x, axes or range(x.rank), keepdims)

    @rule(name, since=13 if name == "ReduceSum" else 18)
    def with_input(
        node: Node,
        x: Tensor,
        axes: Tensor | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        listed = [] if axes is None else integers(axes, "axes")
        return reduce(x, listed if listed or noop_with_empty_axes else range(x.rank), keepdims)


for _name, _formula in _FORMULAS.items():
    _register(_name, _formula)


def _register_position(name: str, kind: str) -> None:
    @rule(name)
    def position(
        node: Node, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        return composites.arg_reduce(kind, x, axis, bool(keepdims), last=bool(select_last_index))


_register_position("ArgMin", "min")
_register_position("ArgMax", "max")
