"""Inverses, determinants, the LU and Cholesky factors, and the systems that they solve."""

from typing import Any

from terrace.frontends.pytorch.complex_values import complex_rule, real_or_complex
from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import ops
from terrace_dialects.composites import determinant, elimination, matrices
from terrace_dialects.composites.complex_numbers import Complex, where
from terrace_dialects.composites.matrices import Matrix, adjoint, widened
from terrace_dialects.dtypes import I64
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor

_FAILURES = {
    "cholesky": "the matrix is not positive-definite, as its leading minor of order {} is not",
    "lu": "the matrix is singular: element {} on the diagonal of U is zero",
}


@rule("_linalg_check_errors")
def check_errors(node: Node, info: Tensor, api_name: str, is_matrix: bool) -> None:
    """`info` has, for each matrix, the column at which it failed, or 0."""
    largest = ops.reduce("max", ops.cast(info, I64), range(info.rank), keep_axes=False)
    (column,) = ops.read_sizes(ops.maximum(largest, 0))
    failure = _FAILURES["cholesky" if "cholesky" in api_name else "lu"]
    ops.require(dims.equal(column, 0), f"{ops.literal_text(api_name)}: {failure}", column)


def _checked(node: Node, info: Tensor, api_name: str, is_wanted: bool) -> Tensor:
    if is_wanted:
        check_errors(node, info, api_name, info.rank == 0)
    return info


def _identity_for(a: Complex) -> Complex:
    return matrices.identity(a.shape[-1], a.shape[-1], a.dtype)


@real_or_complex("linalg_lu_factor_ex")
def lu_factor(node: Node, A: Matrix, pivot: bool, check_errors: bool) -> list[Any]:
    factors = elimination.factorize(widened(A), pivot)
    info = _checked(node, factors.first_zero_pivot, "linalg.lu_factor_ex", check_errors)
    return [factors.packed, factors.swaps + 1, info]


def _unpacked(packed: Complex) -> list[Complex]:
    height, width = packed.shape[-2:]
    count = dims.minimum(height, width)
    left = matrices.corner(packed, height, count)
    rows, columns = matrices.row_numbers(left), matrices.column_numbers(left)
    lower = where(rows > columns, left, ops.equal(rows, columns))
    return [lower, matrices.upper_triangle(matrices.corner(packed, count, width))]


@real_or_complex("linalg_lu")
def lu(node: Node, A: Matrix, pivot: bool) -> list[Any]:
    factors = elimination.factorize(widened(A), pivot)
    permutation = elimination.permutation_matrix(factors.order) if pivot else matrices.nothing()
    return [permutation, *_unpacked(factors.packed)]


@real_or_complex("lu_unpack")
def lu_unpack(
    node: Node, LU_data: Matrix, LU_pivots: Tensor, unpack_data: bool, unpack_pivots: bool
) -> list[Any]:
    parts = _unpacked(Complex.of(LU_data, node.dtype)) if unpack_data else [matrices.nothing()] * 2
    if not unpack_pivots:
        return [matrices.nothing(), *parts]
    order = elimination.order_after(LU_pivots - 1, LU_data.shape[-2])
    return [elimination.permutation_matrix(order), *parts]


def _solved(packed: Complex, order: Tensor, b: Complex, left: bool, is_adjoint: bool) -> Complex:
    """`x @ a = b` is `adjoint(a) @ adjoint(x) = adjoint(b)`."""
    if left:
        return elimination.solve(packed, order, b, is_adjoint)
    return adjoint(elimination.solve(packed, order, adjoint(b), not is_adjoint))


@real_or_complex("linalg_lu_solve")
def lu_solve(
    node: Node, LU: Matrix, pivots: Tensor, B: Matrix, left: bool, adjoint: bool
) -> Complex:
    order = elimination.order_after(pivots - 1, LU.shape[-1])
    return _solved(widened(LU), order, widened(B), left, adjoint)


@real_or_complex("_linalg_solve_ex")
def solve(node: Node, A: Matrix, B: Matrix, left: bool, check_errors: bool) -> list[Any]:
    factors, b = elimination.factorize(widened(A)), widened(B)
    are_vectors = matrices.are_vectors(b, factors.packed)
    columns = b.map(ops.unsqueeze, [-1]) if are_vectors else b
    x = _solved(factors.packed, factors.order, columns, left, is_adjoint=False)
    info = _checked(node, factors.first_zero_pivot, "linalg.solve_ex", check_errors)
    return [x.map(ops.squeeze, [-1]) if are_vectors else x, factors.packed, factors.swaps + 1, info]


@real_or_complex("linalg_inv_ex")
def inverse(node: Node, A: Matrix, check_errors: bool) -> list[Any]:
    factors = elimination.factorize(widened(A))
    info = _checked(node, factors.first_zero_pivot, "linalg.inv_ex", check_errors)
    return [elimination.solve(factors.packed, factors.order, _identity_for(factors.packed)), info]


@real_or_complex("linalg_solve_triangular")
def solve_triangular(
    node: Node, x: Matrix, B: Matrix, upper: bool, left: bool, unitriangular: bool
) -> Complex:
    a, b = widened(x), widened(B)
    if left:
        return elimination.solve_triangular(a, b, upper, unitriangular)
    return adjoint(elimination.solve_triangular(adjoint(a), adjoint(b), not upper, unitriangular))


@real_or_complex("triangular_solve")
def triangular_solve(
    node: Node, x: Matrix, A: Matrix, upper: bool, transpose: bool, unitriangular: bool
) -> list[Complex]:
    a, b = widened(A), widened(x)
    system = matrices.transposed(a) if transpose else a
    solution = elimination.solve_triangular(system, b, upper != transpose, unitriangular)
    return [solution, matrices.batched(a, b)]


@real_or_complex("linalg_cholesky_ex")
def cholesky(node: Node, x: Matrix, upper: bool, check_errors: bool) -> list[Any]:
    lower, info = elimination.cholesky(adjoint(widened(x)) if upper else widened(x))
    info = _checked(node, info, "linalg.cholesky_ex", check_errors)
    return [adjoint(lower) if upper else lower, info]


@real_or_complex("cholesky_solve")
def cholesky_solve(node: Node, x: Matrix, input2: Matrix, upper: bool) -> Complex:
    lower = adjoint(widened(input2)) if upper else widened(input2)
    halfway = elimination.solve_triangular(lower, widened(x), upper=False)
    return elimination.solve_triangular(adjoint(lower), halfway, upper=True)


@real_or_complex("cholesky_inverse")
def cholesky_inverse(node: Node, x: Matrix, upper: bool) -> Complex:
    factor = widened(x)
    check_errors(
        node, matrices.first_true(matrices.diagonal(factor).is_zero()), "inverse of a factor", True
    )
    return cholesky_solve(node, _identity_for(factor), factor, upper)


@complex_rule("_linalg_det")
def complex_determinant(node: Node, A: Complex) -> Complex:
    return matrices.total_product(determinant.signed_pivots(elimination.factorize(widened(A))))


@real_or_complex("_linalg_slogdet")
def sign_and_log_determinant(node: Node, A: Matrix) -> list[Any]:
    factors = elimination.factorize(widened(A))
    return [*determinant.sign_and_logarithm(factors), factors.packed, factors.swaps + 1]
