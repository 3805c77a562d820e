"""A layer that is applied many times in a row, each time with weights of its own."""

from collections.abc import Callable, Sequence

from torch_mlir import ir

from terrace_dialects import bindings, dtypes
from terrace_dialects.definition import Names, Op, expect
from terrace_dialects.errors import NotSupported
from terrace_dialects.ops.base import LayerWeightOp, TensorOp, WeightOp
from terrace_dialects.ops.guards import RequireOp
from terrace_dialects.ops.indexing import NonZeroOp
from terrace_dialects.ops.quantization import DequantizeOp, QuantizeOp
from terrace_dialects.tensor import Tensor
from terrace_dialects.workspace import Workspace


class YieldOp(Op, name="yield", has_result=False, traits=[ir.IsTerminatorTrait]):
    """What one layer of a `terrace.repeat` gives to the next.

    `"terrace.yield"(%y) : (tensor<8x64xf32>) -> ()`
    """

    source: Tensor

    def check(self) -> None:
        expect(isinstance(self.operation.parent.opview, RepeatOp), "must end a terrace.repeat")


class RepeatOp(Op, name="repeat"):
    """Apply the body `count` times, first to `source` and then to its own result.

    Each time, a `terrace.layer_weight` stands for its next weight. `names` lists the source ops
    of each layer in turn, and the body's locations are those of the first.

    `"terrace.repeat"(%x) ({ ^bb0(%h: tensor<8xf32>): ... }) {count = 2, names = ["a/fc", "b/fc"]}`
    """

    source: Tensor
    count: int
    names: Names
    body: ir.Region

    @property
    def block(self) -> ir.Block:
        return bindings.body_of(self)

    def renamings(self) -> list[dict[str, str]]:
        """For each layer, its names by those of the first."""
        names, count = self.names, self.count
        size = len(names) // count
        layers = (names[number * size : (number + 1) * size] for number in range(count))
        return [dict(zip(names, own, strict=False)) for own in layers]

    def check(self) -> None:
        expect(self.count > 0, "needs a positive count")
        expect(len(self.names) % self.count == 0, "needs as many names for each layer")
        expect(len(self.body.blocks) == 1, "must hold one block")
        end = list(self.block.operations)[-1]
        expect(isinstance(end, YieldOp), "must end in a terrace.yield")
        passed = (self.result, *self.block.arguments, *end.operands)
        kinds = [value.type for value in passed]
        expect(kinds == [self.operands[0].type] * 3, "must take and give tensors of one type")


def _can_be_repeated(op: ir.OpView) -> bool:
    """A size from data would be another in each layer, and levels move from layer to layer."""
    is_plain = isinstance(op, TensorOp | WeightOp | LayerWeightOp | RequireOp)
    return is_plain and not isinstance(op, NonZeroOp | QuantizeOp | DequantizeOp)


def repeat_layer(
    source: Tensor, names: Sequence[Sequence[str]], layer: Callable[[Tensor], Tensor]
) -> Tensor:
    """`names` has a list for each layer. If this is refused, nothing has been built."""
    workspace = Workspace.current()
    symbol_count = workspace.symbol_count
    with bindings.draft_block([source.value.type]) as block:
        try:
            with ir.InsertionPoint(block):
                result = layer(Tensor(block.arguments[0]))
                body = list(block.operations)
                YieldOp.create(source=result)
        finally:  # Symbols also number the random ops, whose values must not depend on this trial.
            workspace.symbol_count = symbol_count
        is_random = workspace.seed in [Tensor(x) for x in bindings.captured_values(body)]
        is_plain = dtypes.is_float(source.dtype) and all(map(_can_be_repeated, body))
        if is_random or not is_plain or result.type != source.type:
            raise NotSupported("this layer cannot be repeated")
        flat = [name for own in names for name in own]
        op = RepeatOp.create([source.value.type], source=source, count=len(names), names=flat)
        block.append_to(op.body)
    for inner in body:
        if isinstance(inner, RequireOp):
            inner.move_before(op)
    return Tensor(op.result)
