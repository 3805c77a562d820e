"""Lowerings of `argsort`: a merge sort of the whole row, or a heap of the few that are wanted."""

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import I64
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import TensorType
from terrace_passes.builders import control, index, shaped
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.builders.scalar import Scalar
from terrace_passes.cpu.sequential import SEQUENTIAL, by_rows, insert_index
from terrace_passes.legalize.lowering import Lowering

_FEW = 4
"""A heap is faster for up to one in this many of a row's elements."""


def _precedes(op: ops.ArgSortOp, first: Scalar, second: Scalar) -> Scalar:
    a, b = (second, first) if op.descending else (first, second)
    return (a < b) | (b.ne(b) & a.eq(a)) if a.is_float else a < b


def _is_less(left: Index, right: Index) -> Scalar:
    return Scalar(index.compare("slt", left, right), dtypes.BOOL)


def _bit_length(number: Index) -> Index:
    return 64 - Scalar.from_index(index.maximum(number, 0)).op("math.ctlz").to_index()


def _merge_sort(to: Lowering, op: ops.ArgSortOp) -> ir.Value:
    """Bottom up. Its passes go back and forth between two halves of a buffer."""
    source, count = op.source, to.size(op.source.shape[1])

    def merge(row: Index, order: ir.Value, side: Index, start: Index, width: Index) -> ir.Value:
        middle, end = (index.minimum(start + n * width, count) for n in (1, 2))

        def take_next(k: Index, state: State) -> State:
            left = index.of(state[1])
            right = middle + (k - left)
            positions = [
                to.load(state[0], I64, [0, side, index.minimum(i, end - 1)]) for i in (left, right)
            ]
            keys = [to.read(source, [row, position.to_index()]) for position in positions]
            jumps_ahead = _is_less(right, end) & _precedes(op, *reversed(keys))
            from_right = _is_less(middle - 1, left) | jumps_ahead
            chosen = from_right.select(positions[1], positions[0])
            following = index.select(from_right.value, left, left + 1)
            return [shaped.insert(chosen.value, state[0], [0, 1 - side, k]), index.value(following)]

        return control.for_range(start, end, [order, index.value(start)], take_next)[0]

    def sort_row(row: Index, state: State) -> State:
        passes = _bit_length(count - 1)

        def merge_runs(number: Index, state: State) -> State:
            width, side = index.operate("arith.shli", 1, number), (passes - number) % 2
            runs = index.ceildiv(count, 2 * width)
            return control.scf_for(
                runs, state, lambda i, s: [merge(row, s[0], side, 2 * i * width, width)]
            )

        # Start on the side that makes the last pass end on side 0.
        state = control.scf_for(
            count, state, lambda i, s: [insert_index(i, s[0], [0, passes % 2, i])]
        )
        return control.scf_for(passes, state, merge_runs)

    (both,) = by_rows(to, [TensorType((source.shape[0], 2, source.shape[1]), I64)], sort_row)
    return to.map(op.tensor.type, lambda i: to.load(both, I64, [i[0], 0, i[1]]))


class _Heap:
    """The positions of the best elements of a row so far, with the worst of them at the root."""

    def __init__(self, to: Lowering, op: ops.ArgSortOp, row: Index) -> None:
        self._to, self._op, self._row = to, op, row

    def _at(self, heap: ir.Value, node: Index) -> Index:
        return self._to.load(heap, I64, [0, node]).to_index()

    def _key(self, position: Index) -> Scalar:
        return self._to.read(self._op.source, [self._row, position])

    def _is_worse(self, one: Index, other: Index) -> Scalar:
        own, others = self._key(one), self._key(other)
        is_no_better = _precedes(self._op, own, others).eq(0)
        return _precedes(self._op, others, own) | (is_no_better & _is_less(other, one))

    def _sunk(self, heap: ir.Value, node: Index, position: Index, size: Index) -> ir.Value:
        """Put a position in a node's place, and move it down past those that are worse."""

        def descend(_: Index, state: State) -> State:
            hole = index.of(state[1])
            left, right = (index.minimum(2 * hole + n, size - 1) for n in (1, 2))
            goes_right = self._is_worse(self._at(state[0], right), self._at(state[0], left))
            child = index.select(goes_right.value, right, left)
            risen = self._at(state[0], child)
            moves = _is_less(2 * hole + 1, size) & self._is_worse(risen, position)
            following = index.select(moves.value, child, hole)
            return [insert_index(risen, state[0], [0, hole]), index.value(following)]

        levels = _bit_length(size) - _bit_length(node + 1)
        heap, hole = control.scf_for(levels, [heap, index.value(node)], descend)
        return insert_index(position, heap, [0, index.of(hole)])

    def select(self, heap: ir.Value, count: Index, length: Index) -> ir.Value:
        def build(step: Index, state: State) -> State:
            node = count - 1 - step
            return [self._sunk(insert_index(node, state[0], [0, node]), node, node, count)]

        def with_worst(heap: ir.Value) -> State:
            return [heap, self._key(self._at(heap, 0)).value]

        def offer(position: Index, state: State) -> State:
            key = self._key(position)
            return control.if_else(
                _precedes(self._op, key, Scalar(state[1], key.dtype)).value,
                lambda: with_worst(self._sunk(state[0], 0, position, count)),
                lambda: state,
            )

        def retire(step: Index, state: State) -> State:
            last = count - 1 - step
            worst, moved = self._at(state[0], 0), self._at(state[0], last)
            return [self._sunk(insert_index(worst, state[0], [0, last]), 0, moved, last)]

        (heap,) = control.scf_for(count, [heap], build)
        heap, _ = control.for_range(count, length, with_worst(heap), offer)
        return control.scf_for(count - 1, [heap], retire)[0]


def _heap_select(to: Lowering, op: ops.ArgSortOp) -> ir.Value:
    count, length = to.size(op.shape[1]), to.size(op.source.shape[1])

    def select_row(row: Index, state: State) -> State:
        return control.if_else(
            index.compare("slt", 0, count),
            lambda: [_Heap(to, op, row).select(state[0], count, length)],
            lambda: state,
        )

    return by_rows(to, [op.tensor.type], select_row)[0]


@SEQUENTIAL.lowers(ops.ArgSortOp)
def _argsort(to: Lowering, op: ops.ArgSortOp) -> ir.Value:
    count, length = op.shape[1], op.source.shape[1]
    are_many = dims.less_equal(length, _FEW * count) == 1
    return (_merge_sort if are_many else _heap_select)(to, op)
