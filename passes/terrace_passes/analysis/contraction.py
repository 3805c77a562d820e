"""Matmul, every convolution and Winograd's products, as their `terrace.contract` describes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from torch_mlir import ir

from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.dtypes import DType
from terrace_passes.builders import index, values
from terrace_passes.builders.index import Index
from terrace_passes.builders.nest import LOADS, Nest, Read, Slice


@dataclass(frozen=True)
class Access:
    """An element in memory, or zero unless each guard's position is from 0 up to its limit."""

    read: Read
    guards: tuple[tuple[Index, Index], ...] = ()

    def at(self, point: Sequence[Index]) -> "Access":
        position = tuple(index.at(i, point) for i in self.read.position)
        guards = tuple((index.at(i, point), limit) for i, limit in self.guards)
        return Access(Read(self.read.source, position), guards)


@dataclass(frozen=True)
class Factor(Slice):
    """One side of a contraction, with whatever was fused into it."""

    dtype: DType

    @cached_property
    def access(self) -> Access | None:
        """Where it is, if it is only moved and padded with zeros, and need not be computed."""
        if self.value in self.reads:
            return Access(self.reads[self.value])
        value, guards = self.value, []
        while bindings.producer_name(value) == "scf.if":
            inside, outside = (
                bindings.terminator(block).operands[value.result_number]
                for block in bindings.blocks_in(value.owner)
            )
            if not _is_zero(outside) or not (guard := self._guard(value.owner.operands[0])):
                return None
            value = inside
            guards.append(guard)
        read = bindings.producer_name(value) in LOADS and self.nest.loaded_position(value.owner)
        return Access(read, tuple(guards)) if read else None

    def _guard(self, condition: ir.Value) -> tuple[Index, Index] | None:
        op = condition.owner
        if bindings.producer_name(condition) != "arith.cmpi" or values.predicate_of(op) != "ult":
            return None
        position, limit = map(self.nest.position_of, op.operands)
        is_known = position is not None and limit is not None and not index.loops_in(limit)
        return (position, limit) if is_known else None  # type: ignore[return-value]


def _is_zero(value: ir.Value) -> bool:
    is_constant = bindings.producer_name(value) == "arith.constant"
    return is_constant and repr(bindings.get_attribute(value.owner, "value")) in ("0", "0.0")


class Contraction:
    def __init__(self, nest: Nest, op: ops.ContractOp | ops.ContractBlocksOp) -> None:
        self.nest, self.op = nest, op
        self.left = Factor(nest, op.left, op.left_type)
        self.right = Factor(nest, op.right, op.right_type)

    @staticmethod
    def of(nest: Nest) -> "Contraction | None":
        op = nest.accumulator
        return (
            Contraction(nest, op) if isinstance(op, ops.ContractOp | ops.ContractBlocksOp) else None
        )

    @property
    def total_type(self) -> DType:
        return dtypes.from_mlir(self.op.total.type)

    def loops(self, role: str) -> list[int]:
        """Those that are `batch`, `m`, `n` or `k`."""
        return [loop for loop, own in enumerate(self.op.loops) if own == role]

    @cached_property
    def panel(self) -> Read | None:
        """The panels that the right factor is read from. Its scales, if it has any, are fewer."""
        reads = self.right.reads.values() if self.op.panel > 1 else ()
        return max(reads, key=lambda read: len(index.loops_in(*read.position)), default=None)


def panel_of(nest: Nest) -> Read | None:
    contraction = Contraction.of(nest)
    return contraction.panel if contraction else None
