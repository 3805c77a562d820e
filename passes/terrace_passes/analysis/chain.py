"""Which part of each step a task computes, when all but the last step write to its own scratch."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes.analysis.step import Step
from terrace_passes.builders import index, shaped
from terrace_passes.builders.index import Index, Loop, Quotient, Remainder
from terrace_passes.builders.nest import Read, bare_loop


@dataclass(frozen=True)
class Box:
    """A part of a step's loops, or of a tensor. An axis whose offset is plainly 0 is whole."""

    offsets: list[Index]
    sizes: list[Index]

    def read_by(self, read: Read, shape: Sequence[Index]) -> "Box":
        """The part of an operand that these loops read, such that the same map reads it."""
        origin, last = [0] * len(self.sizes), [size - 1 for size in self.sizes]
        offsets, sizes = [], []
        for position, size in zip(read.position, shape, strict=True):
            if (loop := bare_loop(position)) is not None:
                offsets.append(self.offsets[loop])
                sizes.append(size if offsets[-1] == 0 else self.sizes[loop])
                continue
            is_whole = all(self.offsets[loop] == 0 for loop in index.loops_in(position))
            is_whole |= any(isinstance(atom, Remainder) for atom in index.atoms(position))
            offsets.append(index.at(position, self.offsets) - index.at(position, origin))
            sizes.append(size if is_whole else index.at(position, last) + 1)
        return Box(offsets, sizes)

    def loaded_by(self, read: Read, shape: Sequence[Index], clamp: bool) -> "Box":
        """The part that a guarded load can reach. It may be larger if it is not to be clamped."""
        ends = [offset + size - 1 for offset, size in zip(self.offsets, self.sizes, strict=True)]
        offsets, sizes = [], []
        for position, size in zip(read.position, shape, strict=True):
            first, last = index.at(position, self.offsets), index.at(position, ends)
            count = last - first + 1
            if all(self.offsets[loop] == 0 for loop in index.loops_in(position)):
                first, count = 0, size
            elif clamp:
                first, last = (index.maximum(index.minimum(n, size - 1), 0) for n in (first, last))
                count = index.minimum(last - first + 1, size)
            offsets.append(first)
            sizes.append(count)
        return Box(offsets, sizes)


@dataclass(frozen=True)
class Link:
    """One way in which a later step reads an earlier one."""

    consumer: int
    read: Read
    is_load: bool


def is_monotonic(read: Read | None) -> bool:
    """Whether the loops alone give its position, and never move it backward."""
    return read is not None and all(
        isinstance(atom, Loop) and factor > 0
        for position in read.position
        if not isinstance(position, int)
        for atom, factor in position.terms.items()
    )


FAR = 5040
"""A task number that stands for any, since no padding makes its offsets 0."""


class Chain:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = list(steps)

    @cached_property
    def links(self) -> list[list[Link]]:
        """For each step but the last."""
        found: dict[ir.Value, list[Link]] = {step.last.op.result: [] for step in self.steps[:-1]}
        for number, step in enumerate(self.steps):
            for nest in step.nests:
                loads = [read for read in map(nest.loaded_position, nest.loads) if read]
                for read, is_load in [
                    *((r, False) for r in nest.reads),
                    *((r, True) for r in loads),
                ]:
                    if read.source in found:
                        found[read.source].append(Link(number, read, is_load))
        return list(found.values())

    @cached_property
    def signature(self) -> str:
        """A name for all that decides which schedules are valid. Tuning's keys start from it.

        It leaves out the arithmetic, which seldom changes which one is fastest.
        """
        facts: list[Any] = [
            [
                [None if n == bindings.DYNAMIC else n for n in step.first.static_extents()],
                step.typical_extents,
                shaped.element_bytes(step.last.destination.type),
                [[_spelled(read) for read in nest.reads] for nest in step.nests],
            ]
            for step in self.steps
        ]
        facts += [
            [[x.consumer, x.is_load, _spelled(x.read)] for x in links] for links in self.links
        ]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]

    def boxes(
        self, last: Box, extents: Callable[[Step], Sequence[Index]], clamp: bool = False
    ) -> list[Box]:
        """Each step's loops, from those of the last. Reduced loops are whole."""
        found = {len(self.steps) - 1: last}
        for number in reversed(range(len(self.links))):
            found[number] = self._needed(number, self.links[number][0], found, extents, clamp)
        return [found[number] for number in range(len(self.steps))]

    def _needed(
        self,
        number: int,
        link: Link,
        boxes: Sequence[Box] | dict[int, Box],
        extents: Callable[[Step], Sequence[Index]],
        clamp: bool = False,
    ) -> Box:
        step, user = self.steps[number], boxes[link.consumer]
        shape, reduced = extents(step)[: step.first.rank], extents(step)[step.first.rank :]
        box = (
            user.loaded_by(link.read, shape, clamp)
            if link.is_load
            else user.read_by(link.read, shape)
        )
        return Box(box.offsets + [0] * len(reduced), [*box.sizes, *reduced])

    def typical_boxes(self, tile: Sequence[int], task: int = FAR) -> list[Box]:
        """Each step's loops in a full tile, in which 0 means whole."""
        extents = self.steps[-1].typical_extents
        tile = [*tile, *[0] * (len(extents) - len(tile))]
        sizes: list[Index] = [size or extent for size, extent in zip(tile, extents, strict=True)]
        return self.boxes(Box([size * task for size in tile], sizes), _typical)

    def typical_sizes(self, tile: Sequence[int]) -> list[list[int]] | None:
        """The sizes of those boxes, or None if the steps cannot share the tile."""
        for task in (FAR, FAR + 1):
            boxes = self.typical_boxes(tile, task)
            for step, box in zip(self.steps, boxes, strict=True):
                if any(a % b != 0 for a, b in zip(box.offsets, step.granules, strict=True)):
                    return None
        if not all(self._agree(number, boxes) for number in range(len(self.links))):
            return None
        return [
            list(map(min, cast(list[int], box.sizes), step.typical_extents))
            for step, box in zip(self.steps, boxes, strict=True)
        ]

    def repeats_long_sums(self, loop: int) -> bool:
        """Whether all tasks along a loop of the last step would repeat a sum of symbolic length."""
        tile = [int(other == loop) for other in range(loop + 1)]
        here, there = self.typical_boxes(tile, 0), self.typical_boxes(tile)
        return any(
            a.offsets == b.offsets
            and bindings.DYNAMIC in step.first.static_extents()[step.first.rank :]
            for step, a, b in zip(self.steps[:-1], here, there, strict=False)
        )

    def _agree(self, number: int, boxes: list[Box]) -> bool:
        """Whether a step's users all need the same part of it, in every task."""
        links, box = self.links[number], boxes[number]
        if len(links) == 1:
            return True
        if any(link.is_load for others in self.links[number:] for link in others):
            return False
        return all(
            self._needed(number, link, boxes, _typical) == box
            and all(
                offset == 0 or bare_loop(position) is not None
                for offset, position in zip(box.offsets, link.read.position, strict=False)
            )
            for link in links
        )


def _spelled(read: Read) -> list[Any]:
    def spell(position: Index) -> Any:
        if isinstance(position, int):
            return position
        terms = (
            [
                type(a).__name__,
                a.position if isinstance(a, Loop) else [spell(a.dividend), a.divisor],
                n,
            ]
            for a, n in position.terms.items()
            if isinstance(a, Loop | Quotient | Remainder)
        )
        return [position.constant, *sorted(terms, key=str)]

    return list(map(spell, read.position))


def _typical(step: Step) -> list[int]:
    return step.typical_extents
