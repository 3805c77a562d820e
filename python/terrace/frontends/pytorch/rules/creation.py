"""Ops that make a tensor from numbers, read numbers from one, or assert something of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from terrace.frontends.pytorch.guards import require_guard
from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import dtypes, ops
from terrace_dialects.errors import NotSupported
from terrace_dialects.ops.indexing import require_all
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Operand, Tensor

rule("full")(lambda node, size, fill_value: ops.broadcast(node.operand(fill_value), size))
rule("full_like")(lambda node, x, fill_value: ops.broadcast(node.operand(fill_value), x.shape))
rule("fill.Scalar")(lambda node, x, value: ops.broadcast(node.operand(value), x.shape))
rule("scalar_tensor")(lambda node, s: node.operand(s))
rule("empty.memory_format")(lambda node, size: ops.broadcast(node.operand(0), size))
rule("empty_strided")(lambda node, size, stride: ops.broadcast(node.operand(0), size))
rule("empty_permuted")(lambda node, size, physical_layout: ops.broadcast(node.operand(0), size))
rule("tril_indices")(lambda node, row, col, offset: ops.constant(np.tril_indices(row, offset, col)))
rule("triu_indices")(lambda node, row, col, offset: ops.constant(np.triu_indices(row, offset, col)))
rule("copy")(lambda node, x, src: ops.broadcast(ops.as_tensor(src, node.dtype), x.shape))
rule("_local_scalar_dense")(lambda node, x: ops.reshape(x, ()))
rule("_assert_scalar")(lambda node, x, assert_msg: require_guard(x, f"{x} is true"))


@rule("_assert_tensor_metadata")
def assert_metadata(node: Node, a: Tensor, size: Any, stride: Any) -> None:
    """It restates what tracing saw, and that is what is compiled."""


@rule("_assert_async.msg")
def assert_true(node: Node, x: Tensor, assert_msg: str) -> None:
    require_all(x, assert_msg)


@rule("arange.start_step")
def arange(node: Node, start: Operand, end: Operand, step: Operand) -> Tensor:
    limits: Sequence[Any] = (start, end, step)
    if all(map(dims.is_dim, limits)):
        count: Dim = -((limits[0] - limits[1]) // limits[2])
        return ops.iota(dims.maximum(count, 0)) * step + start
    if not all(isinstance(limit, int | float) for limit in limits):
        raise NotSupported("a range with a fractional start or step must have a fixed length")
    count = max(math.ceil((limits[1] - limits[0]) / limits[2]), 0)
    if dtypes.is_integer(node.dtype):  # The length alone comes from the fractions.
        return ops.iota(count) * int(limits[2]) + int(limits[0])
    return ops.cast(ops.iota(count), dtypes.F64) * step + start
