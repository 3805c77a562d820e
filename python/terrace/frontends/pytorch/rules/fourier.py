"""The three transforms that all of `torch.fft` and `torch.stft` come down to, and overlap-add."""

from collections.abc import Callable, Sequence

from terrace.frontends.pytorch.complex_values import real_or_complex
from terrace.frontends.pytorch.registry import Node, fixed, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import fourier
from terrace_dialects.composites.complex_numbers import Complex
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor


def _along(z: Complex, axis: int, transform: Callable[[Complex], Complex]) -> Complex:
    return transform(z.map(ops.move_axis, axis, -1)).map(ops.move_axis, -1, axis)


def _transformed(z: Complex, axes: Sequence[int], inverse: bool) -> Complex:
    for axis in axes:
        z = _along(z, axis, lambda rows: fourier.transform(rows, inverse))
    return z


def _normalized(z: Complex, lengths: Sequence[Dim], normalization: int) -> Complex:
    """PyTorch's 0, 1 and 2 divide by nothing, by the root of the length, and by the length."""
    if normalization == 0:
        return z
    count = ops.as_tensor(dims.product(lengths), dtypes.F64)
    return z * (1 / (composites.sqrt(count) if normalization == 1 else count))


def _lengths(z: Complex | Tensor, axes: Sequence[int]) -> list[Dim]:
    lengths = [z.shape[axis] for axis in axes]
    for length in lengths:
        ops.require(dims.less(0, length), "a Fourier transform needs at least one sample")
    return lengths


@real_or_complex("_fft_c2c")
def complex_to_complex(
    node: Node, x: Complex, dim: Sequence[int], normalization: int, forward: bool
) -> Complex:
    lengths = _lengths(x, dim)
    return _normalized(_transformed(x, dim, not forward), lengths, normalization)


@real_or_complex("_fft_r2c")
def real_to_complex(
    node: Node, x: Tensor, dim: Sequence[int], normalization: int, onesided: bool
) -> Complex:
    lengths = _lengths(x, dim)

    def first_transform(rows: Complex) -> Complex:
        if onesided:
            return fourier.half_spectrum(rows.real)
        return fourier.transform(rows)

    spectrum = _along(Complex(node.operand(x)), dim[-1], first_transform)
    return _normalized(_transformed(spectrum, dim[:-1], inverse=False), lengths, normalization)


@real_or_complex("_fft_c2r")
def complex_to_real(
    node: Node, x: Complex, dim: Sequence[int], normalization: int, last_dim_size: Dim
) -> Complex:
    lengths = [*_lengths(x, dim[:-1]), last_dim_size]
    ops.require(dims.less(0, last_dim_size), "a signal cannot have {} samples", last_dim_size)
    half = _transformed(x, dim[:-1], inverse=True)
    signal = _along(half, dim[-1], lambda rows: Complex(fourier.real_signal(rows, last_dim_size)))
    return _normalized(signal, lengths, normalization)


@rule("fft_fftfreq")
def frequencies(node: Node, n: Dim, d: float) -> Tensor:
    bins = ops.iota(n)
    return node.operand(ops.select(bins * 2 < n, bins, bins - n)) * (1 / (node.operand(n) * d))


@rule("fft_rfftfreq")
def half_frequencies(node: Node, n: Dim, d: float) -> Tensor:
    return node.operand(ops.iota(n // 2 + 1)) * (1 / (node.operand(n) * d))


@rule("unfold_backward")
def overlap_add(
    node: Node, grad_in: Tensor, input_sizes: Sequence[Dim], dim: int, size: int, step: int
) -> Tensor:
    """The sum of frames that start `step` apart, which `istft` needs. It takes no scatter.

    Each frame is cut into pieces of one step, and the n-th pieces of all frames make a row. Reading
    those rows at a width that is one piece less moves each a piece further on than the last.
    """
    if not input_sizes:
        return ops.reshape(grad_in, ())
    frames = ops.move_axis(node.operand(grad_in), dim % len(input_sizes), -2)
    *batch, count, _ = frames.shape
    size, step = fixed([size, step], "the size and the step of a frame")
    pieces, rank = -(-size // step), len(batch)

    def padded(x: Tensor, axis: int, length: Dim) -> Tensor:
        none = [0] * x.rank
        return ops.pad(x, none, ops.replaced(none, axis, length - x.shape[axis]))

    cut = ops.reshape(padded(frames, rank + 1, pieces * step), (*batch, count, pieces, step))
    rows = padded(ops.move_axis(cut, rank, rank + 1), rank + 1, count + pieces)
    width = (count + pieces - 1) * step
    flat = ops.reshape(rows, (*batch, pieces * (width + step)))
    shifted = ops.reshape(ops.narrow(flat, rank, 0, pieces * width), (*batch, pieces, width))
    total = padded(ops.reduce("add", shifted, [rank], keep_axes=False), rank, input_sizes[dim])
    return ops.broadcast(ops.move_axis(total, -1, dim), input_sizes)
