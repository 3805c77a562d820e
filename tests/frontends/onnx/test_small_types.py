"""ONNX's small types, against its reference evaluator."""

import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import terrace
from support.onnx_nodes import compile_nodes, float32, int64, model_of, type_name
from support.small_types import assert_same_bits, boundaries, codes
from terrace_dialects import dtypes
from terrace_dialects.dtypes import E8M0, F32, F64, SMALL

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LEVELS = [dtype for dtype in SMALL if dtype != E8M0]
INT4, E4M3 = np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.float8_e4m3fn)
code_of = helper.np_dtype_to_tensor_dtype


def declared(arrays):
    return ", ".join(f"{type_name(x.dtype)}{list(x.shape)} {name}" for name, x in arrays.items())


def check(lines, feed, **initializers):
    """With the feed as inputs, and again as constants."""
    model = model_of(declared(feed), "\n".join(lines), **initializers)
    reference = ReferenceEvaluator(model)
    expected = dict(zip(reference.output_names, reference.run(None, feed), strict=True))
    computed = terrace.compile(model, cache=False).run(feed)
    folded = terrace.compile(model, constants=feed, cache=False).run({})
    for name, wanted in expected.items():
        assert_same_bits(computed[name], wanted)
        assert_same_bits(folded[name], wanted)


@pytest.mark.parametrize("source", [F32, F64])
def test_saturation_and_round_modes(source):
    forms = [f"to = {code_of(x)}, saturate = 1" for x in LEVELS if dtypes.is_float(x)]
    forms += [
        f'to = {code_of(E8M0)}, saturate = {saturate}, round_mode = "{mode}"'
        for saturate in (0, 1)
        for mode in ("up", "down", "nearest")
    ]
    check([f"y{i} = Cast<{form}>(x)" for i, form in enumerate(forms)], {"x": boundaries(source)})


def test_quantize_and_dequantize():
    lines, zeros = [], {}
    for dtype in LEVELS:
        zeros[f"z_{dtype}"] = np.array([1, 0] if dtypes.is_integer(dtype) else [0, 0]).astype(dtype)
        lines += [
            f"q_{dtype} = QuantizeLinear(x, s, z_{dtype})",
            f"d_{dtype} = DequantizeLinear(q_{dtype}, s, z_{dtype})",
        ]
    lines.append(f"raw = QuantizeLinear<saturate = 0, output_dtype = {code_of(E4M3)}>(x, s)")
    x = np.append(np.arange(-99, 99) / 8, [1e6, -1e6]).astype(F32).reshape(-1, 2)
    check(lines, {"x": x}, s=float32([0.5, 0.25]), **zeros)


def test_blocks_with_scales_that_are_powers_of_two():
    feed = {"x": np.tile(codes(ml_dtypes.float4_e2m1fn), (5, 1))}
    feed["s"] = codes(E8M0)[120:130].reshape(5, 2)
    lines = [
        "y = DequantizeLinear<block_size = 8, output_dtype = 1>(x, s)",
        "q = QuantizeLinear<block_size = 8, output_dtype = 23>(y, s)",
    ]
    check(lines, feed)


def test_a_float_zero_point_counts():
    """The specification has it so, where the reference ignores or rejects it."""
    body = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    model = compile_nodes("float[2] x", body, s=np.float32(2), z=np.array(3).astype(E4M3))
    levels, y = model(float32([2, -4]))
    assert (levels.tolist(), y.tolist()) == ([4, 1], [2, -4])


def test_a_quantized_product_of_floats():
    a, b = (np.arange(-3, 3).reshape(shape).astype(E4M3) for shape in ((2, 3), (3, 2)))
    body = "y = QLinearMatMul(a, s, z, b, s, z, t, z)"
    scales = {"s": np.float32(0.5), "t": np.float32(1 / 256)}
    y = compile_nodes(declared({"a": a}), body, b=b, z=np.zeros((), E4M3), **scales)(a)
    assert_same_bits(y, np.clip(a.astype(F32) @ b.astype(F32) * 64, -448, 448).astype(E4M3))


@pytest.mark.parametrize("dtype", [INT4, np.dtype(ml_dtypes.float8_e5m2)])
def test_movement_keeps_the_bits(dtype):
    lines = [
        "turned = Transpose(x)",
        "flat = Flatten<axis = 0>(x)",
        "padded = Pad(x, pads, fill)",
        "picked = Gather(x, rows)",
        "joined = Concat<axis = 1>(x, x)",
        "changed = ScatterND(x, row, first)",
    ]
    x = np.resize(codes(dtype), (16, 16))
    constants = {"pads": int64([1, 0, 2, 3]), "rows": int64([7, 0]), "row": int64([[3]])}
    check(lines, {"x": x}, fill=np.ones((), dtype), first=x[:1], **constants)


