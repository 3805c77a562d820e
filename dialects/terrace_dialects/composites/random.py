"""Random tensors, as a hash of the seed, the trips of enclosing loops, and each position.

So threads make no difference. The seed is a state, which changes from call to call.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, dtypes
from terrace_dialects.composites.formulas import sqrt
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import F64, DType
from terrace_dialects.errors import NotSupported
from terrace_dialects.ops.base import constant, iota
from terrace_dialects.ops.guards import require
from terrace_dialects.ops.movement import require_sizes, reshape, unsqueeze
from terrace_dialects.ops.ordering import scan
from terrace_dialects.ops.parts import narrow
from terrace_dialects.ops.pointwise import cast, elementwise, minimum
from terrace_dialects.ops.reduction import reduce
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor, TensorType
from terrace_dialects.workspace import Workspace

_U64: DType = np.dtype(np.uint64)


def _split_mix(key: Tensor, counter: Tensor) -> Tensor:
    """Element `counter` of the SplitMix64 sequence that starts from `key`."""
    bits = key + (cast(counter, _U64) + 1) * 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = elementwise("xor", bits, elementwise("shr", bits, shift)) * factor
    return bits


def next_seed(seed: Tensor) -> Tensor:
    """`runtime/loader/state.c` has the same step."""
    return _split_mix(seed, constant(0, _U64))


def trips() -> Iterator[Tensor]:
    """The trip number of each loop whose body is being built, which is its first argument."""
    block = ir.InsertionPoint.current.block
    while bindings.op_name(block.owner) != "func.func":
        if len(block.arguments) > 0:
            trip = Tensor(block.arguments[0])
            if trip.type != TensorType((), dtypes.I64):
                raise NotSupported("a random op needs the loop around it to count its trips")
            yield trip
        block = block.owner.operation.block


def unit_uniform(shape: Sequence[Dim], seed: float | None, stream: str) -> Tensor:
    """f64 values in [0, 1). Without a seed, a number that no other node has stands for one."""
    origin = Workspace.current().new_symbol() if seed is None else seed
    digest = hashlib.blake2b(f"{stream} {origin}".encode(), digest_size=8).digest()
    key = constant(int.from_bytes(digest, "little"), _U64)
    if (call := Workspace.current().seed) is not None:
        key = _split_mix(key, call)
    for trip in trips():
        key = _split_mix(key, trip)
    require_sizes(shape)
    bits = _split_mix(key, iota(dims.product(shape)))
    return reshape(cast(elementwise("shr", bits, 11), F64) * 2.0**-53, shape)


def uniform(
    shape: Sequence[Dim], dtype: DType, low: float, high: float, seed: float | None
) -> Tensor:
    expect(-math.inf < low <= high < math.inf, f"there is no range from {low} to {high}")
    values = cast(unit_uniform(shape, seed, "uniform") * (high - low) + low, dtype)
    # Rounding may reach `high`, which the range leaves out.
    return minimum(values, float(np.nextafter(dtype.type(high), dtype.type(low))))


def normal(
    shape: Sequence[Dim], dtype: DType, mean: float, scale: float, seed: float | None
) -> Tensor:
    """Box and Muller's method."""
    radius = sqrt(-2 * elementwise("log", 1 - unit_uniform(shape, seed, "radius")))
    angle = unit_uniform(shape, seed, "angle") * math.tau
    return cast(radius * elementwise("cos", angle) * scale + mean, dtype)


def categorical(weights: Tensor, count: Dim, dtype: DType, seed: float | None) -> Tensor:
    """`count` classes for each row of a matrix of weights, drawn with replacement.

    A sample is the number of classes whose running total of weight a uniform draw reaches.
    """
    batch, classes = weights.shape
    require(dims.less(0, classes), "there are no classes to draw from")
    totals = scan("add", cast(weights, F64), 1)
    draws = unit_uniform((batch, count), seed, "multinomial") * narrow(totals, 1, classes - 1, 1)
    reached = unsqueeze(totals, [1]) <= unsqueeze(draws, [2])
    return reduce("add", cast(reached, dtype), [2], keep_axes=False)
