"""Running a TorchScript graph node by node, on whatever tensors `torch.export` passes in."""

import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.fx import traceback

from terrace.errors import TerraceError, UnsupportedError
from terrace.frontends.pytorch import devices
from terrace.frontends.pytorch.questions import TORCH_FOLDER
from terrace.frontends.pytorch.torchscript import branching, primitives
from terrace.frontends.pytorch.torchscript.operators import (
    CannotInterpret,
    call_operator,
)
from terrace.frontends.pytorch.torchscript.traced_sizes import TracedSizes, untraced
from terrace.frontends.pytorch.tracing import PLACE, explain

Scope = ChainMap[int, Any]
"""Each graph value's Python value, by its number."""

_HELD = -1
_LINE = re.compile(r'File "([^"]+)", line (\d+)|^(\S[^\n(]*)\((\d+)\): ', re.MULTILINE)
_WHOLE_FUNCTIONS = {"torchvision.ops.boxes.batched_nms": torch.ops.terrace.batched_nms}
_NUMBERS_OF_TENSORS = ("aten::Int", "aten::ScalarImplicit", "aten::IntImplicit", "aten::item")


@dataclass(frozen=True)
class Layer:
    script: torch._C.ScriptModule
    path: str


def _source_line(node: torch.Node) -> tuple[str | None, int]:
    """The first that is the user's own. A saved file also has lines of generated code."""
    lines = [(a or c, int(b or d)) for a, b, c, d in _LINE.findall(node.sourceRange())]
    own = (line for line in lines if not line[0].startswith((TORCH_FOLDER, "code/", "<")))
    return next(own, (None, 0))


def _inlined(call: torch.Node) -> tuple[torch.Graph, list[torch.Value]]:
    """A graph with the body of a function or a class's method, and the values that it takes.

    Python has no other way to reach either.
    """
    graph, copies = torch.Graph(), {}
    passed = [value for value in call.inputs() if value.type().kind() != "FunctionType"]
    for value in dict.fromkeys(call.inputs()):
        if value in passed:
            copies[value] = graph.addInput().setType(value.type())
        else:
            copies[value] = graph.appendNode(graph.createClone(value.node(), copies.get)).output()
    for output in graph.appendNode(graph.createClone(call, copies.get)).outputs():
        graph.registerOutput(output)
    torch._C._jit_pass_inline(graph)
    return graph, list(dict.fromkeys(passed))


def _captured(node: torch.Node) -> Iterator[torch.Value]:
    for block in node.blocks():
        yield from block.outputs()
        for inner in block.nodes():
            yield from inner.inputs()
            yield from _captured(inner)


