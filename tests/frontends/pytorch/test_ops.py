"""Every importer rule against eager PyTorch.

A case is a function of several related expressions, since tracing one has a fixed cost.
"""

import inspect
import math
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from torch.nn import functional as F

import terrace
from support.torch_models import Function, assert_matches_eager, tensor
from terrace.frontends.pytorch import registry

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

aten = torch.ops.aten
INF, NAN = math.inf, math.nan
SPECIAL = [NAN, INF, -INF, 0.0, -0.0, 0.5, 2.5, -2.5, 1.0, -1.0, 1.5, 7.0, -0.25]


@dataclass(frozen=True)
class Case:
    """Each input is a tensor, or a shape that may end with a dtype. Other strings are symbols."""

    function: object
    inputs: tuple
    dtype: str
    sizes: dict

    def _read(self, spec):
        has_dtype = spec and isinstance(spec[-1], str) and spec[-1] not in self.sizes
        return (spec[:-1], spec[-1]) if has_dtype else (spec, self.dtype)

    def _make(self, spec, symbols, seed):
        if isinstance(spec, torch.Tensor):
            return spec
        shape, dtype = self._read(spec)
        return tensor(*(symbols.get(size, size) for size in shape), dtype=dtype, seed=seed)

    def calls(self):
        """One tuple of arguments for each value of the symbols. The first is traced."""
        rows = list(zip(*self.sizes.values(), strict=True)) or [()]
        bindings = [dict(zip(self.sizes, row, strict=True)) for row in rows]
        return [
            tuple(self._make(spec, symbols, seed) for seed, spec in enumerate(self.inputs))
            for symbols in bindings
        ]

    def shapes(self):
        specs = zip(inspect.signature(self.function).parameters, self.inputs, strict=True)
        return {name: self._read(spec)[0] for name, spec in specs if isinstance(spec, tuple)}


CASES = {}


def case(*inputs, dtypes="float32", **sizes):
    def register(function):
        for dtype in dtypes.split():
            kind = dtype if isinstance(inputs[0], tuple) else "values"
            name = "-".join([function.__name__, kind, *sizes])
            assert name not in CASES
            CASES[name] = Case(function, inputs, dtype, sizes)
        return function

    return register


# Elementwise


@case((7, 33), dtypes="float64")
@case(torch.tensor(SPECIAL))
def unary(x):
    anywhere = "exp expm1 sin cos tan sinh cosh tanh atan asinh erf neg abs sign reciprocal"
    in_part = "log log1p sqrt rsqrt asin acos atanh acosh floor ceil trunc round isnan isinf"
    return {name: getattr(torch, name)(x) for name in f"{anywhere} {in_part}".split()}


@case((17,), dtypes="int32")
def unary_of_integers(x):
    names = "exp sqrt sigmoid neg abs sign floor round relu isnan bitwise_not logical_not"
    return {name: getattr(torch, name)(x) for name in names.split()}


@case((7, 17), dtypes="bfloat16")
@case(torch.tensor(SPECIAL))
def activations(x):
    return (
        *(f(x) for f in (F.relu, F.relu6, F.sigmoid, F.silu, F.hardswish, F.hardsigmoid, F.selu)),
        *(f(x) for f in (F.softplus, F.mish)),
        F.leaky_relu(x, 0.2),
        F.elu(x, 0.5),
        F.hardtanh(x, -0.3, 0.7),
    )


@case((33,), dtypes="float32 float16")
def gelu(x):
    return F.gelu(x), F.gelu(x, approximate="tanh")


@case((7, 1, 17), (3, 1), dtypes="uint8")
@case(("n", 1, "m"), (3, "m"), n=(2, 1, 7), m=(17, 33, 1))
def broadcasting(x, y):
    return (
        x + y,
        torch.sub(x, y, alpha=3),
        x * y,
        x / y,
        2 - x,
        torch.minimum(x, y),
        torch.maximum(x, y),
        torch.where(x > y, x, y),
        x.clamp(1, 3),
        x.clamp(max=y),
    )


@case(torch.tensor(SPECIAL)[:, None], torch.tensor(SPECIAL))
def binary_of_special_values(x, y):
    names = "minimum maximum atan2 pow fmod remainder floor_divide eq ne lt le gt ge logical_and"
    return {name: getattr(torch, name)(x, y) for name in names.split()} | {
        "trunc": torch.div(x, y, rounding_mode="trunc"),
        "clamp": x.clamp(min=y),
        "powers": [x**2, x**3, x**0.5, x**-0.5, x**-1, x**0, 2**x],
    }


