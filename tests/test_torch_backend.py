"""`torch.compile(model, backend="terrace")` behaves as eager PyTorch does."""

import copy
import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import terrace
from support.torch_models import assert_same, tensor
from terrace.dynamo import graph, weights


@pytest.fixture(autouse=True)
def compiles(monkeypatch):
    """The models that the backend compiles."""
    models, original = [], terrace.compile

    def record(*args, **kwargs):
        models.append(original(*args, **kwargs))
        return models[-1]

    monkeypatch.setattr(terrace, "compile", record)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield models


def compiled(function, **options):
    return torch.compile(function, backend="terrace", **options)


def check(function, *calls, **options):
    """The results, and the arguments afterwards, are those of eager PyTorch."""
    ours = compiled(function, **options)
    for arguments in calls:
        copies = copy.deepcopy(arguments)
        assert_same((ours(*arguments), arguments), (function(*copies), copies))


def test_importing_terrace_does_not_import_the_backend():
    script = "import sys, terrace; assert not {'torch', 'terrace.torch_backend'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_network_has_its_weights_compiled_in(compiles):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 5))
    network(tensor(4, 3, 8, 8) + 1)
    calls = [(tensor(2, 3, 8, 8, seed=seed),) for seed in range(3)]
    with torch.inference_mode():
        check(network.eval(), *calls, options={"threads": 3})
    (model,) = compiles
    assert (len(model.inputs), model.threads) == (1, 3)


@pytest.mark.parametrize(("how", "count"), [("dynamic", 1), ("marked", 1), ("automatic", 2)])
def test_one_compile_serves_many_sizes(how, count, compiles):
    def function(x):
        return x.reshape(x.shape[0] * 2, -1).sum(1) / x.shape[0], x.shape[0] * 3

    calls = [(tensor(n, 4),) for n in (3, 5, 2, 17)]
    if how == "marked":
        torch._dynamo.mark_dynamic(calls[0][0], 0)
    check(function, *calls, dynamic=True if how == "dynamic" else None)
    assert len(compiles) == count


def test_numbers_as_inputs_and_results(compiles):
    def function(x, n):
        return x * n + n // 2, n + x.shape[0], x.shape[0] / 2, x.shape[0] > 4

    check(function, *((tensor(m), n) for m, n in ((3, 7), (5, 9), (4, 2**40))), dynamic=True)
    assert len(compiles) == 1
    check(function, (tensor(3), -7), (tensor(3), 0), (tensor(6), -2), dynamic=True)


def test_a_float_that_varies():
    check(lambda x, scale: x * scale, *((tensor(3), scale) for scale in (0.5, 1.5, 2.5)))


def test_graph_breaks_with_keyword_and_nested_arguments(compiles):
    def function(pair, *, extra):
        y = pair[0] + pair[1]
        rows = y.shape[0] * 2
        if y.sum() > 0:
            return {"y": y * extra["scale"] + rows, "rest": [None, 3]}
        return {"y": -y, "rest": []}

    ours = compiled(function, dynamic=True)
    for n, shift in ((3, 9), (5, -9), (7, 9)):
        pair, extra = [tensor(n), tensor(n, seed=1) + shift], {"scale": tensor(n, seed=2)}
        assert_same(ours(pair, extra=extra), function(pair, extra=extra))
    assert len(compiles) == 3


def test_strided_inputs_give_pytorchs_values_and_strides():
    def function(transposed, sliced, expanded):
        return transposed.t().view(-1) * 2, transposed + 1, sliced * expanded

    ours = compiled(function, dynamic=True)
    arguments = tensor(3, 5).t(), tensor(6, 9)[1:, ::3], tensor(3).expand(5, 3)
    actual, expected = ours(*arguments), function(*arguments)
    assert_same(actual, expected)
    assert [x.stride() for x in actual] == [x.stride() for x in expected]


def test_reading_the_strides_of_a_strided_input_is_refused():
    with pytest.raises(terrace.UnsupportedError, match=r"as_strided.*contiguous"):
        compiled(lambda x: x.as_strided((2,), (1,)) + 1)(tensor(3, 5).t())


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_mutated_input_and_a_view_of_it(dynamic):
    def function(x):
        x[0].mul_(2)
        return x.add_(1).t()[1:], x.sum()

    results = []
    for run in (compiled(function, dynamic=dynamic), function):
        whole = tensor(5, 9)
        view, total = run(whole[1:, ::3])
        view.neg_()
        results.append((whole, view, total))
    assert_same(*results)


