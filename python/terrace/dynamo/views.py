"""Giving a graph's results the memory layout that PyTorch traced for them.

A compiled model returns new, contiguous tensors. But the code after a graph break may write to a
result that is a view of an input or of another result, and AOTAutograd rebuilds such views from
their strides. So the views that end a graph, which compute nothing, are left to PyTorch.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from terrace.frontends.pytorch.sizes import expression_of


def _is_view(node: fx.Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return getattr(source.target, "is_view", False)


def split_off_views(module: fx.GraphModule) -> tuple[list[fx.Node], Callable[..., Any]]:
    """The nodes to compute, and a function from the inputs and those nodes to the results."""
    nodes, end = module.graph.nodes, module.graph.output_node()
    views, wanted = set[fx.Node](), set(end.all_input_nodes)
    for node in reversed(nodes):
        if node in wanted and _is_view(node):
            views.add(node)
            wanted.update(node.all_input_nodes)
    inputs = module.graph.find_nodes(op="placeholder")
    computed = [n for n in nodes if n in wanted and n not in views and n.op != "placeholder"]
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in (*inputs, *computed)}
    for node in nodes:
        if node in views or node is end:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    return computed, fx.GraphModule({}, graph).forward


def _typical(stride: Any) -> int:
    """Its value in the traced call, with no guard. A size from data counts as a large one."""
    if not isinstance(stride, torch.SymInt):
        return stride
    expression, known = stride.node.expr, stride.node.shape_env.backed_var_to_val
    return int(expression.xreplace({x: known.get(x, 8192) for x in expression.free_symbols}))


def order_of(traced: torch.Tensor) -> list[int]:
    """The axes, outermost first."""
    return sorted(range(traced.ndim), key=lambda axis: -_typical(traced.stride(axis)))


def inverse_of(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


class Layout:
    """Where the elements of a traced tensor lie."""

    def __init__(self, traced: torch.Tensor, inputs: Sequence[Any]) -> None:
        self.order, self._device = order_of(traced), traced.device
        self._inverse = inverse_of(self.order)
        self._strides = [expression_of(n) for n in (traced.storage_offset(), *traced.stride())]
        self._symbols = {
            expression_of(n): at for at, n in enumerate(inputs) if isinstance(n, torch.SymInt)
        }
        is_known = all(n.free_symbols <= self._symbols.keys() for n in self._strides)
        self._has_gaps = is_known and not self._is_dense(traced)

    def _is_dense(self, traced: torch.Tensor) -> bool:
        step = 1
        for axis in reversed(self.order):
            size = traced.shape[axis]
            if not statically_known_true((size == 1) | (traced.stride(axis) == step)):
                return False
            step = step * size
        return statically_known_true(traced.storage_offset() == 0)

    def restore(self, ordered: torch.Tensor, inputs: Sequence[Any]) -> torch.Tensor:
        """The traced tensor, from a contiguous one that has its axes in `order`."""
        tensor = ordered if ordered.device == self._device else ordered.to(self._device)
        if self.order != sorted(self.order):
            tensor = tensor.permute(self._inverse).detach()
        if not self._has_gaps or tensor.numel() == 0:
            return tensor
        values = {symbol: inputs[at] for symbol, at in self._symbols.items()}
        offset, *strides = (int(n.subs(values)) for n in self._strides)
        last = offset + sum((n - 1) * step for n, step in zip(tensor.shape, strides, strict=True))
        spread = tensor.new_empty(last + 1).as_strided(tensor.shape, strides, offset)
        distinct = tuple(slice(None if step else 1) for step in strides)
        spread[distinct] = tensor[distinct]
        return spread
