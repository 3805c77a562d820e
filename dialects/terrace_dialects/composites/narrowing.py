"""The ways to round to a small float that `terrace.cast` does not have."""

import ml_dtypes

from terrace_dialects import dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import E8M0, F64, I64, U8, DType
from terrace_dialects.tensor import Tensor

_FRACTION_BITS = 52
_CARRIES = {"up": 2**_FRACTION_BITS - 1, "nearest": 2 ** (_FRACTION_BITS - 1), "down": 0}
"""What to add to the bits of an f64, for its exponent to be the rounded one."""
_NAN = 255


def saturating_cast(x: Tensor, dtype: DType) -> Tensor:
    """To a signed small float. What is too large for it, even infinity, gives its largest value."""
    x, largest = ops.cast(x, dtypes.exact_float(x.dtype)), float(ml_dtypes.finfo(dtype).max)
    # Unlike `min` and `max`, these keep the sign of a zero and of a NaN.
    return ops.cast(ops.select(x < -largest, -largest, ops.select(x > largest, largest, x)), dtype)


def power_of_two(x: Tensor, rounding: str, saturate: bool) -> Tensor:
    """The magnitude as an e8m0. Zero gives the least one, and infinity gives NaN."""
    expect(rounding in _CARRIES, f"cannot round {rounding!r}, only up, down or to the nearest")
    magnitude = ops.elementwise("abs", ops.cast(x, F64))
    exponent = ops.elementwise(
        "shr", ops.bitcast(magnitude, I64) + _CARRIES[rounding], _FRACTION_BITS
    )
    code = ops.minimum(ops.maximum(exponent - (1023 - 127), 0), _NAN - 1 if saturate else _NAN)
    code = ops.select(magnitude < dtypes.highest(F64), code, _NAN)
    return ops.bitcast(ops.cast(code, U8), E8M0)
