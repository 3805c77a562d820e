"""Which nodes of a graph to import, and in what order."""

import graphlib
from collections.abc import Collection, Sequence

import onnx

from terrace.frontends.onnx import protos
from terrace_dialects.definition import expect
from terrace_dialects.errors import IllFormed


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], given: Collection[str], outputs: Sequence[str]
) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on, in the file's order if that is a valid one."""
    producers: dict[str, int] = {}
    for i, node in enumerate(nodes):
        for name in filter(None, node.output):
            is_new = name not in producers and name not in given
            expect(is_new, f"the graph defines the tensor {name!r} more than once")
            producers[name] = i
    needs: dict[int, set[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (i := pending.pop()) not in needs:
            read = (*nodes[i].input, *protos.captured_names(nodes[i]))
            needs[i] = {producers[name] for name in read if name in producers}
            pending += needs[i]
    if all(earlier < i for i in needs for earlier in needs[i]):
        return [nodes[i] for i in sorted(needs)]
    try:
        return [nodes[i] for i in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        names = " -> ".join(repr(protos.name_of(nodes[i])) for i in error.args[1])
        raise IllFormed(f"the graph has a cycle: {names}") from None
