"""Maps that gather a few rows into the bytes of one word, such as an image's planes into pixels."""

from dataclasses import replace

from terrace_passes.analysis.extents import extents_of
from terrace_passes.builders import index, shaped
from terrace_passes.builders.index import Loop, Point, placed
from terrace_passes.builders.nest import Nest
from terrace_passes.cpu.schedule import Schedule, schedule_map
from terrace_passes.cpu.steps.maps import Map
from terrace_passes.cpu.steps.task import Task


def fills_words(nest: Nest) -> bool:
    if (
        nest.is_reduction
        or nest.rank < 2
        or (size := shaped.element_bytes(nest.destination.type)) > 2
    ):
        return False
    rows = [read.position for read in nest.known_reads if read.position]
    runs_along = any(index.factor_of(Loop(nest.rank - 2), row[-1]) == 1 for row in rows)
    return nest.static_extents()[-1] * size == 4 and runs_along


class Words(Map):
    """Each lane has a whole word, so that the rows are read in order."""

    def schedule(self) -> Schedule:
        *outer, last = extents_of(self.step)
        outer_schedule = schedule_map(outer, last.size, len(outer) - 1, self.target.lanes(4))
        return replace(outer_schedule, tile=[*outer_schedule.tile, 0], order=range(len(outer) + 1))

    def accepts(self, schedule: Schedule, usual: Schedule) -> bool:
        return super().accepts(schedule, usual) and not any(
            schedule.tile[self.step.first.rank - 1 :]
        )

    def emit(self, task: Task) -> None:
        last, count = task.rank - 1, task.extents[-1]
        assert isinstance(count, int)

        def word(point: Point) -> None:
            points = [placed(point, [last], [part]) for part in range(count)]
            parts = task.lanes.results(self.step, points, [None] * count)
            task.lanes.store_words(parts, self.step.last.destination, point)

        task.around(task.extents, [last], word)
