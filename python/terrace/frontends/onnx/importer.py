"""Walking an ONNX graph, and applying each node's rule."""

import graphlib
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from terrace.errors import InputError, InvalidModelError, UnsupportedError
from terrace.frontends.assembly import Refusals, Unknown, build_module
from terrace.frontends.onnx import protos, rules  # noqa: F401  # Importing registers the rules.
from terrace.frontends.onnx.registry import OLDEST_OPSET, Node, find_rule
from terrace.frontends.request import Imported, Request
from terrace_dialects import dims, locations, ops
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.program import Port
from terrace_dialects.tensor import Tensor, TensorType

_DEFAULT_DOMAINS = ("", "ai.onnx")

Scope = ChainMap[str, Any]
"""Each name's `Tensor`, `Unknown`, or initializer that has not been needed yet."""


class _SubgraphRefused(Exception):
    """A subgraph's results are unknown, for a reason that has already been noted."""


def _needed_nodes(graph: onnx.GraphProto, outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on, in the file's order if that is a valid one."""
    nodes = list(graph.node)
    producers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    needs: dict[int, set[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (i := pending.pop()) not in needs:
            needs[i] = {
                producers[name] for name in protos.names_read_by(nodes[i]) if name in producers
            }
            pending += needs[i]
    if all(earlier < i for i in needs for earlier in needs[i]):
        return [nodes[i] for i in sorted(needs)]
    try:
        return [nodes[i] for i in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        names = " -> ".join(repr(_name_of(nodes[i])) for i in error.args[1])
        raise InvalidModelError(f"the graph has a cycle: {names}") from None


def _name_of(node: onnx.NodeProto) -> str:
    return node.name or next((name for name in node.output if name), node.op_type)


class _GraphImporter:
    def __init__(self, opset: int) -> None:
        self._opset = opset
        self.refusals = Refusals()

    def run(self, graph: onnx.GraphProto, scope: Scope, outputs: Sequence[str]) -> list[Any]:
        for tensor in graph.initializer:
            scope.maps[0].setdefault(tensor.name, tensor)
        for sparse in graph.sparse_initializer:
            scope.maps[0].setdefault(sparse.values.name, sparse)
        for node in _needed_nodes(graph, outputs):
            op = (
                node.op_type if node.domain in _DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
            )
            results: Sequence[Any] = [Unknown] * len(node.output)
            with self.refusals.importing(op, locations.source_location(_name_of(node))):
                results = self._import_node(node, scope) or results
            scope.update(zip(node.output, results, strict=False))
        return [self._look_up(name, scope) for name in outputs]

    def _look_up(self, name: str, scope: Scope) -> Any:
        if name not in scope:
            raise IllFormed(f"nothing in the graph gives the tensor {name!r}")
        value = scope[name]
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            value = ops.constant(protos.array_of(value), name=name)
            if name in scope.maps[0]:  # A value that is built in a subgraph must stay there.
                scope[name] = value
        return value

    def _import_node(self, node: onnx.NodeProto, scope: Scope) -> list[Tensor] | None:
        """None if the node depends on one that was refused."""
        rule = find_rule(node.op_type, self._opset) if node.domain in _DEFAULT_DOMAINS else None
        inputs = [self._look_up(name, scope) if name else None for name in node.input]
        if rule is None or Unknown in inputs:
            for graph in protos.subgraphs(node):
                self._check_only(graph, scope)
        if rule is None:
            raise NotSupported("this op is not implemented")
        rule.check_attributes([attribute.name for attribute in node.attribute])
        if Unknown in inputs:
            return None

        def import_graph(graph: onnx.GraphProto, arguments: Sequence[Tensor]) -> list[Tensor]:
            results = self._run_subgraph(graph, scope, arguments)
            if Unknown in results:
                raise _SubgraphRefused
            return results

        attributes = {
            attribute.name: protos.attribute_value(attribute) for attribute in node.attribute
        }
        count = max((i + 1 for i, name in enumerate(node.output) if name), default=0)
        try:
            results = rule.apply(Node(self._opset, count, import_graph), inputs, attributes)
        except _SubgraphRefused:
            for graph in protos.subgraphs(node):
                self._check_only(graph, scope)
            return None
        if len(results) < count:
            raise NotSupported(f"its output {node.output[count - 1]!r} is not supported")
        return results

    def _run_subgraph(
        self, graph: onnx.GraphProto, scope: Scope, arguments: Sequence[Any]
    ) -> list[Any]:
        if len(arguments) != len(graph.input):
            raise IllFormed(f"its subgraph takes {len(graph.input)} inputs, not {len(arguments)}")
        inner = scope.new_child({v.name: x for v, x in zip(graph.input, arguments, strict=True)})
        return self.run(graph, inner, [value.name for value in graph.output])

    def _check_only(self, graph: onnx.GraphProto, scope: Scope) -> None:
        """Look for unsupported ops in a subgraph that cannot be built."""
        self._run_subgraph(graph, scope, [Unknown] * len(graph.input))


def _opset_of(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in _DEFAULT_DOMAINS]
    newest = onnx.defs.onnx_opset_version()
    opset = versions[0] if versions else newest
    if not OLDEST_OPSET <= opset <= newest:
        raise UnsupportedError(
            f"the model has opset {opset}; Terrace reads {OLDEST_OPSET} to {newest}"
        )
    return opset


def _declared_type(value: onnx.ValueInfoProto, request: Request) -> TensorType:
    """A dimension with neither a size nor a name is a symbol named after its input."""
    name, tensor = value.name, value.type.tensor_type
    if not value.type.HasField("tensor_type"):
        raise UnsupportedError(f"input {name!r} is not a tensor")
    try:
        dtype = protos.dtype_of(tensor.elem_type)
    except NotSupported as error:
        raise UnsupportedError(f"input {name!r}: {error}") from None
    if not tensor.HasField("shape"):
        if name in request.constants:
            return TensorType(np.shape(request.constants[name]), dtype)
        if name not in request.shapes:
            raise InputError(
                f"the model does not say the rank of input {name!r}; give it in `shapes`"
            )
        return TensorType(request.shapes[name], dtype)
    shape = [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dims.symbol(dim.dim_param if dim.dim_param not in ("", "?") else f"{name}_dim{axis}")
        for axis, dim in enumerate(tensor.shape.dim)
    ]
    return TensorType(tuple(shape), dtype)


def _input_ports(declared: dict[str, TensorType], request: Request) -> list[Port]:
    """What `shapes` makes of a symbol holds for the inputs that it does not mention, too."""
    shapes = {name: request.shape_of(name, t.shape, may_free=True) for name, t in declared.items()}
    renamed = {
        old: new
        for name in request.shapes
        for old, new in zip(declared[name].shape, shapes[name], strict=True)
        if isinstance(old, dims.Expr)
    }
    for name in declared.keys() - request.shapes.keys():
        shapes[name] = tuple(dims.substitute(dim, renamed) for dim in shapes[name])
    free = (name for name in declared if name not in request.constants)
    return [Port(name, declared[name].with_shape(shapes[name])) for name in free]


def import_onnx(model: onnx.ModelProto, request: Request) -> Imported:
    graph, importer = model.graph, _GraphImporter(_opset_of(model))
    initialized = {tensor.name for tensor in graph.initializer} - request.constants.keys()
    declared = {
        v.name: _declared_type(v, request) for v in graph.input if v.name not in initialized
    }
    request.check_input_names(declared)
    ports = _input_ports(declared, request)
    outputs = request.outputs or [value.name for value in graph.output]
    if not outputs:
        raise InvalidModelError("the model has no outputs")
    known = {*declared, *initialized, *(name for node in graph.node for name in node.output)}
    for name in request.outputs or ():
        if name not in known:
            raise InputError(f"outputs names {name!r}, but the model has no such tensor")

    def body(arguments: list[Tensor]) -> dict[str, Tensor]:
        values = {port.name: tensor for port, tensor in zip(ports, arguments, strict=True)}
        for name in request.constants:
            values[name] = ops.constant(request.constant_for(name, declared[name]), name=name)
        results = importer.run(graph, ChainMap(values), outputs)
        importer.refusals.raise_if_any()
        return dict(zip(outputs, results, strict=True))

    return Imported(build_module(request, ports, body))