@case(torch.tensor([[-7], [7], [0], [-8], [2**40]]), torch.tensor([2, -2, 1, -1, 7]))
def integer_division(x, y):
    return (
        [
            x // y,
            x % y,
            x.fmod(y),
            x.div(y, rounding_mode="trunc"),
            x.div(y, rounding_mode="floor"),
        ],
        [x // 2, x % 2, x % -3, x.fmod(2), 9 % y, y**2, y ** y.abs(), y ** (y - 3)],
    )


@case((17,), (17,), dtypes="bool int8")
def bits(x, y):
    return (
        [x & y, x | y, x ^ y, ~x, x & True, x | False, x ^ True, x + y, x * y, x.sign()],
        [x.logical_and(y), x.logical_or(y), x.logical_xor(y), x < y, x.maximum(y)],
    )


@case((33,), dtypes="float16 uint8 bool")
def comparison_with_numbers(x):
    return x == 1, x != 0, x < 0.5, x <= -1, x > 300, x >= 2, x == 257


@case((7, "int32"), (7, "uint8"), (7, "float16"), (7, "bool"), ("float64",), (7, "bfloat16"))
def promotion(i, u, h, b, scalar, bf):
    return (
        [i + u, i + h, u + b, h + bf, h * scalar, i * scalar, i + 0.5, b + 1, b * 2.5, u - 20],
        [i / 2, i**0.5, i == h, u > i, torch.where(b, i, h), torch.where(b, 1.0, 0)],
        [torch.cat([i, h, b]), i.clamp(min=0.5), h.masked_fill(b, -INF), h * 70000.0 / 70000.0],
    )


@case((17,), dtypes="float32 bool")
def casts(x):
    types = torch.bool, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float64
    return [(x * 3).to(dtype) for dtype in types], x.to(torch.int32).float(), x.clone().detach()


@case((7,))
def scalar_overloads(x):
    """Python's operators do not reach these, but decompositions do."""
    return (
        [op.Scalar(x, 3) for op in (aten.add, aten.sub, aten.mul, aten.div)],
        aten.div.Scalar_mode(x, 0.3, rounding_mode="floor"),
        aten._unsafe_view(x + 1, [1, 7]),
        aten.lift_fresh_copy(x),
        x.as_strided((2, 2), (1, 2)),
    )


# Products


@case((7, 33), (33, 17), (17,), dtypes="float64 bfloat16 int64")
@case(("n", "k"), ("k", "m"), ("m",), n=(7, 1, 33), k=(17, 33, 1), m=(33, 7, 1))
def matrix_products(x, w, b):
    return torch.mm(x, w), torch.addmm(b, x, w, beta=2, alpha=3), F.linear(x, w.T, b), w @ b


@case(("n", 1, 7, 17), (3, 17, 5), (17,), n=(2, 1, 7))
def batched_products(x, y, v):
    return (
        [x @ y, v @ y, v @ v, torch.bmm(y.transpose(1, 2), y), F.linear(x, v)],
        torch.einsum("nbik,ckj->ncij", x, y),
    )


@case(("n", 4, "q", 8), ("n", 4, "k", 8), ("q", "k", "bool"), n=(2, 1), q=(7, 1), k=(5, 17))
def attention(q, k, mask):
    attend = F.scaled_dot_product_attention
    return (
        attend(q, k, k + 1),
        attend(q, k, k, is_causal=True, scale=0.3),
        attend(q, k, k, mask & mask[:, :1]),  # Some rows attend to nothing.
        attend(q, k, k, mask.float()),
        attend(q, k[:, :2], k[:, 2:], enable_gqa=True),
    )


# Reductions


@case((3, 7, 17), dtypes="int8")
@case(("n", 7, "m"), n=(2, 1, 7), m=(17, 33, 1))
def reductions(x):
    return (
        [x.sum(), x.sum((0, -1), keepdim=True), x.prod(1), x[0, :, 0].prod(), x.max(), x.min()],
        [x.amax((0, 2)), x.amin(1), x.cumsum(1), x.cumprod(0)],
    )


@case((3, 7, 17), dtypes="bool")
def logical_reductions(x):
    return x.any(), x.any(1), x.any((0, 2)), x.all(-1), x.amin(1), x.sum(), x.byte().any(0)


@case((7, 17), dtypes="int32")
@case(torch.tensor([[1, NAN, 3, NAN], [2, 5, 5, 2], [-INF] * 4]))
def positions_of_extremes(x):
    return x.argmax(), x.argmin(1), x.argmax(keepdim=True), *x.max(1), *x.min(0, keepdim=True)


@case((7, 33), dtypes="bfloat16")
@case(("n", "m"), n=(7, 2), m=(17, 33))
def statistics(x):
    return (
        [x.mean(), x.mean(-1, keepdim=True), x.var(1), x.std(0, correction=0), x.norm(dim=1)],
        [x.softmax(0), x.softmax(-1), x.log_softmax(1), x.logsumexp(1), *torch.var_mean(x, 1)],
    )


@case(torch.tensor([[1000.0, 1000.0], [-INF, 0], [-INF, -INF], [NAN, 1], [INF, 1]]))
def softmax_is_stable(x):
    return x.softmax(1), x.log_softmax(1)


@case(())
def rank_zero(x):
    return x.sum(0), x.softmax(0), x.argmax(), *x.max(0), x.flip(0), x.squeeze(0)


@case(())
def nonzero_of_rank_zero(x):
    return x.nonzero()


@case((5, 5))
def empty_tensors(x):
    none = x[5:, 2:2]
    return (
        [none, none + 1, none.sum(), none.mean(), x[:0].sum(0), x[:0].prod(0), x[:0].softmax(1)],
        [x[:, :0] @ x[:0], torch.cat([x[:0], x]), torch.cat([x, x.new_zeros(0)]), x[:0].any()],
    )


# Normalization


@case((2, 6, 7, 5), (6,), (6,), dtypes="float16")
@case(("n", 6, "m", 5), (6,), (6,), n=(1, 3), m=(7, 17))
def normalization(x, w, b):
    return (
        F.batch_norm(x, b, w.abs(), w, b),
        F.batch_norm(x[..., 0, 0], b, w.abs(), eps=0.1),
        F.instance_norm(x, weight=w, bias=b),
        F.group_norm(x, 3, w, b),
        F.layer_norm(x.movedim(1, -1), (6,), w, b),
        F.layer_norm(x, x.shape[2:]),
        F.rms_norm(x, (5,), eps=1e-6),
    )


# Windows


@case((2, 6, 17), (12, 6, 3), (12,), dtypes="float64 bfloat16")
def convolution_1d(x, w, b):
    return (
        F.conv1d(x, w, b, stride=2, padding=3, dilation=2),
        F.conv1d(x[0], w[..., :2], padding="same"),
        F.conv_transpose1d(x, w.transpose(0, 1), b, stride=3, padding=4, dilation=2),
    )


@case(("n", 6, "h", "w"), (18, 6, 3, 3), (18,), n=(1, 3, 1), h=(7, 5, 17), w=(17, 33, 5))
def convolution_2d(x, w, b):
    return (
        F.conv2d(x, w, b, padding=1),
        F.conv2d(x, w[:7, :, :1, :1], stride=2),
        F.conv2d(x, w, b, stride=(2, 1), padding=(0, 2), dilation=(1, 2)),
        F.conv2d(x, w[:, :2], b, groups=3),
        F.conv2d(x, w[:6, :1], groups=6, padding=1, stride=2),
        F.conv2d(x, w[:, :1], b, groups=6),
        F.conv2d(x, w[..., :2], padding="same", dilation=(2, 1)),
    )


@case((1, 4, 28, 28), (4, 3, 3, 3))
@case(("n", 4, "h", 7), (4, 3, 3, 3), n=(2, 1), h=(7, 1))
def transposed_convolution(x, w):
    return (
        F.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1),
        F.conv_transpose2d(x, w, stride=(1, 3), groups=2, dilation=2),
    )


