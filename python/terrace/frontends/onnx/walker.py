"""Walking a graph: each node is built by its rule, or by the function that defines its op."""

import copy
from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx.defs import OpSchema

from terrace.errors import CompileError, TerraceError
from terrace.frontends.assembly import Refusals, SubgraphRefused, Unknown
from terrace.frontends.onnx import protos, rules, schemas  # noqa: F401  # This registers the rules.
from terrace.frontends.onnx.branches import Branches, PathFails, RanksDiffer
from terrace.frontends.onnx.budget import CALL_DEPTH, Budget
from terrace.frontends.onnx.containers import TensorList, Value, as_tensor
from terrace.frontends.onnx.custom_ops import Decompositions
from terrace.frontends.onnx.external_data import ExternalData
from terrace.frontends.onnx.layers import Layers
from terrace.frontends.onnx.node_order import needed_nodes
from terrace.frontends.onnx.origins import NotConstant
from terrace.frontends.onnx.registry import (
    DOMAINS,
    NEWEST_OPSET,
    OLDEST_OPSET,
    Node,
    Rule,
    find_rule,
    qualified,
)
from terrace.frontends.stacks import Stack
from terrace.loading.text import printable
from terrace_dialects import locations, ops
from terrace_dialects.definition import expect
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.tensor import Tensor

_SLIPS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
_OUT_OF_SCOPE = {
    "ImageDecoder": "a model cannot decode images; decode them first, and pass the pixels",
    **dict.fromkeys(
        "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer".split(),
        "ops on text are not supported",
    ),
}


@dataclass(frozen=True)
class Frame:
    """Where a node stands: in the model's graph, a subgraph, or one call of a function."""

    scope: ChainMap[str, Any]
    """Each name's value, `Unknown`, None if it was omitted, or an initializer not yet needed."""
    opset: int | None
    attributes: Mapping[str, "_Attribute"] = field(default_factory=dict)
    calls: tuple[protos.FunctionKey, ...] = ()
    caller: str = ""
    """The path of the calling node."""
    defined_op: str = ""
    """The standard op that is being expanded. The nodes of its body mean nothing to a user."""
    is_main: bool = False

    def place_of(self, node: onnx.NodeProto) -> str:
        if self.defined_op:
            return self.caller
        return f"{self.caller}/{protos.name_of(node)}" if self.caller else protos.name_of(node)


@dataclass(frozen=True)
class _Attribute:
    proto: onnx.AttributeProto
    frame: Frame
    """Where it was written, which gives the names in a subgraph their meaning."""


def newest_opset() -> int:
    return min(NEWEST_OPSET, onnx.defs.onnx_opset_version())


def check_opset(opset: int | None) -> None:
    if opset is not None and opset > newest_opset():
        reason = f"Terrace reads {OLDEST_OPSET} to {NEWEST_OPSET}"
        if opset <= NEWEST_OPSET:
            reason = f"the installed onnx knows only up to {newest_opset()}, so upgrade it"
        raise NotSupported(f"the model has opset {opset}; {reason}")


def _attributes_of(node: onnx.NodeProto, frame: Frame) -> dict[str, _Attribute]:
    """A reference to an attribute that the caller did not give leaves it out here too."""
    found = {}
    for proto in node.attribute:
        if not proto.ref_attr_name:
            found[protos.text(proto.name)] = _Attribute(proto, frame)
        elif (reference := protos.text(proto.ref_attr_name)) in frame.attributes:
            found[protos.text(proto.name)] = frame.attributes[reference]
        else:
            expect(bool(frame.caller), f"it refers to the attribute {reference!r} of no function")
    return found


