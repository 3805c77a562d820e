"""The QR, singular and Hermitian factors of matrices, and the functions that follow from them."""

import math
from typing import Any

import numpy as np

from terrace.frontends.pytorch.complex_values import real_or_complex
from terrace.frontends.pytorch.registry import Node
from terrace_dialects import composites, ops
from terrace_dialects.composites import matrices, rotations
from terrace_dialects.composites.complex_numbers import Complex
from terrace_dialects.composites.matrices import Matrix, adjoint, widened
from terrace_dialects.composites.matrix_exponential import exponential
from terrace_dialects.composites.reflections import Reflections, triangularize
from terrace_dialects.dtypes import F64
from terrace_dialects.ops.indexing import require_all
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor

real_or_complex("linalg_matrix_exp")(lambda node, x: exponential(widened(x)))


@real_or_complex("geqrf")
def packed_qr(node: Node, x: Matrix) -> list[Complex]:
    packed, scales = triangularize(widened(x))
    return [packed, scales.map(ops.squeeze, [-2])]


@real_or_complex("linalg_qr")
def qr(node: Node, A: Matrix, mode: str) -> list[Any]:
    reflections, (height, width) = triangularize(widened(A)), A.shape[-2:]
    count = height if mode == "complete" else dims.minimum(height, width)
    r = matrices.upper_triangle(matrices.corner(reflections.packed, count, width))
    return [matrices.nothing() if mode == "r" else reflections.columns(count), r]


def _reflections(packed: Matrix, tau: Matrix) -> Reflections:
    return Reflections(widened(packed), widened(tau).map(ops.unsqueeze, [-2]))


@real_or_complex("linalg_householder_product")
def householder_product(node: Node, x: Matrix, tau: Matrix) -> Complex:
    return _reflections(x, tau).columns(x.shape[-1])


@real_or_complex("ormqr")
def times_q(
    node: Node, x: Matrix, input2: Matrix, input3: Matrix, left: bool, transpose: bool
) -> Complex:
    reflections, other = _reflections(x, input2), widened(input3)
    if left:
        return reflections.times(other, transpose)
    return adjoint(reflections.times(adjoint(other), not transpose))


@real_or_complex("_linalg_eigh")
def hermitian_eigenpairs(node: Node, A: Matrix, UPLO: str, compute_v: bool) -> list[Any]:
    values, vectors = rotations.eigenpairs(matrices.hermitian(widened(A), UPLO.upper() == "U"))
    return [values, vectors if compute_v else matrices.nothing()]


def _finite(a: Complex) -> Complex:
    require_all(abs(a) < math.inf, "a matrix with NaN or infinity has no singular values")
    return a


@real_or_complex("_linalg_svd")
def svd(node: Node, A: Matrix, full_matrices: bool, compute_uv: bool, driver: Any) -> list[Any]:
    """`driver` chooses among cuSOLVER's algorithms."""
    a = _finite(widened(A))
    if not compute_uv:
        return [matrices.nothing(), rotations.singular_values(a), matrices.nothing()]
    left, values, right = rotations.singular_factors(a, full_matrices)
    return [left, values, adjoint(right)]


def _rescaled(left: Complex, values: Tensor, right: Complex) -> Complex:
    return (left * ops.unsqueeze(values, [-2])) @ adjoint(right)


@real_or_complex("linalg_pinv.atol_rtol_tensor")
def pseudo_inverse(
    node: Node, x: Matrix, atol: Tensor | None, rtol: Tensor | None, hermitian: bool
) -> Complex:
    """A singular value counts as zero up to the larger of the two tolerances."""
    a = matrices.hermitian(widened(x)) if hermitian else widened(x)
    left, values, right = rotations.singular_factors(_finite(a))
    absolute = ops.constant(0, F64) if atol is None else ops.cast(atol, F64)
    if rtol is None:
        rounding = ops.as_tensor(dims.maximum(*a.shape[-2:]), F64) * float(np.finfo(node.dtype).eps)
        rtol = ops.select(absolute > 0, 0, rounding)
    largest = ops.reduce("max", values, [-1], keep_axes=False)
    floor = ops.unsqueeze(ops.maximum(absolute, ops.cast(rtol, F64) * largest), [-1])
    return _rescaled(right, ops.select(values > floor, 1 / values, 0), left)


@real_or_complex("linalg_polar")
def polar_factors(node: Node, A: Matrix) -> list[Complex]:
    left, values, right = rotations.singular_factors(_finite(widened(A)))
    return [left @ adjoint(right), _rescaled(right, values, right)]


@real_or_complex("linalg_matrix_sqrth")
def hermitian_root(node: Node, x: Matrix) -> Complex:
    values, vectors = rotations.eigenpairs(matrices.hermitian(widened(x)))
    return _rescaled(vectors, composites.sqrt(composites.relu(values)), vectors)
