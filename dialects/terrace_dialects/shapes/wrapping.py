"""Whether arithmetic on symbolic sizes stays within a type.

A `Dim` is an exact integer, but the elements of a tensor wrap around or round. Most arithmetic on
sizes makes a shape, and comes nowhere near that. The rest, such as a hash, must be left to run.
"""

import math
from functools import lru_cache
from typing import Any

from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim


@lru_cache(maxsize=4096)
def magnitude(dim: Dim, largest: int) -> int:
    """A bound on its absolute value, while that of each symbol is at most `largest`."""
    if isinstance(dim, int) or dims.is_symbol(dim):
        return abs(dim) if isinstance(dim, int) else largest
    name, operands = dims.decompose(dim)
    if name in ("less", "equal"):
        return 1
    bounds = [magnitude(operand, largest) for operand in operands]
    if name == "floordiv" and isinstance(operands[1], int):
        return -(-bounds[0] // bounds[1])
    if name == "min" and dims.bounds(dim)[0] >= 0:
        return min(bounds)
    combine: Any = {"add": sum, "mul": math.prod}.get(name, max)
    return combine(bounds)


def stays_in_int64(dim: Dim) -> bool:
    """For any likely sizes. Those that do make it overflow fail the call."""
    if isinstance(dim, int):
        return -(2**63) <= dim < 2**63
    return magnitude(dim, 1) < 2**32 and magnitude(dim, 2**12) < 2**63


def stays_in_int32(dim: Dim, largest: int = 2**26) -> bool:
    if isinstance(dim, int):
        return -(2**31) <= dim < 2**31
    return magnitude(dim, largest) < 2**31


def stays_exact_in_floats(dim: Dim) -> bool:
    """For sizes of a few thousand, at least."""
    return isinstance(dim, int) or magnitude(dim, 1) <= 2**12
