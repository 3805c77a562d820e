"""Random tensors, as a hash of the seed, the trips of enclosing loops, and each position.

Nothing keeps state, so a model draws the same values on every call, whatever its threads.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch_mlir import ir

from terrace.frontends.onnx.protos import dtype_of
from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import bindings, dims, dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.dims import Dim
from terrace_dialects.dtypes import F64, DType
from terrace_dialects.errors import NotSupported
from terrace_dialects.tensor import Tensor, TensorType
from terrace_dialects.workspace import Workspace

_U64: DType = np.dtype(np.uint64)


def _split_mix(key: Tensor, counter: Tensor) -> Tensor:
    """Element `counter` of the SplitMix64 sequence that starts from `key`."""
    bits = key + (ops.cast(counter, _U64) + 1) * 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = ops.elementwise("xor", bits, ops.elementwise("shr", bits, shift)) * factor
    return bits


def _trips() -> Iterator[Tensor]:
    """The trip number of each loop whose body is being built, which is its first argument."""
    block = ir.InsertionPoint.current.block
    while bindings.op_name(block.owner) != "func.func":
        if len(block.arguments) > 0:
            trip = Tensor(block.arguments[0])
            if trip.type != TensorType((), dtypes.I64):
                raise NotSupported("a random op needs the loop around it to count its trips")
            yield trip
        block = block.owner.operation.block


def _unit_uniform(shape: Sequence[Dim], seed: float | None, stream: str) -> Tensor:
    """f64 values in [0, 1). Without a seed, a number that no other node has stands for one."""
    origin = Workspace.current().new_symbol() if seed is None else seed
    digest = hashlib.blake2b(f"{stream} {origin}".encode(), digest_size=8).digest()
    key = ops.constant(int.from_bytes(digest, "little"), _U64)
    for trip in _trips():
        key = _split_mix(key, trip)
    ops.require_sizes(shape)
    bits = _split_mix(key, ops.iota(dims.product(shape)))
    return ops.reshape(ops.cast(ops.elementwise("shr", bits, 11), F64) * 2.0**-53, shape)


def _float_type(code: int | None, like: Tensor | None = None) -> DType:
    dtype = like.dtype if code is None and like is not None else dtype_of(code or 0)
    expect(dtypes.is_float(dtype), f"it gives floats, not {dtype}")
    return dtype


def _uniform(
    shape: Sequence[Dim], dtype: DType, low: float, high: float, seed: float | None
) -> Tensor:
    expect(-math.inf < low <= high < math.inf, f"there is no range from {low} to {high}")
    values = ops.cast(_unit_uniform(shape, seed, "uniform") * (high - low) + low, dtype)
    # Rounding may reach `high`, which the range leaves out.
    return ops.minimum(values, float(np.nextafter(dtype.type(high), dtype.type(low))))


def _normal(
    shape: Sequence[Dim], dtype: DType, mean: float, scale: float, seed: float | None
) -> Tensor:
    """Box and Muller's method."""
    radius = ops.sqrt(-2 * ops.elementwise("log", 1 - _unit_uniform(shape, seed, "radius")))
    angle = _unit_uniform(shape, seed, "angle") * math.tau
    return ops.cast(radius * ops.elementwise("cos", angle) * scale + mean, dtype)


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
    return _uniform(shape, _float_type(dtype), low, high, seed)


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
    return _uniform(x.shape, _float_type(dtype, x), low, high, seed)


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
    return _normal(shape, _float_type(dtype), mean, scale, seed)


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
    return _normal(x.shape, _float_type(dtype, x), mean, scale, seed)


@rule("Bernoulli", since=15)
def bernoulli(
    node: Node, chance: Tensor, *, dtype: int | None = None, seed: float | None = None
) -> Tensor:
    """The op's function body will not do: it gives 1 with probability `1 - chance`."""
    hits = _unit_uniform(chance.shape, seed, "bernoulli") < ops.cast(chance, F64)
    return ops.cast(hits, chance.dtype if dtype is None else dtype_of(dtype))


@rule("Multinomial")
def multinomial(
    node: Node, logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    """A sample is the number of classes whose running total of weight a uniform draw reaches."""
    result = dtype_of(dtype)
    expect(result in (dtypes.I32, dtypes.I64), f"it gives int32 or int64, not {result}")
    expect(logits.rank == 2, f"it takes a matrix of log-probabilities, not {logits.type}")
    batch, classes = logits.shape
    ops.require(dims.less(0, classes), "there are no classes to draw from")
    logits = ops.cast(logits, F64)
    totals = ops.scan("add", ops.exp(logits - ops.reduce("max", logits, [1])), 1)
    whole = ops.narrow(totals, 1, classes - 1, 1)
    draws = _unit_uniform((batch, sample_size), seed, "multinomial") * whole
    reached = ops.unsqueeze(totals, [1]) <= ops.unsqueeze(draws, [2])
    return ops.reduce("add", ops.cast(reached, result), [2], keep_axes=False)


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
    kept = _unit_uniform(x.shape, seed, "dropout") >= chance
    wide = ops.widen(x)
    scaled = wide * ops.cast(kept, wide.dtype) * ops.cast(1 / (1 - chance), wide.dtype)
    return [ops.cast(scaled, x.dtype), kept]
