import math
from dataclasses import KW_ONLY, astuple, dataclass

from torch_mlir import ir

from terrace_dialects import dtypes, ops, program
from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.ops import winograd
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.moves import Moved
from terrace_passes.analysis.stored_weights import is_finite
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.cpu import costs
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.decisions import Decider, plausible
from terrace_passes.framework import module_pass

WINOGRAD = Attribute("winograd", bool, MODULE)
"""False to leave every convolution as it is."""
LEAST_GAIN = 1.1
"""Less would not repay the larger weights and the coarser rounding."""
_MOST_INTEGER_CHANNELS = 2**31 // (4 * 9 * 255 * 128)
"""The filters' transform has quarters, so integer totals are computed four times as large."""


@dataclass(frozen=True)
class Layer:
    """A 3 x 3 convolution, by the typical sizes of its result."""

    images: int
    height: int
    width: int
    channels: int
    filters: int
    _: KW_ONLY
    is_integer: bool = False
    """Then an instruction takes two channels at a time, and only tiles of 2 are exact."""

    def cycles(self, tile: int, target: CpuTarget, phases: int = 1) -> float:
        """Tile 1 is the direct method. For the others, a dilation splits each axis in `phases`."""
        counts = (-(-size // (tile * phases)) * phases for size in (self.height, self.width))
        rows = self.images * math.prod(counts)
        products, width = (tile + 2) ** 2 if tile > 1 else 9, target.panel_width(dtypes.F32)
        words = -(-self.channels // 2) if self.is_integer else self.channels
        steps_of_panels = products * words * -(-self.filters // width)
        multiplying = steps_of_panels * costs.rows_cycles(rows, 6, target)
        sums = rows * (products if tile > 1 else 1) * -(-self.filters // width)
        multiplying += sums * costs.ROW_CYCLES
        word_bytes = 2 if self.is_integer and tile == 1 else 4
        reading = costs.reading_cycles(steps_of_panels * width * word_bytes, target)
        lanes = target.lanes(4)
        vectors = rows * products * (-(-words // lanes) + -(-self.filters // lanes))
        transforming = vectors * costs.TRANSFORM_CYCLES * min(phases, 2) if tile > 1 else 0
        return max(multiplying, reading) + min(multiplying, reading) / 4 + transforming

    def tiles(self, target: CpuTarget, phases: int = 1) -> list[int]:
        """Those that are worth a thought, the best first."""
        tiles = [2] if self.is_integer else list(winograd.POINTS)
        times = {tile: self.cycles(tile, target, phases) * LEAST_GAIN for tile in tiles}
        times[1] = self.cycles(1, target)
        return plausible(times)


def extended(source: Tensor, *sizes: Dim) -> Tensor:
    """At the far end of each spatial axis, in the same step as the layer's own padding."""
    op, fill = source.producer, ops.constant(0, source.dtype)
    low: dims.Shape = (0,) * source.rank
    if isinstance(op, ops.PadOp) and op.mode == "constant" and op.high[0] == op.high[-1] == 0:
        is_harmless = source.dtype == dtypes.I16 or ops.known_value(op.fill) == 0
        source, low, fill = (op.source, op.low, op.fill) if is_harmless else (source, low, fill)
    high = [size - low[axis] - source.shape[axis] for axis, size in enumerate(sizes, start=1)]
    if all(amount == 0 for amount in (*low, *high)):
        return source
    return ops.PadOp.build(source=source, fill=fill, low=low, high=(0, *high, 0), mode="constant")


def _transformed(weights: Tensor, tile: int) -> Tensor:
    """Weights that are stored narrow stay so in the saved model, and kernels transform them."""
    matrix, shape = winograd.filter_transform(tile), (tile + 2, tile + 2, 1, 1, *weights.shape[2:])
    if weights.dtype == dtypes.F32 and ops.is_constant(weights):
        return ops.derived(lambda x: (matrix @ x.reshape(9, -1)).reshape(shape), weights)
    rows = ops.reshape(weights, (9, -1))
    if weights.dtype == dtypes.F32:
        return ops.reshape(ops.matmul(ops.constant(matrix), rows), shape)
    filters = ops.matmul(ops.constant(4 * matrix, dtypes.I8), rows, dtypes.I32)
    return ops.reshape(ops.cast(filters, dtypes.I16), shape)


def _convolve(source: Tensor, weights: Tensor, tile: int) -> Tensor:
    (batch, *sizes, _), is_integer = source.shape, source.dtype == dtypes.I16
    right = _transformed(weights, tile)
    whole = [dims.ceildiv(size - 2, tile) * tile + 2 for size in sizes]
    left = winograd.WinogradInputOp.build(source=extended(source, *whole), tile=tile)
    products = ops.matmul(left, right, dtypes.I32 if is_integer else None)
    shape = (batch, *(size - 2 for size in sizes), weights.shape[-1])
    result = winograd.WinogradOutputOp.build(source=products, tile=tile, shape=shape)
    return ops.elementwise("shr", result, 2) if is_integer else result


def _is_widened_from_bytes(source: Tensor) -> bool:
    moved = Moved.of(source)
    casts = [moved.origin.producer, *(x.producer for x in moved.fills if not ops.is_constant(x))]
    fills = [ops.known_number(x) for x in moved.fills if ops.is_constant(x)]
    are_bytes = all(isinstance(op, ops.CastOp) and op.source.dtype.itemsize == 1 for op in casts)
    return are_bytes and all(abs(fill) <= 255 for fill in fills)


def _can_be_transformed(op: ops.ConvOp) -> bool:
    """Integers only gain where they are multiplied in 16 bits anyway."""
    source, weights = op.source, op.weights
    if (source.dtype, weights.dtype, op.dtype) == (dtypes.I16, dtypes.I8, dtypes.I32):
        fits = dims.less_equal(source.shape[-1], _MOST_INTEGER_CHANNELS) == 1
        return fits and ops.is_constant(weights) and _is_widened_from_bytes(source)
    return weights.dtype == dtypes.F32 and is_finite(weights)


def _convolve_phases(op: ops.ConvOp, tile: int, step: int) -> Tensor:
    """Pixels that are a dilation apart form images of their own, which need no dilation."""
    batch, height, width, filters = op.shape
    rows, columns, channels = (
        dims.ceildiv(height, step),
        dims.ceildiv(width, step),
        op.source.shape[3],
    )
    source = extended(op.source, (rows + 2) * step, (columns + 2) * step)
    source = ops.reshape(source, (batch, rows + 2, step, columns + 2, step, channels))
    source = ops.transpose(source, [0, 2, 4, 1, 3, 5])
    source = ops.reshape(source, (batch * step * step, rows + 2, columns + 2, channels))
    result = _convolve(source, op.weights, tile)
    result = ops.reshape(result, (batch, step, step, rows, columns, filters))
    result = ops.transpose(result, [0, 3, 1, 4, 2, 5])
    result = ops.reshape(result, (batch, rows * step, columns * step, filters))
    return ops.narrow(ops.narrow(result, 1, 0, height), 2, 0, width)


@module_pass
def use_winograd(module: ir.Module) -> None:
    """Compute 3 x 3 convolutions by Winograd's method, where a cost model says that it is faster.

    A convolution becomes two transforms around a batch of matmuls, with tiles of 4 or 2. The cost
    model counts products, the traffic of weights, and the transforms. Larger tiles multiply less,
    but have more weights to read, so small images get small tiles.

    Expects constant weights that are not yet packed.
    """
    target, typical = CpuTarget.of(module), program.typical_sizes(module)
    decide = Decider(module)

    def convert(op: ops.ConvOp) -> Tensor | None:
        """conv(x, w) -> winograd_output(matmul(winograd_input(x), G w G'))"""
        weights, step = op.weights, op.dilations[0]
        if (op.strides, op.dilations, op.groups) != ((1, 1), (step, step), 1) or op.packed:
            return None
        if weights.shape[:2] != (3, 3) or not _can_be_transformed(op):
            return None
        sizes = (
            program.typical_size(size, typical) for size in (*op.shape[:3], *weights.shape[2:])
        )
        layer = Layer(*sizes, is_integer=op.dtype == dtypes.I32)
        question = f"Winograd's tile for {astuple(layer)}, dilated by {step}"
        if (tile := decide(question, layer.tiles(target, step), op.location)) == 1:
            return None
        return (
            _convolve(op.source, weights, tile) if step == 1 else _convolve_phases(op, tile, step)
        )

    if WINOGRAD.get(module) is not False:
        rewrite(module, {ops.ConvOp: convert})
