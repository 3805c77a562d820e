"""What ptxas makes of every kernel of three whole models, for sm_80 and sm_90."""

import re
import subprocess
import warnings

import pytest
import torch
import torchvision
from huggingface_hub import hf_hub_download

import terrace
from terrace.codegen import cuda_toolkit

pytestmark = pytest.mark.slow


def exported(module, side, path):
    x = torch.zeros(1, 3, side, side)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (x,), path, dynamo=False)
    return path


def resnet50(path):
    return exported(torchvision.models.resnet50(), 224, path)


def yolox_s(path):
    from yolox.models import YoloPafpn, YoloxHead, YoloxModule

    return exported(YoloxModule(YoloPafpn(0.33, 0.5), YoloxHead(80, 0.5)), 640, path)


def minilm(path):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.mark.sweep
@pytest.mark.parametrize("source", [resnet50, yolox_s, minilm])
def test_no_kernel_spills_or_allocates(source, tmp_path):
    model = terrace.compile(source(tmp_path / "model.onnx"), target="cuda")
    model.save(folder := tmp_path / "model")
    ptx = (folder / "kernels.ptx").read_text()
    assert not re.search(r"malloc|\.local", ptx)
    kernels = re.findall(r"\.entry (\w+)", ptx)
    assert any(name.startswith(("conv", "matmul")) for name in kernels)
    for architecture in ("sm_80", "sm_90"):
        command = [cuda_toolkit.find().ptxas, "-v", f"-arch={architecture}", "kernels.ptx"]
        said = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
        assert re.findall(r"(\d+) bytes spill stores", said.stderr) == ["0"] * len(kernels)
