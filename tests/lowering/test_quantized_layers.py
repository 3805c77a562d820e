"""Quantized layers run in integers, and weights stay as small as they came."""

import re

import ml_dtypes
import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import assert_matches_reference, parse
from support.torch_models import tensor


def weight_bytes(model, folder):
    model.save(folder)
    return (folder / "weights.bin").stat().st_size


class Network:
    """The text of a QDQ graph, and its initializers."""

    def __init__(self, sign):
        self.lines, self.values, self._sign = [], {}, sign

    def add(self, op, *inputs):
        self.lines.append(f"t{len(self.lines)} = {op}({', '.join(inputs)})")
        return f"t{len(self.lines) - 1}"

    def constant(self, value):
        self.values[name := f"c{len(self.values)}"] = value
        return name

    def rounded(self, x, scale, zero=128):
        zero = np.array(zero - 128 * (self._sign == "int8"), self._sign)
        parameters = self.constant(np.float32(scale)), self.constant(zero)
        return self.add("DequantizeLinear", self.add("QuantizeLinear", x, *parameters), *parameters)

    def conv(self, x, filters, depth, window, attributes=""):
        shape, seed = (filters, depth, window, window), len(self.lines)
        levels = np.clip(random(shape, seed=seed) * 40, -127, 127).astype(np.int8)
        scales = (1 + np.abs(random((filters,), seed=seed))) / (80 * window * depth**0.5)
        weights = self.add(
            "DequantizeLinear<axis = 0>", self.constant(levels), self.constant(scales)
        )
        pads = f"pads = {[window // 2] * 4}"
        return self.add(
            f"Conv<{pads}{attributes}>", x, weights, self.constant(random((filters,)) / 4)
        )


def residual_network(sign):
    net = Network(sign)
    x = net.rounded("x", 0.03, 121)
    x = net.rounded(net.add("Relu", net.conv(x, 24, 3, 3, ", strides = [2, 2]")), 0.02, 0)
    x = net.rounded(net.add("MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>", x), 0.02, 0)
    y = net.rounded(net.conv(x, 24, 1, 3, ", group = 24"), 0.04, 131)
    y = net.rounded(net.conv(y, 24, 24, 1), 0.04, 99)
    y = net.rounded(net.add("Relu", net.add("Add", x, y)), 0.03, 7)
    both = net.rounded(net.add("Concat<axis = 1>", x, y), 0.035, 5)
    last = net.rounded(net.conv(both, 10, 48, 3), 0.05)
    body = "\n".join(net.lines)
    return parse(f"(float[n, 3, h, w] x) => ({last}) {{ {body} }}", **net.values)


@pytest.mark.parametrize(("sign", "target"), [("int8", "cpu"), ("uint8", "cpu:x86-64-v3")])
def test_a_network_is_within_a_step_of_its_definition(sign, target):
    source = residual_network(sign)
    model = terrace.compile(source, target=target)
    for shape in [(1, 3, 1, 1), (2, 3, 21, 38)]:
        feed = {"x": random(shape)}
        steps = (model(feed["x"]) - ReferenceEvaluator(source).run(None, feed)[0]) / 0.05
        assert np.abs(steps).max() < 1.01
        assert (np.abs(steps) > 0.01).mean() < 0.01


@pytest.mark.parametrize("target", ["cpu:cascadelake", "cpu:neoverse-n1"])
def test_activations_are_bytes_between_all_kernels(target):
    text = terrace.lower(residual_network("int8"), until="fuse", target=target)
    results = re.findall(r"call @.* -> tensor<.*x(\w\d+)>", text)
    assert set(results[:-1]) == {"i8"}
    assert "xori" not in text


def test_totals_that_could_overflow_are_summed_in_floats():
    depth = 70_000
    model = parse(
        f"""(uint8[1, {depth}] x) => (y) {{
            a = DequantizeLinear(x, one) b = DequantizeLinear(w, one) y = MatMul(a, b)
        }}""",
        one=np.float32(1),
        w=np.full((depth, 2), -128, np.int8),
    )
    result = terrace.compile(model)(np.full((1, depth), 255, np.uint8))
    assert_matches(result, np.full((1, 2), -128.0 * 255 * depth, np.float32), 1e-3)


@pytest.mark.parametrize(
    ("dtype", "block", "bytes_each"),
    [("int8", 0, 1), (ml_dtypes.uint4, 32, 0.5 + 4.5 / 32), (ml_dtypes.int2, 16, 0.25 + 4.25 / 16)],
)
def test_quantized_weights_stay_small_and_a_tied_one_is_stored_once(
    dtype, block, bytes_each, tmp_path
):
    rows, width, info = 1024, 250, ml_dtypes.iinfo(dtype)
    shape = (rows, -(-width // block)) if block else (rows,)

    def levels(shape):
        return np.random.default_rng(0).integers(info.min, info.max + 1, shape).astype(dtype)

    source = parse(
        f"""(int64[n] ids) => (y) {{
            table = DequantizeLinear<axis = {int(block > 0)}, block_size = {block}>(w, scale, zero)
            x = Gather(table, ids)
            y = Gemm<transB = 1>(x, table)
        }}""",
        25,
        w=levels((rows, width)),
        scale=np.abs(random(shape)),
        zero=levels(shape),
    )
    model = assert_matches_reference(source, {"ids": np.array([3, -1, 1023, 64, 0, 7, 500])})
    assert weight_bytes(model, tmp_path) < 1.1 * bytes_each * rows * width
    with pytest.raises(terrace.InputError, match="1024 is out of range for an axis of size 1024"):
        model(np.array([1024]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_are_saved_so_even_for_winograds_method(dtype, tmp_path):
    torch.manual_seed(0)
    shared = torch.nn.Conv2d(64, 64, 3, padding=1)
    module = torch.nn.Sequential(shared, torch.nn.ReLU(), shared).eval().to(dtype)
    x, target = tensor(1, 64, 28, 28).to(dtype), "cpu:x86-64-v3"
    assert "winograd" in terrace.lower(module, (x,), until="simplify", target=target)
    model = terrace.compile(module, (x,), target=target)
    assert weight_bytes(model, tmp_path) < 1.1 * 2 * shared.weight.numel()
    first, later = model(x), model(x)
    assert torch.equal(first, later)
    torch.testing.assert_close(first, module(x), rtol=0, atol=4 * torch.finfo(dtype).eps)
