"""The SymPy forms behind symbolic dimensions: what they are made of, and how they are spelled."""

from functools import lru_cache

import sympy

# SymPy treats these as opaque. `dims` decides when they simplify.
FLOORDIV, MIN, MAX, LESS, EQUAL, BROADCAST = (
    sympy.Function(name) for name in ("floordiv", "min", "max", "less", "equal", "broadcast")
)
DATA_PREFIX, SIGNED_PREFIX = "_", "_v"


def decompose(form: sympy.Expr) -> tuple[str, list[sympy.Expr]]:
    """A compound form's outermost operation, and its operands."""
    if form.is_Pow:
        return "mul", [form.base] * int(form.exp)
    return "add" if form.is_Add else "mul" if form.is_Mul else form.func.__name__, list(form.args)


def sort_key(form: sympy.Expr) -> tuple[bool, str]:
    return form.is_Integer, spell(form)


@lru_cache(maxsize=4096)
def spell(form: sympy.Expr) -> str:
    """Write a form as the Python expression that `dim_text.parse` reads back."""
    if form.is_Atom:
        return str(form)
    name, operands = decompose(form)
    if name == "add":
        first, *rest = sorted(operands, key=lambda term: (_is_negated(term), sort_key(term)))
        signed = (f" - {spell(-x)}" if _is_negated(x) else f" + {spell(x)}" for x in rest)
        return spell(first) + "".join(signed)
    if name in ("mul", "floordiv"):
        return (" * " if name == "mul" else " // ").join(map(_grouped, operands))
    if name in ("less", "equal"):
        return f"({spell(operands[0])} {'<' if name == 'less' else '=='} {spell(operands[1])})"
    return f"{name}({', '.join(map(spell, operands))})"


def _is_negated(term: sympy.Expr) -> bool:
    return bool(term.as_coeff_Mul()[0] < 0)


def _grouped(form: sympy.Expr) -> str:
    compound = form.is_Add or form.is_Mul or form.is_Pow or form.func == FLOORDIV
    return f"({spell(form)})" if compound else spell(form)
