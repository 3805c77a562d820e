"""Index arithmetic in 32 bits, which a GPU does twice as fast, where fixed sizes allow it.

An `index` itself keeps 64, since it may hold a value from data. LLVM narrows the sums and
products that lead to each truncation here.
"""

from collections.abc import Sequence

from torch_mlir import ir

from terrace_passes.builders import index, values
from terrace_passes.builders.index import Index, Point
from terrace_passes.builders.values import integer

LIMIT = 2**30
"""What is smaller than this can be added to its like."""


def to_word(position: Index) -> ir.Value:
    return values.apply("arith.index_cast", [index.value(position)], integer(32))


def from_word(word: ir.Value) -> Index:
    return index.of(values.apply("arith.index_cast", [word], ir.IndexType.get()))


def fits(size: Index) -> bool:
    return isinstance(size, int) and abs(size) < LIMIT


def shortened(position: Index) -> Index:
    """Of one that is known to fit. Its constant stays outside, for an instruction's own offset."""
    if isinstance(position, int) or not fits(position.constant):
        return position
    return from_word(to_word(position - position.constant)) + position.constant


def below(position: Index, limit: Index, is_small: bool) -> ir.Value:
    """Whether it is from 0 up to the limit. `is_small` says that the position is sure to fit."""
    if is_small and fits(limit):
        return values.compare("ult", to_word(position), to_word(limit))
    return index.compare("ult", position, limit)


def unravel(flat: Index, extents: Sequence[Index]) -> Point:
    """As `index.unravel`. A position a little beyond the extents overflows the outermost axis."""
    if not all(map(fits, extents)) or not fits(index.product(extents)):
        return index.unravel(flat, extents)

    def divide(dividend: Index, divisor: Index) -> Index:
        if isinstance(dividend, int):
            return dividend // divisor
        return from_word(values.apply("arith.divui", [to_word(dividend), to_word(divisor)]))

    return index.unravel(flat, extents, divide)
