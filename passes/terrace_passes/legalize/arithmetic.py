"""Lowerings of elementwise ops and reductions."""

from collections.abc import Callable, Sequence

import numpy as np
from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import F32, I32, I64, DType
from terrace_dialects.shapes import dims
from terrace_passes.builders import control, index, nest, values
from terrace_passes.builders.index import Point
from terrace_passes.builders.scalar import Scalar
from terrace_passes.legalize import elementary
from terrace_passes.legalize.lowering import Lowering, lowers

_LONG_SUM = 4096
"""A float sum that may have more terms than this is accumulated in f64, to stay accurate."""


def _divide(a: Scalar, b: Scalar, remainder: bool) -> Scalar:
    name = "arith." + ("rem" if remainder else "div") + a.pick("f", "si", "ui")
    if a.is_float:
        return a.op(name, b)
    ops.CheckOp.create(condition=b.ne(0).value, values=[], message="integer division by zero")
    # The processor traps on a zero divisor, and on the lowest integer divided by -1.
    if not a.is_signed:
        return a.op(name, b.eq(0).select(b.like(1), b))
    result = a.op(name, (b.eq(0) | b.eq(-1)).select(b.like(1), b))
    return result if remainder else b.eq(-1).select(-a, result)


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    if base.is_float:
        return base.op("math.powf", exponent)
    # Square and multiply, once for each bit of the exponent.
    result, square = base.like(1), base
    for bit in range(8 * base.dtype.itemsize - base.is_signed):
        result = (exponent & (1 << bit)).ne(0).select(result * square, result)
        square *= square
    if not base.is_signed:
        return result
    vanishes = (exponent < 0) & base.ne(1) & base.ne(-1)
    return vanishes.select(base.like(0), result)


def _shift(a: Scalar, amount: Scalar, name: str) -> Scalar:
    """LLVM leaves a shift by the full width or more undefined. Ours shifts every bit out."""
    bits = 8 * a.dtype.itemsize
    in_range = (amount.like(0) <= amount) & (amount < bits)
    beyond = a.op(name, bits - 1) if name == "arith.shrsi" else a.like(0)
    return in_range.select(a.op(name, amount & (bits - 1)), beyond)


def _extremum(name: str) -> Callable[[Scalar, Scalar], Scalar]:
    def pick(a: Scalar, b: Scalar) -> Scalar:
        if a.is_float:  # NaN propagates. Ordering -0 below +0 would triple the cost on x86.
            return a.op(f"arith.{name}imumf", b, fastmath=values.fastmath("nsz"))
        return a.op(f"arith.{name}{'si' if a.is_signed else 'ui'}", b)

    return pick


def _quantize(x: Scalar, scale: Scalar, zero_point: Scalar, levels: DType) -> Scalar:
    """Adding 1.5 times a large power of two leaves the nearest integer in the low bits."""
    steps, offset = x / scale, zero_point.cast(x.dtype)
    low, high = (x.like(end(levels)) - offset for end in (dtypes.lowest, dtypes.highest))
    steps = (low < steps).select(steps, low)
    steps = (steps < high).select(steps, high)
    bits = (steps + 1.5 * 2 ** np.finfo(x.dtype).nmant).bitcast(I32 if x.dtype == F32 else I64)
    return bits.cast(zero_point.dtype) + zero_point


def _dequantize(x: Scalar, scale: Scalar, zero_point: Scalar) -> Scalar:
    wide = scale.dtype if x.is_float else I32
    return (x.cast(wide) - zero_point.cast(wide)).cast(scale.dtype) * scale


def _unary(name: str) -> Callable[[Scalar], Scalar]:
    return lambda a: a.op(name)


SCALAR_RULES: dict[str, Callable[..., Scalar]] = {
    **{name: _unary(f"math.{name}") for name, kind in ops.KINDS.items() if kind.arity == 1},
    **{name: getattr(elementary, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "erf")},
    "round": _unary("math.roundeven"),
    "neg": lambda a: -a,
    "abs": lambda a: a.op("math.absf") if a.is_float else (a < 0).select(-a, a),
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: _divide(a, b, remainder=False),
    "rem": lambda a, b: _divide(a, b, remainder=True),
    "pow": _power,
    "atan2": lambda a, b: a.op("math.atan2", b),
    "min": _extremum("min"),
    "max": _extremum("max"),
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a.op("arith.xori", b),
    "shl": lambda a, b: _shift(a, b, "arith.shli"),
    "shr": lambda a, b: _shift(a, b, "arith.shrsi" if a.is_signed else "arith.shrui"),
    "dequantize": _dequantize,
    "eq": lambda a, b: a.eq(b),
    "ne": lambda a, b: a.ne(b),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "fma": Scalar.multiply_add,
    "select": lambda condition, a, b: condition.select(a, b),
}


