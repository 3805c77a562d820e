"""PyTorch's symbolic sizes and guards, which are SymPy expressions, as our dimensions."""

import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, reduce
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from terrace_dialects import dtypes, ops
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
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
    "Min": "min",
    "Max": "max",
    "Abs": "abs",
    **{f"OpaqueUnaryFn_{kind}": kind for kind in ("sqrt", "exp", "log")},
    **dict.fromkeys(["FloorToInt", "floor"], "floor"),
    **dict.fromkeys(["CeilToInt", "ceiling"], "ceil"),
    **dict.fromkeys(["TruncToInt", "TruncToFloat"], "trunc"),
    "RoundToInt": "round",
}
_COMPARISONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "==": ops.equal,
    "!=": ops.not_equal,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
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


def _read(number: Tensor) -> Dim:
    return ops.read_sizes(ops.reshape(ops.cast(number, dtypes.I64), ()))[0]


class Sizes:
    def __init__(self, is_oblivious: bool) -> None:
        self.is_oblivious = is_oblivious
        """Whether the model was traced without the assumption that sizes are at least 2."""
        self.symbols: dict[sympy.Basic, Dim] = {}
        """PyTorch's symbols, and those of its expressions that have been computed in floats."""
        self._floats: dict[sympy.Symbol, Tensor] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is learned inside a branch or a loop holds only there."""
        outer = self.symbols.copy(), self._floats.copy()
        try:
            yield
        finally:
            self.symbols, self._floats = outer

    def adopt_number(self, theirs: Any, ours: Any) -> Any:
        """A Python number that an op gives, or that enters or leaves a subgraph."""
        if isinstance(theirs, torch.SymFloat):
            ours = ops.cast(ops.as_tensor(ours, dtypes.F64), dtypes.F64)
            if expression_of(theirs).is_Symbol:
                self._floats.setdefault(expression_of(theirs), ours)
        elif isinstance(theirs, torch.SymInt | torch.SymBool | int):
            ours = _read(ours) if isinstance(ours, Tensor) else ours
            for symbol in expression_of(theirs).free_symbols:  # A bool is `Eq(symbol, 1)`.
                self.symbols.setdefault(symbol, ours)
        return ours

    def bind(self, theirs: Any, ours: Dim) -> None:
        expression = expression_of(theirs)
        if expression.is_Symbol:
            self.symbols.setdefault(expression, ours)

    def solve(self, theirs: Any, ours: Dim) -> None:
        """Learn `d` from a size of `2 * d + 1`, which is all that `torch.export.Dim` can derive."""
        offset, term = expression_of(theirs).as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        if symbol.is_Symbol:
            self.symbols.setdefault(symbol, (ours - int(offset)) // int(factor))

    def knows(self, expression: sympy.Basic) -> bool:
        return all(s in self.symbols or s in self._floats for s in expression.free_symbols)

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
        if expression.is_Relational and not all(x.is_integer for x in operands):
            return _read(_COMPARISONS[expression.rel_op](*map(self.as_float, operands)))
        if name == "Piecewise":
            *cases, (otherwise, _) = operands
            size = self(otherwise)
            for value, condition in reversed(cases):
                size = dims.select(self(condition), self(value), size)
            return size
        if name in _BINARY:
            return reduce(_BINARY[name], map(self, operands))
        if name in _ROUNDINGS:
            with suppress(NotSupported):
                return _ROUNDINGS[name](*self.ratio(operands[0]))
        if name in _ROUNDINGS or name == "RoundToInt":
            size = _read(self.as_float(expression))
            is_size = self._is_never_negative(expression)
            self.symbols[expression] = ops.named(dims.maximum(size, 0)) if is_size else size
            return self.symbols[expression]
        if (kind := name.removeprefix("BitwiseFn_bitwise_")) != name:
            values = list(map(self, operands))
            bits = _read(ops.elementwise(kind, *(ops.as_tensor(n, dtypes.I64) for n in values)))
            is_size = all(dims.bounds(value)[0] >= 0 for value in values)
            self.symbols[expression] = ops.named(dims.maximum(bits, 0)) if is_size else bits
            return self.symbols[expression]
        if name in ("Pow", "PowByNatural") and operands[1].is_Integer and operands[1] >= 0:
            return dims.product([self(operands[0])] * int(operands[1]))
        raise NotSupported(f"the size expression {expression} is not supported")

    def _is_never_negative(self, expression: sympy.Basic) -> bool:
        if expression.is_Number:
            return bool(expression >= 0)
        if expression in self.symbols:
            return dims.bounds(self.symbols[expression])[0] >= 0
        name = type(expression).__name__
        keeps_sign = name == "ToFloat" or _FLOAT_KINDS.get(name, "log") != "log"
        return keeps_sign and all(map(self._is_never_negative, expression.args))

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
            if any(type(operand).__name__ == "IntTrueDiv" for operand in operands):
                raise NotSupported("a quotient is rounded before it is multiplied")
            parts = [self.ratio(operand) for operand in operands]
            return dims.product(n for n, _ in parts), dims.product(d for _, d in parts)
        return self(expression), 1

    def as_float(self, expression: sympy.Basic) -> Tensor:
        """A Python float that is computed from sizes, such as `width ** -0.5`."""
        name, operands = type(expression).__name__, expression.args
        if expression.is_Number:
            return ops.constant(float(expression), dtypes.F64)
        if expression in self._floats:
            return self._floats[expression]
        if name in _FLOAT_KINDS:
            apply = partial(ops.elementwise, _FLOAT_KINDS[name])
            values = list(map(self.as_float, operands))
            return reduce(apply, values) if values[1:] else apply(*values)
        return ops.as_tensor(self(operands[0] if name == "ToFloat" else expression), dtypes.F64)

    def spell(self, expression: sympy.Basic) -> str:
        """An expression as Python, with the names that the user gave to the sizes."""
        names = {str(s): str(self.symbols.get(s, s)) for s in expression.free_symbols}
        text = PythonPrinter().doprint(expression)
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)
