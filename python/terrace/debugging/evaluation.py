"""The dialect's ops in NumPy, one at a time, with none of the passes in between."""

import itertools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch_mlir import ir

from terrace.debugging.graph import reached_from
from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.definition import Dims
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor, TensorType

Arrays = dict[Tensor, np.ndarray]
Sizes = Mapping[dims.Expr, dims.Dim]


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    wide = dtypes.F64 if dtypes.is_float(left.dtype) else dtypes.I64
    return left.astype(wide) @ right.astype(wide)


def _windows(op: Any, x: np.ndarray, window: Sequence[int]) -> Iterator[tuple[Any, np.ndarray]]:
    """Each place in the window, and the element there of every window."""
    for place in np.ndindex(*window):
        axes = zip(place, op.dilations, op.strides, op.tensor.shape[1:-1], strict=True)
        yield place, x[:, *(slice(i * gap, i * gap + n * step, step) for i, gap, step, n in axes)]


def _conv(op: ops.ConvOp, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    def grouped(array: np.ndarray) -> np.ndarray:
        rows, columns = math.prod(array.shape[:-1]), array.shape[-1] // op.groups
        return array.reshape(rows, op.groups, columns).swapaxes(0, 1)

    windows = _windows(op, x, weights.shape[:-2])
    totals = sum(_product(grouped(part), grouped(weights[place])) for place, part in windows)
    return np.swapaxes(totals, 0, 1).reshape(op.tensor.type.static_shape)


def _pool(op: ops.PoolOp, x: np.ndarray) -> np.ndarray:
    combine: Any = ops.KINDS[op.kind].on_arrays
    wide = x.astype(dtypes.arithmetic_type(x.dtype))
    return combine.reduce([part for _, part in _windows(op, wide, op.window)])


def _scan(op: ops.ScanOp, x: np.ndarray) -> np.ndarray:
    combine: Any = ops.KINDS[op.kind].on_arrays
    return combine.accumulate(x, 1)


def _sizes(op: ops.SizesOp) -> np.ndarray:
    values = np.array(op.values, dtypes.I64)
    return (values / op.divisors if op.divisors else values).reshape(op.tensor.type.static_shape)


_RULES: dict[type, Callable[..., np.ndarray]] = {
    ops.MatmulOp: lambda _, left, right: _product(left, right),
    ops.ConvOp: _conv,
    ops.PoolOp: _pool,
    ops.ScanOp: _scan,
    ops.SizesOp: _sizes,
}
"""For the ops that are not folded, and so have no `evaluate` that serves."""


def operands_of(tensor: Tensor) -> list[Tensor]:
    """With those that its op's regions capture."""
    op = tensor.producer
    values = [] if op is None else bindings.captured_values([op])
    return [Tensor(x) for x in values if isinstance(x.type, ir.RankedTensorType)]


def between(wanted: Iterable[Tensor], known: Container[Tensor]) -> list[Tensor]:
    """What must be computed on the way from `known` to `wanted`, in no order."""
    return [x for x in reached_from(wanted, operands_of, known.__contains__) if x not in known]


def _dims_of(op: ops.TensorOp) -> dict[str, Sequence[dims.Dim]]:
    names = [name for name, kind in op.FIELDS.items() if kind == Dims]
    return {name: getattr(op, name) for name in names}


def can_evaluate(tensor: Tensor) -> bool:
    """Not so a loop, a sort or a scatter, or an op with sizes that come from other data."""
    op = tensor.producer
    if not isinstance(op, ops.TensorOp) or isinstance(op, ops.ConstantOp):
        return ops.is_constant(tensor)
    if type(op) not in _RULES and type(op).evaluate is ops.TensorOp.evaluate:
        return False
    shown = {dim for operand in operands_of(tensor) for dim in operand.shape}
    used = map(dims.symbols_in, itertools.chain(tensor.shape, *_dims_of(op).values()))
    return all(x in shown for x in itertools.chain(*used) if dims.is_data_symbol(x))


def sizes_in(arrays: Mapping[Tensor, np.ndarray]) -> dict[dims.Expr, dims.Dim]:
    """The symbols whose values the arrays' shapes show."""
    pairs = (p for x, array in arrays.items() for p in zip(x.shape, array.shape, strict=False))
    return {dim: size for dim, size in pairs if isinstance(dim, dims.Expr) and dims.is_symbol(dim)}


def with_fixed_sizes(op: ops.TensorOp, sizes: Sizes) -> ops.TensorOp:
    """A copy at the insertion point, on the same operands."""

    def fixed(given: Sequence[dims.Dim]) -> tuple[dims.Dim, ...]:
        return tuple(dims.substitute(dim, sizes) for dim in given)

    fields = op.fields() | {name: fixed(given) for name, given in _dims_of(op).items()}
    return op.create([TensorType(fixed(op.tensor.shape), op.tensor.dtype).to_mlir()], **fields)


def _nudged(op: ops.QuantizeOp, x: np.ndarray, scale: np.ndarray, share: float) -> np.ndarray:
    """By a share of the largest value, but not of one that is far beyond the levels."""
    steps = np.abs(x / scale)
    levels = dtypes.highest(op.tensor.dtype) - dtypes.lowest(op.tensor.dtype)
    largest = min(float(steps.max(initial=0, where=np.isfinite(steps))), levels)
    return x + share * largest * scale


def _apply(op: ops.TensorOp, operands: list[np.ndarray], sizes: Sizes, nudge: float) -> np.ndarray:
    if isinstance(op, ops.QuantizeOp) and nudge:
        operands[0] = _nudged(op, operands[0], operands[1], nudge)
    with ir.InsertionPoint(op):
        fixed = with_fixed_sizes(op, sizes)
    try:
        result = _RULES.get(type(op), type(op).evaluate)(fixed, *operands)
    finally:
        fixed.erase()
    if result is None:
        raise NotSupported(f"{bindings.op_name(op)} has no result for these operands")
    return np.asarray(result).astype(op.tensor.dtype, copy=False)


def evaluate(wanted: Sequence[Tensor], given: Arrays, sizes: Sizes, nudge: float = 0) -> Arrays:
    """`nudge` is added to whatever is quantized, as a share of its largest value."""
    known, sizes, pending = dict(given), {**sizes, **sizes_in(given)}, list(wanted)
    while pending:
        if (tensor := pending[-1]) in known:
            pending.pop()
        elif ops.is_constant(tensor):
            known[tensor] = np.asarray(ops.known_value(tensor))
        elif not isinstance(op := tensor.producer, ops.TensorOp) or not can_evaluate(tensor):
            raise NotSupported(f"NumPy has no rule for {bindings.producer_name(tensor.value)}")
        elif missing := [x for x in operands_of(tensor) if x not in known]:
            pending += missing
        else:
            with np.errstate(all="ignore"):
                known[tensor] = _apply(op, [known[Tensor(x)] for x in op.operands], sizes, nudge)
            sizes |= sizes_in({tensor: known[tensor]})
    return {tensor: known[tensor] for tensor in wanted}
