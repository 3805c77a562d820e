"""Formulas for the ops that mix the parts of complex numbers."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from terrace.frontends.pytorch import registry
from terrace.frontends.pytorch.complex_values import complex_rule, real_or_complex
from terrace.frontends.pytorch.registry import Node
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import complex_functions as functions
from terrace_dialects.composites import matrices
from terrace_dialects.composites.complex_numbers import Complex, Number
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor

_WHOLE_POWERS = range(-64, 65)
"""Each of these is a few products, which are more exact than a logarithm's angle."""


def _operand(node: Node, value: Number) -> Complex:
    return Complex.of(value, node.dtype)


def _overloads(name: str) -> list[str]:
    return [f"{name}.Tensor", f"{name}.Scalar"]


def _register_unary(name: str, formula: Callable[[Complex], Any]) -> None:
    complex_rule(name)(lambda node, x: formula(x))


def _in_either_part(test: Callable[[Tensor], Tensor], z: Complex) -> Tensor:
    real, imag = z.both
    return test(real) | test(imag)


_FUNCTIONS = "exp expm1 log log1p sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
_FORMULAS: dict[str, Callable[[Complex], Any]] = {
    **{name: getattr(functions, name) for name in _FUNCTIONS.split()},
    "abs": abs,
    "neg": lambda z: -z,
    "reciprocal": lambda z: 1 / z,
    "rsqrt": lambda z: 1 / functions.sqrt(z),
    "sigmoid": lambda z: 1 / (functions.exp(-z) + 1),
    "exp2": lambda z: functions.exp(z * math.log(2)),
    "log2": lambda z: functions.log(z) / math.log(2),
    "log10": lambda z: functions.log(z) / math.log(10),
    "isnan": partial(_in_either_part, composites.is_nan),
    "isinf": partial(_in_either_part, lambda x: ops.equal(ops.elementwise("abs", x), math.inf)),
}
for _name, _formula in _FORMULAS.items():
    _register_unary(_name, _formula)

real_or_complex("polar")(lambda node, abs, angle: functions.polar(abs, angle))
complex_rule(*_overloads("mul"))(lambda node, x, other: _operand(node, x) * other)
complex_rule(*_overloads("div"))(lambda node, x, other: _operand(node, x) / other)


@real_or_complex("angle")
def angle(node: Node, x: Tensor | Complex) -> Tensor:
    """A real zero has none, whatever its sign."""
    if isinstance(x, Complex):
        return functions.angle(x)
    x = node.operand(x)
    return ops.select(composites.is_nan(x), x, ops.cast(x < 0, x.dtype) * math.pi)


def _scaled(z: Complex, factor: Number) -> Complex:
    return z if factor == 1 else z * factor


@complex_rule(*_overloads("add"))
def add(node: Node, x: Number, other: Number, alpha: Number) -> Complex:
    return _operand(node, x) + _scaled(_operand(node, other), alpha)


@complex_rule(*_overloads("sub"))
def sub(node: Node, x: Number, other: Number, alpha: Number) -> Complex:
    return _operand(node, x) - _scaled(_operand(node, other), alpha)


@complex_rule("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar")
def power(node: Node, x: Number, exponent: Number) -> Complex:
    base = _operand(node, x)
    if exponent in (0.5, -0.5):
        return functions.sqrt(base) if exponent == 0.5 else 1 / functions.sqrt(base)
    if isinstance(exponent, int | float) and exponent in _WHOLE_POWERS:
        return functions.whole_power(base, int(exponent))
    return functions.power(base, _operand(node, exponent))


@complex_rule(*_overloads("eq"))
def equal(node: Node, x: Number, other: Number) -> Tensor:
    """A complex or f64 tensor decides the type, unless it is a scalar beside one that is not."""
    tensors = [value for value in (x, other) if isinstance(value, Complex | Tensor)]
    floats = [value for value in tensors if dtypes.is_float(value.dtype)]
    deciding = [value for value in floats if value.rank] or floats
    dtype = dtypes.F64 if any(value.dtype == dtypes.F64 for value in deciding) else dtypes.F32
    real, imag = map(ops.equal, Complex.of(x, dtype).both, Complex.of(other, dtype).both)
    return real & imag


complex_rule(*_overloads("ne"))(lambda node, x, other: ~equal(node, x, other))


def _register_on_truths(name: str) -> None:
    @complex_rule(name)
    def on_truths(node: Node, **arguments: Any) -> Any:
        truths = {key: ~z.is_zero() for key, z in arguments.items() if isinstance(z, Complex)}
        return registry.apply(f"aten.{name}", node, arguments | truths)


for _name in "logical_not logical_and logical_or logical_xor nonzero any".split():
    _register_on_truths(f"{_name}.default")
_register_on_truths("any.dim")
_register_on_truths("any.dims")

complex_rule("mm", "bmm")(lambda node, x, mat2: x @ mat2)
complex_rule("matmul")(lambda node, x, other: x @ other)


@complex_rule("addmm")
def add_product(
    node: Node, x: Complex, mat1: Complex, mat2: Complex, beta: Number, alpha: Number
) -> Complex:
    product = _scaled(mat1 @ mat2, alpha)
    return product if beta == 0 else product + _scaled(x, beta)


complex_rule("addmv")(
    lambda node, x, mat, vec, beta, alpha: add_product(node, x, mat, vec, beta, alpha)
)


@complex_rule("linear")
def linear(node: Node, x: Complex, weight: Complex, bias: Complex | None) -> Complex:
    product = x @ weight.map(ops.move_axis, 0, -1)
    return product if bias is None else product + bias


@complex_rule("index_add")
def index_add(
    node: Node, x: Complex, dim: int, index: Tensor, source: Complex, alpha: Number
) -> Complex:
    place = {"dim": dim, "index": index, "alpha": 1}
    return Complex(
        *(
            registry.apply("aten.index_add.default", node, place | {"x": old, "source": new})
            for old, new in zip(x.both, _scaled(source, alpha).both, strict=True)
        )
    )


@complex_rule("var.correction")
def variance(node: Node, x: Complex, **options: Any) -> Tensor:
    real, imag = (registry.apply("aten.var.correction", node, options | {"x": p}) for p in x.both)
    return real + imag


@complex_rule("var_mean.correction")
def variance_and_mean(node: Node, x: Complex, correction: Any, **axes: Any) -> list[Any]:
    mean = x.map(lambda part: registry.apply("aten.mean.dim", node, axes | {"x": part}))
    return [variance(node, x, correction=correction, **axes), mean]


@complex_rule("prod", "prod.dim_int")
def product(node: Node, x: Complex, dim: int | None = None, keepdim: bool = False) -> Complex:
    z = _operand(node, x)
    if dim is None or z.rank == 0:
        return matrices.total_product(z.map(ops.reshape, [dims.product(z.shape)]))
    total = matrices.total_product(z.map(ops.move_axis, dim, -1))
    return total.map(ops.unsqueeze, [dim]) if keepdim else total


@complex_rule("cumprod")
def running_product(node: Node, x: Complex, dim: int) -> Complex:
    if x.rank == 0:
        return x
    rows = _operand(node, x).map(ops.move_axis, dim, -1)
    return matrices.running_products(rows).map(ops.move_axis, -1, dim)


@complex_rule("randn")
def normal(node: Node, size: Sequence[dims.Dim]) -> Complex:
    """Each part has half of the variance."""
    real, imag = (registry.apply("aten.randn.default", node, {"size": size}) for _ in range(2))
    return Complex(real, imag) * math.sqrt(0.5)


complex_rule("randn_like")(lambda node, x: normal(node, x.shape))
