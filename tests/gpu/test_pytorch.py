"""Modules and `torch.compile` on CUDA tensors: a real GPU's with `--real-gpu`, else pretended."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import _pytree as pytree

import terrace
from support.pretend_gpu import STREAM, pretend_gpu
from support.torch_models import Function, assert_same, tensor
from terrace.driver import placement

aten = torch.ops.aten


@pytest.fixture(scope="module")
def machine(request):
    if request.config.getoption("--real-gpu"):
        yield None
    else:
        with pretend_gpu() as gpu:
            yield gpu


@pytest.fixture(autouse=True)
def inference(machine):
    torch.backends.cudnn.allow_tf32 = False
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = True, False
    torch.backends.cuda.matmul.fp32_precision = "none"


@pytest.fixture
def pretended(machine):
    if machine is None:
        pytest.skip("it looks into the pretended GPU")
    machine.capability, machine.devices[:], machine.calls[:] = (8, 0), [], []
    yield machine
    machine.capability = (8, 0)


@pytest.fixture
def real(machine):
    if machine is not None:
        pytest.skip("it needs --real-gpu")


@pytest.fixture
def compiles(monkeypatch):
    """The keyword arguments of each compile that the backend makes."""
    found, original = [], terrace.compile
    monkeypatch.setattr(terrace, "compile", lambda *a, **k: found.append(k) or original(*a, **k))
    return found


def cuda(*shape, device="cuda:0", **options):
    return tensor(*shape, **options).to(device)


def assert_placed_alike(actual, expected):
    assert_same(actual, expected)
    for ours, theirs in zip(*map(pytree.tree_leaves, (actual, expected)), strict=True):
        if isinstance(theirs, torch.Tensor):
            assert (ours.device, ours.stride()) == (theirs.device, theirs.stride())


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)
        self.rms = nn.RMSNorm(3)
        self.norm.running_mean += 1
        self.eval()

    def forward(self, x):
        y = self.rms(self.norm(self.conv(x))) + torch.arange(3, device=x.device)
        return y * torch.tensor([1.0, 2.0, 3.0], device=x.device) + torch.ones(3).to(x.device)


def test_a_module_is_compiled_for_its_gpu_and_stays_there():
    network, x = Network().cuda(), cuda(2, 2, 5, 5)
    addresses = [p.data_ptr() for p in network.parameters()]
    model = terrace.compile(network, (x,), shapes={"x": ("n", 2, 5, 5)}, target="cuda")
    for given in (x, cuda(3, 2, 5, 5)):
        assert_placed_alike(model(given), network(given))
    assert_same(model(x.mT), network(x.mT))
    assert [p.data_ptr() for p in network.parameters() if p.is_cuda] == addresses


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["numpy example", "exported", "script", "frozen"])
def test_every_kind_of_source_can_be_on_a_gpu(form):
    network, x = Network().cuda(), cuda(2, 2, 5, 5)
    source, examples = {
        "numpy example": lambda: (network, (x.cpu().numpy(),)),
        "exported": lambda: (torch.export.export(network, (x,)), None),
        "script": lambda: (torch.jit.script(network), (x,)),
        "frozen": lambda: (
            torch.jit.freeze(torch.jit.trace(network, x, check_trace=False)),
            (x.cpu(),),
        ),
    }[form]()
    assert_placed_alike(terrace.compile(source, examples, target="cuda")(x), network(x))


def test_the_default_target_is_the_cpu_wherever_the_source_is():
    network, x = Network().cuda(), cuda(2, 2, 5, 5)
    model = terrace.compile(network, (x,))
    assert not model(x).is_cuda
    assert_same(model(x), network(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("prepare", [lambda module: module, torch.jit.script])
def test_verify_runs_the_reference_where_the_source_is(prepare):
    source = prepare(nn.Sequential(nn.Linear(4, 3), nn.ReLU()).cuda())
    report = terrace.verify(source, (cuda(2, 4),), target="cuda")
    assert report.ok
    assert report.compared


def test_a_recurrent_layer_keeps_its_length_symbolic():
    layer = nn.LSTM(3, 4).eval()
    on_gpu = copy.deepcopy(layer).cuda()
    model = terrace.compile(on_gpu, (cuda(2, 1, 3),), shapes={"input": ("n", 1, 3)}, target="cpu")
    assert_same(model(cuda(5, 1, 3)), layer(tensor(5, 1, 3)))


def test_cells_and_batch_norm_take_their_cuda_forms():
    def function(x, w):
        normal = aten._native_batch_norm_legit(x, w, w, w.clone(), w.abs(), False, 0.1, 0.1)[0]
        weights = w.expand(12, 3), x[:1, :1].expand(12, 4), None, None
        return normal, torch.gru_cell(x, x[:, :1].expand(-1, 4), *weights)

    x, w = tensor(5, 3), tensor(3)
    examples, shapes = (cuda(2, 3), w.cuda()), {"x": ("n", 3)}
    model = terrace.compile(Function(function), examples, shapes=shapes, target="cpu")
    assert_same(model(x, w), function(x, w))


def test_autocast_and_softmax_from_half_to_float():
    def function(x, w):
        with torch.autocast("cuda", torch.float16):
            return (x @ w).softmax(-1), x @ w

    x, w = tensor(2, 4), tensor(4, 3)
    model = terrace.compile(Function(function), (x.cuda(), w.cuda()), target="cpu")
    product = x.half() @ w.half()
    assert_same(model(x, w), (product.float().softmax(-1), product), 2e-3)


def test_autocast_around_a_compile():
    layer, x = nn.Linear(4, 3).cuda(), cuda(2, 4)
    with torch.autocast("cuda", torch.float16):
        assert_same(terrace.compile(layer, (x,), target="cpu")(x), layer(x))
        assert_same(torch.compile(layer, backend="terrace")(x), layer(x))


@pytest.mark.parametrize(("capability", "target"), [((8, 9), "cuda:sm_89"), ((99, 0), "cuda")])
def test_the_backend_compiles_for_the_gpus_own_architecture(capability, target, pretended):
    pretended.capability = capability
    assert placement.target_of(0) == target


def test_a_gpu_that_is_too_old_is_refused(pretended):
    pretended.capability = (7, 5)
    with pytest.raises(terrace.UnsupportedError, match=r"capability 7\.5"):
        placement.target_of(0)


def test_tuning_takes_examples_from_the_gpu():
    layer, x = nn.Linear(3, 4).cuda(), cuda(2, 3)
    with warnings.catch_warnings(action="ignore"):
        assert_same(terrace.compile(layer, (x,), tune=0.01)(x), layer(x))


def test_a_model_is_loaded_on_the_gpu_of_its_source(pretended):
    x = cuda(4, device="cuda:1")
    model = terrace.compile(nn.ReLU(), (x,), target="cuda")
    assert_placed_alike(model(x), x.relu())
    assert_placed_alike(torch.compile(torch.relu, backend="terrace")(x), x.relu())
    assert pretended.devices == [1, 1]
    with pytest.raises(terrace.InputError, match="is on cuda:0, but the model is on cuda:1"):
        model(cuda(4))


def test_arguments_on_the_host_are_copied_to_the_gpu():
    x = cuda(3)
    model = terrace.compile(
        Function(lambda x, y, z: x * y + z), (x, cuda(3), cuda()), target="cuda"
    )
    assert_placed_alike(model(x, np.float32([1, 2, 3]), 0.5), x * x.new_tensor([1, 2, 3]) + 0.5)


@pytest.mark.parametrize("frozen", [False, True])
def test_the_backend_compiles_only_frozen_weights_in(frozen, compiles):
    network, x = Network().cuda(), cuda(2, 2, 5, 5)
    fast = torch.compile(network, backend="terrace", options={"frozen": frozen})
    for _ in range(2):
        assert_placed_alike(fast(x), network(x))
    assert [len(settings["shapes"]) == 1 for settings in compiles] == [frozen]
    (network.conv.weight if frozen else network.conv.weight.data).mul_(2)
    assert_placed_alike(fast(x), network(x))


def test_the_backend_copies_nothing_and_works_in_the_current_stream(pretended):
    x = cuda(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    y = torch.compile(lambda x: x * 2, backend="terrace")(x)
    assert_placed_alike(y, x * 2)
    (call,) = pretended.calls
    assert (call.stream, call.inputs, call.outputs) == (STREAM, [x.data_ptr()], [y.data_ptr()])


def test_the_backend_takes_sizes_numbers_and_cpu_tensors_beside_cuda_ones(compiles):
    def function(x, scale, offsets, count):
        x.add_(1)
        y = x.T * scale + offsets.to(x.device) + count
        return y, offsets + 1, y.sum().cpu(), x.shape[0] * count

    fast = torch.compile(function, backend="terrace", dynamic=True)
    for rows, count in ((3, 5), (6, 2)):
        others = torch.tensor(0.5), tensor(rows), count
        ours, theirs = cuda(rows, 4), cuda(rows, 4)
        assert_placed_alike((fast(ours, *others), ours), (function(theirs, *others), theirs))
    assert len(compiles) == 1


def test_a_graph_with_no_inputs_gives_cuda_tensors():
    def function():
        return torch.arange(5, device="cuda:0") * 2

    assert_placed_alike(torch.compile(function, backend="terrace")(), function())


@pytest.mark.parametrize(
    ("matmul", "conv", "options", "expected"),
    [
        ("tf32", "tf32", {}, True),
        ("tf32", "ieee", {}, False),
        ("ieee", "tf32", {}, False),
        ("tf32", "tf32", {"tf32": False}, False),
    ],
)
def test_the_backend_follows_pytorchs_tf32(matmul, conv, options, expected, compiles):
    torch.backends.cuda.matmul.fp32_precision = matmul
    torch.backends.cudnn.conv.fp32_precision = conv
    torch.compile(torch.neg, backend="terrace", options=options)(cuda(4))
    assert [settings["options"].tf32 for settings in compiles] == [expected]


def test_the_backend_refuses_a_graph_on_two_gpus(pretended):
    fast = torch.compile(lambda x: x.to("cuda:1") + 1, backend="terrace")
    with pytest.raises(Exception, match="at most one NVIDIA GPU, not on cuda:0 and cuda:1"):
        fast(cuda(4))


def test_the_backend_takes_fused_attention_and_the_views_after_it():
    def function(q):
        heads = q.transpose(1, 2)
        mixed = aten._scaled_dot_product_efficient_attention(heads, heads, heads, None, False)[0]
        return mixed.transpose(1, 2).view(1, 4, 16)

    heads = tensor(1, 4, 2, 8).transpose(1, 2)
    expected = F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).flatten(2)
    assert_same(torch.compile(function, backend="terrace")(cuda(1, 4, 2, 8)), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_whichever_kernels_pytorch_picks_for_a_real_gpu(dtype, real):
    layer = nn.TransformerEncoderLayer(64, 2, 64).eval().to("cuda", dtype)
    cells = [kind(64, 8).to("cuda", dtype) for kind in (nn.LSTMCell, nn.GRUCell)]

    def function(x):
        y = layer(x)
        return y, [cell(y[0]) for cell in cells]

    x, tolerance = cuda(16, 2, 64).to(dtype), max(1e-4, 8 * torch.finfo(dtype).eps)
    assert_same(torch.compile(function, backend="terrace")(x), function(x), tolerance)


def test_a_call_follows_the_work_in_a_real_stream(real):
    x = cuda(256, 256)
    model = terrace.compile(nn.ReLU(), (x,), target="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        late = x + 1
        assert_same(model(late.T), late.T.relu())
