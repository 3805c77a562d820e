"""ONNX Runtime's quantized ops, alone and as its quantizers write them, against its own kernels.

Its u8 by s8 products saturate on AVX2 unless the weights have seven bits, so here they do.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization as ort
from onnxruntime.quantization import QuantFormat, QuantType

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from support.onnx_nodes import float32, int64, model_of

slow = pytest.mark.slow


def levels(shape, dtype, seed=0):
    info, generator = np.iinfo(dtype), np.random.default_rng([seed, *shape])
    return np.asarray(generator.integers(info.min, info.max, shape, dtype, endpoint=True))


def weights(shape, dtype, seed=0):
    return levels(shape, dtype, seed) // np.array(2 if dtype == "int8" else 1, dtype)


def scales(*shape):
    return float32(np.abs(random(shape)) / 500 + 0.002)


def parameters(dtype):
    """Three scales `sa`, `sb` and `sy`, and their zero points."""
    middle = 128 if dtype == "uint8" else 0
    zeros = {name: np.array(middle + n, dtype) for name, n in [("za", -9), ("zb", 20), ("zy", 3)]}
    return zeros | {"sa": float32(0.02137), "sb": float32(0.01291), "sy": float32(0.03373)}


def with_domain(model):
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def nodes(inputs, body, **initializers):
    """`ms.` stands for the domain."""
    return with_domain(model_of(inputs, body.replace("ms.", "com.microsoft."), 21, **initializers))


def run_in_onnxruntime(model, feed):
    """One thread, since an LSTM quantizes each thread's share of a batch on its own."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((x.name for x in session.get_outputs()), session.run(None, feed), strict=True))


def assert_matches_onnxruntime(model, *feeds):
    """Another order of float operations may take the rare value near a tie to the next level."""
    compiled = terrace.compile(model, cache=False)
    for feed in feeds:
        results = compiled.run(feed)
        for name, expected in run_in_onnxruntime(model, feed).items():
            actual = results[name]
            if expected.dtype.itemsize == 1:
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
                steps = np.abs(actual.astype(int) - expected)
                assert steps.max() <= 1, name
                assert steps.sum() <= 1 + steps.size // 1000, name
            else:
                assert_matches(actual, expected)
    return compiled


@pytest.mark.parametrize("dtype", ["uint8", pytest.param("int8", marks=slow)])
def test_ops_between_a_dequantize_and_a_quantize(dtype):
    model = nodes(
        f"{dtype}[n, 4, 6, 7] a, {dtype}[6, 1] b, bool[7] c",
        """add = ms.QLinearAdd(a, sa, za, b, sb, zb, sy, zy)
        mul = ms.QLinearMul(a, sa, za, b, sb, zb, sy, zy)
        where = ms.QLinearWhere(c, a, sa, za, b, sb, zb, sy, zy)
        concat = ms.QLinearConcat<axis = -3>(sy, zy, a, sa, za, a, sy, zy, a, sb, zb)
        sigmoid = ms.QLinearSigmoid(a, sa, za, fine, zy)
        leaky = ms.QLinearLeakyRelu<alpha = 0.3>(a, sa, za, sb, zy)
        leaky_without_zeros = ms.QLinearLeakyRelu(a, sa, "", sb, "")
        softmax = ms.QLinearSoftmax<opset = 13, axis = 1>(a, sa, za, fine, lowest)
        flat_softmax = ms.QLinearSoftmax<opset = 11, axis = 2>(a, sa, za, fine, lowest)
        old_softmax = ms.QLinearSoftmax<opset = 11>(a, sa, za, fine, lowest)
        mean = ms.QLinearGlobalAveragePool(a, sa, za, fine, zy)
        mean_last = ms.QLinearGlobalAveragePool<channels_last = 1>(a, sa, za, fine, zy)""",
        fine=float32(1 / 256),
        lowest=np.array(np.iinfo(dtype).min, dtype),
        **parameters(dtype),
    )
    others = {"b": levels((6, 1), dtype), "c": random((7,), "bool")}
    assert_matches_onnxruntime(
        model, *({"a": levels((n, 4, 6, 7), dtype)} | others for n in (1, 3))
    )


