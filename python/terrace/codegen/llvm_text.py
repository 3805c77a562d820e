"""Carrying LLVM IR from MLIR's LLVM 24, which has only the host's target, to llvmlite's LLVM 22.

Text is the only form that both read, and they differ in how a float is spelled. No option of the
newer one restores the older spelling.
"""

import re
from functools import lru_cache

import ml_dtypes
import numpy as np

_TYPES = {
    "half": np.float16,
    "bfloat": ml_dtypes.bfloat16,
    "float": np.float32,
    "double": np.float64,
}
_TOKEN = re.compile(
    r"""
      "[^"]*"                                   # Strings and quoted names hold users' text.
    | (?<![\w.%@!$-])
      (?: (?P<type> half | bfloat | float | double )
        | f0x (?P<bits> [0-9A-Fa-f]+ )
        | (?P<sign> [+-] ) (?P<special> inf | qnan | s?nan )
          (?: \( 0x (?P<payload> [0-9A-Fa-f]+ ) \) )?
        | (?P<decimal> [+-]? \d+ \. \d* (?: [eE] [+-]? \d+ )? )
      ) (?![\w.])
    """,
    re.VERBOSE,
)
_MAY_HAVE_A_FLOAT = re.compile(r"\.(?<=\d\.)|f0x|inf|nan")


def respell_floats(text: str) -> str:
    """Write every float in hexadecimal."""
    lines = text.split("\n")
    return "\n".join(_respell_line(x) if _MAY_HAVE_A_FLOAT.search(x) else x for x in lines)


def _respell_line(line: str) -> str:
    """A literal has the last float type named before it."""
    current = "double"

    def respell(token: re.Match[str]) -> str:
        nonlocal current
        if token["type"]:
            current = token["type"]
        if token["type"] or token[0].startswith('"'):
            return token[0]
        return _respelled(token[0], current)

    return _TOKEN.sub(respell, line)


@lru_cache(maxsize=4096)
def _respelled(literal: str, kind: str) -> str:
    token = _TOKEN.fullmatch(literal)
    assert token
    return _spell(_bits(token, kind), kind)


def _bits(token: re.Match[str], kind: str) -> int:
    facts = ml_dtypes.finfo(_TYPES[kind])
    if token["bits"]:
        return int(token["bits"], 16)
    if token["decimal"]:
        return int(np.array(float(token["decimal"]), _TYPES[kind]).view(f"u{facts.bits // 8}"))
    quiet = 1 << (facts.nmant - 1) if token["special"] in ("qnan", "nan") else 0
    exponent = ((1 << facts.nexp) - 1) << facts.nmant
    return (
        (token["sign"] == "-") << (facts.bits - 1)
        | exponent
        | quiet
        | int(token["payload"] or "0", 16)
    )


def _spell(bits: int, kind: str) -> str:
    if kind in ("half", "bfloat"):
        return f"0x{'H' if kind == 'half' else 'R'}{bits:04X}"
    if kind == "float":  # It is written as the double of the same value.
        if bits >> 23 & 0xFF == 0xFF:  # Widening by arithmetic would quiet a signalling NaN.
            bits = bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29
        else:
            bits = int(np.float64(np.uint32(bits).view(np.float32)).view(np.uint64))
    return f"0x{bits:016X}"
