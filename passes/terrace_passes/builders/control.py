"""Loops and branches whose bodies are Python functions of the values that they carry."""

from collections.abc import Callable, Sequence

from torch_mlir import ir
from torch_mlir.dialects import affine, scf

from terrace_dialects import bindings
from terrace_passes.builders import index, shaped, values
from terrace_passes.builders.index import Index

State = Sequence[ir.Value]
LoopBody = Callable[[Index, State], State]


def current_block() -> ir.Block:
    return ir.InsertionPoint.current.block


def affine_for(extent: Index, state: State, body: LoopBody) -> State:
    """Run `body` for each index below `extent`, whose values must be defined outside all loops."""
    if extent in (0, 1):
        return body(0, state) if extent else state
    bound, operands = index.affine_map([extent], symbols=True)
    loop = affine.AffineForOp(0, bound, iter_args=list(state), upper_bound_operands=operands)
    return fill_loop(loop, "affine.yield", body)


def for_range(start: Index, stop: Index, state: State, body: LoopBody, step: int = 1) -> State:
    loop = scf.ForOp(index.value(start), index.value(stop), index.value(step), list(state))
    return fill_loop(loop, "scf.yield", body)


def scf_for(extent: Index, state: State, body: LoopBody) -> State:
    """Unlike `affine_for`, this may carry tensors and take its extent from anywhere."""
    return for_range(0, extent, state, body)


def repeat(count: Index, state: State, body: LoopBody) -> State:
    """Like `scf_for`, with no loop around a lone step."""
    return body(0, state) if count == 1 else scf_for(count, state, body)


def while_loop(
    state: State, holds: Callable[[State], ir.Value], body: Callable[[State], State]
) -> State:
    types = [value.type for value in state]
    op = bindings.create("scf.while", state, types, regions=2)
    test, trip = (region.blocks.append(*types) for region in op.regions)
    with ir.InsertionPoint(test):
        bindings.create("scf.condition", [holds(list(test.arguments)), *test.arguments])
    with ir.InsertionPoint(trip):
        bindings.create("scf.yield", body(list(trip.arguments)))
    return list(op.results)


def count_while(start: Index, step: int, holds: Callable[[Index], ir.Value]) -> Index:
    """The first of `start`, `start + step` and so on, for which a condition fails."""
    (found,) = while_loop(
        [index.value(start)],
        lambda state: holds(index.of(state[0])),
        lambda state: [index.value(index.of(state[0]) + step)],
    )
    return index.of(found)


def fill_loop(loop: ir.OpView, terminator: str, body: LoopBody) -> State:
    position, *carried = loop.body.arguments
    with ir.InsertionPoint(loop.body):
        bindings.create(terminator, body(index.of(position), carried))
    return list(loop.results)


def nested_loops(
    extents: Sequence[Index],
    state: State,
    body: Callable[[list[Index], State], State],
    loop: Callable[[Index, State, LoopBody], State] = affine_for,
) -> State:
    if not extents:
        return body([], state)

    def inner(first: Index, carried: State) -> State:
        return nested_loops(extents[1:], carried, lambda rest, s: body([first, *rest], s), loop)

    return loop(extents[0], state, inner)


def if_else(
    condition: ir.Value, then_branch: Callable[[], State], else_branch: Callable[[], State]
) -> State:
    """Where one branch gives a vector and the other a scalar, the scalar is broadcast."""
    with bindings.draft_block() as first, bindings.draft_block() as second:
        with ir.InsertionPoint(first):
            if_true = then_branch()
        with ir.InsertionPoint(second):
            if_false = else_branch()
        widths = [
            values.width_of(a) or values.width_of(b) for a, b in zip(if_true, if_false, strict=True)
        ]
        for block, results in ((first, if_true), (second, if_false)):
            with ir.InsertionPoint(block):
                end = bindings.create("scf.yield", list(map(values.splat, results, widths)))
        op = bindings.create(
            "scf.if", [condition], [value.type for value in end.operands], regions=2
        )
        first.append_to(op.regions[0])
        second.append_to(op.regions[1])
    return list(op.results)


Tile = tuple[ir.Value, Sequence[Index], Sequence[Index]]
"""A tensor, and the offsets and sizes of its place in a larger one."""


def forall(
    counts: Sequence[Index],
    destinations: Sequence[ir.Value],
    body: Callable[[list[Index], State], Sequence[Tile]],
) -> State:
    """Independent tasks. Each gives a tile for every destination."""
    bounds = [n if isinstance(n, int) else index.value(n) for n in counts]
    op = scf.ForallOp([0] * len(counts), bounds, [1] * len(counts), list(destinations))
    arguments = list(op.body.arguments)
    positions, shared = arguments[: len(counts)], arguments[len(counts) :]
    with ir.InsertionPoint(op.body):
        tiles = body([index.of(position) for position in positions], shared)
        # The terminator's region may hold nothing but insertions.
        placed = [(tile, *(list(map(index.computed, n)) for n in box)) for tile, *box in tiles]
        with ir.InsertionPoint(scf.InParallelOp().block):
            for (tile, offsets, sizes), whole in zip(placed, shared, strict=True):
                shaped.strided_op("tensor.parallel_insert_slice", [tile, whole], [], offsets, sizes)
    return list(op.results)


def when(condition: ir.Value | None, body: Callable[[], object]) -> None:
    """None stands for a condition that is known to hold."""

    def taken() -> State:
        body()
        return []

    if condition is None:
        taken()
    else:
        if_else(condition, taken, list)
