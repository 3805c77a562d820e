"""Fourier transforms, window functions and the mel scale.

All are computed in f64, so that a bin which should be zero is not left with the rounding errors
of a long sum.
"""

import math

from terrace.frontends.onnx.protos import dtype_of
from terrace.frontends.onnx.registry import Node, integers, rule, sizes
from terrace_dialects import dtypes, ops
from terrace_dialects.composites import fourier
from terrace_dialects.composites.complex_numbers import Complex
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


def _transform(x: Tensor, length: Dim, inverse: bool, onesided: bool) -> Tensor:
    """Of `[..., samples, parts]`, in f64."""
    parts, none = x.shape[-1], [0] * x.rank
    is_signal = dims.either(dims.equal(parts, 1), dims.equal(parts, 2))
    ops.require(is_signal, "the last axis must have size 1 (real) or 2 (complex), not {}", parts)
    if onesided and not inverse:
        ops.require(dims.equal(parts, 1), "only a real signal has a one-sided spectrum")
    x = ops.cast(x, F64)
    if parts == 1 or (onesided and not inverse):
        z = Complex(ops.squeeze(x, [-1]))
    else:
        z = Complex.unstacked(ops.pad(x, none, [*none[1:], 2 - parts]))
    if onesided and inverse:
        return ops.unsqueeze(fourier.real_signal(z, length) / length, [-1])
    z = fourier.resized(z, length)
    spectrum = fourier.half_spectrum(z.real) if onesided else fourier.transform(z, inverse)
    return (spectrum / length if inverse else spectrum).stacked()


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
    """As in ONNX Runtime, a real signal may leave out its last axis."""
    expect(signal.rank in (2, 3), f"the signal must have rank 2 or 3, not {signal.rank}")
    signal = signal if signal.rank == 3 else ops.unsqueeze(signal, [2])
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
