"""Functions that both frontends need and that are compositions of the dialect's ops."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec

from terrace_dialects import dtypes
from terrace_dialects.composites.windows import along_channels
from terrace_dialects.definition import expect
from terrace_dialects.ops.base import constant, known_value
from terrace_dialects.ops.contraction import matmul
from terrace_dialects.ops.control import counted_loop
from terrace_dialects.ops.guards import require
from terrace_dialects.ops.indexing import gather, positions_along
from terrace_dialects.ops.movement import broadcast, move_axis, reshape, stretch
from terrace_dialects.ops.pointwise import (
    cast,
    elementwise,
    equal,
    maximum,
    minimum,
    not_equal,
    select,
    widen,
)
from terrace_dialects.ops.reduction import reduce
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Operand, Tensor

P = ParamSpec("P")


def rounds_once(
    formula: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """Compute a formula of a half-precision tensor in f32, and round only its result."""

    @wraps(formula)
    def widened(x: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        return cast(formula(widen(x), *args, **kwargs), x.dtype)

    return widened


def exp(x: Tensor) -> Tensor:
    return elementwise("exp", x)


def log(x: Tensor) -> Tensor:
    return elementwise("log", x)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """By Horner's rule. The constant term comes first."""
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = elementwise("fma", total, x, coefficient)
    return total


def sqrt(x: Tensor) -> Tensor:
    return elementwise("sqrt", x)


def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


def clamp(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def is_nan(x: Tensor) -> Tensor:
    return not_equal(x, x)


def sign(x: Tensor) -> Tensor:
    """Zeros and NaN come back as they are."""
    return select(x > 0, 1, select(x < 0, -1, x))


@rounds_once
def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + exp(-x))


@rounds_once
def leaky_relu(x: Tensor, slope: Operand) -> Tensor:
    return select(x < 0, x * (widen(slope) if isinstance(slope, Tensor) else slope), x)


@rounds_once
def gelu(x: Tensor, approximate: bool) -> Tensor:
    if approximate:
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
        return 0.5 * x * (1 + elementwise("tanh", inner))
    return 0.5 * x * (1 + elementwise("erf", x * math.sqrt(0.5)))


def floor_mod(x: Tensor, y: Operand) -> Tensor:
    """Python's `%`: the result has the divisor's sign."""
    remainder = elementwise("rem", x, y)
    return select(_signs_differ(remainder, y), remainder + y, remainder)


def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    """Python's `//`."""
    remainder = elementwise("rem", x, y)
    if not dtypes.is_float(x.dtype):
        return x / y - cast(_signs_differ(remainder, y), x.dtype)
    # Flooring x / y would be wrong when the quotient rounds up to a whole number.
    quotient = (x - remainder) / y - cast(_signs_differ(remainder, y), x.dtype)
    return select(equal(y, 0), x / y, elementwise("round", quotient))


def _signs_differ(remainder: Tensor, divisor: Operand) -> Tensor:
    zero = remainder - remainder
    return not_equal(remainder, 0) & not_equal(remainder < 0, zero > divisor)


def count_along(x: Tensor, axes: Sequence[int]) -> dims.Dim:
    return dims.product(x.shape[axis] for axis in {x.axis(axis) for axis in axes})


@rounds_once
def mean(x: Tensor, axes: Sequence[int], keep_axes: bool = True) -> Tensor:
    return reduce("add", x, axes, keep_axes) / count_along(x, axes)


def arg_reduce(kind: str, x: Tensor, axis: int, keep_axis: bool, last: bool = False) -> Tensor:
    """Where the min or max is along an axis. NaN wins, and of equal values the first or `last`."""
    axis = x.axis(axis)
    size = x.shape[axis]
    require(dims.less(0, size), f"an axis of size 0 has no {kind}")
    is_best = equal(x, reduce(kind, x, [axis]))
    if dtypes.is_float(x.dtype):
        is_best |= is_nan(x)
    candidates = select(is_best, positions_along(x.shape, axis), 0 if last else size)
    return reduce("max" if last else "min", candidates, [axis], keep_axis)


@rounds_once
def softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    weights = exp(x - reduce("max", x, axes))
    return weights / reduce("add", weights, axes)


@rounds_once
def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    shifted = x - reduce("max", x, axes)
    return shifted - log_of_shifted_sum(shifted, axes)


