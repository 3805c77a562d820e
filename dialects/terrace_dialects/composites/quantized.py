"""Quantized tensors as frameworks state them, with parameters by tensor, channel or block."""

from terrace_dialects import dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor


def spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, per tensor, per axis or per block, shaped to broadcast to `x`."""
    expect(block_size >= 0, f"block_size is {block_size}")
    if values.size == 1:
        return ops.reshape(values, ())
    axis = x.axis(axis)
    size = x.shape[axis]
    if not block_size:
        expect(values.rank == 1, f"{values.type} has no single value for each place along an axis")
        along = ops.reshape(values, ops.replaced((1,) * x.rank, axis, values.size))
        return ops.stretch(along, x.shape)
    blocks = ops.replaced(x.shape, axis, dims.ceildiv(size, block_size))
    values = ops.conform(values, blocks, "a tensor of per-block values")
    return ops.gather(values, ops.iota(size) / block_size, axis, wrap=False)


def centred(levels: Tensor, zero_point: Tensor | None) -> Tensor:
    """Less the zero point, in i32. A product of two such is summed in integers, and is exact."""
    return ops.dequantize(levels, ops.constant(1, dtypes.I32), zero_point)
