"""The networks that ship with the onnx package. They are at opset 9, with constant weights."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import terrace

FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
LARGER = "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet vgg19 zfnet512"
NETWORKS = [
    "squeezenet",
    *(pytest.param(name, marks=pytest.mark.slow) for name in LARGER.split()),
]


@pytest.mark.sweep
@pytest.mark.parametrize("name", NETWORKS)
def test_gives_the_stored_output(name):
    model = terrace.compile(FOLDER / f"light_{name}.onnx", cache=False)
    (spec,) = model.inputs
    count = np.prod(spec.shape)
    x = (np.arange(count).reshape(spec.shape) / count).astype(np.float32)  # As ONNX's runner does.
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(FOLDER / f"light_{name}_output_0.pb"))
    np.testing.assert_allclose(
        model(x), expected, rtol=2e-3 if "densenet" in name else 1e-3, atol=1e-7, strict=True
    )
