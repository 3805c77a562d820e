"""Matrix products, Einsum and determinants."""

from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import composites, ops
from terrace_dialects.composites import determinant, einsum
from terrace_dialects.definition import expect
from terrace_dialects.tensor import Tensor

rule("MatMul")(lambda node, a, b: ops.matmul(a, b))
rule("Einsum", since=12)(lambda node, *operands, equation: einsum.einsum(equation, operands))
rule("Det", since=11)(lambda node, x: determinant.determinant(x))


@rule("Gemm")
def gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """From opset 29, `a` may also be a vector or a batch of matrices."""
    fits = b.rank == 2 and (a.rank == 2 or node.opset >= 29)
    expect(fits, f"it needs two matrices, not {a.type} and {b.type}")
    left = ops.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    right = ops.transpose(b, (1, 0)) if transB else b
    return composites.scaled_product(left, right, alpha, c, beta)
