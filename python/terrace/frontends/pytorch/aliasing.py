"""Which tensors share memory, and whether a model can tell a view from a copy."""

import operator
from collections.abc import Sequence

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

VIEW_OR_COPY = {
    f"aten.{name}" for name in "reshape reshape_as flatten unflatten contiguous".split()
}
"""Strides decide which of the two these give."""
_MAKE_THEIR_RESULT = {
    f"aten.{name}"
    for name in "linear matmul conv1d conv2d conv3d batch_norm group_norm layer_norm".split()
}
"""Any other op that is made of ops may return its operand, as `type_as` does, and not say so."""


def _declared(node: Node, are_written: bool = False) -> list[Node]:
    """The operands that its schema says it returns a view of, or else writes to."""
    if node.target is operator.getitem and not are_written:
        return node.all_input_nodes[:1]
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    parameters = node.target._schema.arguments
    given = dict(zip((p.name for p in parameters), node.args, strict=False)) | node.kwargs
    aliased = (p for p in parameters if p.alias_info and (p.alias_info.is_write or not are_written))
    values = pytree.tree_leaves([given.get(parameter.name) for parameter in aliased])
    return [value for value in values if isinstance(value, Node)]


def written_by(node: Node) -> list[Node]:
    return _declared(node, are_written=True)


def _packet(node: Node) -> str:
    return str(getattr(node.target, "overloadpacket", ""))


def makers_of(nodes: Sequence[Node]) -> dict[Node, set[Node]]:
    """For each of a run of nodes, those that may have made its memory or brought it in."""
    makers: dict[Node, set[Node]] = {}
    for node in nodes:
        sources, op = _declared(node), node.target
        is_composite = isinstance(op, torch._ops.OpOverload) and op._can_decompose()
        if is_composite and not sources and _packet(node) not in _MAKE_THEIR_RESULT:
            sources = [
                x for x in node.all_input_nodes if isinstance(x.meta.get("val"), torch.Tensor)
            ]
        makers[node] = set().union(*(makers.get(x, {x}) for x in sources)) or {node}
    return makers


def observes_view_or_copy(graph: torch.fx.Graph) -> bool:
    """Whether it writes in place to something that may share memory through one of those ops."""
    storage, uncertain = dict[Node, Node](), set[Node]()
    for node in graph.nodes:
        storage[node] = storage[sources[-1]] if (sources := _declared(node)) else node
        if any(storage[source] in uncertain for source in written_by(node)):
            return True
        if _packet(node) in VIEW_OR_COPY:
            uncertain.add(storage[node])
    return False
