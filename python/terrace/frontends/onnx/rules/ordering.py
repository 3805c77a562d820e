"""Ops that sort, select or accumulate along an axis."""

from terrace.frontends.onnx.registry import Node, integers, rule, sizes
from terrace_dialects import ops
from terrace_dialects.composites import formulas, selection
from terrace_dialects.definition import expect
from terrace_dialects.tensor import Tensor


def _register_cumulative(name: str, kind: str, since: int) -> None:
    @rule(name, since=since)
    def accumulate(
        node: Node, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
    ) -> Tensor:
        expect(axis.size == 1, f"the axis must be one number, not {axis.type}")
        along = x.axis(integers(axis, "the axis")[0])

        def in_order(y: Tensor) -> Tensor:
            size = y.shape[along]
            return ops.narrow(y, along, size - 1, size, -1) if reverse else y

        items = in_order(x)
        if exclusive:
            shift = [int(other == along) for other in range(x.rank)]
            items = ops.pad(items, shift, [-n for n in shift], ops.identity_of(kind, x.dtype))
        return in_order(ops.scan(kind, items, along))


_register_cumulative("CumSum", "add", since=11)
_register_cumulative("CumProd", "mul", since=26)


@rule("LogCumSumExp", since=29)
def log_cum_sum_exp(node: Node, x: Tensor, *, axis: int = 0) -> Tensor:
    """The function body branches on emptiness, which would hide a symbolic shape."""
    return formulas.running_log_sum_exp(x, axis)


rule("TopK")(lambda node, x, *, k, axis=-1: selection.top_k(x, k, axis))


@rule("TopK", since=10)
def top_k(
    node: Node, x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """Without `sorted` any order will do, the sorted one included."""
    expect(k.size == 1, f"k must be one number, not {k.type}")
    return selection.top_k(x, sizes(k, "k")[0], axis, bool(largest))


@rule("Unique", since=11)
def unique(node: Node, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> selection.Unique:
    """As in NumPy, all NaNs are one value, but slices that hold a NaN differ from each other."""
    if axis is None:
        x, axis = ops.reshape(x, [x.size]), 0
    return selection.unique(x, axis, ascending=bool(sorted), equal_nan=x.rank == 1)
