import warnings

import pytest
import torch
import torchvision

import terrace
from support.arrays import assert_matches
from support.c_programs import results_from_c

BATCH = {"x": ("batch", 3, 224, 224)}


def images(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


EXAMPLE = images(1, 3, 224, 224)


@pytest.fixture(scope="module")
def resnet18():
    """With batch norm fitted, so that the output depends on the input."""
    torch.manual_seed(0)
    module = torchvision.models.resnet18().requires_grad_(False)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            layer.weight.uniform_(0.5, 1.5)
            layer.bias.normal_(0, 0.2)
    module(images(8, 3, 128, 128))
    return module.eval()


def assert_matches_eager(model, module, *shapes):
    for shape in shapes:
        x = images(*shape)
        assert_matches(model(x), module(x), tolerance=1e-4)


def batches(*sizes):
    return [(size, 3, 224, 224) for size in sizes]


def exported(module, path, axes, **options):
    with warnings.catch_warnings(action="ignore"):
        options = options or {"dynamo": False, "dynamic_axes": {"x": axes}}
        torch.onnx.export(module, (EXAMPLE,), path, input_names=["x"], verbose=False, **options)
    return path


@pytest.mark.parametrize(
    "form",
    [lambda m: m, pytest.param(torch.fx.symbolic_trace, marks=pytest.mark.slow)],
    ids=["module", "fx"],
)
def test_one_compile_serves_every_batch_from_python_and_from_c(resnet18, form, tmp_path):
    model = terrace.compile(form(resnet18), (EXAMPLE,), shapes=BATCH)
    assert model.outputs[0].shape == ("batch", 1000)
    assert_matches_eager(model, resnet18, *batches(1, 3, 8))
    x = images(2, 3, 224, 224)
    assert_matches(results_from_c(model, [x], tmp_path)[0], model(x.numpy()), tolerance=0)


@pytest.mark.slow
def test_onnx_with_a_fixed_batch(resnet18, tmp_path):
    model = terrace.compile(exported(resnet18, tmp_path / "m.onnx", {}))
    assert model.outputs[0].shape == (1, 1000)
    assert_matches_eager(model, resnet18, *batches(1))


@pytest.mark.slow
def test_onnx_with_a_symbolic_batch(resnet18, tmp_path):
    model = terrace.compile(exported(resnet18, tmp_path / "m.onnx", {0: "batch"}))
    assert_matches_eager(model, resnet18, *batches(1, 3, 8))


@pytest.mark.slow
def test_onnx_from_the_dynamo_exporter(resnet18, tmp_path):
    free = ({0: torch.export.Dim("batch")},)
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        path = exported(resnet18, tmp_path / "m.onnx", {}, dynamo=True, dynamic_shapes=free)
    assert_matches_eager(terrace.compile(path), resnet18, *batches(1, 3))


@pytest.mark.slow
@pytest.mark.parametrize("frontend", [pytest.param("pytorch", marks=pytest.mark.slow), "onnx"])
def test_symbolic_height_and_width(resnet18, frontend, tmp_path):
    shapes = {"x": ("batch", 3, "height", "width")}
    source = resnet18
    if frontend == "onnx":
        source = exported(resnet18, tmp_path / "m.onnx", {0: "batch", 2: "height", 3: "width"})
    model = terrace.compile(source, (EXAMPLE,), shapes=shapes)
    sizes = [(1, 3, 224, 224), (2, 3, 97, 130), (3, 3, 32, 32), (1, 3, 7, 301), (2, 3, 1, 1)]
    assert_matches_eager(model, resnet18, *sizes)