@case((2, 4, 5, 7, 6), (4, 2, 2, 3, 1))
def windows_3d(x, w):
    return (
        F.conv3d(x, w, stride=(1, 2, 1), padding=1, groups=2),
        F.conv_transpose3d(x, w, stride=2),
        F.max_pool3d(x, 2, ceil_mode=True),
        F.avg_pool3d(x, 3, 2, 1, count_include_pad=False),
        F.adaptive_avg_pool3d(x, (2, 3, None)),
        F.adaptive_max_pool3d(x, 2),
    )


@case((2, 3, 17), dtypes="float16")
def pooling_1d(x):
    return (
        F.max_pool1d(x, 3, 2, 1),
        F.avg_pool1d(x[0], 4, ceil_mode=True),
        F.adaptive_avg_pool1d(x, 5),
        F.adaptive_max_pool1d(x, 7),
    )


@case(torch.ones(1, 1, 8, 8))
@case(("n", 3, "h", "w"), n=(1, 2, 1, 1), h=(17, 8, 5, 6), w=(12, 7, 33, 9))
def pooling_2d(x):
    return (
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
        F.max_pool2d(x[0], (2, 3), 1, dilation=(2, 1)),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.avg_pool2d(x, 2, divisor_override=3),
    )


@case(("n", 3, "h", "w"), n=(1, 2, 1, 1), h=(14, 7, 1, 33), w=(21, 17, 1, 2))
def adaptive_pooling(x):
    return (
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_avg_pool2d(x, 7),
        F.adaptive_avg_pool2d(x[0], (None, 2)),
        F.adaptive_max_pool2d(x, (3, 2)),
    )


