"""Shapes that exporters compute with ops stay known: fixed from fixed, expressions from symbols."""

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.onnx_models import assert_matches_reference, parse

HEIGHT = "s = Shape(x)  h = Gather(s, first)  f = Cast<to = 1>(h)"
ONES = "u = Cast<to = 7>(r)  y = ConstantOfShape<value = float[1] {1}>(u)"


def feeds(*heights):
    return [{"x": random((height, 6))} for height in heights]


@pytest.mark.parametrize(
    ("steps", "factor", "expected"),
    [
        ("m = Mul(f, c)  r = Floor(m)", 0.5, "h // 2"),
        ("m = Mul(f, c)  r = Floor(m)", 2, "2 * h"),
        ("r = Mul(f, c)", 1.5, "(3 * h) // 2"),
        ("m = Div(f, c)  r = Ceil(m)", 3, "(h + 2) // 3"),
        ("m = Div(f, c)  k = Ceil(m)  r = Mul(k, c)", 32, "32 * ((h + 31) // 32)"),
        ("m = Add(f, c)  k = Div(m, f)  r = Floor(k)", 7, "(h + 7) // h"),
    ],
)
def test_float_arithmetic_on_sizes(steps, factor, expected):
    def model(height):
        graph = f"(float[{height}, 6] x) => (float[n] y) {{ {HEIGHT} {steps} {ONES} }}"
        return parse(graph, first=[0], c=np.float32(factor))

    compiled = assert_matches_reference(model("h"), *feeds(1, 3, 7, 32, 33, 1001))
    assert compiled.outputs[0].shape == (expected,)
    (fixed,) = assert_matches_reference(model(33), *feeds(33)).outputs[0].shape
    assert isinstance(fixed, int)


def test_a_factor_whose_products_round_is_computed_as_the_model_says():
    graph = f"(float[h, 6] x) => (float[n] y) {{ {HEIGHT} m = Mul(f, c) r = Floor(m) {ONES} }}"
    assert_matches_reference(parse(graph, first=[0], c=np.float32(0.7)), *feeds(10, 30, 90, 170))


def test_sizes_as_float_data():
    steps = "q = Div(c, f)  y = Mul(x, q)  z = Concat<axis = 0>(q, tenth)"
    graph = f"(float[h, 6] x) => (float[h, 6] y, float[2] z) {{ {HEIGHT} {steps} }}"
    assert_matches_reference(
        parse(graph, first=[0], c=np.float32(3), tenth=np.float32([0.1])), *feeds(1, 7)
    )


def test_the_usual_chain_into_reshape_and_expand():
    graph = """(float[batch, seq, 12] x) => (float[a, b, c, d] y) {
        s = Shape(x)
        leading = Slice(s, zero, two)
        wanted = Concat<axis = 0>(leading, heads)
        split = Reshape(x, wanted)
        free = Concat<axis = 0>(leading, keep)
        unset = Equal(free, minus_one)
        filled = Where(unset, one, free)
        ones = Expand(unit, filled)
        y = Add(split, ones)
    }"""
    constants = {"zero": [0], "two": [2], "heads": [3, -1], "keep": [-1, -1], "minus_one": -1}
    model = parse(graph, one=1, unit=np.float32(1), **constants)
    compiled = assert_matches_reference(
        model, *({"x": random(s)} for s in ((1, 1, 12), (3, 7, 12)))
    )
    assert compiled.outputs[0].shape == ("batch", "seq", 3, 4)
    assert "read_sizes" not in terrace.lower(model, until="simplify")


def test_a_slice_of_a_position_table_has_the_sequences_length():
    graph = """(float[seq, 6] x) => (float[n, 6] y) {
        length = Shape<end = 1>(x)
        positions = Slice(table, zero, length)
        y = Add(positions, x)
    }"""
    model = parse(graph, table=random((16, 6)), zero=[0])
    compiled = assert_matches_reference(model, *feeds(1, 7, 16))
    assert compiled.outputs[0].shape == ("seq", 6)
    with pytest.raises(terrace.InputError, match=r"\(16, 6\), but needs \(17, 6\)"):
        compiled(random((17, 6)))


