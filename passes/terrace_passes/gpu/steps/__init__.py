"""The kinds of step. Each has a schedule, which an attribute records, and an emitter."""

from typing import Protocol

from torch_mlir import ir

from terrace_passes.analysis.step import Step, scheduled_steps
from terrace_passes.builders.index import Index
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.steps.block_schedule import BLOCKS
from terrace_passes.gpu.steps.contractions import TiledContraction
from terrace_passes.gpu.steps.points import POINTS, Points
from terrace_passes.gpu.steps.rows import ROWS, Rows


class Emitter(Protocol):
    """Of a kernel that is on buffers. Making one builds the few ops that give its sizes."""

    threads: int

    def blocks(self) -> Index: ...

    def emit(self, block: Block) -> None: ...


def kernel_steps(block: ir.Block) -> list[Step]:
    return scheduled_steps(block, lambda op: any(x.is_on(op) for x in (BLOCKS, ROWS, POINTS)))


def emitter_for(steps: list[Step]) -> Emitter:
    op = steps[-1].first.op
    if schedules := BLOCKS.get(op):
        return TiledContraction(steps[0], schedules[0])
    if rows := ROWS.get(op):
        return Rows(steps, rows)
    points = POINTS.get(op)
    assert points
    return Points(steps[0], points)
