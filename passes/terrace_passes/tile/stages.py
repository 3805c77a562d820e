"""A kernel's structure: an optional reduction, then an optional elementwise epilogue."""

from dataclasses import dataclass

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes.emit.nest import Nest, is_nest


@dataclass(frozen=True)
class Stages:
    nests: list[Nest]
    fill: ir.OpView | None
    """What gives the reduction its starting value."""

    @staticmethod
    def of(block: ir.Block) -> "Stages | None":
        """None for a kernel that was scheduled by hand."""
        ops = list(block.operations)
        nests = [Nest(op) for op in ops if is_nest(op)]
        fill = next((op for op in ops if bindings.op_name(op) == "linalg.fill"), None)
        return Stages(nests, fill) if nests else None

    @property
    def first(self) -> Nest:
        """The nest that has every loop, and carries the schedule."""
        return self.nests[0]

    @property
    def last(self) -> Nest:
        return self.nests[-1]

    @property
    def reduction(self) -> Nest | None:
        return self.first if self.first.is_reduction else None

    @property
    def epilogue(self) -> Nest | None:
        return None if self.last.is_reduction else self.last
