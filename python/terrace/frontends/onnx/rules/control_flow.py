"""If and Loop."""

from collections.abc import Sequence

import onnx

from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.tensor import Tensor


@rule("If")
def branch(
    node: Node, condition: Tensor, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto
) -> list[Tensor]:
    return ops.if_else(
        condition,
        lambda: node.import_graph(then_branch, []),
        lambda: node.import_graph(else_branch, []),
    )


@rule("Loop")
def loop(
    node: Node,
    trips: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Tensor,
    body: onnx.GraphProto,
) -> list[Tensor]:
    """The loop carries the trip number, the condition, the values, and a stack per scan output."""
    count = len(initial)
    expect(len(body.output) > count, "its body must give a condition and each carried value")
    flag = ops.constant(True) if condition is None else condition
    start = [ops.constant(0, dtypes.I64), flag, *initial]

    def proceeds(trip: Tensor, wanted: Tensor) -> Tensor:
        wanted = ops.constant(True) if condition is None else ops.reshape(wanted, ())
        return wanted if trips is None else wanted & (trip < ops.reshape(trips, ()))

    def step(carried: list[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        wanted, *results = node.import_graph(body, carried[: 2 + count])
        wanted, trip = ops.reshape(wanted, flag.shape), carried[0] + 1
        scans = zip(carried[2 + count :], results[count:], strict=True)
        stacks = [ops.concat([stack, ops.unsqueeze(item, [0])], 0) for stack, item in scans]
        return proceeds(trip, wanted), [trip, wanted, *results[:count], *stacks]

    stacks = []
    if len(body.output) > 1 + count:
        for item in ops.stacked_types(
            lambda state: node.import_graph(body, state)[1 + count :], start
        ):
            stacks.append(ops.broadcast(ops.constant(0, item.dtype), (0, *item.shape)))
    return ops.loop(proceeds(start[0], flag), start + stacks, step)[2:]
