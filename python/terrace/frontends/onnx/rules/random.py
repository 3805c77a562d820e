"""Random ops. A model draws the same values on every call."""

from collections.abc import Sequence

import numpy as np

from terrace.frontends.onnx.protos import dtype_of
from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import random
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import F64, DType
from terrace_dialects.tensor import Tensor


def _float_type(code: int | None, like: Tensor | None = None) -> DType:
    dtype = like.dtype if code is None and like is not None else dtype_of(code or 0)
    expect(dtypes.is_float(dtype), f"it gives floats, not {dtype}")
    return dtype


@rule("RandomUniform")
def random_uniform(
    node: Node,
    *,
    shape: Sequence[int],
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Tensor:
    return random.uniform(shape, _float_type(dtype), low, high, seed)


@rule("RandomUniformLike")
def random_uniform_like(
    node: Node,
    x: Tensor,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Tensor:
    return random.uniform(x.shape, _float_type(dtype, x), low, high, seed)


@rule("RandomNormal")
def random_normal(
    node: Node,
    *,
    shape: Sequence[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return random.normal(shape, _float_type(dtype), mean, scale, seed)


@rule("RandomNormalLike")
def random_normal_like(
    node: Node,
    x: Tensor,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return random.normal(x.shape, _float_type(dtype, x), mean, scale, seed)


@rule("Bernoulli", since=15)
def bernoulli(
    node: Node, chance: Tensor, *, dtype: int | None = None, seed: float | None = None
) -> Tensor:
    """The op's function body will not do: it gives 1 with probability `1 - chance`."""
    hits = random.unit_uniform(chance.shape, seed, "bernoulli") < ops.cast(chance, F64)
    return ops.cast(hits, chance.dtype if dtype is None else dtype_of(dtype))


@rule("Multinomial")
def multinomial(
    node: Node, logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    result = dtype_of(dtype)
    expect(result in (dtypes.I32, dtypes.I64), f"it gives int32 or int64, not {result}")
    expect(logits.rank == 2, f"it takes a matrix of log-probabilities, not {logits.type}")
    logits = ops.cast(logits, F64)
    weights = composites.exp(logits - ops.reduce("max", logits, [1]))
    return random.categorical(weights, sample_size, result, seed)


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
    seed: int | None = None,
) -> list[Tensor]:
    known = False if training_mode is None else ops.known_value(training_mode)
    if training_mode is None or (known is not None and not np.any(known != 0)):
        return dropout_with_attributes(node, x)
    given = ops.constant(0.5) if ratio is None else ops.cast(ops.reshape(ratio, ()), F64)
    chance = ops.select(ops.reshape(training_mode, ()), given, 0)
    kept = random.unit_uniform(x.shape, seed, "dropout") >= chance
    wide = ops.widen(x)
    scaled = wide * ops.cast(kept, wide.dtype) * ops.cast(1 / (1 - chance), wide.dtype)
    return [ops.cast(scaled, x.dtype), kept]
