"""Elementwise ops and conversions, and that folding constants changes no result."""

import ml_dtypes
import numpy as np
import pytest

import terrace
from support.arrays import random
from support.onnx_nodes import (
    assert_results,
    check_nodes,
    compile_nodes,
    float32,
    int64,
    type_name,
)

_SLOW_TYPES = "float16 float64 int8 int16 int32 uint16 uint32 uint64".split()
TYPES = [
    *map(np.dtype, [ml_dtypes.bfloat16, "float32", "int64", "uint8", "bool"]),
    *(pytest.param(np.dtype(name), marks=pytest.mark.slow) for name in _SLOW_TYPES),
]


def test_integer_division_rounds_toward_zero_and_survives_any_divisor():
    model = compile_nodes(
        "int32[n] a, int32[n] b", "q = Div(a, b)  m = Mod(a, b)  r = Mod<fmod=1>(a, b)"
    )
    a, b = np.int32([[-7, 7, -7, -(2**31)], [2, -2, -2, -1]])
    expected = {"q": [-3, -3, 3, -(2**31)], "m": [1, -1, -1, 0], "r": [-1, 1, -1, 0]}
    assert_results(model.run({"a": a, "b": b}), {k: np.int32(v) for k, v in expected.items()})
    with pytest.raises(terrace.InputError, match="zero"):
        model(a, 0 * b)


def test_rounding_signed_zeros_and_nan():
    body = "r = Round(a)  m = Mod(a, b)  high = Max(a, b)  low = Min(b, a)"
    a = float32([0.5, 2.5, -2.5, 4, -4, np.nan, 1, -1])
    b = float32([2, -2, 2, -2, 2, 1, np.nan, np.inf])
    results = check_nodes("float[8] a, float[8] b", body, [{"a": a, "b": b}]).run({"a": a, "b": b})
    assert results["r"][:3].tolist() == [0, 2, -2]
    assert np.signbit(results["m"][3:5]).tolist() == [True, False]


def test_an_exponent_is_not_rounded_to_the_type_of_the_base():
    model = compile_nodes(
        "float[2] x, int32[2] i, int64[2] k, float[2] f",
        "a = Pow(x, k)  b = Pow(i, k)  c = Pow(i, f)",
    )
    feed = {"x": float32([-1, 2]), "i": np.int32([-1, 9]), "k": int64([2**32 + 1, 2])}
    expected = {"a": float32([-1, 4]), "b": np.int32([-1, 81]), "c": np.int32([1, 3])}
    assert_results(model.run(feed | {"f": float32([2, 0.5])}), expected)


def test_a_sum_of_halves_rounds_once():
    model = compile_nodes("float16[1] a, float16[1] b", "y = Sum(a, b, b)")
    assert model(np.float16([2048]), np.float16([1])).tolist() == [2050]


def test_log1p_and_expm1_keep_small_values():
    x = float32([1e-8, -1e-20, 1e-4])
    results = compile_nodes("float[3] x", "a = Log1p(x)  b = Expm1(x)")(x)
    np.testing.assert_allclose(results, [np.log1p(x), np.expm1(x)], rtol=1e-6)


def test_vector_remainders():
    body = "a = Exp(x)  b = Less(x, y)  c = Where(b, x, y)  d = Cast<to=3>(x)  e = BitCast<to=6>(x)"
    feeds = [{"x": random((3, n)), "y": random((n,))} for n in (0, 1, 7, 17, 33)]
    check_nodes("float[3,n] x, float[n] y", body, feeds)


@pytest.mark.parametrize(
    "node",
    ['BitShift<direction="UP">(x, x)', "Mod<fmod=2>(x, x)", "BitCast<to=7>(x)", "BitCast<to=9>(x)"],
)
def test_bad_attributes(node):
    with pytest.raises(terrace.InvalidModelError):
        compile_nodes("uint32[2] x", f"y = {node}")


_FOR_ALL = ["Equal(a, b)", "Cast<to=1>(a)", "Cast<to=9>(a)", "ReduceMax(a)", "ReduceMin(a)"]
_FOR_NUMBERS = [
    *(
        f"{op}(a, b)"
        for op in "Add Sub Mul Div Mod Mod<fmod=1> Min Max Less GreaterOrEqual".split()
    ),
    *(f"{op}(a)" for op in "Abs Sign ArgMax Cast<to=10>".split()),
    "ReduceSum(b)",
    "Pow(a, b)",
]
_FOR_INTEGERS = [
    *(f"Bitwise{op}(a, b)" for op in ("And", "Or", "Xor")),
    *(f'BitShift<direction="{side}">(a, b)' for side in ("LEFT", "RIGHT")),
    *(f"{op}(a)" for op in "BitwiseNot Cast<to=3> ReduceProd".split()),
]
_FOR_FLOATS = [
    *(f"{op}(a)" for op in "Neg Round Floor Ceil Sqrt Exp Log Erf Tanh Sigmoid IsInf".split()),
    "Cast<to=6>(b)",
]


def _awkward_operands(dtype):
    """Ten pairs of values, with the type's extremes among them, and the ops that it has."""
    if dtype.kind == "b":
        a, b = np.arange(10) % 2 == 0, np.arange(10) % 3 == 0
        return a, b, [*_FOR_ALL, "And(a, b)", "Or(a, b)", "Xor(a, b)", "Not(a)"]
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        a = np.array([low, high, low, high, 0, 1, 7, low + 7, 100, 3], dtype)
        b = np.array([1, 2, 3, 7, 5, 64, 8, 2, 33, 100], dtype)
        return a, b, _FOR_ALL + _FOR_NUMBERS + _FOR_INTEGERS
    a = np.array([0.5, 2.5, -2.5, -0.0, np.inf, -np.inf, np.nan, 1.1, -7, 3], dtype)
    b = np.array([2, -2, 2, 1, 3, -1, 1, 0, 2, -0.3], dtype)
    return a, b, _FOR_ALL + _FOR_NUMBERS + _FOR_FLOATS


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_constants_give_the_same_results_as_inputs(dtype):
    """Small constants fold as ops are built, and large ones in a pass."""
    a, b, nodes = _awkward_operands(dtype)
    body = "\n".join(
        f"y{i}_{node.split('(')[0].split('<')[0]} = {node}" for i, node in enumerate(nodes)
    )
    at_run_time = compile_nodes(f"{type_name(dtype)}[n] a, {type_name(dtype)}[n] b", body)
    for copies in (1, 7):
        feed = {"a": np.tile(a, copies), "b": np.tile(b, copies)}
        assert_results(compile_nodes("", body, **feed).run({}), at_run_time.run(feed))