@pytest.mark.parametrize("dtype", ["int8", pytest.param("uint8", marks=slow)])
def test_windows(dtype):
    pool = "ms.QLinearAveragePool<kernel_shape = [3, 2], {}>(x, sa, za, sb, zy)".format
    conv = "ms.QLinearConv<{}>(x, sa, za, w, sw, zw, sy, zy, bias)".format
    model = nodes(
        f"{dtype}[2, 6, 8, 6] x",
        f"""padded = {pool("pads = [1, 1, 1, 0]")}
        counted = {pool("pads = [1, 1, 1, 0], count_include_pad = 1, channels_last = 1")}
        same = {pool('auto_pad = "SAME_UPPER", strides = [2, 1]')}
        ceil = {pool("ceil_mode = 1, strides = [2, 3]")}
        ceil_counted = {pool("ceil_mode = 1, strides = [2, 3], count_include_pad = 1")}
        largest = ms.NhwcMaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(x)
        first = {conv("group = 2, pads = [1, 0, 1, 2]")}
        last = {conv("group = 2, channels_last = 1, strides = [2, 1], dilations = [1, 2]")}""",
        w=weights((4, 3, 3, 3), "int8"),
        sw=scales(4),
        zw=np.zeros(4, "int8"),
        bias=random((4,), "int32") * 300,
        **parameters(dtype),
    )
    assert_matches_onnxruntime(model, {"x": levels((2, 6, 8, 6), dtype)})


def test_reduce_mean_follows_its_definition_since_onnxruntime_has_no_kernel_for_it():
    model = nodes(
        "uint8[3, 4, 5] x",
        """kept = ms.QLinearReduceMean<axes = [0, -1], keepdims = 1>(x, sa, za, sb, zb)
        dropped = ms.QLinearReduceMean<axes = [1], keepdims = 0>(x, sa, za, sb, zb)""",
        **(given := parameters("uint8")),
    )
    x = levels((3, 4, 5), "uint8")
    results = terrace.compile(model, cache=False).run({"x": x})
    steps = (x.astype(int) - given["za"]) * given["sa"] / given["sb"]
    for name, mean in {
        "kept": steps.mean((0, -1), keepdims=True),
        "dropped": steps.mean(1),
    }.items():
        assert_matches(results[name], np.clip(np.rint(mean) + given["zb"], 0, 255).astype("uint8"))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("uint8", "int8"),
        pytest.param("uint8", "uint8", marks=slow),
        pytest.param("int8", "int8", marks=slow),
    ],
)
def test_products(left, right):
    model = nodes(
        f"{left}[n, 24] a, {left}[2, n, 24] batch, float[2, n, 24] x",
        """gemm = ms.QGemm<alpha = 0.7>(a, sa, za, w, sw, zw, c, sy, zy)
        floats = ms.QGemm<transB = 1>(a, sa, za, turned, sb, one_zero, c)
        _a = Transpose(a)
        transposed = ms.QGemm<transA = 1>(_a, sa, za, w, sw, zw, "", sy, zy)
        product = ms.MatMulIntegerToFloat(batch, w, sa, sw, za, zw, bias)
        plain_product = ms.MatMulIntegerToFloat(batch, w, sa, sb)
        dynamic = ms.DynamicQuantizeMatMul(x, w, sw, zw, bias)
        plain_dynamic = ms.DynamicQuantizeMatMul(x, w, sb)""",
        w=weights((24, 10), right),
        turned=weights((10, 24), right),
        sw=scales(10),
        zw=weights((10,), right),
        one_zero=np.array(5, right),
        c=random((10,), "int32") * 300,
        bias=random((10,)),
        **parameters(left),
    )
    feeds = [
        {"a": levels((n, 24), left), "batch": levels((2, n, 24), left), "x": random((2, n, 24))}
        for n in (1, 7)
    ]
    assert_matches_onnxruntime(model, *feeds)


def test_quantize_and_dequantize_in_sixteen_bits():
    model = nodes(
        "float[3, 5] x",
        """whole = ms.QuantizeLinear(x, one, zero)
        rows = ms.QuantizeLinear<axis = 0>(x, each, zeros)
        a = ms.DequantizeLinear(whole, one, zero)
        b = ms.DequantizeLinear<axis = 0>(rows, each, zeros)""",
        one=float32(5e-5),
        zero=np.uint16(30000),
        each=scales(3),
        zeros=levels((3,), "int16"),
    )
    assert_matches_onnxruntime(model, {"x": random((3, 5))})


@slow
def test_attention_with_each_kind_of_mask():
    attend = "ms.QAttention<num_heads = 2{}>(x, w, bias, sa, sw, {}, za, zw{})".format
    model = nodes(
        """uint8[b, s, 12] x, int32[b] ends, int32[twice] bounds, int32[b, s] keys,
        int32[b, s, s] pairs, int32[b, t] all_keys, float[2, b, 2, p, 4] past""",
        f"""unmasked = {attend(", scale = 0.3", '""', "")}
        ended = {attend("", "ends", "")}
        bounded = {attend("", "bounds", "")}
        by_key = {attend(", mask_filter_value = -2.0", "keys", "")}
        by_pair = {attend("", "pairs", "")}
        causal, present = {attend(", unidirectional = 1", "all_keys", ", past")}""",
        w=weights((12, 24), "int8"),
        sw=scales(24),
        zw=np.zeros(24, "int8"),
        bias=random((24,)),
        **parameters("uint8"),
    )

    def mask(*shape):
        return np.int32(random(shape, "bool") | (np.arange(shape[-1]) == 0))

    feed = {
        "x": levels((2, 5, 12), "uint8"),
        "ends": np.int32([5, 3]),
        "bounds": np.int32([4, 5, 0, 2]),
        "keys": mask(2, 5),
        "pairs": mask(2, 5, 5),
        "all_keys": mask(2, 8),
        "past": random((2, 2, 2, 3, 4)),
    }
    compiled = assert_matches_onnxruntime(model, feed)
    with pytest.raises(terrace.InputError, match="3 positions for 2 sequences"):
        compiled.run(feed | {"bounds": np.int32([1, 2, 3])})


