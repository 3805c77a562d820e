"""Contractions whose factors have a scale for each block: integer sums, and then a float one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.errors import NotSupported
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point
from terrace_passes.builders.nest import Slice
from terrace_passes.cpu.multipliers import MULTIPLIERS
from terrace_passes.cpu.schedule import Schedule
from terrace_passes.cpu.steps.contractions import PanelProduct
from terrace_passes.cpu.steps.task import CACHE_LINE, Task
from terrace_passes.cpu.target import CpuInstruction

_BYTES_AHEAD = 4096


class BlockProduct(PanelProduct):
    @cached_property
    def _op(self) -> ops.ContractBlocksOp:
        assert isinstance(self._contraction.op, ops.ContractBlocksOp)
        return self._contraction.op

    @cached_property
    def _instruction(self) -> CpuInstruction:
        row = self.target.block_product(dtypes.bits(self._op.right_type))
        if row is None or row.terms != self._op.terms:
            raise NotSupported("these blocks were packed for another processor")
        return row

    def schedule(self) -> Schedule:
        """Each total needs two registers."""
        schedule = super().schedule()
        return replace(schedule, rows=self.target.vector_registers * 3 // 16)

    def schedule_for_box(self, sizes: Sequence[int]) -> Schedule:
        return replace(self.schedule(), tile=[], order=[])

    def variations(self, schedule: Schedule) -> Iterator[Schedule]:
        yield from (replace(schedule, rows=schedule.rows + more) for more in (-1, 1))

    def _contract(self, task: Task, points: list[Point], block: Index, blocks: Index) -> State:
        op, nest, lanes = self._op, self.step.first, task.lanes
        multiplier = MULTIPLIERS[self._instruction.name](lanes, self._contraction)
        *outer, words, _ = task.extents[task.rank :]
        buffer = lanes.buffers[self._panel.source]
        assert isinstance(words, int)

        def address(inner: Point, word: int) -> Index:
            point = [*map(index.without_lanes, points[0]), *inner, word, 0]
            return buffer.address([index.at(i, point) for i in self._panel.position])

        def one_block(inner: Point, totals: State) -> State:
            def of_rows(value: ir.Value) -> State:
                return [lanes.evaluate(Slice(nest, value), [*x, *inner, 0, 0]) for x in points]

            size = address(inner, words) - address(inner, 0)
            assert isinstance(size, int)
            for skipped in range(0, size, CACHE_LINE):
                buffer.prefetch(address(inner, 0) + _BYTES_AHEAD + skipped)
            held = multiplier.start([values.splat(x, lanes.width) for x in of_rows(op.start)])
            for word in range(words):
                held = multiplier.multiply([[*x, *inner, word] for x in points], held)
            sums = multiplier.finish(held, len(points))
            reals = (values.apply("arith.sitofp", [x], op.total.type) for x in sums)
            return list(map(values.multiply_add, reals, of_rows(op.scale), totals))

        return control.nested_loops(outer, task.start(len(points)), one_block)
