"""Refusing an operand that decides a rank or an axis, and finding what would make it constant."""

from collections.abc import Iterable

from torch_mlir import ir

from terrace.frontends.assembly import Refused
from terrace_dialects import bindings, ops
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dim_text, dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor


class ConstantsNeeded(Refused):
    """Nothing was refused except for want of the values of the inputs in `wanted`."""

    wanted: list[str]


class NotConstant(NotSupported):
    """`what` is needed at compile time, but is computed from `sources` when the model runs.

    They are traced at once, since the ops of an unfinished subgraph do not outlive the exception.
    """

    def __init__(self, what: str, sources: Iterable[Tensor | Dim]) -> None:
        super().__init__(f"{what} must be known at compile time")
        self.arguments: set[int] = set()
        self.symbols: set[dims.Expr] = set()
        self.varies_in_loop = False
        self._trace(list(sources))

    def _trace(self, pending: list[Tensor | Dim]) -> None:
        function = ir.InsertionPoint.current.block.owner
        while bindings.op_name(function) != "func.func":
            function = function.operation.parent.opview
        definitions, seen = _symbol_definitions(function), set()
        while pending:
            if (item := pending.pop()) in seen:
                continue
            seen.add(item)
            if not isinstance(item, Tensor):
                for symbol in dims.symbols_in(item):
                    if symbol in definitions:
                        pending += _read_by(definitions[symbol])
                    elif dims.is_data_symbol(symbol):
                        self.varies_in_loop = True
                    else:
                        self.symbols.add(symbol)
            elif item.producer is not None:
                pending += [*item.shape, *_read_by(item.producer)]
            elif item.value.owner == bindings.body_of(function):
                self.arguments.add(ir.BlockArgument(item.value).arg_number)
            else:
                self.varies_in_loop = True

    def inputs(self, names: list[str]) -> list[str]:
        """Those of the entry function's arguments whose values would help."""
        return [] if self.varies_in_loop else [*{names[i]: None for i in sorted(self.arguments)}]

    def advice(self, names: list[str]) -> str:
        if self.varies_in_loop:
            return f"{self}, but may change from one trip of a loop to the next"
        inputs = ", ".join(map(repr, self.inputs(names)))
        symbols = ", ".join(sorted(repr(dim_text.display(symbol)) for symbol in self.symbols))
        if inputs:
            return f"{self}; pass {inputs} in `constants`"
        if symbols:
            return f"{self}; give a size for {symbols} in `shapes`"
        return f"{self}, but is computed by ops that are not evaluated until the model runs"


def _symbol_definitions(function: ir.OpView) -> dict[Dim, ir.OpView]:
    """The op that defines each data symbol, except those of a loop that is being built."""
    found: dict[Dim, ir.OpView] = {}
    for op in bindings.walk(function):
        if isinstance(op, ops.ReadSizesOp):
            found.update(dict.fromkeys(op.symbols, op))
        elif isinstance(op, ops.NonZeroOp) or bindings.op_name(op) in ("scf.if", "scf.while"):
            for size in (size for result in op.results for size in Tensor(result).shape):
                if dims.is_data_symbol(size):
                    found.setdefault(size, op)
    return found


def _read_by(op: ir.OpView) -> list[Tensor | Dim]:
    read: list[Tensor | Dim] = []
    for value in bindings.captured_values([op]):
        is_flag = not isinstance(value.type, ir.RankedTensorType)
        read.append(Tensor(value.owner.operands[0] if is_flag else value))
    if isinstance(op, ops.SizesOp):
        read += op.values
    if isinstance(op, ops.SliceOp):
        read += op.starts + op.steps
    return read
