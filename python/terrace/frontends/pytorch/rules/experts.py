"""The products of a mixture of experts, in which each run of rows has weights of its own."""

from terrace.frontends.pytorch.registry import Node, fixed, rule
from terrace_dialects import dtypes, ops
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor


def _grouped_product(rows: Tensor, weights: Tensor, ends: Tensor | None) -> Tensor:
    """Each expert has its own matmul, so one that has no rows reads no weights.

    Rows after the last run, which PyTorch leaves unwritten, are zero.
    """
    if ends is None:
        return ops.matmul(rows, weights)
    if (rows.rank, weights.rank) != (2, 3):
        raise NotSupported("with offsets, it needs a matrix of rows and a stack of weights")
    total, experts = rows.shape[0], fixed(weights.shape[:1], "the number of experts")
    start: Dim = 0
    parts = []
    for expert, end in enumerate(ops.read_sizes(ops.conform(ends, experts, "the offsets"))):
        is_valid = dims.less_equal(start, end) * dims.less_equal(end, total)
        ops.require(is_valid, "offsets must rise to at most {}, but one is {}", total, end)
        own = ops.narrow(rows, 0, start, ops.named(dims.maximum(end - start, 0)))
        matrix = ops.squeeze(ops.narrow(weights, 0, expert, 1), [0])
        parts.append(ops.matmul(own, matrix, dtypes.arithmetic_type(rows.dtype)))
        start = end
    joined = ops.concat(parts, 0)
    return ops.pad(joined, [0, 0], [total - joined.shape[0], 0])


@rule("_grouped_mm")
def grouped_mm(
    node: Node, x: Tensor, mat2: Tensor, offs: Tensor | None, bias: Tensor | None, out_dtype: object
) -> Tensor:
    if bias is not None:
        raise NotSupported("a bias is not supported")
    return _grouped_product(x, mat2, offs)


@rule("transformers::grouped_mm_fallback")
def grouped_mm_fallback(node: Node, x: Tensor, weight: Tensor, offs: Tensor) -> Tensor:
    return _grouped_product(x, weight, offs)
