import numpy as np
from torch_mlir import ir

from terrace_dialects import dtypes, ops, program
from terrace_dialects.ops import winograd
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import is_finite
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.cpu import costs
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.cpu.use_winograd import LEAST_GAIN, WINOGRAD, extended
from terrace_passes.decisions import Decider, plausible
from terrace_passes.framework import module_pass

_POINTS = winograd.LINE_PRODUCTS
_LEAST_ROWS = 256
"""It rounds several times more. A signal is short in a model's first layers, which take little of
the time, and whose errors the later ones magnify."""


def _cycles(op: ops.ConvOp, rows: int, taps: int | None, target: CpuTarget) -> float:
    """For `rows` results, with the window in pieces of `taps`, or by the direct method."""
    window, channels, filters = op.weights.type.static_shape
    terms, vectors, width = window * channels, 0.0, target.panel_width(dtypes.F32)
    if taps:
        rows, terms = -(-rows // (_POINTS + 1 - taps)), _POINTS * -(-window // taps) * channels
        vectors = rows * (terms + _POINTS * filters) / target.lanes(4)
    steps = terms * -(-filters // width)
    multiplying = steps * costs.rows_cycles(rows, 6, target)
    reading = costs.reading_cycles(steps * width * 4, target)
    transforming = vectors * costs.LINE_TRANSFORM_CYCLES
    return max(multiplying, reading) + min(multiplying, reading) / 4 + transforming


def _transformed(weights: np.ndarray, taps: int) -> np.ndarray:
    whole = np.pad(weights, [(0, -len(weights) % taps), (0, 0), (0, 0)])
    by_tap = whole.reshape(len(whole) // taps, taps, -1).swapaxes(0, 1).reshape(taps, -1)
    right = winograd.line_matrices(taps).filter @ by_tap
    return right.reshape(_POINTS, 1, 1, -1, weights.shape[-1])


def _convolve(op: ops.ConvOp, taps: int) -> Tensor:
    (window, channels, _), (dilation,) = op.weights.type.static_shape, op.dilations
    tile, pieces = _POINTS + 1 - taps, -(-window // taps)
    tiles = dims.ceildiv(op.shape[1], tile * dilation)
    source = extended(op.source, (tiles * tile + pieces * taps - 1) * dilation)
    shape = (_POINTS, op.shape[0], tiles, dilation, pieces * channels)
    left = winograd.WinogradInput1dOp.build(source=source, taps=taps, shape=shape)
    products = ops.matmul(left, ops.derived(lambda x: _transformed(x, taps), op.weights))
    return winograd.WinogradOutput1dOp.build(source=products, taps=taps, shape=op.shape)


@module_pass
def use_winograd_1d(module: ir.Module) -> None:
    """Compute 1-D convolutions by Winograd's method, where a cost model says that it is faster.

    A long window is cut in pieces, whose products are summed before the result is transformed.
    Expects constant weights that are not yet packed.
    """
    target, typical = CpuTarget.of(module), program.typical_sizes(module)
    decide = Decider(module)

    def convert(op: ops.ConvOp) -> Tensor | None:
        """conv(x, w) -> winograd_output_1d(matmul(winograd_input_1d(x), G w))"""
        if (op.strides, op.groups, op.packed, op.weights.dtype) != ((1,), 1, False, dtypes.F32):
            return None
        if not ops.is_constant(op.weights) or not is_finite(op.weights):
            return None
        window, channels, _ = op.weights.type.static_shape
        # A vector must not span two pieces.
        longest = window if channels % (2 * target.lanes(4)) else 3
        choices = [taps for taps in winograd.LINE_TAPS if taps >= longest]
        rows = program.typical_size(op.shape[0] * op.shape[1], typical)
        if rows < _LEAST_ROWS:
            return None
        times = {taps: _cycles(op, rows, taps, target) * LEAST_GAIN for taps in choices}
        times = {0: _cycles(op, rows, None, target), **times}
        question = (
            f"Winograd's taps for {rows} rows by {op.weights.shape}, dilated by {op.dilations}"
        )
        taps = decide(question, plausible(times), op.location)
        return _convolve(op, taps) if taps else None

    if WINOGRAD.get(module) is not False:
        rewrite(module, {ops.ConvOp: convert})
