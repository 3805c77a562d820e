"""ONNX Runtime's fused layers and norms. Those with no CPU kernel are compared with PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import terrace
from support.arrays import random
from support.onnx_calls import call
from support.onnx_contrib import check, microsoft

GAMMA, BETA, BIAS = (random((12,), seed=seed) for seed in (3, 4, 5))
MATRIX, FILTERS = random((12, 12), seed=6), random((12, 6, 3, 3), seed=7) / 4
WINDOW = {"group": 2, "pads": [1, 1, 1, 1]}


def test_activations_and_norms():
    words, places, kinds = (random((rows, 12), seed=rows) for rows in (20, 9, 2))
    calls = [
        call("Gelu", "x"),
        call("BiasGelu", "x", BIAS),
        call("FastGelu", "x", BIAS),
        call("QuickGelu", "x"),
        call("SkipLayerNormalization", "x", "skip", GAMMA, BETA, BIAS, outputs=4, epsilon=0.1),
        call(
            "EmbedLayerNormalization",
            "ids",
            "mask",
            words,
            places,
            kinds,
            GAMMA,
            BETA,
            "mask",
            outputs=3,
        ),
        call(
            "EmbedLayerNormalization",
            "ids",
            "",
            words,
            places,
            "",
            GAMMA,
            BETA,
            "",
            "order",
            outputs=2,
        ),
    ]

    def feed(batch, length):
        ids = np.int32(np.arange(batch * length).reshape(batch, length))
        integers = {"ids": ids, "mask": np.int32(ids < 8), "order": ids[:1, ::-1]}
        return integers | {"x": 3 * random((batch, length, 12)), "skip": random((length, 12))}

    check(calls, feed(2, 5), feed(1, 9))


@pytest.mark.slow
def test_products_and_convolutions():
    def gemm(activation, **parameters):
        named = {f"activation_{name}": value for name, value in parameters.items()}
        return call(
            "FusedGemm", "a", MATRIX, BIAS, transB=1, beta=0.5, activation=activation, **named
        )

    def conv(*others, **attributes):
        return call("FusedConv", "image", FILTERS, *others, **WINDOW, **attributes)

    calls = [
        call("FusedMatMul", "x", "x", transB=1, alpha=0.3),
        call("FusedMatMul", "x", "x", transA=1, transBatchA=1, transBatchB=1),
        call("TransposeMatMul", "a", "a", transA=1),
        gemm("Relu"),
        gemm("LeakyRelu", alpha=0.2),
        gemm("Selu", alpha=0.7, gamma=1.5),
        gemm("HardSigmoid", alpha=0.3, beta=0.4),
        gemm("ScaledTanh", alpha=0.3, beta=0.4),
        conv(BIAS, "image", activation="Relu"),
        conv(activation="Clip", activation_params=[-0.5, 1.0]),
    ]
    check(calls, {"x": random((2, 3, 5, 4)), "a": random((5, 12)), "image": random((2, 12, 5, 4))})


@pytest.mark.slow
def test_layers_that_have_only_gpu_kernels():
    def formula(**arrays):
        x, image, rows = map(torch.from_numpy, arrays.values())
        gamma, beta, bias, matrix, filters = map(
            torch.from_numpy, (GAMMA, BETA, BIAS, MATRIX, FILTERS)
        )
        values, gates = (x + bias).chunk(2, -1)
        total = image + rows[:, None, None] + bias

        def first(op, y, *arguments, **options):
            return op(y.movedim(-1, 1), *arguments, **options).movedim(1, -1)

        conv = first(F.conv2d, image, filters, bias, padding=1, groups=2)
        return [
            values * F.gelu(gates),
            2 * x + bias,
            F.gelu(x @ matrix + bias, approximate="tanh"),
            (x + rows[:, None]).softmax(-1),
            (x + x[0]).flatten(1).softmax(-1).view_as(x),
            conv,
            (conv + image).sigmoid(),
            F.silu(first(F.group_norm, image, 4, gamma, beta)),
            F.group_norm(x.mT, 3, gamma, beta, 0.1)[..., None],
            first(F.group_norm, total, 2, gamma, beta),
            total,
        ]

    feed = {
        "x": random((2, 5, 12)),
        "image": random((2, 5, 4, 12)),
        "rows": random((2, 12), seed=1),
    }
    turned = feed["x"].transpose(0, 2, 1)[..., None]
    calls = [
        call("BiasSplitGelu", "x", BIAS),
        call("BiasAdd", "x", BIAS, "x"),
        call("GemmFastGelu", "x", MATRIX, BIAS),
        call("BiasSoftmax", "x", "rows", axis=2, is_inner_broadcast=1),
        call("BiasSoftmax", "x", feed["x"][:1], is_inner_broadcast=0),
        call("NhwcConv", "image", FILTERS.transpose(0, 2, 3, 1), BIAS, **WINDOW),
        call("NhwcFusedConv", "image", FILTERS, BIAS, "image", activation="Sigmoid", **WINDOW),
        call("GroupNorm", "image", GAMMA, BETA, groups=4, activation=1),
        call(
            "GroupNorm", turned, GAMMA, BETA, groups=3, activation=0, channels_last=0, epsilon=0.1
        ),
        call(
            "SkipGroupNorm", "image", GAMMA, BETA, "rows", BIAS, groups=2, activation=0, outputs=2
        ),
    ]
    check(calls, feed, formula=formula)


def test_an_activation_that_is_not_known_is_refused():
    model = microsoft([call("FusedGemm", "a", MATRIX, activation="Odd")], {"a": MATRIX})
    with pytest.raises(terrace.UnsupportedError, match="the activation 'Odd' is not supported"):
        terrace.compile(model)


def test_ops_that_onnx_dropped_or_took_in():
    calls = [
        call("Affine", "x", alpha=2.0, beta=0.5),
        call("Scale", "x", scale=3.0),
        call("ParametricSoftplus", "x", alpha=2.0, beta=0.5),
        call("ImageScaler", "x", scale=0.5, bias=[1.0, 2.0, 3.0]),
        call("Crop", "x", border=[1, 2, 0, 1]),
        call("Crop", "x", border=[1, 2, 0, 0], scale=[2, 3]),
        call("DynamicSlice", "x", [1], [3], [2]),
        call("GatherND", "x", [[1, 2]]),
        call("GridSample", "x", random((2, 2, 2, 2)), mode="bilinear"),
        call("Trilu", "x", upper=0),
        call("ExpandDims", "x", np.int32(-2)),
        call("Range", 2, 5),
    ]
    check(calls, {"x": random((2, 3, 5, 4))}, opset=9)
