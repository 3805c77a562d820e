"""Which steps the threads of a row can compute together, and where each finds its points."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir

from terrace_passes.analysis.step import Step
from terrace_passes.builders import index
from terrace_passes.builders.index import Index, Point
from terrace_passes.builders.nest import bare_loop
from terrace_passes.gpu.steps.vectors import runs_along_the_sum


@dataclass(frozen=True)
class Frame:
    """How a step's loops lie against the rows."""

    loop_count: int
    across: dict[int, int]
    """For each loop that tells rows apart, its axis of the reductions' results."""
    along: list[int]
    """The loops that run along a row. There are none if the step has one value for each."""

    def point(self, row: Point, terms: Sequence[Index] = ()) -> Point:
        own = {loop: row[axis] for loop, axis in self.across.items()}
        own |= dict(zip(self.along, terms, strict=False))
        return [own.get(loop, 0) for loop in range(self.loop_count)]


def row_shape(steps: Sequence[Step]) -> list[int]:
    return next(step for step in steps if step.reduction).first.destination.type.shape


def has_row_values(step: Step, rows: list[int]) -> bool:
    return step.last.destination.type.shape == rows


def frames_of(steps: Sequence[Step]) -> list[Frame]:
    """A map that reads a row's totals shows by that which loops are its rows."""
    rows = row_shape(steps)
    # On tensors a step is read by its result, and on buffers by its destination.
    totals = {
        x
        for step in steps[:-1]
        if has_row_values(step, rows)
        for x in (*step.last.op.results, step.last.destination)
    }
    frames = []
    for step in steps:
        nest, across = step.first, {axis: axis for axis, size in enumerate(rows) if size != 1}
        if has_row_values(step, rows):
            frames.append(Frame(nest.loop_count, across, list(range(nest.rank, nest.loop_count))))
            continue
        if read := next((read for read in nest.reads if read.source in totals), None):
            loops = map(bare_loop, read.position)
            across = {loop: axis for axis, loop in enumerate(loops) if loop is not None}
        along = [i for i, size in enumerate(nest.static_extents()) if size != 1 and i not in across]
        frames.append(Frame(nest.loop_count, across, along))
    return frames


def share_rows(steps: Sequence[Step]) -> bool:
    """Whether each reads of the others only its own row's totals, or its own point of the row."""
    reductions = [step for step in steps if step.reduction]
    if not reductions or not all(map(runs_along_the_sum, reductions)):
        return False
    rows, frames = row_shape(steps), frames_of(steps)
    row: Point = [0 if size == 1 else index.loop(axis) for axis, size in enumerate(rows)]
    terms = [index.loop(len(rows) + i) for i in range(max(x.first.loop_count for x in steps))]
    computed: dict[ir.Value, Point] = {}
    for step, frame in zip(steps, frames, strict=True):
        extents, point = step.first.static_extents(), frame.point(row, terms)
        own = {axis: extents[loop] for loop, axis in frame.across.items() if loop < len(extents)}
        if [own.get(axis, 1) for axis in range(len(rows))] != rows:
            return False
        # Lanes must run along the memory that a map writes.
        is_in_order = bool(frame.along) and frame.along[-1] > max(frame.across, default=-1)
        if not has_row_values(step, rows) and (step.reduction or not is_in_order):
            return False
        for nest in step.nests:
            reads = (read for read in nest.reads if read.source in computed)
            if any([index.at(i, point) for i in x.position] != computed[x.source] for x in reads):
                return False
            if any(load.operands[0] in computed for load in nest.loads):
                return False
        computed[step.last.op.result] = point[: step.first.rank]
    return True
