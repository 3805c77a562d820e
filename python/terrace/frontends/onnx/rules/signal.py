"""Fourier transforms, window functions and the mel scale.

All are computed in f64, so that a bin which should be zero is not left with the rounding errors
of a long sum. A transform is a product with a matrix, whose size is the square of its length.
"""

import math
from collections.abc import Sequence

from terrace.frontends.onnx.protos import dtype_of
from terrace.frontends.onnx.registry import Node, integers, rule, sizes
from terrace_dialects import dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import F64
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor


def _at_least(low: int, size: Tensor | Dim, what: str) -> Dim:
    if isinstance(size, Tensor):
        is_scalar = size.size == 1 and dtypes.is_integer(size.dtype)
        expect(is_scalar, f"{what} must be one integer, not {size.type}")
        (size,) = sizes(size, what)
    ops.require(dims.less_equal(low, size), f"{what} must be at least {low}, not {{}}", size)
    return ops.named(dims.maximum(size, 0))


def _cosines(count: Dim, period: Dim) -> Tensor:
    return ops.elementwise("cos", ops.cast(ops.iota(count), F64) * math.tau / period)


def _twiddles(shape: Sequence[Dim], length: Dim, inverse: bool) -> Tensor:
    """`[sample, part, bin, part]`: the 2 x 2 rotations by `sample * bin / length` of a turn.

    A sine is a cosine a quarter turn earlier, so one table of quarter steps serves every entry.
    """
    sample, source, frequency, target = (ops.positions_along(tuple(shape), i) for i in range(4))
    steps = ops.elementwise("rem", sample * frequency, length) * (4 if inverse else -4)
    quarters = ops.elementwise("rem", steps + (source - target + 8) * length, 4 * length)
    place = ops.iota(4 * length)
    is_zero = ops.equal(place, length) | ops.equal(place, 3 * length)
    table = ops.select(is_zero, 0, _cosines(4 * length, 4 * length))
    return ops.gather(table, quarters, 0, wrap=False)


def _transform(x: Tensor, length: Dim, inverse: bool, onesided: bool) -> Tensor:
    """Of `[..., samples, parts]`, in f64. Padding is left out, as it adds nothing to the sums."""
    *batch, samples, parts = x.shape
    is_signal = dims.either(dims.equal(parts, 1), dims.equal(parts, 2))
    ops.require(is_signal, "the last axis must have size 1 (real) or 2 (complex), not {}", parts)
    if onesided and not inverse:
        ops.require(dims.equal(parts, 1), "only a real signal has a one-sided spectrum")
    half, to_real = length // 2 + 1, onesided and inverse
    samples = dims.minimum(samples, half if to_real else length)
    x = ops.cast(ops.narrow(x, x.rank - 2, 0, samples), F64)
    if to_real:  # Each bin stands for its mirror image too, unless it is its own.
        place = ops.unsqueeze(ops.iota(samples), [1])
        x = ops.select(ops.equal(place, 0) | ops.equal(place * 2, length), x, x * 2)
    result = (half if onesided and not inverse else length), (1 if to_real else 2)
    matrix = _twiddles((samples, parts, *result), length, inverse)
    sums = ops.matmul(
        ops.reshape(x, (dims.product(batch), samples * parts)),
        ops.reshape(matrix, (samples * parts, dims.product(result))),
    )
    return ops.reshape(sums / length if inverse else sums, (*batch, *result))


