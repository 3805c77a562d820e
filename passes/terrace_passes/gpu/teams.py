"""Maps and reductions. Neighbouring threads take neighbouring points, or neighbouring terms."""

from functools import reduce

from torch_mlir import ir
from torch_mlir.dialects import memref

from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.cpu.accumulation import Point, lane_reduction
from terrace_passes.gpu.block import Block, barrier, shuffle_xor, when
from terrace_passes.gpu.blocks import THREADS, Teams
from terrace_passes.vectorize.coalescing import coalesce
from terrace_passes.vectorize.lanes import Lanes, buffers_of

_ARITHMETIC = {"add": ("arith.addf", "arith.addi"), "mul": ("arith.mulf", "arith.muli")}


class TeamEmitter:
    def __init__(self, step: Step, teams: Teams, block: Block) -> None:
        self._step, self._teams, self._block = step, teams, block
        self._thread = Lanes(buffers_of(step), 1)
        extents = [index.computed(n) for n in step.first.extents()]
        extents = coalesce(step, self._thread.buffers, extents)
        self._outer, self._inner = extents[: step.first.rank], extents[step.first.rank :]
        self._count = index.computed(index.product(self._outer))

    def emit(self) -> None:
        if self._teams.size > 1:
            self._emit_in_teams()
            return

        def alone(number: Index, _: State) -> State:
            point, total = index.unravel(number, self._outer), None
            if self._step.reduction:
                (total,) = control.nested_loops(
                    self._inner,
                    self._start,
                    lambda inner, state: self._take_in(point + inner, state),
                    control.repeat,
                )
            self._thread.finish(self._step, [point], [total])
            return []

        control.for_range(self._block.thread, self._count, [], alone, THREADS)

    @property
    def _start(self) -> State:
        assert self._step.fill
        return [self._step.fill.operands[0]]

    def _take_in(self, point: Point, state: State) -> State:
        return [self._thread.elements(self._step.first, point)(state[0])]

    def _combine(self, first: ir.Value, second: ir.Value) -> ir.Value:
        kind = lane_reduction(self._step.first)
        floating, integral = _ARITHMETIC.get(kind, [f"arith.{kind}"] * 2)
        is_float = isinstance(first.type, ir.FloatType)
        return values.apply(floating if is_float else integral, [first, second])

    def _emit_in_teams(self) -> None:
        """Every thread must reach each shuffle and barrier, so a spare team repeats a point."""
        lanes, slices, thread = self._teams.lanes, self._teams.slices, self._block.thread
        width = THREADS // self._teams.size
        team, own_slice = thread // lanes % width, thread // (lanes * width)
        member = own_slice * lanes + thread % lanes
        terms = index.computed(index.product(self._inner))
        rounds = index.ceildiv(self._count, width)
        parts = self._block.shared([slices, width], self._start[0].type) if slices > 1 else None

        def one_round(number: Index, _: State) -> State:
            own = number * width + team
            point = index.unravel(index.minimum(own, self._count - 1), self._outer)
            (total,) = control.for_range(
                member,
                terms,
                self._start,
                lambda term, state: self._take_in(point + index.unravel(term, self._inner), state),
                self._teams.size,
            )
            for bit in range(lanes.bit_length() - 1):
                total = self._combine(total, shuffle_xor(total, 1 << bit))
            if parts is not None:
                place = [index.value(own_slice), index.value(team)]
                when(
                    index.compare("eq", thread % lanes, 0),
                    lambda: memref.store(total, parts, place),
                )
                barrier()

            def finish() -> None:
                others = [
                    memref.load(parts, [index.value(other), index.value(team)])
                    for other in range(1, slices)
                ]
                self._thread.finish(self._step, [point], [reduce(self._combine, others, total)])

            tests = index.compare("eq", member, 0), index.compare("slt", own, self._count)
            when(values.apply("arith.andi", tests), finish)
            if parts is not None and rounds != 1:
                barrier()
            return []

        control.repeat(rounds, [], one_round)