def test_embeddings_with_and_without_segments_and_a_mask():
    model = nodes(
        "int32[b, s] ids, int32[b, s] kinds, int32[b, s] mask",
        """y, ones = ms.QEmbedLayerNormalization<epsilon = 0.1>(ids, kinds, words, places,
            segments, gamma, beta, mask, sa, sb, sy, sb, sa, za, zb, zy, za, zb)
        plain, zeros = ms.QEmbedLayerNormalization(ids, "", words, places,
            "", gamma, beta, "", sa, sb, "", sb, sa, za, zb, "", za, zb)""",
        words=levels((10, 16), "uint8"),
        places=levels((6, 16), "uint8"),
        segments=levels((2, 16), "uint8"),
        gamma=levels((16,), "uint8"),
        beta=levels((16,), "uint8", seed=1),
        **parameters("uint8"),
    )
    ids = np.abs(random((2, 5), "int32"))
    feed = {"ids": ids, "kinds": ids % 2, "mask": np.int32(ids > 2)}
    compiled = assert_matches_onnxruntime(model, feed)
    with pytest.raises(terrace.InputError, match="out of range"):
        compiled.run(feed | {"ids": -ids})


@slow
def test_lstm_quantizes_its_input_once_and_its_state_at_each_step():
    model = nodes(
        "float[t, 2, 5] x, float[2, 2, 3] h, float[2, 2, 3] c",
        """y, last_h, last_c = ms.DynamicQuantizeLSTM<hidden_size = 3, direction = "bidirectional">(
            x, w, r, bias, "", h, c, peepholes, columns, zeros, whole, zero)""",
        w=weights((2, 5, 12), "int8"),
        r=weights((2, 3, 12), "int8"),
        bias=random((2, 24)),
        peepholes=random((2, 9)),
        columns=scales(2, 12) * 4,
        zeros=np.zeros((2, 12), "int8"),
        whole=scales(2) * 4,
        zero=np.int8([3, -2]),
    )
    state = {"h": random((2, 2, 3)), "c": random((2, 2, 3), seed=1)}
    assert_matches_onnxruntime(model, *({"x": random((t, 2, 5))} | state for t in (1, 4)))


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("y = ms.QLinearSigmoid<odd = 1>(x, sa, za, sy)", "Unsupported", "attribute 'odd'"),
        ("y = ms.QLinearLeakyRelu<alpha = [1]>(x, sa, za, sy)", "InvalidModel", "FLOAT, not INTS"),
        ('y = ms.QLinearSigmoid(x, "", za, sy)', "InvalidModel", "'x_scale' is required"),
        ("y = ms.QLinearSoftmax(x, sa, za, sy, zy)", "InvalidModel", "'opset'"),
        ("y = ms.QLinearConcat<axis = 0>(sy, zy, x, sa)", "InvalidModel", "each part needs"),
        ('y = ms.QGemm(x, sa, za, x, sb, zb, "", sy)', "InvalidModel", "go together"),
        ("y = ms.QAttention<num_heads = 1>(x, x, sa, sa, sa)", "InvalidModel", "cannot project"),
    ],
)
def test_bad_nodes(body, error, message):
    with pytest.raises(getattr(terrace, f"{error}Error"), match=message):
        terrace.lower(nodes("uint8[2, 2] x", body, **parameters("uint8")), until="import")


def test_the_domain_need_not_be_imported_but_cannot_be_newer():
    model = nodes("float[2] x", "y = ms.QuantizeLinear(x, s)", s=float32(1))
    model.opset_import[-1].version = 2
    with pytest.raises(terrace.UnsupportedError, match="its domain has opset 2"):
        terrace.lower(model, until="import")
    del model.opset_import[-1]
    assert "terrace.quantize" in str(terrace.lower(model, until="import"))


