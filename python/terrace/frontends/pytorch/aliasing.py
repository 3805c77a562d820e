"""Whether a model's results can depend on PyTorch's choice between a view and a copy."""

import operator

import torch

VIEW_OR_COPY = {
    f"aten.{name}" for name in "reshape reshape_as flatten unflatten contiguous".split()
}
"""Strides decide which of the two these give."""


def observes_view_or_copy(graph: torch.fx.Graph) -> bool:
    """Whether it writes in place to something that may share memory through one of those ops."""
    storage: dict[torch.fx.Node, torch.fx.Node] = {}
    uncertain: set[torch.fx.Node] = set()
    for node in graph.nodes:
        storage[node] = node
        if node.target is operator.getitem:
            storage[node] = storage[node.args[0]]
        if not isinstance(node.target, torch._ops.OpOverload):
            continue
        parameters = node.target._schema.arguments
        given = dict(zip((p.name for p in parameters), node.args, strict=False)) | node.kwargs
        for parameter in (p for p in parameters if p.alias_info):
            value = given.get(parameter.name)
            for source in filter(
                storage.__contains__, value if isinstance(value, list) else [value]
            ):
                storage[node] = storage[source]
                if parameter.alias_info.is_write and storage[source] in uncertain:
                    return True
        if str(node.target.overloadpacket) in VIEW_OR_COPY:
            uncertain.add(storage[node])
    return False
