"""Quantized models: exact integer totals on tensor cores, and weights that stay narrow."""

import re

import ml_dtypes
import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.gpu import kernel_calls
from support.gpu_kernels import no_split_sums, tiles_of
from support.onnx_models import assert_matches_reference
from support.onnx_nodes import assert_results, float32, int64, model_of, type_name

sweep = pytest.mark.sweep


def levels(shape, dtype="int8", seed=0):
    info, generator = np.iinfo(dtype), np.random.default_rng([seed, *shape])
    return generator.integers(info.min, info.max, shape, dtype, endpoint=True)


def model_for(feed, body, **initializers):
    inputs = (f"{type_name(x.dtype)}{list(x.shape)} {name}" for name, x in feed.items())
    return model_of(", ".join(inputs), body, 23, **initializers)


def run(model, feed, **options):
    return terrace.compile(model, cache=False, **options).run(feed)


def assert_same_as_the_cpu(model, feed, gpu):
    results = run(model, feed, **gpu)
    for name, expected in run(model, feed).items():
        np.testing.assert_array_equal(results[name], expected, name, strict=True)
    return results


def schedules(model):
    """The instruction of each tiled contraction, and how its left factor is copied."""
    text = terrace.lower(model, until="tile", target="cuda")
    return re.findall(r'instruction = "(\S+)", left = {along = "\w+", method = "(\w+)', text)


@pytest.mark.parametrize(
    ("extreme", "instruction"), [(np.uint8(255), "mma.sync.u8"), (np.int8(-128), "mma.sync")]
)
def test_extreme_values_along_a_long_sum(extreme, instruction, gpu):
    """A first term of 1 makes each total odd, and so too long for an f32."""
    a, w = np.full((5, 65536), extreme), np.full((65536, 8), -128, "int8")
    a[:, 0], w[0] = 1, 1
    model = model_for({"a": a}, "y = MatMulInteger(a, w)", w=w)
    with no_split_sums():
        assert schedules(model) == [(instruction, "async")]
        assert (run(model, {"a": a}, **gpu)["y"] == 1 - 65535 * 128 * int(extreme)).all()


@sweep
def test_totals_wrap_as_on_the_cpu(gpu):
    feed = {"a": np.full((4, 70000), 255, "uint8")}
    model = model_for(feed, "y = MatMulInteger(a, w)", w=np.full((70000, 4), -128, "int8"))
    with no_split_sums():
        assert_same_as_the_cpu(model, feed, gpu)


@sweep
@pytest.mark.parametrize(
    ("left", "right", "sizes", "tile"),
    [
        ("uint8", "int8", (131, 592, 72), (64, 64)),
        ("int8", "int8", (131, 1168, 264), (128, 256)),
        ("uint8", "uint8", (70, 67, 33), (32, 16)),
        ("int8", "uint8", (40, 20000, 24), (32, 32)),
        ("int8", "int8", (9, 5, 151), (32, 256)),
        ("uint8", "int8", (1, 200, 3), (32, 16)),
    ],
)
def test_ragged_products_of_weights_and_of_inputs(left, right, sizes, tile, gpu):
    m, k, n = sizes
    feed, w = {"a": levels((m, k), left), "b": levels((k, n), right)}, levels((k, n), right, 1)
    za, zb = np.array(7, left), levels((n,), right)
    body = "y = MatMulInteger(a, w, za, zb) z = MatMulInteger(a, b, za, zb)"
    with tiles_of(*tile):
        results = run(model_for(feed, body, w=w, za=za, zb=zb), feed, **gpu)
    a, b, w = (x.astype("int32") for x in (*feed.values(), w))
    assert_results(results, {"y": (a - za) @ (w - zb), "z": (a - za) @ (b - zb)})


@sweep
def test_symbolic_sizes(gpu):
    model = model_of("uint8[m, k] a, int8[k, n] b", "y = MatMulInteger(a, b)")
    compiled = terrace.compile(model, cache=False, **gpu)
    for m, k, n in [(70, 67, 33), (1, 1, 1), (5, 0, 9), (129, 208, 144)]:
        a, b = levels((m, k), "uint8"), levels((k, n))
        assert_matches(compiled.run({"a": a, "b": b})["y"], a.astype("int32") @ b)


