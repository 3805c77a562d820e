"""A graph's nodes as the search for repeated layers sees them, and the weights of those layers."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from terrace.frontends.onnx import protos
from terrace.frontends.onnx.external_data import ExternalData
from terrace.frontends.stacks import Constant, Node, Stack, find_stacks
from terrace_dialects import ops
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.tensor import Tensor

_FLOATS = [getattr(onnx.TensorProto, name) for name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16")]


def _stated_tensor(node: onnx.NodeProto, tensors: Mapping[str, Any]) -> onnx.TensorProto | None:
    """Exporters also state a constant by a node, and name an equal one again by `Identity`."""
    if node.op_type not in ("Constant", "Identity") or node.domain or len(node.output) != 1:
        return None
    if node.op_type == "Identity":
        return tensors.get(node.input[0]) if len(node.input) == 1 and not node.attribute else None
    is_a_tensor = [x.name for x in node.attribute] == ["value"] and node.attribute[0].HasField("t")
    return node.attribute[0].t if is_a_tensor and not node.input else None


def _described(node: onnx.NodeProto) -> Node:
    inputs, outputs = list(node.input), [name for name in node.output if name]
    if protos.subgraphs(node):
        return Node(object(), inputs + protos.captured_names(node), outputs)
    attributes = (attribute.SerializeToString() for attribute in node.attribute)
    return Node((protos.callee(node), *attributes, *map(bool, node.output)), inputs, outputs)


class Layers:
    def __init__(
        self,
        nodes: Sequence[onnx.NodeProto],
        scope: Mapping[str, Any],
        outputs: Sequence[str],
        external: ExternalData | None,
    ) -> None:
        self._all, self._external = nodes, external
        self._tensors = {name: x for name, x in scope.items() if isinstance(x, onnx.TensorProto)}
        self._positions = list[int]()
        """Of the nodes that do more than state a constant."""
        for position, node in enumerate(nodes):
            if (tensor := _stated_tensor(node, self._tensors)) is None:
                self._positions.append(position)
            else:
                self._tensors[node.output[0]] = tensor
        constants = {name: x for name in self._tensors if (x := self._constant(name))}
        found = find_stacks([_described(nodes[i]) for i in self._positions], constants, outputs)
        self.stacks = {self._positions[start]: stack for start, stack in found.items()}
        """By the positions of their first nodes, among all."""
        self._arrays: dict[int, np.ndarray] = {}

    def _constant(self, name: str) -> Constant | None:
        tensor = self._tensors[name]
        shape = tuple(tensor.dims)
        if tensor.data_type in _FLOATS and math.prod(shape) > 1:
            return Constant(tensor.data_type, shape)
        if math.prod(shape) <= ops.INLINE_LIMIT:
            with suppress(IllFormed, NotSupported):  # Importing it will say so.
                elements = protos.array_of(tensor, self._external).tobytes()
                return Constant(tensor.data_type, shape, elements)
        return None

    def nodes_of(self, layer: range) -> list[onnx.NodeProto]:
        return [self._all[self._positions[position]] for position in layer]

    def end_of(self, stack: Stack) -> int:
        return self._positions[stack.layers[-1][-1]] + 1

    def stated_in(self, stack: Stack) -> dict[str, onnx.TensorProto]:
        """The constants that nodes state among its own, which later ones may use."""
        nodes = self._all[self._positions[stack.layers[0].start] : self.end_of(stack)]
        return {x: self._tensors[x] for node in nodes for x in node.output if x in self._tensors}

    def constant(self, names: Sequence[Any]) -> Tensor:
        """One for each layer."""
        tensors = [self._tensors[name] for name in names]
        for tensor in tensors:
            if id(tensor) not in self._arrays:
                self._arrays[id(tensor)] = protos.array_of(tensor, self._external)
        arrays = [self._arrays[id(tensor)] for tensor in tensors]
        return ops.layer_constant(arrays, None, list(map(protos.text, names)))