def test_nan_infinity_and_bit_casts():
    feed = {f"x{i}": codes(dtype) for i, dtype in enumerate(SMALL[4:8])}
    lines = [f"{op}_{name} = {op}({name})" for name in feed for op in ("IsNaN", "IsInf")]
    lines += ["bytes = BitCast<to = 2>(x2)", "floats = BitCast<to = 23>(n)"]
    check(lines, feed | {"n": codes(INT4)})


@pytest.mark.parametrize("form", ["raw", "int32_data", "external"])
def test_initializers(form, tmp_path):
    """An odd number of elements leaves the last byte partly empty."""
    arrays = {f"w_{x}": np.resize(codes(x)[1:100], (3, 23)) for x in SMALL}
    model = model_of("", "\n".join(f"y_{name} = Identity({name})" for name in arrays))
    for name, x in arrays.items():
        tensor = numpy_helper.from_array(x, name)
        if form == "int32_data":
            tensor.int32_data.extend(tensor.raw_data)
            tensor.ClearField("raw_data")
        model.graph.initializer.append(tensor)
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=form == "external", size_threshold=0
    )
    results = terrace.compile(tmp_path / "m.onnx", cache=False).run({})
    for name, x in arrays.items():
        assert_same_bits(results[f"y_{name}"], x)


@pytest.mark.parametrize("dtype", [INT4, E4M3])
def test_a_weight_is_dequantized_by_one_op(dtype):
    weight = np.resize(codes(dtype), (16, 16))
    model = model_of("", "y = DequantizeLinear(w, s)", w=weight, s=np.ones(16, F32))
    text = terrace.lower(model, until="import")
    assert text.count("terrace.dequantize") == 1
    assert "terrace.cast" not in text


def test_attention_keeps_a_rounding_to_8_bits():
    body = """
        _rounded = Cast<to = 17>(q) _wide = Cast<to = 1>(_rounded) _scores = MatMul(_wide, k)
        _weights = Softmax(_scores) y = MatMul(_weights, v)
    """
    model = model_of("float[1, 2, 32, 32] q, float[1, 2, 32, 32] k, float[1, 2, 32, 32] v", body)
    text = terrace.lower(model, until="simplify", target="cuda:sm_80")
    assert "terrace.attention" in text
    assert "f8E4M3FN" in text


def test_ports_of_a_saved_model(tmp_path):
    feed = {f"x_{dtype}": codes(dtype) for dtype in SMALL}
    body = "\n".join(f"y_{name} = Identity({name})" for name in feed)
    compile_nodes(declared(feed), body).save(tmp_path / "saved")
    model = pickle.loads(pickle.dumps(terrace.load(tmp_path / "saved")))
    for name, result in model.run(feed).items():
        assert_same_bits(result, feed[name.removeprefix("y_")])
    with pytest.raises(terrace.InputError, match="has dtype int8, but a tensor of int4"):
        model.run(feed | {"x_int4": np.zeros(16, np.int8)})


def test_verify():
    body = "q = Cast<to = 17>(x) n = Cast<to = 22>(x) y = Cast<to = 1>(q)"
    assert terrace.verify(model_of("float[3] x", body, 21), {"x": float32([np.nan, 0.3, -2])}).ok


def test_calls_with_lists_and_tensors():
    model = compile_nodes("int4[2] x", "y = Cast<to = 1>(x)")
    assert model([-8, 7]).tolist() == [-8, 7]
    for wrong in ([0.5, 1], [0, 8]):
        with pytest.raises(terrace.InputError):
            model(wrong)
    with pytest.raises(terrace.InputError, match="PyTorch has no tensors of int4"):
        compile_nodes("float[2] x", "y = Cast<to = 22>(x)")(torch.ones(2))


@pytest.mark.parametrize(
    ("node", "error", "message"),
    [
        ("Add(n, n)", terrace.UnsupportedError, "cannot compute in int4"),
        ("Cast<to = 27>(x)", terrace.UnsupportedError, "float6_e2m3fn"),
        ('Cast<to = 24, round_mode = "odd">(x)', terrace.InvalidModelError, "cannot round 'odd'"),
        ("BitCast<to = 3>(n)", terrace.InvalidModelError, "int4 bits as int8"),
        ("QuantizeLinear<output_dtype = 24>(x, x)", terrace.InvalidModelError, "cannot quantize"),
        ("DequantizeLinear(n, p)", terrace.InvalidModelError, "cannot dequantize to"),
        ("DequantizeLinear(p, x)", terrace.InvalidModelError, "signed floats"),
    ],
)
def test_refusals(node, error, message):
    with pytest.raises(error, match=message):
        compile_nodes("float[1] x, int4[1] n, float8e8m0[1] p", f"y = {node}")
