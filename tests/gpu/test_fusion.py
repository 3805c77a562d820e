"""How many kernels a GPU model has, and that the merged ones are right."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import terrace
from support.gpu import EMULATED, kernel_calls
from support.streams import Driver
from support.torch_models import Function, tensor
from support.zoo import images

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


class BertLayer(nn.Module):
    def __init__(self, attention, **sizes):
        from transformers.models.bert import BertConfig, modeling_bert

        super().__init__()
        self.layer = modeling_bert.BertLayer(BertConfig(attn_implementation=attention, **sizes))

    def forward(self, x, mask):
        return self.layer(x, mask)


def tokens(batch, length, width):
    mask = torch.zeros(batch, 1, length, length)
    mask[0, ..., length // 2 :] = torch.finfo(torch.float16).min
    return tensor(batch, length, width).half(), mask.half()


def exported(module, arguments, path, **options):
    torch.onnx.export(module, arguments, path, verbose=False, **options)
    return path


def assert_near(actual, module, arguments, bound):
    wide = (x.float() if x.is_floating_point() else x for x in arguments)
    expected = copy.deepcopy(module).float()(*wide)
    torch.testing.assert_close(torch.as_tensor(actual).float(), expected, rtol=bound, atol=bound)


@pytest.mark.parametrize(
    ("source", "attention"),
    [
        ("module", "sdpa"),
        ("onnx", "sdpa"),
        *(pytest.param(x, "eager", marks=pytest.mark.sweep) for x in ("module", "onnx", "dynamo")),
        pytest.param("dynamo", "sdpa", marks=pytest.mark.sweep),
    ],
)
def test_a_bert_layer_is_seven_kernels_and_one_graph(source, attention, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 96}
    module, arguments = BertLayer(attention, **sizes).half().eval(), tokens(2, 40, 64)
    given = module.requires_grad_(False), arguments
    if source != "module":
        given = (exported(*given, tmp_path / "layer.onnx", dynamo=source == "dynamo"),)
    assert len(kernel_calls(*given)) == 7
    terrace.compile(*given, **EMULATED).save(tmp_path / "saved")
    model = terrace.load(tmp_path / "saved")
    assert_near(model(*arguments), module, arguments, 1e-2)
    with Driver(tmp_path / "saved").counting() as call:
        model(*arguments)
    assert (call.graph_launches, call.direct_launches) == (1, 0)


@pytest.mark.sweep
@pytest.mark.parametrize("batch", [1, 32])
def test_whole_sizes(batch):
    assert len(kernel_calls(BertLayer("sdpa").half().eval(), tokens(batch, 128, 768))) <= 7
    resnet = torchvision.models.resnet50().half().eval()
    assert len(kernel_calls(resnet, (images(batch, 224).half(),))) <= 60


class FusedProjection(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(32, 96), nn.Linear(32, 32)

    def forward(self, x):
        q, k, v = self.qkv(x).reshape(*x.shape[:2], 3, 2, 16).permute(2, 0, 3, 1, 4).unbind(0)
        return self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class SelfAttention(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.attention = nn.MultiheadAttention(32, 2, batch_first=batch_first)

    def forward(self, x):
        return self.attention(x, x, x, need_weights=False)[0]


class KeysWithoutBias(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = nn.Linear(32, 64), nn.Linear(32, 32, bias=False), nn.Linear(32, 32)
        self.out = nn.Linear(64, 32)

    def forward(self, x):
        q, k, v = (f(x).unflatten(2, (-1, 16)).transpose(1, 2) for f in (self.q, self.k, self.v))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.out(y.transpose(1, 2).flatten(2))


@pytest.mark.slow
@pytest.mark.parametrize("make", [FusedProjection, KeysWithoutBias, lambda: SelfAttention(False)])
def test_no_kernel_only_slices_or_transposes_for_attention(make):
    module, x = make().half().eval().requires_grad_(False), tensor(3, 24, 32).half()
    assert len(kernel_calls(module, (x,))) == 3
    assert_near(terrace.compile(module, (x,), **EMULATED)(x), module, (x,), 5e-3)


@pytest.mark.parametrize("width", [96, "n"])
def test_a_residual_sum_is_a_second_result_of_its_norm(width):
    def block(x, skip):
        total = x + skip
        return total, total * torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-5)

    module, arguments = Function(block), (tensor(37, 96), tensor(37, 96, seed=1))
    shapes = dict.fromkeys(["x", "skip"], (37, width))
    assert len(kernel_calls(module, arguments, shapes=shapes)) == 1
    model = terrace.compile(module, arguments, shapes=shapes, **EMULATED)
    torch.testing.assert_close(model(*arguments), block(*arguments))


def test_a_sum_that_is_needed_before_its_norm_is_not_delayed():
    def block(x, skip):
        total = x + skip
        return F.layer_norm(total, (96,)) * (total @ total.T).sum()

    arguments = tensor(37, 96), tensor(37, 96, seed=1)
    model = terrace.compile(Function(block), arguments, **EMULATED)
    torch.testing.assert_close(model(*arguments), block(*arguments), rtol=1e-4, atol=1e-2)


def test_the_parts_of_a_split_sum_are_added_by_the_norm_that_follows():
    module = (
        nn.Sequential(nn.Linear(9000, 64), nn.LayerNorm(64)).half().eval().requires_grad_(False)
    )
    x = tensor(8, 9000).half()
    assert [name.split("_")[0] for name in kernel_calls(module, (x,))] == ["matmul", "combine"]
    assert_near(terrace.compile(module, (x,), **EMULATED)(x), module, (x,), 5e-3)


def test_a_slice_can_become_a_scalar():
    x = tensor(3, 4)
    model = terrace.compile(Function(lambda x: x[1, 2] + x[0][3] * x), (x,), **EMULATED)
    torch.testing.assert_close(model(x), x[1, 2] + x[0][3] * x)
