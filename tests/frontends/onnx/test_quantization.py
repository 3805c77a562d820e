import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import assert_matches_reference, parse
from terrace.frontends.onnx.rules.packed_blocks import FORMATS


def levels(shape, dtype):
    """Integers from the type's whole range."""
    info, generator = np.iinfo(dtype), np.random.default_rng([7, *shape])
    return np.asarray(generator.integers(info.min, info.max, shape, dtype, endpoint=True))


def scales(*shape):
    return np.asarray(np.abs(random(shape)) / 50 + 0.01, np.float32)


def run(model, **feed):
    return list(terrace.compile(model, cache=False).run(feed).values())


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_each_granularity_with_symbolic_shapes(dtype):
    model = parse(
        f"""(float[n, m] x, float[n] s, {dtype}[n] z, float[n, k] bs, {dtype}[n, k] bz)
        => (a, b, c, d, e, f) {{
            a = QuantizeLinear(x, one, zero)
            b = QuantizeLinear<axis = -2>(x, s, z)
            c = QuantizeLinear<block_size = 4>(x, bs, bz)
            d = DequantizeLinear(a, one, zero)
            e = DequantizeLinear<axis = 0>(b, s, z)
            f = DequantizeLinear<block_size = 4>(c, bs, bz)
        }}""",
        one=np.float32(0.01),
        zero=np.array(3, dtype),
    )
    feeds = [
        {"x": random((n, m)), "s": scales(n), "z": levels((n,), dtype)}
        | {"bs": scales(n, k), "bz": levels((n, k), dtype)}
        for n, m, k in [(1, 1, 1), (7, 17, 5), (3, 32, 8), (2, 0, 0)]
    ]
    compiled = assert_matches_reference(model, *feeds, tolerance=0)
    with pytest.raises(terrace.InputError, match="per-block"):
        compiled.run(feeds[1] | {"x": random((7, 33))})


def test_ties_go_to_even_before_the_zero_point_is_added_and_infinities_saturate():
    model = parse(
        "(float[7] x) => (y) { y = QuantizeLinear(x, s, z) }", 10, s=np.float32(1), z=np.int8(1)
    )
    (y,) = run(model, x=np.float32([0.5, 1.5, 2.5, -2.5, 1e20, np.inf, -np.inf]))
    assert_matches(y, np.int8([1, 3, 3, -1, 127, 127, -128]))


def test_types_of_the_division_and_the_result():
    model = parse(
        """(float[2] x, int32[2] i) => (a, b, c, d) {
            a = QuantizeLinear<output_dtype = 5>(x, half)
            b = QuantizeLinear<output_dtype = 5, precision = 1>(x, half)
            c = QuantizeLinear(i, two)
            d = DequantizeLinear<output_dtype = 1>(i, half)
        }""",
        23,
        half=np.float16(1),
        two=np.int32(2),
    )
    a, b, c, d = run(model, x=np.float32([2049, -3]), i=np.int32([7, 100001]))
    assert_matches(a, np.int16([2048, -3]))
    assert_matches(b, np.int16([2049, -3]))
    assert_matches(c, np.uint8([4, 255]))
    assert_matches(d, np.float32([7, 100001]), 0)


def test_dynamic_quantization():
    model = parse("(float[n, 3] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }", 11)
    x = random((33, 3))
    feeds = [{"x": data} for data in (x, abs(x), -abs(x), 0 * x, x[:1])]
    compiled = assert_matches_reference(model, *feeds, tolerance=0)
    y, scale, zero = compiled(x[:0])
    assert (y.shape, scale, zero) == ((0, 3), 1, 0)


def test_integer_products_are_exact_beyond_the_reach_of_floats():
    model = parse(
        """(uint8[b, m, k] x, int8[k, 17] w, uint8[b, m, 1] xz, int8[17] wz, uint8[k] v)
        => (plain, lines, vector) {
            plain = MatMulInteger(x, w)
            lines = MatMulInteger(x, w, xz, wz)
            vector = MatMulInteger(v, w, "", wz)
        }"""
    )
    feeds = [
        {"x": levels((b, m, k), "uint8") | 128, "w": levels((k, 17), "int8") & 127}
        | {
            "xz": levels((b, m, 1), "uint8"),
            "wz": levels((17,), "int8"),
            "v": levels((k,), "uint8"),
        }
        for b, m, k in [(2, 7, 4001), (1, 1, 1), (2, 3, 0), (0, 3, 5)]
    ]
    assert_matches_reference(model, *feeds)


