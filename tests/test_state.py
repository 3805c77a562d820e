"""Models that keep tensors between calls."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import terrace
from support.arrays import assert_matches, random
from support.gpu import EMULATED
from support.onnx_models import parse
from support.torch_models import Function, tensor

TARGETS = pytest.mark.parametrize("target", [{}, EMULATED], ids=["cpu", "gpu"])


class StreamingLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(3, 5)
        self.register_buffer("hidden", tensor(1, 5))
        self.register_buffer("memory", torch.zeros(1, 5))

    def forward(self, x):
        self.hidden, self.memory = self.cell(x, (self.hidden, self.memory))
        return self.hidden * 2


class Ring(nn.Module):
    """Gives what it was given seven calls ago, and the mean of what it held."""

    def __init__(self):
        super().__init__()
        self.register_buffer("rows", tensor(1, 7, 3))
        self.register_buffer("place", torch.tensor([2]))

    def forward(self, x):
        oldest = self.rows[:, self.place] + self.rows.mean()
        self.rows.index_copy_(1, self.place, x[:, None])
        self.place.copy_((self.place + 1) % 7)
        return oldest


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        for name in ("first", "second", "third"):
            self.register_buffer(name, torch.zeros(2, 3, 6, 4))

    def forward(self, x, places, other):
        self.first.index_copy_(2, places, x)
        self.second[:, :, places] = -x
        self.third[:, 1:2] = self.first[:, :1]
        return (self.first * self.second + self.third).sum(2)[:, other]


@pytest.mark.parametrize("kind", [StreamingLstm, Ring])
@TARGETS
def test_a_stream_matches_its_module_across_reset_clone_and_pickling(kind, target):
    torch.manual_seed(0)
    start = kind().requires_grad_(False)
    module, model = copy.deepcopy(start), terrace.compile(start, (tensor(1, 3),), **target)
    count = 50 if target else 1000
    for number, x in enumerate(tensor(count, 1, 3)):
        torch.testing.assert_close(model(x), module(x))
        if number == count // 5:
            module = copy.deepcopy(start)
            model.reset()
        elif number == 2 * count // 5:
            model, original = model.clone(), model
            original(x)
            original.close()
        elif number == 3 * count // 5:
            model = pickle.loads(pickle.dumps(model))
    for name, buffer in module.named_buffers():
        assert_matches(model.state[name], buffer.numpy())


@pytest.mark.parametrize("kind", [Ring, Cache])
def test_a_write_to_a_part_copies_no_more(kind):
    x = (tensor(1, 3),) if kind is Ring else (tensor(2, 3, 2, 4), torch.arange(2), torch.arange(1))
    copies = [
        line
        for line in terrace.lower(kind(), x, until="bufferize").splitlines()
        if "terrace.copy" in line
    ]
    assert not [line for line in copies if "xf32" in line]


@TARGETS
def test_a_failed_call_leaves_the_state_or_asks_for_a_reset(target):
    module, x, other = Cache(), tensor(2, 3, 2, 4), torch.tensor([1])
    model = terrace.compile(module, (x, torch.arange(2), other), **target)
    torch.testing.assert_close(
        model(x, torch.tensor([4, 1]), other), module(x, torch.tensor([4, 1]), other)
    )
    if not target:  # A GPU's host learns of bad data only at the end.
        with pytest.raises(
            terrace.InputError, match="index 6 is out of range for an axis of size 6"
        ):
            model(x, torch.tensor([5, 6]), other)
        assert_matches(model.state["first"], module.first.numpy())
    with pytest.raises(terrace.InputError, match=r"index 3 is out of range.*needs a reset"):
        model(x, torch.arange(2), torch.tensor([3]))
    for use in (
        lambda: model(x, torch.arange(2), other),
        model.clone,
        lambda: model.state["first"],
    ):
        with pytest.raises(terrace.InputError, match="needs a reset"):
            use()
    model.reset()
    torch.testing.assert_close(model(x, torch.arange(2), other), Cache()(x, torch.arange(2), other))


GROWING = parse(
    """(float[2, n, 3] x, float[2, past, 3] old, float[3] total) => (y, new, sum) {
        new = Concat<axis = 1>(old, x)
        y = ReduceSum<keepdims = 0>(new, one)
        rows = ReduceSum<keepdims = 0>(y, zero)
        sum = Add(total, rows)
    }""",
    one=np.array([1]),
    zero=np.array([0]),
)
TIES = {"old": "new", "total": "sum"}


@TARGETS
def test_tied_ports_become_a_state_that_grows_until_it_is_full(target):
    shapes = {"old": (2, terrace.Dim("past", max=6), 3)}
    model = terrace.compile(GROWING, shapes=shapes, state=TIES, **target)
    assert [[port.name for port in x] for x in (model.inputs, model.outputs)] == [["x"], ["y"]]
    assert model.state["old"].shape == (2, 0, 3)
    x = random((2, 6, 3))
    assert_matches(model(x[:, :4]), x[:, :4].sum(1))
    with pytest.raises(terrace.InputError, match="full: 'past' would be 7, but has room for 6"):
        model(x[:, :3])
    assert_matches(model.clone()(x[:, 4:]), x.sum(1))
    assert_matches(model.state["total"], x[:, :4].sum((0, 1)))
    model.state["old"] = model.state["old"][:, :1]
    assert_matches(model(x[:, 5:]), x[:, 0] + x[:, 5])
    with pytest.raises(terrace.InputError, match="must be at most 6, not 7"):
        model.state["old"] = random((2, 7, 3))


@pytest.mark.parametrize(
    ("state", "message"),
    [({"old": "nothing"}, "names the output 'nothing'"), ({"total": "y"}, "its output is")],
)
def test_a_tie_that_cannot_hold_is_refused(state, message):
    with pytest.raises(terrace.InputError, match=message):
        terrace.compile(GROWING, state=state)


def test_states_may_swap_and_calls_take_turns():
    source = parse(
        "(int64[1] a, int64[1] b) => (c, d) { c = Identity(b) d = Add(a, one) }", one=np.int64(1)
    )
    model = terrace.compile(source, state={"a": "c", "b": "d"})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: model(), range(2001)))
    model.profile({}, runs=2)
    assert {name: x.item() for name, x in model.state.items()} == {"a": 1000, "b": 1001}


def test_a_seed_decides_a_sequence_of_draws(tmp_path):
    source = parse("(float[8] x) => (y) { y = RandomNormalLike(x) }")
    model, x = terrace.compile(source, seed=1), random((8,))
    first, second = model(x), model(x)
    assert not np.isin(first, second).any()
    model.save(tmp_path)
    other = terrace.load(tmp_path, seed=2)
    drawn = other(x)
    assert not np.isin(drawn, [first, second]).any()
    for again, expected in [
        (model, first),
        (other, drawn),
        (terrace.load(tmp_path, seed=1), first),
    ]:
        again.reset()
        assert_matches(again(x), expected, 0)


def test_random_ops_draw_anew_by_default_and_alike_on_every_target():
    source = Function(lambda x, at: torch.rand_like(x)[at])
    x, at = tensor(8), torch.arange(8)
    on_cpu, on_gpu = (terrace.compile(source, (x, at), **target) for target in ({}, EMULATED))
    with pytest.raises(terrace.InputError):
        on_cpu(x, at + 1)
    draws = torch.stack([on_cpu(x, at) for _ in range(3)])
    assert draws.unique().numel() == draws.numel()
    assert draws.equal(torch.stack([on_gpu(x, at) for _ in range(3)]))
    with ThreadPoolExecutor(4) as pool:
        assert len({tuple(y.tolist()) for y in pool.map(on_cpu, [x] * 200, [at] * 200)}) == 200


def test_a_model_without_random_ops_keeps_no_seed():
    assert not terrace.compile(parse("(float[8] x) => (y) { y = Neg(x) }")).state


def test_a_quantized_model_draws_anew_and_can_be_verified():
    graph = "(float[2,8] x) => (y) { p = MatMul(x, w)  r = RandomNormalLike(p)  y = Add(p, r) }"
    x = random((2, 8))
    quantized = terrace.quantize(parse(graph, w=random((8, 8))), [x])
    model = terrace.compile(quantized)
    assert not np.isin(model(x), model(x)).any()
    assert terrace.verify(quantized, (x,))


def test_an_input_that_the_module_changes(tmp_path):
    def step(x, cache, place):
        cache.index_copy_(0, place, x)
        return cache.sum(0)

    x, place, cache = torch.ones(1, 3), torch.tensor([2]), torch.arange(12.0).view(4, 3)
    model = terrace.compile(Function(step), (x, cache.clone(), place))
    model.save(tmp_path / "model")
    expected = step(x, wanted := cache.clone(), place)
    assert model(x, own := cache.clone(), place).equal(expected)
    assert own.equal(wanted)
    terrace.load(tmp_path / "model")(x.numpy(), array := cache.numpy().copy(), [2])
    assert array.tolist() == wanted.tolist()
    assert terrace.verify(Function(step), (x, own := cache.clone(), place)).ok
    assert own.equal(cache)
    with pytest.raises(terrace.InputError, match="changes 'cache', which overlaps 'x'"):
        model(cache[:1], cache, place)
    with pytest.raises(terrace.InputError, match="changes 'cache', so give a tensor"):
        model(x, cache.tolist(), place)

    tied = terrace.compile(Function(step), (x, cache, place), state={"cache": "cache.updated"})
    assert [tied(x, torch.tensor([i])).tolist() for i in (0, 1)] == [[1] * 3, [2] * 3]


def test_verifying_leaves_the_modules_buffers_alone():
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(4))

        def forward(self, x):
            return self.total.add_(x) * 2

    module = Total()
    assert terrace.verify(module, (torch.arange(4.0),)).ok
    assert module.total.tolist() == [1] * 4
