"""DequantizePacked: the block formats of GGUF files, each as a formula of its bit fields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from terrace.frontends.onnx.protos import dtype_of
from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import F16, F32, I8, I32, DType
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor


@dataclass(frozen=True)
class _Blocks:
    """A row of bytes for each block. Its fields come out as int32 or f32, again a row a block."""

    rows: Tensor

    def unsigned(self, start: int, count: int) -> Tensor:
        return ops.cast(ops.narrow(self.rows, 1, start, count), I32)

    def signed(self, start: int, count: int) -> Tensor:
        return ops.cast(ops.bitcast(ops.narrow(self.rows, 1, start, count), I8), I32)

    def number(self, start: int, dtype: DType = F16) -> Tensor:
        word = self.unsigned(start, 1)
        for byte in range(1, dtype.itemsize):
            word |= ops.elementwise("shl", self.unsigned(start + byte, 1), 8 * byte)
        return ops.widen(ops.bitcast(ops.cast(word, np.dtype(f"i{dtype.itemsize}")), dtype))

    def _planes(self, start: int, count: int, run: int) -> Tensor:
        return ops.reshape(self.unsigned(start, count), (self.rows.shape[0], count // run, 1, run))

    def bits(self, start: int, count: int, width: int, run: int) -> Tensor:
        """Each `run` of bytes gives the lowest `width` bits of all, then the next, and so on."""
        shifts = ops.constant(np.arange(0, 8, width)[:, None], I32)
        return _flat(ops.elementwise("shr", self._planes(start, count, run), shifts) & 2**width - 1)

    def trits(self, start: int, count: int, digits: int) -> Tensor:
        """A byte is a fraction of 256. This gives the first base-3 digit of all, then the next."""
        powers = ops.constant(3 ** np.arange(digits)[:, None], I32)
        return _flat((self._planes(start, count, count) * powers & 255) * 3 / 256)


def _flat(x: Tensor) -> Tensor:
    return ops.reshape(x, (x.shape[0], dims.product(x.shape[1:])))


def _scaled(levels: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each scale and offset serves an equal share of its row's levels."""
    (rows, count), shares = levels.shape, scales.shape[1]
    grouped = ops.reshape(ops.cast(levels, F32), (rows, shares, count // shares))
    values = grouped * ops.unsqueeze(scales, [2])
    return _flat(values if offsets is None else values + ops.unsqueeze(offsets, [2]))


def _looked_up(table: Sequence[float] | np.ndarray, codes: Tensor) -> Tensor:
    return ops.gather(ops.constant(table, F32), codes, 0, wrap=False)


def _five_bits(b: _Blocks, start: int) -> Tensor:
    return b.bits(start, 4, 1, 1) * 16 + b.bits(start + 4, 16, 4, 16)


def _q2_k(b: _Blocks) -> Tensor:
    scales, minima = ops.split(b.bits(0, 16, 4, 16), 1, [16, 16])
    offsets = _scaled(minima, -b.number(82))
    return _scaled(b.bits(16, 64, 2, 32), _scaled(scales, b.number(80)), offsets)


def _q3_k(b: _Blocks) -> Tensor:
    scales = b.bits(96, 8, 4, 8) + b.bits(104, 4, 2, 4) * 16 - 32
    levels = b.bits(32, 64, 2, 32) + b.bits(0, 32, 1, 32) * 4 - 4
    return _scaled(levels, _scaled(scales, b.number(108)))


def _six_bit_scaled(b: _Blocks, levels: Tensor) -> Tensor:
    """Four scales, then four minima, lend their bytes' top bits to four more of each."""
    nibbles = ops.split(b.bits(12, 4, 4, 4), 1, [4, 4])
    scales, minima = (
        ops.concat([whole & 63, whole / 64 * 16 + low], 1)
        for whole, low in zip((b.unsigned(4, 4), b.unsigned(8, 4)), nibbles, strict=True)
    )
    return _scaled(levels, _scaled(scales, b.number(0)), _scaled(minima, -b.number(2)))


def _q6_k(b: _Blocks) -> Tensor:
    levels = b.bits(0, 128, 4, 64) + b.bits(128, 64, 2, 32) * 16 - 32
    return _scaled(levels, _scaled(b.signed(192, 16), b.number(208)))


def _iq4(codes: Tensor) -> Tensor:
    levels = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
    return _looked_up(levels, codes)


def _iq4_xs(b: _Blocks) -> Tensor:
    scales = b.bits(4, 4, 4, 1) + b.bits(2, 2, 2, 1) * 16 - 32
    return _scaled(_iq4(b.bits(8, 128, 4, 16)), _scaled(scales, b.number(0)))


def _tq1_0(b: _Blocks) -> Tensor:
    digits = ops.concat([b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)], 1)
    return _scaled(digits - 1, b.number(52))


def _fp4(codes: Tensor, scale_codes: Tensor, scales: np.ndarray) -> Tensor:
    """4-bit floats are doubled and their scales halved, as the format's own decoder has them."""
    doubled = np.array([0, 1, 2, 3, 4, 6, 8, 12])
    return _scaled(_looked_up([*doubled, *-doubled], codes), _looked_up(scales / 2, scale_codes))


def _mxfp4(b: _Blocks) -> Tensor:
    return _fp4(b.bits(1, 16, 4, 16), b.unsigned(0, 1), 2.0 ** (np.arange(256) - 127))


def _nvfp4(b: _Blocks) -> Tensor:
    """A scale is an unsigned E4M3 float, whose NaN counts as zero."""
    exponent, mantissa = np.divmod(np.arange(256) % 128, 8)
    scales = (mantissa / 8 + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 7)
    scales[127] = 0
    return _fp4(b.bits(4, 32, 4, 8), b.unsigned(0, 4), scales)


FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], Tensor]]] = {
    "q1_0": (128, 18, lambda b: _scaled(b.bits(2, 16, 1, 1) * 2 - 1, b.number(0))),
    "q2_0": (64, 18, lambda b: _scaled(b.bits(2, 16, 2, 1) - 1, b.number(0))),
    "q4_0": (32, 18, lambda b: _scaled(b.bits(2, 16, 4, 16) - 8, b.number(0))),
    "q4_1": (32, 20, lambda b: _scaled(b.bits(4, 16, 4, 16), b.number(0), b.number(2))),
    "q5_0": (32, 22, lambda b: _scaled(_five_bits(b, 2) - 16, b.number(0))),
    "q5_1": (32, 24, lambda b: _scaled(_five_bits(b, 4), b.number(0), b.number(2))),
    "q8_0": (32, 34, lambda b: _scaled(b.signed(2, 32), b.number(0))),
    "q8_1": (32, 36, lambda b: _scaled(b.signed(4, 32), b.number(0))),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda b: _six_bit_scaled(b, b.bits(16, 128, 4, 32))),
    "q5_k": (
        256,
        176,
        lambda b: _six_bit_scaled(b, b.bits(48, 128, 4, 32) + b.bits(16, 32, 1, 32) * 16),
    ),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (256, 292, lambda b: _scaled(b.signed(4, 256), b.number(0, F32))),
    "iq4_nl": (32, 18, lambda b: _scaled(_iq4(b.bits(2, 16, 4, 16)), b.number(0))),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda b: _scaled(b.bits(0, 64, 2, 32) - 1, b.number(64))),
    "mxfp4": (32, 17, _mxfp4),
    "nvfp4": (64, 36, _nvfp4),
}
"""A block's elements, its bytes, and its decoder. IQ1, IQ2 and IQ3 would need their codebooks."""


@rule("DequantizePacked", since=29)
def dequantize_packed(
    node: Node, x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    family, _, name = format.partition(":")
    if family != "gguf" or name not in FORMATS:
        raise NotSupported(f"the format {format!r} is not supported")
    elements, size, decode = FORMATS[name]
    dtype = dtype_of(output_dtype)
    expect(dtypes.is_float(dtype), f"cannot dequantize to {dtype}")
    expect(x.dtype == np.uint8, f"it takes bytes, not {x.dtype}")
    fits = len(shape) > 0 and min(shape) >= 0 and shape[-1] % elements == 0
    expect(fits, f"the rows of shape {list(shape)} are not whole blocks of {elements}")
    count = dims.product(shape) // elements
    rows = ops.reshape(ops.conform(x, [count * size], "the packed tensor"), (count, size))
    return ops.cast(ops.reshape(decode(_Blocks(rows)), shape), dtype)
