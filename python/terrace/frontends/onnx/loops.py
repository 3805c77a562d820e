"""The loop that both Loop and Scan are built on: it carries values, and stacks one item a trip."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from terrace.frontends.onnx.containers import PackedSequence, TensorList, Value
from terrace.frontends.onnx.paths import Junction, Widened, hide_zeros
from terrace_dialects import dtypes, ops
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

Step = Callable[[Tensor, list[Value]], tuple[Tensor | None, Sequence[Value], Sequence[Tensor]]]
"""From the trip's number and values: whether to go on (None for yes), the next values, items."""
Results = tuple[list[Value], list[Tensor]]


class _NotCounted(Exception):
    """The shapes of the stacks are not known before the loop starts."""


def known_truth(condition: Tensor) -> bool | None:
    known = ops.known_value(ops.reshape(condition, ()))
    return None if known is None or known.dtype == object else bool(known)


def _stays_true(condition: Tensor | None) -> bool:
    return condition is None or known_truth(condition) is True


def repeat(
    trips: Dim | None, condition: Tensor | None, initial: Sequence[Value], step: Step
) -> Results:
    """Run `step` while the condition holds, at most `trips` times. Items must keep one shape."""
    if trips is not None and trips != 0 and _stays_true(condition):
        with suppress(_NotCounted):
            return _counted(trips, initial, step)
    return _general(trips, condition, initial, step)


def unrolled(
    trips: Dim | None, condition: Tensor | None, initial: Sequence[Value], step: Step
) -> Results | None:
    """A copy of the body for each trip, if a loop would lose sizes that grow by a known amount.

    None if the first trip changes no size, or if the condition may end the loop early. The trips
    that were built until then are left unused.
    """
    assert isinstance(trips, int)
    values, trip_items = list(initial), []
    for trip in range(trips):
        if not _stays_true(condition):
            return None
        condition, following, items = step(ops.constant(trip, dtypes.I64), values)
        if trip == 0 and list(map(_extent, following)) == list(map(_extent, initial)):
            return None
        values = list(following)
        trip_items.append([ops.unsqueeze(item, [0]) for item in items])
    return values, [ops.concat(items, 0) for items in zip(*trip_items, strict=True)]


def _extent(value: Value) -> object:
    """What is known of a value's size."""
    if isinstance(value, TensorList):
        return [item.shape for item in value.items]
    return value.shape if isinstance(value, Tensor) else None


def _counted(trips: Dim, initial: Sequence[Value], step: Step) -> Results:
    junction = Junction()

    def body(trip: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], Sequence[Tensor]]:
        wanted, values, items = step(trip, junction.unflatten(carried))
        are_sized = all(junction.is_outer(size) for item in items for size in item.shape)
        if not (are_sized and _stays_true(wanted)):
            raise _NotCounted
        return junction.flatten(values), items

    while True:
        with suppress(Widened):
            start = [hide_zeros(tensor) for tensor in junction.flatten(initial)]
            last, stacks = ops.counted_loop(trips, start, body)
            return junction.unflatten(last), stacks


def _general(
    trips: Dim | None, condition: Tensor | None, initial: Sequence[Value], step: Step
) -> Results:
    """Items are gathered in sequences, which are carried after the loop's own values."""
    junction, count, values = Junction(), len(initial), list(initial)

    def proceeds(trip: Tensor, wanted: Tensor | None) -> Tensor:
        wanted = ops.constant(True) if wanted is None else ops.reshape(wanted, ())
        return wanted if trips is None else wanted & (trip < trips)

    def body(carried: list[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        nonlocal junction
        trip, state = carried[0], junction.unflatten(carried[1:])
        wanted, results, items = step(trip, state[:count])
        if len(values) < count + len(items):  # Only now are the items' types known.
            values.extend(TensorList(item.dtype) for item in items)
            junction = Junction()
            raise Widened
        gathered = map(_appended, state[count:], items)
        return proceeds(trip + 1, wanted), [trip + 1, *junction.flatten([*results, *gathered])]

    first = ops.constant(0, dtypes.I64)
    while True:
        with suppress(Widened):
            start = [hide_zeros(tensor) for tensor in junction.flatten(values)]
            carried = ops.loop(proceeds(first, condition), [first, *start], body)
            last = junction.unflatten(carried[1:])
            return last[:count], [_stacked(sequence) for sequence in last[count:]]


def _appended(sequence: Value, item: Tensor) -> Value:
    if isinstance(sequence, PackedSequence):
        return sequence.spliced(sequence.length, sequence.length, [item])
    return TensorList(item.dtype, (item,))


def _stacked(sequence: Value) -> Tensor:
    assert isinstance(sequence, PackedSequence)
    return sequence.stacked()
