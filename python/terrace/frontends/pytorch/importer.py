"""A PyTorch model's inputs and outputs, around the conversion of its ops."""

import inspect
import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils import _pytree as pytree

from terrace.errors import InputError
from terrace.frontends.assembly import Unknown, build_module
from terrace.frontends.pytorch import (
    calling,
    complex_values,
    guards,
    key_values,
    recurrent,
    short_circuits,
)
from terrace.frontends.pytorch.converter import Converter, nodes_needed_for
from terrace.frontends.pytorch.export import decompose, export
from terrace.frontends.pytorch.layers import Layers
from terrace.frontends.pytorch.results import Results
from terrace.frontends.pytorch.sizes import Sizes, expression_of
from terrace.frontends.pytorch.torch_dialect import TorchFunction, is_python, location_of, op_of
from terrace.frontends.pytorch.updates import Updates, declare_states, take_updates
from terrace.frontends.request import Imported, Request
from terrace.loading.structure import Tree, flat_structure
from terrace_dialects import dtypes, locations, ops, states
from terrace_dialects.errors import NotSupported
from terrace_dialects.program import Port
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor, TensorType


@dataclass
class TorchTrace:
    program: ExportedProgram
    inputs: dict[str, torch.fx.Node]
    outputs: dict[str, torch.fx.Node]
    result_names: list[str | None]
    """Of every leaf of the source's result."""
    values: dict[torch.fx.Node, Any]
    eager: Callable[..., Any] | None = None
    """The source as it was before tracing."""


class _Inputs:
    """The program's tensor inputs, by the names that users know them by."""

    def __init__(self, program: ExportedProgram, names: list[str], request: Request) -> None:
        placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        specs = [
            s.arg for s in program.graph_signature.input_specs if s.kind == InputKind.USER_INPUT
        ]
        leaves = iter(specs)
        layout = program.call_spec.in_spec
        args, kwargs = pytree.tree_unflatten([object() for _ in specs], layout)
        self.caches = key_values.caches_in((args, kwargs))
        self.examples: dict[str, torch.Tensor] = {}
        self.nodes: dict[str, torch.fx.Node] = {}
        positions = itertools.count()

        def leaf(name: str, _: Any) -> Tree:
            spec = next(leaves)
            node = None if isinstance(spec, ConstantArgument) else placeholders[spec.name]
            value = spec.value if node is None else node.meta["val"]
            if not isinstance(value, torch.Tensor):
                return calling.constant_tree(name, value)
            self.examples[name], self.nodes[name] = value, node
            return {"ignored": None} if name in request.constants else {"tensor": next(positions)}

        described = calling.describe_arguments(names[: len(args)], args, kwargs, leaf)
        self.parameters = [entry for entry in described if "ignored" not in entry[1]]
        self.positional = sum("ignored" not in tree for _, tree in described[: len(args)])
        request.check_input_names(self.examples)
        self.refused: dict[str, str] = {}
        """Why an input cannot be taken. It is reported together with the ops."""
        self.types = {name: self._type_of(name, request) for name in self.examples}

    def _type_of(self, name: str, request: Request) -> TensorType:
        example = self.examples[name]
        spelled = map(expression_of, example.shape)
        declared = tuple(int(e) if e.is_Integer else dims.symbol(str(e)) for e in spelled)
        shape = request.shape_of(name, declared)
        try:
            return complex_values.stored_type(shape, example.dtype)
        except NotSupported as error:
            self.refused[name] = str(error)
            return TensorType(shape, dtypes.F32)

    def tensors(self, arguments: list[Tensor], request: Request) -> dict[str, Tensor]:
        """Every input: the function's arguments, and the constants that replace the others."""
        given = iter(arguments)
        return {
            name: ops.constant(
                request.constant_for(name, kind, self.examples[name].is_complex()), name=name
            )
            if name in request.constants
            else next(given)
            for name, kind in self.types.items()
        }

    def changed(self, updates: Updates, request: Request) -> Updates:
        """The new values by the inputs' own names."""
        found = {name: updates[x.name] for name, x in self.nodes.items() if x.name in updates}
        for name in found.keys() & request.constants.keys():
            raise InputError(f"the model changes {name!r} in place, so that cannot be a constant")
        return found

    def bind_sizes(self, tensors: dict[str, Tensor], sizes: Sizes) -> None:
        pairs = [
            pair
            for name, example in self.examples.items()
            for pair in zip(example.shape, tensors[name].shape, strict=False)
        ]
        for theirs, ours in pairs:
            sizes.bind(theirs, ours)
        for theirs, ours in pairs:
            sizes.solve(theirs, ours)
        for theirs, ours in pairs:
            guards.require_size(theirs, ours, sizes)

    def example_sizes(self) -> dict[dims.Expr, int]:
        pairs = (
            p
            for name, x in self.examples.items()
            for p in zip(self.types[name].shape, x.shape, strict=False)
        )
        hints = {dim: size.node.hint for dim, size in pairs if isinstance(size, torch.SymInt)}
        return {
            dim: int(hint) for dim, hint in hints.items() if isinstance(dim, dims.Expr) and hint
        }


