import numpy as np
import pytest

import terrace
from support.arrays import random
from support.onnx_calls import assert_calls_match, call, compile_calls, runtime

# Inside, over each edge, outside, empty, and inverted.
REGIONS = np.array(
    [[1, 1, 5, 4], [-3, -2, 3, 9], [2.5, 0.5, 14, 6], [20, 20, 24, 23], [2, 2, 2, 2], [5, 4, 1, 1]],
    np.float32,
)


def region_feed(shape, count, dtype="float32"):
    images = np.arange(count) % shape[0]
    return {"x": random(shape, dtype), "rois": REGIONS[:count].astype(dtype), "images": images}


def roi_align(**attributes):
    return call("RoiAlign", "x", "rois", "images", output_height=2, output_width=3, **attributes)


def test_roi_align_of_symbolic_sizes():
    calls = [
        roi_align(),
        roi_align(mode="max", sampling_ratio=2, spatial_scale=0.5),
    ]
    feeds = (
        region_feed([2, 2, 7, 9], 6),
        region_feed([1, 2, 1, 4], 2),
        region_feed([1, 2, 3, 3], 0),
    )
    model = assert_calls_match(calls, *feeds)
    assert model.outputs[0].shape == (model.inputs[1].shape[0], 2, 2, 3)
    with pytest.raises(terrace.InputError, match="index 2 is out of range"):
        model.run(feeds[0] | {"images": np.full(6, 2)})
    with pytest.raises(terrace.InputError, match="far larger"):
        model.run(feeds[0] | {"rois": REGIONS * np.float32(1e30)})


def test_roi_align_has_no_half_pixel_shift_at_opset_10():
    feed = region_feed([2, 17, 7, 9], 5)
    assert_calls_match([roi_align(sampling_ratio=1)], feed, opset=10, oracle=runtime)


def test_max_roi_pool():
    def feed(shape, count):
        parts = region_feed(shape, count)
        rois = np.column_stack([parts["images"], parts["rois"]]).astype(np.float32)
        return {"x": parts["x"], "rois": rois}

    calls = [call("MaxRoiPool", "x", "rois", pooled_shape=[2, 3], spatial_scale=0.5)]
    feeds = feed([2, 2, 7, 9], 6), feed([2, 2, 2, 9], 3)
    assert_calls_match(calls, *feeds, opset=21, oracle=runtime)


def box_feed(images, classes, count, limit=5, overlap=0.1):
    return {
        "boxes": random([images, count, 4]),
        "scores": random([images, classes, count], "int8").astype(np.float32),  # With ties.
        "limit": np.array([limit]),
        "overlap": np.array([overlap], np.float32),
    }


def test_non_max_suppression_of_symbolic_sizes():
    calls = [
        call("NonMaxSuppression", "boxes", "scores", "limit", "overlap", np.float32(2)),
        call("NonMaxSuppression", "boxes", "scores", "limit", center_point_box=1),
    ]
    feeds = [box_feed(2, 3, 33), box_feed(1, 1, 17, 2**63 - 1), box_feed(1, 2, 0)]
    model = assert_calls_match(calls, *feeds, box_feed(1, 2, 7, -1))
    with pytest.raises(terrace.InputError, match="iou_threshold"):
        model.run(box_feed(1, 1, 7, overlap=1.5))


def test_non_max_suppression_keeps_nothing_without_a_limit():
    assert_calls_match([call("NonMaxSuppression", "boxes", "scores")], box_feed(1, 2, 7))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (roi_align(mode="sum"), "'sum'"),
        (roi_align(coordinate_transformation_mode="asymmetric"), "'asymmetric'"),
        (call("RoiAlign", "x", "rois", "images", output_width=0), "0 bins"),
        (call("MaxRoiPool", "x", "rois", pooled_shape=[2, 2]), "`rois` has shape"),
        (call("NonMaxSuppression", "x", "rois"), "rank 3"),
    ],
)
def test_ill_formed(node, message):
    with pytest.raises(terrace.InvalidModelError, match=message):
        compile_calls([node], region_feed([1, 1, 4, 4], 2))
