"""Two paths that meet again, of which one may be ill-formed, and which may differ in rank.

A tensor has one rank. So where a branch's results do not, the paths stay apart for the rest of the
graph, which is built once for each.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from terrace.frontends.onnx.origins import NotConstant
from terrace.frontends.onnx.paths import Junction, Widened
from terrace_dialects import dtypes, ops
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

MOST_FORKS = 4
"""Each may double the code that follows it."""

Condition = Tensor | Dim
"""One on sizes is known by its expression, which is the same wherever a graph computes it."""
Path = Callable[[bool], list[Any]]
"""Builds what happens when the condition is true, or when it is false."""


class PathFails(Exception):
    """The path that is being built has a node that could never run."""


class RanksDiffer(Exception):
    def __init__(self, condition: Condition, first: int, second: int) -> None:
        self.condition = condition
        what = f"its branches give the ranks {first} and {second}, so its condition"
        self.refusal = NotConstant(what, [condition])

    @property
    def holds_everywhere(self) -> bool:
        """Whether the condition also has a meaning outside the graph that it is in."""
        if isinstance(self.condition, Tensor):
            return False
        return not any(map(dims.is_data_symbol, dims.symbols_in(self.condition)))


@dataclass(frozen=True)
class AnyRank:
    """An output of the model whose rank depends on the path."""

    padded: Tensor
    """With leading axes of size 1, up to the highest rank that it can have."""
    rank: Tensor


def condition_of(flag: Tensor) -> Condition:
    known = ops.known_value(flag)
    return flag if known is None else known.item()


def _as_tensor(condition: Condition) -> Tensor:
    return ops.reshape(ops.as_tensor(condition, dtypes.BOOL), ())


class _RanksWidened(Widened):
    """The results are then other tensors, so what was known of those no longer holds."""


class _Ranks:
    """Those of the results of the paths seen so far. One that varies is passed as a value too."""

    def __init__(self, condition: Condition, may_vary: bool) -> None:
        self._condition, self._may_vary = condition, may_vary
        self._highest: dict[int, int] = {}
        self._varying: list[int] = []

    def flatten(self, values: Sequence[Any]) -> list[Any]:
        before, flat = (dict(self._highest), list(self._varying)), list(values)
        for i, value in enumerate(values):
            if isinstance(value, Tensor | AnyRank):
                rank = (value if isinstance(value, Tensor) else value.padded).rank
                highest = self._highest.setdefault(i, rank)
                if rank != highest and not self._may_vary:
                    raise RanksDiffer(self._condition, highest, rank)
                if (rank != highest or isinstance(value, AnyRank)) and i not in self._varying:
                    self._varying.append(i)
                self._highest[i] = max(rank, highest)
        if before[0] and before != (self._highest, self._varying):
            raise _RanksWidened
        for i in self._varying:
            if isinstance(value := values[i], Tensor):
                value = AnyRank(value, ops.constant(value.rank, dtypes.I64))
            flat[i] = ops.with_rank(value.padded, self._highest[i])
            flat.append(value.rank)
        return flat

    def unflatten(self, flat: list[Any]) -> list[Any]:
        for i in reversed(self._varying):
            flat[i] = AnyRank(flat[i], flat.pop())
        return flat


class Branches:
    """What the paths that are being built may take for granted."""

    def __init__(self) -> None:
        self.decided: dict[Condition, bool] = {}
        self.may_be_avoided = False
        """Whether a call might not take the present path."""

    def join(self, condition: Condition, path: Path, ranks_may_vary: bool = False) -> list[Any]:
        """A path that could never run becomes an error of the calls that would take it."""
        junction, ranks, taken = Junction(), _Ranks(condition, ranks_may_vary), True

        def build(truth: bool) -> list[Tensor]:
            nonlocal junction, taken
            taken = truth
            with self._avoidable():
                values = path(truth)
            try:
                return junction.flatten(ranks.flatten(values))
            except _RanksWidened:
                junction = Junction()
                raise

        flag = _as_tensor(condition)
        while True:
            try:
                results = ops.if_else(flag, lambda: build(True), lambda: build(False))
                return ranks.unflatten(junction.unflatten(results))
            except Widened:
                continue
            except PathFails as error:
                (truth,) = ops.read_sizes(ops.cast(flag, dtypes.I64))
                message = f"these inputs lead to a path that cannot run: {error}"
                ops.require(dims.equal(truth, int(not taken)), ops.literal_text(message))
                return path(not taken)

    @contextmanager
    def _avoidable(self) -> Iterator[None]:
        before, self.may_be_avoided = self.may_be_avoided, True
        try:
            yield
        finally:
            self.may_be_avoided = before

    @property
    def may_fork(self) -> bool:
        return len(self.decided) < MOST_FORKS

    def fork(self, condition: Condition, rest: Callable[[], list[Any]], is_main: bool) -> list[Any]:
        """Build the `rest` of a graph for each truth of the condition."""

        def path(truth: bool) -> list[Any]:
            self.decided[condition] = truth
            try:
                return rest()
            finally:
                del self.decided[condition]

        return self.join(condition, path, ranks_may_vary=is_main)