@rule("DFT", since=17)
def dft_with_axis_attribute(
    node: Node,
    x: Tensor,
    dft_length: Tensor | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    axis = x.axis(axis)
    expect(
        axis < x.rank - 1, "the last axis holds the parts of a number, and cannot be transformed"
    )
    natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = _at_least(1, natural if dft_length is None else dft_length, "dft_length")
    spectrum = _transform(ops.move_axis(x, axis, -2), length, bool(inverse), bool(onesided))
    return ops.cast(ops.move_axis(spectrum, -2, axis), x.dtype)


@rule("DFT", since=20)
def dft(
    node: Node,
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    axes = [-2] if axis is None else integers(axis, "the axis")
    expect(len(axes) == 1, f"it needs one axis, not {axes}")
    return dft_with_axis_attribute(
        node, x, dft_length, axis=axes[0], inverse=inverse, onesided=onesided
    )


@rule("STFT", since=17)
def stft(
    node: Node,
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    expect(signal.rank == 3, f"the signal must have rank 3, not {signal.rank}")
    samples = signal.shape[1]
    natural = samples if window is None else window.size
    length = _at_least(1, natural if frame_length is None else frame_length, "frame_length")
    if window is not None:
        ops.require(dims.equal(length, natural), "a window of {} has frames of {}", natural, length)
        length = natural
    step = _at_least(1, frame_step, "frame_step")
    ops.require(
        dims.less_equal(length, samples),
        "a frame of {} needs more than {} samples",
        length,
        samples,
    )
    count = ops.named(dims.maximum(samples - length, 0) // dims.maximum(step, 1) + 1)
    places = ops.unsqueeze(ops.iota(count), [1]) * step + ops.iota(length)
    frames = ops.cast(ops.gather(signal, places, 1, wrap=False), F64)
    if window is not None:
        frames *= ops.unsqueeze(ops.cast(ops.conform(window, [length], "the window"), F64), [1])
    return ops.cast(_transform(frames, length, False, bool(onesided)), signal.dtype)


def _cosine_window(size: Tensor, periodic: int, datatype: int, *weights: float) -> Tensor:
    """`w0 - w1 cos(t) + w2 cos(2 t)`, with `t` making one turn."""
    expect(periodic in (0, 1), f"periodic is {periodic}")
    count = _at_least(0, size, "the size")
    cosine = _cosines(count, count + periodic - 1)
    window = weights[0] - weights[1] * cosine
    if len(weights) == 3:
        window += weights[2] * (2 * cosine * cosine - 1)
    return ops.cast(window, dtype_of(datatype))


@rule("HannWindow", since=17)
def hann(node: Node, size: Tensor, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.5, 0.5)


@rule("BlackmanWindow", since=17)
def blackman(node: Node, size: Tensor, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.42, 0.5, 0.08)


@rule("HammingWindow", since=17)
def exact_hamming(
    node: Node, size: Tensor, *, output_datatype: int = 1, periodic: int = 1
) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 25 / 46, 21 / 46)


@rule("HammingWindow", since=29)
def hamming(
    node: Node,
    size: Tensor,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, alpha, beta)


@rule("MelWeightMatrix", since=17)
def mel_weight_matrix(
    node: Node,
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge: Tensor,
    upper_edge: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangles whose corners are evenly spaced in `log(1 + hertz / 700)`, rounded down to bins.

    As in ONNX's reference, the last corner falls one step short of the upper edge.
    """
    bands, length = (
        _at_least(0, num_mel_bins, "num_mel_bins"),
        _at_least(1, dft_length, "dft_length"),
    )
    rate = _at_least(1, sample_rate, "sample_rate")
    low, high = (
        ops.elementwise("log1p", ops.cast(ops.reshape(edge, ()), F64) / 700)
        for edge in (lower_edge, upper_edge)
    )
    pitches = ops.cast(ops.iota(bands + 2), F64) * ((high - low) / (bands + 2)) + low
    corners = ops.elementwise(
        "floor", ops.elementwise("expm1", pitches) * 700 * (length + 1) / rate
    )
    left, peak, right = (ops.narrow(corners, 0, start, bands) for start in range(3))
    place = ops.unsqueeze(ops.cast(ops.iota(length // 2 + 1), F64), [1])
    slope = ops.select(
        place < peak, (place - left) / (peak - left), (right - place) / (right - peak)
    )
    weights = ops.select(ops.equal(place, peak), 1, ops.maximum(slope, 0))
    return ops.cast(weights, dtype_of(output_datatype))
