import math

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.analysis.chain import Chain
from terrace_passes.analysis.step import Step, forget_typical_extents, steps_in
from terrace_passes.cpu.schedule import Schedule
from terrace_passes.framework import module_pass
from terrace_passes.gpu import blocks
from terrace_passes.gpu.blocks import Layout

TF32 = "terrace.tf32"
"""On a module whose f32 products may round their factors to ten bits, for tensor cores."""


def _choose(steps: list[Step], allows_tf32: bool) -> tuple[list[int], list[Layout]]:
    if len(steps) > 1:
        tile = blocks.tile_of_rows(steps)
        sizes = tile and Chain(steps).typical_sizes(tile)
        assert tile and sizes
        points = (math.prod(own[: step.first.rank]) for step, own in zip(steps, sizes, strict=True))
        return tile, list(map(blocks.teams_for, steps, points))
    layout: Layout
    if blocks.is_product(steps[0]):
        tile, layout = blocks.schedule_product(steps[0], allows_tf32)
    else:
        tile, layout = blocks.schedule_teams(steps[0])
    return tile, [layout]


@module_pass
def choose_block_tiles(module: ir.Module) -> None:
    """Decide the tile of each GPU block, and record how its threads share that tile."""
    allows_tf32 = bindings.get_attribute(module.operation, TF32, False)
    for kernel in focus.each(host.kernels(module)):
        if steps := steps_in(kernel.entry_block):
            tile, layouts = _choose(steps, allows_tf32)
            for step, layout in zip(steps, layouts, strict=True):
                own = tile if step is steps[-1] else []
                Schedule(own, range(len(own))).attach(step.first.op)
                blocks.attach(layout, step.first.op)
            forget_typical_extents(steps)