@sweep
@pytest.mark.parametrize("zero_point", [np.uint8(0), np.uint8(128), np.int8(-128), np.int8(-37)])
@pytest.mark.parametrize(
    ("channels", "filters", "groups"),
    [(3, 24, 1), (32, 40, 1), (32, 32, 2), (10, 32, 2), (24, 24, 24), (7, 14, 7)],
    ids=["stem", "whole pieces", "groups", "unaligned groups", "depthwise", "odd depthwise"],
)
def test_padded_convolutions(channels, filters, groups, zero_point, gpu):
    feed = {"x": levels((2, channels, 9, 7), zero_point.dtype), "given": np.array([zero_point])}
    form = f"<pads = [1, 2, 1, 0], strides = [2, 1], dilations = [1, 2], group = {groups}>"
    body = f"y = ConvInteger{form}(x, w, z) dynamic = ConvInteger{form}(x, w, given, zw)"
    w = levels((filters, channels // groups, 3, 3))
    assert_same_as_the_cpu(model_for(feed, body, w=w, z=zero_point, zw=np.int8(9)), feed, gpu)


def network(zero_point):
    """A stem, a residual block, a pool, a depthwise layer and a classifier, in QDQ form."""
    shapes = {"stem": (32, 3, 3, 3), "block": (32, 32, 3, 3), "depthwise": (32, 1, 3, 3)}
    shapes["last"] = (10, 32 * 4 * 4)
    given = {"s": float32(0.0313), "z": zero_point, "bias": random((32,)), "rows": int64([2, -1])}
    lines = []
    for name, shape in shapes.items():
        spread = 1 + np.abs(random(shape[:1]))
        given[f"{name}_w"] = levels(shape)
        given[f"{name}_s"] = float32(spread / 150 / np.sqrt(np.prod(shape[1:])))
        lines.append(f"_{name} = DequantizeLinear<axis = 0>({name}_w, {name}_s)")
    for name, node in {
        "_a": "Identity(x)",
        "_b": "Conv<pads = [1, 1, 1, 1]>(_a, _stem, bias)",
        "_c": "Conv<pads = [1, 1, 1, 1]>(_b, _block, bias)",
        "_d": "Add(_b, _c)",
        "_e": "MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(_d)",
        "_f": "Conv<pads = [1, 1, 1, 1], group = 32>(_e, _depthwise, bias)",
        "_g": "Reshape(_f, rows)",
        "y": "Gemm<transB = 1>(_g, _last)",
    }.items():
        lines.append(f"_real{name} = {node} _q{name} = QuantizeLinear(_real{name}, s, z)")
        lines.append(f"{name} = DequantizeLinear(_q{name}, s, z)")
    feed = {"x": random((2, 3, 8, 8))}
    return model_for(feed, "\n".join(lines), **given), feed


@pytest.mark.parametrize(
    "zero_point",
    [np.uint8(101), *(pytest.param(x, marks=sweep) for x in (np.int8(-128), np.int8(0)))],
)
def test_a_qdq_network_gives_the_cpus_bits(zero_point, gpu):
    results = assert_same_as_the_cpu(*network(zero_point), gpu)
    assert len(np.unique(results["y"])) > 5


@pytest.mark.parametrize(
    ("zero_point", "instruction", "copies"),
    [
        pytest.param(np.uint8(0), "mma.sync.u8", 0, marks=sweep),
        (np.int8(-128), "mma.sync.u8", 0),
        pytest.param(np.int8(0), "mma.sync", 0, marks=sweep),
        pytest.param(np.uint8(128), "mma.sync", 0, marks=sweep),
        pytest.param(np.uint8(101), "mma.sync.u8", 1, marks=sweep),
    ],
)
def test_padding_is_free_where_a_sign_makes_the_zero_point_0(zero_point, instruction, copies):
    model, _ = network(zero_point)
    assert len(kernel_calls(model)) == 7 + copies
    assert schedules(model) == [(instruction, "async")] * 2


def stored_types(model, **options):
    """Those of the weights that are too large to be biases or scales."""
    text = terrace.lower(model, until="fuse", target="cuda", **options)
    found = re.findall(r'"terrace.weight".*-> tensor<([\dx]+)x(\w+)>', text)
    return {kind for shape, kind in found if np.prod(int64(shape.split("x"))) > 1000}


def test_a_qdq_networks_weights_stay_bytes():
    assert stored_types(network(np.int8(-128))[0]) == {"i8"}


def weights_only(dtype, scales, form, stored="int8"):
    """Q, K and V with their attention. Each has its own scales."""
    feed, given = {"x": random((1, 24, 64), dtype)}, {"heads": int64([1, 24, 2, 32])}
    body = ""
    for seed, name in enumerate("qkv"):
        given[f"w{name}"] = (levels((64, 64), seed=seed) // 16).astype(stored)
        given[f"s{name}"] = ((1 + np.abs(random(scales, seed=seed))) / 64).astype(dtype)
        body += f"""_w{name} = DequantizeLinear{form}(w{name}, s{name})
            _m{name} = MatMul(x, _w{name}) _r{name} = Reshape(_m{name}, heads)
            _{name} = Transpose<perm = [0, 2, 1, 3]>(_r{name}) """
    return model_for(feed, body + "y = Attention(_q, _k, _v)", **given), feed


@sweep
@pytest.mark.parametrize(
    "form",
    [
        ("float16", (64,), "<axis = 1>"),
        ("float32", (), ""),
        ("float32", (2, 64), "<axis = 0, block_size = 32>"),
        ("float16", (4, 64), "<axis = 0, block_size = 16>", ml_dtypes.int4),
    ],
    ids=["columns", "tensor", "blocks", "int4"],
)
def test_weights_alone_are_decoded_by_the_kernel_that_multiplies_them(form, gpu):
    model, feed = weights_only(*form)
    assert len(kernel_calls(model)) == 2
    assert stored_types(model) == {"i8"}
    assert_results(run(model, feed, **gpu), run(model, feed))


@sweep
def test_scales_along_the_sum_are_not_repeated_for_each_column(gpu):
    model, feed = weights_only("float32", (64,), "<axis = 0>")
    assert stored_types(model) == {"i8"}
    for options in ({}, gpu):
        assert_matches_reference(model, feed, **options)


@sweep
def test_the_scales_of_blocks_need_no_check_for_which_a_call_would_wait():
    model, _ = weights_only("float32", (2, 64), "<axis = 0, block_size = 32>")
    assert "terrace.check" not in terrace.lower(model, until="fuse", target="cuda")
