"""Updating rows in order, with no atomics: one thread makes all the changes to an element."""

from collections.abc import Callable

from torch_mlir import ir

from terrace_dialects import dtypes
from terrace_dialects.ops import routines
from terrace_passes.builders import control, index
from terrace_passes.builders.control import State, when
from terrace_passes.builders.index import Index
from terrace_passes.builders.scalar import Scalar
from terrace_passes.gpu import narrow
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.routines.routine import Array, Routine, less
from terrace_passes.legalize.arithmetic import SCALAR_RULES
from terrace_passes.legalize.movement import checked_index


class UpdateRows(Routine):
    def __init__(self, op: routines.UpdateRowsOp) -> None:
        super().__init__(op)
        self._targets = Array(op.targets, dtypes.from_mlir(op.targets.type.element_type))
        self._updates, self._result = (Array(x, op.element) for x in (op.updates, op.destination))
        self._count, *inner = self._updates.shape
        self._width, self._is_sorted = index.product(inner), op.targets.type.rank > 1
        self._extents = [self._count if self._is_sorted else 1, self._width]

    def blocks(self) -> Index:
        return index.ceildiv(index.product(self._extents), self.threads)

    def _updated(self, element: ir.Value, update: Index, column: Index) -> ir.Value:
        (new,), dtype = self._updates.stored([update * self._width + column]), self.op.element
        if self.op.kind == "replace":
            return new
        return SCALAR_RULES[self.op.kind](*(Scalar.load(x, dtype) for x in (element, new))).store(
            dtype
        )

    def _change(self, target: Index, column: Index, change: Callable[[ir.Value], ir.Value]) -> None:
        place = [target * self._width + column]
        self._result.store(place, [change(*self._result.stored(place))])

    def _apply_all(self, column: Index) -> None:
        def apply_one(update: Index, _: State) -> State:
            given = self._targets.read(update).to_index()
            target = checked_index(given, self._result.shape[0], self.op.wrap)
            self._change(target, column, lambda old: self._updated(old, update, column))
            return []

        control.repeat(self._count, [], apply_one)

    def _apply_run(self, first: Index, column: Index) -> None:
        """If a row's updates start here. Of those that replace, only the last one matters."""
        target, replaces = self._targets.read(first, 0), self.op.kind == "replace"

        def has_it(place: Index) -> Scalar:
            exists = index.compare("ult", place, self._count)
            other = self._targets.read(index.select(exists, place, first), 0)
            return Scalar(exists, dtypes.BOOL) & other.eq(target)

        def apply_one(state: State) -> State:
            place = index.of(state[0])
            update = self._targets.read(place, 1).to_index()
            return [index.value(place + 1), self._updated(state[1], update, column)]

        def apply_all(element: ir.Value) -> ir.Value:
            start = [index.value(first), element]
            if replaces:
                return apply_one(start)[1]
            return control.while_loop(start, lambda x: has_it(index.of(x[0])).value, apply_one)[1]

        is_at_the_end = has_it(first + (1 if replaces else -1)).eq(0)
        when(is_at_the_end.value, lambda: self._change(target.to_index(), column, apply_all))

    def emit(self, block: Block) -> None:
        number = block.number * block.threads + block.thread

        def update() -> None:
            place, column = narrow.unravel(number, self._extents)
            if self._is_sorted:
                self._apply_run(place, column)
            else:
                self._apply_all(column)

        when(less(number, index.product(self._extents)), update)