def network():
    """The pool has an odd size. An even one would put many averages on ties between two levels."""
    return parse(
        """(float[n, 3, 8, 8] x) => (float[n, 10] logits, float[n, 10] y) {
            c = Conv<pads = [1, 1, 1, 1]>(x, first, bias)
            r = Relu(c)
            d = Conv<pads = [1, 1, 1, 1], group = 8>(r, depthwise)
            l = LeakyRelu<alpha = 0.1>(d)
            s = Sigmoid(l)
            m = Mul(s, r)
            a = Add(m, l)
            w = Where(mask, a, r)
            p = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(w)
            q = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(l)
            j = Concat<axis = 1>(p, q)
            g = GlobalAveragePool(j)
            f = Reshape(g, rows)
            h = MatMul(f, hidden)
            logits = Gemm<transB = 1>(h, last, offset)
            y = Softmax(logits)
        }""",
        17,
        first=random((8, 3, 3, 3)) / 5,
        bias=random((8,)),
        depthwise=random((8, 1, 3, 3)) / 3,
        mask=random((8, 8), "bool"),
        rows=int64([-1, 16]),
        hidden=random((16, 12)) / 4,
        last=random((10, 12)) / 3,
        offset=random((10,)),
    )


class Samples(ort.CalibrationDataReader):
    def __init__(self, *feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


def assert_follows_onnxruntime(source, path, feed, op_types):
    """One level that differs spreads through later layers, so the measure is ONNX Runtime's own
    distance from the float model."""
    model = onnx.load(path)
    assert {node.op_type for node in model.graph.node if node.domain} == set(op_types.split())
    exact, theirs = run_in_onnxruntime(source, feed), run_in_onnxruntime(model, feed)
    for name, ours in terrace.compile(path, cache=False).run(feed).items():
        assert np.abs(ours - theirs[name]).mean() <= np.abs(theirs[name] - exact[name]).mean() / 5


def static_forms():
    quick = ("QOperator", "QUInt8", "QInt8", True)
    for form in ("QOperator", "QDQ"):
        for types in [("QUInt8", "QUInt8"), ("QUInt8", "QInt8"), ("QInt8", "QInt8")]:
            for row in [(form, *types, False), (form, *types, True)]:
                yield pytest.param(*row, marks=() if row == quick else slow)
    yield pytest.param("QDQ", "QUInt16", "QInt16", True, marks=slow)


@pytest.mark.parametrize(("form", "activation", "weight", "per_channel"), list(static_forms()))
def test_what_quantize_static_writes(form, activation, weight, per_channel, tmp_path):
    feed, path = {"x": random((16, 3, 8, 8))}, tmp_path / "quantized.onnx"
    ort.quantize_static(
        network(),
        path,
        Samples(feed),
        quant_format=QuantFormat[form],
        activation_type=QuantType[activation],
        weight_type=QuantType[weight],
        per_channel=per_channel,
        reduce_range=weight == "QInt8",
        extra_options={"UseQDQContribOps": True, "ForceQuantizeNoInputCheck": True},
    )
    operators = """QLinearLeakyRelu QLinearSigmoid QLinearMul QLinearAdd QLinearWhere QGemm
        QLinearAveragePool QLinearConcat QLinearGlobalAveragePool QLinearSoftmax"""
    expected = operators if form == "QOperator" else "QuantizeLinear DequantizeLinear"
    assert_follows_onnxruntime(network(), path, feed, expected)


def encoder():
    model = parse(
        """(int32[b, s] ids, int32[b, s] kinds, int32[b, s] mask) => (float[b, 1, s, 4] y)
        <float[b, s, 6] m> {
            e, ends = com.microsoft.EmbedLayerNormalization(
                ids, kinds, words, places, segments, gamma, beta, mask)
            a = com.microsoft.Attention<num_heads = 2>(e, projection, bias, ends)
            m = MatMul(a, dense)
            y = LSTM<hidden_size = 4>(m, w, r)
        }""",
        17,
        words=random((10, 8)),
        places=random((6, 8)),
        segments=random((2, 8)),
        gamma=random((8,)),
        beta=random((8,), seed=1),
        projection=random((8, 24)) / 3,
        bias=random((24,)),
        dense=random((8, 6)) / 3,
        w=random((1, 16, 6)) / 2,
        r=random((1, 16, 4)) / 2,
    )
    return with_domain(model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weight", "per_channel"),
    [
        ("QInt8", True),
        pytest.param("QInt8", False, marks=slow),
        pytest.param("QUInt8", False, marks=slow),
    ],
)
def test_what_quantize_dynamic_writes(weight, per_channel, tmp_path):
    ids, path = np.abs(random((3, 5), "int32")), tmp_path / "quantized.onnx"
    feed = {"ids": ids, "kinds": ids % 2, "mask": np.int32(np.arange(5) < [[5], [2], [4]])}
    ort.quantize_dynamic(
        encoder(),
        path,
        weight_type=QuantType[weight],
        per_channel=per_channel,
        reduce_range=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    expected = "QEmbedLayerNormalization QAttention DynamicQuantizeLSTM"
    assert_follows_onnxruntime(encoder(), path, feed, expected)
