"""From an `ExportedProgram` to torch-mlir's torch dialect, with names and weights kept."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch_mlir import ir
from torch_mlir.extras import fx_importer

from terrace.frontends.pytorch import control_flow
from terrace.frontends.pytorch.questions import TORCH_FOLDER
from terrace.frontends.pytorch.registry import RULES
from terrace.frontends.pytorch.tracing import PLACE
from terrace.frontends.pytorch.types import dtype_of
from terrace_dialects import bindings, locations
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import NotSupported

EXTERNAL = "terrace.external"
"""The name of a `torch.operator` that stands for a weight, a number or an op that has no rule."""

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')

# Flash attention gives its random state in this type, which torch-mlir's table lacks.
fx_importer.TORCH_DTYPE_TO_MLIR_TYPE_ASM.setdefault(torch.uint64, "ui64")
# Activations may be quantized to this one. The number is PyTorch's own for it.
fx_importer.TORCH_DTYPE_TO_MLIR_TYPE_ASM.setdefault(torch.uint16, "ui16")
fx_importer.TORCH_DTYPE_TO_INT.setdefault(torch.uint16, 27)
# Its numbers for these are each one too high, which leaves none for the last.
fx_importer.TORCH_DTYPE_TO_INT |= {torch.complex32: 8, torch.complex64: 9, torch.complex128: 10}


def dtype_numbered(number: int) -> DType:
    """The torch dialect spells an argument that is a type as a number."""
    return dtype_of(next(t for t, own in fx_importer.TORCH_DTYPE_TO_INT.items() if own == number))


def _frames_of(node: torch.fx.Node) -> list[tuple[str, str]]:
    """A higher-order op is called from generated code, so a line of its body stands for it."""
    inner = [n for g in map(subgraph_of, node.all_input_nodes) if g is not None for n in g.nodes]
    for candidate in (node, *inner):
        frames = _FRAME.findall(candidate.meta.get("stack_trace") or "")
        if in_files := [frame for frame in frames if not frame[0].startswith("<")]:
            return in_files
    return []


def location_of(node: torch.fx.Node) -> ir.Location:
    """The module path and the node's name, and the innermost line outside PyTorch itself."""
    if place := node.meta.get("custom", {}).get(PLACE):
        path, file, line = place
        return locations.source_location(f"{path}/{node.name}".lstrip("/"), file, line)
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    name = f"{paths[-1]}/{node.name}" if paths and paths[-1] else node.name
    frames = _frames_of(node)
    own = [frame for frame in frames if not frame[0].startswith(TORCH_FOLDER)] or frames
    return locations.source_location(name, *((own[-1][0], int(own[-1][1])) if own else ()))


def op_of(node: torch.fx.Node) -> str:
    return str(node.target).removesuffix(".default")


def is_python(node: torch.fx.Node) -> bool:
    """Whether it picks one of several results, or computes with sizes."""
    return not isinstance(node.target, torch._ops.OperatorBase)


def has_rule(node: torch.fx.Node) -> bool:
    return str(node.target) in RULES


def is_control_flow(node: torch.fx.Node) -> bool:
    is_higher_order = isinstance(node.target, torch._ops.HigherOrderOperator)
    return is_higher_order and str(node.target) in control_flow.RULES and not node.kwargs


def value_inputs(node: torch.fx.Node) -> list[torch.fx.Node]:
    """The inputs that are not subgraphs."""
    return [source for source in node.all_input_nodes if subgraph_of(source) is None]


def subgraph_of(node: torch.fx.Node) -> torch.fx.Graph | None:
    owner = node.graph.owning_module
    held = getattr(owner, node.target, None) if node.op == "get_attr" else None
    return held.graph if isinstance(held, torch.fx.GraphModule) else None


def is_size(node: torch.fx.Node) -> bool:
    return isinstance(
        node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float
    )


@dataclass(frozen=True)
class Weight:
    name: str
    tensor: torch.Tensor