def test_results_share_memory_as_in_pytorch():
    def function(x):
        y = x.t() + 1
        return x[1:].t(), y, y[1], y + 0, y + 0

    results = []
    for run in (compiled(function, dynamic=True), function):
        x = tensor(3, 5)
        outputs = run(x)
        for number, output in enumerate(outputs):
            output.add_(number + 1)
        results.append((x, outputs))
    assert_same(*results)


def test_a_mutated_buffer(compiles):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return self.total.add_(x) * 2

    ours, theirs = Total(), Total()
    run = compiled(ours)
    for x in (tensor(3, seed=seed) for seed in range(3)):
        assert_same((run(x), ours.total), (theirs(x), theirs.total))
    assert len(compiles) == 1


def step(module, **options):
    module.weight.grad = torch.ones(3, 3)
    torch.optim.AdamW([module.weight], **options).step()


COUNTED_CHANGES = {
    "load_state_dict": lambda m: m.load_state_dict(nn.Linear(3, 3).state_dict()),
    "in place": lambda m: m.weight[1].add_(1),
    "optimizer": step,
    "new data": lambda m: setattr(m.weight, "data", tensor(3, 3)),
    "new parameter": lambda m: setattr(m, "bias", nn.Parameter(tensor(3))),
    "swapped": lambda m: torch.utils.swap_tensors(m.weight, nn.Parameter(tensor(3, 3, seed=1))),
    "assigned": lambda m: m.load_state_dict(nn.Linear(3, 3).state_dict(), assign=True),
}
CHANGES = COUNTED_CHANGES | {
    "fused optimizer": lambda m: step(m, fused=True),
    "through data": lambda m: m.weight.data[2, 1].add_(1),
    "through numpy": lambda m: m.weight.detach().numpy().fill(3),
    "through DLPack": lambda m: torch.from_dlpack(m.weight.detach()).neg_(),
}


@pytest.mark.parametrize(
    ("name", "frozen"), [*((x, False) for x in CHANGES), *((x, True) for x in COUNTED_CHANGES)]
)
def test_a_changed_weight_never_gives_a_stale_answer(name, frozen, monkeypatch):
    """A library that only remembers its weights stands in, which spares two compiles a case."""

    def library(source, results, example, constants, **_):
        return lambda given: source(*(constants.get(at, x) for at, x in enumerate(given)))

    monkeypatch.setattr(graph, "Library", library)
    module, x = nn.Linear(3, 3), tensor(2, 3)
    run = compiled(module, options={"frozen": frozen})
    before = run(x)
    CHANGES[name](module)
    assert not module(x).equal(before)
    assert_same([run(x), run(x)], [module(x)] * 2)


def test_a_weight_that_keeps_changing_becomes_an_input(compiles):
    module, x = nn.Linear(3, 3), tensor(2, 3)
    run = compiled(module)
    for _ in range(5):
        assert_same(run(x), module(x))
        module.weight.data.mul_(2)
    assert [len(model.inputs) for model in compiles] == [1, 1, 2]


def test_a_fingerprint_sees_every_bit_and_every_move():
    def print_of(x, threads=3):
        return weights.fingerprints([x[:0], x, x[:5]], threads)[1]

    x = torch.zeros(3 * 2**16 + 21, dtype=torch.uint8)
    prints = [print_of(x)]
    for place in {*range(130), *range(7, len(x), 2**12), *range(len(x) - 21, len(x))}:
        for bit in (1, 128):
            x[place] = bit
            prints.append(print_of(x))
        x[place] = 0
    assert len(set(prints)) == len(prints)
    assert print_of(x, threads=1) == prints[0]
    strided = x[:12].view(3, 4).t()[::3]
    before = print_of(strided)
    strided[-1, -1] = 1
    assert print_of(strided) != before


def test_the_users_tensors_are_left_as_they_were():
    module, x = nn.Linear(3, 3), tensor(2, 3).clone()
    alias, address = np.from_dlpack(module.weight.detach()), module.weight.data_ptr()
    run = compiled(module)
    run(x)
    assert not torch._C._is_cow_tensor(module.weight)
    assert module.weight.data_ptr() == address
    torch.from_dlpack(module.weight.detach()).add_(1)
    assert_same(run(x), module(x))
    assert alias.tolist() == module.weight.tolist()
    assert all(t.untyped_storage().resizable() for t in (x, *module.parameters()))


def test_frozen_weights_are_not_read(monkeypatch, compiles):
    monkeypatch.delattr(weights, "native")
    module, x = nn.Linear(3, 3), tensor(2, 3)
    assert_same(compiled(module, options={"frozen": True})(x), module(x))
    assert [len(model.inputs) for model in compiles] == [1]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.register_buffer("h", torch.zeros(3))

    def forward(self, x):
        self.h = torch.tanh(self.layer(self.h) + x)
        return self.h


