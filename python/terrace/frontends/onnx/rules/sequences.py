"""Sequences and optionals, as values inside a graph."""

from collections.abc import Sequence

import onnx

from terrace.frontends.onnx import protos
from terrace.frontends.onnx.containers import (
    Maybe,
    TensorList,
    TensorSequence,
    Value,
    as_tensor,
    read_size,
    split_packed,
)
from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import dtypes, limits, ops
from terrace_dialects.definition import expect
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

_LONGEST_LIST = 256
"""A split into more equal parts than this is packed, rather than given ops for each part."""


def _sequence(value: Value) -> TensorSequence:
    if not isinstance(value, TensorSequence):
        raise IllFormed("its first input must be a sequence")
    return value


def _position(given: Value | Dim, length: Dim, last: Dim) -> Dim:
    """Counted from the front, and checked to be at most `last`."""
    if isinstance(given, Value):
        tensor = as_tensor(given, "the position")
        expect(dtypes.is_integer(tensor.dtype), f"the position cannot be {tensor.dtype}")
        (given,) = ops.read_sizes(ops.reshape(tensor, ()))
    message = "position {} is out of range for a sequence of {} tensors"
    ops.require(dims.less_equal(-length, given), message, given, length)
    ops.require(dims.less_equal(given, last), message, given, length)
    return ops.named(dims.maximum(given + dims.less(given, 0) * length, 0))


def _spliced(
    sequence: TensorSequence, start: Dim, stop: Dim, items: Sequence[Tensor]
) -> TensorSequence:
    if isinstance(sequence, TensorList) and isinstance(start, int) and isinstance(stop, int):
        return TensorList(sequence.dtype, (*sequence.items[:start], *items, *sequence.items[stop:]))
    return sequence.packed(items[0].shape if items else None).spliced(start, stop, items)


@rule("SequenceEmpty", since=11)
def empty(node: Node, *, dtype: int = onnx.TensorProto.FLOAT) -> Value:
    return TensorList(protos.dtype_of(dtype))


@rule("SequenceConstruct", since=11)
def construct(node: Node, *items: Tensor) -> Value:
    expect(len({item.dtype for item in items}) == 1, "it needs tensors of one type")
    return TensorList(items[0].dtype, items)


@rule("SequenceLength", since=11, takes_containers=True)
def length(node: Node, sequence: Value) -> Tensor:
    return ops.constant(_sequence(sequence).length, dtypes.I64)


@rule("SequenceAt", since=11, takes_containers=True)
def at(node: Node, sequence: Value, position: Value) -> Tensor:
    sequence = _sequence(sequence)
    if isinstance(sequence, TensorList) and not sequence.items:
        raise NotSupported("it reads a sequence that may be empty, and whose rank is not known")
    index = _position(position, sequence.length, sequence.length - 1)
    if isinstance(sequence, TensorList) and isinstance(index, int):
        return sequence.items[index]
    return sequence.packed().at(index)


@rule("SequenceInsert", since=11, takes_containers=True)
def insert(node: Node, sequence: Value, tensor: Value, position: Value | None = None) -> Value:
    sequence, item = _sequence(sequence), as_tensor(tensor, "what is inserted")
    if sequence.dtype != item.dtype:
        # PyTorch's exporter leaves an empty list at the default type, whatever it will hold.
        expect(sequence.length == 0, f"cannot put {item.type} in a sequence of {sequence.dtype}")
        sequence = TensorList(item.dtype)
    count = sequence.length
    index = count if position is None else _position(position, count, count)
    return _spliced(sequence, index, index, [item])


@rule("SequenceErase", since=11, takes_containers=True)
def erase(node: Node, sequence: Value, position: Value | None = None) -> Value:
    sequence = _sequence(sequence)
    index = _position(-1 if position is None else position, sequence.length, sequence.length - 1)
    return _spliced(sequence, index, index + 1, [])


@rule("ConcatFromSequence", since=11, takes_containers=True)
def concat(node: Node, sequence: Value, *, axis: int, new_axis: int = 0) -> Tensor:
    sequence = _sequence(sequence)
    expect(new_axis in (0, 1), f"new_axis must be 0 or 1, not {new_axis}")
    ops.require(dims.less(0, sequence.length), "cannot join a sequence of no tensors")
    if isinstance(sequence, TensorList):
        return ops.concat([ops.unsqueeze(x, [axis] * new_axis) for x in sequence.items], axis)
    return ops.move_axis(sequence.stacked(), 0, axis) if new_axis else sequence.joined(axis)


