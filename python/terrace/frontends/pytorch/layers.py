"""A function's ops as the search for repeated layers sees them."""

from collections.abc import Container, Hashable, Iterable, Sequence
from typing import Any

import torch
from torch_mlir import ir

from terrace.frontends.pytorch.torch_dialect import TorchFunction, Weight, has_rule, is_size
from terrace.frontends.stacks import Constant, Node, Stack, find_stacks
from terrace.loading import arrays
from terrace_dialects import bindings, locations, ops
from terrace_dialects.tensor import Tensor

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _constant(weight: Weight) -> Constant | None:
    tensor = weight.tensor
    if tensor.dtype in _FLOATS and tensor.numel() > 1:
        return Constant(tensor.dtype, tuple(tensor.shape))
    if tensor.dtype in (*_FLOATS, torch.int64, torch.bool) and tensor.numel() <= ops.INLINE_LIMIT:
        return Constant(tensor.dtype, tuple(tensor.shape), arrays.from_torch(tensor).tobytes())
    return None


def spelled(value: Any) -> Hashable:
    """What PyTorch says of a result, which converting holds ours to."""
    if isinstance(value, list | tuple):
        return tuple(map(spelled, value))
    if isinstance(value, torch.Tensor):
        return value.dtype, *map(spelled, value.shape)
    is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
    return value.node.expr if is_symbolic else repr(value)


def _kind(op: ir.OpView, origin: Any, needed: Container[torch.fx.Node]) -> Hashable:
    if origin is None:
        attributes = op.attributes
        return bindings.op_name(op), *(attributes[name] for name in attributes)
    if isinstance(origin, torch.fx.Node) and (has_rule(origin) or is_size(origin)):
        return origin.target, spelled(origin.meta.get("val")), origin in needed
    return object()


class Layers:
    def __init__(
        self,
        source: TorchFunction,
        needed: Container[torch.fx.Node],
        states: Container[str],
        updates: Iterable[torch.fx.Node],
    ) -> None:
        self._weights: dict[Hashable, Weight] = {}
        self._ops = list[ir.OpView]()
        """Those that do more than state a constant."""
        constants, nodes = {}, []
        *body, end = bindings.body_of(source.function).operations
        for op in body:
            origin = source.origin_of(op)
            is_weight = isinstance(origin, Weight) and origin.name not in states
            if is_weight and (constant := _constant(origin)):
                constants[op.result], self._weights[op.result] = constant, origin
            else:
                nodes.append(Node(_kind(op, origin, needed), list(op.operands), list(op.results)))
                self._ops.append(op)
        results = [*end.operands, *(source.values[node] for node in updates)]
        found = find_stacks(nodes, constants, results)
        self.stacks = {self._ops[start]: stack for start, stack in found.items()}
        """By their first ops."""

    def ops_of(self, layer: range) -> list[ir.OpView]:
        return self._ops[layer.start : layer.stop]

    def ops_in(self, stack: Stack) -> set[ir.OpView]:
        return {op for layer in stack.layers for op in self.ops_of(layer)}

    def weight_ops(self) -> set[ir.OpView]:
        lists = (own for stack in self.stacks.values() for own in stack.constants.values())
        return {value.owner for own in lists for value in own}

    def names_in(self, stack: Stack) -> list[list[str]]:
        """Of each layer's source ops."""
        everything = [[op.location for op in self.ops_of(layer)] for layer in stack.layers]
        named = {location: i for i, location in enumerate(everything[0])}.values()
        return [["".join(locations.source_names(own[i])) for i in named] for own in everything]

    def constant(self, values: Sequence[Hashable]) -> Tensor:
        """One for each layer."""
        weights = [self._weights[value] for value in values]
        read = {id(x.tensor): arrays.from_torch(x.tensor) for x in weights}
        names = [weight.name for weight in weights]
        return ops.layer_constant([read[id(x.tensor)] for x in weights], None, names)
