"""Lowerings of ops whose steps depend on each other. Each schedules its own kernel."""

import math
from collections.abc import Callable, Sequence

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import I64
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import TensorType
from terrace_passes.builders import control, index, shaped, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point
from terrace_passes.builders.scalar import Scalar
from terrace_passes.legalize.arithmetic import SCALAR_RULES, overlap
from terrace_passes.legalize.lowering import Lowering, Rules
from terrace_passes.legalize.movement import checked_index, scattered_into

SEQUENTIAL = Rules()


def _as_one_task(
    to: Lowering, destination: ir.Value, body: Callable[[ir.Value], ir.Value]
) -> ir.Value:
    shape = shaped.shape_of(destination)
    origin = [0] * len(shape)

    def task(_: Point, shared: State) -> list[control.Tile]:
        return [(body(shaped.extract_slice(shared[0], origin, shape)), origin, shape)]

    return to.kernel(control.forall([1], [destination], task))[0]


def by_rows(
    to: Lowering, results: Sequence[TensorType], body: Callable[[Index, State], State]
) -> State:
    """One task for each row. `body` fills that row of each result, which it sees as row 0."""
    destinations = [to.empty(result) for result in results]
    shapes = [to.shape((1, *result.shape[1:])) for result in results]

    def task(position: Point, shared: State) -> list[control.Tile]:
        offsets = [position + [0] * (len(shape) - 1) for shape in shapes]
        rows = body(position[0], list(map(shaped.extract_slice, shared, offsets, shapes)))
        return list(zip(rows, offsets, shapes, strict=True))

    return to.kernel(control.forall([to.size(results[0].shape[0])], destinations, task))


def insert_index(position: Index, tensor: ir.Value, place: Point) -> ir.Value:
    return shaped.insert(Scalar.from_index(position).value, tensor, place)


@SEQUENTIAL.lowers(ops.NonZeroOp)
def _nonzero(to: Lowering, op: ops.NonZeroOp) -> ir.Value:
    """One kernel counts, the host allocates, and a second kernel writes the positions."""
    mask, rows = op.mask, op.shape[0]
    assert isinstance(rows, dims.Expr)
    total = to.reduce(
        TensorType((), I64), mask.shape, 0, lambda _, k: [to.read(mask, k)], Scalar.__add__
    )
    to.size.bind({rows: to.load(total, I64, []).to_index()})

    if mask.rank == 0:  # Its one position has no coordinates.
        return to.empty(op.tensor.type)

    def visit(point: Point, state: State) -> State:
        def append() -> State:
            result, row = state[0], index.of(state[1])
            for axis, coordinate in enumerate(point):
                result = insert_index(coordinate, result, [row, axis])
            return [result, index.value(row + 1)]

        return control.if_else(to.read(mask, point).value, append, lambda: state)

    def fill(result: ir.Value) -> ir.Value:
        return control.nested_loops(
            to.shape(mask.shape), [result, index.value(0)], visit, control.scf_for
        )[0]

    return _as_one_task(to, to.empty(op.tensor.type), fill)


@SEQUENTIAL.lowers(ops.ScatterOp)
def _scatter(to: Lowering, op: ops.ScatterOp) -> ir.Value:
    source, updates, dtype = op.source, op.updates, op.source.dtype
    last = source.shape[-1] if source.rank > 1 else 1
    run = math.gcd(last, 16) if isinstance(last, int) else 1
    runs = (*source.shape[1:-1], *(size // run for size in source.shape[1:][-1:]))

    def update_row(row: Index, state: State) -> State:
        given = to.read(op.indices, [row]).to_index()
        target = checked_index(given, to.size(source.shape[0]), op.wrap)

        def update(inner: Point, state: State) -> State:
            """LLVM makes one vector of a run's neighbouring loads, and of its stores."""
            (result,) = state
            points = [[*inner[:-1], *(x * run + i for x in inner[-1:])] for i in range(run)]
            for point, new in [(x, to.read(updates, [row, *x])) for x in points]:
                if op.kind != "replace":
                    new = SCALAR_RULES[op.kind](to.load(result, dtype, [target, *point]), new)
                result = shaped.insert(new.store(dtype), result, [target, *point])
            return [result]

        return control.nested_loops(to.shape(runs), state, update, control.scf_for)

    result, count = scattered_into(to, op), to.size(updates.shape[0])
    return _as_one_task(to, result, lambda whole: control.scf_for(count, [whole], update_row)[0])


@SEQUENTIAL.lowers(ops.ScanOp)
def _scan(to: Lowering, op: ops.ScanOp) -> ir.Value:
    """A total of floats is kept in f64, or a long one would stop growing."""
    source, dtype = op.source, op.source.dtype
    rounds = dtypes.is_float(dtype) and op.kind in ("add", "mul")
    wide = dtypes.F64 if rounds else dtypes.arithmetic_type(dtype)

    def scan_row(row: Index, results: State) -> State:
        def step(i: Index, state: State) -> State:
            term = to.read(source, [row, i]).cast(wide)
            total = SCALAR_RULES[op.kind](Scalar(state[1], wide), term)
            return [shaped.insert(total.store(dtype), state[0], [0, i]), total.value]

        start = Scalar.constant(ops.identity_of(op.kind, dtype), wide)
        return control.scf_for(to.size(source.shape[1]), [*results, start.value], step)[:1]

    return by_rows(to, [source.type], scan_row)[0]


@SEQUENTIAL.lowers(ops.NmsOp)
def _nms(to: Lowering, op: ops.NmsOp) -> ir.Value:
    """Each box is compared only with those kept so far, which a second result lists."""

    def suppress_row(row: Index, results: State) -> State:
        def box(i: Index) -> list[Scalar]:
            return [to.read(op.boxes, [row, i, corner]) for corner in range(4)]

        def visit(i: Index, state: State) -> State:
            flags, kept, restarts = state[0], state[1], to.read(op.restarts, [row, i])
            count = index.select(restarts.value, 0, index.of(state[2]))
            own, threshold = box(i), to.read(op.threshold, [])
            eligible = to.read(op.candidates, [row, i]) & (
                Scalar.from_index(count) < to.read(op.limit, [])
            )

            def compare(j: Index, clear: State) -> State:
                overlaps = threshold < overlap(box(to.load(kept, I64, [0, j]).to_index()), own)
                return [
                    values.select(overlaps.value, Scalar.constant(0, dtypes.BOOL).value, clear[0])
                ]

            (keep,) = control.scf_for(
                index.select(eligible.value, count, 0), [eligible.value], compare
            )
            flags = shaped.insert(Scalar(keep, dtypes.BOOL).store(dtypes.BOOL), flags, [0, i])
            kept = insert_index(i, kept, [0, count])
            return [flags, kept, index.value(index.select(keep, count + 1, count))]

        return control.scf_for(to.size(op.boxes.shape[1]), [*results, index.value(0)], visit)[:2]

    return by_rows(to, [op.tensor.type, TensorType(op.tensor.shape, I64)], suppress_row)[0]
