"""Ops with an effect, such as the checks of `torch.linalg`, which AOTAutograd chains by tokens."""

from torch import fx
from torch._higher_order_ops.effects import with_effects


def unchain(module: fx.GraphModule) -> None:
    """The graph's own order does as well. Each token then leaves the graph as it came."""
    graph = module.graph
    for node in graph.find_nodes(op="call_function", target=with_effects):
        token, op, *arguments = node.args
        with graph.inserting_before(node):
            call = graph.call_function(op, tuple(arguments), node.kwargs)
        results = node.meta["val"][1:]
        call.meta = node.meta | {"val": results[0] if len(results) == 1 else results}
        for part in list(node.users):
            position = part.args[1]
            if position and len(results) > 1:
                part.args = call, position - 1
            else:
                part.replace_all_uses_with(call if position else token)
                graph.erase_node(part)
        graph.erase_node(node)
    module.recompile()
