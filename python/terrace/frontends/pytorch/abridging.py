"""Decomposing a repeated layer once, since PyTorch takes longer over that than over tracing it.

The layers of a stack are cut down to one, between two marks. What that one has become is then
copied for the others, so the result is as if the whole program had been decomposed.
"""

import copy
import operator
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch._export.verifier import SpecViolationError
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree

from terrace.errors import UnsupportedError
from terrace.frontends import stacks
from terrace.frontends.pytorch import quantized
from terrace.frontends.pytorch.aliasing import makers_of, written_by
from terrace.frontends.pytorch.layers import spelled
from terrace.frontends.pytorch.torch_dialect import is_size

_LIBRARY = torch.library.Library("terrace", "FRAGMENT")
_LIBRARY.define("mark(Tensor x) -> Tensor")
_MARK = torch.ops.terrace.mark.default


@torch.library.register_fake("terrace::mark", lib=_LIBRARY)
def _mark(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty_strided(x.shape, x.stride())


Copies = dict[Node, dict[Node, Node]]
"""For each node that was left out, its layer's copies of the first layer's nodes."""


@dataclass(frozen=True)
class _Stack:
    layers: list[list[Node]]
    passed: list[Node]
    inputs: dict[Node, list[Node]]
    """Each layer's weights and caches, by those of the first."""


def _form(node: Node) -> Hashable:
    value = node.meta.get("val")
    return spelled([value, value.stride()] if isinstance(value, torch.Tensor) else value)


def _described(node: Node, program: ExportedProgram) -> stacks.Node:
    """Its kind has all that decomposing it can depend on."""
    leaves, nesting = pytree.tree_flatten((node.args, node.kwargs))
    inputs = [leaf for leaf in leaves if isinstance(leaf, Node)]
    arguments = nesting, [... if isinstance(leaf, Node) else leaf for leaf in leaves]
    is_plain = getattr(node.target, "namespace", "") == "aten" or node.target is operator.getitem
    if not (is_plain or is_size(node)) or quantized.substitute_for(node, program):
        return stacks.Node(object(), inputs, [node])
    is_returned = any(user.op == "output" for user in node.users)
    return stacks.Node((node.target, repr(arguments), _form(node), is_returned), inputs, [node])


def _keeps_to_itself(layer: list[Node], result: Node) -> bool:
    """Whether it changes, and passes on, only memory that it has made."""
    makers, touched = makers_of(layer), [result, *(x for node in layer for x in written_by(node))]
    is_a_tensor = isinstance(result.meta.get("val"), torch.Tensor)
    return is_a_tensor and all(x in makers and makers[x] <= makers.keys() for x in touched)


def _find(program: ExportedProgram) -> list[_Stack]:
    graph = program.graph
    nodes = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    constants = {}
    for node in graph.find_nodes(op="placeholder"):
        value = node.meta.get("val")
        if isinstance(value, torch.Tensor) and getattr(value, "constant", None) is None:
            sizes = tuple(size for size in value.shape if isinstance(size, int))
            constants[node] = stacks.Constant(_form(node), sizes)
    updates = [node for node in _outputs(program, are_users=False) if isinstance(node, Node)]
    found = stacks.find_stacks([_described(x, program) for x in nodes], constants, updates)
    all_stacks = (
        _Stack([nodes[x.start : x.stop] for x in stack.layers], stack.passed, stack.constants)
        for _, stack in sorted(found.items())
    )
    return [x for x in all_stacks if _keeps_to_itself(x.layers[0], x.passed[1])]


def _mark_of(value: Node, neighbour: Node) -> Node:
    mark = value.graph.call_function(_MARK, (value,))
    mark.meta.update(neighbour.meta | {"val": value.meta["val"]})
    return mark


def _abridged(program: ExportedProgram, found: list[_Stack]) -> ExportedProgram:
    """What a layer that is left out would return, the first of its stack returns in its place."""
    graph, new, returned = Graph(), dict[Node, Node](), dict[Node, Node]()
    starts, ends = ({x.layers[0][end]: x for x in found} for end in (0, -1))
    left_out = {node for stack in found for layer in stack.layers[1:] for node in layer}
    for node in program.graph.nodes:
        if stack := starts.get(node):
            source = stack.passed[0]
            returned[source], new[source] = new[source], _mark_of(new[source], node)
        if node.op == "output":
            new |= returned
        if node not in left_out:
            new[node] = graph.node_copy(node, new.__getitem__)
            new[node].name = node.name  # A copy would avoid the names of Python's builtins.
        if stack := ends.get(node):
            for layer in stack.layers:
                returned.update(zip(layer, map(new.__getitem__, stack.layers[0]), strict=True))
            new[stack.passed[-1]] = _mark_of(new[stack.passed[1]], node)
    module = GraphModule(program.graph_module, graph)
    module.meta.update(program.graph_module.meta)
    signature = copy.deepcopy(program.graph_signature)
    _name_outputs(graph, signature)
    return program._update(module, signature)


def _name_outputs(graph: Graph, signature: Any) -> None:
    for spec, node in zip(signature.output_specs, graph.output_node().args[0], strict=True):
        if isinstance(node, Node):
            spec.arg = replace(spec.arg, name=node.name)


def _place(node: Node) -> dict[str, Any]:
    """Its module. Its lines of code are the same in every layer."""
    return {key: node.meta[key] for key in ("nn_module_stack", "custom") if key in node.meta}


def _between(start: Node, end: Node, stack: _Stack) -> list[Node]:
    body = list[Node]()
    while (node := (body[-1] if body else start).next) is not end:
        body.append(node)
    before, after = (
        {x.name for node in nodes for x in node.all_input_nodes if x.op == "placeholder"}
        for nodes in (stack.layers[0], body)
    )
    # A tied weight could go by its other name now, and a size from data would differ by layer.
    if not after <= before or any(node.meta.get("unbacked_bindings") for node in body):
        raise UnsupportedError("the layer cannot be copied")
    return body


def _restore(graph: Graph, stack: _Stack, start: Node, end: Node) -> Copies:
    body, passed, copies = _between(start, end, stack), end.args[0], Copies()
    inputs = {node.name: node for node in graph.find_nodes(op="placeholder")}
    for number, layer in enumerate(stack.layers[1:], start=1):
        new = {inputs[first.name]: inputs[own[number].name] for first, own in stack.inputs.items()}
        places = {repr(_place(a)): _place(b) for a, b in zip(stack.layers[0], layer, strict=True)}
        new[start] = passed
        for node in body:
            with graph.inserting_before(end):
                new[node] = graph.node_copy(node, partial(_copy_or_itself, new))
            new[node].meta.update(places.get(repr(_place(node)), {}))
        passed = new[end.args[0]]
        copies |= dict.fromkeys(layer, new)
    for mark, value in ((end, passed), (start, start.args[0])):
        mark.replace_all_uses_with(value)
        graph.erase_node(mark)
    return copies


def _copy_or_itself(copies: dict[Node, Node], node: Node) -> Node:
    return copies.get(node, node)


def _outputs(program: ExportedProgram, are_users: bool = True) -> list[Any]:
    """Those that its caller gets, or else the new values of its buffers and inputs."""
    specs, nodes = program.graph_signature.output_specs, program.graph.output_node().args[0]
    pairs = zip(specs, nodes, strict=True)
    return [node for spec, node in pairs if (spec.kind == OutputKind.USER_OUTPUT) == are_users]


def _changed_inputs(program: ExportedProgram) -> set[str]:
    signature = program.graph_signature
    changed = {spec.target for spec in signature.output_specs if spec.target}
    return {x.arg.name for x in signature.input_specs if (x.target or x.arg.name) in changed}


def _in_full(
    short: ExportedProgram, whole: ExportedProgram, found: list[_Stack]
) -> ExportedProgram:
    graph, copies = short.graph, Copies()
    marks = [node for node in graph.nodes if node.target is _MARK]
    if len(marks) != 2 * len(found):
        raise UnsupportedError("a stack has gone, since nothing uses it")
    varying = {x.name for s in found for own in s.inputs.values() if len({*own}) > 1 for x in own}
    if varying & _changed_inputs(short):
        raise UnsupportedError("a layer would not see the change to its input")
    for stack, start, end in zip(found, marks[::2], marks[1::2], strict=True):
        copies |= _restore(graph, stack, start, end)
    results = []
    for result, meant in zip(_outputs(short), _outputs(whole), strict=True):
        if meant in copies and result not in copies[meant]:
            raise UnsupportedError("a result has moved out of its layer")
        results.append(copies[meant][result] if meant in copies else result)
    graph.output_node().args = ((*_outputs(short, are_users=False), *results),)
    _name_outputs(graph, short.graph_signature)
    short.graph_module.recompile()
    return short


def by_layers(
    program: ExportedProgram, decompose: Callable[[ExportedProgram], ExportedProgram]
) -> ExportedProgram:
    """`decompose(program)`, which also has the last word on a program that cannot be abridged."""
    if found := _find(program):
        with suppress(SpecViolationError, UnsupportedError):
            return _in_full(decompose(_abridged(program, found)), program, found)
    return decompose(program)