class TorchFunction:
    """The program as a function of the torch dialect, and what its ops came from.

    An op's `origin` attribute is a position in `origins`, which holds an FX node, a `Weight` or a
    complex number.
    """

    def __init__(self, program: ExportedProgram) -> None:
        self.origins: list[torch.fx.Node | Weight | complex] = []
        self.values: dict[torch.fx.Node, ir.Value] = {}
        """Of the nodes that compute one tensor."""
        self._subgraphs: dict[torch.fx.Graph, ir.OpView] = {}
        owner = self

        class Hooks(fx_importer.FxImporterHooks):
            def resolve_input(self, importer: Any, value: Any, info: Any) -> ir.Value:
                weight = Weight(info.input_spec.target, value)
                (owner.values[info.node],) = owner._external(weight, [], [info.ir_type])
                return owner.values[info.node]

            def resolve_literal(self, importer: Any, literal: Any, info: Any) -> ir.Value | None:
                if not isinstance(literal, torch.Tensor):
                    return None
                kind = importer._cc.tensor_to_vtensor_type(literal)
                return owner._external(Weight("constant", literal), [], [kind])[0]

        class Nodes(fx_importer.GraphNodeImporter):
            def import_nodes(
                self, nodes: Any, skip_placeholders_outputs: bool = False, **options: Any
            ) -> None:
                arguments = iter(self._b.arguments)
                for node in nodes:
                    with location_of(node), ir.InsertionPoint(self._b):
                        if node.op == "call_function":
                            owner._import_node(self, node)
                            if isinstance(node.meta.get("val"), torch.Tensor):
                                owner.values[node] = self.resolve_node_value(node)
                        elif node.op == "placeholder" and not skip_placeholders_outputs:
                            self.bind_node_value(node, next(arguments))
                        elif node.op == "output" and not skip_placeholders_outputs:
                            super().import_nodes([node])

            def _import_argument(self, loc: ir.Location, argument: Any, kind: Any = None) -> Any:
                if isinstance(argument, complex):  # torch-mlir cannot spell one.
                    return owner._external(argument, [], [ir.Type.parse("!torch.number")])[0]
                return super()._import_argument(loc, argument, kind)

            def import_constant(self, loc: ir.Location, node: torch.fx.Node, constant: Any) -> None:
                # The base class would turn a bool tensor into bytes and back.
                with loc, ir.InsertionPoint(self._b):
                    value = Hooks().resolve_literal(self, constant, None) or self._import_literal(
                        constant
                    )
                self.bind_node_value(node, value)

        class Importer(fx_importer.FxImporter):
            def _import_all_child_modules(self, *arguments: Any) -> None:
                """`subgraph` imports those that are needed."""

        self._importer = Importer(
            context=ir.Context.current, hooks=Hooks(), graph_node_importer_cls=Nodes
        )
        try:
            self.function = self._importer.import_program(program)
        except (NotImplementedError, ValueError) as error:
            raise NotSupported(f"torch-mlir cannot import the traced model: {error}") from error

    def subgraph(self, graph: torch.fx.Graph) -> ir.OpView:
        """A branch, or a part of a loop, as a function of its own."""
        if graph not in self._subgraphs:
            name = f"subgraph{len(self._subgraphs)}"
            self._subgraphs[graph] = self._importer.import_stateless_graph(graph, func_name=name)
        return self._subgraphs[graph]

    def origin_of(self, op: ir.OpView) -> Any:
        """None for an op that only spells an argument."""
        position = bindings.get_attribute(op, "origin")
        return None if position is None else self.origins[position]

    def _tag(self, op: ir.OpView, origin: torch.fx.Node | Weight | complex) -> None:
        bindings.set_attribute(op, "origin", len(self.origins))
        self.origins.append(origin)

    def _external(
        self, origin: Any, operands: list[ir.Value], results: list[ir.Type]
    ) -> list[ir.Value]:
        attributes = {"name": ir.StringAttr.get(EXTERNAL)}
        op = ir.Operation.create("torch.operator", results, operands, attributes).opview
        self._tag(op, origin)
        return list(op.results)

    def _import_node(self, importer: Any, node: torch.fx.Node) -> None:
        """torch-mlir stops at the first node that it does not know, and misreads some arithmetic on
        sizes. So those nodes become external, and sizes are later read from their expressions."""
        location, value = ir.Location.current, node.meta.get("val")
        if has_rule(node):
            importer._import_torch_op_overload(location, node, node.target)
            # Indexing a block walks all of it, so do that only for an op with no result.
            has_result = bool(node.target._schema.returns)
            self._tag(
                importer.resolve_node_value(node).owner
                if has_result
                else importer._b.operations[-1],
                node,
            )
        elif getattr(node.target, "__name__", "") == "getitem":
            importer._import_getitem(location, node)
        else:
            items = value if isinstance(value, list | tuple) else [value]
            types = [importer._cc.value_info_to_type(item) for item in items]
            sources = value_inputs(node) if is_control_flow(node) else []
            operands = [importer._import_argument(location, source) for source in sources]
            for position, result in enumerate(self._external(node, operands, types)):
                importer.bind_node_value(node, result, position)
            if isinstance(value, list | tuple):
                importer._multi_result_nodes.add(node)
