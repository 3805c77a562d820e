"""The convolutional part of a model, and the tensors that pass between its kernels."""

from collections.abc import Collection, Sequence

from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_dialects.tensor import Tensor

_POOLS = ops.PoolOp | ops.AdaptivePoolOp
_PARTS = ops.PadOp | ops.SliceOp | ops.ConcatOp | ops.GatherOp


def feature_maps(body: Sequence[ops.TensorOp]) -> set[Tensor]:
    """What comes from a convolution. A matmul or a reshape ends that, as where tokens are made."""
    maps = set[Tensor]()
    for op in body:
        keeps_layout = isinstance(op, ops.ElementwiseOp | _POOLS | _PARTS)
        has_map = not maps.isdisjoint(map(Tensor, op.operands))
        if isinstance(op, ops.ConvOp) or (keeps_layout and has_map):
            maps.add(op.tensor)
    return maps


def _needs_it_stored(op: ops.TensorOp) -> bool:
    """A sum over channels does too, but it begins a norm, whose input stays in float."""
    if isinstance(op, ops.ReduceOp):
        return op.source.rank - 1 not in op.axes
    return isinstance(op, _POOLS | _PARTS)


def _leading_to(wanted: Collection[ir.OpView], body: Sequence[ops.TensorOp]) -> set[ir.OpView]:
    found = set(wanted)
    for op in reversed(body):
        if op in found:
            found.update(filter(None, map(bindings.producer, op.operands)))
    return found


def stored_maps(body: Sequence[ops.TensorOp], quantized: Collection[ir.OpView]) -> set[Tensor]:
    """Where a quantized convolution's epilogue ends in something other than the next layer.

    That is the input of a pool or a concatenation, and the shorter of two branches that are added.
    What no quantized layer follows is the model's head, and is left out.
    """
    inner, stored = _leading_to(quantized, body), set[Tensor]()
    roots = dict[Tensor, ops.TensorOp]()
    """The op in whose epilogue each tensor can be computed."""
    depths = dict[Tensor, int]()
    """The most layers on any path to each tensor."""
    eight_bit = {op for op in quantized if isinstance(op, ops.ConvOp)}
    for op in filter(inner.__contains__, body):
        inputs = [x for x in map(Tensor, op.operands) if not ops.is_constant(x)]
        is_layer = isinstance(op, ops.ConvOp | ops.MatmulOp)
        depths[op.tensor] = is_layer + max((depths.get(x, 0) for x in inputs), default=0)
        rooted = [x for x in inputs if x in roots]
        ends = [x for x in rooted if roots[x] in eight_bit]
        if is_layer:
            roots[op.tensor] = op
        elif _needs_it_stored(op):
            stored.update(ends)
        elif rooted and isinstance(op, ops.ElementwiseOp):
            if any(x.shape != op.tensor.shape for x in inputs):
                continue
            roots[op.tensor] = root = roots[max(rooted, key=depths.__getitem__)]
            stored.update(x for x in ends if roots[x] != root and root in eight_bit)
    return stored
