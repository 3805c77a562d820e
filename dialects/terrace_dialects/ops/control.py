"""Branches and loops, as `scf.if` and `scf.while` on the dialect's tensors.

A size that differs between paths is a new symbol where the paths meet. A loop's symbols stand for
the current sizes inside its body, and for the final ones after it.
"""

from collections.abc import Callable, Sequence

from torch_mlir import ir

from terrace_dialects import bindings, dtypes
from terrace_dialects.definition import Op, expect
from terrace_dialects.errors import NotSupported
from terrace_dialects.ops.base import constant, known_value
from terrace_dialects.ops.indexing import scatter
from terrace_dialects.ops.movement import broadcast, reshape
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor, TensorType
from terrace_dialects.workspace import Workspace

Branch = Callable[[], Sequence[Tensor]]
Body = Callable[[list[Tensor]], tuple[Tensor, Sequence[Tensor]]]


class GeneralizeOp(Op, name="generalize"):
    """The same tensor under the type of a place where paths meet, to be passed there.

    It is not pure, which keeps alive a branch or loop whose sizes are all that is used of it.

    `"terrace.generalize"(%x) : (tensor<3x4xf32>) -> tensor<?x4xf32, ["_0", 4]>`
    """

    source: Tensor

    def check(self) -> None:
        source, result = self.source, Tensor(self.result)
        sizes = zip(source.shape, result.shape, strict=False)
        fits = all(old == new or dims.is_data_symbol(new) for old, new in sizes)
        alike = (source.dtype, source.rank) == (result.dtype, result.rank)
        expect(fits and alike, f"cannot pass {source.type} as {result.type}")


def _passed_as(values: Sequence[Tensor], types: Sequence[TensorType]) -> list[ir.Value]:
    return [
        tensor.value
        if tensor.type == wanted
        else GeneralizeOp.create([wanted.to_mlir()], source=tensor).result
        for tensor, wanted in zip(values, types, strict=True)
    ]


def _flag(condition: Tensor) -> ir.Value:
    expect(condition.dtype == dtypes.BOOL, f"a condition must be bool, not {condition.dtype}")
    scalar = reshape(condition, ()).value
    return bindings.create("tensor.extract", [scalar], [dtypes.to_mlir(dtypes.BOOL)]).result


def _join(first: TensorType, second: TensorType, keep: set[dims.Dim]) -> TensorType:
    """A type that holds both. Symbols of `first` that are in `keep` already stand for any size."""
    expect(first.dtype == second.dtype, f"a value is {first} on one path and {second} on another")
    if len(first.shape) != len(second.shape):
        raise NotSupported(f"a value's rank depends on the path taken: {first} or {second}")
    sizes = zip(first.shape, second.shape, strict=True)
    new_symbol = Workspace.current().new_symbol
    return first.with_shape([a if a == b or a in keep else new_symbol() for a, b in sizes])


def if_else(condition: Tensor, then_branch: Branch, else_branch: Branch) -> list[Tensor]:
    known = known_value(reshape(condition, ()))
    if known is not None and known.dtype != object:
        return list(then_branch() if known else else_branch())
    flag = _flag(condition)
    with bindings.draft_block() as first, bindings.draft_block() as second:
        with ir.InsertionPoint(first):
            if_true = then_branch()
        with ir.InsertionPoint(second):
            if_false = else_branch()
        expect(len(if_true) == len(if_false), "the branches give different numbers of values")
        types = [_join(a.type, b.type, set()) for a, b in zip(if_true, if_false, strict=True)]
        op = bindings.create("scf.if", [flag], [t.to_mlir() for t in types], regions=2)
        for block, values, region in zip(
            (first, second), (if_true, if_false), op.regions, strict=True
        ):
            with ir.InsertionPoint(block):
                bindings.create("scf.yield", _passed_as(values, types))
            block.append_to(region)
    return [Tensor(result) for result in op.results]


def loop(condition: Tensor, initial: Sequence[Tensor], body: Body) -> list[Tensor]:
    """While the condition holds, `body` gives the next condition and the next values.

    It is built on the initial types, and again on wider ones until they stop changing.
    """
    types = [value.type for value in initial]
    varying: set[dims.Dim] = set()
    while True:
        with bindings.draft_block([t.to_mlir() for t in types]) as step:
            with ir.InsertionPoint(step):
                proceed, values = body([Tensor(argument) for argument in step.arguments])
            expect(len(values) == len(types), "a loop's body must give each value that it takes")
            wider = [_join(old, new.type, varying) for old, new in zip(types, values, strict=True)]
            if wider == types:
                with ir.InsertionPoint(step):
                    bindings.create("scf.yield", [_flag(proceed), *_passed_as(values, types)])
                return _while([_flag(condition), *_passed_as(initial, types)], step)
        varying |= {n for t in wider for n in t.shape} - {n for t in types for n in t.shape}
        types = wider


def _while(operands: list[ir.Value], step: ir.Block) -> list[Tensor]:
    types = [operand.type for operand in operands]
    op = bindings.create("scf.while", operands, types[1:], regions=2)
    test = op.regions[0].blocks.append(*types)
    with ir.InsertionPoint(test):
        bindings.create("scf.condition", list(test.arguments))
    step.append_to(op.regions[1])
    return [Tensor(result) for result in op.results]


def stacked_types(
    build: Callable[[list[Tensor]], Sequence[Tensor]], carried: Sequence[Tensor]
) -> list[TensorType]:
    """The types of the items that a loop's body will give, from a trial whose ops are not kept."""
    first_inner = Workspace.current().new_symbol()
    with bindings.draft_block([x.value.type for x in carried]) as block, ir.InsertionPoint(block):
        types = [item.type for item in build([Tensor(argument) for argument in block.arguments])]
    symbols = {symbol for item in types for size in item.shape for symbol in dims.symbols_in(size)}
    if any(dims.symbol_number(symbol) > dims.symbol_number(first_inner) for symbol in symbols):
        raise NotSupported(
            "a result that is stacked over a loop's trips has a shape that depends on data"
        )
    return types


Step = Callable[[Tensor, list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def counted_loop(
    count: dims.Dim, initial: Sequence[Tensor], step: Step
) -> tuple[list[Tensor], list[Tensor]]:
    """`step(trip, values)` gives the next values, and items to stack along a new first axis.

    Gives the last values and the stacks, which are filled in place. Items keep one shape.
    """
    first, carried = constant(0, dtypes.I64), len(initial)
    items = stacked_types(lambda state: step(state[0], state[1:])[1], [first, *initial])
    stacks = [broadcast(constant(0, item.dtype), (count, *item.shape)) for item in items]

    def body(state: list[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        trip, *rest = state
        values, new_items = step(trip, rest[:carried])
        filled = [
            scatter(stack, trip, item)
            for stack, item in zip(rest[carried:], new_items, strict=True)
        ]
        return trip + 1 < count, [trip + 1, *values, *filled]

    results = loop(first < count, [first, *initial, *stacks], body)[1:]
    return results[:carried], results[carried:]
