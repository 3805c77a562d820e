"""A PyTorch model, judged by running its traced ops eagerly, and the module itself."""

import operator
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.utils import _pytree as pytree

from terrace.debugging import recurrent
from terrace.debugging.graph import Selection, SourceGraph, SourceTensor, Values, reached_from
from terrace.frontends.pytorch import devices
from terrace.frontends.pytorch.export import export
from terrace.frontends.pytorch.importer import TorchTrace
from terrace.frontends.pytorch.records import with_records
from terrace.frontends.pytorch.torch_dialect import location_of, op_of
from terrace.frontends.pytorch.torchscript.module import Script
from terrace.frontends.pytorch.tracing import PLACE, quietly
from terrace.frontends.request import Request
from terrace.loading import arrays, complex_ports
from terrace_dialects import locations, ops
from terrace_dialects.tensor import Tensor

_SELECTIONS = ("topk", "sort", "kthvalue", "median.dim", "nanmedian.dim", "mode")
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"

torch.library.register_kernel("terrace::sweep", ("cpu", "cuda"), recurrent.sweep)


def _sources(node: Node) -> list[Node]:
    return node.all_input_nodes


def _op_behind(node: Node) -> Node:
    return node.args[0] if node.target is operator.getitem else node


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta["val"], torch.Tensor)


def _as_torch(value: Any, node: Node) -> Any:
    """On the device where the node was traced."""
    if not isinstance(value, np.ndarray):
        return value
    tensor, traced = arrays.to_torch(np.array(value)), node.meta["val"]
    return (complex_ports.from_pairs(tensor) if traced.is_complex() else tensor).to(traced.device)


def _as_array(value: Any) -> np.ndarray:
    value = complex_ports.as_pairs(value)
    return arrays.from_torch(value) if isinstance(value, torch.Tensor) else np.asarray(value)


@contextmanager
def _without_tf32() -> Iterator[None]:
    """cuDNN rounds factors by default, which would make the reference the one that is wrong."""
    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    with ExitStack() as undo:
        for backend in backends:
            undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "ieee"
        yield


def _leaving_buffers_alone(source: Any, args: Any, kwargs: Any) -> Any:
    if not isinstance(source, torch.nn.Module) or isinstance(source, Script):
        return source(*args, **kwargs)
    buffers = {name: buffer.clone() for name, buffer in source.named_buffers()}
    return torch.func.functional_call(source, buffers, tuple(args), kwargs)


def _calls_around(node: Node) -> Iterator[str]:
    """The paths of the modules that it is in, innermost first. A second call ends in `@1`."""
    if place := node.meta.get("custom", {}).get(PLACE):  # TorchScript's calls are not counted.
        path = place[0]
        while path:
            yield path
            path = path.rpartition(".")[0]
    for key, (path, _) in reversed((node.meta.get("nn_module_stack") or {}).items()):
        if path and path != _NO_MODULE:
            yield path + "".join(re.findall(r"@\d+$", key))


def _module_results(nodes: Sequence[Node]) -> dict[Node, list[str]]:
    """What leaves a call of a module is named after it. Several are `path:0`, `path:1`, ..."""
    leaving = defaultdict(list)
    for node in nodes:
        for call in _calls_around(node):
            if any(user.op == "output" or call not in _calls_around(user) for user in node.users):
                leaving[call].append(node)
    names = defaultdict(list)
    for call, results in sorted(leaving.items(), key=lambda item: -item[0].count(".")):
        for position, node in enumerate(results):
            names[node].append(call if len(results) == 1 else f"{call}:{position}")
    return names