def test_a_tensor_that_each_call_replaces_becomes_an_input(compiles):
    ours, x = Recurrent(), tensor(3)
    theirs, run = copy.deepcopy(ours), compiled(ours)
    assert_same([run(x) for _ in range(8)], [theirs(x) for _ in range(8)])
    assert len(compiles) <= 2
    assert len(compiles[-1].inputs) == 2


@pytest.mark.parametrize(("calls", "count"), [(1, 2), (2, 3)])
def test_weights_that_are_assigned_again_and_again(calls, count, compiles):
    module, x = nn.Linear(3, 3), tensor(2, 3)
    run = compiled(module)
    for _ in range(6):
        module.load_state_dict(nn.Linear(3, 3).state_dict(), assign=True)
        for _ in range(calls):
            assert_same(run(x), module(x))
    assert len(compiles) == count


def test_modules_that_share_a_graph(compiles, monkeypatch):
    monkeypatch.setattr(graph, "_MAX_INSTANCES", 3)
    modules, x = [nn.Linear(3, 3) for _ in range(4)], tensor(2, 3)
    run = compiled(lambda module, x: module(x))
    for index in [0, 1, 2, 3] * 3:
        assert_same(run(modules[index], x), modules[index](x))
    assert [len(model.inputs) for model in compiles] == [1, 3, 1]

    library = weakref.ref(compiles.pop())
    del modules[1]
    gc.collect()
    assert library() is None


def test_random_ops_draw_anew_and_follow_pytorchs_seed():
    def function(x):
        first = torch.rand_like(x)
        torch._dynamo.graph_break()
        return first, torch.rand_like(x)

    run, x = compiled(function), torch.zeros(8)

    def draws(seed):
        torch.manual_seed(seed)
        return torch.cat([*run(x), *run(x)])

    first, other, again = map(draws, (1, 2, 1))
    assert torch.cat([first, other]).unique().numel() == 64
    assert again.equal(first)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_result_can_be_resized(dynamic):
    x = tensor(2, 3)
    y, z = compiled(lambda x: (x + 1, x.t() * 2), dynamic=dynamic)(x)
    assert_same(y.resize_(100)[:6], x.flatten() + 1)
    assert_same(torch.add(tensor(50), 1, out=z.resize_(0)), tensor(50) + 1)


@torch.library.custom_op("terrace_tests::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x * 3


opaque.register_fake(torch.empty_like)


def test_suppress_errors_leaves_a_refused_graph_to_pytorch():
    run, x = compiled(lambda x: opaque(x.add_(1)).t()), tensor(2, 3)
    with torch._dynamo.config.patch(suppress_errors=True):
        with pytest.warns(UserWarning, match="(?s)leaves a graph to PyTorch.*opaque"):
            assert_same((run(x), x), ((tensor(2, 3) + 1).t() * 3, tensor(2, 3) + 1))
        assert_same(run(x), x.t() * 3)


def test_gradients_are_refused_when_they_are_asked_for(compiles):
    module = nn.Sequential(nn.Linear(3, 4), nn.ReLU())
    run = compiled(module, dynamic=True)
    with torch.enable_grad():
        for x in (tensor(2, 3), tensor(2, 3, seed=1)):
            y = run(x)
            assert_same(y, module(x))
        with pytest.raises(terrace.UnsupportedError, match="cannot compute gradients"):
            y.sum().backward()
    assert [(len(model.inputs), len(model.outputs)) for model in compiles] == [(1, 1)]


def test_a_graph_without_inputs_or_without_work():
    check(lambda: torch.arange(3) * 2, ())
    check(lambda x: x.t(), (tensor(2, 3),))


def test_an_unsupported_op_is_named_with_its_line():
    with pytest.raises(
        terrace.UnsupportedError, match=r"linalg_eig.*\n.*test_torch_backend.py:\d+"
    ):
        compiled(lambda x: torch.linalg.eigvals(x).abs())(tensor(4, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"options": {"thread": 2}}, "'thread' is not an option"),
        ({"options": {"threads": 0}}, "threads must be"),
        ({"options": {"frozen": "yes"}}, "frozen must be"),
        ({"mode": "max-autotune"}, "no mode"),
    ],
)
def test_mistaken_options(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        compiled(lambda x: x + 1, **options)(tensor(3))


def test_the_checks_of_linear_algebra():
    def function(a):
        return torch.linalg.inv(a) + torch.linalg.cholesky(a)

    fast, a = torch.compile(function, backend="terrace", fullgraph=True), torch.eye(3) + 0.25
    assert_same(fast(a), function(a))
    with pytest.raises(terrace.InputError, match="singular"):
        fast(torch.zeros(3, 3))
