"""Running totals. A block walks its part of a row, with a few neighbouring terms in each thread."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import BOOL, I64, DType
from terrace_dialects.ops import routines
from terrace_passes.builders import control, index
from terrace_passes.builders.control import State, when
from terrace_passes.builders.index import Index
from terrace_passes.builders.scalar import Scalar
from terrace_passes.gpu import narrow
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.routines.routine import Array, Routine, less
from terrace_passes.gpu.steps.vectors import THREADS, power_above
from terrace_passes.gpu.target import WARP
from terrace_passes.legalize.arithmetic import SCALAR_RULES

_TERMS = 4
"""In each thread at a time."""
_SHORT_ROW = 32
"""One thread scans all of it."""


def must_be_in_order(kind: str, dtype: DType) -> bool:
    """The product of a part of a row can overflow where no running product does."""
    return kind == "mul" and dtypes.is_float(dtype)


class _Scan(Routine):
    def __init__(
        self, op: ops.RoutineOp, totals: Array, kind: str, rows: Index, columns: Index
    ) -> None:
        super().__init__(op)
        self._totals, self._rows, self._columns = totals, rows, columns
        self._dtype: DType = dtypes.arithmetic_type(totals.dtype)
        is_short = isinstance(columns, int) and columns <= _SHORT_ROW
        drifts = dtypes.is_float(self._dtype) and kind in ("add", "mul") and not is_short
        self._carried: DType = dtypes.F64 if drifts else self._dtype
        """The type of the total that passes from step to step, whose roundings would add up."""
        self._is_serial = is_short or must_be_in_order(kind, totals.dtype)
        self._combine, self._start = SCALAR_RULES[kind], ops.identity_of(kind, totals.dtype)
        self._parts = index.ceildiv(columns, op.length) if op.length else 1
        if isinstance(columns, int):
            self.threads = min(max(power_above(-(-columns // _TERMS)), WARP), THREADS)

    def term(self, row: Index, column: Index) -> Scalar:
        raise NotImplementedError

    def give(self, row: Index, column: Index, term: Scalar, total: Scalar) -> None:
        """`total` includes the term."""
        raise NotImplementedError

    def blocks(self) -> Index:
        return self._rows * self._parts

    def _identity(self, dtype: DType) -> Scalar:
        return Scalar.constant(self._start, dtype)

    def _take_in(self, term: Callable[[Index], Scalar], position: Index, state: State) -> State:
        taken = term(position).cast(self._carried)
        return [self._combine(Scalar(state[0], self._carried), taken).value]

    def _total_before(self, block: Block, row: Index, part: Index) -> ir.Value:
        start = self._identity(self._carried)
        if self._parts == 1:
            return start.value
        body = partial(self._take_in, partial(self._totals.read, row))
        (own,) = control.for_range(block.thread, part, [start.value], body, block.threads)
        return block.scan(Scalar(own, self._carried), self._combine, start)[1].value

    def emit(self, block: Block) -> None:
        row, part = narrow.unravel(block.number, [self._rows, self._parts])
        first = part * self.op.length
        stop = (
            self._columns
            if self._parts == 1
            else index.minimum(first + self.op.length, self._columns)
        )

        def some_terms(start: Index, state: State) -> State:
            columns = [start + block.thread * _TERMS + i for i in range(_TERMS)]
            exist = [less(column, stop) for column in columns]
            loaded = (self.term(row, index.minimum(column, stop - 1)) for column in columns)
            terms = [
                Scalar(x, BOOL).select(term, self._start)
                for x, term in zip(exist, loaded, strict=True)
            ]
            totals = list(accumulate(terms, self._combine))
            before, whole = block.scan(totals[-1], self._combine, self._identity(self._dtype))
            carried = Scalar(state[0], self._carried)
            before = self._combine(carried.cast(self._dtype), before)
            for exists, column, term, total in zip(exist, columns, terms, totals, strict=True):
                when(exists, partial(self.give, row, column, term, self._combine(before, total)))
            return [self._combine(carried, whole.cast(self._carried)).value]

        state = [self._total_before(block, row, part)]
        control.for_range(first, stop, state, some_terms, block.threads * _TERMS)


class ScanParts(_Scan):
    def __init__(self, op: routines.ScanPartsOp) -> None:
        self._source, totals, self._result = (Array(x, op.element) for x in op.operands)
        super().__init__(op, totals, op.kind, *self._source.shape)

    def term(self, row: Index, column: Index) -> Scalar:
        return self._source.read(row, column)

    def give(self, row: Index, column: Index, term: Scalar, total: Scalar) -> None:
        self._result.write([row, column], total)

    def blocks(self) -> Index:
        return index.ceildiv(self._rows, self.threads) if self._is_serial else super().blocks()

    def emit(self, block: Block) -> None:
        if not self._is_serial:
            return super().emit(block)
        row = block.number * block.threads + block.thread

        def one_term(column: Index, state: State) -> State:
            state = self._take_in(partial(self.term, row), column, state)
            self._result.write([row, column], Scalar(state[0], self._carried).cast(self._dtype))
            return state

        start = [self._identity(self._carried).value]
        when(less(row, self._rows), lambda: control.scf_for(self._columns, start, one_term))


class Compact(_Scan):
    def __init__(self, op: routines.CompactOp) -> None:
        self._mask, self._result = Array(op.mask, BOOL), Array(op.destination)
        super().__init__(op, Array(op.counts), "add", 1, index.product(self._mask.shape))

    def term(self, row: Index, column: Index) -> Scalar:
        return self._mask.read(column).cast(I64)

    def give(self, row: Index, column: Index, term: Scalar, total: Scalar) -> None:
        def write() -> None:
            for axis, coordinate in enumerate(narrow.unravel(column, self._mask.shape)):
                self._result.write([total.to_index() - 1, axis], Scalar.from_index(coordinate))

        when(term.ne(0).value, write)
