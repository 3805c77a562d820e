"""From the torch dialect to ours, by applying each op's rule."""

from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch_mlir import ir
from torch_mlir.dialects import builtin

from terrace.errors import TerraceError
from terrace.frontends.assembly import Refusals, SubgraphRefused, Unknown
from terrace.frontends.pytorch import control_flow, guards, registry, rules  # noqa: F401  # Importing registers the rules.
from terrace.frontends.pytorch.complex_values import (
    loaded,
    part_type,
    rule_name,
    stored,
    stored_type,
)
from terrace.frontends.pytorch.layers import Layers
from terrace.frontends.pytorch.sizes import Sizes, expression_of
from terrace.frontends.pytorch.torch_dialect import (
    TorchFunction,
    Weight,
    has_rule,
    is_control_flow,
    is_size,
    op_of,
    subgraph_of,
    value_inputs,
)
from terrace.frontends.pytorch.types import converted
from terrace.frontends.stacks import Stack
from terrace.loading import arrays
from terrace.loading.complex_ports import as_pairs
from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.composites.complex_numbers import Complex
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor
from terrace_dialects.workspace import Workspace


def _holds_unknown(value: Any) -> bool:
    return value is Unknown or (isinstance(value, list) and any(map(_holds_unknown, value)))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def nodes_needed_for(graph: torch.fx.Graph, results: Iterable[str]) -> set[torch.fx.Node]:
    """The nodes that the named ones are computed from, and the assertions, which have no users."""
    needed, wanted = set[torch.fx.Node](), set(results)
    for node in reversed(graph.nodes):
        is_assertion = (
            node.op == "call_function" and node.meta.get("val") is None and not node.users
        )
        if is_assertion or node.name in wanted or not needed.isdisjoint(node.users):
            needed.add(node)
    return needed


