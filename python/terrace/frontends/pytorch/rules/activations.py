"""Activation functions, softmax among them."""

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import composites
from terrace_dialects.tensor import Tensor

rule("relu")(lambda node, x: composites.relu(x))
rule("sigmoid")(lambda node, x: composites.sigmoid(node.operand(x)))
rule("gelu")(lambda node, x, approximate: composites.gelu(x, approximate == "tanh"))
rule("leaky_relu")(
    lambda node, x, negative_slope: composites.leaky_relu(x, node.operand(negative_slope))
)
rule("hardtanh")(lambda node, x, min_val, max_val: composites.clamp(x, min_val, max_val))
rule("elu")(lambda node, x, alpha, scale, input_scale: composites.elu(x, alpha, scale, input_scale))


@rule("_softmax")
def softmax(node: Node, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return composites.softmax(node.operand(x), [dim] if x.rank else [])


@rule("_log_softmax")
def log_softmax(node: Node, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return composites.log_softmax(node.operand(x), [dim] if x.rank else [])
