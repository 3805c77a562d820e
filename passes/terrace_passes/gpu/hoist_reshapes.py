import itertools
import operator
from collections.abc import Callable

from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import has_one_use, rewrite
from terrace_passes.framework import module_pass
from terrace_passes.simplify.merge_reshapes import reshaped

_MOST_MOVES = 4
"""That one reshape passes."""
Reshape = Callable[[Tensor, Shape], Tensor]


def _through_slice(op: ops.SliceOp, shape: Shape, hoisted: Reshape) -> Tensor | None:
    """reshape(slice(x)) -> slice(reshape(x)), where one new axis starts where the cut one did"""
    old = op.source.shape
    cut = [axis for axis, size in enumerate(op.shape) if size != old[axis]]
    if len(cut) != 1 or set(op.steps) != {1} or not shape:
        return None
    outer, inner = dims.product(old[: cut[0]]), dims.product(old[cut[0] + 1 :])
    products = [1, *itertools.accumulate(shape[:-1], operator.mul)]
    axis = max((axis for axis, size in enumerate(products) if size == outer), default=None)
    if axis is None:
        return None
    rest = dims.product(shape[axis + 1 :])
    start, length = op.starts[cut[0]] * inner, old[cut[0]] * inner
    if not isinstance(rest, int) or start % rest != 0 or length % rest != 0:
        return None
    whole = hoisted(op.source, ops.replaced(shape, axis, length // rest))
    return ops.narrow(whole, axis, start // rest, shape[axis])


def _through_transpose(op: ops.TransposeOp, shape: Shape, hoisted: Reshape) -> Tensor | None:
    """reshape(transpose(x)) -> transpose(reshape(x)), where only axes of size 1 come or go"""
    old = op.source.shape
    if [n for n in op.tensor.shape if n != 1] != [n for n in shape if n != 1]:
        return None
    sources = iter(axis for axis in op.permutation if old[axis] != 1)
    places = [-1 if size == 1 else next(sources) for size in shape]
    order = sorted(range(len(shape)), key=places.__getitem__)
    source = hoisted(op.source, tuple(shape[axis] for axis in order))
    return ops.transpose(source, [order.index(axis) for axis in range(len(shape))])


def _through_a_map(op: ops.CastOp | ops.ElementwiseOp, shape: Shape) -> Tensor | None:
    """reshape(f(x)) -> f(reshape(x)), where x must be in memory anyway and f(x) need not"""
    inputs = {name: x for name, x in op.fields().items() if isinstance(x, Tensor) and x.rank}
    if len(inputs) != 1 or not has_one_use(op.tensor):
        return None
    ((name, source),) = inputs.items()
    is_stored = source.producer is None or isinstance(source.producer, ops.ReshapeOp)
    return op.rebuild(**{name: reshaped(source, shape)}) if is_stored else None


def _moved(source: Tensor, shape: Shape, depth: int = _MOST_MOVES) -> Tensor | None:
    op = source.producer
    if not depth or 0 in shape or dims.product(shape) != source.size:
        return None

    def hoisted(source: Tensor, shape: Shape) -> Tensor:
        moved = None if source.shape == shape else _moved(source, shape, depth - 1)
        return reshaped(source, shape) if moved is None else moved

    if isinstance(op, ops.CastOp | ops.ElementwiseOp):
        return _through_a_map(op, shape)
    if isinstance(op, ops.SliceOp):
        return _through_slice(op, shape, hoisted)
    return _through_transpose(op, shape, hoisted) if isinstance(op, ops.TransposeOp) else None


@module_pass
def hoist_reshapes(module: ir.Module) -> None:
    """Reshape before a slice, a transpose or a cast, which the next kernel can then do as it reads.

    A reshape moves nothing, but its source must be in memory.
    """
    rewrite(module, {ops.ReshapeOp: lambda op: _moved(op.source, op.shape)})
