"""Discrete Fourier transforms along the last axis, in n log n for any length. None is normalized.

A short transform is one product with a matrix. A longer one is split by Cooley and Tukey's method
into short ones, so that nearly all of its arithmetic is in matmuls. A large prime becomes a
convolution, by Bluestein's method. The tables are constants, computed in f64.

Inside, a signal is one tensor of `[rows, parts, samples]`, which has one part if it is real.
"""

import math
from collections.abc import Callable

import numpy as np

from terrace_dialects import dtypes, ops
from terrace_dialects.composites import chirp_transform
from terrace_dialects.composites.complex_numbers import Complex
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

_RADIX = 64
"""The longest complex transform that is not split. A real one may be twice as long."""
_PRIME = 256
"""Up to here, a prime's matrix takes fewer products than Bluestein's two longer transforms."""


def transform(z: Complex, inverse: bool = False) -> Complex:
    signal, length, sign = _as_rows(z), z.shape[-1], 1 if inverse else -1
    if isinstance(length, int):
        return _from_rows(_complex(signal, length, sign), z)
    return chirp_transform.transform(z, sign)


def half_spectrum(x: Tensor) -> Complex:
    """The bins of a real signal up to `length // 2`. The others mirror those."""
    z, length = Complex(x), x.shape[-1]
    if isinstance(length, int):
        return _from_rows(_from_real(_as_rows(z), length), z)
    return chirp_transform.transform(z, -1).map(ops.narrow, x.rank - 1, 0, length // 2 + 1)


def real_signal(half: Complex, length: Dim) -> Tensor:
    """The inverse of `half_spectrum`, times `length`. Bins are dropped or added as needed."""
    half = resized(Complex(*half.both), length // 2 + 1)
    if isinstance(length, int):
        return ops.reshape(_to_real(_as_rows(half), length), (*half.shape[:-1], length))
    return chirp_transform.transform(mirrored(half, length), 1).real


def mirrored(half: Complex, length: Dim) -> Complex:
    """The whole spectrum of a real signal."""
    bins = ops.iota(length)
    real, imag = half.map(ops.gather, ops.minimum(bins, length - bins), -1, False).both
    return Complex(real, ops.select(bins * 2 > length, -imag, imag))


def resized(z: Complex, length: Dim) -> Complex:
    """Cut short, or extended with zeros."""
    kept = z.map(ops.narrow, z.rank - 1, 0, dims.minimum(z.shape[-1], length))
    none, missing = [0] * (z.rank - 1), length - kept.shape[-1]
    padded = kept.map(ops.pad, [*none, 0], [*none, missing])
    return padded.map(ops.conform, (*z.shape[:-1], length), "a signal")


def _as_rows(z: Complex) -> Tensor:
    shape = dims.product(z.shape[:-1]), len(z.parts), z.shape[-1]
    return ops.reshape(z.real if z.imag is None else z.stacked(-2), shape)


def _from_rows(rows: Tensor, source: Complex) -> Complex:
    return Complex.unstacked(ops.reshape(rows, (*source.shape[:-1], *rows.shape[1:])), -2)


def _roots(steps: np.ndarray, period: int) -> np.ndarray:
    """`exp(2 pi i steps / period)`, which is exact at every quarter turn."""
    quarters, rest = np.divmod(4 * (steps % period), period)
    return np.array([1, 1j, -1, -1j])[quarters] * np.exp(0.5j * np.pi * rest / period)


def _table(count: int, other: int, period: int, sign: int) -> np.ndarray:
    return _roots(sign * np.outer(np.arange(count), np.arange(other)), period)


def _times_matrix(x: Tensor, matrix: np.ndarray, parts: int = 2) -> Tensor:
    """One real matmul that gives the first `parts` of the complex product."""
    rows, given, samples = x.shape
    blocks = np.block([[matrix.real, matrix.imag], [-matrix.imag, matrix.real]])
    height, width = len(matrix) * (1 if given == 1 else 2), matrix.shape[1] * parts
    weights = ops.constant(np.ascontiguousarray(blocks[:height, :width]), x.dtype, "fourier")
    product = ops.matmul(ops.reshape(x, (rows, given * samples)), weights)
    return ops.reshape(product, (rows, parts, matrix.shape[1]))


def _times(x: Tensor, factors: np.ndarray) -> Tensor:
    """Each element of `[..., 2, samples]` by its own factor."""
    cosines, sines = (
        ops.constant(np.stack(planes, -2), x.dtype, "twiddles")
        for planes in ([factors.real], [-factors.imag, factors.imag])
    )
    return x * cosines + ops.narrow(x, x.rank - 2, 1, 2, -1) * sines


def _radix_of(length: int) -> int:
    """The factor that leads to stages of about equal size. It is 1 only for a prime."""
    ideal = math.log(length) / max(math.ceil(math.log2(length) / math.log2(_RADIX)), 2)
    factors = [n for n in range(2, math.isqrt(length) + 1) if length % n == 0]
    return min(factors, key=lambda n: abs(math.log(n) - ideal), default=1)


def _is_direct(length: int, limit: int) -> bool:
    return length <= limit or (length <= _PRIME and _radix_of(length) == 1)


def _along(x: Tensor, stage: Callable[[Tensor], Tensor]) -> Tensor:
    """Transform the last axis of `[rows, count, parts, samples]`, and swap it with `count`."""
    rows, count, *signal = x.shape
    result = stage(ops.reshape(x, (rows * count, *signal)))
    return ops.transpose(ops.reshape(result, (rows, count, *result.shape[1:])), (0, 3, 2, 1))


def _columns(x: Tensor, radix: int, rest: int) -> Tensor:
    """The `rest` signals that are each made of every `rest`th sample."""
    return ops.transpose(ops.reshape(x, (*x.shape[:2], radix, rest)), (0, 3, 1, 2))


def _in_order(x: Tensor) -> Tensor:
    rows, outer, parts, inner = x.shape
    return ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (rows, parts, outer * inner))


def _complex(x: Tensor, length: int, sign: int) -> Tensor:
    if _is_direct(length, _RADIX):
        return _times_matrix(x, _table(length, length, length, sign))
    radix = _radix_of(length)
    if radix == 1:
        return _by_convolution(x, length, sign)
    rest = length // radix
    first = _along(_columns(x, radix, rest), lambda rows: _complex(rows, radix, sign))
    turned = _times(first, _table(radix, rest, length, sign))
    return _in_order(_along(turned, lambda rows: _complex(rows, rest, sign)))


def _picked(x: Tensor, places: np.ndarray, apart: int, signs: np.ndarray) -> Tensor:
    """Real parts from `places` in each row, and imaginary ones from `apart` further on."""
    indices = ops.constant(np.stack([places, places + apart], -2), dtypes.I32, "bins")
    factors = ops.constant(np.stack([np.ones_like(signs), signs], -2), x.dtype, "signs")
    rows = ops.reshape(x, (x.shape[0], dims.product(x.shape[1:])))
    return ops.gather(rows, indices, 1, wrap=False) * factors


def _mirror_signs(bins: np.ndarray, length: int, is_mirrored: np.ndarray) -> np.ndarray:
    """Of the imaginary parts. A bin that is its own mirror image has none."""
    return np.where(2 * bins % length == 0, 0, np.where(is_mirrored, -1, 1))


def _from_real(x: Tensor, length: int) -> Tensor:
    """The first stage gives half of its bins, so that the second has half as many signals."""
    if _is_direct(length, 2 * _RADIX):
        return _times_matrix(x, _table(length, length // 2 + 1, length, -1))
    radix = _radix_of(length)
    rest, kept = length // radix, radix // 2 + 1
    first = _along(_columns(x, radix, rest), lambda rows: _from_real(rows, radix))
    turned = _times(first, _table(kept, rest, length, -1))
    second = _complex(ops.reshape(turned, (x.shape[0] * kept, 2, rest)), rest, -1)
    bins = np.arange(length // 2 + 1)
    is_mirrored = bins % radix >= kept
    high, low = np.divmod(np.where(is_mirrored, length - bins, bins), radix)
    found = ops.reshape(second, (x.shape[0], kept, 2, rest))
    return _picked(found, low * 2 * rest + high, rest, _mirror_signs(bins, length, is_mirrored))


def _to_real(half: Tensor, length: int) -> Tensor:
    """The stages of `_from_real`, backwards."""
    count = length // 2 + 1
    if _is_direct(length, 2 * _RADIX):
        copies = np.where(2 * np.arange(count) % length == 0, 1, 2)
        return _times_matrix(half, _table(count, length, length, 1) * copies[:, None], parts=1)
    radix = _radix_of(length)
    rest, kept = length // radix, radix // 2 + 1
    bins = np.arange(kept)[:, None] + radix * np.arange(rest)
    signs = _mirror_signs(bins, length, bins >= count)
    spread = _picked(half, np.minimum(bins, length - bins), count, signs)
    first = _along(spread, lambda rows: _complex(rows, rest, 1))
    turned = _times(first, _table(rest, kept, length, 1))
    return _in_order(_along(turned, lambda rows: _to_real(rows, radix)))


def _by_convolution(x: Tensor, length: int, sign: int) -> Tensor:
    """As `j k = (j² + k² - (k - j)²) / 2`, a transform is a convolution with a chirp."""
    least = 2 * length - 1
    size = min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5, 7, 9))
    places = np.arange(size)
    chirp = _roots(sign * np.minimum(places, size - places) ** 2, 2 * length)
    both = ops.pad(x, (0, 0, 0), (0, 2 - x.shape[1], 0))
    padded = ops.pad(_times(both, chirp[:length]), (0, 0, 0), (0, 0, size - length))
    spectrum = _times(_complex(padded, size, -1), np.fft.fft(chirp.conj()) / size)
    return _times(ops.narrow(_complex(spectrum, size, 1), 2, 0, length), chirp[:length])