def test_a_vector_of_zero_points_or_scales_goes_along_the_left_matrix_rows():
    """The reference evaluator lays it along the columns, against the specification."""
    a, b = levels((5, 5), "uint8"), levels((5, 3), "int8")
    given = {"sa": scales(5), "za": levels((5,), "uint8"), "sb": scales(3)}
    given |= {"zb": levels((3,), "int8"), "sy": np.float32(0.2), "zy": np.int8(-5)}
    model = parse(
        """(uint8[5, 5] a, int8[5, 3] b) => (y, q) {
            y = MatMulInteger(a, b, za, zb)
            q = QLinearMatMul(a, sa, za, b, sb, zb, sy, zy)
        }""",
        **given,
    )
    total = (a.astype("int32") - given["za"][:, None]) @ (b.astype("int32") - given["zb"])
    steps = np.rint(total * (given["sa"][:, None] * given["sb"] / given["sy"]))
    y, q = run(model, a=a, b=b)
    assert_matches(y, total)
    assert_matches(q, np.clip(steps - 5, -128, 127).astype("int8"))


@pytest.mark.parametrize(
    ("attributes", "depth"),
    [
        ("pads = [1, 2, 0, 1], strides = [2, 1]", 4),
        ("group = 2, dilations = [1, 2]", 2),
        ('group = 4, auto_pad = "SAME_UPPER"', 1),
    ],
)
def test_convolutions(attributes, depth):
    model = parse(
        f"""(uint8[n, 4, h, 7] x) => (y, q) {{
            y = ConvInteger<{attributes}>(x, w, zx, zw)
            q = QLinearConv<{attributes}>(x, sx, zx, w, sw, zw, sy, zy, bias)
        }}""",
        w=levels((8, depth, 3, 2), "int8"),
        zw=random((8,), "int8"),
        sw=scales(8),
        zx=np.uint8(121),
        sx=np.float32(0.03),
        zy=np.uint8(101),
        sy=np.float32(0.3),
        bias=random((8,), "int32") * 500,
    )
    assert_matches_reference(
        model, *({"x": levels((n, 4, h, 7), "uint8")} for n, h in [(1, 3), (2, 9)])
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_packed_blocks(name):
    elements, size, _ = FORMATS[name]
    model = parse(
        f"""(uint8[n] x) => (y) {{
            y = DequantizePacked<format = "gguf:{name}", shape = [150, {2 * elements}]>(x)
        }}""",
        29,
    )
    assert_matches_reference(model, {"x": levels((300 * size,), "uint8")}, tolerance=0)


@pytest.mark.parametrize(
    ("node", "error", "message"),
    [
        ("QuantizeLinear<output_dtype = 27>(x, s)", terrace.UnsupportedError, "float6"),
        ("QuantizeLinear<output_dtype = 3>(x, s, z)", terrace.InvalidModelError, "zero point"),
        ("QuantizeLinear<axis = 2>(x, v)", terrace.InvalidModelError, "axis 2"),
        ("QuantizeLinear<axis = 0>(x, v)", terrace.InvalidModelError, "broadcast"),
        ("QuantizeLinear<block_size = -1>(x, v)", terrace.InvalidModelError, "block_size"),
        ("MatMulInteger(x, x)", terrace.InvalidModelError, "integers"),
        (
            'DequantizePacked<format = "gguf:iq2_xs", shape = [256]>(z)',
            terrace.UnsupportedError,
            "iq2_xs",
        ),
        (
            'DequantizePacked<format = "gguf:q4_0", shape = [31]>(z)',
            terrace.InvalidModelError,
            "whole blocks",
        ),
    ],
)
def test_refusals(node, error, message):
    operands = {"s": np.float32(1), "v": scales(3), "z": np.uint8(0)}
    with pytest.raises(error, match=message):
        terrace.compile(parse(f"(float[2, 3] x) => (y) {{ y = {node} }}", 29, **operands))
