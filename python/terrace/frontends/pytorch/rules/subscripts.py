"""Advanced indexing and assignment: subscripts that are integer tensors, masks or `None`."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir

from terrace.frontends.pytorch.registry import Node, rule
from terrace.frontends.pytorch.types import converted, kind_for
from terrace_dialects import dtypes, ops
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor

Subscripts = Sequence[Tensor | None]


@rule("nonzero")
def nonzero(node: Node, x: Tensor) -> Tensor:
    """A mask that is used twice is searched once, so that both results have the same symbol."""
    for use in x.value.uses:
        user = use.owner.operation
        if user.name == "terrace.nonzero" and user.block == ir.InsertionPoint.current.block:
            return Tensor(user.result)
    return ops.nonzero(ops.cast(x, dtypes.BOOL))


def _is_mask(subscript: Tensor) -> bool:
    """Tensors of uint8 are masks too."""
    return subscript.dtype.kind != "i"


def _true_positions(node: Node, mask: Tensor) -> Tensor:
    """Positions within the flattened mask."""
    found = nonzero(node, mask)
    columns = [ops.squeeze(ops.narrow(found, 1, axis, 1), [1]) for axis in range(mask.rank)]
    return ops.broadcast(ops.flat_positions(columns, mask.shape), found.shape[:1])


def _fitted(mask: Tensor, x: Tensor, axis: int) -> Tensor:
    return ops.conform(mask, x.shape[axis : axis + mask.rank], "the mask")


@dataclass(frozen=True)
class _Selection:
    source: Tensor
    """The indexed tensor, with the axes under each mask merged into one."""
    indices: dict[int, Tensor]
    """One for each axis of `source` that is indexed."""

    @staticmethod
    def of(node: Node, x: Tensor, subscripts: Subscripts) -> "_Selection":
        indices = {}
        for axis, subscript in enumerate(subscripts):
            if subscript is not None and _is_mask(subscript):
                size = _fitted(subscript, x, axis).size
                x = ops.reshape(x, (*x.shape[:axis], size, *x.shape[axis + subscript.rank :]))
                indices[axis] = _true_positions(node, subscript)
            elif subscript is not None:
                indices[axis] = subscript
        return _Selection(x, indices)

    @property
    def order(self) -> list[int]:
        """The source's axes, the indexed ones first."""
        return sorted(range(self.source.rank), key=lambda axis: axis not in self.indices)

    @property
    def index_shape(self) -> Shape:
        return ops.broadcast_shape(*(index.shape for index in self.indices.values()))

    def coordinates(self) -> list[Tensor]:
        return [ops.wrap_indices(i, self.source.shape[axis]) for axis, i in self.indices.items()]

    def placement(self) -> list[int]:
        """The new axes come first, unless the indexed ones were neighbours: then they stay put."""
        axes, new = list(self.indices), len(self.index_shape)
        place = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        order = list(range(new + self.source.rank - len(axes)))
        return order[new : new + place] + order[:new] + order[new + place :]


def _inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


@rule("index.Tensor")
def index(node: Node, x: Tensor, indices: Subscripts) -> Tensor:
    chosen = _Selection.of(node, x, indices)
    if not chosen.indices:
        return x
    if len(chosen.indices) == 1:
        ((axis, positions),) = chosen.indices.items()
        return ops.gather(chosen.source, positions, axis)
    taken = ops.take_at(ops.transpose(chosen.source, chosen.order), chosen.coordinates())
    return ops.transpose(taken, chosen.placement())


def _fill(x: Tensor, mask: Tensor, axis: int, values: Tensor, kind: str) -> Tensor:
    """The values are the same for every position of the mask, so nothing need be counted."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    values = ops.stretch(ops.reshape(values, (*before, *(1,) * mask.rank, *after)), x.shape)
    mask = ops.cast(_fitted(mask, x, axis), dtypes.BOOL)
    mask = ops.reshape(mask, (*mask.shape, *(1,) * len(after)))
    return ops.select(mask, values if kind == "replace" else ops.elementwise(kind, x, values), x)


@rule("index_put")
def index_put(
    node: Node, x: Tensor, indices: Subscripts, values: Tensor, accumulate: bool
) -> Tensor:
    """Where an index repeats, the last value stays. PyTorch leaves that open."""
    kind = kind_for("add", x.dtype) if accumulate else "replace"
    x = ops.widen(x) if accumulate else x
    values = converted(values, x.dtype)
    (axis, first), *others = [(axis, i) for axis, i in enumerate(indices) if i is not None]
    if _is_mask(first) and not others:
        values = ops.with_rank(values, x.rank - first.rank + 1)
        if values.shape[axis] == 1:
            return _fill(x, first, axis, values, kind)
    chosen = _Selection.of(node, x, indices)
    rows, placement = ops.transpose(chosen.source, chosen.order), chosen.placement()
    shape = (*chosen.index_shape, *rows.shape[len(chosen.indices) :])
    values = ops.broadcast(values, [shape[axis] for axis in placement])
    rows = ops.put_at(rows, chosen.coordinates(), ops.transpose(values, _inverse(placement)), kind)
    return ops.reshape(ops.transpose(rows, _inverse(chosen.order)), x.shape)


def _broadcast_together(*tensors: Tensor) -> list[Tensor]:
    shape = ops.broadcast_shape(*(tensor.shape for tensor in tensors))
    return [ops.broadcast(tensor, shape) for tensor in tensors]


@rule("masked_select")
def masked_select(node: Node, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = _broadcast_together(x, mask)
    return index(node, x, [mask])


@rule("masked_scatter")
def masked_scatter(node: Node, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = _broadcast_together(x, mask)
    positions = _true_positions(node, mask)
    sizes = positions.size, source.size
    ops.require(dims.less_equal(*sizes), "the mask selects {} elements, but there are {}", *sizes)
    values = ops.narrow(ops.reshape(source, [source.size]), 0, 0, positions.size)
    return ops.reshape(ops.scatter(ops.reshape(x, [x.size]), positions, values), x.shape)


@rule("nonzero_static")
def nonzero_static(node: Node, x: Tensor, size: Dim, fill_value: int) -> Tensor:
    return ops.narrow(ops.pad(nonzero(node, x), [0, 0], [size, 0], fill_value), 0, 0, size)


@rule("put")
def put(node: Node, x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    flat, values = ops.reshape(x, [x.size]), ops.reshape(source, index.shape)
    return ops.reshape(index_put(node, flat, [index], values, accumulate), x.shape)
