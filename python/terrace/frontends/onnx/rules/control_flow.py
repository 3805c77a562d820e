"""If, Loop and Scan."""

from collections.abc import Sequence

import onnx

from terrace.frontends.onnx import branches, loops, protos
from terrace.frontends.onnx.containers import Value, as_tensor, read_size
from terrace.frontends.onnx.paths import hide_zeros
from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

_Stepped = tuple[Tensor | None, Sequence[Value], Sequence[Tensor]]


def _condition(value: Value) -> Tensor:
    flag = as_tensor(value, "a condition")
    expect(flag.dtype == dtypes.BOOL, f"a condition must be bool, not {flag.dtype}")
    return ops.reshape(flag, ())


@rule("If")
def branch(
    node: Node, condition: Tensor, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto
) -> list[Value]:
    flag = _condition(condition)
    counts = len(then_branch.output), len(else_branch.output)
    expect(counts[0] == counts[1] >= node.output_count, "each branch must give each of its outputs")

    def path(truth: bool) -> list[Value]:
        return node.import_graph(then_branch if truth else else_branch, [])

    key = branches.condition_of(condition)
    if (known := node.branches.decided.get(key, loops.known_truth(flag))) is not None:
        return path(known)
    try:
        return node.branches.join(key, path)
    except branches.RanksDiffer:
        if (usual := _assume_no_size_is_zero(flag)) is None:
            raise
        return path(usual)


def _assume_no_size_is_zero(condition: Tensor) -> bool | None:
    """Decide a condition that only an empty tensor could change, and check that none does.

    PyTorch exports `x[:, -1:].squeeze(1)` as a branch on whether the slice has one element.
    """
    known = ops.known_value(condition)
    if known is None:
        return None
    flag = known.item()
    usual = dims.substitute(flag, {symbol: symbol + 1 for symbol in dims.symbols_in(flag)})
    if not isinstance(usual, int):
        return None
    ops.require(dims.equal(flag, usual), "an empty tensor would give this result another rank")
    return bool(usual)


def _has_seed(graph: onnx.GraphProto) -> bool:
    """A seeded random op tells a loop's trips apart only while there is a loop."""
    nodes = protos.nested_nodes(graph.node)
    return any(attribute.name == "seed" for node in nodes for attribute in node.attribute)


def _items(values: Sequence[Value]) -> list[Tensor]:
    return [as_tensor(value, "a scan output") for value in values]


def _declared_rank(value: onnx.ValueInfoProto, otherwise: int) -> int:
    """As in ONNX Runtime, a body may take its counter and its condition as vectors of one."""
    tensor = value.type.tensor_type
    return min(len(tensor.shape.dim), 1) if tensor.HasField("shape") else otherwise


@rule("Loop", takes_containers=True)
def loop(
    node: Node,
    trips: Value | None = None,
    condition: Value | None = None,
    *initial: Value,
    body: onnx.GraphProto,
) -> list[Value]:
    """With a trip count and no condition to start from, the body's own condition is ignored."""
    count, limit = len(initial), None
    expect(len(body.output) > count, "its body must give a condition and each carried value")
    expect(len(body.output) > node.output_count, "its body must give each of its outputs")
    if trips is None and condition is None:  # Only the body's condition could end such a loop.
        condition = ops.constant(True)
    if trips is not None:
        trips = as_tensor(trips, "the trip count")
        expect(dtypes.is_integer(trips.dtype), f"the trip count cannot be {trips.dtype}")
        limit = read_size(trips)
    flag = None if condition is None else _condition(condition)
    expect(len(body.input) >= 2, "its body must take the trip's number and a condition")
    trip_rank = _declared_rank(body.input[0], 0)
    rank = _declared_rank(body.input[1], condition.rank if isinstance(condition, Tensor) else 0)

    def step(trip: Tensor, values: list[Value]) -> _Stepped:
        # The body runs only while its condition is true. Saying so shows when that never changes.
        true = ops.with_rank(ops.constant(True), rank)
        wanted, *results = node.import_graph(body, [ops.with_rank(trip, trip_rank), true, *values])
        return (
            None if flag is None else _condition(wanted),
            results[:count],
            _items(results[count:]),
        )

    with node.budget.inside("loops"):
        unrolled = None
        if isinstance(limit, int) and node.budget.may_unroll(limit, body) and not _has_seed(body):
            with node.budget.unrolling(limit):
                unrolled = loops.unrolled(limit, flag, initial, step)
        last, stacks = unrolled or loops.repeat(limit, flag, initial, step)
    return [*last, *stacks]


