"""Replacing and erasing ops, in time that is linear in the size of the graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_dialects.tensor import Tensor
from terrace_passes import focus

Pattern = Callable[[Any], Tensor | None]


@contextmanager
def before(op: ir.OpView, location: ir.Location | None = None) -> Iterator[None]:
    """Build in front of `op`, under its source location unless another is given."""
    own = op.location
    with ir.InsertionPoint(op), location or own, focus.on(own):
        yield


def replace(op: ir.OpView, results: Sequence[ir.Value]) -> None:
    for old, new in zip(op.results, results, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


def rewrite(module: ir.Module, patterns: Mapping[type, Pattern]) -> None:
    """Offer each op, in program order, to the pattern for its class.

    A pattern returns a replacement, or None before it has built anything. New ops are not
    offered again, so one sweep must be enough: operands have already been rewritten.
    """

    @cache
    def pattern_for(own: type) -> Pattern | None:
        return next((patterns[kind] for kind in own.__mro__ if kind in patterns), None)

    for op in bindings.walk(module.operation):
        if (pattern := pattern_for(type(op))) is None:  # type: ignore[arg-type]
            continue
        with before(op):
            replacement = pattern(op)
        if replacement is not None:
            replace_and_prune(op, replacement)


def replace_and_prune(op: ir.OpView, replacement: Tensor) -> None:
    """Dead producers go at once, so that later patterns can trust the number of uses."""
    op.result.replace_all_uses_with(replacement.value)
    _prune(op)


def set_operand(op: ir.OpView, position: int, new: Tensor) -> None:
    old = bindings.producer(op.operands[position])
    op.operands[position] = new.value
    if _is_pure(old) and bindings.is_unused(old):
        _prune(old)


def _prune(op: ir.OpView) -> None:
    pending = [op]
    while pending:
        dead = pending.pop()
        producers = dict.fromkeys(map(bindings.producer, dead.operands))
        dead.erase()
        pending += [p for p in producers if _is_pure(p) and bindings.is_unused(p)]


def _is_pure(op: ir.OpView | None) -> bool:
    return isinstance(op, ops.TensorOp | ops.AnyWeight) and not isinstance(op, ops.NonZeroOp)


def folded(tensor: Tensor) -> Tensor:
    """Its value now, if it is one op on constants, so that the next pattern sees a constant."""
    op = tensor.producer
    if not isinstance(op, ops.TensorOp) or not op.operands:
        return tensor
    operands = list(map(Tensor, op.operands))
    if not all(map(ops.is_constant, operands)):
        return tensor
    if (arrays := ops.fold_layers(op, list(map(ops.layer_values, operands)))) is None:
        return tensor
    constant = ops.layer_constant(arrays, tensor.dtype, ops.weight_names(*operands))
    if bindings.is_unused(op):
        op.erase()
    return constant


def has_one_use(tensor: Tensor) -> bool:
    uses = iter(tensor.value.uses)
    return next(uses, None) is not None and next(uses, None) is None


def recompute(value: ir.Value, known: dict[ir.Value, ir.Value]) -> ir.Value:
    """Repeat on the host the few ops by which a kernel works out one of its sizes."""
    if value not in known:
        for operand in value.owner.operands:
            recompute(operand, known)
        bindings.clone(value.owner, known)
    return known[value]
