import numpy as np
import pytest
import torch
from torch.nn import functional

import terrace
from support.arrays import random
from support.onnx_calls import assert_calls_match, call, compile_calls, reference, runtime
from support.onnx_models import assert_matches_reference, parse


def feeds(*shapes, dtype="float32"):
    return [{"x": random(shape, dtype)} for shape in shapes]


def conv(op, shape, **attributes):
    filters = shape[0] if op == "Conv" else shape[1] * attributes.get("group", 1)
    return call(op, "x", random(shape), random([filters]), **attributes)


def test_convolution_of_symbolic_sizes():
    calls = [
        conv("Conv", [17, 6, 3, 2], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1]),
        conv("Conv", [14, 3, 2, 3], group=2, auto_pad="SAME_LOWER", strides=[2, 3]),
        conv("Conv", [6, 1, 3, 3], group=6, auto_pad="SAME_UPPER", dilations=[2, 1]),
        conv("Conv", [12, 1, 1, 2], group=6, auto_pad="VALID", strides=[2, 2]),
    ]
    assert_calls_match(calls, *feeds([2, 6, 7, 17], [1, 6, 1, 2], [1, 6, 4, 33]), oracle=reference)


def test_transposed_convolution_of_symbolic_sizes():
    calls = [
        conv("ConvTranspose", [4, 7, 3], strides=[2], pads=[1, 0], output_padding=[1]),
        conv("ConvTranspose", [4, 3, 2], group=2, strides=[3], dilations=[2]),
        conv("ConvTranspose", [4, 1, 3], group=4, strides=[2], auto_pad="SAME_LOWER"),
        conv("ConvTranspose", [4, 2, 3], strides=[2], auto_pad="SAME_UPPER"),
    ]
    assert_calls_match(calls, *feeds([2, 4, 1], [1, 4, 7], [1, 4, 17]), oracle=runtime)


def test_transposed_convolution_doubles_an_image():
    node = conv("ConvTranspose", [1, 2, 3, 3], strides=[2, 2], pads=[1] * 4, output_padding=[1, 1])
    model = assert_calls_match([node], *feeds([1, 1, 28, 28]), opset=7, oracle=runtime)
    assert model.outputs[0].shape == (1, 2, 56, 56)


def test_deformable_convolution():
    def feed(batch, height, width):
        result = [(height + 1) // 2, width - 1]
        offsets, mask = 2 * random([batch, 36, *result]), random([batch, 18, *result])
        return {"x": random([batch, 6, height, width]), "offsets": offsets, "mask": mask}

    window = {"offset_group": 3, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 1, 1, 0]}
    calls = [
        call("DeformConv", "x", random([4, 3, 3, 2]), "offsets", "", "mask", group=2, **window),
        call("DeformConv", "x", random([7, 6, 3, 2]), "offsets", random([7]), **window),
    ]
    assert_calls_match(calls, feed(2, 3, 8), feed(1, 1, 2), oracle=runtime)


def test_deformable_convolution_by_whole_offsets_is_a_shifted_one():
    x, weights = random([1, 2, 3, 4, 5], "float64"), random([3, 2, 2, 2, 2], "float64")
    offsets = np.zeros([1, 8, 3, 2, 3, 4])
    offsets[:, :, 2] = 1
    shifted = functional.pad(torch.tensor(x), (-1, 1))
    expected = [functional.conv3d(shifted, torch.tensor(weights)).numpy()]
    node = call("DeformConv", "x", weights, offsets.reshape(1, 24, 2, 3, 4))
    assert_calls_match([node], {"x": x}, oracle=lambda *_: expected)


def test_average_pool_does_not_count_what_rounding_up_adds():
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    feed = {"x": np.ones([1, 1, 8, 8], np.float32)}
    result = compile_calls([call("AveragePool", "x", count_include_pad=1, **window)], feed)(**feed)
    assert (result.shape, result[0, 0, -1, -1]) == ((1, 1, 5, 5), 0.25)