class Walker:
    def __init__(
        self,
        model: onnx.ModelProto,
        arguments: list[str],
        external: ExternalData | None,
        decompositions: Decompositions,
    ) -> None:
        self._functions = {(protos.domain_of(f), f.name, f.overload): f for f in model.functions}
        self._opsets = {protos.domain_of(entry): entry.version for entry in model.opset_import}
        self._arguments, self._external = arguments, external
        self._decompositions = decompositions
        self._budget = Budget(model.graph, self._functions)
        self._branches = Branches()
        self._checked: dict[tuple[str, int], onnx.GraphProto] = {}
        self.refusals = Refusals()
        self.wanted_inputs: dict[str, None] = {}
        """The inputs whose values would lift a refusal."""
        self.is_hopeless = False
        """Whether something was refused that no input's value would help."""

    def run_graph(
        self, graph: onnx.GraphProto, frame: Frame, outputs: Sequence[str], repeats: bool = False
    ) -> list[Any]:
        """With `repeats`, a layer that comes many times in a row is imported once."""
        for name, tensor in protos.initializers(graph).items():
            frame.scope.maps[0].setdefault(name, tensor)
        return self._run(graph.node, frame, outputs, repeats)

    def refuse(self, what: str, place: str, error: NotSupported) -> None:
        reason, inputs = str(error), []
        if isinstance(error, NotConstant):
            reason, inputs = error.advice(self._arguments), error.inputs(self._arguments)
        self.wanted_inputs.update(dict.fromkeys(inputs))
        self.is_hopeless |= not inputs
        self.refusals.add(f"{what}: {reason}", locations.source_location(place))

    def _run(
        self,
        nodes: Sequence[onnx.NodeProto],
        frame: Frame,
        outputs: Sequence[str],
        repeats: bool = False,
    ) -> list[Any]:
        needed = needed_nodes(list(nodes), frame.scope.maps[0], outputs)
        self._budget.spend(len(needed))
        layers = Layers(needed, frame.scope, outputs, self._external) if repeats else None
        resumed = 0
        for position, node in enumerate(needed):
            stack = layers and layers.stacks.get(position)
            if layers and stack and self._repeat(layers, stack, frame):
                resumed = layers.end_of(stack)
            if position < resumed:
                continue
            op, place = protos.op_of(node), frame.place_of(node)
            if frame.defined_op:
                op = f"{frame.defined_op} (through {op})"
            results: Sequence[Any] = [Unknown] * len(node.output)
            with self.refusals.importing(op, locations.source_location(place)):
                try:
                    results = self._import_node(node, frame) or results
                except NotSupported as error:
                    self.refuse(op, place, error)
                except RanksDiffer as differ:
                    if self._fork(differ, needed[position:], frame, outputs):
                        break
                    self.refuse(op, place, differ.refusal)
            frame.scope.update(zip(node.output, results, strict=False))
        values = [self._look_up(name, frame) for name in outputs]
        expect(all(value is not None for value in values), "an omitted input is used as an output")
        return values

    def _repeat(self, layers: Layers, stack: Stack, frame: Frame) -> bool:
        """False if its layers must be imported one by one, which also reports their faults."""
        source, step, result = frame.scope[stack.passed[0]], stack.passed[1], stack.passed[-1]
        if self.refusals or not isinstance(source, Tensor):
            return False
        trial, nodes = copy.copy(self), list(map(layers.nodes_of, stack.layers))
        trial.refusals, trial.wanted_inputs = Refusals(), {}

        def layer(argument: Tensor) -> Any:
            given = {name: layers.constant(own) for name, own in stack.constants.items()}
            scope = frame.scope.new_child(given | {stack.passed[0]: argument})
            (value,) = trial._run(nodes[0], replace(frame, scope=scope, is_main=False), [step])
            trial.refusals.raise_if_any()
            return as_tensor(value, "a layer's result")

        names = [list(map(frame.place_of, own)) for own in nodes]
        try:
            frame.scope[result] = ops.repeat_layer(source, names, layer)
        except (IllFormed, NotSupported, RanksDiffer, TerraceError):
            return False
        frame.scope.update(
            {x: own for x, own in layers.stated_in(stack).items() if x not in frame.scope}
        )
        return True

    def _fork(
        self, differ: RanksDiffer, rest: list[onnx.NodeProto], frame: Frame, outputs: Sequence[str]
    ) -> bool:
        """Build the `rest` of the nodes once for each path, if that gives each output one rank."""
        produced = {name for node in rest for name in node.output}
        names = [name for name in dict.fromkeys(outputs) if name in produced]

        def build() -> list[Any]:
            values = self._run(rest, replace(frame, scope=frame.scope.new_child()), names)
            if any(value is Unknown for value in values):
                raise SubgraphRefused
            return values

        if not self._branches.may_fork:
            return False
        try:
            results = self._branches.fork(differ.condition, build, frame.is_main)
        except SubgraphRefused:
            results = [Unknown] * len(names)
        except RanksDiffer as still:
            if still.holds_everywhere and not frame.is_main:
                raise  # The graph around this one forks instead.
            return False
        frame.scope.update(zip(names, results, strict=True))
        return True

    def _look_up(self, name: str, frame: Frame) -> Any:
        expect(name in frame.scope, f"nothing in the graph gives the tensor {name!r}")
        value = frame.scope[name]
        if isinstance(value, protos.Initializer):
            try:
                value = ops.constant(protos.array_of(value, self._external), name=protos.text(name))
            except NotSupported as error:
                self.refuse("an initializer", protos.text(name), error)
                value = Unknown
            if name in frame.scope.maps[0]:  # A value that is built in a subgraph must stay there.
                frame.scope[name] = value
        return value

    def _build_captures(self, node: onnx.NodeProto, frame: Frame) -> None:
        """Build once, out here, what subgraphs would build on each trip and for each use."""
        for name in protos.captured_names(node):
            if name in frame.scope.maps[0]:
                value = self._look_up(name, frame)
                if isinstance(value, TensorList):
                    with suppress(NotSupported):
                        frame.scope[name] = replace(value, packed_form=value.packed())

    def _import_node(self, node: onnx.NodeProto, frame: Frame) -> list[Any] | None:
        """None if the node depends on one that was refused."""
        inputs = [self._look_up(name, frame) if name else None for name in node.input]
        attributes = _attributes_of(node, frame)
        self._build_captures(node, frame)
        key = protos.callee(node)
        schema = None if key[0] else schemas.find_schema(protos.text(key[1]), frame.opset or 0)
        function = self._decompositions.find(node)
        if function is None and schema is None:
            function = self._functions.get(key)
        if function is not None:
            return self._call_local(key, function, node, frame, inputs, attributes)
        try:
            results = self._import_op(node, frame, schema, inputs, attributes)
        except SubgraphRefused:
            results = None
        except NotSupported:
            self._check_subgraphs(attributes)
            raise
        if results is None:
            self._check_subgraphs(attributes)
        return results

    def _import_op(
        self,
        node: onnx.NodeProto,
        frame: Frame,
        schema: OpSchema | None,
        inputs: list[Any],
        attributes: dict[str, _Attribute],
    ) -> list[Any] | None:
        domain = protos.domain_of(node)
        opset = self._opset_of(domain) if domain else _opset_for(node, frame, schema)
        rule = find_rule(qualified(domain, protos.text(node.op_type)), opset)
        given = {name: attribute.proto for name, attribute in attributes.items()}
        if schema is not None:
            schemas.check_attribute_types(schemas.attribute_types(schema), given)
        elif rule is not None:
            schemas.check_attribute_types(rule.attribute_types, given)
        if rule is not None:
            rule.check_attributes(list(attributes))
        elif schema is None or not schemas.has_definition(schema):
            may_exist = schema is not None or bool(domain)
            known = "this op is not implemented" if may_exist else f"opset {opset} has no such op"
            raise NotSupported(_OUT_OF_SCOPE.get(node.op_type, known))
        if any(value is Unknown for value in inputs):
            return None
        if node.op_type == "Identity" and len(inputs) == len(node.output) == 1 and node.input[0]:
            return inputs  # Sequences and optionals pass through it too.
        if rule is not None:
            return self._apply(rule, node, opset, schema, inputs, attributes)
        assert schema is not None
        function = schemas.definition(schema, opset, inputs, node.output, given)
        inner = replace(frame, opset=opset, defined_op=frame.defined_op or schema.name)
        defaults = {n: _Attribute(proto, inner) for n, proto in schemas.defaults(schema).items()}
        inner = replace(inner, attributes=defaults | attributes, caller=frame.place_of(node))
        return self._call(function, node, inner, inputs)

    def _opset_of(self, domain: str) -> int:
        """Tools often add ONNX Runtime's ops without importing their domain, which it allows."""
        if domain not in DOMAINS:
            raise NotSupported(f"ops of the domain {domain!r} are not supported")
        newest = DOMAINS[domain]
        if (opset := self._opsets.get(domain, newest)) > newest:
            raise NotSupported(f"its domain has opset {opset}; Terrace reads up to {newest}")
        return opset

    def _apply(
        self,
        rule: Rule,
        node: onnx.NodeProto,
        opset: int,
        schema: OpSchema | None,
        inputs: list[Any],
        attributes: dict[str, _Attribute],
    ) -> list[Any]:
        values = {n: protos.attribute_value(a.proto, self._external) for n, a in attributes.items()}

        def import_graph(graph: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
            frame = next(attributes[name].frame for name in values if values[name] is graph)
            results = self._run_subgraph(graph, frame, arguments)
            if any(value is Unknown for value in results):
                raise SubgraphRefused
            return results

        count = max((i + 1 for i, name in enumerate(node.output) if name), default=0)
        where = f"{protos.op_of(node)} at {protos.name_of(node)!r}"
        try:
            context = Node(opset, count, import_graph, self._budget, self._branches)
            results = rule.apply(context, inputs, values)
        except IllFormed as error:
            if self._branches.may_be_avoided:
                raise PathFails(printable(f"{where}: {error}")) from None
            raise
        except _SLIPS as error:
            # Rules accept more types than ONNX allows, so types are only blamed for a failure.
            if schema is not None:
                schemas.check_input_types(schema, inputs)
            raise CompileError(f"cannot import {where}: {error!r}") from error
        if len(results) < count:
            raise NotSupported(f"its output {node.output[count - 1]!r} is not supported")
        return results

    def _call_local(
        self,
        key: protos.FunctionKey,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        frame: Frame,
        inputs: list[Any],
        attributes: dict[str, _Attribute],
    ) -> list[Any]:
        calls = (*frame.calls, key)
        cycle = " -> ".join(protos.text(name) for _, name, _ in calls)
        expect(key not in frame.calls, f"a function calls itself: {cycle}")
        if len(calls) > CALL_DEPTH:
            raise NotSupported(f"functions are nested more than {CALL_DEPTH} deep")
        inner = Frame(ChainMap(), frame.opset, calls=calls, caller=frame.place_of(node))
        defaults = {protos.text(a.name): _Attribute(a, inner) for a in function.attribute_proto}
        for name in attributes.keys() - defaults.keys() - {*map(protos.text, function.attribute)}:
            raise IllFormed(f"the function has no attribute {name!r}")
        return self._call(function, node, replace(inner, attributes=defaults | attributes), inputs)

    def _call(
        self, function: onnx.FunctionProto, node: onnx.NodeProto, frame: Frame, inputs: list[Any]
    ) -> list[Any]:
        takes, gives = len(function.input), len(function.output)
        expect(all(x is None for x in inputs[takes:]), f"the function takes {takes} inputs")
        expect(not any(node.output[gives:]), f"the function gives {gives} outputs")
        scope = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opset = protos.default_opset(function.opset_import) or frame.opset
        check_opset(opset)
        wanted = [own for own, name in zip(function.output, node.output, strict=False) if name]
        frame = replace(frame, scope=ChainMap(scope), opset=opset, is_main=False)
        results = iter(self._run(function.node, frame, wanted))
        return [next(results) if name else None for name in node.output]

    def _run_subgraph(
        self, graph: onnx.GraphProto, frame: Frame, arguments: Sequence[Any]
    ) -> list[Any]:
        """Initializers may be listed as inputs here too, after those that are passed."""
        names = [value.name for value in graph.input]
        fits = len(arguments) <= len(names)
        fits = fits and protos.initializers(graph).keys() >= set(names[len(arguments) :])
        expect(fits, f"its subgraph takes {len(names)} inputs, not {len(arguments)}")
        scope = frame.scope.new_child(dict(zip(names, arguments, strict=False)))
        outputs = [value.name for value in graph.output]
        with self._budget.inside("subgraphs"):
            return self.run_graph(graph, replace(frame, scope=scope, is_main=False), outputs)

    def _check_subgraphs(self, attributes: Mapping[str, _Attribute]) -> None:
        """Look for unsupported ops in the subgraphs of a node that cannot be built.

        Each is checked once, or the work would double with each level of nesting.
        """
        for attribute in attributes.values():
            graph = attribute.proto.g
            key = attribute.frame.caller, id(graph)
            if attribute.proto.HasField("g") and key not in self._checked:
                self._checked[key] = graph  # This keeps its id from being reused.
                self._run_subgraph(graph, attribute.frame, [Unknown] * len(graph.input))


def _opset_for(node: onnx.NodeProto, frame: Frame, schema: OpSchema | None) -> int:
    """An op of a very old opset is read as the oldest that we know, if it is the same there."""
    if frame.opset is None:
        raise IllFormed("the model does not say which opset it uses; it may be truncated")
    if frame.opset >= OLDEST_OPSET:
        return frame.opset
    oldest = schemas.find_schema(protos.text(node.op_type), OLDEST_OPSET)
    if schema is None or oldest is None or schema.since_version != oldest.since_version:
        raise NotSupported(f"opset {frame.opset} is too old; convert to {OLDEST_OPSET} or later")
    return OLDEST_OPSET
