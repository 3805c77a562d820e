"""Running a nest's body on several lanes at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_passes.analysis.step import Step
from terrace_passes.builders import values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.builders.replay import Replayer
from terrace_passes.builders.scalar import Scalar


def negate(flags: ir.Value) -> ir.Value:
    return values.apply("arith.xori", [flags, values.constant(1, values.integer(1))])


class Lanes(Replayer):
    """A value that is the same in all lanes stays a scalar. Lanes part ways through masks."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.in_registers: dict[ir.Value, ir.Value] = {}
        """The current element of each buffer that is never stored."""

    @contextmanager
    def masked(self, active: ir.Value) -> Iterator[None]:
        outer = self.mask
        self.mask = active if outer is None else values.apply("arith.andi", [outer, active])
        yield
        self.mask = outer

    def load(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        return (
            self.in_registers[source]
            if source in self.in_registers
            else self.fetch(source, position)
        )

    def fetch(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        """From memory, for the active lanes."""
        raise NotImplementedError

    def store(self, value: ir.Value, destination: ir.Value, position: Sequence[Index]) -> None:
        raise NotImplementedError

    def results(self, step: Step, points: Sequence[Sequence[Index]], totals: State) -> State:
        """Take each point's total through the epilogue."""
        results = []
        for point, total in zip(points, totals, strict=True):
            if step.reduction:
                self.in_registers[step.first.destination] = total
            results.append(self.elements(step.epilogue, point)() if step.epilogue else total)
        self.in_registers.clear()
        return results

    def finish(self, step: Step, points: Sequence[Sequence[Index]], totals: State) -> None:
        for point, result in zip(points, self.results(step, points, totals), strict=True):
            self.store(result, step.last.destination, point)

    def branch(
        self,
        condition: ir.Value,
        then_branch: Callable[[], State],
        else_branch: Callable[[], State],
    ) -> State:
        if not values.width_of(condition):
            return super().branch(condition, then_branch, else_branch)
        with self.masked(condition):
            taken = then_branch()
        with self.masked(negate(condition)):
            others = else_branch()
        return [values.select(condition, a, b) for a, b in zip(taken, others, strict=True)]

    def compute(
        self, name: str, operands: list[ir.Value], result: ir.Type, **attributes: Any
    ) -> ir.Value:
        if name == "math.fma":
            return values.multiply_add(*operands)
        return super().compute(name, operands, result, **attributes)

    def accumulate(self, op: ir.OpView, operands: list[ir.Value]) -> ir.Value:
        left, right, total = operands
        if isinstance(op, ops.ContractOp):
            dtype = dtypes.from_mlir(op.total.type)
            left = Scalar.load(left, op.left_type).cast(dtype).value
            right = Scalar.load(right, op.right_type).cast(dtype).value
        return values.multiply_add(left, right, total)
