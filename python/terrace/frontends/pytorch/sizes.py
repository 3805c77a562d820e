"""PyTorch's symbolic sizes and guards, which are SymPy expressions, as our dimensions."""

import operator
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from terrace_dialects import dims, dtypes, ops
from terrace_dialects.dims import Dim
from terrace_dialects.errors import NotSupported
from terrace_dialects.tensor import Tensor

_UNARY: dict[str, Callable[[Dim], Dim]] = {
    "Identity": lambda a: a,
    "Abs": lambda a: dims.maximum(a, -a),
    "Not": lambda a: 1 - a,
}
_BINARY: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], dims.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["Min", "And"], dims.minimum),
    **dict.fromkeys(["Max", "Or"], dims.maximum),
    "Equality": dims.equal,
    "Unequality": lambda a, b: 1 - dims.equal(a, b),
    "StrictLessThan": dims.less,
    "LessThan": dims.less_equal,
    "StrictGreaterThan": lambda a, b: dims.less(b, a),
    "GreaterThan": lambda a, b: dims.less_equal(b, a),
}
_ROUNDINGS: dict[str, Callable[[Dim, Dim], Dim]] = {
    **dict.fromkeys(["FloorToInt", "floor"], dims.floordiv),
    **dict.fromkeys(["CeilToInt", "ceiling"], lambda a, b: -(-a // b)),
    "TruncToInt": lambda a, b: dims.select(dims.less(a * b, 0), -(-a // b), a // b),
}
_FLOAT_KINDS = {
    "Add": "add",
    "Mul": "mul",
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], "div"),
    **dict.fromkeys(["Pow", "FloatPow"], "pow"),
}


def expression_of(size: Any) -> sympy.Basic:
    return (
        size.node.expr
        if isinstance(size, torch.SymInt | torch.SymBool | torch.SymFloat)
        else sympy.S(size)
    )


def exact_ratio(factor: float) -> tuple[int, int]:
    """A float as a fraction, if it is so short that its product with a size is never rounded."""
    if not float(factor * 1024).is_integer():
        raise NotSupported(f"a symbolic size cannot be scaled by {factor}, which would be rounded")
    return factor.as_integer_ratio()


class Sizes:
    def __init__(self, is_oblivious: bool) -> None:
        self.is_oblivious = is_oblivious
        """Whether the model was traced without the assumption that sizes are at least 2."""
        self.symbols: dict[sympy.Symbol, Dim] = {}

    def bind(self, theirs: Any, ours: Dim) -> None:
        expression = expression_of(theirs)
        if expression.is_Symbol:
            self.symbols.setdefault(expression, ours)

    def knows(self, expression: sympy.Basic) -> bool:
        return all(symbol in self.symbols for symbol in expression.free_symbols)

    def __call__(self, expression: sympy.Basic) -> Dim:
        name, operands = type(expression).__name__, expression.args
        if expression.is_Integer:
            return int(expression)
        if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
            return int(bool(expression))
        if expression in self.symbols:
            return self.symbols[expression]
        if name in _UNARY:
            return _UNARY[name](self(operands[0]))
        if name in _BINARY:
            return reduce(_BINARY[name], map(self, operands))
        if name in _ROUNDINGS:
            return _ROUNDINGS[name](*self.ratio(operands[0]))
        if name in ("Pow", "PowByNatural") and operands[1].is_Integer and operands[1] >= 0:
            return dims.product([self(operands[0])] * int(operands[1]))
        raise NotSupported(f"the size expression {expression} is not supported")

    def ratio(self, expression: sympy.Basic) -> tuple[Dim, Dim]:
        """A float expression as a fraction, where float arithmetic would round it the same."""
        name, operands = type(expression).__name__, expression.args
        if name == "ToFloat":
            return self(operands[0]), 1
        if name == "IntTrueDiv":
            return self(operands[0]), self(operands[1])
        if expression.is_Float:
            return exact_ratio(float(expression))
        if name == "Mul":
            parts = [self.ratio(operand) for operand in operands]
            return dims.product(n for n, _ in parts), dims.product(d for _, d in parts)
        return self(expression), 1

    def as_float(self, expression: sympy.Basic) -> Tensor:
        """A Python float that is computed from sizes, such as `width ** -0.5`."""
        name, operands = type(expression).__name__, expression.args
        if expression.is_Number:
            return ops.constant(float(expression), dtypes.F64)
        if name == "OpaqueUnaryFn_sqrt":
            return ops.sqrt(self.as_float(operands[0]))
        if name in _FLOAT_KINDS:
            return reduce(
                partial(ops.elementwise, _FLOAT_KINDS[name]), map(self.as_float, operands)
            )
        return ops.as_tensor(self(operands[0] if name == "ToFloat" else expression), dtypes.F64)

    def spell(self, expression: sympy.Basic) -> str:
        """An expression as Python, with the names that the user gave to the sizes."""
        names = {str(s): str(self.symbols[s]) for s in expression.free_symbols}
        text = PythonPrinter().doprint(expression)
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)
