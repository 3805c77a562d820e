"""Emitting a nest's body again, at a chosen point of its loops.

Fusion replays a producer where its consumer reads it. Vectorization replays a body at a point
that differs between lanes, and the ops that depend on it come out as vector ops.
"""

from collections.abc import Sequence
from typing import Any

from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_passes.builders import control, index, values
from terrace_passes.builders.index import Index
from terrace_passes.builders.nest import LOADS, Nest, NestBuilder, Read, Slice


class _Scope(dict[ir.Value, Any]):
    """The new value, or `Index`, for each value of the body. Outer values stand for themselves."""

    def __init__(self, point: Sequence[Index]) -> None:
        self.point = point

    def value(self, old: ir.Value) -> ir.Value:
        new = self.get(old, old)
        return new if isinstance(new, ir.Value) else index.value(new)

    def index(self, old: ir.Value) -> Index:
        new = self.get(old, old)
        return index.of(new) if isinstance(new, ir.Value) else new


class Replayer:
    """Subclasses say how an element is loaded, and may treat branches and checks specially."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[Read, ir.Block, Any], ir.Value] = {}
        self.mask: ir.Value | None = None
        """The lanes that are active, when not all are."""
        self.certain: frozenset[ir.OpView] = frozenset()
        """Comparisons that are known to hold."""

    def load(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        raise NotImplementedError

    def branch(self, condition: ir.Value, then_branch: Any, else_branch: Any) -> control.State:
        return control.if_else(condition, then_branch, else_branch)

    def check(self, condition: ir.Value, shown: list[ir.Value], message: str) -> None:
        ops.CheckOp.create(condition=condition, values=shown, message=message)

    def compute(
        self, name: str, operands: list[ir.Value], result: ir.Type, **attributes: Any
    ) -> ir.Value:
        return values.apply(name, operands, result, **attributes)

    def accumulate(self, op: ir.OpView, operands: list[ir.Value]) -> ir.Value:
        """Replay the op that takes in a special kind of sum."""
        attributes = {key: op.attributes[key] for key in op.attributes}
        return bindings.create(
            bindings.op_name(op), operands, [op.result.type], **attributes
        ).result

    def elements(self, nest: Nest, point: Sequence[Index]) -> "PendingBody":
        """Load the nest's inputs at `point`. Calling the result runs the body on them."""
        pairs = zip(nest.body.arguments, nest.reads, strict=False)
        reads = {argument: read for argument, read in pairs if read in nest.data_reads}
        return PendingBody(self, nest, self._read(reads, point))

    def evaluate(self, part: Slice, point: Sequence[Index]) -> ir.Value:
        scope = self._read(part.reads, point)
        self.run(part.ops, scope)
        return scope.value(part.value)

    def _read(self, reads: dict[ir.Value, Read], point: Sequence[Index]) -> _Scope:
        scope = _Scope(point)
        for argument, read in reads.items():
            position = [index.at(coordinate, point) for coordinate in read.position]
            scope[argument] = self._load_once(read.source, position)
        return scope

    def _load_once(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        key = (Read(source, tuple(position)), control.current_block(), self.mask)
        if key not in self._loaded:
            self._loaded[key] = self.load(source, position)
        return self._loaded[key]

    def run(self, body: Sequence[ir.OpView], scope: _Scope) -> list[ir.Value]:
        """Replay ops. If the last is a terminator, give its operands."""
        for op in body:
            name = bindings.op_name(op)
            if name in ("linalg.yield", "scf.yield"):
                return [scope.value(operand) for operand in op.operands]
            scope.update(zip(op.results, self._replay(name, op, scope), strict=True))
        return []

    def _replay(self, name: str, op: ir.OpView, scope: _Scope) -> Sequence[Any]:
        operands = list(op.operands)
        if name == "linalg.index":
            return [scope.point[bindings.get_attribute(op, "dim")]]
        if name == "affine.apply":
            expression = op.attributes["map"].value.results[0]
            return [index.from_affine(expression, [scope.index(x) for x in operands])]
        if name == "arith.constant" and isinstance(op.result.type, ir.IndexType):
            return [index.of(op.result)]
        if name in LOADS:
            return [self._load_once(operands[0], [scope.index(x) for x in operands[1:]])]
        new = [scope.value(operand) for operand in operands]
        if name == "scf.if":
            first, second = (list(bindings.body_of(op, i).operations) for i in range(2))
            if bindings.producer(operands[0]) in self.certain:
                return self.run(first, scope)
            return self.branch(
                new[0], lambda: self.run(first, scope), lambda: self.run(second, scope)
            )
        if isinstance(op, ops.CheckOp):
            self.check(new[0], new[1:], op.message)
            return []
        if isinstance(op, ops.ContractOp | ops.ContractBlocksOp | ops.TransformOp | ops.AttendOp):
            return [self.accumulate(op, new)]
        attributes = {key: op.attributes[key] for key in op.attributes}
        return [self.compute(name, new, op.result.type, **attributes)]


class PendingBody:
    """A body whose reads are done. What is left needs only the value accumulated so far."""

    def __init__(self, replayer: Replayer, nest: Nest, scope: _Scope) -> None:
        self._replayer, self._scope = replayer, scope
        self._current = list(nest.body.arguments)[-1]
        body = list(nest.body.operations)
        users = bindings.users(self._current)
        split = next((i for i, op in enumerate(body) if op in users), len(body) - 1)
        replayer.run(body[:split], scope)
        self._rest = body[split:]

    @property
    def term(self) -> ir.Value:
        """Of a `terrace.transform`, before it is weighted."""
        return self._scope.value(self._rest[0].term)

    def __call__(self, current: ir.Value | None = None) -> ir.Value:
        self._scope[self._current] = current
        return self._replayer.run(self._rest, self._scope)[0]


class Rebuilder(Replayer):
    """Replays into the body of a new nest."""

    def __init__(self, builder: NestBuilder) -> None:
        super().__init__()
        self._builder = builder

    def load(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        return self._builder.read(source, position)