def _one_each(given: Sequence[int] | None, count: int, what: str) -> Sequence[int]:
    expect(given is None or len(given) == count, f"{what} must have {count} values")
    return [0] * count if given is None else given


def _reversals(given: Sequence[int] | None, count: int, what: str) -> list[bool]:
    directions = _one_each(given, count, what)
    expect(set(directions) <= {0, 1}, f"{what} may hold only 0 and 1")
    return [direction == 1 for direction in directions]


def _split_operands(
    node: Node, operands: Sequence[Tensor], scanned: int, body: onnx.GraphProto
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    expect(0 < scanned <= len(operands), f"it cannot scan {scanned} of {len(operands)} inputs")
    needed = max(len(operands) - scanned, node.output_count)
    expect(len(body.output) >= needed, "its body must give each state and each output")
    return operands[:-scanned], operands[-scanned:]


def _shared_size(tensors: Sequence[Tensor], axis: int) -> Dim:
    sizes = [x.shape[x.axis(axis)] for x in tensors]
    for size in sizes:
        ops.require(dims.equal(sizes[0], size), "its inputs have {} and {} items", sizes[0], size)
    return min(sizes, key=lambda size: isinstance(size, dims.Expr))


def _scan_rows(
    node: Node,
    body: onnx.GraphProto,
    length: Dim,
    states: Sequence[Tensor],
    inputs: Sequence[Tensor],
    reversals: Sequence[bool],
) -> tuple[list[Tensor], list[Tensor]]:
    """Scan the first `length` items along axis 0."""
    sources = [hide_zeros(x) if length == 0 else x for x in inputs]

    def step(trip: Tensor, values: list[Value]) -> _Stepped:
        rows = [
            ops.conform(
                ops.gather(source, length - 1 - trip if is_reversed else trip, 0, wrap=False),
                x.shape[1:],
                "an item",
            )
            for x, source, is_reversed in zip(inputs, sources, reversals, strict=True)
        ]
        results = _items(node.import_graph(body, [*values, *rows]))
        return None, results[: len(states)], results[len(states) :]

    with node.budget.inside("loops"):
        last, stacks = loops.repeat(length, None, states, step)
    return _items(last), [ops.conform(x, (length, *x.shape[1:]), "a scan output") for x in stacks]


@rule("Scan", since=9)
def scan(
    node: Node,
    *operands: Tensor,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> list[Tensor]:
    states, inputs = _split_operands(node, operands, num_scan_inputs, body)
    axes = _one_each(scan_input_axes, len(inputs), "scan_input_axes")
    inputs = [ops.move_axis(x, axis, 0) for x, axis in zip(inputs, axes, strict=True)]
    reversals = _reversals(scan_input_directions, len(inputs), "scan_input_directions")
    length = _shared_size(inputs, 0)
    results, stacks = _scan_rows(node, body, length, states, inputs, reversals)
    axes = _one_each(scan_output_axes, len(stacks), "scan_output_axes")
    reversals = _reversals(scan_output_directions, len(stacks), "scan_output_directions")
    for stack, axis, is_reversed in zip(stacks, axes, reversals, strict=True):
        if is_reversed:
            stack = ops.strided_slice(stack, 0, None, None, -1)
        results.append(ops.move_axis(stack, 0, axis))
    return results


@rule("Scan", since=8)
def batched_scan(
    node: Node,
    sequence_lens: Tensor | None = None,
    *operands: Tensor,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> list[Tensor]:
    """Axis 0 is a batch, whose members are scanned in turn. Short ones are padded with zeros."""
    states, inputs = _split_operands(node, operands, num_scan_inputs, body)
    reversals = _reversals(directions, len(inputs), "directions")
    batched = operands if sequence_lens is None else (*operands, sequence_lens)
    batch, longest = _shared_size(batched, 0), _shared_size(inputs, 1)
    batched = tuple(hide_zeros(x) if batch == 0 else x for x in batched)

    def step(member: Tensor, _: list[Value]) -> _Stepped:
        own, length = [ops.gather(x, member, 0, wrap=False) for x in batched], longest
        if sequence_lens is not None:
            (given,) = ops.read_sizes(ops.reshape(own.pop(), ()))
            fits = dims.less_equal(0, given) * dims.less_equal(given, longest)
            ops.require(fits, "a sequence of length {} does not fit in {}", given, longest)
            length = ops.named(dims.maximum(given, 0))
        count = len(states)
        last, stacks = _scan_rows(node, body, length, own[:count], own[count:], reversals)
        padded = [ops.pad(x, [0] * x.rank, [longest - length, *[0] * (x.rank - 1)]) for x in stacks]
        return None, [], [*last, *padded]

    return loops.repeat(batch, None, [], step)[1]
