"""Sorting, and what is found by it: the largest few, ranks and distinct values."""

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import dtypes, ops
from terrace_dialects.dims import Dim
from terrace_dialects.ops import selection
from terrace_dialects.tensor import Tensor


@rule("topk")
def top_k(node: Node, x: Tensor, k: Dim, dim: int, largest: bool, sorted: bool) -> list[Tensor]:
    """The result is always sorted, and ties go to the earlier one. PyTorch leaves both open."""
    if x.rank == 0:
        return [x, ops.constant(0, dtypes.I64)]
    return list(selection.top_k(x, k, dim, largest))


@rule("sort", "sort.stable")
def sort(
    node: Node, x: Tensor, dim: int, descending: bool, stable: bool | None = None
) -> list[Tensor]:
    """It is always stable."""
    return top_k(node, x, x.shape[dim] if x.rank else 1, dim, descending, True)


def _register_unique(consecutive: bool, *names: str) -> None:
    find = selection.unique_consecutive if consecutive else selection.unique

    @rule(*names)
    def unique(
        node: Node,
        x: Tensor,
        return_inverse: bool,
        return_counts: bool = False,
        dim: int | None = None,
        sorted: bool = True,
    ) -> list[Tensor]:
        """Along an axis, PyTorch gives every result, whether it is asked for or not."""
        if dim is not None:
            found = find(x, dim)
            return [found.values, found.inverse, found.counts]
        found, nothing = find(ops.reshape(x, [x.size]), 0), ops.iota(0)
        inverse = ops.reshape(found.inverse, x.shape) if return_inverse else nothing
        return [found.values, inverse, found.counts if return_counts else nothing]


_register_unique(False, "_unique", "_unique2", "unique_dim")
_register_unique(True, "unique_consecutive")
