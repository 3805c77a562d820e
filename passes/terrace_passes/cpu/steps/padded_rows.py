"""Reading the rows of neighbouring windows from an image whose padding is not stored."""

from collections.abc import Callable
from dataclasses import dataclass

from torch_mlir import ir

from terrace_dialects.dtypes import F32
from terrace_passes.analysis.contraction import Access, Contraction
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point, placed
from terrace_passes.builders.nest import Read
from terrace_passes.cpu.steps.task import Task

Guard = tuple[Index, Index]


def _all_hold(guards: list[Guard], point: Point) -> ir.Value | None:
    return values.all_of(*(index.compare("ult", index.at(i, point), n) for i, n in guards))


@dataclass(frozen=True)
class PaddedRows:
    """A row is loaded once for all the windows of a block, and only its ends are guarded."""

    contraction: Contraction
    access: Access
    task: Task
    windows: int

    @staticmethod
    def of(contraction: Contraction, task: Task, windows: int) -> "PaddedRows | None":
        access = contraction.left.access
        if not access or not access.guards or contraction.total_type != F32:
            return None
        pads_channels = task.rank - 1 in index.loops_in(*(i for i, _ in access.guards))
        return None if pads_channels else PaddedRows(contraction, access, task, windows)

    def _guards(self, of_columns: bool) -> list[Guard]:
        moving = {self.task.rank - 2, len(self.task.extents) - 1}
        return [x for x in self.access.guards if bool(moving & index.loops_in(x[0])) == of_columns]

    def along(self, row: Point, take_in: Callable[[], State], held: State) -> State:
        """A row of padding adds the same to every window: zero, or NaN for an infinite weight."""
        lanes, op = self.task.lanes, self.contraction.op

        def add_product(column: Index, total: State) -> State:
            weight = lanes.evaluate(self.contraction.right, [*row, column])
            return [lanes.accumulate(op, [self._zero(), weight, *total])]

        def pass_over() -> State:
            start = values.splat(values.constant(0, op.total.type), values.width_of(held[0]))
            (share,) = control.affine_for(self.task.extents[-1], [start], add_product)
            return [values.apply("arith.addf", [total, share]) for total in held]

        exists = _all_hold(self._guards(of_columns=False), [*row, 0])
        return take_in() if exists is None else control.if_else(exists, take_in, pass_over)

    def _zero(self) -> ir.Value:
        return values.constant(0, self.access.read.source.type.element_type)

    def _may_fail(self, guard: Guard, point: Point, window: int) -> bool:
        """For that window of any block along the line."""
        (position, limit), along = guard, self.task.rank - 2
        ends = window, self.task.extents[along] - self.windows + window
        reached = (index.at(position, placed(point, [along], [end])) for end in ends)
        is_linear = all(isinstance(atom, index.Loop) for atom in index.atoms(position))
        if not is_linear or not isinstance(limit, int):
            return True
        return not all(isinstance(i, int) and 0 <= i < limit for i in reached)

    def _load(self, read: Read, point: Point, window: int) -> ir.Value:
        lanes = self.task.lanes
        guards = [x for x in self._guards(of_columns=True) if self._may_fail(x, point, window)]
        if (exists := _all_hold(guards, point)) is None:
            return lanes.load(read.source, read.position)
        return control.if_else(
            exists, lambda: [lanes.load(read.source, read.position)], lambda: [self._zero()]
        )[0]

    def multiply(self, columns: list[list[Point]], held: State) -> State:
        """Each of `columns` has a point for each window. Windows go in turn, to spare registers."""
        lanes, op, totals = self.task.lanes, self.contraction.op, list(held)
        weights = [lanes.evaluate(self.contraction.right, points[0]) for points in columns]
        loaded: dict[Read, ir.Value] = {}
        for window, points in enumerate(zip(*columns, strict=True)):
            for point, weight in zip(points, weights, strict=True):
                if (read := self.access.at(point).read) not in loaded:
                    loaded[read] = self._load(read, point, window)
                totals[window] = lanes.accumulate(op, [loaded[read], weight, totals[window]])
        return totals
