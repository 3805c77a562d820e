"""Running neighbouring loops as one, where every operand is contiguous across them."""

import itertools
from collections.abc import Mapping, Sequence

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes.analysis.step import Step
from terrace_passes.builders import index
from terrace_passes.builders.index import Index, Loop, Quotient, Remainder
from terrace_passes.builders.nest import Read


def coalesce(
    step: Step, strides: Mapping[ir.Value, Sequence[Index]], extents: list[Index]
) -> list[Index]:
    """New extents, in which a loop may be 1 because the next one runs on through it.

    Addresses are linear, so the inner position is simply allowed to pass its axis's end.
    """
    rank = step.first.rank
    accesses = [read for nest in step.nests for read in nest.data_reads if read.source in strides]
    accesses.append(Read(step.last.destination, tuple(map(index.loop, range(rank)))))
    pinned = {
        bindings.get_attribute(op, "dim")
        for nest in step.nests
        for op in nest.body_ops
        if bindings.op_name(op) == "linalg.index"
    }
    addresses = []
    for access in accesses:
        address: Index = 0
        for position, stride in zip(access.position, strides[access.source], strict=True):
            is_linear = not any(isinstance(a, Quotient | Remainder) for a in index.atoms(position))
            if is_linear and isinstance(stride, int):
                address += position * stride
            else:
                pinned |= index.loops_in(position)
        addresses.append(address)

    merged = list(extents)
    for loops in (range(rank), range(rank, len(extents))):
        moving = [loop for loop in loops if extents[loop] != 1]
        for outer, inner in itertools.pairwise(moving):
            size = extents[inner]
            if isinstance(size, int) and not pinned & {outer, inner}:
                steps = [
                    (index.factor_of(Loop(outer), a), index.factor_of(Loop(inner), a))
                    for a in addresses
                ]
                if all(far == near * size for far, near in steps):
                    merged[outer], merged[inner] = 1, merged[outer] * size
    return merged
