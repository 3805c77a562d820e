"""Elementwise arithmetic, comparisons and matrix products, with PyTorch's type promotion."""

import math
from collections.abc import Callable
from functools import partial

from terrace.frontends.pytorch.registry import Node, rule
from terrace.frontends.pytorch.types import promoted
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites.determinant import determinant
from terrace_dialects.dtypes import BOOL
from terrace_dialects.tensor import Operand, Tensor

_UNARY = [name for name, kind in ops.KINDS.items() if kind.arity == 1]
_ROUNDING = ("floor", "ceil", "round", "trunc")


def _overloads(name: str) -> tuple[str, str]:
    return f"{name}.Tensor", f"{name}.Scalar"


def _register_unary(kind: str) -> None:
    @rule(kind)
    def unary(node: Node, x: Tensor) -> Tensor:
        is_whole = kind in _ROUNDING and not dtypes.is_float(x.dtype)
        return x if is_whole else ops.elementwise(kind, node.operand(x))


def _is_lone(value: Operand) -> bool:
    return not isinstance(value, Tensor) or value.size == 1


def _factor(node: Node, value: Operand) -> Tensor:
    """A lone number that multiplies or divides is the one operand that PyTorch does not round."""
    return node.operand(value) if _is_lone(value) else node.rounded(value)


def _register_binary(
    names: tuple[str, ...],
    formula: Callable[[Tensor, Tensor], Tensor],
    second: Callable[[Node, Operand], Tensor] = Node.rounded,
) -> None:
    rule(*names)(lambda node, x, other: formula(node.rounded(x), second(node, other)))


def _register_comparison(name: str, formula: Callable[[Tensor, Tensor], Tensor]) -> None:
    @rule(*_overloads(name))
    def compare(node: Node, x: Tensor, other: Operand) -> Tensor:
        dtype = promoted(x, other)
        return formula(ops.cast(x, dtype), ops.cast(ops.as_tensor(other, dtype), dtype))


def _register_logical(kind: str) -> None:
    names = (*_overloads(f"bitwise_{kind}"), f"bitwise_{kind}.Scalar_Tensor", f"logical_{kind}")
    _register_binary(names, partial(ops.elementwise, kind))


def _register_shift(kind: str, side: str) -> None:
    named = (
        f"bitwise_{side}_shift.{form}" for form in ("Tensor", "Tensor_Scalar", "Scalar_Tensor")
    )
    _register_binary((*_overloads(f"__{side[0]}shift__"), *named), partial(ops.elementwise, kind))


for _kind in _UNARY:
    _register_unary(_kind)
for _kind in ("and", "or", "xor"):
    _register_logical(_kind)

_register_shift("shl", "left")
_register_shift("shr", "right")
_register_binary(_overloads("mul"), lambda a, b: a & b if a.dtype == BOOL else a * b, _factor)
_register_binary(_overloads("div"), lambda a, b: a / b, _factor)
_register_binary((*_overloads("remainder"), "remainder.Scalar_Tensor"), composites.floor_mod)
_register_binary(_overloads("fmod"), lambda a, b: ops.elementwise("rem", a, b))
_register_binary(("floor_divide",), composites.floor_divide, _factor)
_register_binary(("atan2",), lambda a, b: ops.elementwise("atan2", a, b))
_register_binary(("minimum",), ops.minimum)
_register_binary(("maximum",), ops.maximum)
_register_binary(("fmin",), lambda a, b: ops.select(composites.is_nan(b) | (a < b), a, b))
_register_binary(("fmax",), lambda a, b: ops.select(composites.is_nan(b) | (a > b), a, b))

_register_comparison("eq", ops.equal)
_register_comparison("ne", ops.not_equal)
_register_comparison("lt", lambda a, b: a < b)
_register_comparison("le", lambda a, b: a <= b)
_register_comparison("gt", lambda a, b: a > b)
_register_comparison("ge", lambda a, b: a >= b)

rule("bitwise_not", "logical_not")(lambda node, x: ~node.operand(x))
rule("prims::fma")(
    lambda node, a, b, c: ops.elementwise("fma", *(node.operand(term) for term in (a, b, c)))
)
rule("reciprocal")(lambda node, x: 1 / node.operand(x))
rule("rsqrt")(lambda node, x: 1 / composites.sqrt(node.operand(x)))
rule("isnan")(lambda node, x: composites.is_nan(ops.widen(x)))
rule("isinf")(lambda node, x: ops.equal(ops.elementwise("abs", ops.cast(x, dtypes.F64)), math.inf))
rule("sign")(
    lambda node, x: x if x.dtype == BOOL else ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype)
)
rule("_to_copy", "clone", "alias", "detach")(lambda node, x: x)
rule("where.self")(
    lambda node, condition, x, other: ops.select(condition, node.operand(x), node.operand(other))
)


def _scaled(node: Node, value: Operand, alpha: Operand) -> Tensor:
    return node.rounded(value) if alpha == 1 else node.rounded(value) * node.rounded(alpha)


@rule(*_overloads("add"))
def add(node: Node, x: Tensor, other: Operand, alpha: Operand) -> Tensor:
    if node.dtype == BOOL:
        return x | (node.operand(other) & node.operand(alpha))
    return node.rounded(x) + _scaled(node, other, alpha)


@rule(*_overloads("sub"))
def sub(node: Node, x: Tensor, other: Operand, alpha: Operand) -> Tensor:
    return node.rounded(x) - _scaled(node, other, alpha)


@rule("div.Tensor_mode", "div.Scalar_mode")
def div(node: Node, x: Tensor, other: Operand, rounding_mode: str | None) -> Tensor:
    a, b = node.rounded(x), _factor(node, other)
    if rounding_mode == "floor":
        return composites.floor_divide(a, b)
    if not rounding_mode or not dtypes.is_float(a.dtype):
        return a / b
    return ops.elementwise("trunc", a / b if _is_lone(other) else node.rounded(a / b))


@rule("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar")
def power(node: Node, x: Operand, exponent: Operand) -> Tensor:
    """PyTorch takes square roots here, which differ from powers at -inf and -0."""
    if exponent in (0.5, -0.5):
        root = composites.sqrt(node.operand(x))
        return root if exponent == 0.5 else 1 / root
    return composites.power(node.rounded(x), node.rounded(exponent))


@rule("clamp", "clamp.Tensor")
def clamp(node: Node, x: Tensor, min: Operand | None, max: Operand | None) -> Tensor:
    low, high = (None if limit is None else node.operand(limit) for limit in (min, max))
    return composites.clamp(node.operand(x), low, high)


rule("mm", "bmm")(lambda node, x, mat2: ops.matmul(x, mat2))
rule("matmul")(lambda node, x, other: ops.matmul(x, other))
rule("_linalg_det")(lambda node, A: determinant(A))


@rule("addmm")
def add_product(
    node: Node, x: Tensor, mat1: Tensor, mat2: Tensor, beta: float, alpha: float
) -> Tensor:
    """For integers, PyTorch drops the fractions of the two factors."""
    if not dtypes.is_float(node.dtype):
        alpha, beta = (int(n) if isinstance(n, float) else n for n in (alpha, beta))
    return composites.scaled_product(mat1, mat2, alpha, x, beta)


rule("addmv")(lambda node, x, mat, vec, beta, alpha: add_product(node, x, mat, vec, beta, alpha))


@rule("linear")
def linear(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return composites.scaled_product(x, ops.move_axis(weight, 0, -1), 1, bias, 1)
