import math

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.bindings import DYNAMIC
from terrace_passes.analysis import host
from terrace_passes.analysis.contraction import Contraction
from terrace_passes.builders import index
from terrace_passes.builders.nest import Nest, is_nest
from terrace_passes.framework import module_pass
from terrace_passes.fuse.grouping import Group
from terrace_passes.fuse.inlining import fuse
from terrace_passes.gpu.steps.block_schedule import is_tiled

_MOST_NEIGHBOURS = 8
_MOST_COLUMNS = 256
"""Each tile of columns samples again. With more, storing the samples costs less."""


def _samples_for(nest: Nest) -> Nest | None:
    """The short sum of elements that data selects, if that is the left factor and nothing else."""
    contraction = Contraction.of(nest)
    if not contraction or not is_tiled(nest) or not (access := contraction.left.access):
        return None
    source, columns = (
        access.read.source,
        contraction.op.group or nest.static_extents()[nest.rank - 1],
    )
    if not is_nest(bindings.producer(source)) or bindings.users(source) != [nest.op]:
        return None
    samples, is_read_once = (
        Nest(source.owner),
        all(len(index.loops_in(i)) < 2 or contraction.op.group for i in access.read.position),
    )
    terms = samples.static_extents()[samples.rank :]
    is_short = (
        samples.is_reduction and DYNAMIC not in terms and math.prod(terms) <= _MOST_NEIGHBOURS
    )
    gathers = any(samples.loaded_position(load) is None for load in samples.loads)
    is_near = samples.op.operation.block == nest.op.operation.block and not Contraction.of(samples)
    return (
        samples
        if is_short and gathers and is_near and is_read_once and 0 < columns <= _MOST_COLUMNS
        else None
    )


@module_pass
def fuse_samples(module: ir.Module) -> None:
    """Compute a deformable convolution's samples on their way into shared memory.

    They are as many as the taps times the input, and so never worth storing.
    """
    for block in host.host_blocks(module):
        for op in list(filter(is_nest, block.operations)):
            if samples := _samples_for(nest := Nest(op)):
                fuse(Group(nest, {samples.op.result: samples}))
