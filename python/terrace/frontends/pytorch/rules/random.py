"""Random ops, and dropout.

Values have PyTorch's distribution, and each op draws its own. They are not PyTorch's values.
"""

import math
from collections.abc import Sequence

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import random, selection
from terrace_dialects.errors import NotSupported
from terrace_dialects.ops.indexing import require_all
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Operand, Tensor

Size = Sequence[Dim]


def _check_source(generator: object = None) -> None:
    if generator is not None:
        raise NotSupported("a random op cannot draw from a torch.Generator")
    if next(random.trips(), None) is not None:
        raise NotSupported("a random op in a loop would draw the same values on every trip")


def _unit(size: Size, generator: object = None) -> Tensor:
    _check_source(generator)
    return random.unit_uniform(size, None, "uniform")


@rule("rand")
def rand(node: Node, size: Size) -> Tensor:
    _check_source()
    return random.uniform(size, node.dtype, 0, 1, None)


@rule("uniform")
def uniform(node: Node, x: Tensor, to: float, generator: object, **reserved: float) -> Tensor:
    """The lower limit is called `from`, which no parameter can be."""
    _check_source(generator)
    return random.uniform(x.shape, node.dtype, reserved["from"], to, None)


@rule("randn", *(f"normal.{a}_{b}" for a in ("float", "Tensor") for b in ("float", "Tensor")))
def normal(
    node: Node, mean: Operand = 0, std: Operand = 1, size: Size = (), generator: object = None
) -> Tensor:
    _check_source(generator)
    mean, std = node.operand(mean), node.operand(std)
    shape = ops.broadcast_shape(tuple(size), mean.shape, std.shape)
    return random.normal(shape, mean.dtype, 0, 1, None) * std + mean


@rule("randint", "randint.low")
def randint(node: Node, high: Dim, size: Size, low: Dim = 0) -> Tensor:
    """A draw has 53 bits, so a wider range would have gaps."""
    span = high - low
    fits = dims.less(0, span) * dims.less_equal(span, 2**53)
    ops.require(fits, "cannot draw integers from {} up to {}", low, high)
    return ops.cast(_unit(size) * span, dtypes.I64) + low


rule("rand_like")(lambda node, x: rand(node, x.shape))
rule("randn_like", "normal_functional")(
    lambda node, x, mean=0, std=1, generator=None: normal(node, mean, std, x.shape, generator)
)
rule("randint_like", "randint_like.low_dtype")(
    lambda node, x, high, low=0: randint(node, high, x.shape, low)
)
rule("randperm")(lambda node, n: ops.argsort(_unit([n]), 0))


@rule("bernoulli.p")
def bernoulli(node: Node, x: Tensor, p: float, generator: object) -> Tensor:
    return _unit(x.shape, generator) < p


def _waiting_time(x: Tensor, generator: object) -> Tensor:
    return -ops.elementwise("log1p", -_unit(x.shape, generator))


rule("exponential")(lambda node, x, lambd, generator: _waiting_time(x, generator) / lambd)
rule("log_normal")(
    lambda node, x, mean, std, generator: composites.exp(
        normal(node, mean, std, x.shape, generator)
    )
)


@rule("geometric")
def geometric(node: Node, x: Tensor, p: float, generator: object) -> Tensor:
    return ops.elementwise("floor", _waiting_time(x, generator) / -math.log1p(-p)) + 1


@rule("cauchy")
def cauchy(node: Node, x: Tensor, median: float, sigma: float, generator: object) -> Tensor:
    return ops.elementwise("tan", (_unit(x.shape, generator) - 0.5) * math.pi) * sigma + median


@rule("multinomial")
def multinomial(
    node: Node, x: Tensor, num_samples: Dim, replacement: bool, generator: object
) -> Tensor:
    """Without replacement, the classes race with exponential waiting times."""
    _check_source(generator)
    weights = ops.cast(ops.with_rank(x, 2), dtypes.F64)
    total = ops.reduce("add", weights, [1])
    is_valid = (weights >= 0) & (total > 0) & (total < dtypes.highest(dtypes.F64))
    require_all(is_valid, "probabilities must be finite, not negative and not all zero")
    if replacement:
        samples = random.categorical(weights, num_samples, dtypes.I64, None)
    else:
        speeds = weights / -ops.elementwise("log", _unit(weights.shape))
        samples = selection.top_k(speeds, num_samples, 1)[1]
    return ops.reshape(samples, (*x.shape[:-1], num_samples))


@rule("native_dropout")
def dropout(node: Node, x: Tensor, p: float, train: bool | None) -> list[Tensor]:
    if p > 0 and train in (None, True):
        raise NotSupported("dropout is for training; call .eval(), or pass training=False")
    return [x, ops.broadcast(ops.constant(True), x.shape)]
