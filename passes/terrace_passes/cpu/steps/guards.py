"""The comparisons by which a reduction keeps its window inside a padded tensor."""

from collections.abc import Sequence
from functools import reduce

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes.builders import index, values
from terrace_passes.builders.index import Index, Loop
from terrace_passes.builders.nest import Nest


class Guards:
    def __init__(self, nest: Nest, vector_loop: int) -> None:
        self._limits: dict[ir.OpView, tuple[Index, Index]] = {}
        for op in nest.body_ops:
            if bindings.op_name(op) == "arith.cmpi" and values.predicate_of(op) == "ult":
                position, limit = map(nest.position_of, op.operands)
                if position is None or limit is None or index.loops_in(limit):
                    continue
                loops = index.loops_in(position)
                rises = all(index.factor_of(Loop(loop), position) > 0 for loop in loops)
                is_linear = all(isinstance(a, Loop | ir.Value) for a in index.atoms(position))
                if rises and is_linear and vector_loop not in loops:
                    self._limits[op] = position, limit

    @property
    def ops(self) -> frozenset[ir.OpView]:
        return frozenset(self._limits)

    def all_hold(self, corners: Sequence[Sequence[Index]]) -> ir.Value:
        """Then they hold between the corners too, since their positions only rise."""
        tests = [
            index.compare("ult", index.at(position, corner), limit)
            for position, limit in self._limits.values()
            for corner in corners
        ]
        return reduce(lambda a, b: values.apply("arith.andi", [a, b]), tests)