@case(torch.tensor([[[[1, NAN, 2, 3], [-INF, -INF, -INF, -INF]]]]))
def pooling_keeps_nan(x):
    return F.max_pool2d(x, (1, 2)), F.adaptive_max_pool2d(x, (2, 2))


@case((1, 2, 4, 7))
def pooling_in_decomposed_programs(x):
    return (
        aten._adaptive_avg_pool2d(x, [2, 3]),
        aten._adaptive_avg_pool3d(x, [1, 2, 3]),
        aten.max_pool1d_with_indices(x[0], [2])[0],
        aten.max_pool2d_with_indices(x, [2, 2])[0],
        aten.max_pool3d_with_indices(x, [2, 2, 2])[0],
    )


@case((2, 3, 8, 8))
def pooled_value_with_two_users(x):
    pooled = F.max_pool2d(x, 2)
    return pooled.relu() + pooled, pooled


@case(("n", 2, "h", "w"), n=(1, 2, 1), h=(7, 1, 33), w=(5, 17, 2))
def resampling(x):
    return (
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, size=(11, 3)),
        F.interpolate(x, size=(11, 3), mode="nearest-exact"),
        F.interpolate(x[:, :, 0], scale_factor=1.5),
        F.interpolate(x[:, None], scale_factor=(1, 2, 3)),
        F.interpolate(x[:, :, 0], size=4, mode="nearest-exact"),
        F.interpolate(x[:, None], size=2, mode="nearest-exact"),
        F.interpolate(x[:, :, 0], scale_factor=1.25, mode="linear"),
        F.interpolate(x[:, None], size=(2, 3, 4), mode="trilinear"),
        F.interpolate(x, scale_factor=2, mode="bilinear"),
        F.interpolate(x, size=(4, 9), mode="bilinear", align_corners=True),
    )


# Movement


@case(("n", "m", 6), n=(1, 3, 2), m=(7, 1, 17))
def views(x):
    return (
        [x.reshape(-1, 3), x.flatten(1), x.permute(2, 0, 1), x.transpose(0, 1).reshape(-1)],
        [x[:, None].expand(-1, 2, -1, -1), x[..., :1].squeeze(2), x.repeat(2, 1, 1, 2)],
        [x[:, -1], x.flip(0, 2), *x.split([1, 5], 2), *x.chunk(2, -1), x.roll(2, 2)],
        [torch.cat([x, x, x], 1), torch.stack([x, x], -1), x[..., :1].squeeze((2,))],
    )


@case(torch.tensor([[1, 2, 3, 4]]))
@case(("n", "m"), n=(2, 1, 7), m=(8, 2, 34))
def even_plus_odd(x):
    return x[..., 0::2] + x[..., 1::2]


@case((7, 17))
@case(("n", "m"), n=(7, 1, 2, 33), m=(17, 1, 3, 7))
def slices(x):
    return x[1:], x[:-1], x[:, :4], x[:, -3:], x[:, 1::3], x[:, 2:100:2], x[-100:, 5:2]


