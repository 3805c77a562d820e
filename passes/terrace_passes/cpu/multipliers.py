"""An emitter for each instruction in the target's table.

It adds the products at one point of a contraction's loops to a vector of totals.
"""

from collections.abc import Callable

from torch_mlir import ir

from terrace_passes.analysis.contraction import Contraction
from terrace_passes.builders.index import Point
from terrace_passes.cpu.lanes import VectorLanes

Multiplier = Callable[[VectorLanes, Contraction, Point, ir.Value], ir.Value]


def _widen_and_multiply(
    lanes: VectorLanes, contraction: Contraction, point: Point, totals: ir.Value
) -> ir.Value:
    factors = [lanes.evaluate(factor, point) for factor in (contraction.left, contraction.right)]
    return lanes.accumulate(contraction.op, [*factors, totals])


MULTIPLIERS: dict[str, Multiplier] = {"multiply-add": _widen_and_multiply}
