"""Convolution and pooling."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from terrace.frontends.onnx.registry import Node, rule
from terrace.frontends.onnx.registry import sizes as read_sizes
from terrace_dialects import composites, ops
from terrace_dialects.composites import Window, sampling, windows
from terrace_dialects.definition import expect
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor

Ints = Sequence[int] | None


def _window(
    x: Tensor, sizes: Sequence[Dim], strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> Window:
    expect(x.rank == len(sizes) + 2, f"a {len(sizes)}-d window cannot move over {x.type}")
    return _geometry(sizes, strides, dilations, pads, auto_pad)


def _geometry(
    sizes: Sequence[Dim], strides: Ints, dilations: Ints, pads: Ints, auto_pad: str = "NOTSET"
) -> Window:
    rank = len(sizes)
    expect(min(pads or [0]) >= 0, "pads cannot be negative")
    expect(all(dims.less(0, size) != 0 for size in sizes), "a window cannot be empty")
    expect(
        auto_pad in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad is {auto_pad!r}"
    )
    ones, amounts = (1,) * rank, tuple(pads if pads and auto_pad != "VALID" else [0] * 2 * rank)
    return Window(
        tuple(sizes),
        tuple(strides or ones),
        tuple(dilations or ones),
        amounts[:rank],
        amounts[rank:],
    )


def _padded_by(window: Window, totals: Sequence[Dim], auto_pad: str) -> Window:
    """SAME_UPPER puts the odd element of an axis's padding at its end."""
    half = tuple(total // 2 for total in totals)
    rest = tuple(total - part for total, part in zip(totals, half, strict=True))
    low, high = (half, rest) if auto_pad == "SAME_UPPER" else (rest, half)
    return replace(window, low=low, high=high)


def sliding_window(
    x: Tensor, sizes: Sequence[Dim], strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> Window:
    window = _window(x, sizes, strides, dilations, pads, auto_pad)
    if not auto_pad.startswith("SAME"):
        return window
    totals = [
        dims.maximum((dims.ceildiv(size, stride) - 1) * stride + window.reach(axis) - size, 0)
        for axis, (size, stride) in enumerate(zip(x.shape[2:], window.strides, strict=True))
    ]
    return _padded_by(window, totals, auto_pad)


def _kernel_of(weights: Tensor, kernel_shape: Ints) -> Shape:
    if kernel_shape:
        weights = ops.conform(weights, (*weights.shape[:2], *kernel_shape), "the weight tensor")
    return weights.shape[2:]


@rule("Conv")
def conv(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    _kernel_of(weights, kernel_shape)
    window = sliding_window(x, weights.shape[2:], strides, dilations, pads, auto_pad)
    return composites.convolution(x, weights, bias, window, group)


@rule("DeformConv", since=19)
def deform_conv(
    node: Node,
    x: Tensor,
    weights: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    window = _window(x, _kernel_of(weights, kernel_shape), strides, dilations, pads, "NOTSET")
    return sampling.deformable_convolution(
        x, weights, offset, bias, mask, window, group, offset_group
    )


@rule("ConvTranspose")
def conv_transpose(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    window = _window(x, _kernel_of(weights, kernel_shape), strides, dilations, pads, auto_pad)
    spatial, rank = x.shape[2:], len(window.sizes)
    extra = output_padding or [0] * rank
    expect(
        len(extra) == rank <= len(output_shape or extra), "it needs one value for each spatial axis"
    )
    if output_shape or auto_pad.startswith("SAME"):
        wanted = (
            output_shape[-rank:]
            if output_shape
            else [n * s for n, s in zip(spatial, window.strides, strict=True)]
        )
        totals = [
            (spatial[i] - 1) * window.strides[i] + window.reach(i) + extra[i] - wanted[i]
            for i in range(rank)
        ]
        # A result that is larger than the convolution reaches grows at its end.
        window = _padded_by(window, [dims.maximum(total, 0) for total in totals], auto_pad)
        window = replace(
            window, high=tuple(t - low for t, low in zip(totals, window.low, strict=True))
        )
    window = replace(window, high=tuple(a - b for a, b in zip(window.high, extra, strict=True)))
    return composites.transposed_convolution(x, weights, bias, window, group)


@rule("MaxPool")
def max_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> list[Tensor]:
    expect(storage_order in (0, 1), f"storage_order is {storage_order}")
    window = sliding_window(x, kernel_shape, strides, dilations, pads, auto_pad)
    pooled = composites.max_pool(x, window, uses_ceiling(ceil_mode, auto_pad))
    if node.output_count < 2:
        return [pooled]
    within, spatial = windows.max_pool_indices(x, pooled, window), x.shape[2:]
    if storage_order:
        coordinates = [
            ops.elementwise("rem", within / dims.product(spatial[axis + 1 :]), size)
            for axis, size in enumerate(spatial)
        ]
        within = ops.flat_positions(coordinates[::-1], spatial[::-1])
    planes = [ops.positions_along(pooled.shape, axis) for axis in (0, 1)]
    return [pooled, ops.flat_positions([*planes, within], (*x.shape[:2], dims.product(spatial)))]


@rule("MaxUnpool", since=9)
def max_unpool(
    node: Node,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    window = _window(x, kernel_shape, strides, None, pads, "NOTSET")
    shape = [*x.shape[:2]] + [
        (size - 1) * window.strides[i] + window.sizes[i] - window.low[i] - window.high[i]
        for i, size in enumerate(x.shape[2:])
    ]
    if output_shape is not None:
        shape = read_sizes(ops.conform(output_shape, [x.rank], "`output_shape`"), "output_shape")
    ops.require_sizes(shape)
    zeros = ops.broadcast(ops.constant(0, x.dtype), [dims.product(shape)])
    return ops.reshape(ops.scatter(zeros, indices, x, wrap=False), shape)


@rule("Col2Im", since=18)
def col2im(
    node: Node,
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    window = _geometry(read_sizes(block_shape, "block_shape"), strides, dilations, pads)
    return windows.sum_windows(x, tuple(read_sizes(image_shape, "image_shape")), window)


@rule("AveragePool")
def average_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """The specification does not say whether what `ceil_mode` adds is padding to be counted.

    PyTorch, whose exports need its answer, never counts it, but has no dilated average. ONNX's one
    test case on the matter is dilated, and counts it. Each is followed where it applies.
    """
    window = sliding_window(x, kernel_shape, strides, dilations, pads, auto_pad)
    rounds_up = uses_ceiling(ceil_mode, auto_pad)
    if rounds_up and count_include_pad and any(step > 1 for step in window.dilations):
        window, rounds_up = window.rounded_up(x.shape[2:]), False
    return composites.average_pool(x, window, rounds_up, bool(count_include_pad))


def _norm(x: Tensor, p: int, add_up: Callable[[Tensor], Tensor]) -> Tensor:
    expect(p > 0, f"p must be positive, not {p}")
    magnitudes = ops.elementwise("abs", ops.widen(x))
    if p == 1:
        return ops.cast(add_up(magnitudes), x.dtype)
    total = add_up(composites.power(magnitudes, ops.constant(p, magnitudes.dtype)))
    return ops.cast(
        composites.sqrt(total) if p == 2 else ops.elementwise("pow", total, 1 / p), x.dtype
    )


@rule("LpPool")
def lp_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    window = sliding_window(x, kernel_shape, strides, dilations, pads, auto_pad)
    if uses_ceiling(ceil_mode, auto_pad):
        window = window.rounded_up(x.shape[2:])
    return _norm(x, p, lambda powers: composites.pool("add", powers, window, 0))


@rule("GlobalLpPool")
def global_lp_pool(node: Node, x: Tensor, *, p: int = 2) -> Tensor:
    return _norm(x, p, lambda powers: ops.reduce("add", powers, range(2, x.rank)))


def uses_ceiling(ceil_mode: int, auto_pad: str) -> bool:
    """With automatic padding, the specification's two formulas for the size agree."""
    return bool(ceil_mode) and auto_pad in ("", "NOTSET")


rule("GlobalAveragePool")(lambda node, x: composites.mean(x, range(2, x.rank)))
rule("GlobalMaxPool")(lambda node, x: ops.reduce("max", x, range(2, x.rank)))
