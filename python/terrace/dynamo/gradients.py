"""A graph whose results require gradients runs as for inference, and fails in `backward`.

Calling a model outside `torch.no_grad()` is common, and harmless until a gradient is asked for.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from torch import fx

from terrace.errors import UnsupportedError
from terrace.frontends.pytorch.converter import nodes_needed_for


def keep_forward(
    joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **_: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Partition AOTAutograd's joint graph so that the forward one saves no activations."""
    outputs = joint.graph.output_node().args[0]
    results, gradients = outputs[:num_fwd_outputs], outputs[num_fwd_outputs:]
    needed = nodes_needed_for(joint.graph, (n.name for n in results if isinstance(n, fx.Node)))
    forward, backward = fx.Graph(), fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in joint.graph.nodes:
        if node.op == "placeholder" and node.name.startswith("tangents"):
            backward.node_copy(node)
        elif node.op == "placeholder" or (
            node in needed and all(map(copies.__contains__, node.all_input_nodes))
        ):
            copies[node] = forward.node_copy(node, copies.__getitem__)
    forward.output(fx.map_arg(tuple(results), copies.__getitem__))
    backward.output((None,) * len(gradients))
    return fx.GraphModule(joint, forward), fx.GraphModule(joint, backward)


def refuse_backward(graph: fx.GraphModule, inputs: Any) -> Callable[[list[Any]], NoReturn]:
    def backward(arguments: list[Any]) -> NoReturn:
        raise UnsupportedError(
            "Terrace compiles models for inference, and cannot compute gradients; "
            "train without backend='terrace'"
        )

    backward._boxed_call = True  # type: ignore[attr-defined]
    return backward
