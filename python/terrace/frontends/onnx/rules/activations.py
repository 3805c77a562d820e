"""Activation functions, softmax among them."""

from collections.abc import Callable, Sequence

import numpy as np

from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.tensor import Tensor

_LARGEST = float(np.finfo(np.float32).max)

_softsign = composites.rounds_once(lambda x: x / (1 + ops.elementwise("abs", x)))
_mish = composites.rounds_once(lambda x: x * ops.elementwise("tanh", composites.softplus(x)))
_hard_swish = composites.rounds_once(lambda x: x * composites.hard_sigmoid(x))

rule("Relu")(lambda node, x: composites.relu(x))
rule("Sigmoid")(lambda node, x: composites.sigmoid(x))
rule("Softplus")(lambda node, x: composites.softplus(x))
rule("Softsign")(lambda node, x: _softsign(x))
rule("Mish")(lambda node, x: _mish(x))
rule("HardSwish")(lambda node, x: _hard_swish(x))
rule("HardSigmoid")(lambda node, x, *, alpha=0.2, beta=0.5: composites.hard_sigmoid(x, alpha, beta))
rule("LeakyRelu")(lambda node, x, *, alpha=0.01: composites.leaky_relu(x, alpha))
rule("PRelu")(lambda node, x, slope: composites.leaky_relu(x, ops.stretch(slope, x.shape)))
rule("Elu")(lambda node, x, *, alpha=1.0: composites.elu(x, alpha))
rule("Selu")(
    lambda node, x, *, alpha=1.6732631921768188, gamma=1.0507010221481323: composites.elu(
        x, alpha, gamma
    )
)
rule("ThresholdedRelu", since=10)(lambda node, x, *, alpha=1.0: ops.select(x > alpha, x, 0))
rule("Clip")(lambda node, x, *, min=-_LARGEST, max=_LARGEST: composites.clamp(x, min, max))


@rule("Clip", since=11)
def clip(node: Node, x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    low, high = (None if bound is None else ops.reshape(bound, ()) for bound in (min, max))
    return composites.clamp(x, low, high)


@rule("Gelu")
def gelu(node: Node, x: Tensor, *, approximate: str = "none") -> Tensor:
    expect(approximate in ("none", "tanh"), f"{approximate!r} is not an approximation")
    return composites.gelu(x, approximate == "tanh")


@rule("Shrink", since=9)
def shrink(node: Node, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    """The function body would round both attributes to integers for an integer tensor."""
    y = ops.widen(x) if dtypes.is_float(x.dtype) else ops.cast(x, dtypes.F64)
    return ops.cast(ops.select(y < -lambd, y + bias, ops.select(y > lambd, y - bias, 0)), x.dtype)


def _hardmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`axes` are neighbours, and act as one."""
    first, end = x.axis(axes[0]), x.axis(axes[-1]) + 1
    length = composites.count_along(x, axes)
    rows = ops.reshape(x, (*x.shape[:first], length, *x.shape[end:]))
    is_best = ops.equal(rows, ops.reduce("max", rows, [first])) | composites.is_nan(rows)
    positions = ops.positions_along(rows.shape, first)
    winner = ops.reduce("min", ops.select(is_best, positions, length), [first])
    return ops.reshape(ops.cast(ops.equal(positions, winner), x.dtype), x.shape)


def _register_softmax(name: str, formula: Callable[[Tensor, Sequence[int]], Tensor]) -> None:
    """Before opset 13, the axis is where the tensor is flattened into a matrix."""
    rule(name)(lambda node, x, *, axis=1: formula(x, range(x.axis(axis), x.rank)))
    rule(name, since=13)(lambda node, x, *, axis=-1: formula(x, [axis]))


_register_softmax("Softmax", composites.softmax)
_register_softmax("LogSoftmax", composites.log_softmax)
_register_softmax("Hardmax", _hardmax)
