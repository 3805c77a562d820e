import itertools
import math
import operator
from collections.abc import Sequence
from functools import reduce

from torch_mlir import ir

from terrace_dialects import dtypes, ops, program
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass

_MOST_USEFUL = 0.6
"""With a larger share of its products inside the image, a convolution is faster as a whole."""
_LEAST_CHANNELS = 32
"""With fewer, adding up the taps costs as much as multiplying."""
_MOST_TAPS = 16
"""Each has a kernel of its own."""

Span = tuple[Dim, Dim, Dim]
"""Along an axis: a tap's first result inside the image, its first pixel, and their count."""


def _spans(op: ops.ConvOp, axis: int, size: Dim, low: Dim) -> list[Span]:
    results = op.shape[axis]
    spans = []
    for tap in range(op.weights.type.static_shape[axis - 1]):
        shift = tap * op.dilations[axis - 1] - low
        first, pixel = dims.minimum(dims.maximum(-shift, 0), results), dims.maximum(shift, 0)
        count = dims.maximum(dims.minimum(results - first, size - pixel), 0)
        spans.append((first, dims.minimum(pixel, size), count))
    return spans


def _share_of_tap(op: ops.ConvOp, image: Tensor, tap: Sequence[tuple[int, Span]]) -> Tensor:
    weights, low, high = op.weights, [], []
    for axis, (number, (first, pixel, count)) in enumerate(tap, start=1):
        image, weights = (
            ops.narrow(image, axis, pixel, count),
            ops.narrow(weights, axis - 1, number, 1),
        )
        low.append(first)
        high.append(op.shape[axis] - first - count)
    product = ops.matmul(image, ops.reshape(weights, weights.shape[-2:]), op.dtype)
    fill = ops.constant(0, op.dtype)
    return ops.PadOp.build(
        source=product, fill=fill, low=(0, *low, 0), high=(0, *high, 0), mode="constant"
    )


def _zero_padding_of(op: ops.ConvOp) -> tuple[ops.PadOp, Sequence[int]] | None:
    """With the order in which its axes are read, since a model's input is padded as it comes."""
    padding, order = op.source.producer, tuple(range(op.source.rank))
    if isinstance(padding, ops.TransposeOp):
        order, padding = padding.permutation, padding.source.producer
    if not isinstance(padding, ops.PadOp) or padding.mode != "constant":
        return None
    others = {side[order[axis]] for side in (padding.low, padding.high) for axis in (0, -1)}
    return (padding, order) if others == {0} and ops.known_value(padding.fill) == 0 else None


@module_pass
def skip_padding(module: ir.Module) -> None:
    """Compute tap by tap a convolution that would mostly multiply padding.

    A large dilation on a small image does that. Each tap of the window becomes a matmul of the
    pixels that it reaches, and one map adds them up.
    """
    typical = program.typical_sizes(module)

    def convert(op: ops.ConvOp) -> Tensor | None:
        """conv(pad(x), w) -> the sum over taps of pad(matmul(slice(x), w[tap]))"""
        found, weights = _zero_padding_of(op), op.weights
        is_plain = op.groups == 1 and set(op.strides) == {1} and not op.packed
        if found is None or not is_plain or op.dtype not in (dtypes.F32, dtypes.F64):
            return None
        if not weights.type.is_static or weights.type.static_shape[-2] < _LEAST_CHANNELS:
            return None
        padding, order = found
        axes = [
            _spans(op, axis, padding.source.shape[own], padding.low[own])
            for axis, own in enumerate(order[1:-1], start=1)
        ]
        useful = math.prod(
            sum(program.typical_size(count, typical) for _, _, count in spans)
            / max(len(spans) * program.typical_size(results, typical), 1)
            for spans, results in zip(axes, op.shape[1:], strict=False)
        )
        reaching = [[tap for tap in enumerate(spans) if tap[1][2] != 0] for spans in axes]
        if useful > _MOST_USEFUL or not 0 < math.prod(map(len, reaching)) <= _MOST_TAPS:
            return None
        image, taps = ops.transpose(padding.source, order), itertools.product(*reaching)
        return reduce(operator.add, (_share_of_tap(op, image, tap) for tap in taps))

    rewrite(module, {ops.ConvOp: convert})
