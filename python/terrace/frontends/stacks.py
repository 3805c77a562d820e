"""Finding where a source graph repeats one residual layer, so that it is imported only once.

Periods are guessed from the kinds of the nodes. Layers then count as the same only if their nodes
and all of their wiring are.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np

_LEAST_LAYERS = 4
"""The first and the last stay apart, to be fused with what is around them."""
_LEAST_MATRICES = 2
"""Between a tensor and its last use. No kernel spans as many, so cutting there costs no fusion."""
_MOST_PERIODS = 16
_ALIKE_IN_A_LAYER = 12
"""The most nodes of one kind that have a matrix, in a layer that is to be found."""


class Node(NamedTuple):
    kind: Hashable
    """Equal for nodes that compute the same function of their inputs."""
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]


@dataclass(frozen=True)
class Constant:
    """An input that is no node's output. One with no `elements` may differ between layers."""

    dtype: Hashable
    shape: tuple[int, ...]
    elements: bytes | None = None

    @property
    def is_a_matrix(self) -> bool:
        return self.elements is None and sum(size > 1 for size in self.shape) > 1


@dataclass(frozen=True)
class Stack:
    layers: list[range]
    """The positions of each one's nodes."""
    passed: list[Any]
    """What the first takes, and then what each gives."""
    constants: dict[Any, list[Any]]
    """Each layer's, by those of the first."""


@dataclass(frozen=True)
class _Layer:
    nodes: range
    wiring: list[Any]
    """It is the same for layers that differ only in what they take and in their weights."""
    source: Hashable
    result: Hashable
    constants: list[Hashable]


class _Graph:
    def __init__(
        self, nodes: Sequence[Node], constants: Mapping[Any, Constant], results: Collection[Any]
    ) -> None:
        self._nodes, self._constants = nodes, constants
        self._made = {x: (i, n) for i, node in enumerate(nodes) for n, x in enumerate(node.outputs)}
        self._last_use = {x: i for i, node in enumerate(nodes) for x in node.inputs}
        self._last_use |= dict.fromkeys(results, len(nodes))
        numbers: dict[Hashable, int] = {}
        kinds = ((node.kind, *map(constants.get, node.inputs)) for node in nodes)
        self._kinds = np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds])
        matrices = {name for name, constant in constants.items() if constant.is_a_matrix}
        counts = (len(matrices.intersection(node.inputs)) for node in nodes)
        self._matrices_before = [0, *accumulate(counts)]

    def _periods(self) -> list[int]:
        places, distances = defaultdict[int, list[int]](list), Counter[int]()
        for position in np.flatnonzero(np.diff(self._matrices_before)).tolist():
            earlier = places[self._kinds[position]]
            distances.update(position - other for other in earlier[-_ALIKE_IN_A_LAYER:])
            earlier.append(position)
        return sorted(period for period, _ in distances.most_common(_MOST_PERIODS))

    def runs(self) -> Iterator[tuple[range, int]]:
        """Stretches in which the kinds repeat, each with its period. Short periods come first."""
        for period in self._periods():
            repeats = self._kinds[:-period] == self._kinds[period:]
            edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False))
            for start, stop in edges.reshape(-1, 2).tolist():
                if stop + period - start >= _LEAST_LAYERS * period:
                    yield range(start, stop + period), period

    def _first_cut(self, run: range, period: int) -> int | None:
        """Where only a residual passes from node to node, judged by the middle of the run."""
        middle = run.start + len(run) // period // 2 * period
        live: dict[Hashable, int] = {}
        for position in range(middle - period, middle + period):
            live = {x: end for x, end in live.items() if end >= position}
            if position >= middle and len(live) == 1:
                (end,) = live.values()
                spanned = self._matrices_before[min(end + 1, len(self._nodes))]
                if spanned - self._matrices_before[position] >= _LEAST_MATRICES:
                    return run.start + position - middle
            live |= {x: self._last_use.get(x, 0) for x in self._nodes[position].outputs}
        return None

    def _layer(self, nodes: range, source: Hashable) -> _Layer | None:
        """None unless it gives one tensor, and is the last to use the one that it takes."""
        constants: dict[Hashable, int] = {}

        def origin(name: Hashable) -> Any:
            position, number = self._made.get(name, (-1, 0))
            if position in nodes:
                return position - nodes.start, number
            if name in self._constants:
                return constants.setdefault(name, len(constants))
            return "source" if name in {source} else [name]

        own = self._nodes[nodes.start : nodes.stop]
        results = [
            x for node in own for x in node.outputs if self._last_use.get(x, 0) >= nodes.stop
        ]
        if len(results) != 1 or self._last_use.get(source, 0) >= nodes.stop:
            return None
        wiring = [origin(x) for node in own for x in node.inputs] + [origin(results[0])]
        return _Layer(nodes, wiring, source, results[0], list(constants))

    def _source_of(self, nodes: range) -> Hashable:
        """The first tensor from before them that they are the last to use."""
        read = (x for i in nodes for x in self._nodes[i].inputs if x not in self._constants)
        outer = (x for x in read if self._made.get(x, (-1, 0))[0] < nodes.start)
        return next((x for x in outer if self._last_use[x] < nodes.stop), None)

    def _layers(self, start: int, stop: int, period: int) -> Iterator[_Layer | None]:
        layer = None
        for first in range(start, stop - period + 1, period):
            nodes = range(first, first + period)
            yield (layer := self._layer(nodes, layer.result if layer else self._source_of(nodes)))

    def stacks(self, run: range, period: int) -> Iterator[Stack]:
        if (start := self._first_cut(run, period)) is None:
            return
        found = self._layers(start, run.stop, period)
        for _, alike in groupby(found, lambda layer: layer.wiring if layer else None):
            layers = list(filter(None, alike))[1:-1]
            if len(layers) >= _LEAST_LAYERS - 2:
                constants = zip(*(layer.constants for layer in layers), strict=True)
                yield Stack(
                    [layer.nodes for layer in layers],
                    [layers[0].source, *(layer.result for layer in layers)],
                    {names[0]: list(names) for names in constants},
                )


def find_stacks(
    nodes: Sequence[Node], constants: Mapping[Any, Constant], results: Collection[Any]
) -> dict[int, Stack]:
    """By the position of their first nodes. `nodes` are in order, and `results` are used later."""
    graph, found = _Graph(nodes, constants, results), dict[int, Stack]()
    is_taken = np.zeros(len(nodes), bool)
    for run, period in graph.runs():
        for stack in () if is_taken[run.start : run.stop].any() else graph.stacks(run, period):
            found[stack.layers[0].start] = stack
            is_taken[stack.layers[0].start : stack.layers[-1].stop] = True
    return found
