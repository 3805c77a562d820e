"""Activation functions, softmax among them."""

from collections.abc import Callable, Sequence

import numpy as np

from terrace.frontends.onnx.registry import Node, integers, rule
from terrace_dialects import ops
from terrace_dialects.errors import NotSupported
from terrace_dialects.tensor import Tensor

_LARGEST = float(np.finfo(np.float32).max)

rule("Relu")(lambda node, x: ops.relu(x))
rule("Sigmoid")(lambda node, x: ops.sigmoid(x))
rule("Softplus")(lambda node, x: ops.softplus(x))
rule("Softsign")(lambda node, x: x / (1 + ops.elementwise("abs", x)))
rule("Mish")(lambda node, x: x * ops.elementwise("tanh", ops.softplus(x)))
rule("HardSwish")(lambda node, x: x * ops.hard_sigmoid(x))
rule("HardSigmoid")(lambda node, x, *, alpha=0.2, beta=0.5: ops.hard_sigmoid(x, alpha, beta))
rule("LeakyRelu")(lambda node, x, *, alpha=0.01: ops.leaky_relu(x, alpha))
rule("PRelu")(lambda node, x, slope: ops.leaky_relu(x, slope))
rule("Elu")(lambda node, x, *, alpha=1.0: ops.elu(x, alpha))
rule("Selu")(
    lambda node, x, *, alpha=1.6732631921768188, gamma=1.0507010221481323: ops.elu(x, alpha, gamma)
)
rule("Gelu")(lambda node, x, *, approximate="none": ops.gelu(x, approximate == "tanh"))
rule("Clip")(lambda node, x, *, min=-_LARGEST, max=_LARGEST: ops.clamp(x, min, max))
rule("Clip", since=11)(lambda node, x, min=None, max=None: ops.clamp(x, min, max))


def _register_softmax(name: str, formula: Callable[[Tensor, Sequence[int]], Tensor]) -> None:
    """Before opset 13, the axis is where the tensor is flattened into a matrix."""
    rule(name)(lambda node, x, *, axis=1: formula(x, range(x.axis(axis), x.rank)))
    rule(name, since=13)(lambda node, x, *, axis=-1: formula(x, [axis]))


_register_softmax("Softmax", ops.softmax)
_register_softmax("LogSoftmax", ops.log_softmax)


@rule("Dropout")
def dropout_with_attributes(node: Node, x: Tensor, *, ratio: float = 0.5) -> list[Tensor]:
    keep_all = ops.constant(1, x.dtype) if node.opset < 10 else ops.constant(True)
    return [x, ops.broadcast(keep_all, x.shape)]


@rule("Dropout", since=12)
def dropout(
    node: Node,
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int = 0,
) -> list[Tensor]:
    if training_mode is not None and any(
        integers(ops.cast(training_mode, np.dtype("int64")), "training_mode")
    ):
        raise NotSupported("training mode is not supported; export the model for inference")
    return dropout_with_attributes(node, x)
