import torch
from torch.nn import functional as F

from support.torch_cases import INF, SPECIAL, Cases, aten
from support.torch_models import assert_each_matches_eager

case = Cases("arithmetic")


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
    names = "minimum maximum fmin fmax atan2 pow fmod remainder floor_divide"
    names += " eq ne lt le gt ge logical_and"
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
        [aten.bitwise_and(True, x), aten.bitwise_or(False, x), aten.bitwise_xor(True, x)],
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
        [aten.lift_fresh_copy(x), aten.alias(x)],
    )


@case((7, 33), (33, 17), (17,), dtypes="float64 bfloat16 int64")
@case(("n", "k"), ("k", "m"), ("m",), n=(7, 1, 33), k=(17, 33, 1), m=(33, 7, 1))
def matrix_products(x, w, b):
    return (
        torch.mm(x, w),
        torch.addmm(b, x, w, beta=2, alpha=3),
        F.linear(x, w.T, b),
        w @ b,
        x[0].addmv(w, b, beta=2),
    )


@case(("n", 1, 7, 17), (3, 17, 5), (17,), n=(2, 1, 7))
def batched_products(x, y, v):
    return (
        [x @ y, v @ y, v @ v, torch.bmm(y.transpose(1, 2), y), F.linear(x, v)],
        torch.einsum("nbik,ckj->ncij", x, y),
    )


@case((33,), (33,), dtypes="int8")
def shifts(x, y):
    return (
        [x << y, x >> y, x << 2, x >> 1, x.byte() >> y.byte()],
        [
            [f(x, y), f(x, 3), f(5, y)]
            for f in (torch.bitwise_left_shift, torch.bitwise_right_shift)
        ],
    )


@case((3, 4, 4))
def formulas(x):
    return x.det(), x.lerp(x.flip(0), 0.3), x.triu(1)


def test_operands_are_rounded_to_half_precision_where_pytorch_rounds_them():
    def calls(x, n):
        return (
            [n - x, x + n, n * x, x / n, x % 0.1, x.fmod(0.1), x + 0.1, x.add(x, alpha=0.1)],
            [x * 0.1, x / 0.1, x * n[0], n[0] * x, n.div(x, rounding_mode="trunc"), x.hypot(n)],
            n[:5].cumsum(0, dtype=x.dtype),
        )

    x = torch.tensor([2048, 1, 0.3, -0.1, 1.001], dtype=torch.float16)
    n = torch.tensor([2049, 2051, 3, 4099, 2053])
    # After its last whole vector, PyTorch rounds the product with `alpha` too.
    assert_each_matches_eager(calls, x.repeat(64), n.repeat(64))


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
