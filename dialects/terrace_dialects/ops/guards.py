"""Facts about sizes that must be checked or read while the model runs."""

import numpy as np

from terrace_dialects import bindings, dtypes, limits
from terrace_dialects.definition import Dims, Op, expect
from terrace_dialects.errors import IllFormed
from terrace_dialects.ops.base import (
    INLINE_LIMIT,
    TensorOp,
    constant,
    fold,
    inline_value,
    known_value,
)
from terrace_dialects.shapes import dims, wrapping
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor
from terrace_dialects.workspace import Workspace

_LONGEST_CHAIN = 256
"""Of the ops that compute one shape."""
_SMALL_SIZE = 32
"""Arithmetic that wraps around on sizes as small as this is meant to."""


class RequireOp(Op, name="require", has_result=False):
    """Fail the call with an input error unless `condition` is non-zero.

    Each `{}` in the message stands for one of `values`, as in Python's `str.format`.

    `"terrace.require"() {condition = "(m == n)", message = "{} is not {}", values = ["m", "n"]}`
    """

    condition: Dim
    message: str
    values: Dims

    def check(self) -> None:
        check_placeholders(self.message, len(self.values))


def check_placeholders(message: str, count: int) -> None:
    found = message.replace("{{", "").count("{}")
    expect(found == count, f"has {count} values for {found} placeholders")


def require(condition: Dim, message: str, *values: Dim) -> None:
    """Check a condition now if it can be decided, and otherwise when the model runs."""
    if condition == 0:
        raise IllFormed(message.format(*values))
    if dims.bounds(condition)[0] <= 0:
        RequireOp.create(condition=condition, message=message, values=values)


def literal_text(text: str) -> str:
    """Make `text` safe to put in a message that has placeholders."""
    return text.replace("{", "{{").replace("}", "}}")


def assume_no_wrapping(sizes: np.ndarray, dtype: dtypes.DType) -> bool:
    """Whether the sizes are all but sure to fit `dtype`. If so, a call checks that they do."""
    if dtype != dtypes.I32:
        return dtype != dtypes.I64 or all(map(wrapping.stays_in_int64, _as_dims(sizes)))
    items = _as_dims(sizes)
    if not all(map(wrapping.stays_in_int32, items)):
        return False
    _require_int32(items)
    return True


def _as_dims(sizes: np.ndarray) -> list[Dim]:
    return [item if isinstance(item, dims.Expr) else int(item) for item in sizes.flat]


def _require_int32(sizes: list[Dim]) -> None:
    for size in sizes:
        for fits in (dims.less(size, 2**31), dims.less_equal(-(2**31), size)):
            require(fits, "the size {} does not fit in int32", size)


def _computed_in_int32(tensor: Tensor) -> np.ndarray | None:
    """Sizes such as `h * w`, which are left to wrap as data, but which a shape needs exactly."""
    values: dict[Tensor, np.ndarray | None] = {}
    pending, narrow = [tensor], list[Dim]()
    for _ in range(2 * _LONGEST_CHAIN):
        item, op = pending[-1], pending[-1].producer
        if (value := inline_value(item)) is None:
            is_small = isinstance(item.size, int) and item.size <= INLINE_LIMIT
            if not (isinstance(op, TensorOp) and is_small):
                return None
            operands = [Tensor(operand) for operand in op.operands]
            if missing := [x for x in operands if x not in values]:
                pending.append(missing[0])
                continue
            if (value := fold(op, [values[x] for x in operands])) is None:
                return None
            if value.dtype == object and item.dtype == dtypes.I32:
                narrow += _as_dims(value)
            elif value.dtype == object and not op.keeps_exact(value):
                return None
        values[pending.pop()] = value
        if not pending:
            if not all(wrapping.stays_in_int32(size, _SMALL_SIZE) for size in narrow):
                return None
            _require_int32(narrow)
            return value
    return None


class ReadSizesOp(Op, name="read_sizes", has_result=False):
    """Give the elements of an integer tensor the names in `symbols`, for later shapes to use.

    `"terrace.read_sizes"(%shape) {symbols = ["_v0", "_v1"]} : (tensor<2xi64>) -> ()`
    """

    source: Tensor
    symbols: Dims

    def check(self) -> None:
        source, symbols = self.source, self.symbols
        expect(dtypes.is_integer(source.dtype), f"cannot read sizes from {source.type}")
        expect(source.size == len(symbols), f"needs a symbol for each element of {source.type}")
        expect(all(map(dims.is_data_symbol, symbols)), "can only define data symbols")


def read_sizes(tensor: Tensor) -> list[Dim]:
    """The elements of an integer tensor of static shape, as dimensions."""
    count = tensor.size
    assert isinstance(count, int)
    limits.check(count, limits.SIZES, "a list of {} sizes")
    known = known_value(tensor)
    if known is not None or (known := _computed_in_int32(tensor)) is not None:
        return _as_dims(known)
    op = tensor.producer
    if tensor.rank == 1 and bindings.producer_name(tensor.value) == "terrace.concat" and op:
        # One part that comes from data must not hide the sizes that are known.
        return [size for part in op.operands for size in read_sizes(Tensor(part))]
    symbols: list[Dim] = [Workspace.current().new_symbol(signed=True) for _ in range(count)]
    ReadSizesOp.create(source=tensor, symbols=symbols).check()
    return symbols


def named(size: Dim) -> Dim:
    """A new symbol for a size that is computed from data, to keep later expressions short."""
    if (
        isinstance(size, int)
        or dims.is_symbol(size)
        or not any(map(dims.is_data_symbol, dims.symbols_in(size)))
    ):
        return size
    symbol = Workspace.current().new_symbol(signed=dims.bounds(size)[0] < 0)
    ReadSizesOp.create(source=constant(size), symbols=[symbol])
    return symbol
