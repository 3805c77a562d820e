"""Sequences and optionals. The dialect has neither, so both are made of tensors here.

A sequence is a Python list for as long as its length is known, and is packed otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from terrace_dialects import dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor, normalize_axis

Common: TypeAlias = tuple[Dim | None, ...]
"""The shape of a sequence's elements, with None where they may differ."""


def common_shape(first: Common, second: Common) -> Common:
    if len(first) != len(second):
        raise NotSupported(
            "a sequence or an optional whose content is not known at compile time must keep to "
            f"one rank, but this one has ranks {len(first)} and {len(second)}"
        )
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def zeros(shape: Sequence[Dim], dtype: DType) -> Tensor:
    return ops.broadcast(ops.constant(0, dtype), shape)


def read_size(tensor: Tensor) -> Dim:
    """A tensor's one element, which is known not to be negative."""
    return ops.named(dims.maximum(ops.read_sizes(ops.reshape(tensor, ()))[0], 0))


@dataclass(frozen=True)
class TensorList:
    dtype: DType
    items: tuple[Tensor, ...] = ()
    packed_form: PackedSequence | None = None

    @property
    def length(self) -> int:
        return len(self.items)

    @property
    def common(self) -> Common | None:
        shape: Common | None = None
        for item in self.items:
            shape = item.shape if shape is None else common_shape(shape, item.shape)
        return shape

    def packed(self, common: Common | None = None) -> PackedSequence:
        """`common` is for an empty list, which has no rank of its own."""
        if self.packed_form is not None:
            return self.packed_form
        common = self.common if self.items else common
        if common is None:
            raise NotSupported("the rank of the elements of an empty sequence is not known")
        if not self.items:
            no_rows = zeros([0, 1 + len(common)], dtypes.I64)
            return PackedSequence(zeros([0], self.dtype), no_rows, common)
        flat = [ops.reshape(item, [item.size]) for item in self.items]
        rows = np.array([(item.size, *item.shape) for item in self.items], dtype=object)
        return PackedSequence(ops.concat(flat, 0), ops.constant(rows, dtypes.I64), common)


@dataclass(frozen=True)
class PackedSequence:
    data: Tensor
    """The elements, flattened, one after another."""
    table: Tensor
    """A row for each element: its number of values, then its shape."""
    common: Common

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def length(self) -> Dim:
        return self.table.shape[0]

    def packed(self, common: Common | None = None) -> PackedSequence:
        return self

    def _column(self, column: int) -> Tensor:
        return ops.reshape(ops.narrow(self.table, 1, column, 1), [self.length])

    def _offset(self, position: Dim) -> Dim:
        if position == self.length:
            return self.data.size
        if None not in self.common:
            return position * dims.product(size for size in self.common if size is not None)
        return read_size(ops.reduce("add", ops.narrow(self._column(0), 0, 0, position), [0]))

    def at(self, position: Dim) -> Tensor:
        """Here and below, the caller has made sure that the position is in range."""
        shape = [
            read_size(ops.narrow(self._column(1 + axis), 0, position, 1)) if size is None else size
            for axis, size in enumerate(self.common)
        ]
        values = ops.narrow(self.data, 0, self._offset(position), dims.product(shape))
        return ops.reshape(values, shape)

    def spliced(self, start: Dim, stop: Dim, items: Sequence[Tensor]) -> PackedSequence:
        """The sequence with `items` in place of the elements from `start` up to `stop`."""
        new = TensorList(self.dtype, tuple(items)).packed(self.common)
        common = common_shape(self.common, new.common)
        return PackedSequence(
            _splice(self.data, self._offset(start), self._offset(stop), new.data),
            _splice(self.table, start, stop, new.table),
            common,
        )

    def squeezed(self, axis: int) -> PackedSequence:
        """Drop an axis on which every element has size 1."""
        kept = [column for column in range(1 + len(self.common)) if column != 1 + axis]
        table = ops.gather(self.table, ops.constant(kept, dtypes.I64), 1)
        return PackedSequence(self.data, table, self.common[:axis] + self.common[axis + 1 :])

    def _shared_size(self, axis: int) -> Dim:
        """The size along an axis on which the elements must agree; 0 if there are none."""
        if (known := self.common[axis]) is not None:
            return known
        sizes = self._column(1 + axis)
        least = read_size(ops.reduce("min", sizes, [0]))
        most = read_size(ops.reduce("max", sizes, [0]))
        message = f"the tensors to join have the sizes {{}} and {{}} along axis {axis}"
        ops.require(dims.less_equal(most, least), message, least, most)
        return most

    def stacked(self) -> Tensor:
        shape = [self._shared_size(axis) for axis in range(len(self.common))]
        return ops.reshape(self.data, (self.length, *shape))

    def joined(self, axis: int) -> Tensor:
        axis = normalize_axis(axis, len(self.common))
        if (length := self.common[axis]) is not None:
            stack = self.stacked()
            shape = ops.replaced(stack.shape[1:], axis, self.length * length)
            return ops.reshape(ops.move_axis(stack, 0, axis), shape)
        lengths = self._column(1 + axis)
        total = read_size(ops.reduce("add", lengths, [0]))
        sizes = [total if i == axis else self._shared_size(i) for i in range(len(self.common))]
        outer, inner = dims.product(sizes[:axis]), dims.product(sizes[axis + 1 :])
        rows = ops.reshape(self.data, (outer * total, inner))
        if outer != 1:
            rows = ops.gather(rows, _packed_rows(lengths, outer, total), 0, wrap=False)
        return ops.reshape(rows, sizes)


