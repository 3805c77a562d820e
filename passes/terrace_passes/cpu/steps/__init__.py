"""The kinds of step. Each owns its cost, its schedule, what a tuner may change, and its emitter."""

from terrace_dialects import ops
from terrace_passes.analysis.contraction import panel_of
from terrace_passes.analysis.step import Step
from terrace_passes.cpu.steps.blocks import BlockProduct
from terrace_passes.cpu.steps.contractions import PanelProduct
from terrace_passes.cpu.steps.depthwise import Depthwise, is_depthwise
from terrace_passes.cpu.steps.maps import Map
from terrace_passes.cpu.steps.reductions import Reduction
from terrace_passes.cpu.steps.tile_products import TileProduct, tile_instruction
from terrace_passes.cpu.steps.transforms import Transform
from terrace_passes.cpu.steps.words import Words, fills_words
from terrace_passes.cpu.target import CpuTarget


def kind_of(step: Step, target: CpuTarget) -> Map:
    if isinstance(step.first.accumulator, ops.TransformOp):
        return Transform(step, target)
    if isinstance(step.first.accumulator, ops.ContractBlocksOp):
        return BlockProduct(step, target)
    if panel_of(step.first):
        return (TileProduct if tile_instruction(step.first, target) else PanelProduct)(step, target)
    if is_depthwise(step.first):
        return Depthwise(step, target)
    if fills_words(step.first):
        return Words(step, target)
    return (Reduction if step.reduction else Map)(step, target)