def _positional_names(source: Any, program: ExportedProgram) -> list[str]:
    count = program.call_spec.in_spec.child(0).num_children
    if isinstance(source, torch.nn.Module):
        return calling.parameter_names(source, count)
    names = program.module_call_graph[0].signature.forward_arg_names
    return list(names or (f"arg{i}" for i in range(count)))


def _allow_keywords_by_position(source: Any, inputs: _Inputs) -> None:
    """An argument that was traced as a keyword may still be passed in its place."""
    if not isinstance(source, torch.nn.Module):
        return
    declared = inspect.signature(source.forward).parameters.values()
    order = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    trees = dict(inputs.parameters)
    leading = list(itertools.takewhile(trees.__contains__, order))
    if len(leading) > inputs.positional:
        inputs.parameters = [[name, trees[name]] for name in dict.fromkeys([*leading, *trees])]
        inputs.positional = len(leading)


def _ops_in(program: ExportedProgram) -> list[str]:
    modules = (m for m in program.graph_module.modules() if isinstance(m, torch.fx.GraphModule))
    return [op_of(node) for m in modules for node in m.graph.nodes if not is_python(node)]


_TRACING = threading.RLock()
"""Tracing patches PyTorch and other libraries for the whole process, so threads take turns."""


def import_pytorch(source: torch.nn.Module | ExportedProgram, request: Request) -> Imported:
    with (
        _TRACING,
        key_values.flattening(),
        recurrent.as_loops(),
        short_circuits.asking_length_last(),
    ):
        if isinstance(source, torch.nn.Module):
            request = key_values.with_growing_caches(source, request)
        else:
            key_values.check_has_no_cache(source)
        return _import(source, request)


def _import(source: torch.nn.Module | ExportedProgram, request: Request) -> Imported:
    traced = source if isinstance(source, ExportedProgram) else export(source, request)
    program = decompose(traced, request)
    updates, new_inputs = take_updates(program)
    inputs = _Inputs(program, _positional_names(source, traced), request)
    _allow_keywords_by_position(source, inputs)
    ports = [Port(name, t) for name, t in inputs.types.items() if name not in request.constants]
    outputs = Results(program)
    names, result = outputs.names, outputs.tree
    for name in request.outputs or ():
        if name not in names:
            known = ", ".join(repr(name) for name in names if name)
            raise InputError(f"outputs names {name!r}, but the model's outputs are {known}")
    wanted = request.outputs or [name for name in names if name is not None]
    caches = key_values.describe(inputs.caches, outputs.cache_tensors(), wanted)
    specs = dict(zip(names, program.graph_signature.output_specs, strict=True))
    function = TorchFunction(program)
    changed = inputs.changed(new_inputs, request)
    ends = [specs[name].arg.name for name in wanted]
    ends += [node.name for node in (*updates.values(), *changed.values())]
    needed = nodes_needed_for(program.graph, ends)
    nodes = {node.name: node for node in program.graph.nodes}
    returned = {name: nodes[specs[name].arg.name] for name in wanted}
    returned |= {f"{name}.updated": node for name, node in changed.items()}
    trace = TorchTrace(program, inputs.nodes, returned, names, {})

    def body(arguments: list[Tensor]) -> dict[str, Tensor]:
        tensors, sizes = (
            inputs.tensors(arguments, request),
            Sizes(is_oblivious=traced is not source),
        )
        inputs.bind_sizes(tensors, sizes)
        guards.require_assumptions(program, sizes)
        kept = declare_states(program, updates)
        converter = Converter(function, sizes, kept)
        for name, reason in inputs.refused.items():
            converter.refusals.add(f"an input: {reason}", locations.source_location(name))
        values = [Unknown if name in inputs.refused else x for name, x in tensors.items()]
        assigned = [*updates.values(), *changed.values()]
        layers = Layers(function, needed, kept, assigned) if request.repeats_layers else None
        results = dict(zip(names, converter.run(values, needed, layers), strict=True))
        converter.refusals.raise_if_any()
        trace.values.update((node, converter.value_of(node)) for node in needed)
        trace.values.update((inputs.nodes[name], tensor) for name, tensor in tensors.items())
        for name, node in updates.items():
            with location_of(node):
                states.assign(kept[name], trace.values[node])
        found = {name: ops.as_tensor(results[name], dtypes.I64) for name in wanted}
        trace.values.update((trace.outputs[name], tensor) for name, tensor in found.items())
        return {name: trace.values[node] for name, node in returned.items()}

    if request.outputs:
        result = flat_structure([], len(request.outputs))["result"]
    structure = {"positional": inputs.positional, "parameters": inputs.parameters, "result": result}
    structure |= {"caches": caches} if caches else {}
    structure |= complex_values.describe((inputs.nodes[x.name] for x in ports), returned.values())
    if changed:
        order = [port.name for port in ports]
        structure["updates"] = [[order.index(x), i] for i, x in enumerate(changed, len(wanted))]
    module = build_module(request, ports, body, _ops_in(program), structure, inputs.example_sizes())
    return Imported(module, None if request.outputs else outputs.rebuilder(list(caches)), trace)