def log_of_shifted_sum(shifted: Tensor, axes: Sequence[int]) -> Tensor:
    """`log(sum(exp(shifted)))`, where the largest element along `axes` is 0.

    That element's term, 1, stays out of the sum, where it would swamp the small ones.
    """
    ties = reduce("add", cast(equal(shifted, 0), shifted.dtype), axes) - 1
    others = reduce("add", select(equal(shifted, 0), 0, exp(shifted)), axes)
    return elementwise("log1p", ties + others)


def standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` with zero mean and unit variance along `axes`, then that mean and 1 / deviation."""
    x = widen(x)
    centre = mean(x, axes)
    # Each use has a subtraction of its own, so that both fuse and neither is stored.
    deviation = x - centre
    scale = 1 / sqrt(mean(deviation * deviation, axes) + epsilon)
    return (x - centre) * scale, centre, scale


def scale_and_shift(x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    x = x if scale is None else x * cast(scale, x.dtype)
    return x if shift is None else x + cast(shift, x.dtype)


@rounds_once
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    centre: Tensor,
    variance: Tensor,
    epsilon: float,
) -> Tensor:
    """Inference-time batch norm of a channels-first tensor, as one product and one sum."""
    scale = scale_and_shift(1 / sqrt(cast(variance, x.dtype) + epsilon), weight, None)
    shift = scale_and_shift(-cast(centre, x.dtype), scale, bias)
    return x * along_channels(scale, x) + along_channels(shift, x)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """Squares and cubes, which exporters write as powers, are products."""
    known = known_value(exponent) if exponent.size == 1 and exponent.rank <= base.rank else None
    if known is not None and known.item() in (2, 3):
        wide = widen(base)
        return cast(wide * wide if known.item() == 2 else wide * wide * wide, base.dtype)
    return elementwise("pow", base, exponent)


def scaled_product(
    left: Tensor, right: Tensor, alpha: float, addend: Tensor | None, beta: float
) -> Tensor:
    """`alpha * left @ right + beta * addend`. A `beta` of 0 ignores NaN in the addend."""
    is_exact = dtypes.is_float(left.dtype) or (alpha == int(alpha) and beta == int(beta))
    result = matmul(widen(left), widen(right))
    result = result if is_exact else cast(result, dtypes.F64)
    result = result if alpha == 1 else result * alpha
    if addend is not None and beta != 0:
        addend = stretch(cast(addend, result.dtype), result.shape)
        result += addend if beta == 1 else addend * beta
    return cast(result, left.dtype)


@rounds_once
def softplus(x: Tensor) -> Tensor:
    return maximum(x, 0) + elementwise("log1p", exp(-elementwise("abs", x)))


@rounds_once
def elu(x: Tensor, alpha: float, scale: float = 1, input_scale: float = 1) -> Tensor:
    return select(x > 0, x, elementwise("expm1", x * input_scale) * alpha) * scale


@rounds_once
def hard_sigmoid(x: Tensor, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    return clamp(x * slope + offset, 0, 1)


@rounds_once
def group_norm(
    x: Tensor, groups: dims.Dim, weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> Tensor:
    """`weight` and `bias` have one element for each channel of the channels-first `x`."""
    expect(x.rank >= 2, f"{x.type} has no channel axis")
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups * dims.product(x.shape[2:])))
    normal = reshape(standardize(grouped, [2], epsilon)[0], x.shape)
    scale, shift = (None if v is None else along_channels(v, x) for v in (weight, bias))
    return scale_and_shift(normal, scale, shift)


@rounds_once
def log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    largest = reduce("max", x, axes)
    shift = select(elementwise("abs", largest) < math.inf, largest, 0)
    return elementwise("log", reduce("add", exp(x - shift), axes)) + shift


@rounds_once
def log_add_exp(x: Tensor, y: Tensor) -> Tensor:
    high, low = maximum(x, widen(y)), minimum(x, widen(y))
    gap = select(equal(high, low), 0, low - high)  # Equal infinities have no difference.
    return high + elementwise("log1p", exp(gap))


def running_log_sum_exp(x: Tensor, axis: int) -> Tensor:
    """One shift for the whole axis would let early sums underflow, so it goes step by step.

    The total is kept in f64, or a long one would stop growing.
    """
    items = move_axis(x, axis, 0)
    if items.size == 0:
        return x

    def step(trip: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        total = log_add_exp(state[0], cast(gather(items, trip, 0), dtypes.F64))
        return [total], [cast(total, x.dtype)]

    nothing = broadcast(constant(-math.inf, dtypes.F64), items.shape[1:])
    return move_axis(counted_loop(items.shape[0], [nothing], step)[1][0], 0, axis)
