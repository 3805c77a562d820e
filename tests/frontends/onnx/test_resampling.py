import numpy as np
import pytest
import torch
from torch.nn import functional

import terrace
from support.arrays import random
from support.onnx_calls import assert_calls_match, call, compile_calls, runtime
from support.onnx_models import assert_matches_reference, parse

TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
    *("align_corners", "asymmetric"),
)
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def floats(*values):
    return np.array(values, np.float32)


def feeds(*shapes, dtype="float32"):
    return [{"x": random(shape, dtype)} for shape in shapes]


def resize(scales="", sizes="", roi="", transform="half_pixel", **attributes):
    return call(
        "Resize", "x", roi, scales, sizes, coordinate_transformation_mode=transform, **attributes
    )


def test_nearest_resize_in_every_transformation_and_rounding():
    calls = [
        resize(floats(scale), transform=transform, nearest_mode=rounding)
        for transform in TRANSFORMS
        for rounding in ROUNDINGS
        for scale in (0.5, 2)
    ]
    assert_calls_match(calls, *feeds([6]))


def test_nearest_resize_rounds_exact_positions():
    """The positions are 1, 3 and 5. The reference misses the first by a rounding error."""
    nodes = [
        resize(floats(0.5), transform="half_pixel_symmetric", nearest_mode=rounding)
        for rounding in ("floor", "ceil")
    ]
    assert_calls_match(nodes, *feeds([7]), oracle=lambda _, feed: [feed["x"][1::2]] * 2)


def test_blending_resize_of_symbolic_sizes():
    crop = {"roi": floats(-0.25, 0.75), "transform": "tf_crop_and_resize"}
    calls = [
        resize(floats(1.7), transform="half_pixel_symmetric", mode="linear", axes=[-1]),
        resize(floats(0.6), transform="align_corners", mode="linear", axes=[-1]),
        resize(sizes=[1], transform="pytorch_half_pixel", mode="cubic", axes=[1]),
        resize(sizes=[5], mode="linear", antialias=1, exclude_outside=1, axes=[1]),
        resize(sizes=[9], mode="linear", extrapolation_value=7.0, axes=[1], **crop),
        resize(sizes=[5, 9], keep_aspect_ratio_policy="not_smaller"),
    ]
    assert_calls_match(calls, *feeds([2, 1], [3, 7], [1, 17], [2, 33]))


def test_feature_maps_keep_symbolic_sizes():
    calls = [
        resize(floats(1, 1, 2, 3), transform="asymmetric", nearest_mode="floor"),
        resize(floats(1, 1, 0.5, 2), mode="linear"),
    ]
    model = assert_calls_match(calls, *feeds([1, 17, 3, 7], [1, 17, 4, 1]))
    h, w = model.inputs[0].shape[2:]
    shapes = [(1, 17, f"2 * {h}", f"3 * {w}"), (1, 17, f"{h} // 2", f"2 * {w}")]
    assert [output.shape for output in model.outputs] == shapes


def test_doubling_by_shape_arithmetic_is_a_plain_copy():
    graph = """(float[n, 3, h, w] x) => (float[?, ?, ?, ?] y) {
        shape = Shape(x)
        sizes = Mul(shape, factors)
        y = Resize(x, , , sizes)
    }"""
    model = parse(graph, factors=[1, 1, 2, 2])
    compiled = assert_matches_reference(model, *feeds([2, 3, 1, 7], [0, 3, 2, 2]))
    assert compiled.outputs[0].shape == ("n", 3, "2 * h", "2 * w")
    assert "terrace.gather" not in terrace.lower(model, until="simplify")


def test_run_time_scales():
    cases = [{"x": random([2, 7]), "s": floats(1, scale)} for scale in (1, 0.1, 0.6, 2.5)]
    model = assert_calls_match([resize("s", mode="linear")], *cases)
    x = np.array([[np.nan] * 7, [1] * 7], np.float32)
    np.testing.assert_array_equal(model(x, floats(1, 2)), x.repeat(2, 1))
    for scale in (0, -1, np.nan, np.inf):
        with pytest.raises(terrace.InputError, match="scale must be positive"):
            model(x, floats(1, scale))


