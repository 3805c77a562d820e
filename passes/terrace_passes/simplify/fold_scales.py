from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import F32, F64, I32
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import has_one_use, rewrite
from terrace_passes.framework import module_pass

_DEPTH = 8
"""The most ops between a dequantize and a quantize. A layer with a residual has five."""


def _constant(tensor: Tensor) -> np.ndarray | None:
    value = ops.known_value(tensor) if ops.is_constant(tensor) else None
    return value.astype(F64) if value is not None and np.isfinite(value).all() else None


@dataclass(frozen=True)
class _Levels:
    """Stored integers, less a zero point."""

    source: Tensor
    zero_point: Tensor | None = None

    def build(self) -> Tensor:
        return ops.dequantize(self.source, ops.constant(1, F32), self.zero_point)


@dataclass(frozen=True)
class _Sum:
    """Terms that are each multiplied by a constant, and a constant that is added to them."""

    terms: "list[tuple[_Levels | _Clamped, np.ndarray]]"
    offset: np.ndarray

    def __add__(self, other: "_Sum") -> "_Sum":
        return _Sum(self.terms + other.terms, self.offset + other.offset)

    def __mul__(self, factor: np.ndarray | float) -> "_Sum":
        return _Sum([(term, own * factor) for term, own in self.terms], self.offset * factor)

    @property
    def clamped(self) -> "_Clamped":
        """The same, with any positive factor taken inside the bounds."""
        (term, factor), *others = self.terms
        is_alone = not others and not self.offset.any() and factor.size == 1 and factor.item() > 0
        if not is_alone or not isinstance(term, _Clamped) or term.rounds:
            return _Clamped(self)
        return _Clamped(term.inner * factor, term.low * factor.item(), term.high * factor.item())

    def build(self) -> Tensor:
        total = ops.constant(self.offset, F32) if self.offset.any() or not self.terms else None
        for term, factor in self.terms:
            parts = term.build(), ops.constant(factor, F32)
            total = parts[0] * parts[1] if total is None else ops.elementwise("fma", *parts, total)
        assert total is not None
        return total


@dataclass(frozen=True)
class _Clamped:
    inner: _Sum
    low: float = -np.inf
    high: float = np.inf
    rounds: bool = False

    def within(self, low: float, high: float, rounds: bool = False) -> "_Clamped":
        low, high = np.clip([self.low, self.high], low, high).tolist()
        return _Clamped(self.inner, low, high, rounds)

    def build(self) -> Tensor:
        value = self.inner.build()
        value = value if self.low == -np.inf else ops.maximum(value, self.low)
        value = value if self.high == np.inf else ops.minimum(value, self.high)
        return ops.elementwise("round", value) if self.rounds else value


def _only(term: _Levels | _Clamped) -> _Sum:
    return _Sum([(term, np.ones(()))], np.zeros(()))


def _combined(kind: str, left: _Sum, right: _Sum) -> _Sum | None:
    if kind in ("add", "sub"):
        return left + right * (1 if kind == "add" else -1)
    left, right = (right, left) if kind != "div" and not left.terms else (left, right)
    if right.terms or not left.terms:
        return None
    if kind == "mul" or (kind == "div" and right.offset.all()):
        return left * (right.offset if kind == "mul" else 1 / right.offset)
    if kind in ("max", "min") and right.offset.size == 1:
        bound = right.offset.item()
        return _only(left.clamped.within(*(bound, np.inf) if kind == "max" else (-np.inf, bound)))
    return None


class _Folder:
    def __init__(self) -> None:
        self._latest: dict[Tensor, _Sum] = {}
        """The levels of the last quantize, which are still in registers when the next one runs."""

    def _dequantized(self, op: ops.DequantizeOp) -> _Sum | None:
        levels, scale, zero_point = op.source, _constant(op.scale), _constant(op.zero_point)
        if scale is None:
            return None
        if zero_point is None or levels.dtype == I32:  # Totals are too large to subtract as floats.
            return _only(_Levels(levels, op.zero_point)) * scale
        held = self._latest.get(levels) if has_one_use(levels) else None
        return ((held or _only(_Levels(levels))) + _Sum([], -zero_point)) * scale

    def _sum_of(self, real: Tensor, depth: int = _DEPTH) -> _Sum | None:
        """If it is made of nothing but dequantized tensors and constants."""
        op = real.producer
        if (value := _constant(real)) is not None:
            return _Sum([], value)
        if real.dtype != F32 or not depth or not has_one_use(real):
            return None
        if isinstance(op, ops.DequantizeOp):
            return self._dequantized(op)
        if not isinstance(op, ops.BinaryOp):
            return None
        left, right = (self._sum_of(x, depth - 1) for x in op.inputs)
        return _combined(op.kind, left, right) if left and right else None

    def fold(self, op: ops.QuantizeOp) -> Tensor | None:
        """quantize(relu(dequantize(t, s) + b), u) -> quantize(t * (s / u) + b / u, 1)"""
        scale, zero_point = _constant(op.scale), ops.known_number(op.zero_point)
        real, self._latest = self._sum_of(op.source), {}
        if not real or not real.terms or scale is None or not scale.all() or zero_point is None:
            return None
        steps, dtype = (real * (1 / scale)).clamped, op.tensor.dtype
        low, high = dtypes.lowest(dtype) - zero_point, dtypes.highest(dtype) - zero_point
        needed = _Clamped(
            steps.inner,
            steps.low if steps.low > low else -np.inf,
            steps.high if steps.high < high else np.inf,
        )
        levels = ops.quantize(needed.build(), 1, op.zero_point)
        if not any(isinstance(term, _Clamped) for term, _ in steps.inner.terms):
            rounded = _only(steps.within(low, high, rounds=True))
            self._latest = {levels: rounded + _Sum([], np.array(float(zero_point)))}
        return levels


@module_pass
def fold_scales(module: ir.Module) -> None:
    """Merge the scales between dequantize and quantize, so that each term takes one multiply-add.

    Every rounding to a level stays. A bound goes if the levels' own range is as tight.
    """
    rewrite(module, {ops.QuantizeOp: _Folder().fold})
