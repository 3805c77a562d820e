"""A Fourier transform whose length is not known until the model runs, in n log n.

Bluestein's method makes it a convolution of any size that is large enough. That size is taken to be
a power of a small radix, so each stage of its transforms has the same shapes, and is a trip of a
loop. The spectrum is left with its digits reversed, which the inverse undoes.
"""

import math
from dataclasses import dataclass

from terrace_dialects import ops
from terrace_dialects.composites.complex_functions import polar
from terrace_dialects.composites.complex_numbers import Complex
from terrace_dialects.dtypes import F64, I64, DType
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

_LARGEST_RADIX = 32


def _as_size(number: Tensor) -> Dim:
    return ops.named(dims.maximum(ops.read_sizes(ops.cast(number, I64))[0], 0))


def _roots(steps: Tensor, period: Dim, sign: int, dtype: DType) -> Complex:
    turn = ops.cast(ops.elementwise("rem", steps, period), F64) * (sign * math.tau) / period
    return Complex.of(polar(ops.constant(1, F64), turn), dtype)


@dataclass(frozen=True)
class _Stages:
    """Of transforms of `radix * rest` samples, where `rest` is a power of `radix`."""

    radix: Dim
    rest: Dim
    roots: Complex

    @staticmethod
    def for_at_least(size: Dim, dtype: DType) -> "_Stages":
        logarithm = ops.elementwise("log", ops.as_tensor(dims.maximum(size, 2), F64))
        count = ops.elementwise("ceil", logarithm / math.log(_LARGEST_RADIX))
        base = ops.elementwise("ceil", ops.elementwise("exp", logarithm / count))
        power = ops.elementwise("round", ops.elementwise("pow", base, count - 1))
        radix, rest = _as_size(base), _as_size(power)
        return _Stages(radix, rest, _roots(ops.iota(radix * rest), radix * rest, -1, dtype))

    def _roots_at(self, steps: Tensor) -> Complex:
        return self.roots.map(ops.gather, steps, 0, False)

    def run(self, z: Complex, inverse: bool) -> Complex:
        """Forwards, each stage transforms the leading digit of a position and makes it the last."""
        rows, radix, rest = z.shape[0], self.radix, self.rest
        digits = ops.iota(radix)
        products = ops.elementwise("rem", ops.unsqueeze(digits, [1]) * digits, radix)
        matrix = self._roots_at(products * rest)

        def stage(state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            done, signal = state[0], Complex(*state[1:])
            twiddles = self._roots_at(ops.unsqueeze(ops.iota(rest) / done * done, [1]) * digits)
            if inverse:
                turned = signal.map(ops.reshape, (rows, rest, radix)) * twiddles.conjugate()
                signal = (turned @ matrix.conjugate()).map(ops.move_axis, 1, 2)
            else:
                columns = signal.map(ops.reshape, (rows, radix, rest)).map(ops.move_axis, 1, 2)
                signal = (columns @ matrix) * twiddles
            done = done / radix if inverse else done * radix
            return (done > 0) & (done <= rest), [done, *signal.map(ops.reshape, z.shape).parts]

        first = ops.as_tensor(rest if inverse else 1, I64)
        return Complex(*ops.loop(ops.constant(True), [first, *z.both], stage)[1:])


def transform(z: Complex, sign: int) -> Complex:
    """Along the last axis, with `sign` as that of the exponent."""
    *batch, length = z.shape
    rows, stages = dims.product(batch), _Stages.for_at_least(2 * length - 1, z.dtype)
    size = stages.radix * stages.rest
    distances = ops.minimum(ops.iota(size), size - ops.iota(size))
    chirp = _roots(distances * distances, 2 * length, sign, z.dtype)
    own = chirp.map(ops.narrow, 0, 0, length)
    padded = (z.map(ops.reshape, (rows, length)) * own).map(ops.pad, (0, 0), (0, size - length))
    # The chirp is transformed as one more row, by the same loop.
    pairs = zip(padded.both, chirp.conjugate().map(ops.unsqueeze, [0]).both, strict=True)
    spectra = stages.run(Complex(*(ops.concat(pair, 0) for pair in pairs)), inverse=False)
    product = spectra.map(ops.narrow, 0, 0, rows) * spectra.map(ops.narrow, 0, rows, 1)
    convolved = stages.run(product, inverse=True).map(ops.narrow, 1, 0, length)
    return (convolved * (own / size)).map(ops.reshape, z.shape)
