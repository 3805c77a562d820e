"""Dividing the rows of a contraction into blocks of one size, so that one body serves them all."""

import math
from collections.abc import Sequence

from terrace_passes.builders import index
from terrace_passes.builders.index import Index, Point

_FINDING_TERMS = 3
"""Finding rows that lie apart takes as long as this many terms of their sums."""


def block_start(block: Index, size: int, rows: Index) -> Index:
    """A last block that would be partial starts earlier, and computes some rows again."""
    return block * size if rows % size == 0 else index.minimum(block * size, rows - size)


class RowBlocks:
    """Rows are numbered across their loops, so a block may span image rows and images.

    Where there may be too few for one block, it repeats its last row.
    """

    def __init__(self, extents: Sequence[Index], size: int, terms: Index) -> None:
        self._extents, self._size = list(extents), size
        self.rows = index.computed(index.product(extents))
        self._is_enough = math.prod(map(index.alignment, extents)) >= size
        line = extents[-1] if extents else 1
        self._along_a_line = 0
        """How many blocks a line has, if none spans two. The rows of such a block are adjacent."""
        if len(extents) > 1 and isinstance(line, int) and line >= size:
            wasted = -line % size
            if not wasted or (isinstance(terms, int) and wasted * terms <= _FINDING_TERMS * line):
                self._along_a_line = -(-line // size)
        if self._along_a_line:
            self.count = index.computed(index.product(extents[:-1]) * self._along_a_line)
        else:
            self.count = index.computed(index.ceildiv(self.rows, size))

    def points(self, block: Index) -> list[Point]:
        extents, size, count = self._extents, self._size, self.rows
        if self._along_a_line:
            *line, part = index.unravel(block, [*extents[:-1], self._along_a_line])
            first = block_start(part, size, extents[-1])
            return [[*line, first + row] for row in range(size)]
        first = block_start(block, size, count) if self._is_enough else block * size
        certain = size if self._is_enough else (count % size if isinstance(count, int) else 1)
        numbers = [first + row for row in range(size)]
        if all(isinstance(extent, int) for extent in extents[1:]):
            numbers[certain:] = [index.minimum(n, count - 1) for n in numbers[certain:]]
            return [index.unravel(number, extents) for number in numbers]
        rows = [index.unravel(first, extents)]
        for number in numbers[1:]:
            exists = index.compare("slt", number, count)
            pairs = zip(_next_row(rows[-1], extents), rows[-1], strict=True)
            rows.append([index.select(exists, new, old) for new, old in pairs])
        return rows


def _next_row(row: Point, extents: Sequence[Index]) -> Point:
    """Counting on is cheaper than dividing by extents that are not constants."""
    row = [*row[:-1], row[-1] + 1]
    for axis in reversed(range(1, len(row))):
        wraps = index.compare("eq", row[axis], extents[axis])
        row[axis - 1] += index.select(wraps, 1, 0)
        row[axis] = index.select(wraps, 0, row[axis])
    return row
