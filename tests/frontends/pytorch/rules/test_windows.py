import pytest
import torch
from torch.nn import functional as F

from support.torch_cases import INF, NAN, Cases, aten

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
case = Cases("windows")


@case((2, 6, 17), (12, 6, 3), (12,), dtypes="float64 bfloat16")
def convolution_1d(x, w, b):
    return (
        F.conv1d(x, w, b, stride=2, padding=3, dilation=2),
        F.conv1d(x[0], w[..., :2], padding="same"),
        F.conv_transpose1d(x, w.transpose(0, 1), b, stride=3, padding=4, dilation=2),
    )


@case(("n", 6, "h", "w"), (18, 6, 3, 3), (18,), n=(1, 3, 1), h=(7, 5, 17), w=(17, 33, 5))
def convolution_2d(x, w, b):
    return (
        F.conv2d(x, w, b, padding=1),
        F.conv2d(x, w[:7, :, :1, :1], stride=2),
        F.conv2d(x, w, b, stride=(2, 1), padding=(0, 2), dilation=(1, 2)),
        F.conv2d(x, w[:, :2], b, groups=3),
        F.conv2d(x, w[:6, :1], groups=6, padding=1, stride=2),
        F.conv2d(x, w[:, :1], b, groups=6),
        F.conv2d(x, w[..., :2], padding="same", dilation=(2, 1)),
    )


@case((1, 4, 28, 28), (4, 3, 3, 3))
@case(("n", 4, "h", 7), (4, 3, 3, 3), n=(2, 1), h=(7, 1))
def transposed_convolution(x, w):
    return (
        F.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1),
        F.conv_transpose2d(x, w, stride=(1, 3), groups=2, dilation=2),
    )


@case((2, 4, 5, 7, 6), (4, 2, 2, 3, 1))
def windows_3d(x, w):
    return (
        F.conv3d(x, w, stride=(1, 2, 1), padding=1, groups=2),
        F.conv_transpose3d(x, w, stride=2),
        F.max_pool3d(x, 2, ceil_mode=True),
        F.avg_pool3d(x, 3, 2, 1, count_include_pad=False),
        F.adaptive_avg_pool3d(x, (2, 3, None)),
        F.adaptive_max_pool3d(x, 2),
    )


@case((2, 3, 17), dtypes="float16")
def pooling_1d(x):
    return (
        F.max_pool1d(x, 3, 2, 1),
        F.avg_pool1d(x[0], 4, ceil_mode=True),
        F.adaptive_avg_pool1d(x, 5),
        F.adaptive_max_pool1d(x, 7),
    )


@case(torch.ones(1, 1, 8, 8))
@case(("n", 3, "h", "w"), n=(1, 2, 1, 1), h=(17, 8, 5, 6), w=(12, 7, 33, 9))
def pooling_2d(x):
    return (
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
        F.max_pool2d(x[0], (2, 3), 1, dilation=(2, 1)),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.avg_pool2d(x, 2, divisor_override=3),
    )


@case(("n", 3, "h", "w"), n=(1, 2, 1, 1), h=(14, 7, 1, 33), w=(21, 17, 1, 2))
def adaptive_pooling(x):
    return (
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_avg_pool2d(x, 7),
        F.adaptive_avg_pool2d(x[0], (None, 2)),
        F.adaptive_max_pool2d(x, (3, 2)),
    )


@case(torch.tensor([[[[1, NAN, 2, 3], [-INF, -INF, -INF, -INF]]]]))
def pooling_keeps_nan(x):
    return F.max_pool2d(x, (1, 2)), F.adaptive_max_pool2d(x, (2, 2))


@case((1, 2, 4, 7))
def pooling_in_decomposed_programs(x):
    return (
        aten._adaptive_avg_pool2d(x, [2, 3]),
        aten._adaptive_avg_pool3d(x, [1, 2, 3]),
    )


@case((1, 2, 5, 7))
def positions_of_maxima(x):
    x = x.round().masked_fill(x > 1, NAN).masked_fill(x < 0, -INF)
    return (
        F.max_pool1d(x[0], 2, return_indices=True),
        F.max_pool2d(x, 3, 2, 1, (1, 2), ceil_mode=True, return_indices=True),
        F.max_pool3d(x, 2, return_indices=True),
        F.adaptive_max_pool2d(x, (3, 4), return_indices=True),
    )


@case((3, 2, 5, 6))
def folding(x):
    window = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": 1, "stride": (1, 2)}
    pooled = F.max_pool2d(x, 2, return_indices=True)
    return F.fold(F.unfold(x, **window), x.shape[2:], **window), F.max_unpool2d(
        *pooled, 2, output_size=x.shape[2:]
    )


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
