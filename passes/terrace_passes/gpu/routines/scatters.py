"""Updating rows in order, with no atomics: one thread makes all the changes to an element."""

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

    def _apply(self, update: Index, target: Index, column: Index) -> None:
        place, own = [target * self._width + column], [update * self._width + column]
        if self.op.kind == "replace":
            self._result.store(place, self._updates.stored(own))
        else:
            old, new = self._result.read(*place), self._updates.read(*own)
            self._result.write(place, SCALAR_RULES[self.op.kind](old, new))

    def _apply_all(self, column: Index) -> None:
        def apply_one(update: Index, _: State) -> State:
            given = self._targets.read(update).to_index()
            self._apply(update, checked_index(given, self._result.shape[0], self.op.wrap), column)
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
            self._apply(self._targets.read(place, 1).to_index(), target.to_index(), column)
            return [index.value(place + 1)]

        def apply_all() -> None:
            start = [index.value(first)]
            if replaces:
                apply_one(start)
            else:
                control.while_loop(start, lambda x: has_it(index.of(x[0])).value, apply_one)

        when(has_it(first + (1 if replaces else -1)).eq(0).value, apply_all)

    def emit(self, block: Block) -> None:
        number = block.number * block.threads + block.thread

        def update() -> None:
            place, column = narrow.unravel(number, self._extents)
            if self._is_sorted:
                self._apply_run(place, column)
            else:
                self._apply_all(column)

        when(less(number, index.product(self._extents)), update)
