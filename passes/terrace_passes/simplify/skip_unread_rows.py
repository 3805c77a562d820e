import math

from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.row_windows import Place, Reader, Window
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass
from terrace_passes.simplify.merge_reshapes import reshaped


def _cut(whole: Tensor, place: Place, window: Window) -> Tensor:
    shape, axis, inner = whole.shape, place.axis, window.inner(whole.shape, place)
    if place.outer == 1:
        return ops.narrow(whole, axis, window.start * inner, window.count * inner)
    apart = reshaped(whole, (*shape[:axis], place.outer, window.rows * inner, *shape[axis + 1 :]))
    return reshaped(_cut(apart, Place(axis + 1), window), window.narrowed(shape, place))


def _rebuilt(op: ops.TensorOp, place: Place, window: Window, operands: dict[str, Tensor]) -> Tensor:
    shape = window.narrowed(op.tensor.shape, place)
    match op:
        case ops.ReshapeOp():
            return reshaped(operands["source"], shape)
        case ops.MatmulOp():
            return op.rebuild(**operands, shape=shape)
        case ops.AttentionOp(causal=True):
            return op.rebuild(**operands, past=op.past + window.start)
    return op.rebuild(**operands)


def _rows_alone(reader: Reader, axis: int, window: Window) -> Tensor | None:
    """They are built where they are read, which is after any check that they exist."""
    most = dims.bounds(window.count)[1]
    if not 0 < most < math.inf or 2 * most > dims.bounds(window.rows)[1]:
        return None
    done = dict[Tensor, Tensor]()
    for op, place, needs in window.sources(reader, axis):
        wholes = {name: getattr(op, name) for name in needs}
        if isinstance(op, ops.MatmulOp | ops.AttentionOp) or done.keys() & wholes.values():
            with op.location:
                parts = {
                    name: done[x] if x in done else _cut(x, needs[name], window)
                    for name, x in wholes.items()
                }
                done[op.tensor] = _rebuilt(op, place, window, parts)
    return done.get(reader.source)


def _slice(op: ops.SliceOp) -> Tensor | None:
    """slice(f(matmul(x, w))) -> f(matmul(slice(x), w))"""
    sizes = op.source.shape
    axes = [i for i, n in enumerate(sizes) if (op.starts[i], op.shape[i]) != (0, n)]
    if len(axes) != 1 or set(op.steps) != {1}:
        return None
    (axis,) = axes
    return _rows_alone(op, axis, Window(op.starts[axis], op.shape[axis], sizes[axis]))


def _gather(op: ops.GatherOp) -> Tensor | None:
    """Likewise for one index that is sure to be in range. The axis is never empty."""
    index, size = ops.known_number(op.indices), op.source.shape[op.axis]
    least = max(dims.bounds(size)[0], 1)
    if index is None or not -least * op.wrap <= index < least:
        return None
    row = _rows_alone(op, op.axis, Window(index + size if index < 0 else index, 1, size))
    return None if row is None else reshaped(row, op.tensor.shape)


@module_pass
def skip_unread_rows(module: ir.Module) -> None:
    """Compute only the rows of a matmul or an attention that are read, if those are few.

    A classifier reads one token of its last layer, and `logits[:, -1]` one of a decoder's. The
    slice moves up past the ops that work row by row, as far as the earliest such product.
    """
    rewrite(module, {ops.SliceOp: _slice, ops.GatherOp: _gather})
