"""Tensors that last from one call to the next. The module's `terrace.states` describes them."""

from torch_mlir import ir

from terrace_dialects import dtypes
from terrace_dialects.definition import PURE, Op, expect
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor, TensorType


class StateOp(Op, name="state", traits=PURE):
    """What the last call left in the state of this `key`. It lasts until `place-state`.

    `"terrace.state"() {key = "hidden"} : () -> tensor<1x64xf32>`
    """

    key: str

    def check(self) -> None:
        expect(self.result.type.has_static_shape, "must have a static shape")


class AssignOp(Op, name="assign", has_result=False):
    """Leave `value` in `state` for the next call. This call still reads the old one there.

    `"terrace.assign"(%state, %new) : (tensor<1x64xf32>, tensor<1x64xf32>) -> ()`
    """

    state: ir.Value
    value: ir.Value

    def check(self) -> None:
        expect(isinstance(self.state.owner, StateOp), "can only assign to a terrace.state")
        expect(self.value.type == self.state.type, f"needs a value of {self.state.type}")
        expect(self.operation.parent.name == "func.func", "cannot be in a branch or a loop")


class ReadLengthOp(Op, name="read_length", has_result=False):
    """Give `symbol` its value from a state that counts how much of some others is filled.

    `"terrace.read_length"(%count) {symbol = "past"} : (tensor<i64>) -> ()`
    """

    source: Tensor
    symbol: Dim

    def check(self) -> None:
        expect(self.source.type == TensorType((), dtypes.I64), "needs an int64 scalar")
        expect(dims.is_symbol(self.symbol), "can only define a symbol")


class DuplicateOp(Op, name="duplicate", traits=PURE):
    """From `legalize` on: the same tensor in a buffer of its own, unless that proves needless.

    `"terrace.duplicate"(%cache) : (tensor<64x8xf32>) -> tensor<64x8xf32>`
    """

    source: ir.Value


class CopyOp(Op, name="copy", has_result=False):
    """Copy a whole buffer of a fixed size into another.

    `"terrace.copy"(%new, %state) : (memref<64xf32>, memref<64xf32>) -> ()`
    """

    source: ir.Value
    destination: ir.Value

    def check(self) -> None:
        expect(self.source.type == self.destination.type, "needs two like memrefs")


class StatesOp(Op, name="states"):
    """The caller's block that holds every state.

    `"terrace.states"() : () -> memref<4096xi8>`
    """


class ChangeOp(Op, name="change", has_result=False):
    """From here on, a call that fails leaves the state half written.

    `"terrace.change"() : () -> ()`
    """
