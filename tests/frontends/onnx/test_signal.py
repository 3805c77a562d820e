import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import assert_matches_reference, parse


@pytest.mark.slow
def test_transforms_of_symbolic_signals_at_run_time_lengths():
    model = parse(
        """(double[b, n, 3, parts] x, double[b, n, 1] real, int64 length) => (a, b, c, d) {
            a = DFT(x, length)
            b = DFT<inverse = 1, axis = -3>(x)
            c = DFT<onesided = 1>(real, length)
            d = DFT<onesided = 1, inverse = 1>(x, length)
        }""",
        17,
    )
    feeds = [
        {"x": random((b, n, 3, parts), "float64"), "real": random((b, n, 1), "float64")}
        | {"length": np.array(length)}
        for b, n, parts, length in [(2, 17, 2, 8), (1, 7, 2, 33), (1, 1, 1, 1), (0, 4, 2, 6)]
    ]
    compiled = assert_matches_reference(model, *feeds)
    for bad in ({"length": np.array(0)}, {"length": np.array(-3)}, {"x": np.zeros((1, 1, 3, 3))}):
        with pytest.raises(terrace.InputError):
            compiled.run(feeds[2] | bad)


def test_a_long_transform_keeps_its_quiet_bins():
    model = parse(
        """(float[2, 1000, 1] x) => (y, back) {
            y = DFT<onesided = 1>(x)
            back = DFT<onesided = 1, inverse = 1>(y)
        }""",
        20,
    )
    x = random((2, 1000, 1)) + 1000
    y, back = terrace.compile(model, cache=False)(x)
    spectrum = np.fft.rfft(x[..., 0].astype("float64"))
    assert_matches(y[:, 1:], np.stack([spectrum.real, spectrum.imag], -1)[:, 1:].astype("f4"), 1e-7)
    assert_matches(back, x, 1e-7)


@pytest.mark.slow
def test_short_time_transforms():
    model = parse(
        """(float[b, n, 1] x, float[b, n, 2] z, int64 step, int32 length, float[w] window)
        => (windowed, framed, whole) {
            windowed = STFT(x, step, window)
            framed = STFT<onesided = 0>(z, step, "", length)
            whole = STFT(x, step)
        }""",
        17,
    )
    feeds = [
        {"x": random((b, n, 1)), "z": random((b, n, 2)), "window": random((w,))}
        | {"step": np.array(step), "length": np.array(w, "int32")}
        for b, n, step, w in [(2, 33, 3, 7), (1, 8, 20, 8)]
    ]
    compiled = assert_matches_reference(model, *feeds)
    for bad in ({"step": np.array(0)}, {"window": random((9,))}):
        with pytest.raises(terrace.InputError):
            compiled.run(feeds[1] | bad)


def test_a_signal_may_leave_out_its_last_axis():
    model = parse(
        "(float[b, n] x) => (y) { y = STFT(x, step, w) }", 17, step=5, w=np.ones(20, "f4")
    )
    x = random((2, 47))
    spectrum = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x, 20, 1)[:, ::5])
    expected = np.stack([spectrum.real, spectrum.imag], -1).astype("float32")
    assert_matches(terrace.compile(model, cache=False)(x), expected)


def test_known_operands_give_known_shapes():
    model = parse(
        """(float[b, 100, 1] x) => (y, mel) {
            window = HannWindow(length)
            y = STFT(x, step, window, length)
            mel = MelWeightMatrix(step, length, rate, low, high)
        }""",
        17,
        length=32,
        step=10,
        rate=8000,
        low=np.float32(20),
        high=np.float32(3900),
    )
    compiled = assert_matches_reference(model, {"x": random((2, 100, 1))})
    assert [port.shape for port in compiled.outputs] == [("b", 7, 17, 2), (17, 10)]


@pytest.mark.parametrize(("opset", "more"), [(17, ""), (29, ", alpha = 0.6, beta = 0.3")])
def test_windows(opset, more):
    model = parse(
        f"""(int64 n) => (a, b, c) {{
            a = HannWindow<periodic = 0, output_datatype = 11>(n)
            b = BlackmanWindow<output_datatype = 10>(n)
            c = HammingWindow<periodic = 0{more}>(n)
        }}""",
        opset,
    )
    compiled = assert_matches_reference(model, *({"n": np.array(n)} for n in (0, 3, 17, 400)))
    with pytest.raises(terrace.InputError, match="at least 0"):
        compiled(np.array(-1))


def test_mel_weights_of_run_time_operands():
    model = parse(
        """(int32 bands, int32 length, int32 rate, float low, float high) => (y) {
            y = MelWeightMatrix(bands, length, rate, low, high)
        }""",
        17,
    )
    feeds = [
        {
            name: np.array(n, "int32")
            for name, n in zip(("bands", "length", "rate"), row, strict=False)
        }
        | {"low": np.array(row[3], "float32"), "high": np.array(row[4], "float32")}
        for row in [(80, 400, 16000, 0, 8000), (33, 17, 8000, 300, 3400), (0, 4, 8000, 0, 100)]
    ]
    assert_matches_reference(model, *feeds)


@pytest.mark.parametrize(
    ("node", "error", "message"),
    [
        ('DFT(x, "", n)', terrace.UnsupportedError, "constants"),
        ('DFT(x, "", two)', terrace.InvalidModelError, "last axis"),
        ("DFT<onesided = 1>(x)", terrace.InvalidModelError, "real signal"),
        ("STFT(x, x)", terrace.InvalidModelError, "one integer"),
        ("HannWindow<periodic = 2>(n)", terrace.InvalidModelError, "periodic"),
    ],
)
def test_refusals(node, error, message):
    with pytest.raises(error, match=message):
        terrace.compile(parse(f"(float[1, 4, 2] x, int64 n) => (y) {{ y = {node} }}", 20, two=2))