@case((2, 3, 7, 5), dtypes="int16")
def padding(x):
    return (
        [
            F.pad(x, (1, 2, 0, 3), value=2),
            F.pad(x, (-1, 2, 1, -3)),
            F.pad(x, (1, 2, 3, 0), "circular"),
        ],
        [F.pad(x[0], (1, 2), mode) for mode in ("reflect", "replicate")],
        [F.pad(x, (1, -1, 3, 0), mode) for mode in ("reflect", "replicate")],
        [F.pad(x, (1, 2, 3, 0, 0, 1), mode) for mode in ("reflect", "replicate")],
    )


@case(("n", "m"), n=(7, 2, 3), m=(17, 4, 33))
def assignment(x):
    y = x.clone()
    y[:, 1:3] = 0
    y[-1] = x[0] * 2
    y[:, ::3] += 1
    y[1:, 0].fill_(5)
    return y


@case((7,))
def copy_is_not_an_alias(x):
    source, destination = x.clone(), torch.empty(7)
    destination[:] = source
    source += 1
    return destination, source, x[...]


@case((7, 17), torch.tensor([[0, -1], [6, -7]]), torch.tensor([6, 0, 0], dtype=torch.int32))
def indexing(x, i, j):
    return (
        [x[i], x[:, i], x[j], x.index_select(1, j), x.index_select(0, j[0]), F.embedding(j, x)],
        [x[i, i[0]], x[None][:, i, i], x.reshape(7, 1, 17)[i, :, i[1]], x[[0, 2]]],
        [x.gather(1, j.long().expand(5, 3)), x.gather(0, j.long()[:, None])],
    )


@case(("n", 7), dtypes="int32", n=(3, 1, 17))
def nonzero(x):
    found = (x > 2).nonzero()
    return x.nonzero(), found * 2, found.sum(0), (x > 99).nonzero(), torch.ones(found.shape[0])


# Creation and sizes


@case(("n", 3), n=(7, 1, 33))
def creation(x):
    n = x.shape[0]
    return (
        [torch.zeros(n, 2), torch.full((n,), 7), torch.ones_like(x, dtype=torch.bool)],
        [torch.arange(n), torch.arange(n, 0, -2), torch.arange(0.5, 3, 0.7), x.new_full((2,), n)],
        [torch.tensor([1.5, 2]), torch.ones(n, n).tril(), torch.eye(3), torch.linspace(0, 1, 7)],
    )


@case(("n", "m"), n=(7, 1, 2), m=(4, 17, 33))
def arithmetic_on_sizes(x):
    n, m = x.shape
    return (
        [x * n, x / m, x + (n - m) // 3, x + (n - m) % 3, x * (n / m), x > n, x * m**-0.5],
        [x[:, : m // 2], x[:, : torch.sym_min(n, m)], x.new_ones(math.ceil(m / 3))],
    )


@case((17,), torch.tensor(5))
def size_read_from_data(x, count):
    n = count.item()
    aten.sym_constrain_range_for_size(n)
    torch._check(n >= 0)
    torch._check(n <= 17)
    return x[:n], torch.ones(n), x + n


@case((1,))
def constants_fold_as_they_would_run(x):
    a, b = torch.tensor([-7, 7, 0]), torch.tensor([0.5, 2.5, -2.5, NAN])
    return a // 2, a % 2, a / 0, b.round(), b.relu(), b.max(), b[:3].softmax(0), b[:3].int() + x


RULES_USED = {}


def recording_rules(name):
    """Notes the rules that a case reaches, so that the last test need not trace it again."""
    used = RULES_USED[name] = set()

    def apply(rule, *arguments, original=registry.apply):
        used.add(rule)
        return original(rule, *arguments)

    return mock.patch.object(registry, "apply", apply)


@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name):
    row = CASES[name]
    with recording_rules(name):
        assert_matches_eager(row.function, *row.calls(), shapes=row.shapes())


def test_every_rule_has_a_case():
    for name in CASES.keys() - RULES_USED.keys():
        row = CASES[name]
        with recording_rules(name):
            terrace.lower(
                Function(row.function), row.calls()[0], shapes=row.shapes(), until="import"
            )
    unused = set(registry.RULES).difference(*RULES_USED.values())
    assert not unused, f"no case reaches {', '.join(sorted(unused))}"
