"""Runs of neighbouring elements, moved up to 16 bytes at a time.

A wide access must be aligned. Every buffer starts at a multiple of 16 bytes, so that can mostly be
read off the address. Where it cannot, a thread tests it, and else takes one element at a time.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from torch_mlir import ir
from torch_mlir.dialects import memref, vector

from terrace_dialects import bindings
from terrace_dialects.ops import PIECE
from terrace_passes.builders import control, index, shaped, values
from terrace_passes.builders.control import State, when
from terrace_passes.builders.index import Index, Lane, Point
from terrace_passes.gpu import narrow


def _longest_run(element: ir.Type) -> int:
    return 8 * PIECE // element.width


def load_run(source: ir.Value, position: Point, count: int, most: int = PIECE) -> list[ir.Value]:
    """In accesses of at most `most` elements, to which the position must be aligned."""
    element = source.type.element_type
    step, found = min(count, most, _longest_run(element)), list[ir.Value]()
    for first in range(0, count, step):
        place = list(map(index.value, [*position[:-1], position[-1] + first]))
        if step == 1:
            found.append(memref.load(source, place))
        else:
            kind = ir.VectorType.get([step], element)
            run = vector.load(kind, source, place, alignment=step * element.width // 8)
            found += values.lanes_of(run, step)
    return found


def store_run(run: State, destination: ir.Value, position: Point, most: int = PIECE) -> None:
    element = destination.type.element_type
    step = min(len(run), most, _longest_run(element))
    for first in range(0, len(run), step):
        place = list(map(index.value, [*position[:-1], position[-1] + first]))
        part = values.from_lanes(run[first : first + step])
        if step == 1:
            memref.store(part, destination, place)
        else:
            vector.store(part, destination, place, alignment=step * element.width // 8)


def _of_each_lane(address: Index, width: int) -> list[Index]:
    if isinstance(address, int):
        return [address] * width
    found: list[Index] = [address.constant] * width
    for atom, factor in address.terms.items():
        own: Sequence[Index] = [index.Sum({atom: 1})] * width
        if isinstance(atom, Lane):
            own = range(width)
        elif isinstance(atom, ir.Value):
            own = list(map(index.of, values.lanes_of(atom, width)))
        found = [total + part * factor for total, part in zip(found, own, strict=True)]
    return found


class GlobalBuffer:
    """A kernel's argument, or a slice of one, as one run of elements."""

    def __init__(self, source: ir.Value) -> None:
        self._origin: Point = [0] * source.type.rank
        if bindings.producer_name(source) == "memref.subview":
            self._origin = shaped.mixed(list(source.owner.static_offsets), source.owner.offsets)
            source = source.owner.operands[0]
        self.element, self._shape = source.type.element_type, shaped.shape_of(source)
        self._strides = [self._stride(axis + 1) for axis in range(len(self._shape))]
        size = index.product(self._stride(0))
        self._is_small = narrow.fits(size)
        flat = ir.MemRefType.get(shaped.static_sizes([size]), self.element)
        self.flat = shaped.strided_op(
            "memref.reinterpret_cast", [source], [flat], [0], [size]
        ).result

    def _stride(self, first: int) -> tuple[Index, int]:
        """Its symbolic and its fixed factor, kept apart so that alignment shows in an address."""
        sizes = self._shape[first:]
        fixed = math.prod(size for size in sizes if isinstance(size, int))
        return index.product([size for size in sizes if not isinstance(size, int)]), fixed

    @property
    def strides(self) -> list[Index]:
        return [symbolic * fixed for symbolic, fixed in self._strides]

    def address(self, position: Sequence[Index]) -> Index:
        axes = zip(position, self._origin, self._strides, strict=True)
        return sum(((i + first) * symbolic * fixed for i, first, (symbolic, fixed) in axes), 0)

    def offset(self, address: Index) -> Index:
        return narrow.shortened(address) if self._is_small else address

    def load(self, address: Index, width: int, mask: ir.Value | None) -> ir.Value:
        """One scalar if all lanes read the same element. Lanes outside the mask get zero."""

        def load_one(own: Index, is_active: ir.Value | None) -> State:
            load = partial(load_run, self.flat, [self.offset(own)], 1)
            if is_active is None:
                return load()
            return control.if_else(is_active, load, lambda: [values.constant(0, self.element)])

        if not index.is_varying(address):
            return load_one(address, None if mask is None else across("arith.ori", mask))[0]
        return values.from_lanes(
            self._access(
                address,
                width,
                mask,
                lambda first, most: load_run(self.flat, [first], width, most),
                lambda _, own, is_active: load_one(own, is_active),
            )
        )

    def store(self, value: ir.Value, address: Index, width: int, mask: ir.Value | None) -> None:
        if not index.is_varying(address):
            store_run([value], self.flat, [self.offset(address)])
            return
        lanes = values.lanes_of(value, width)

        def store_all(first: Index, most: int) -> State:
            store_run(lanes, self.flat, [first], most)
            return []

        def store_one(lane: int, own: Index, is_active: ir.Value | None) -> State:
            when(is_active, lambda: store_run([lanes[lane]], self.flat, [self.offset(own)]))
            return []

        self._access(address, width, mask, store_all, store_one)

    def _access(
        self,
        address: Index,
        width: int,
        mask: ir.Value | None,
        together: Callable[[Index, int], State],
        alone: Callable[[int, Index, ir.Value | None], State],
    ) -> State:
        def one_by_one() -> State:
            flags = [None] * width if mask is None else values.lanes_of(mask, width)
            lanes = zip(range(width), _of_each_lane(address, width), flags, strict=True)
            return [value for lane in lanes for value in alone(*lane)]

        first = address - index.of(Lane(width))
        if index.is_varying(first):
            return one_by_one()
        most, is_aligned = min(width, _longest_run(self.element)), None
        if isinstance(first % most, int):
            most = math.gcd(most, index.alignment(first))
        else:
            low_bits = values.apply("arith.andi", [narrow.to_word(first), narrow.to_word(most - 1)])
            is_aligned = values.compare("eq", low_bits, narrow.to_word(0))
        is_whole = None if mask is None else across("arith.andi", mask)
        wide = partial(together, self.offset(first), most)
        condition = values.all_of(is_aligned, is_whole)
        return wide() if condition is None else control.if_else(condition, wide, one_by_one)


def across(name: str, flags: ir.Value) -> ir.Value:
    lanes = values.lanes_of(flags, values.width_of(flags) or 1)
    return reduce(lambda a, b: values.apply(name, [a, b]), lanes)
