import copy
import re

import pytest
import torch
import torchvision

import terrace
from support.gpu import host_steps, ptx_of
from support.gpu_models import CASES
from support.torch_models import assert_same
from support.zoo import enliven, images

SLOW = {"resnet18", "mobilenet_v2", "yolox", "bert", "deformable", "bf16_products", "tf32_products"}


@pytest.mark.parametrize(
    ("name", "gpu"),
    [
        *(pytest.param(name, "sm_80", marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES),
        *(
            pytest.param(name, "sm_90", marks=[pytest.mark.slow] * (name in SLOW))
            for name in CASES
            if name.endswith("products")
        ),
    ],
    indirect=["gpu"],
)
def test_matches_pytorch(name, gpu, tmp_path):
    case = CASES[name]()
    model = case.compile(cache=False, **gpu)
    for arguments in case.calls:
        assert_same(
            model(*arguments), case.module.requires_grad_(False)(*arguments), case.tolerance
        )
    assert host_steps(model, tmp_path) <= {"read"}
    kind, _, rest = name.partition("_")
    ptx = ptx_of(model, tmp_path)
    assert ("mma.sync" in ptx) == (rest == "products")
    if rest == "products":
        assert f".f32.{kind}.{kind}.f32" in ptx
        assert "fma.rn" not in ptx


@pytest.mark.sweep
def test_resnet50_in_f16_has_every_convolution_on_tensor_cores(gpu, tmp_path):
    """Half precision rounds at every layer, so PyTorch's own error against f32 sets the scale."""
    torch.manual_seed(0)
    module = enliven(torchvision.models.resnet50(), images(8, 64)).requires_grad_(False).half()
    options = terrace.Options(dump_dir=tmp_path)
    shapes = {"x": ("batch", 3, 64, 64)}
    model = terrace.compile(module, (images(2, 64).half(),), shapes=shapes, options=options, **gpu)
    for batch in (1, 3):
        x = images(batch, 64, seed=batch).half()
        exact = copy.deepcopy(module).float()(x.float())
        ours, theirs = ((y.float() - exact).norm() / exact.norm() for y in (model(x), module(x)))
        assert ours < 1.5 * theirs < 0.1
    assert "registers" not in next(tmp_path.glob("*choose-block-tiles.mlir")).read_text().replace(
        "in_registers", ""
    )
    is_hopper = gpu["target"].endswith("sm_90")
    ptx = (tmp_path / ("kernels.sm_90.ptx" if is_hopper else "kernels.ptx")).read_text()
    convolutions = [x for x in ptx.split(".entry ") if re.match(r"\w*conv", x)]
    assert len(convolutions) > 20
    for kernel in convolutions:
        assert ("wgmma.mma_async" if is_hopper else "mma.sync") in kernel
        assert "cp.async.cg" in kernel
    assert not re.search("serialized|[1-9][0-9]* bytes spill", (tmp_path / "ptxas.txt").read_text())