@rule("SplitToSequence", since=11)
def split_to_sequence(
    node: Node, x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> Value:
    axis = x.axis(axis)
    if split is None:
        parts = _chunks(x, axis, 1)
        return parts if keepdims else _without_axis(parts, axis)
    is_usable = split.rank <= 1 and dtypes.is_integer(split.dtype)
    expect(is_usable, f"split must be an integer or a list of them, not {split.type}")
    if split.rank == 0:
        (chunk,) = ops.read_sizes(split)
        ops.require(dims.less(0, chunk), "cannot split into parts of size {}", chunk)
        parts = _chunks(x, axis, ops.named(dims.maximum(chunk, 1)))
        # The specification ignores keepdims beside a split. But this is how PyTorch exports
        # `unbind`, and ONNX Runtime drops the axis as PyTorch intends.
        return _without_axis(parts, axis) if chunk == 1 and not keepdims else parts
    if isinstance(split.size, int) and split.size <= limits.SIZES:
        return TensorList(x.dtype, tuple(ops.split(x, axis, ops.read_sizes(split))))
    lengths, size = ops.cast(split, dtypes.I64), x.shape[axis]
    message = "cannot split {} elements into parts of {} in all"
    if (length := _repeated_size(split)) is not None:
        ops.require_sizes([length])
        ops.require(dims.equal(size, split.size * length), message, size, split.size * length)
        return split_packed(x, axis, lengths, length)
    # Checking each length first keeps their sum from overflowing.
    misfits = ops.reduce("max", ops.cast((lengths < 0) | (lengths > size), dtypes.I64), [0])
    ops.require(dims.equal(read_size(misfits), 0), "a part's size must be from 0 to {}", size)
    total = read_size(ops.reduce("add", lengths, [0]))
    ops.require(dims.equal(size, total), message, size, total)
    return split_packed(x, axis, lengths, None)


def _repeated_size(sizes: Tensor) -> Dim | None:
    """PyTorch exports `repeat_interleave` with a split by `ConstantOfShape`, into parts of 1."""
    op = sizes.producer
    is_repeated = isinstance(op, ops.BroadcastOp) and op.source.size == 1
    return ops.read_sizes(op.source)[0] if is_repeated else None  # type: ignore[union-attr]


def _chunks(x: Tensor, axis: int, chunk: Dim) -> TensorSequence:
    """Parts of one size, except that the last may be smaller."""
    size = x.shape[axis]
    count = ops.named(dims.maximum((size - 1) // chunk + 1, 0))
    if isinstance(count, int) and count <= _LONGEST_LIST:
        sizes = [dims.minimum(chunk, size - i * chunk) for i in range(count)]
        return TensorList(x.dtype, tuple(ops.split(x, axis, sizes)))
    lengths = ops.minimum(size - ops.iota(count) * chunk, chunk)
    return split_packed(x, axis, lengths, chunk if count * chunk == size else None)


def _without_axis(parts: TensorSequence, axis: int) -> TensorSequence:
    if isinstance(parts, TensorList):
        return TensorList(parts.dtype, tuple(ops.squeeze(x, [axis]) for x in parts.items))
    return parts.squeezed(axis)


@rule("Optional", since=15, takes_containers=True)
def optional(
    node: Node, content: Value | None = None, *, type: onnx.TypeProto | None = None
) -> Value:
    """An absent value takes its type from the present ones that it meets."""
    if isinstance(content, Maybe):
        raise IllFormed("an optional cannot hold another")
    expect(content is not None or type is not None, "it needs an input or a type")
    return Maybe(ops.constant(content is not None), content)


@rule("OptionalHasElement", since=15, takes_containers=True)
def has_element(node: Node, value: Value | None = None) -> Tensor:
    return value.present if isinstance(value, Maybe) else ops.constant(value is not None)


@rule("OptionalGetElement", since=15, takes_containers=True)
def get_element(node: Node, value: Value) -> Value:
    if not isinstance(value, Maybe):
        return value
    if value.content is None:
        raise NotSupported("it reads an optional that is not known to have held anything")
    ops.require(read_size(ops.cast(value.present, dtypes.I64)), "the optional is empty")
    return value.content