def test_two_symbols_broadcast_whichever_turns_out_to_be_one():
    model = parse("(float[a, b] x, float[c, d] z) => (float[m, n] y) { y = Sub(x, z) }")
    pairs = [((7, 17), (7, 17)), ((1, 17), (7, 1)), ((7, 1), (1, 1)), ((0, 1), (1, 9))]
    compiled = assert_matches_reference(
        model, *({"x": random(a), "z": random(b, seed=1)} for a, b in pairs)
    )
    with pytest.raises(terrace.InputError, match="cannot broadcast"):
        compiled(random((2, 3)), random((2, 4)))


def test_a_scale_that_is_a_quotient_of_sizes_gives_the_dividend():
    graph = """(float[h] x, float[n] like) => (float[m] y) {
        wanted = Shape(like)
        own = Shape(x)
        a = Cast<to = 1>(wanted)
        b = Cast<to = 1>(own)
        scales = Div(a, b)
        y = Upsample(x, scales)
    }"""
    model = terrace.compile(parse(graph, opset=9))
    assert model.outputs[0].shape == ("n",)
    x = random((7,))
    np.testing.assert_array_equal(model(x, random((13,))), x[np.arange(13) * 7 // 13])


@pytest.mark.parametrize(("new", "old"), [(1, 3), (7, 10), (13, 7)])
def test_a_scale_from_data_means_its_fraction(new, old):
    graph = """(float[h] x, float[1] s) => (float[m] y) {
        y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, "", s)
    }"""
    model = terrace.compile(parse(graph))
    x = random((210,))
    expected = x[np.arange(210 * new // old) * old // new]
    np.testing.assert_array_equal(model(x, np.float32([new / old])), expected)


def test_sizes_that_are_used_as_data_wrap_and_round_as_their_type_does():
    nodes = """s = Shape<end = 1>(x)  n = Cast<to = 6>(s)  f = Cast<to = 1>(s)
        hash = Mul(n, large)  as_float = Cast<to = 1>(hash)  widened = Cast<to = 7>(hash)
        is_negative = Less(hash, zero)  bucket = Mod<fmod = 1>(hash, seven)
        square = Mul(n, n)  cube = Mul(square, n)  quotient = Div(cube, seven)
        thrice = Concat<axis = 0>(n, n, n)  product = ReduceProd(thrice)
        all = Cast<to = 7>(product)
        long = Mul(s, wide)  cut = Cast<to = 6>(long)  back = Cast<to = 7>(cut)
        rounded = Cast<to = 1>(long)  whole = Cast<to = 7>(rounded)
        longer = Mul(s, huge)  sign = Sign(longer)
        pair = Concat<axis = 0>(n, top)  next = Add(pair, seven)  both = Cast<to = 7>(next)
        half = Mul(f, c)  raised = Add(half, magic)  nearest = Sub(raised, magic)
        count = Abs(bucket)  length = Cast<to = 7>(count)  zeros = ConstantOfShape(length)"""
    results = "as_float widened is_negative bucket quotient all back whole longer sign both zeros"
    graph = f"(float[h, 6] x) => ({', '.join(results.split())}, nearest) {{ {nodes} }}"
    narrow = {"large": 1103515245, "zero": 0, "seven": 7, "top": [2**31 - 1]}
    constants = {name: np.int32(value) for name, value in narrow.items()}
    constants |= {"c": np.float32(0.5), "magic": np.float32(12582912)}
    model = parse(graph, wide=1103515245, huge=6364136223846793005, **constants)
    compiled = assert_matches_reference(model, *feeds(1, 2, 5, 2001))
    assert compiled.run(feeds(5)[0])["widened"] == 5 * 1103515245 - 2**32


def test_a_shape_that_is_computed_in_int32_stays_known():
    graph = """(float[b, h, w] x) => (y) {
        s = Shape(x)  narrow = Cast<to = 6>(s)
        batch, height, width = Split<num_outputs = 3>(narrow)
        area = Mul(height, width)
        joined = Concat<axis = 0>(batch, area)  wanted = Cast<to = 7>(joined)
        y = Reshape(x, wanted)
    }"""
    compiled = assert_matches_reference(parse(graph), {"x": random((2, 3, 5))})
    assert compiled.outputs[0].shape == ("b", "h * w")
    with pytest.raises(terrace.InputError, match=f"the size {2**32} does not fit in int32"):
        compiled(np.zeros((0, 2**16, 2**16), np.float32))
