"""Which activations are quantized, which of them share a range, and who reads their levels."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace.quantization.feature_maps import feature_maps, stored_maps
from terrace.quantization.layers import Layer
from terrace_dialects import bindings, ops, program
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import is_known


@dataclass(eq=False)
class Activation:
    """Tensors with one scale and zero point, since some only move the elements of others."""

    tensors: list[Tensor]
    """In program order."""
    layers: list[Layer] = field(default_factory=list)
    others: list[tuple[ir.OpView, Tensor]] = field(default_factory=list)
    """The other ops that read one of the tensors from its levels, such as a residual sum."""
    is_private: bool = False
    """Whether it is one tensor that only matmuls read, so that each row may have a range."""

    @property
    def read(self) -> list[Tensor]:
        """The tensors whose rounding matters."""
        return list(dict.fromkeys([*(x.source for x in self.layers), *(x for _, x in self.others)]))


def _is_max_pool(op: ir.OpView | None) -> bool:
    return isinstance(op, ops.PoolOp | ops.AdaptivePoolOp) and op.kind == "max"


def _pads_with_a_level(op: ops.PadOp) -> bool:
    fill = ops.known_number(op.fill)
    is_ignored = fill == -math.inf and all(map(_is_max_pool, bindings.users(op.result)))
    return op.mode != "constant" or fill == 0 or is_ignored


def moved_by(op: ir.OpView | None) -> list[Tensor]:
    """The operands whose elements make up the result, if the op can just as well move levels."""
    if isinstance(op, ops.ConcatOp):
        return [op.left, op.right]
    if isinstance(op, ops.PadOp):
        return [op.source] if _pads_with_a_level(op) else []
    if isinstance(op, ops.GatherOp):
        return [] if is_known(op.source) else [op.source]
    moves = isinstance(op, ops.ReshapeOp | ops.TransposeOp | ops.SliceOp | ops.BroadcastOp)
    return [Tensor(op.operands[0])] if op and (moves or _is_max_pool(op)) else []


def _connected(tensors: Sequence[Tensor]) -> list[list[Tensor]]:
    """The groups that moves join, each in the order of `tensors`."""
    neighbours, firsts = defaultdict(list), dict[Tensor, Tensor]()
    for tensor in tensors:
        for source in moved_by(tensor.producer):
            neighbours[tensor].append(source)
            neighbours[source].append(tensor)
    groups = defaultdict(list)
    for tensor in tensors:
        pending = [tensor]
        while pending:
            if (reached := pending.pop()) not in firsts:
                firsts[reached] = tensor
                pending += neighbours[reached]
        groups[firsts[tensor]].append(tensor)
    return list(groups.values())


def _of_convolutions(block: ir.Block, layers: Sequence[Layer]) -> list[Activation]:
    """Each is quantized where it is computed. A feature map is then stored in no other form."""
    body = [op for op in block.operations if isinstance(op, ops.TensorOp)]
    products = [x for x in layers if not x.obstacle and x.kind != "embedding"]
    held = {layer.source for layer in products if layer.kind == "conv"}
    held |= stored_maps(body, [layer.op for layer in products])
    for op in reversed(body):
        if op.tensor in held:
            held.update(moved_by(op))
    replaced = {x for x in held & feature_maps(body) if not moved_by(x.producer)}
    for op in body:
        if (sources := moved_by(op)) and replaced.issuperset(sources):
            replaced.add(op.tensor)
    held |= replaced
    # A layer that stays in float reads floats, as does the caller.
    exempt = {x.op for x in layers} | {x.producer for x in held if moved_by(x.producer)}
    values = [*block.arguments, *(result for op in block.operations for result in op.results)]
    return [
        Activation(
            group,
            others=[
                (user, tensor)
                for tensor in filter(replaced.__contains__, group)
                for user in bindings.users(tensor.value)
                if user not in exempt and not isinstance(user, func.ReturnOp)
            ],
        )
        for group in _connected([x for x in map(Tensor, values) if x in held])
    ]


def find_activations(module: ir.Module, layers: Sequence[Layer]) -> list[Activation]:
    found = _of_convolutions(program.entry_function(module).entry_block, layers)
    by_tensor = {tensor: activation for activation in found for tensor in activation.tensors}
    for layer in layers:
        if layer.obstacle or layer.kind == "embedding":
            continue
        if layer.source not in by_tensor:
            found.append(Activation([layer.source], is_private=True))
            by_tensor[layer.source] = found[-1]
        by_tensor[layer.source].layers.append(layer)
    return [activation for activation in found if activation.read]
