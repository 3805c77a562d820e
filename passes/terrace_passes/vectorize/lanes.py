"""Running a nest's body on several lanes at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from torch_mlir import ir
from torch_mlir.dialects import vector

from terrace_dialects import bindings
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Lane
from terrace_passes.builders.replay import Replayer
from terrace_passes.vectorize.memory import Buffer

_NARROWEST = 4


def reduce_lanes(kind: str, lanes: ir.Value) -> ir.Value:
    attributes = {"kind": ir.Attribute.parse(f"#vector.kind<{kind}>")}
    if isinstance(lanes.type.element_type, ir.FloatType):
        attributes["fastmath"] = values.fastmath("reassoc")  # The lanes have no order to keep.
    return bindings.create(
        "vector.reduction", [lanes], [lanes.type.element_type], **attributes
    ).result


def _negate(flags: ir.Value) -> ir.Value:
    return values.apply("arith.xori", [flags, values.constant(1, values.integer(1))])


def buffers_of(step: Step) -> dict[ir.Value, Buffer]:
    """All that it reads and writes, except totals that pass to an epilogue in registers."""
    sources = [read.source for nest in step.nests for read in nest.data_reads]
    sources += [load.operands[0] for nest in step.nests for load in nest.loads]
    totals = {nest.destination for nest in step.nests[:-1]}
    return {
        x: Buffer(x) for x in dict.fromkeys([*sources, step.last.destination]) if x not in totals
    }


class Lanes(Replayer):
    """A value that is the same in all lanes stays a scalar. Lanes part ways through masks."""

    def __init__(self, buffers: dict[ir.Value, Buffer], width: int) -> None:
        super().__init__()
        self.buffers, self.width = buffers, width
        self.in_registers: dict[ir.Value, ir.Value] = {}
        """The current element of each buffer that is never stored."""
        self.lookahead = 0
        """How many elements beyond each access to prefetch, if any."""
        self._tail_mask: ir.Value | None = None
        self._tail_size: Index = 0

    def over(
        self,
        extent: Index,
        state: State,
        body: control.LoopBody,
        tail_size: int | None = None,
        may_narrow: bool = False,
    ) -> State:
        """Loop along `extent` by whole vectors, and finish with one partial step.

        `tail_size` is the length that this step has whenever there is one, if that is known.
        """
        width = self.width
        if width == 1:
            return control.affine_for(extent, state, body)
        lane, whole, left = index.of(Lane(width)), extent // width, extent % width
        state = control.affine_for(whole, state, lambda i, s: body(i * width + lane, s))
        count = left if isinstance(left, int) or tail_size is None else tail_size

        def tail() -> State:
            if may_narrow and isinstance(count, int) and width.bit_count() == 1:
                self.width = max(1 << (count - 1).bit_length(), min(width, _NARROWEST))
            with nullcontext() if count == self.width else self._partly(count):
                results = body(whole * width + index.of(Lane(self.width)), state)
            self.width = width
            return results

        if isinstance(left, int) or count == 0:
            return tail() if count else state
        return control.if_else(index.compare("ne", left, 0), tail, lambda: state)

    @contextmanager
    def _partly(self, count: Index) -> Iterator[None]:
        flags = ir.VectorType.get([self.width], values.integer(1))
        with self._masked(vector.create_mask(flags, [index.value(count)])):
            self._tail_mask, self._tail_size = self.mask, count
            yield

    @contextmanager
    def _masked(self, active: ir.Value) -> Iterator[None]:
        outer = self.mask
        self.mask = active if outer is None else values.apply("arith.andi", [outer, active])
        yield
        self.mask = outer

    def load(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        if source in self.in_registers:
            return self.in_registers[source]
        buffer, mask = self.buffers[source], self.mask
        if mask is not None and mask is self._tail_mask:  # Then lane 0 is active.
            is_uniform = not any(map(index.is_varying, position))
            mask = None if is_uniform or buffer.holds_all_lanes(position, self.width) else mask
        self._look_ahead(buffer, position)
        return buffer.load(position, self.width, mask)

    def store(self, value: ir.Value, destination: ir.Value, position: Sequence[Index]) -> None:
        self._look_ahead(self.buffers[destination], position)
        is_tail = self.mask is not None and self.mask is self._tail_mask
        count = self._tail_size if is_tail and isinstance(self._tail_size, int) else None
        self.buffers[destination].store(value, position, self.width, self.mask, count)

    def finish(self, step: Step, points: Sequence[Sequence[Index]], totals: State) -> None:
        """Take each point's total through the epilogue, and store the results."""
        results = []
        for point, total in zip(points, totals, strict=True):
            if step.reduction:
                self.in_registers[step.first.destination] = total
            results.append(self.elements(step.epilogue, point)() if step.epilogue else total)
        self.in_registers.clear()
        for point, result in zip(points, results, strict=True):
            self.store(result, step.last.destination, point)

    def _look_ahead(self, buffer: Buffer, position: Sequence[Index]) -> None:
        if self.lookahead:
            address = buffer.address(position)
            first = index.without_lanes(address)
            if first != address and not index.is_varying(first):
                buffer.prefetch(first + self.lookahead)

    def branch(
        self,
        condition: ir.Value,
        then_branch: Callable[[], State],
        else_branch: Callable[[], State],
    ) -> State:
        if not values.width_of(condition):
            return super().branch(condition, then_branch, else_branch)
        with self._masked(condition):
            taken = then_branch()
        with self._masked(_negate(condition)):
            others = else_branch()
        return [values.select(condition, a, b) for a, b in zip(taken, others, strict=True)]

    def check(self, condition: ir.Value, shown: list[ir.Value], message: str) -> None:
        if self.mask is None and not any(map(values.width_of, [condition, *shown])):
            return super().check(condition, shown, message)
        failing = values.splat(_negate(condition), self.width)
        if self.mask is not None:
            failing = values.apply("arith.andi", [failing, self.mask])

        def report_first_failure() -> State:
            numbers = values.select(
                failing, index.value(index.of(Lane(self.width))), index.value(self.width)
            )
            lane = reduce_lanes("minui", numbers)
            of_lane = [
                vector.extract(x, [lane], [bindings.DYNAMIC]) if values.width_of(x) else x
                for x in shown
            ]
            Replayer.check(self, values.constant(0, values.integer(1)), of_lane, message)
            return []

        control.if_else(reduce_lanes("or", failing), report_first_failure, list)
        return None

    def compute(
        self, name: str, operands: list[ir.Value], result: ir.Type, **attributes: Any
    ) -> ir.Value:
        if name == "math.fma":
            return values.multiply_add(*operands)
        return super().compute(name, operands, result, **attributes)
