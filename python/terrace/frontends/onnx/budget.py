"""Limits on nesting, and on the nodes that functions and loops add to those in the file."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import onnx

from terrace.errors import UnsupportedError
from terrace.frontends.onnx import protos

ADDED_NODES = 200_000
UNROLLED_NODES = 1024
CALL_DEPTH = 64
DEPTHS = {"subgraphs": 30, "loops": 6}
"""Protobuf reads few more subgraphs. A loop's body is built several times to find its types."""


class Budget:
    """Its errors end the import at once, where the refusal of a node would let it go on."""

    def __init__(
        self, graph: onnx.GraphProto, functions: Mapping[protos.FunctionKey, onnx.FunctionProto]
    ) -> None:
        self._functions = functions
        self._sizes: dict[protos.FunctionKey, int] = {}
        self._depths = Counter[str]()
        written = [*graph.node, *(node for body in functions.values() for node in body.node)]
        self._left = len(protos.nested_nodes(written)) + ADDED_NODES
        self._copies = 1
        self._check(self._size_of(graph.node))

    def _size_of(self, nodes: Iterable[onnx.NodeProto], depth: int = 0) -> int:
        """With their subgraphs, and a function's body for each call."""
        keys = map(protos.callee, protos.nested_nodes(nodes))
        return sum(1 + self._body_size(key, depth) for key in keys)

    def _body_size(self, key: protos.FunctionKey, depth: int) -> int:
        """The walker reports a function that calls itself, and calls that nest too deeply."""
        if key in self._functions and key not in self._sizes and depth <= CALL_DEPTH:
            self._sizes[key] = 0
            self._sizes[key] = self._size_of(self._functions[key].node, depth + 1)
        return self._sizes.get(key, 0)

    def _check(self, nodes: int) -> None:
        if nodes > self._left:
            raise UnsupportedError(
                f"the model's functions and loops add more than the limit of {ADDED_NODES:,} nodes"
            )

    def spend(self, nodes: int) -> None:
        self._check(nodes)
        self._left -= nodes

    @contextmanager
    def inside(self, kind: str) -> Iterator[None]:
        if self._depths[kind] == DEPTHS[kind]:
            raise UnsupportedError(f"{kind} are nested deeper than the limit of {DEPTHS[kind]}")
        self._depths[kind] += 1
        try:
            yield
        finally:
            self._depths[kind] -= 1

    def may_unroll(self, trips: int, body: onnx.GraphProto) -> bool:
        """Counting the copies that the loops around this one make of it."""
        return 0 < self._copies * trips * (len(body.node) + 1) <= UNROLLED_NODES

    @contextmanager
    def unrolling(self, trips: int) -> Iterator[None]:
        self._copies *= trips
        try:
            yield
        finally:
            self._copies //= trips
