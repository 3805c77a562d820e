"""Complex tensors, as pairs of real ones. The dialect has no such type."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from terrace_dialects import ops
from terrace_dialects.dtypes import DType
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Operand, Tensor


@dataclass(frozen=True)
class Complex:
    """Two parts of one type. Arithmetic on it builds ops, with NumPy's broadcasting.

    With no `imag` it is real, and no ops are built for that part. So an algorithm that is written
    for this class serves real tensors too, at no cost.
    """

    real: Tensor
    imag: Tensor | None = None

    @staticmethod
    def of(value: Number, dtype: DType) -> Complex:
        """A tensor or a number, with parts of that type."""
        if isinstance(value, complex):
            return Complex(ops.constant(value.real, dtype), ops.constant(value.imag, dtype))
        if not isinstance(value, Complex):
            value = Complex(ops.as_tensor(value, dtype))
        return value.map(ops.cast, dtype)

    @staticmethod
    def joined(real: Tensor, imag: Tensor | None) -> Complex:
        """Of parts that broadcast."""
        if imag is None:
            return Complex(real)
        shape = ops.broadcast_shape(real.shape, imag.shape)
        return Complex(ops.broadcast(real, shape), ops.broadcast(imag, shape))

    @staticmethod
    def unstacked(x: Tensor, axis: int = -1) -> Complex:
        """From a tensor that has the parts along an axis. On the last, that is C's layout."""
        axis = x.axis(axis)
        return Complex(*(ops.squeeze(ops.narrow(x, axis, at, 1), [axis]) for at in (0, 1)))

    def stacked(self, axis: int = -1) -> Tensor:
        return ops.concat([ops.unsqueeze(part, [axis]) for part in self.both], axis)

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def dtype(self) -> DType:
        return self.real.dtype

    @property
    def rank(self) -> int:
        return self.real.rank

    @property
    def parts(self) -> tuple[Tensor, ...]:
        return (self.real,) if self.imag is None else (self.real, self.imag)

    @property
    def both(self) -> tuple[Tensor, Tensor]:
        """The parts, with zeros for one that is left out."""
        if self.imag is None:
            return self.real, ops.broadcast(ops.constant(0, self.dtype), self.shape)
        return self.real, self.imag

    def like(self, other: Complex) -> Complex:
        """With an imaginary part, if `other` has one."""
        return self if other.imag is None else Complex(*self.both)

    def map(self, function: Callable[..., Tensor], *arguments: Any) -> Complex:
        """Apply a function that moves elements, or is linear, to each part."""
        return Complex(*(function(part, *arguments) for part in self.parts))

    def product(self, other: Complex, multiply: Callable[[Tensor, Tensor], Tensor]) -> Complex:
        """Extend a function that is linear in each of two real operands."""
        if other.imag is None:
            return self.map(multiply, other.real)
        if self.imag is None:
            return Complex(multiply(self.real, other.real), multiply(self.real, other.imag))
        (a, b), (c, d) = self.both, other.both
        return Complex(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))

    def conjugate(self) -> Complex:
        return self if self.imag is None else Complex(self.real, -self.imag)

    def squared_magnitude(self) -> Tensor:
        square = self.real * self.real
        return square if self.imag is None else square + self.imag * self.imag

    def is_zero(self) -> Tensor:
        is_zero = ops.equal(self.real, 0)
        return is_zero if self.imag is None else is_zero & ops.equal(self.imag, 0)

    def __abs__(self) -> Tensor:
        """The squares of the parts are never formed, so they cannot overflow."""
        sizes = [ops.elementwise("abs", part) for part in self.parts]
        if self.imag is None:
            return sizes[0]
        large = ops.maximum(*sizes)
        ratio = ops.minimum(*sizes) / ops.select(large > 0, large, 1)
        is_infinite = ops.equal(sizes[0], math.inf) | ops.equal(sizes[1], math.inf)
        return ops.select(is_infinite, math.inf, large * ops.elementwise("sqrt", ratio * ratio + 1))

    def __neg__(self) -> Complex:
        return self.map(Tensor.__neg__)

    def __add__(self, other: Number) -> Complex:
        other = Complex.of(other, self.dtype)
        if self.imag is None or other.imag is None:
            imag = other.imag if self.imag is None else self.imag
        else:
            imag = self.imag + other.imag
        return Complex.joined(self.real + other.real, imag)

    def __sub__(self, other: Number) -> Complex:
        other = Complex.of(other, self.dtype)
        if other.imag is None:
            imag = self.imag
        else:
            imag = -other.imag if self.imag is None else self.imag - other.imag
        return Complex.joined(self.real - other.real, imag)

    def __rsub__(self, other: complex) -> Complex:
        return Complex.of(other, self.dtype) - self

    def __mul__(self, other: Number) -> Complex:
        return self.product(Complex.of(other, self.dtype), Tensor.__mul__)

    def __matmul__(self, other: Complex) -> Complex:
        return self.product(other, ops.matmul)

    def __truediv__(self, other: Number) -> Complex:
        """By Smith's method, which scales by the divisor's larger part and so does not overflow."""
        other = Complex.of(other, self.dtype)
        if other.imag is None:
            return self.map(Tensor.__truediv__, other.real)
        (a, b), (c, d) = self.both, other.both
        is_flat = ops.elementwise("abs", c) >= ops.elementwise("abs", d)
        large, small = ops.select(is_flat, c, d), ops.select(is_flat, d, c)
        ratio = ops.select(ops.equal(small, 0), 0, small / large)
        real = ops.select(is_flat, a + b * ratio, a * ratio + b)
        imag = ops.select(is_flat, b - a * ratio, b * ratio - a)
        return Complex(real, imag) / (large + small * ratio)

    def __rtruediv__(self, other: complex) -> Complex:
        return Complex.of(other, self.dtype) / self


Number: TypeAlias = Complex | complex | Operand


def where(condition: Tensor, if_true: Number, if_false: Number) -> Complex:
    """At least one of the two is a `Complex`, and gives the type."""
    dtype = next(x.dtype for x in (if_true, if_false) if isinstance(x, Complex))
    first, second = Complex.of(if_true, dtype), Complex.of(if_false, dtype)
    pairs = zip(first.like(second).parts, second.like(first).parts, strict=True)
    return Complex(*(ops.select(condition, *pair) for pair in pairs))
