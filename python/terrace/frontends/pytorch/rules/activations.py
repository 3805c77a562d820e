"""Activation functions, softmax among them."""

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import ops
from terrace_dialects.tensor import Tensor

rule("relu")(lambda node, x: ops.relu(x))
rule("sigmoid")(lambda node, x: ops.sigmoid(node.operand(x)))
rule("gelu")(lambda node, x, approximate: ops.gelu(x, approximate == "tanh"))
rule("leaky_relu")(lambda node, x, negative_slope: ops.leaky_relu(x, node.operand(negative_slope)))
rule("hardtanh")(lambda node, x, min_val, max_val: ops.clamp(x, min_val, max_val))
rule("elu")(lambda node, x, alpha, scale, input_scale: ops.elu(x, alpha, scale, input_scale))


@rule("_softmax")
def softmax(node: Node, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return ops.softmax(node.operand(x), [dim] if x.rank else [])


@rule("_log_softmax")
def log_softmax(node: Node, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return ops.log_softmax(node.operand(x), [dim] if x.rank else [])
