"""What a lowering rule works with: the table of rules, and ways to state a loop nest."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch_mlir import ir

from terrace_dialects import bindings, dtypes, locations, ops
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import IllFormed
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor, TensorType
from terrace_passes import focus
from terrace_passes.builders import nest, shaped, values
from terrace_passes.builders.index import Index, Point
from terrace_passes.builders.nest import NestBuilder
from terrace_passes.builders.scalar import Scalar, storage_array
from terrace_passes.legalize.sizes import Sizes

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Rules(dict[type, Callable[["Lowering", Any], ir.Value | Sequence[ir.Value]]]):
    def lowers(self, op: type) -> Callable[[Rule], Rule]:
        """Register the function that builds, and returns, the replacement for an op's results."""

        def register(rule: Rule) -> Rule:
            assert op not in self, f"{op.__name__} has two lowerings"
            self[op] = rule
            return rule

        return register


RULES = Rules()
"""Those of every target."""
lowers = RULES.lowers


def repeated(tensor: Tensor, point: Sequence[Index]) -> Point:
    return [0 if size == 1 else i for size, i in zip(tensor.shape, point, strict=False)]


class Lowering:
    """The state of one function's conversion. The old ops stay until the new ones are complete."""

    def __init__(self, sizes: Sizes, own_rules: Rules) -> None:
        self.size, self._rules = sizes, RULES | own_rules
        self._values: dict[ir.Value, ir.Value] = {}
        self._nest: NestBuilder | None = None
        self._label = ""

    def value(self, tensor: Tensor) -> ir.Value:
        return self._values[tensor.value]

    def shape(self, shape: Sequence[Dim]) -> list[Index]:
        return [self.size(dim) for dim in shape]

    def empty(self, tensor: TensorType) -> ir.Value:
        return shaped.empty(self.shape(tensor.shape), dtypes.to_storage(tensor.dtype))

    def convert(self, block: ir.Block) -> None:
        """Lower a block's ops, and then its terminator, at the insertion point."""
        *body, end = block.operations
        for op in body:
            name = bindings.op_name(op)
            if type(op) not in self._rules:
                raise IllFormed(f"{name} at {locations.describe(op.location)} cannot be legalized")
            self._label = bindings.get_attribute(op, "kind", name.partition(".")[2])
            self._label = "pool" if name.endswith("pool") else self._label
            with op.location, focus.on(op.location):
                has_no_elements = isinstance(op, ops.TensorOp) and 0 in op.tensor.shape
                if has_no_elements and not isinstance(op, ops.NonZeroOp):
                    results = self.empty(op.tensor.type)
                else:
                    results = self._rules[type(op)](self, op)
            results = [results] if isinstance(results, ir.Value) else results
            self._values.update(zip(op.results, results, strict=True))
        bindings.create(bindings.op_name(end), [self._values[operand] for operand in end.operands])

    def adopt(self, old: Sequence[ir.Value], new: Sequence[ir.Value]) -> list[ir.Value]:
        """Take in values that come from outside a block, and bind the symbols that they bring.

        A reshape ties each tensor to the values of its sizes, where later passes can find them.
        """
        self._values.update(zip(old, new, strict=True))
        tensors = [Tensor(value) for value in old if shaped.is_tensor(value)]
        symbols: dict[dims.Expr, Index] = {}
        for tensor in tensors:
            for dim, size in zip(tensor.shape, shaped.shape_of(self.value(tensor)), strict=True):
                if (
                    isinstance(dim, dims.Expr)
                    and dims.is_symbol(dim)
                    and not self.size.is_bound(dim)
                ):
                    symbols.setdefault(dim, size)
        self.size.bind(symbols)
        for tensor in tensors:
            if not tensor.type.is_static:
                self._values[tensor.value] = shaped.reshape(
                    self.value(tensor), self.shape(tensor.shape)
                )
        return [self._values[value] for value in old]

    def read(self, tensor: Tensor, position: Sequence[Index]) -> Scalar:
        """An element, inside a nest's body or outside any."""
        if (number := ops.known_number(tensor)) is not None:
            return Scalar.constant(number, tensor.dtype)
        return self.load(self.value(tensor), tensor.dtype, position)

    def stored(self, tensor: Tensor, position: Sequence[Index]) -> ir.Value:
        """An element as its tensor holds it, for an op that only moves it."""
        op, kind = tensor.producer, dtypes.to_storage(tensor.dtype)
        if isinstance(op, ops.ConstantOp) and tensor.size == 1:
            return values.constant(storage_array(op.elements).item(), kind)
        return self._element(self.value(tensor), position)

    def load(self, value: ir.Value, dtype: DType, position: Sequence[Index]) -> Scalar:
        return Scalar.load(self._element(value, position), dtype)

    def _element(self, value: ir.Value, position: Sequence[Index]) -> ir.Value:
        if 0 in value.type.shape:  # No point reads it, and an indexing map could not say so.
            return values.constant(0, value.type.element_type)
        return (self._nest.read if self._nest else shaped.extract)(value, position)

    def read_repeated(self, tensor: Tensor, point: Sequence[Index]) -> Scalar:
        """An element of an operand whose axes of size 1 repeat."""
        return self.read(tensor, repeated(tensor, point))

    def map(self, result: TensorType, element: Callable[[Point], Scalar]) -> ir.Value:
        """The tensor that holds `element(point)` at each point."""
        return self.move(result, lambda point: element(point).store(result.dtype))

    def move(self, result: TensorType, element: Callable[[Point], ir.Value]) -> ir.Value:
        """Like `map`, for elements that are already in their stored form."""
        destination = self.empty(result)
        builder = NestBuilder(self.shape(result.shape))
        stored = self._trace(builder, lambda: element(builder.point))
        return self._labelled(builder.finish(destination, lambda _: stored))

    def reduce(
        self,
        result: TensorType,
        extents: Sequence[Dim],
        initial: float,
        term: Callable[[Point, Point], Sequence[Scalar]],
        combine: Callable[..., Scalar],
        total_type: DType | None = None,
    ) -> ir.Value:
        """At each point, `total = combine(*term(point, inner), total)` for all of `extents`."""
        dtype = dtypes.arithmetic_type(result.dtype) if total_type is None else total_type

        def body(point: Point, inner: Point) -> Callable[[ir.Value], ir.Value]:
            terms = [x.cast(dtype) for x in term(point, inner)]
            return lambda total: combine(*terms, Scalar.load(total, dtype)).store(dtype)

        return self.accumulate(result, extents, initial, dtype, body)

    def accumulate(
        self,
        result: TensorType,
        extents: Sequence[Dim],
        initial: float,
        dtype: DType,
        body: Callable[[Point, Point], Callable[[ir.Value], ir.Value]],
    ) -> ir.Value:
        """`body` reads what it needs, and gives the function that updates a total of `dtype`."""
        if 0 in extents:
            return self.map(result, lambda _: Scalar.constant(initial, dtype))
        start = values.constant(initial, dtypes.to_storage(dtype))
        totals = nest.fill(start, self.empty(TensorType(result.shape, dtype)))
        builder = NestBuilder(self.shape(result.shape), self.shape(extents))
        outer, inner = builder.point[: len(result.shape)], builder.point[len(result.shape) :]
        update = self._trace(builder, lambda: body(outer, inner))
        totals = self._labelled(builder.finish(totals, update))
        if dtype == result.dtype:
            return totals
        return self.map(result, lambda point: self.load(totals, dtype, point))

    def _trace(self, builder: NestBuilder, body: Callable[[], Any]) -> Any:
        self._nest = builder
        with ir.InsertionPoint(builder.block):
            traced = body()
        self._nest = None
        return traced

    def _labelled(self, result: ir.Value) -> ir.Value:
        nest.LABEL.set(result.owner, self._label)
        return result

    def kernel(self, results: Sequence[ir.Value]) -> Sequence[ir.Value]:
        """Mark a routine, or an `scf.forall` that a rule has scheduled itself, as a kernel."""
        self._labelled(results[0])
        return results