class Interpreter:
    def __init__(self, held: dict[int, torch.Tensor]) -> None:
        """`held` has the tensors that stand for the script's own, by the identity of those."""
        self._held, self._sizes = held, TracedSizes()
        self._path, self._aliases = "", branching.Aliases()
        self._containers: dict[int, Any] = {}
        """The lists and dicts that are attributes of layers."""
        self._line: tuple[str | None, int] = (None, 0)

    def call(self, graph: torch.Graph, arguments: Sequence[Any]) -> Any:
        return self._run(graph, ChainMap(), arguments)[0]

    def _run(self, block: Any, scope: Scope, arguments: Sequence[Any]) -> list[Any]:
        scope = scope.new_child(
            dict(zip(map(torch.Value.unique, block.inputs()), arguments, strict=True))
        )
        outer_line = self._line
        for node in block.nodes():
            file, number = _source_line(node) if node.kind() != "prim::Constant" else (None, 0)
            self._line = (file, number) if file else outer_line
            results = self._evaluate_in_place(node, scope)
            scope.update(zip(map(torch.Value.unique, node.outputs()), results, strict=False))
        self._line = outer_line
        return [scope[value.unique()] for value in block.outputs()]

    def _evaluate_in_place(self, node: torch.Node, scope: Scope) -> Sequence[Any]:
        file, number = self._line
        try:
            with traceback.annotate({PLACE: (self._path, file, number)}):
                return self._evaluate(node, [scope[x.unique()] for x in node.inputs()], scope)
        except (TerraceError, MemoryError):
            raise
        except Exception as error:
            place = f" in {self._path!r}" * bool(self._path) + f" at {file}:{number}" * bool(file)
            reason = error if isinstance(error, CannotInterpret) else explain(error)
            raise UnsupportedError(
                f"cannot import the TorchScript node {node.kind()}{place}: {reason}"
            ) from error

    def _evaluate(self, node: torch.Node, inputs: list[Any], scope: Scope) -> Sequence[Any]:
        match kind := node.kind():
            case "prim::Constant":
                return [self._constant(node.output())]
            case "prim::GetAttr":
                return [self._attribute(inputs[0], node.s("name"))]
            case "prim::SetAttr":
                if isinstance(inputs[0], Layer):
                    raise CannotInterpret(f"the module changes its attribute {node.s('name')!r}")
                setattr(inputs[0], node.s("name"), inputs[1])
                return []
            case "prim::CreateObject":
                return [SimpleNamespace()]
            case "prim::CallMethod" | "prim::CallFunction":
                return self._call(node, inputs, scope)
            case "prim::If":
                return self._branch(node, inputs[0], scope)
            case "prim::Loop":
                return self._loop(node, inputs, scope)
            case "prim::ListUnpack" | "prim::TupleUnpack":
                return inputs[0]
            case "prim::RaiseException":
                raise CannotInterpret(f"the model raises an exception: {inputs[0]}")
            case "prim::NumToTensor":
                return [self._sizes.tensor(inputs[0])]
            case "prim::tolist":
                return [inputs[0].tolist()]
        if kind in _NUMBERS_OF_TENSORS:
            inputs = [self._sizes.get(inputs[0])]
        if kind in primitives.CHANGING and id(inputs[0]) in self._containers:
            raise CannotInterpret("the module changes a list or dict that is its attribute")
        if primitive := primitives.find(kind, inputs):
            return [primitive(*inputs)]
        if node.schema() == "(no schema)":
            raise CannotInterpret("it is not supported; compile the nn.Module instead")
        result = call_operator(node.schema(), inputs)
        self._sizes.follow(node.schema(), inputs, result)
        self._aliases.check()
        return result if node.outputsSize() > 1 else [result]

    def _constant(self, value: torch.Value) -> Any:
        if value.type().kind() == "FunctionType":
            return None
        constant = value.toIValue()
        if isinstance(constant, torch.Tensor) and constant.ndim == 0 and not constant.is_complex():
            with untraced():
                number = constant.item()
            return self._sizes.tensor(number, constant.dtype)
        with untraced():
            return devices.on_host(constant)

    def _attribute(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, Layer):
            return getattr(owner, name)
        value = owner.script.getattr(name)
        if isinstance(value, torch._C.ScriptModule):
            return Layer(value, f"{owner.path}.{name}".lstrip("."))
        pending = [value]
        for item in pending:
            if isinstance(item, list | dict):
                self._containers[id(item)] = item
            if isinstance(item, list | tuple | dict):
                pending += item.values() if isinstance(item, dict) else item
        if id(value) in self._held:
            return self._held[id(value)]
        with untraced():
            return devices.on_host(value) if devices.gpu_among(pending) else value

    def _call(self, node: torch.Node, inputs: list[Any], scope: Scope) -> Sequence[Any]:
        if isinstance(inputs[0], Layer):
            outer, self._path = self._path, inputs[0].path
            result = self.call(inputs[0].script._get_method(node.s("name")).graph, inputs)
            self._path = outer
            return [result]
        name = re.sub(
            r"__torch__\.|___torch_mangle_\d+\.", "", node.inputsAt(0).type().annotation_str
        )
        if name in _WHOLE_FUNCTIONS:
            return [_WHOLE_FUNCTIONS[name](*inputs[1:])]
        graph, passed = _inlined(node)
        return self._run(graph, ChainMap(), [scope[value.unique()] for value in passed])

    def _closure(self, node: torch.Node, scope: Scope) -> dict[int, Any]:
        closure = {n: scope[n] for n in map(torch.Value.unique, _captured(node)) if n in scope}
        has_layers = any(isinstance(value, Layer) for value in closure.values())
        return closure | {_HELD: self._held if has_layers else {}}

    def _run_apart(self, block: Any, closure: dict[int, Any], arguments: Any = ()) -> list[Any]:
        """In a graph of its own, which reaches no tensor except through `closure`."""
        outer, self._held = self._held, closure[_HELD]
        with branching.InlineConstants():
            results = self._run(block, ChainMap(closure), arguments)
        self._held = outer
        return results

    def _branch(self, node: torch.Node, condition: Any, scope: Scope) -> Sequence[Any]:
        first, second = node.blocks()
        for raising, holds in ((first, torch.sym_not(condition)), (second, condition)):
            raises = any(inner.kind() == "prim::RaiseException" for inner in raising.nodes())
            if raises and branching.depends_on_data(condition):
                torch._check(holds)
                condition = raising is second
        if not branching.depends_on_data(condition):
            return self._run(first if condition else second, scope, [])
        return branching.if_else(
            condition,
            partial(self._run_apart, first),
            partial(self._run_apart, second),
            self._closure(node, scope),
            self._aliases,
        )

    def _loop(self, node: torch.Node, inputs: list[Any], scope: Scope) -> Sequence[Any]:
        """Trips are unrolled for as long as it is known that they happen."""
        (body,), (limit, proceeds, *carried), trip = node.blocks(), inputs, 0
        while isinstance(limit, int) and isinstance(proceeds, bool):
            if not proceeds or trip >= limit:
                return carried
            proceeds, *carried = self._run(body, scope, [trip, *carried])
            trip += 1
        return branching.loop(
            (trip, limit, proceeds),
            carried,
            partial(self._run_apart, body),
            self._closure(node, scope),
            self._aliases,
        )
