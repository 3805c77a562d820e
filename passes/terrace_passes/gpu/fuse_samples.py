import math

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.bindings import DYNAMIC
from terrace_passes.analysis import host
from terrace_passes.analysis.contraction import Contraction
from terrace_passes.analysis.step import Step, steps_in
from terrace_passes.builders import index
from terrace_passes.builders.nest import Nest
from terrace_passes.framework import module_pass
from terrace_passes.fuse.grouping import Group
from terrace_passes.fuse.inlining import fuse
from terrace_passes.gpu.steps.block_schedule import is_tiled

_MOST_NEIGHBOURS = 8
_MOST_COLUMNS = 256
"""Each tile of columns samples again. With more, storing the samples costs less."""


def _is_sampling(step: Step) -> bool:
    """Whether it is a short sum of elements that data selects."""
    nest = step.first
    terms = nest.static_extents()[nest.rank :]
    is_short = nest.is_reduction and DYNAMIC not in terms and math.prod(terms) <= _MOST_NEIGHBOURS
    gathers = any(nest.loaded_position(load) is None for load in nest.loads)
    return is_short and gathers and Contraction.of(nest) is None


def _left_source(nest: Nest) -> ir.Value | None:
    """Of a tiled contraction that would fetch each element of it only a few times."""
    contraction = Contraction.of(nest)
    if not contraction or not is_tiled(nest) or not (access := contraction.left.access):
        return None
    (n,), source = contraction.loops("n"), access.read.source
    has_few_columns = 0 < (contraction.op.group or nest.static_extents()[n]) <= _MOST_COLUMNS
    has_window = any(len(index.loops_in(i) - {n}) > 1 for i in access.read.position)
    is_its_own = bindings.users(source) == [nest.op]
    return source if has_few_columns and is_its_own and not has_window else None


@module_pass
def fuse_samples(module: ir.Module) -> None:
    """Compute a deformable convolution's samples on their way into shared memory.

    Stored, they would take the room of the input once for each tap.
    """
    for block in host.host_blocks(module):
        steps = steps_in(block)
        samplers = {step.last.op.result: step for step in steps if _is_sampling(step)}
        pairs = [(step.first, samplers.get(_left_source(step.first))) for step in steps]
        for nest, sampler in reversed(pairs):
            if sampler:
                fuse(Group(nest, {x.op.result: x for x in reversed(sampler.nests)}))
