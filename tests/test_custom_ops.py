"""Decompositions that users give for ops which Terrace lacks."""

import runpy
from pathlib import Path

import numpy as np
import onnx.parser
import onnxscript
import pytest
import torch
from onnxscript import opset21

import terrace
from support.torch_models import Function, assert_matches_eager, tensor

LIBRARY = torch.library.Library("terrace_custom", "DEF")
LIBRARY.define("thrice(Tensor x) -> Tensor")
LIBRARY.impl("thrice", lambda x: torch.from_numpy(x.numpy() * 3), "CPU")

SWISH = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
    network (float[3] x) => (float[3] y) { y = com.microsoft.QuickGelu <alpha = 2.0> (x) }
""")


def options(decompositions):
    return terrace.Options(decompositions=decompositions)


def test_the_example_prints_the_same_numbers_three_times(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples/custom_op.py"), run_name="__main__")
    printed = [line.partition(":")[2].strip() for line in capsys.readouterr().out.splitlines()]
    assert printed == [str((np.tanh(np.linspace(-3, 3, 5)) * 2 + 1).round(4))] * 3


def test_an_aten_op_and_a_custom_op_with_no_fake_implementation():
    def function(x):
        return torch.ops.terrace_custom.thrice(torch.special.bessel_j0(x / 100))

    rules = {
        "terrace_custom::thrice": lambda x: x * 3,
        torch.ops.aten.special_bessel_j0.default: lambda x: 1 - x * x / 4,
    }
    assert_matches_eager(function, (tensor(5),), options=options(rules))
    with pytest.raises(terrace.UnsupportedError, match="decompositions"):
        terrace.compile(Function(function), (tensor(5),))


def test_a_function_in_onnx_script():
    @onnxscript.script()
    def quick_gelu(x, alpha: float = 1.702):
        return x * opset21.Sigmoid(x * alpha)

    model = terrace.compile(SWISH, options=options({"com.microsoft::QuickGelu": quick_gelu}))
    x = np.float32([-1, 0.5, 2])
    np.testing.assert_allclose(model(x), x / (1 + np.exp(-2 * x)), rtol=1e-6)


@pytest.mark.parametrize(
    ("source", "given", "expected"),
    [
        (torch.nn.ReLU(), {"no::such_op": abs}, "'no::such_op', which is not a PyTorch op"),
        (torch.nn.ReLU(), {"aten::relu": 3}, "must be a function"),
        (torch.nn.ReLU(), [abs], "decompositions must be a dict"),
        (SWISH, {"com.microsoft::QuickGelu": abs}, "must be an onnx.FunctionProto"),
        (SWISH, {"com.microsoft::QuickGelu": "y = x"}, "cannot parse"),
        (SWISH, {abs: abs}, "name an ONNX op"),
    ],
)
def test_a_bad_decomposition(source, given, expected):
    with pytest.raises(terrace.InputError, match=expected):
        terrace.compile(source, (tensor(3),), options=options(given))