class Converter:
    """Each torch value becomes a `Tensor`, a `Complex`, a `Dim`, or the Python value it spells.

    A complex value enters and leaves, here and in subgraphs, as a tensor of pairs.
    """

    def __init__(self, source: TorchFunction, sizes: Sizes, states: Mapping[str, Tensor]) -> None:
        self._source, self._sizes, self._states = source, sizes, states
        self._values: dict[ir.Value, Any] = {}
        self.refusals = Refusals()

    def run(
        self, arguments: Sequence[Any], needed: Container[torch.fx.Node], layers: Layers | None
    ) -> list[Any]:
        """With `layers`, one that comes many times in a row is converted once."""
        block = bindings.body_of(self._source.function)
        for x, own in zip(arguments, block.arguments, strict=True):
            is_complex = isinstance(x, Tensor) and "complex<" in str(own.type)
            self._values[own] = Complex.unstacked(x) if is_complex else x
        *body, end = block.operations
        skipped = layers.weight_ops() if layers else set()
        for op in body:
            if layers and op in layers.stacks and self._repeat(layers, layers.stacks[op], needed):
                skipped |= layers.ops_in(layers.stacks[op])
            if op not in skipped:
                self._run([op], needed)
        return [stored(self._value(operand)) for operand in end.operands]

    def _value(self, value: ir.Value) -> Any:
        """A weight of a repeated layer is only converted if something else needs it."""
        if value not in self._values:
            self._run([value.owner], ())
        return self._values[value]

    def value_of(self, node: torch.fx.Node) -> Any:
        return stored(self._values.get(self._source.values.get(node)))

    def _repeat(self, layers: Layers, stack: Stack, needed: Container[torch.fx.Node]) -> bool:
        """False if its layers must be converted one by one, which also reports their faults."""
        source, step, result = self._values[stack.passed[0]], stack.passed[1], stack.passed[-1]
        if self.refusals or not isinstance(source, Tensor):
            return False
        trial = Converter(self._source, self._sizes, self._states)

        def layer(argument: Tensor) -> Any:
            given = {value: layers.constant(own) for value, own in stack.constants.items()}
            trial._values = self._values | given | {stack.passed[0]: argument}
            trial._run(layers.ops_of(stack.layers[0]), needed)
            trial.refusals.raise_if_any()
            if not isinstance(trial._values[step], Tensor):
                raise NotSupported("a layer's result must be a real tensor")
            return trial._values[step]

        try:
            with self._sizes.scope():
                self._values[result] = ops.repeat_layer(source, layers.names_in(stack), layer)
        except (IllFormed, NotSupported, TerraceError):
            return False
        return True

    def _run_subgraph(self, graph: torch.fx.Graph, arguments: Sequence[Any]) -> list[Any]:
        with self._sizes.scope():
            expected = [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
            arguments = list(map(self._adopt, map(loaded, arguments, expected), expected))
            block = bindings.body_of(self._source.subgraph(graph))
            self._values.update(zip(block.arguments, arguments, strict=True))
            *body, end = block.operations
            self._run(body, set(graph.nodes))
            results = [stored(self._values[operand]) for operand in end.operands]
        if _holds_unknown(results):
            raise SubgraphRefused
        return results

    def _run(self, body: Sequence[ir.OpView], needed: Container[torch.fx.Node]) -> None:
        for op in body:
            origin = self._source.origin_of(op)
            is_node = isinstance(origin, torch.fx.Node)
            results = self._convert_or_refuse(op, origin) if not is_node or origin in needed else []
            padded = [*results, *[Unknown] * len(op.results)]
            self._values.update(zip(op.results, padded, strict=False))

    def _convert_or_refuse(self, op: ir.OpView, origin: Any) -> Sequence[Any]:
        operands = list(map(self._value, op.operands))
        is_node = isinstance(origin, torch.fx.Node)
        name = op_of(origin) if is_node else "a weight" if origin else bindings.op_name(op)
        with self.refusals.importing(name, op.location):
            if not _holds_unknown(operands):
                with suppress(SubgraphRefused):
                    return self._convert(op, origin, operands)
        if not is_node:
            return []
        stand_ins = [self._stand_in(value) for value in _listed(origin.meta.get("val"))]
        is_list = len(op.results) == 1 and str(op.results[0].type).startswith("!torch.list")
        return [stand_ins] if is_list else stand_ins

    def _stand_in(self, theirs: Any) -> Any:
        """A tensor in place of a refused op's result, so that later rules can refuse theirs too."""
        if not isinstance(theirs, torch.Tensor):
            return Unknown
        for size in theirs.shape:
            self._sizes.bind(size, Workspace.current().new_symbol())
        try:
            shape = tuple(self._sizes(expression_of(size)) for size in theirs.shape)
            kind = stored_type(shape, theirs.dtype).to_mlir()
        except NotSupported:
            return Unknown
        return loaded(Tensor(builtin.UnrealizedConversionCastOp([kind], []).result), theirs)

    def _convert(self, op: ir.OpView, origin: Any, operands: list[Any]) -> Sequence[Any]:
        if origin is None:
            return self._convert_glue(op, operands)
        if isinstance(origin, complex):
            return [origin]
        if isinstance(origin, Weight):
            return [loaded(self._weight(origin), origin.tensor)]
        if has_rule(origin):
            return self._apply_rule(origin, operands)
        if is_control_flow(origin):
            return self._apply_control_flow(origin, operands)
        if is_size(origin):
            return [self._convert_size(origin.meta["val"])]
        raise NotSupported("this op is not implemented")

    def _weight(self, weight: Weight) -> Tensor:
        if weight.name in self._states:
            return self._states[weight.name]
        part_type(weight.tensor.dtype)
        return ops.constant(arrays.from_torch(as_pairs(weight.tensor)), name=weight.name)

    def _apply_control_flow(self, node: torch.fx.Node, operands: list[Any]) -> Sequence[Any]:
        values = dict(zip(value_inputs(node), operands, strict=True))

        def argument(source: torch.fx.Node) -> Any:
            graph = subgraph_of(source)
            return stored(values[source]) if graph is None else partial(self._run_subgraph, graph)

        results = control_flow.RULES[str(node.target)](*torch.fx.map_arg(node.args, argument))
        expected = _listed(node.meta["val"])
        return list(map(self._adopt, map(loaded, results, expected), expected))

    def _convert_glue(self, op: ir.OpView, operands: list[Any]) -> Sequence[Any]:
        """The ops that torch-mlir adds to spell arguments."""
        name = bindings.op_name(op).removeprefix("torch.")
        if name.startswith("constant."):
            return [bindings.get_attribute(op, "value")]
        if name == "prim.ListConstruct":
            return [operands]
        if name == "prim.ListUnpack":
            return operands[0]
        if name in ("prim.NumToTensor.Scalar", "aten.Int.bool", "aten.Float.bool"):
            return operands  # A number stays one, since it promotes types differently.
        raise NotSupported("this op is not implemented")

    def _convert_size(self, value: Any) -> Any:
        if isinstance(value, int | float):
            return value
        expression = expression_of(value)
        if not self._sizes.knows(expression):
            if self.refusals:
                return Unknown
            raise NotSupported(
                f"the value {expression} depends on data in a way that is not supported"
            )
        is_float = isinstance(value, torch.SymFloat)
        return self._sizes.as_float(expression) if is_float else self._sizes(expression)

    def _apply_rule(self, node: torch.fx.Node, operands: list[Any]) -> Sequence[Any]:
        schema, expected = node.target._schema, node.meta.get("val")
        listed = _listed(expected)
        typed = [item.dtype for item in listed if isinstance(item, torch.Tensor)]
        arguments = dict(
            zip((argument.name for argument in schema.arguments), operands, strict=True)
        )
        context = registry.Node(part_type(typed[0]) if typed else dtypes.I64)
        result = registry.apply(rule_name(node, operands), context, arguments)
        given = _listed(result)
        for user in node.users if len(schema.returns) > 1 else ():
            if user.users and (user.args[1] >= len(given) or given[user.args[1]] is None):
                raise NotSupported(f"its result number {user.args[1]} is not supported")
        results = [
            Unknown if ours is None else self._adopt(ours, theirs)
            for ours, theirs in zip(given, listed, strict=False)
        ]
        return (
            [results]
            if len(schema.returns) == 1 and isinstance(expected, list | tuple)
            else results
        )

    def _adopt(self, ours: Any, theirs: Any) -> Any:
        """Round a result to PyTorch's type for it, and learn the symbols that it introduces.

        The model's code has seen PyTorch's shape for it, so that shape must be the true one.
        """
        if not isinstance(theirs, torch.Tensor):
            return self._sizes.adopt_number(theirs, ours)
        if theirs.is_complex():
            parts = (ours if isinstance(ours, Complex) else Complex(ours)).both
            return Complex(*(self._adopt_real(part, theirs) for part in parts))
        if isinstance(ours, Complex):
            ours = ~ours.is_zero() if theirs.dtype == torch.bool else ours.real
        return self._adopt_real(ours, theirs)

    def _adopt_real(self, ours: Tensor, theirs: torch.Tensor) -> Tensor:
        sizes = list(zip(ours.shape, theirs.shape, strict=False))
        differs = any(isinstance(b, int) and dims.equal(a, b) == 0 for a, b in sizes)
        if differs or ours.rank != theirs.ndim:
            raise NotSupported(
                f"this form gives {ours.type}, where PyTorch gives {list(theirs.shape)}"
            )
        for dim, size in sizes:
            self._sizes.bind(size, dim)
            if self._sizes.knows(expression_of(size)):
                guards.require_size(size, dim, self._sizes)
        fixed = [size if isinstance(size, int) else dim for dim, size in sizes]
        return converted(ops.conform(ours, fixed, "a result"), part_type(theirs.dtype))