def test_run_time_sizes():
    cases = [{"x": random([7]), "n": np.array([n])} for n in (1, 7, 33, 0)]
    model = assert_calls_match([resize(sizes="n", mode="cubic", antialias=1)], *cases)
    with pytest.raises(terrace.InputError, match="negative"):
        model(random([7]), np.array([-2]))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float64"])
def test_resize_element_types(dtype):
    calls = [resize(floats(2), mode="cubic"), resize(floats(1.5))]
    assert_calls_match(calls, *feeds([17], dtype=dtype))


OLD = {
    7: [call("Upsample", "x", scales=[1.0, 1.0, 1.5, 2.0], mode="linear")],
    9: [call("Upsample", "x", floats(1, 1, 2.5, 3))],
    10: [call("Resize", "x", floats(1, 1, 0.6, 1.5), mode=m) for m in ("nearest", "linear")],
    11: [resize(floats(), [1, 2, 3, 5], floats(), "tf_half_pixel_for_nn", nearest_mode="floor")],
}


@pytest.mark.parametrize("opset", OLD)
def test_old_opsets(opset):
    assert_calls_match(OLD[opset], *feeds([1, 2, 4, 7]), opset=opset, oracle=runtime)


def sampling_feed(shape, points, dtype="float32"):
    grid = 1.5 * random([shape[0], *points, len(points)])
    return {"x": random(shape, dtype), "grid": grid}


def grid_samples(*rows):
    return [
        call("GridSample", "x", "grid", mode=mode, padding_mode=padding, align_corners=align)
        for mode, padding, align in rows
    ]


def test_grid_sample_of_symbolic_sizes():
    calls = grid_samples(
        *(("linear", "zeros", 0), ("linear", "reflection", 1), ("cubic", "border", 0)),
        *(("cubic", "reflection", 0), ("nearest", "reflection", 1), ("nearest", "border", 0)),
    )
    assert_calls_match(calls, sampling_feed([2, 1, 7], [33]), sampling_feed([1, 17, 2], [7]))


def test_grid_sample_of_volumes_and_integers():
    calls = grid_samples(("linear", "zeros", 1))
    assert_calls_match(calls, sampling_feed([1, 2, 3, 2, 4], [2, 1, 7]))
    calls = grid_samples(("nearest", "zeros", 0))
    assert_calls_match(calls, sampling_feed([2, 2, 3, 4], [2, 7], "int64"), opset=16)


def test_grid_sample_far_outside():
    feed = {"x": floats(np.nan, 2, 3)[None, None], "grid": floats(-5, 1e30, np.nan)[None, :, None]}
    calls = grid_samples(("bilinear", "zeros", 0), ("bilinear", "border", 0))
    zeros, border = compile_calls(calls, feed, opset=16)(**feed)
    np.testing.assert_array_equal(zeros.ravel(), [0, 0, np.nan])
    np.testing.assert_array_equal(border.ravel(), [np.nan, 3, np.nan])


@pytest.mark.filterwarnings("ignore:Since version")
def test_affine_grid_of_run_time_size():
    def expected(model, feed):
        theta, size = torch.tensor(feed["theta"]), feed["size"].tolist()
        return [functional.affine_grid(theta, size, align).numpy() for align in (False, True)]

    calls = [call("AffineGrid", "theta", "size", align_corners=align) for align in (0, 1)]
    sizes = ([2, 3, 1, 17], [1, 1, 7, 2])
    cases = [{"theta": random([n[0], 2, 3]), "size": np.array(n)} for n in sizes]
    assert_calls_match(calls, *cases, oracle=expected)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (resize(), "either `scales` or `sizes`"),
        (resize(floats(1, 1, 2), [1, 1, 2]), "both"),
        (resize(floats(2)), "`scales` has shape"),
        (resize(floats(1, 1, 0)), "scale must be positive"),
        (resize(floats(2, 2), axes=[2, -1]), "repeat"),
        (resize(floats(1, 1, 2), mode="area"), "'area'"),
        (resize(floats(1, 1, 2), transform="corner"), "'corner'"),
        (resize(sizes=[1, 1, 2], keep_aspect_ratio_policy="fit"), "'fit'"),
        (call("GridSample", "x", "x", padding_mode="wrap"), "'wrap'"),
        (call("GridSample", "x", "x"), "the grid has shape"),
    ],
)
def test_ill_formed(node, message):
    with pytest.raises(terrace.InvalidModelError, match=message):
        compile_calls([node], *feeds([1, 1, 4]))
