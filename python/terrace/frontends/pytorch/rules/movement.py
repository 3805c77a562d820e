"""Views, and the ops that join, pad and flip."""

from collections.abc import Sequence

from terrace.frontends.pytorch.registry import Node, fixed, rule
from terrace_dialects import dims, ops
from terrace_dialects.dims import Dim
from terrace_dialects.tensor import Tensor

rule("view", "_unsafe_view")(lambda node, x, size: ops.reshape(x, size))
rule("permute")(lambda node, x, dims: ops.transpose(x, dims))
rule("unsqueeze")(lambda node, x, dim: ops.unsqueeze(x, [dim]))
rule("repeat")(lambda node, x, repeats: ops.repeat(ops.with_rank(x, len(repeats)), repeats))
rule("split_with_sizes")(lambda node, x, split_sizes, dim: ops.split(x, dim, split_sizes))


@rule("squeeze.dim", "squeeze.dims")
def squeeze(node: Node, x: Tensor, dim: int | Sequence[int]) -> Tensor:
    """Tracing kept any symbolic axis, and has guarded that it is not 1."""
    axes = [dim] if isinstance(dim, int) else dim
    return ops.squeeze(x, [axis for axis in axes if x.rank and x.shape[axis] == 1])


@rule("expand")
def expand(node: Node, x: Tensor, size: Sequence[Dim]) -> Tensor:
    x = ops.with_rank(x, len(size))
    return ops.broadcast(
        x, [old if new == -1 else new for old, new in zip(x.shape, size, strict=True)]
    )


@rule("slice.Tensor")
def strided_slice(
    node: Node, x: Tensor, dim: int, start: Dim | None, end: Dim | None, step: Dim
) -> Tensor:
    return ops.strided_slice(x, dim, start, end, *fixed([step], "a slice's step"))


@rule("select.int")
def select(node: Node, x: Tensor, dim: int, index: Dim) -> Tensor:
    axis = x.axis(dim)
    size = x.shape[axis]
    in_range = dims.minimum(dims.less_equal(-size, index), dims.less(index, size))
    ops.require(in_range, "index {} is out of range for an axis of size {}", index, size)
    return ops.squeeze(
        ops.narrow(x, axis, dims.select(dims.less(index, 0), index + size, index), 1), [axis]
    )


@rule("flip")
def flip(node: Node, x: Tensor, dims: Sequence[int]) -> Tensor:
    for axis in dims if x.rank else ():
        x = ops.strided_slice(x, axis, None, None, -1)
    return x


@rule("cat")
def cat(node: Node, tensors: Sequence[Tensor], dim: int) -> Tensor:
    """An empty vector may stand beside tensors of any rank."""
    parts = [ops.cast(tensor, node.dtype) for tensor in tensors if tensor.shape != (0,)]
    return ops.concat(parts, dim) if parts else tensors[0]


def _pad(x: Tensor, amounts: Sequence[Dim], fill: Tensor | float, mode: str) -> Tensor:
    """The amounts come in pairs, from the last axis to the first."""
    untouched = [0] * (x.rank - len(amounts) // 2)
    return ops.pad(x, [*untouched, *amounts[-2::-2]], [*untouched, *amounts[::-2]], fill, mode)


def _register_border(name: str, mode: str) -> None:
    rule(*(f"{name}_pad{rank}d" for rank in (1, 2, 3)))(
        lambda node, x, padding: _pad(x, padding, 0, mode)
    )


_register_border("reflection", "reflect")
_register_border("replication", "edge")
rule("constant_pad_nd")(
    lambda node, x, pad, value: _pad(x, pad, ops.cast(node.operand(value), x.dtype), "constant")
)
