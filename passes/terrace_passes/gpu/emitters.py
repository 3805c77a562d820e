"""The emitter of a kernel: that of its routine, or that which its steps' schedule is for."""

from typing import Any, Protocol

from torch_mlir import ir

from terrace_dialects.attributes import Attribute
from terrace_passes.analysis.host import routine_in
from terrace_passes.analysis.step import Step, scheduled_steps
from terrace_passes.builders.index import Index
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.routines import EMITTERS
from terrace_passes.gpu.steps.attention import Attention
from terrace_passes.gpu.steps.attention_schedule import ATTENTION
from terrace_passes.gpu.steps.block_schedule import BLOCKS
from terrace_passes.gpu.steps.contractions import TiledContraction
from terrace_passes.gpu.steps.points import POINTS, Points
from terrace_passes.gpu.steps.rows import ROWS, Rows
from terrace_passes.gpu.thread import FOLLOWS, leading_steps

FORMS: list[Attribute[Any]] = [BLOCKS, ATTENTION]
"""The schedules that come as a list, with one for each family of GPUs."""


class Emitter(Protocol):
    """Of a kernel that is on buffers. Making one builds the few ops that give its sizes."""

    threads: int

    def blocks(self) -> Index: ...

    def emit(self, block: Block) -> None: ...


def kernel_steps(block: ir.Block) -> list[Step]:
    return scheduled_steps(
        block, lambda op: any(x.is_on(op) for x in (*FORMS, ROWS, POINTS, FOLLOWS))
    )


def work_in(block: ir.Block) -> list[ir.OpView]:
    """The ops that an emitter takes the place of."""
    routine = routine_in(block)
    return [routine] if routine else [op for step in kernel_steps(block) for op in step.ops]


def emitter_for(block: ir.Block) -> Emitter:
    if routine := routine_in(block):
        return EMITTERS[type(routine)](routine)
    steps = leading_steps(kernel_steps(block))
    op = steps[-1].first.op
    if schedules := BLOCKS.get(op):
        return TiledContraction(steps[0], schedules[0])
    if forms := ATTENTION.get(op):
        return Attention(steps, forms[0])
    if rows := ROWS.get(op):
        return Rows(steps, rows)
    points = POINTS.get(op)
    assert points
    return Points(steps[0], points)
