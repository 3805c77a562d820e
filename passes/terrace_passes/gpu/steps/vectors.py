"""Choosing the loop along which a thread's lanes run, and how many it has."""

import math
from collections.abc import Container, Sequence

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.bindings import DYNAMIC
from terrace_dialects.ops import PIECE
from terrace_passes.analysis.coalescing import coalesce
from terrace_passes.analysis.extents import Extent, extents_of, is_strided
from terrace_passes.analysis.step import Step
from terrace_passes.builders import index, shaped
from terrace_passes.builders.index import Index, Loop
from terrace_passes.builders.nest import Read
from terrace_passes.gpu.target import WARP

THREADS = 256
"""In a block of a kernel that only streams through memory."""
_SYMBOLIC = Loop(-1)


def power_above(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def power_below(size: int) -> int:
    return 1 << max(size.bit_length() - 1, 0)


def static_strides(tensor: ir.Value) -> list[Index]:
    """A symbolic stride is a multiple of an atom that stands for nothing."""
    shape = tensor.type.shape
    inner = (shape[axis + 1 :] for axis in range(len(shape)))
    pairs = ((math.prod(n for n in sizes if n != DYNAMIC), DYNAMIC in sizes) for sizes in inner)
    return [index.of(_SYMBOLIC) * fixed if is_open else fixed for fixed, is_open in pairs]


def coalesced(step: Step) -> list[Extent]:
    """The loops as an emitter will find them, once it has run neighbouring ones as one."""
    strides = {source: static_strides(source) for source in step.buffers}
    for user in bindings.users(step.last.op.result):
        if bindings.op_name(user) == "tensor.insert_slice":
            strides[step.last.destination] = static_strides(user.result)
    own = [n.size if n.is_fixed else index.of(_SYMBOLIC) * n.size for n in extents_of(step)]
    return [
        Extent(n) if isinstance(n, int) else Extent(index.factor_of(_SYMBOLIC, n), False)
        for n in coalesce(step, strides, own)
    ]


def moving(extents: Sequence[Extent]) -> list[int]:
    return [loop for loop, extent in enumerate(extents) if extent.size > 1 or not extent.is_fixed]


def runs_along_the_sum(step: Step) -> bool:
    """Whether neighbouring terms lie closer in memory than neighbouring points do."""
    nest, loops = step.first, moving(extents_of(step))
    outer, inner = [i for i in loops if i < nest.rank], [i for i in loops if i >= nest.rank]
    if not (inner and outer):
        return bool(inner)
    points, terms = (
        sum(is_strided(r, own[-1]) for r in nest.known_reads) for own in (outer, inner)
    )
    return terms < points


def streamed_bytes(step: Step, loop: int, local: Container[ir.Value] = ()) -> int:
    """Of the widest element among the largest operands in memory that move with `loop`, or 0."""
    shape = step.last.destination.type.shape
    own = tuple(0 if size == 1 else index.loop(axis) for axis, size in enumerate(shape))
    reads = [x for nest in step.nests for x in nest.known_reads if x.source in step.buffers]
    sizes = [
        (len(loops), shaped.element_bytes(read.source.type))
        for read in [*reads, Read(step.last.op.result, own)]
        if loop in (loops := index.loops_in(*read.position)) and read.source not in local
    ]
    return max(sizes, default=(0, 0))[1]


def width_for(extent: Extent, element_bytes: int, is_only_loop: bool = False) -> int:
    """A partial vector at the end of each row would leave most of the others unaligned."""
    widest = PIECE // (element_bytes or 4)
    is_free = not extent.is_fixed or (is_only_loop and extent.size > WARP * widest)
    return widest if is_free else math.gcd(extent.size, widest)
