"""Attention, a block of keys at a time, with a running softmax. No other scores are ever stored.

A task has some queries of one head. With many, it transposes each block of keys once, and takes
both products in register tiles. With few, it reads the keys as they lie, once for each query.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import memref, vector

from terrace_dialects.dtypes import F32
from terrace_passes.analysis.attention import Attending
from terrace_passes.analysis.contraction import Contraction, Factor
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, totals, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Lane, Point, placed
from terrace_passes.builders.scalar import Scalar
from terrace_passes.cpu.lanes import VectorLanes
from terrace_passes.cpu.memory import VectorBuffer
from terrace_passes.cpu.registers import sums_of, transposed
from terrace_passes.cpu.schedule import Schedule
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.legalize import elementary
from terrace_passes.legalize.arithmetic import SCALAR_RULES

_KEYS = 64
_ROWS = 6
"""Of a register tile."""
_TASK_ROWS = 16 * _ROWS
_FEW_ROWS = 3
_FAR_BELOW = -1e30
"""A masked score below this has a weight of exactly 0, once its query has a real score."""


def schedule_attention(steps: Sequence[Step]) -> list[Schedule]:
    attending = Attending.of(steps[-1].first)
    assert attending
    tile = [1] * (attending.nest.rank - 1) + [0]
    queries = steps[-1].typical_extents[attending.op.rows]
    is_fixed = attending.nest.static_extents()[attending.op.rows] == queries
    tile[attending.op.rows] = 1 if is_fixed and queries <= _FEW_ROWS else _TASK_ROWS
    return [Schedule([], []), Schedule(tile, range(len(tile)))]


class _Stack:
    """A small matrix of f32."""

    def __init__(self, rows: int, columns: int) -> None:
        kind = ir.MemRefType.get([rows, columns], ir.F32Type.get())
        self._memory = memref.alloca(kind, [], [], alignment=64)

    def get(self, row: Index, column: Index = 0, width: int = 0) -> Scalar:
        position = [index.value(row), index.value(column)]
        if not width:
            return Scalar(memref.load(self._memory, position), F32)
        kind = ir.VectorType.get([width], ir.F32Type.get())
        return Scalar(vector.load(kind, self._memory, position), F32)

    def put(self, value: Scalar, row: Index, column: Index = 0) -> None:
        store = vector.store if values.width_of(value.value) else memref.store
        store(value.value, self._memory, [index.value(row), index.value(column)])


def _each(count: Index, body: Callable[[Index], object]) -> None:
    def step(position: Index, _: State) -> State:
        body(position)
        return []

    control.repeat(count, [], step)


def _filled(number: float, width: int) -> Scalar:
    return Scalar(values.splat(Scalar.constant(number, F32).value, width), F32)


def _pieces(size: int, widest: int) -> list[tuple[int, int]]:
    """Starts and widths, which are powers of two."""
    found, start = [], 0
    while start < size:
        found.append((start, min(widest, 1 << (size - start).bit_length() - 1)))
        start += found[-1][1]
    return found


class Attention:
    def __init__(self, scoring: Step, weighing: Step, target: CpuTarget) -> None:
        product, attending = Contraction.of(scoring.first), Attending.of(weighing.first)
        assert product and attending
        self._scoring, self._weighing = scoring, weighing
        self._product, self._attending = product, attending
        sources = {*scoring.buffers, *weighing.buffers} - {scoring.last.destination}
        buffers = [x for x in [*scoring.buffers, *weighing.buffers] if x in sources]
        self._lanes = VectorLanes({x: VectorBuffer(x) for x in buffers}, _KEYS, target)
        self._register, self._panel = target.lanes(4), min(target.panel_width(F32), _KEYS)
        extents = [index.computed(n) for n in weighing.first.extents()]
        self._row_count, self._key_count = extents[attending.op.rows], extents[-1]
        self._depth = scoring.first.static_extents()[-1]
        self._columns = weighing.first.static_extents()[-2]
        self._queries, self._turned_keys = (
            _Stack(_TASK_ROWS, self._depth),
            _Stack(self._depth, _KEYS),
        )
        self._scores, self._results = _Stack(_ROWS, _KEYS), _Stack(_TASK_ROWS, self._columns)
        self._largest, self._sums = _Stack(_TASK_ROWS, 1), _Stack(_TASK_ROWS, 1)
        self._fading = _Stack(_ROWS, 1)

    def _point(self, row: Index, column: Index = 0) -> Point:
        """Rows beyond the last repeat it."""
        rank, row = self._weighing.first.rank, index.minimum(row, self._row_count - 1)
        return placed([0] * rank, [self._attending.op.rows, rank - 1], [row, column])

    def _read(self, factor: Factor, point: Callable[[Index], Point], width: int) -> Scalar:
        with self._lanes.apart(width):
            stored = self._lanes.evaluate(factor, point(index.of(Lane(width))))
        return Scalar.load(values.splat(stored, width), factor.dtype)

    def _key(self, key: Index, first: Index, width: int) -> Scalar:
        """Keys beyond the last repeat it."""
        point = self._attending.score_at(self._point(0), index.minimum(key, self._key_count - 1))
        return self._read(self._product.right, lambda lane: [*point, first + lane], width)

    def _seen_by(self, row: Index) -> Index:
        limit = self._attending.limit_at(self._point(row))
        return self._key_count if limit is None else index.minimum(limit, self._key_count)

    def _masked(self, row: Index, first_key: Index, products: Scalar) -> Scalar:
        """The scores, which are minus infinity for the keys that a query cannot see."""
        lanes, key = self._lanes, first_key + index.of(Lane(_KEYS))
        point = self._attending.score_at(self._point(row), key)
        with lanes.partly(self._key_count - first_key):
            (scores,) = lanes.results(self._scoring, [point], [products.value])
        with lanes.partly(self._seen_by(row) - first_key):
            scaled = Scalar(scores, F32) * self._attending.op.scale
            return Scalar(
                values.select(lanes.mask, scaled.value, scaled.like(-math.inf).value), F32
            )

    def _is_open(self, top: Index, count: int, first_key: Index) -> ir.Value:
        """Whether a block can matter to some of these queries, as its masks alone tell."""
        is_reached = index.compare("slt", first_key, self._seen_by(top + count - 1))
        if not self._scoring.epilogue:
            return is_reached

        def look(row: Index, state: State) -> State:
            has_a_score = Scalar.constant(_FAR_BELOW / 10, F32) < self._largest.get(top + row)
            least = has_a_score.select(Scalar.constant(_FAR_BELOW, F32), float(np.finfo(F32).min))
            is_shut = self._masked(top + row, first_key, _filled(0, _KEYS)) < least
            return [
                values.apply("arith.andi", [state[0], totals.across_lanes("and", is_shut.value)])
            ]

        (are_shut,) = control.repeat(count, [is_reached], look)
        return values.apply("arith.xori", [are_shut, is_reached])

    def _turn_keys(self, first_key: Index) -> None:
        def turn(group: Index) -> None:
            for first, side in _pieces(self._depth, self._register):
                for column in range(0, self._register, side):
                    start = group * self._register + column
                    square = [
                        self._key(first_key + start + i, first, side).value for i in range(side)
                    ]
                    for row, turned in enumerate(transposed(square), first):
                        self._turned_keys.put(Scalar(turned, F32), row, start)

        _each(_KEYS // self._register, turn)

    def _score_a_tile(self, top: Index) -> None:
        def panel(number: Index) -> None:
            def term(k: Index, state: State) -> State:
                keys = self._turned_keys.get(k, number * self._panel, self._panel).value
                queries = (self._queries.get(top + row, k).value for row in range(_ROWS))
                return [
                    values.multiply_add(x, keys, own) for x, own in zip(queries, state, strict=True)
                ]

            found = control.scf_for(self._depth, [_filled(0, self._panel).value] * _ROWS, term)
            for row, scores in enumerate(found):
                self._scores.put(Scalar(scores, F32), row, number * self._panel)

        _each(_KEYS // self._panel, panel)

    def _score_a_row(self, row: Index, first_key: Index) -> None:
        width = math.gcd(self._depth, self._register)

        def group(number: Index) -> None:
            parts = [_filled(0, width)] * width
            for first in range(0, self._depth, width):
                query = self._queries.get(row, first, width)
                keys = (
                    self._key(first_key + number * width + i, first, width) for i in range(width)
                )
                parts = [
                    Scalar(values.multiply_add(query.value, key.value, own.value), F32)
                    for key, own in zip(keys, parts, strict=True)
                ]
            self._scores.put(Scalar(sums_of([x.value for x in parts]), F32), 0, number * width)

        _each(_KEYS // width, group)

    def _weigh(self, top: Index, own: Index, first_key: Index) -> None:
        """Turn a row of products into weights, and note how much the earlier ones fade."""
        row = top + own
        scores = self._masked(row, first_key, self._scores.get(own, 0, _KEYS))
        before = self._largest.get(row)
        largest = SCALAR_RULES["max"](
            before, Scalar(totals.across_lanes("maximumf", scores.value), F32)
        )
        base = largest.eq(-math.inf).select(largest.like(0), largest)
        weights, fading = elementary.exp(scores - base), elementary.exp(before - base)
        added = Scalar(totals.across_lanes("add", weights.value), F32)
        self._sums.put(self._sums.get(row) * fading + added, row)
        self._largest.put(largest, row)
        self._scores.put(weights, own)
        self._fading.put(fading, own)

    def _add_values(self, top: Index, count: int, first_key: Index) -> None:
        keys = index.minimum(self._key_count - first_key, _KEYS)
        for first, width in _pieces(self._columns, self._panel * (1 if count > 1 else 2)):

            def term(key: Index, state: State, first: int = first, width: int = width) -> State:
                point = lambda lane: [*self._point(0, first + lane), first_key + key]  # noqa: E731
                row = self._read(self._attending.value, point, width).value
                weights = (self._scores.get(own, key).value for own in range(count))
                return [
                    values.multiply_add(x, row, own) for x, own in zip(weights, state, strict=True)
                ]

            faded = [
                self._results.get(top + i, first, width) * self._fading.get(i) for i in range(count)
            ]
            for own, result in enumerate(control.scf_for(keys, [x.value for x in faded], term)):
                self._results.put(Scalar(result, F32), top + own, first)

    def _take_in(self, top: Index, count: int, first_key: Index) -> None:
        _each(count, lambda own: self._weigh(top, own, first_key))
        self._add_values(top, count, first_key)

    def _by_rows(self, first_key: Index) -> None:
        def take_in(row: Index) -> None:
            self._score_a_row(row, first_key)
            self._take_in(row, 1, first_key)

        _each(
            self._row_count,
            lambda row: control.when(self._is_open(row, 1, first_key), lambda: take_in(row)),
        )

    def _by_tiles(self, first_key: Index) -> None:
        def tile(number: Index, state: State) -> State:
            def take_in() -> State:
                control.when(state[0], lambda: self._turn_keys(first_key))
                self._score_a_tile(number * _ROWS)
                self._take_in(number * _ROWS, _ROWS, first_key)
                return [values.constant(0, values.integer(1))]

            return control.if_else(
                self._is_open(number * _ROWS, _ROWS, first_key), take_in, lambda: state
            )

        are_unturned = values.constant(1, values.integer(1))
        control.scf_for(index.ceildiv(self._row_count, _ROWS), [are_unturned], tile)

    def _start(self, row: Index) -> None:
        point = self._attending.score_at(self._point(row), 0)
        for first, width in _pieces(self._depth, self._panel):
            query = self._read(
                self._product.left, lambda lane, first=first: [*point, first + lane], width
            )  # type: ignore[misc]
            self._queries.put(query, row, first)
        for first, width in _pieces(self._columns, self._panel):
            self._results.put(_filled(0, width), row, first)
        self._largest.put(Scalar.constant(-math.inf, F32), row)
        self._sums.put(Scalar.constant(0, F32), row)

    def _finish(self, row: Index) -> None:
        total, zeros = self._sums.get(row), self._attending.op.zeros
        is_zero = Scalar.from_index(self._key_count).eq(0)
        if zeros != "never":
            is_zero |= total.eq(0) | total.ne(total) if zeros == "nan" else total.eq(0)
        for first, width in _pieces(self._columns, self._panel):
            result = is_zero.select(_filled(0, width), self._results.get(row, first, width) / total)
            with self._lanes.apart(width):
                point = self._point(row, first + index.of(Lane(width)))
                self._lanes.finish(self._weighing, [point], [result.value])

    def emit(self) -> None:
        count = self._row_count
        blocks = index.ceildiv(index.maximum(self._seen_by(count - 1), 0), _KEYS)

        def over_keys(take_in: Callable[[Index], None]) -> State:
            _each(blocks, lambda number: take_in(number * _KEYS))
            return []

        _each(index.ceildiv(count, _ROWS) * _ROWS, self._start)
        if isinstance(count, int):
            over_keys(self._by_rows if count <= _FEW_ROWS else self._by_tiles)
        else:
            are_few = index.compare("sle", count, _FEW_ROWS)
            control.if_else(
                are_few, lambda: over_keys(self._by_rows), lambda: over_keys(self._by_tiles)
            )
        _each(count, self._finish)
