"""Dimensions as they stand in IR: an integer, or a string that holds a Python-style expression."""

import ast
import operator
import re
from collections.abc import Callable
from functools import lru_cache, reduce

from terrace_dialects import limits
from terrace_dialects.errors import IllFormed
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim

_OPERATORS: dict[type[ast.AST], Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: dims.floordiv,
    ast.Lt: dims.less,
    ast.Eq: dims.equal,
}


def encode(dim: Dim) -> int | str:
    if not isinstance(dim, dims.Expr):
        return int(dim)
    text = str(dim)
    limits.check(len(text), limits.SIZE_TEXT, "a symbolic size of {} characters")
    return text


def decode(encoded: object) -> Dim:
    if isinstance(encoded, str):
        return parse(encoded)
    if isinstance(encoded, int):
        return encoded
    raise IllFormed(f"a dimension must be an integer or a string, not {encoded}")


def display(dim: Dim) -> int | str:
    """A dimension for users: a lone symbol goes by its name, without quotes."""
    text = encode(dim)
    quoted = dims.is_symbol(dim) and str(text)[0] in "'\""
    return ast.literal_eval(str(text)) if quoted else text


@lru_cache(maxsize=4096)
def parse(text: str) -> Dim:
    """Read an expression. It is only ever parsed, never evaluated as Python."""
    try:
        return _read(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError):
        raise IllFormed(f"cannot read the dimension {text!r}") from None


def _read(node: ast.AST) -> Dim:
    match node:
        case ast.Constant(value=int(number)):
            return int(number)
        case ast.Name(id=name) if found := re.fullmatch(r"_(v?)(\d+)", name):
            return dims.data_symbol(int(found[2]), signed=bool(found[1]))
        case ast.Name(id=name) | ast.Constant(value=str(name)):
            return dims.symbol(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_read(operand)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_read(left), _read(right))
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
            return _OPERATORS[type(comparison)](_read(left), _read(right))
        case ast.Call(ast.Name(id="min" | "max" | "broadcast" as name), [_, *_] as operands):
            return reduce(dims.OPERATIONS[name], map(_read, operands))
    raise ValueError(ast.dump(node))
