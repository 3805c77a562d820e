"""Scaled dot-product attention, whose scores a back end need never store."""

import math

from terrace_dialects import dtypes
from terrace_dialects.definition import PURE, Ints, expect
from terrace_dialects.dtypes import DType
from terrace_dialects.ops.base import TensorOp, constant
from terrace_dialects.ops.guards import require
from terrace_dialects.ops.movement import (
    broadcast,
    broadcast_shape,
    conform,
    reshape,
    stretch,
)
from terrace_dialects.ops.pointwise import as_tensor, repeats_to
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Operand, Tensor, TensorType


def check_zeros(zeros: str) -> None:
    expect(
        zeros in ("never", "empty", "nan"), f"gives zeros never, if empty or if nan, not {zeros!r}"
    )


class AttentionOp(TensorOp, name="attention", traits=PURE):
    """`softmax(scores) @ value` for each head, in f32 at least, where

        products = scale * query @ transpose(key)
        scores = select(visible, cap * tanh(products / cap) if cap else products, hidden) + bias

    The query is `[batch..., heads, m, d]`. The key is `[batch..., shared, n, d]`, and neighbouring
    heads share each of its own, as they do the value's. Batch axes of size 1 repeat, and so do any
    of `visible` and `bias`. Scores are rounded to the type of the bias.

    If it is `causal`, query `i` sees only the keys up to `i + past`. A query whose scores are all
    minus infinity gets NaN if `zeros` is "never", and zeros if that is "empty". With "nan", so does
    any other whose weights would be NaN. The result's axes are transposed by `order`.

    `"terrace.attention"(%q, %k, %v, %scale, %visible, %hidden, %bias) {cap = 0.0, causal = true,
    past = 0, zeros = "never", order = [0, 1, 2]} : (...) -> tensor<8x77x64xf16>`
    """

    query: Tensor
    key: Tensor
    value: Tensor
    scale: Tensor
    visible: Tensor
    hidden: Tensor
    bias: Tensor
    cap: float
    causal: bool
    past: Dim
    zeros: str
    order: Ints
    dtype: DType

    @property
    def scores_shape(self) -> Shape:
        return (*self.query.shape[:-1], self.key.shape[-2])

    def infer(self) -> TensorType:
        query, key, value, order = self.query, self.key, self.value, self.order
        dtype, wide = query.dtype, dtypes.arithmetic_type(query.dtype)
        is_alike = dtypes.is_float(dtype) and dtype == key.dtype == value.dtype
        expect(is_alike, "needs a query, a key and a value of one float type")
        expect(self.dtype in (dtype, wide), f"factors of {dtype} cannot give {self.dtype}")
        expect(query.rank == key.rank == value.rank >= 3, "needs heads, rows and columns")
        fits = all(repeats_to(x.shape[:-3], query.shape[:-3]) for x in (key, value))
        fits &= key.shape[-1] == query.shape[-1] and key.shape[-3:-1] == value.shape[-3:-1]
        expect(fits, f"{query.type} cannot attend to {key.type} and {value.type}")
        heads, shared = query.shape[-3], key.shape[-3]
        is_even = heads == shared or (shared != 0 and dims.equal(heads % shared, 0) != 0)
        expect(is_even, f"{heads} heads cannot share {shared} keys")
        scalar = TensorType((), wide)
        expect(self.scale.type == self.hidden.type == scalar, f"needs a scale and fill of {scalar}")
        expect(self.visible.dtype == dtypes.BOOL, "needs bool elements to say what is visible")
        is_addable = dtypes.arithmetic_type(self.bias.dtype) == wide
        expect(is_addable, f"cannot add {self.bias.dtype} to its scores")
        check_zeros(self.zeros)
        for mask in (self.visible, self.bias):
            expect(repeats_to(mask.shape, self.scores_shape), f"cannot mask with {mask.type}")
        keeps_columns = sorted(order) == list(range(query.rank)) and order[-1] == max(order)
        expect(keeps_columns, f"{list(order)} must permute all axes but the last")
        shape = (*query.shape[:-1], value.shape[-1])
        return TensorType(tuple(shape[axis] for axis in order), self.dtype)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: Operand,
    *,
    visible: Tensor | None = None,
    hidden: Operand = -math.inf,
    bias: Tensor | None = None,
    cap: float = 0.0,
    causal: bool = False,
    past: Dim = 0,
    zeros: str = "never",
    dtype: DType | None = None,
) -> Tensor:
    """Batch axes and masks broadcast. The result has the query's type, unless it is given one."""
    batch = broadcast_shape(*(x.shape[:-3] for x in (query, key, value)))
    query = broadcast(query, batch + query.shape[-3:])
    key, value = (stretch(x, batch + x.shape[-3:]) for x in (key, value))
    depth = key.shape[-1] if isinstance(key.shape[-1], int) else query.shape[-1]
    query = conform(query, (*query.shape[:-1], depth), "the query")
    key = conform(key, (*key.shape[:-1], depth), "the key")
    value = conform(value, (*value.shape[:-3], *key.shape[-3:-1], value.shape[-1]), "the value")
    heads, shared = query.shape[-3], key.shape[-3]
    if heads != shared:
        require(dims.less(0, shared), "the key has no heads")
        require(dims.equal(heads % shared, 0), "{} heads cannot share {} keys", heads, shared)
    wide, scores = dtypes.arithmetic_type(query.dtype), (*query.shape[:-1], key.shape[-2])
    return AttentionOp.build(
        query=query,
        key=key,
        value=value,
        scale=reshape(as_tensor(scale, wide), ()),
        visible=stretch(constant(True) if visible is None else visible, scores),
        hidden=reshape(as_tensor(hidden, wide), ()),
        bias=stretch(constant(0, wide) if bias is None else bias, scores),
        cap=float(cap),
        causal=causal,
        past=past,
        zeros=zeros,
        order=tuple(range(query.rank)),
        dtype=dtype or query.dtype,
    )
