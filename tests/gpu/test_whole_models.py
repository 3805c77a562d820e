import pytest

from support.gpu import EMULATED, ptx_of
from support.gpu_models import CASES
from support.torch_models import assert_same

SLOW = {"resnet18", "mobilenet_v2", "yolox", "bert"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES]
)
def test_matches_pytorch_under_emulation(name, tmp_path):
    case = CASES[name]()
    model = case.compile(cache=False, **EMULATED)
    for arguments in case.calls:
        assert_same(
            model(*arguments), case.module.requires_grad_(False)(*arguments), case.tolerance
        )
    kind, _, rest = name.partition("_")
    ptx = ptx_of(model, tmp_path)
    assert ("mma.sync" in ptx) == (rest == "products")
    if rest == "products":
        assert f".f32.{kind}.{kind}.f32" in ptx
        assert "fma.rn" not in ptx
