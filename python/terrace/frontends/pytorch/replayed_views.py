"""Giving a view back the module and the source line that made it.

To remove mutation, PyTorch drops a view of a changed tensor, and makes it again where it is read.
"""

from torch.fx import Graph, Node

_PLACE = ("nn_module_stack", "stack_trace", "custom")


def _view_shape(node: Node) -> str | None:
    is_view = getattr(node.target, "is_view", False)
    return str(getattr(node.meta.get("val"), "shape", None)) if is_view else None


def restore_places(before: Graph, after: Graph) -> None:
    """A new view stands for a dropped one of its shape, from which its reader's operand came."""
    by_name = {node.name: node for node in before.nodes}
    readers = {
        node: by_name.get(sources[0].name) if (sources := node.meta.get("from_node")) else None
        for node in after.nodes
    }
    dropped = set(filter(_view_shape, before.nodes)) - set(readers.values())
    for node in filter(_view_shape, after.nodes if dropped else ()):
        behind = list((readers[node] or before.output_node()).all_input_nodes)
        for view in behind:
            behind += view.all_input_nodes[:1] if view in dropped else []
        alike = (x for x in reversed(behind) if _view_shape(x) == _view_shape(node))
        if original := next(filter(dropped.__contains__, alike), None):
            dropped.remove(original)
            node.meta.update({key: original.meta[key] for key in _PLACE if key in original.meta})
