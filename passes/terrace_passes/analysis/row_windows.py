"""Following a few rows of a tensor back through the ops that compute each row by itself."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from terrace_dialects import ops
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor


class Place(NamedTuple):
    """Where the rows lie. A reshape may have merged them with their neighbours into one axis."""

    axis: int
    outer: Dim = 1
    """How many times they repeat along that axis."""


Reader = ops.SliceOp | ops.GatherOp
Places = dict[str, Place]
"""By the name of an operand. An op needs all of any other operand."""


def _quotient(whole: Dim, part: Dim) -> Dim | None:
    quotient = dims.floordiv(whole, part) if part != 0 else 0
    return quotient if quotient != 0 and quotient * part == whole else None


@dataclass(frozen=True)
class Window:
    """`count` neighbouring rows, out of `rows`."""

    start: Dim
    count: Dim
    rows: Dim

    def inner(self, shape: Shape, place: Place) -> Dim:
        """The elements of the axis that each row has."""
        return dims.floordiv(shape[place.axis], place.outer * self.rows)

    def narrowed(self, shape: Shape, place: Place) -> Shape:
        return ops.replaced(shape, place.axis, place.outer * self.count * self.inner(shape, place))

    def _place_in(self, shape: Shape, repeats: Dim) -> Place | None:
        for axis, size in enumerate(shape):
            outer = _quotient(repeats, dims.product(shape[:axis]))
            if outer is not None and _quotient(size, outer * self.rows) is not None:
                return Place(axis, outer)
        return None

    def _in_operands(self, op: ops.TensorOp, place: Place) -> Places | None:
        """None if the op needs more than the same rows of them."""

        def unrepeated(own: Place, *names: str) -> Places:
            operands = {name: getattr(op, name) for name in names}
            return {name: own for name, x in operands.items() if x.rank and x.shape[own.axis] != 1}

        match op:
            case ops.ElementwiseOp() | ops.CastOp():
                names = (name for name, x in op.fields().items() if isinstance(x, Tensor))
                return unrepeated(place, *names)
            case ops.ReduceOp():
                return {"source": place}  # An axis that it has reduced has no rows to choose from.
            case ops.TransposeOp():
                return {"source": Place(op.permutation[place.axis], place.outer)}
            case ops.ReshapeOp():
                repeats = dims.product(op.shape[: place.axis]) * place.outer
                own = self._place_in(op.source.shape, repeats)
                return own and {"source": own}
            case ops.MatmulOp(packed=False) if place.axis < op.left.rank - 1:
                is_batch = place.axis < op.left.rank - 2
                return unrepeated(place, "left", "right") if is_batch else {"left": place}
            case ops.AttentionOp() if op.order[place.axis] == op.query.rank - 2:
                if op.query.shape[-2] == self.rows:
                    return unrepeated(Place(op.query.rank - 2), "query", "visible", "bias")
        return None

    def sources(self, reader: Reader, axis: int) -> list[tuple[ops.TensorOp, Place, Places]]:
        """The ops of whose results only `reader`'s rows are needed. Operands go first."""
        found, asked = [], defaultdict[Tensor, list[Place]](list)
        pending = [(reader.source, Place(axis))]
        for result, place in pending:
            (places := asked[result]).append(place)
            has_more_uses = any(islice(result.value.uses, len(places), None))
            op = result.producer
            if has_more_uses or set(places) != {place} or not isinstance(op, ops.TensorOp):
                continue
            is_near = op.operation.block == reader.operation.block
            if is_near and (needs := self._in_operands(op, place)) is not None:
                found.append((op, place, needs))
                pending += [(getattr(op, name), own) for name, own in needs.items()]
        return found[::-1]