def test_pools_of_symbolic_sizes():
    window = {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    calls = [
        call("MaxPool", "x", outputs=2, **window),
        call("MaxPool", "x", kernel_shape=[2], strides=[2], auto_pad="SAME_LOWER"),
        call("AveragePool", "x", **window),
        call("AveragePool", "x", kernel_shape=[2], dilations=[2], pads=[1, 1], count_include_pad=1),
        call("LpPool", "x", p=3, **window),
        call("LpPool", "x", p=1, kernel_shape=[2], auto_pad="SAME_UPPER"),
        *(call(op, "x") for op in ("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")),
    ]
    shapes = [2, 1, 2], [1, 7, 17], [1, 17, 8], [1, 33, 33]
    assert_calls_match(calls, *feeds(*shapes), opset=21, oracle=runtime)


def test_max_pool_indices_take_the_first_of_equals():
    window = {"kernel_shape": [2, 3, 2], "dilations": [1, 1, 2], "pads": [1, 1, 0, 0, 2, 1]}
    calls = [call("MaxPool", "x", outputs=2, storage_order=order, **window) for order in (0, 1)]
    assert_calls_match(calls, *feeds([2, 2, 3, 4, 7], dtype="uint8"), oracle=runtime)


def test_max_pool_finds_nan():
    feed = {"x": np.array([[[1, np.nan, -np.inf, -np.inf]]], np.float32)}
    node = call("MaxPool", "x", outputs=2, kernel_shape=[2], strides=[2])
    values, indices = compile_calls([node], feed)(**feed)
    np.testing.assert_array_equal(values.ravel(), [np.nan, -np.inf])
    assert indices.ravel().tolist() == [1, 2]


def test_a_pooled_value_reaches_each_user():
    graph = """(float[n, 7, h, 6] x) => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] restored) {
        pooled, indices = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        positive = Relu(pooled)
        y = Add(positive, pooled)
        shape = Shape(x)
        restored = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(pooled, indices, shape)
    }"""
    assert_matches_reference(parse(graph), *feeds([2, 7, 5, 6], [1, 7, 2, 6]))


def test_max_unpool_checks_its_indices():
    feed = {"x": random([1, 1, 2], "float16"), "i": np.array([[[2, 0]]])}
    node = call("MaxUnpool", "x", "i", kernel_shape=[2], strides=[2], pads=[1, 0])
    model = assert_calls_match([node], feed)
    for index in (-1, 3):
        with pytest.raises(terrace.InputError, match="out of range"):
            model(feed["x"], np.array([[[0, index]]]))


def test_col2im_of_run_time_sizes():
    def feed(batch, channels, image, block):
        count = ((image[0] + 1 - block[0]) // 2 + 1) * (image[1] + 4 - 2 * block[1])
        columns = random([batch, channels * block[0] * block[1], count])
        return {"x": columns, "image": np.array(image), "block": np.array(block)}

    node = call(
        "Col2Im", "x", "image", "block", strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 2]
    )
    first = feed(2, 3, [5, 7], [3, 2])
    model = assert_calls_match([node], first, feed(1, 17, [1, 2], [1, 1]))
    with pytest.raises(terrace.InputError, match="the input has shape"):
        model.run(first | {"image": np.array([5, 8])})
    with pytest.raises(terrace.InputError, match="window cannot have size 0"):
        model.run(first | {"block": np.array([0, 2])})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (conv("Conv", [2, 4, 3], pads=[-1, 0]), "negative"),
        (conv("Conv", [2, 4, 3], strides=[0]), "positive"),
        (conv("Conv", [2, 4, 3], auto_pad="SAME"), "'SAME'"),
        (conv("Conv", [2, 4, 3], kernel_shape=[2]), "weight tensor has shape"),
        (conv("Conv", [3, 2, 3], group=2), "3 filters in 2 groups"),
        (conv("Conv", [2, 4, 9]), "too small"),
        (conv("ConvTranspose", [4, 2, 3], output_padding=[0, 0]), "each spatial axis"),
        (call("DeformConv", "x", random([2, 4, 3]), "x"), "offset tensor has shape"),
        (call("MaxPool", "x", kernel_shape=[2, 2]), "2-d window"),
        (call("MaxPool", "x", kernel_shape=[0]), "empty"),
        (call("LpPool", "x", kernel_shape=[2], p=0), "p must be positive"),
    ],
)
def test_ill_formed(node, message):
    with pytest.raises(terrace.InvalidModelError, match=message):
        compile_calls([node], *feeds([1, 4, 5]))
