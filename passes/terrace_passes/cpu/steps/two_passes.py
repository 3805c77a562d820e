"""A separable sum, as two passes of a small constant matrix over a tile of vectors."""

from collections.abc import Callable, Sequence

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import memref

from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index

Term = tuple[float, ir.Value]


def _total(terms: Sequence[Term]) -> ir.Value:
    """Start from a term that needs no product, if there is one."""
    (factor, total), *others = sorted((t for t in terms if t[0]), key=lambda term: term[0] != 1)

    def constant(number: float) -> ir.Value:
        return values.constant(number, values.element_type(total))

    domain = "f" if isinstance(values.element_type(total), ir.FloatType) else "i"
    if factor != 1:
        total = values.apply(f"arith.mul{domain}", [constant(factor), total])
    for factor, value in others:
        if abs(factor) == 1:
            total = values.apply(f"arith.{'add' if factor > 0 else 'sub'}{domain}", [total, value])
        else:
            total = values.multiply_add(constant(factor), value, total)
    return total


def _are_mirrored(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((abs(first) == abs(second)).all() and (first == second)[first != 0].any())


def multiply(matrix: np.ndarray, vector: Sequence[ir.Value]) -> list[ir.Value]:
    """Neighbouring rows, or columns, that differ only in signs share their sums."""
    matrix, vector = matrix.copy(), list(vector)
    for left in range(matrix.shape[1] - 1):
        a, b = matrix[:, left].copy(), matrix[:, left + 1].copy()
        if _are_mirrored(a, b):
            x, y = vector[left : left + 2]
            vector[left : left + 2] = _total([(1, x), (1, y)]), _total([(1, x), (-1, y)])
            matrix[:, left], matrix[:, left + 1] = (a + b) / 2, (a - b) / 2
    results: list[ir.Value] = []
    while (row := len(results)) < len(matrix):
        a, b = matrix[row], matrix[min(row + 1, len(matrix) - 1)]
        if (a == b).all() or not _are_mirrored(a, b):
            results.append(_total(list(zip(a, vector, strict=True))))
            continue
        odd = (a - b) / 2
        scale = odd[np.flatnonzero(odd)[-1]]
        common, opposed = (
            _total(list(zip(part, vector, strict=True))) for part in ((a + b) / 2, odd / scale)
        )
        results += [_total([(1, common), (sign * scale, opposed)]) for sign in (1, -1)]
    return results


class Transformer:
    """The passes are loops, with the stack between them: a tile would not fit in registers."""

    def __init__(self, matrix: np.ndarray, element: ir.Type, width: int) -> None:
        self._matrix, self._width = matrix, width if width > 1 else None
        lanes = ir.VectorType.get([width], element) if self._width else element
        self._between = memref.alloca(ir.MemRefType.get(matrix.shape, lanes), [], [], alignment=64)

    def emit(
        self,
        term: Callable[[Index, Index], ir.Value],
        rows: Index,
        finish: Callable[[Index, int, ir.Value], None],
    ) -> None:
        """`finish` gets each element of the first `rows` rows of `matrix @ terms @ matrix.T`."""
        matrix, count = self._matrix, self._matrix.shape[1]

        def down(column: Index, _: State) -> State:
            terms = [values.splat(term(row, column), self._width) for row in range(count)]
            for row, value in enumerate(multiply(matrix, terms)):
                memref.store(value, self._between, [index.value(row), index.value(column)])
            return []

        def across(row: Index, _: State) -> State:
            positions = ([index.value(row), index.value(column)] for column in range(count))
            terms = [memref.load(self._between, position) for position in positions]
            for column, value in enumerate(multiply(matrix, terms)):
                finish(row, column, value)
            return []

        control.affine_for(count, [], down)
        control.scf_for(rows, [], across)