class PyTorchGraph(SourceGraph):
    framework = "eager PyTorch"

    def __init__(self, trace: TorchTrace, request: Request) -> None:
        self._trace, self._request = trace, request
        self._order = {node: number for number, node in enumerate(trace.program.graph.nodes)}
        self._held = self._held_values()
        self._tensors: dict[Node, SourceTensor] = {}
        ports = defaultdict(list)
        for name, node in trace.inputs.items():
            if name not in request.constants:
                ports[node].append(name if trace.outputs.get(name, node) is node else f"{name}:in")
        for name, node in trace.outputs.items():
            ports[node] += [name] * (name not in ports[node])
        behind = set(reached_from(trace.outputs.values(), _sources, lambda _: False))
        nodes = [
            node
            for node in self._order
            if node in ports or (node in behind and isinstance(trace.values.get(node), Tensor))
            if node in ports or node not in self._held
        ]
        paths = _module_results(nodes)
        taken = {name for names in ports.values() for name in names}
        for node in nodes:
            paths[node] = [path for path in paths[node] if path not in taken]
        taken.update(path for names in paths.values() for path in names)
        for node in nodes:
            own = node.name + "_" * (node.name in taken)
            is_input = node.op == "placeholder" and node not in self._held
            self._add(node, [*paths[node], *ports[node]] + [own] * (not is_input), is_input)
        self.tensors = list(self._tensors.values())
        self._nodes = {tensor: node for node, tensor in self._tensors.items()}

    def _held_values(self) -> dict[Node, Any]:
        """Those of the placeholders and attributes that no call gives."""
        program, held = self._trace.program, {}
        stored = {**program.state_dict, **program.constants}
        placeholders = program.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
            if spec.kind != InputKind.USER_INPUT:
                held[node] = stored[spec.target]
            elif isinstance(spec.arg, ConstantArgument):
                held[node] = spec.arg.value
        for name in self._request.constants:
            node = self._trace.inputs[name]
            held[node] = _as_torch(ops.known_value(self._trace.values[node]), node)
        for node in program.graph.find_nodes(op="get_attr"):
            held[node] = operator.attrgetter(node.target)(program.graph_module)
        return held

    def _add(self, node: Node, names: list[str], is_input: bool) -> None:
        op, value = _op_behind(node), self._trace.values[node]
        location = location_of(op)
        behind = reached_from(_sources(node), _sources, self._tensors.__contains__)
        self._tensors[node] = SourceTensor(
            names,
            "input" if is_input else op_of(op),
            locations.source_names(location)[0],
            locations.describe(location),
            value,
            [*filter(None, map(self._tensors.get, behind))],
            ops.is_constant(value),
        )

    def _between(self, wanted: Sequence[SourceTensor], given: Values) -> list[Node]:
        stops = set(map(self._nodes.__getitem__, given))
        nodes = reached_from(map(self._nodes.__getitem__, wanted), _sources, stops.__contains__)
        return sorted(nodes, key=self._order.__getitem__)

    def _given(self, node: Node, given: Values) -> Any:
        array = given[self._tensors[node]]
        return _as_torch(array, node) if _is_tensor(node) else array.item()

    def compute(self, wanted: Sequence[SourceTensor], given: Values) -> Values:
        known: dict[Node, Any] = {}
        with torch.no_grad(), quietly(), _without_tf32():
            for node in self._between(wanted, given):
                if self._tensors.get(node) in given:
                    known[node] = self._given(node, given)
                elif node in self._held:
                    known[node] = self._held[node]
                else:
                    args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
                    known[node] = _call(node, args, kwargs)
        return {tensor: _as_array(known[self._nodes[tensor]]) for tensor in wanted}

    def _arguments(self) -> tuple[dict[Node, Any], pytree.TreeSpec] | None:
        """The example for each placeholder, and their nesting. A key-value cache has neither."""
        request, program = self._request, self._trace.program
        leaves, layout = pytree.tree_flatten((request.example_inputs or (), request.example_kwargs))
        placeholders = program.graph.find_nodes(op="placeholder")
        specs = zip(placeholders, program.graph_signature.input_specs, strict=True)
        nodes = [node for node, spec in specs if spec.kind == InputKind.USER_INPUT]
        if self._trace.eager is None or len(nodes) != len(leaves):
            return None
        return dict(zip(nodes, leaves, strict=True)), layout

    def examples(self) -> dict[str, Any]:
        found = self._arguments()
        return {name: found[0][node] for name, node in self._trace.inputs.items()} if found else {}

    def untraced_outputs(self, given: Values) -> dict[str, np.ndarray]:
        eager, names = self._trace.eager, self._trace.result_names
        if eager is None or (found := self._arguments()) is None:
            return {}
        examples, layout = found
        values = [self._held[n] if n in self._held else self._given(n, given) for n in examples]
        if isinstance(eager, Script) and (gpu := devices.gpu_of(eager, list(examples.values()))):
            values = pytree.tree_map_only(torch.Tensor, lambda x: x.to(gpu), values)
        args, kwargs = pytree.tree_unflatten(values, layout)
        with torch.no_grad(), quietly(), _without_tf32():
            leaves = pytree.tree_leaves(with_records(_leaving_buffers_alone(eager, args, kwargs)))
        if len(leaves) != len(names):  # It has a key-value cache, which only tracing takes apart.
            return {}
        return {name: _as_array(leaf) for name, leaf in zip(names, leaves, strict=True) if name}

    def selection_of(self, tensor: SourceTensor) -> Selection | None:
        if tensor.op == "terrace.batched_nms":  # torchvision's last sort is not stable.
            return Selection(0, is_indices=True, is_ordered=True, operand=1)
        if tensor.op.removeprefix("aten.") not in _SELECTIONS:
            return None
        op, position = self._nodes[tensor].args
        names = (argument.name for argument in op.target._schema.arguments)
        arguments = dict(zip(names, op.args, strict=False)) | dict(op.kwargs)
        return Selection(arguments.get("dim", -1), position == 1, arguments.get("sorted", True))

    def write_part(
        self, result: SourceTensor, given: Values, folder: Path
    ) -> tuple[Path, Any, str]:
        graph, root, feed = Graph(), torch.nn.Module(), {}
        examples = []
        copies: dict[Node, Node] = {}
        for node in sorted(
            self._between([result], given), key=lambda n: self._tensors.get(n) not in given
        ):
            tensor = self._tensors.get(node)
            if tensor in given and not tensor.is_constant:
                copies[node] = graph.placeholder(node.name)
                feed[copies[node].name] = given[tensor]
                examples.append(self._given(node, given) if _is_tensor(node) else given[tensor])
            elif tensor in given or node in self._held:
                value = self._given(node, given) if tensor in given else self._held[node]
                if isinstance(value, torch.Tensor):
                    root.register_buffer(f"held_{node.name}", value.detach())
                else:
                    setattr(root, f"held_{node.name}", value)
                copies[node] = graph.get_attr(f"held_{node.name}")
            else:
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].meta = {}
        graph.output(copies[self._nodes[result]])
        module = GraphModule(root, graph).eval()
        program = export(module, Request(module, tuple(examples)))
        with quietly():
            torch.export.save(program, folder / "model.pt2")
        return folder / "model.pt2", feed, "output"


def _call(node: Node, args: Any, kwargs: Any) -> Any:
    """A tensor that is given is contiguous, where the trace may have known other strides."""
    is_view = node.target is torch.ops.aten.view.default
    return args[0].reshape(args[1]) if is_view else node.target(*args, **kwargs)
