"""Each instruction that multiplies narrow factors, on a processor or an emulator that has it."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import terrace
from support.arrays import assert_matches, random
from support.c_programs import needs_arm
from support.onnx_models import parse
from support.onnx_nodes import model_of
from support.processors import Processors

LONG = 8193
INTEGER = [
    pytest.param("x86-64", "pmadd.wd", marks=pytest.mark.slow),
    pytest.param("x86-64-v2", "pmadd.ub.sw", marks=pytest.mark.slow),
    ("x86-64-v3", "avx2.pmadd.ub.sw"),
    pytest.param("x86-64-v4", "pmaddubs.w.512", marks=pytest.mark.slow),
    pytest.param("alderlake", "vpdpbusd.256", marks=pytest.mark.slow),
    ("cascadelake", "vpdpbusd.512"),
    pytest.param("neoverse-n1", "neon.sdot", marks=[needs_arm, pytest.mark.slow]),
    pytest.param("neoverse-v1", "neon.smmla", marks=needs_arm),
    pytest.param("cortex-a53", "llvm.", marks=[needs_arm, pytest.mark.slow]),
]


@pytest.fixture(scope="module")
def processors(tmp_path_factory):
    return Processors(tmp_path_factory.mktemp("processors"))


def levels(shape, dtype, seed=0):
    info = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(info.min, info.max, shape, dtype, True)


def extremes(shape, dtype, axis):
    """The first two lines along `axis` hold only the lowest and the highest level."""
    array, info = levels(shape, dtype), np.iinfo(dtype)
    np.moveaxis(array, axis, 0)[0], np.moveaxis(array, axis, 0)[1] = info.min, info.max
    return array


PRODUCTS = model_of(
    f"uint8[m, {LONG}] a, int8[m, 37] b, uint8[37, n] c, uint8[1, 32, 9, 11] image",
    """full = MatMulInteger(a, w)
    seven_bits = MatMulInteger(a, small)
    zero_points = MatMulInteger(b, unsigned, three, column_zeros)
    activations = MatMulInteger(b, c, three, high)
    padded = ConvInteger<pads = [1, 1, 1, 1]>(image, filters, high)
    grouped = ConvInteger<group = 4, strides = [2, 2]>(image, groups)
    depthwise = ConvInteger<group = 32, pads = [1, 2, 1, 2]>(image, windows, high)""",
    w=extremes((LONG, 70), "int8", 1),
    small=np.clip(extremes((LONG, 21), "int8", 1), -64, 64),
    unsigned=extremes((37, 5), "uint8", 1),
    column_zeros=levels((5,), "uint8"),
    filters=extremes((40, 32, 3, 3), "int8", 0),
    groups=extremes((16, 8, 2, 2), "int8", 0),
    windows=extremes((32, 1, 3, 5), "int8", 0),
    three=np.int8(3),
    high=np.uint8(200),
)


@pytest.mark.parametrize(("cpu", "instruction"), INTEGER)
def test_integer_sums_are_exact_at_the_extremes(cpu, instruction, processors):
    feeds = [
        {"a": extremes((m, LONG), "uint8", 0), "b": extremes((m, 37), "int8", 0)}
        | {"c": extremes((37, n), "uint8", 1), "image": image}
        for m, n, image in [
            (2, 2, np.full((1, 32, 9, 11), 255, np.uint8)),
            (13, 67, levels((1, 32, 9, 11), "uint8")),
        ]
    ]
    for feed, outputs in zip(feeds, processors.run(PRODUCTS, f"cpu:{cpu}", feeds), strict=True):
        expected = ReferenceEvaluator(PRODUCTS).run(None, feed)
        assert expected[0][1, 0] == -128 * 255 * LONG
        for actual, wanted in zip(outputs, expected, strict=True):
            assert_matches(actual, wanted)


@pytest.mark.parametrize(("cpu", "instruction"), INTEGER[:-1])
def test_a_target_uses_its_instruction(cpu, instruction):
    model = parse("(uint8[8, 64] a) => (y) { y = MatMulInteger(a, w) }", w=random((64, 64), "int8"))
    assert instruction in terrace.lower(model, until="vectorize", target=f"cpu:{cpu}")


def test_the_instruction_that_saturates_never_gets_a_larger_weight():
    weights = np.full((64, 64), 64, np.int8)
    weights[5, 7] = 65
    model = parse("(uint8[8, 64] a) => (y) { y = MatMulInteger(a, w) }", w=weights)
    assert "pmadd.ub" not in terrace.lower(model, until="vectorize", target="cpu:x86-64-v3")


def test_winograds_method_on_integers_is_exact_up_to_its_limit(processors):
    model = model_of(
        "uint8[1, 1820, 14, 14] x",
        "y = ConvInteger<pads = [1, 1, 1, 1]>(x, w, zero)",
        w=extremes((64, 1820, 3, 3), "int8", 0),
        zero=np.uint8(255),
    )
    assert "winograd" in terrace.lower(model, until="simplify", target="cpu:x86-64-v3")
    feed = {"x": np.full((1, 1820, 14, 14), 255, np.uint8)}
    feed["x"][..., 7:] = levels((1, 1820, 14, 7), "uint8")
    ((actual,),) = processors.run(model, "cpu:x86-64-v3", [feed])
    ((direct,),) = processors.run(model, "cpu:x86-64-v3", [feed], winograd=False)
    weights = extremes((64, 1820, 3, 3), "int8", 0).astype(np.int64)
    window = feed["x"][0, :, 3:6, 6:9].astype(np.int64) - 255
    assert_matches(actual[0, :, 4, 7], (weights * window).sum((1, 2, 3)).astype(np.int32))
    assert_matches(actual, direct)


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        ("x86-64-v3", "vector.fma"),
        ("znver4", "dpbf16ps"),
        pytest.param("neoverse-v1", "neon.bfdot", marks=needs_arm),
    ],
)
def test_bf16_products_are_summed_in_f32(cpu, instruction, processors):
    def rounded(x):
        return x.astype(ml_dtypes.bfloat16).astype(np.float32)

    def network(rounding):
        weights = {"w": rounding(random((1025, 70))), "f": rounding(random((20, 3, 3, 3)))}
        body = "y = MatMul(a, w) z = Conv<pads = [1, 1, 1, 1]>(image, f)"
        return model_of("float[m, 1025] a, float[1, 3, 9, 9] image", body, **weights)

    source, options = network(np.asarray), terrace.Options(precision="bf16")
    assert instruction in terrace.lower(
        source, until="vectorize", target=f"cpu:{cpu}", options=options
    )
    feed = {"a": random((7, 1025)) * np.float32(2.0**100), "image": random((1, 3, 9, 9))}
    (outputs,) = processors.run(source, f"cpu:{cpu}", [feed], precision="bf16")
    expected = ReferenceEvaluator(network(rounded)).run(
        None, {k: rounded(x) for k, x in feed.items()}
    )
    for actual, wanted in zip(outputs, expected, strict=True):
        assert_matches(actual, wanted)


@pytest.mark.parametrize(
    "cpu",
    [
        pytest.param("x86-64", marks=pytest.mark.slow),
        pytest.param("x86-64-v2", marks=pytest.mark.slow),
        "x86-64-v3",
        pytest.param("x86-64-v4", marks=pytest.mark.slow),
        "icelake-server",
        pytest.param("aarch64", marks=needs_arm),
    ],
)
def test_a_table_gives_every_level_its_value(cpu, processors):
    model = parse(
        """(int8[n] x) => (y) {
            real = DequantizeLinear(x, scale, zero)
            gate = Sigmoid(real)
            silu = Mul(real, gate)
            y = QuantizeLinear(silu, step, low)
        }""",
        scale=np.float32(0.047),
        zero=np.int8(-3),
        step=np.float32(0.021),
        low=np.uint8(17),
    )
    assert "exp" not in terrace.lower(model, until="simplify")
    feed = {"x": np.arange(-128, 133).astype(np.int8)}
    ((actual,),) = processors.run(model, f"cpu:{cpu}", [feed])
    assert_matches(actual, ReferenceEvaluator(model).run(None, feed)[0])