def overlap(a: Sequence[Scalar], b: Sequence[Scalar]) -> Scalar:
    """The intersection of two boxes, over their union."""
    low, high = SCALAR_RULES["min"], SCALAR_RULES["max"]
    sides = [high(low(a[i + 2], b[i + 2]) - high(a[i], b[i]), a[0].like(0)) for i in range(2)]
    shared = sides[0] * sides[1]
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return shared / (first + second - shared)


@lowers(ops.UnaryOp)
@lowers(ops.BinaryOp)
@lowers(ops.SelectOp)
@lowers(ops.FmaOp)
@lowers(ops.DequantizeOp)
def _elementwise(to: Lowering, op: ops.ElementwiseOp) -> ir.Value:
    rule, inputs = SCALAR_RULES[op.kind], op.inputs
    return to.map(op.tensor.type, lambda i: rule(*(to.read_repeated(x, i) for x in inputs)))


@lowers(ops.QuantizeOp)
def _levels(to: Lowering, op: ops.QuantizeOp) -> ir.Value:
    """In a register a small integer is a byte, which does not tell its range."""

    def element(point: Point) -> Scalar:
        x, scale, zero_point = (to.read_repeated(operand, point) for operand in op.inputs)
        return _quantize(x, scale, zero_point, op.tensor.dtype)

    return to.map(op.tensor.type, element)


@lowers(ops.CastOp)
def _cast(to: Lowering, op: ops.CastOp) -> ir.Value:
    return to.map(op.tensor.type, lambda i: to.read(op.source, i))


@lowers(ops.BitcastOp)
def _bitcast(to: Lowering, op: ops.BitcastOp) -> ir.Value:
    """The elements bypass `Scalar`, whose conversions would not keep the bits of a NaN."""
    source, stored = to.value(op.source), dtypes.to_storage(op.dtype)
    if source.type.element_type == stored:
        return source
    return nest.copy(source, stored)


def _reduce_by_kind(
    to: Lowering,
    op: ops.ReduceOp | ops.PoolOp | ops.AdaptivePoolOp,
    extents: dims.Shape,
    term: Callable[[Point, Point], Scalar],
) -> ir.Value:
    result = op.tensor.type
    is_long = op.kind == "add" and dims.bounds(dims.product(extents))[1] > _LONG_SUM
    total_type = dtypes.F64 if is_long and dtypes.is_float(result.dtype) else None
    initial = ops.identity_of(op.kind, result.dtype)
    combine = SCALAR_RULES[op.kind]
    return to.reduce(result, extents, initial, lambda i, k: [term(i, k)], combine, total_type)


@lowers(ops.ReduceOp)
def _reduce(to: Lowering, op: ops.ReduceOp) -> ir.Value:
    source, axes = op.source, op.axes

    def term(point: Point, inner: Point) -> Scalar:
        reduced = dict(zip(axes, inner, strict=True))
        return to.read(source, [reduced.get(axis, i) for axis, i in enumerate(point)])

    return _reduce_by_kind(to, op, tuple(source.shape[axis] for axis in axes), term)


def window_position(op: ops.PoolOp | ops.ConvOp, point: Point, offsets: Point) -> Point:
    axes = zip(point[1:-1], op.strides, offsets, op.dilations, strict=False)
    return [i * stride + k * dilation for i, stride, k, dilation in axes]


@lowers(ops.PoolOp)
def _pool(to: Lowering, op: ops.PoolOp) -> ir.Value:
    def term(point: Point, offsets: Point) -> Scalar:
        return to.read(op.source, [point[0], *window_position(op, point, offsets), point[-1]])

    return _reduce_by_kind(to, op, op.window, term)


@lowers(ops.AdaptivePoolOp)
def _adaptive_pool(to: Lowering, op: ops.AdaptivePoolOp) -> ir.Value:
    """Loop over the largest window, and skip what lies beyond the end of a smaller one."""
    source = op.source
    sizes = list(zip(source.shape[1:-1], op.shape[1:-1], strict=True))
    largest = tuple(n // m if n % m == 0 else dims.ceildiv(n, m) + 1 for n, m in sizes)
    skipped = ops.identity_of(op.kind, source.dtype)

    def term(point: Point, offsets: Point) -> Scalar:
        position, inside = [], Scalar.constant(1, dtypes.BOOL)
        for i, offset, (n, m) in zip(point[1:-1], offsets, map(to.shape, sizes), strict=True):
            position.append(i * n // m + offset)
            inside &= Scalar(index.compare("slt", position[-1] * m, (i + 1) * n), dtypes.BOOL)
        (element,) = control.if_else(
            inside.value,
            lambda: [to.read(source, [point[0], *position, point[-1]]).value],
            lambda: [Scalar.constant(skipped, source.dtype).value],
        )
        return Scalar(element, dtypes.arithmetic_type(source.dtype))

    return _reduce_by_kind(to, op, largest, term)
