"""Converting the small types from and to their bytes, with no branch and no table in memory.

The floats differ only in the facts of a `_Format`, which are all asked of `ml_dtypes`. A *code* is
the byte of a float as a number. Without its sign it is a *magnitude*, which grows with the value.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import ml_dtypes
import numpy as np

from terrace_dialects import dtypes
from terrace_dialects.dtypes import F32, I32, I64, U8, DType


class _Arithmetic(Protocol):
    """What is used here of `Scalar`, whose module imports this one."""

    @property
    def dtype(self) -> DType: ...
    def like(self, other: Self | float) -> Self: ...
    def op(self, name: str, *others: Self | float) -> Self: ...
    def cast(self, dtype: DType) -> Self: ...
    def bitcast(self, dtype: DType) -> Self: ...
    def select(self, if_true: Self, if_false: Self | float) -> Self: ...
    def ne(self, other: Self | float) -> Self: ...
    def __lt__(self, other: Self | float) -> Self: ...
    def __le__(self, other: Self | float) -> Self: ...
    def __add__(self, other: Self | float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __and__(self, other: Self | float) -> Self: ...
    def __or__(self, other: Self | float) -> Self: ...


Number = TypeVar("Number", bound=_Arithmetic)


@dataclass(frozen=True)
class _Format:
    fraction_bits: int
    bias: int
    step: float
    """Between the values whose exponent field is 0."""
    sign: int
    """The sign's bit, or where it would be."""
    largest: int
    """The code of the largest finite value."""
    overflow: int
    """What infinity converts to, and so does any other value that is too large."""
    nans: tuple[int, int]
    """What NaN converts to, without a sign and with one."""
    has_infinity: bool
    has_negative_zero: bool
    has_sign_and_zero: bool

    @staticmethod
    def of(dtype: DType) -> _Format:
        facts = ml_dtypes.finfo(dtype)

        def code(number: float) -> int:
            return int(np.array(number, F32).astype(dtype).view(U8))

        return _Format(
            fraction_bits=facts.nmant,
            bias=code(1) >> facts.nmant,
            step=float(facts.smallest_subnormal),
            sign=1 << (facts.nexp + facts.nmant),
            largest=code(float(facts.max)),
            overflow=code(math.inf),
            nans=(code(math.nan), code(-math.nan)),
            has_infinity=math.isinf(np.array(math.inf, F32).astype(dtype)),
            has_negative_zero=code(-0.0) != code(0.0),
            has_sign_and_zero=float(facts.min) < 0,
        )

    def shift(self, wide: DType) -> int:
        """How many more bits the fraction of `wide` has."""
        return np.finfo(wide).nmant - self.fraction_bits

    def offset(self, wide: DType) -> int:
        """What a normal magnitude gains when its exponent takes the bias of `wide`."""
        return (np.finfo(wide).maxexp - 1 - self.bias) << self.fraction_bits

    def decode(self, code: Number) -> Number:
        magnitude = code & (self.sign - 1)
        normal = (magnitude + self.offset(F32)).op("arith.shli", self.shift(F32)).bitcast(F32)
        tiny = magnitude.cast(F32) * self.step if self.has_sign_and_zero else self.step
        value = (code.like(1 << self.fraction_bits) <= magnitude).select(normal, tiny)
        if self.has_negative_zero:
            value = (magnitude <= self.largest).select(value, math.nan)
        else:
            value = code.ne(self.nans[0]).select(value, math.nan)
        if self.has_infinity:
            value = magnitude.ne(self.overflow).select(value, math.inf)
        sign = (code < self.sign).select(code.like(0), -(2**31))
        return (value.bitcast(I32) | sign).bitcast(F32)

    def encode(self, x: Number) -> Number:
        bits = x.bitcast(I32 if x.dtype == F32 else I64)
        magnitude = self._nearest((bits & dtypes.highest(bits.dtype)).bitcast(x.dtype), bits.dtype)
        code = (magnitude <= self.largest).select(magnitude, self.overflow)
        if not self.has_sign_and_zero:
            return (x.like(0) < x).select(code, self.nans[0])
        negated = code | self.sign
        if not self.has_negative_zero:
            negated = code.ne(0).select(negated, 0)
        nan = (bits < 0).select(code.like(self.nans[1]), self.nans[0])
        return x.ne(x).select(nan, (bits < 0).select(negated, code))

    def _nearest(self, size: Number, word: DType) -> Number:
        """The magnitude for a value with no sign, as if the exponent had no upper limit."""
        wide, bits = size.dtype, size.bitcast(word)
        shift, one = self.shift(wide), 1 << np.finfo(wide).nmant
        # Ties go to the even significand. With no fraction that is its leading 1, so they go up.
        is_odd = (bits | one).op("arith.shrui", shift) & 1
        normal = (bits + (2 ** (shift - 1) - 1) + is_odd).op("arith.shrui", shift)
        # The last place of this sum is worth one step, so the addition itself rounds.
        large = size.like(self.step * one)
        steps = (size + large).bitcast(word) - large.bitcast(word)
        tiny = steps if self.has_sign_and_zero else (steps - 1).op("arith.maxsi", 0)
        return (size < 2.0 ** (1 - self.bias)).select(tiny, normal - self.offset(wide))


_FORMATS = {dtype: _Format.of(dtype) for dtype in dtypes.SMALL if dtypes.is_float(dtype)}


def _mask(dtype: DType) -> int:
    return (1 << dtypes.bits(dtype)) - 1


def decode(byte: Number, dtype: DType) -> Number:
    """The element of `dtype` that a ui8 holds, in its arithmetic type."""
    if dtype in _FORMATS:
        return _FORMATS[dtype].decode(byte.cast(I32))
    sign = -dtypes.lowest(dtype)
    return ((byte & _mask(dtype)).op("arith.xori", sign) - sign).cast(dtypes.arithmetic_type(dtype))


def encode(x: Number, dtype: DType) -> Number:
    """The ui8 that holds `x` as an element of `dtype`. It is rounded only once."""
    if dtype in _FORMATS:
        return _FORMATS[dtype].encode(x.cast(dtypes.exact_float(x.dtype))).cast(U8)
    if dtypes.is_float(x.dtype):
        fits = (x.like(dtypes.lowest(dtype) - 1) < x) & (x < dtypes.highest(dtype) + 1)
        x = fits.select(x, 0)
    return x.cast(U8) & _mask(dtype)