def _splice(source: Tensor, start: Dim, stop: Dim, middle: Tensor) -> Tensor:
    rest = dims.maximum(source.shape[0] - stop, 0)
    parts = [ops.narrow(source, 0, 0, start), middle, ops.narrow(source, 0, stop, rest)]
    return ops.concat([part for part in parts if part.shape[0] != 0] or [middle], 0)


def _packed_rows(lengths: Tensor, outer: Dim, total: Dim) -> Tensor:
    """For each `[o, j]` of parts that are joined along axis 1, its place when they are packed."""
    ends = ops.scan("add", lengths, 0)
    ones = ops.broadcast(ops.constant(1, dtypes.I64), lengths.shape)
    ends_here = ops.scatter(zeros([total + 1], dtypes.I64), ends, ones, "add")
    part = ops.narrow(ops.scan("add", ends_here, 0), 0, 0, total)
    length, start = ops.gather(lengths, part, 0), ops.gather(ends - lengths, part, 0)
    return start * outer + ops.positions_along((outer, total), 0) * length + ops.iota(total) - start


def split_packed(source: Tensor, axis: int, lengths: Tensor, length: Dim | None) -> PackedSequence:
    """Parts of the given `lengths`, which add up. `length` is theirs if they all have the same."""
    shape, count = source.shape, lengths.shape[0]
    outer, inner = dims.product(shape[:axis]), dims.product(shape[axis + 1 :])
    data = source
    if length is not None:
        parts = ops.reshape(source, (outer, count, length * inner))
        data = ops.move_axis(parts, 1, 0)
    elif outer != 1:
        places = _packed_rows(lengths, outer, shape[axis])
        rows = ops.reshape(source, (outer, shape[axis], inner))
        data = ops.scatter(zeros((outer * shape[axis], inner), source.dtype), places, rows)
    columns = [lengths * (outer * inner)]
    columns += [lengths if i == axis else ops.constant(size) for i, size in enumerate(shape)]
    table = ops.concat([ops.unsqueeze(ops.broadcast(c, [count]), [1]) for c in columns], 1)
    common = (*shape[:axis], length, *shape[axis + 1 :])
    return PackedSequence(ops.reshape(data, [source.size]), table, common)


TensorSequence: TypeAlias = TensorList | PackedSequence


@dataclass(frozen=True)
class Maybe:
    """An optional. Its content is None if it is known to be absent, and arbitrary when it is."""

    present: Tensor
    content: Tensor | TensorSequence | None


Value: TypeAlias = Tensor | TensorSequence | Maybe


def as_tensor(value: Value, what: str) -> Tensor:
    expect(isinstance(value, Tensor), f"{what} must be a tensor, not a sequence or an optional")
    assert isinstance(value, Tensor)
    return value
