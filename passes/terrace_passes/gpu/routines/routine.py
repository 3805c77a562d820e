"""What the emitters of routines share."""

from collections.abc import Sequence
from typing import Any

from torch_mlir import ir

from terrace_dialects.dtypes import I64, DType
from terrace_passes.builders import index, shaped
from terrace_passes.builders.index import Index
from terrace_passes.builders.scalar import Scalar
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.memory import GlobalBuffer, load_run, store_run
from terrace_passes.gpu.steps.vectors import THREADS


class Array:
    """An operand, as elements of a type. A position may run on past the end of its last axis."""

    def __init__(self, operand: ir.Value, dtype: DType = I64) -> None:
        self.shape, self.dtype, self._buffer = (
            shaped.shape_of(operand),
            dtype,
            GlobalBuffer(operand),
        )

    def _place(self, position: Sequence[Index]) -> list[Index]:
        whole = [*[0] * (len(self.shape) - len(position)), *position]
        return [self._buffer.offset(self._buffer.address(whole))]

    def stored(self, position: Sequence[Index], count: int = 1) -> list[ir.Value]:
        """So many neighbours, from a multiple of that number."""
        return load_run(self._buffer.flat, self._place(position), count)

    def store(self, position: Sequence[Index], run: Sequence[ir.Value]) -> None:
        store_run(run, self._buffer.flat, self._place(position))

    def read(self, *position: Index) -> Scalar:
        return Scalar.load(self.stored(position)[0], self.dtype)

    def write(self, position: Sequence[Index], element: Scalar) -> None:
        self.store(position, [element.store(self.dtype)])


class Routine:
    threads = THREADS

    def __init__(self, op: Any) -> None:
        self.op = op

    def blocks(self) -> Index:
        raise NotImplementedError

    def emit(self, block: Block) -> None:
        raise NotImplementedError


def less(left: Index, right: Index) -> ir.Value:
    return index.compare("slt", left, right)


def bit_length(number: Index) -> Index:
    """Of one that is not negative."""
    if isinstance(number, int):
        return number.bit_length()
    return 64 - Scalar.from_index(number).op("math.ctlz").to_index()


def shifted(number: Index, bits: Index) -> Index:
    return number * 2**bits if isinstance(bits, int) else index.operate("arith.shli", number, bits)
