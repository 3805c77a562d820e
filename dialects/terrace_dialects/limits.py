"""Bounds that no real model meets, beyond which a small file could take any time or memory."""

from terrace_dialects.errors import NotSupported

RANK = 32
"""Of any tensor, those that builders make on the way included. NumPy iterates over no more."""
PORT_RANK = 16
"""Of an input or an output, as the calling convention has it."""
ELEMENTS = 2**40
"""Of a tensor, which keeps sums of sizes in bytes far from overflowing."""
STRIDE = 2**31
"""Of a window, and its dilation."""
SIZES = 4096
"""How many sizes one operand may give, such as the parts of a split."""
TERMS = 4096
"""Of a product of symbolic sizes, once it is multiplied out."""
SIZE_TEXT = 2**14
"""The characters in a symbolic size."""


def check(found: int, limit: int, what: str) -> None:
    """`what` has a `{}` for the number that was found."""
    if found > limit:
        raise NotSupported(f"{what.format(f'{found:,}')} is beyond the limit of {limit:,}")


def int64(number: int) -> int:
    """Sizes and offsets are worked out in Python's integers, which may outgrow MLIR's."""
    if not -(2**63) <= number < 2**63:
        raise NotSupported("a size or an offset is beyond the limit of 64 bits")
    return number
