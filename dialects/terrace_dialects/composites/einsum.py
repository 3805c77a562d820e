"""Einstein summation, as diagonals, sums and a chain of matrix products."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from terrace_dialects.definition import expect
from terrace_dialects.ops.contraction import matmul
from terrace_dialects.ops.guards import require
from terrace_dialects.ops.indexing import positions_along, take_at
from terrace_dialects.ops.movement import broadcast, broadcast_shape, reshape, transpose
from terrace_dialects.ops.pointwise import cast, widen
from terrace_dialects.ops.reduction import reduce
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor

Label = str | int
"""A letter, or for an axis under the ellipsis its position from the ellipsis's end: -1, -2, ..."""

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class _Term:
    """A tensor with a different label on each axis."""

    tensor: Tensor
    labels: list[Label]

    def sizes(self, labels: Sequence[Label]) -> dims.Shape:
        return tuple(self.tensor.shape[self.labels.index(label)] for label in labels)

    def arranged(self, labels: Sequence[Label]) -> Tensor:
        return transpose(self.tensor, [self.labels.index(label) for label in labels])

    def summed_to(self, kept: Collection[Label]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = reduce("add", self.tensor, axes, keep_axes=False)
        return _Term(total, [label for label in self.labels if label in kept])


def _labels(text: str, unnamed: int) -> list[Label]:
    """`unnamed` is the number of axes that an ellipsis stands for."""
    match = _TERM.fullmatch(text)
    expect(match is not None, f"{text!r} is not letters with at most one ellipsis")
    assert match
    before, ellipsis, after = match.groups()
    return [*before, *range(-unnamed if ellipsis else 0, 0), *after]


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[Label]], list[Label]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    expect(len(texts) == len(ranks), f"{equation!r} does not have {len(ranks)} operands")
    unnamed = [rank - len(_labels(text, 0)) for text, rank in zip(texts, ranks, strict=True)]
    inputs = list(map(_labels, texts, unnamed))
    for text, labels, rank in zip(texts, inputs, ranks, strict=True):
        expect(len(labels) == rank, f"{text!r} does not fit an operand of rank {rank}")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output, known = _labels(right, max(unnamed)), {label for term in inputs for label in term}
    is_valid = len(set(output)) == len(output) and known.issuperset(output)
    expect(is_valid, f"the result {right!r} must name distinct axes of the operands")
    return inputs, output


def _diagonal(x: Tensor, labels: list[Label]) -> _Term:
    """The elements whose coordinates agree on all axes that have the same label."""
    distinct = list(dict.fromkeys(labels))
    if distinct == labels:
        return _Term(x, labels)
    shape = tuple(x.shape[labels.index(label)] for label in distinct)
    axes = [distinct.index(label) for label in labels]
    for size, axis in zip(x.shape, axes, strict=True):
        message = "a diagonal needs equal sizes, not {} and {}"
        require(dims.equal(shape[axis], size), message, shape[axis], size)
    return _Term(take_at(x, [positions_along(shape, axis) for axis in axes]), distinct)


def _contract(left: _Term, right: _Term, kept: set[Label]) -> _Term:
    """The product of two terms, summed over the labels that are not `kept`."""
    left, right = left.summed_to(kept | {*right.labels}), right.summed_to(kept | {*left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in kept]
    inner = [label for label in shared if label not in kept]
    rows, columns = ([n for n in term.labels if n not in shared] for term in (left, right))
    depth = broadcast_shape(left.sizes(inner), right.sizes(inner))

    def matrices(term: _Term, first: list[Label], second: list[Label]) -> Tensor:
        outer = term.sizes(batch)
        height, width = (depth if part is inner else term.sizes(part) for part in (first, second))
        full = broadcast(term.arranged(batch + first + second), outer + height + width)
        return reshape(full, (*outer, dims.product(height), dims.product(width)))

    a, b = matrices(left, rows, inner), matrices(right, inner, columns)
    product = matmul(a, b) if inner else a * b
    shape = product.shape[:-2] + left.sizes(rows) + right.sizes(columns)
    return _Term(reshape(product, shape), batch + rows + columns)


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """NumPy's `einsum`. Operands are multiplied from left to right, and axes of size 1 repeat."""
    inputs, output = _parse(equation, [x.rank for x in operands])
    result, *rest = map(_diagonal, map(widen, operands), inputs)
    while rest:
        factor = rest.pop(0)
        result = _contract(result, factor, {*output, *(n for term in rest for n in term.labels)})
    return cast(result.summed_to(output).arranged(output), operands[0].dtype)
