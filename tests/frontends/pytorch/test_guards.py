"""What tracing assumed is checked when the model runs, and nothing else is."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import terrace
from support.torch_models import Function, assert_matches_eager, assert_same, tensor


def calls(*shapes):
    return [(tensor(*shape),) for shape in shapes]


def test_ranges():
    shapes = {"x": (terrace.Dim("n", min=2, max=7),)}
    model = assert_matches_eager(lambda x: x + 1, *calls((3,), (2,), (7,)), shapes=shapes)
    for size, message in ((1, "at least 2"), (8, "at most 7")):
        with pytest.raises(terrace.InputError, match=f"'n' is {size}, but must be {message}"):
            model(tensor(size))


def test_shapes_override_the_example():
    model = terrace.compile(Function(lambda x: x.sum(0)), (tensor(1, 3),), shapes={"x": (7, 3)})
    assert_same(model(tensor(7, 3)), tensor(7, 3).sum(0))


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x: x + 1 if x.shape[0] > 4 else x, (7, 5), 4),
        (lambda x: x + 1 if x.shape[0] > 1 else x, (7, 2), 1),
        (lambda x: x + 1 if x.shape[0] == 1 else x, (1,), 2),
        (lambda x: x + 1 if x.shape[0] % 3 else x, (7, 2), 6),
        (lambda x: x.reshape(-1, 2), (4, 2, 6), 7),
        (lambda x: x.squeeze(), (7, 2), 1),
        (lambda x: x.squeeze(0), (7, 2), 1),
        (lambda x: x[4], (7, 5), 4),
        (lambda x: x.split(3), (7, 9), 6),
        (lambda x: x + 1 if x.flip(0).repeat(2).shape[0] > 6 else x, (7, 4), 3),
    ],
)
def test_a_broken_assumption_is_an_input_error(function, good, bad):
    model = assert_matches_eager(function, *calls(*((n,) for n in good)), shapes={"x": ("n",)})
    with pytest.raises(terrace.InputError):
        model(tensor(bad))


def test_the_error_says_what_was_assumed():
    function = Function(lambda x: x + 1 if x.shape[0] % 3 else x)
    model = terrace.compile(function, (tensor(7),), shapes={"x": ("n",)})
    with pytest.raises(terrace.InputError, match=r"'n' is 6, .*assumed .*n % 3.*test_guards.py:"):
        model(tensor(6))


def test_sizes_that_must_agree():
    shapes = {"x": ("n",), "y": ("m",)}
    pairs = [(tensor(n), tensor(n, seed=1)) for n in (3, 7)]
    model = assert_matches_eager(lambda x, y: x + y, *pairs, shapes=shapes)
    with pytest.raises(terrace.InputError):
        model(tensor(3), tensor(4))


def test_a_branch_on_two_sizes_of_one_symbol():
    pairs = [(tensor(n), tensor(n, seed=1)) for n in (1, 7)]
    assert_matches_eager(
        lambda x, y: x + y if x.shape == y.shape else x, *pairs, shapes={"x": ("n",), "y": ("n",)}
    )


@pytest.mark.parametrize("example", [(1, 3, 1, 1), (2, 3, 8, 8)])
def test_strides_and_examples_of_size_one_restrict_nothing(example):
    weight = tensor(4, 3, 3, 3)

    def network(x):
        y = F.batch_norm(F.conv2d(x, weight, padding=1), torch.zeros(4), torch.ones(4)).relu_()
        y = F.max_pool2d(y, 3, 2, 1)
        tokens = y.flatten(2).transpose(1, 2).contiguous()
        return F.adaptive_avg_pool2d(y, 1).flatten(1), F.layer_norm(tokens, (4,)).softmax(1)

    shapes = example, (1, 3, 1, 1), (3, 3, 1, 7), (1, 3, 2, 2), (2, 3, 17, 8)
    assert_matches_eager(network, *calls(*shapes), shapes={"x": ("n", 3, "h", "w")})


def test_transformer_layer_at_any_length():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    shapes = (1, 7, 16), (3, 1, 16), (1, 1, 16), (2, 17, 16), (2, 2, 16)
    assert_matches_eager(layer, *calls(*shapes), shapes={"src": ("batch", "length", 16)})


def test_derived_sizes_of_an_exported_program():
    function, n = Function(lambda x, y: x + y[::2]), torch.export.Dim("n", min=3)
    program = torch.export.export(function, (tensor(4), tensor(8)), dynamic_shapes=[[n], [2 * n]])
    model = terrace.compile(program)
    assert_same(model(tensor(7), tensor(14)), function(tensor(7), tensor(14)))
    for sizes in ((7, 13), (2, 4)):
        with pytest.raises(terrace.InputError):
            model(*map(tensor, sizes))


def test_a_branch_in_an_exported_program(tmp_path):
    function, free = Function(lambda x: x + 1 if x.shape[0] % 3 else x), torch.export.Dim.DYNAMIC
    program = torch.export.export(function, (tensor(7),), dynamic_shapes=[[free]])
    torch.export.save(program, tmp_path / "branch.pt2")
    for source in (program, tmp_path / "branch.pt2"):
        model = terrace.compile(source)
        assert_same(model(tensor(5)), tensor(5) + 1)
        with pytest.raises(terrace.InputError):
            model(tensor(6))


def test_a_check_on_data():
    def head(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 4)
        return x[:n]

    model = assert_matches_eager(head, *((tensor(7), torch.tensor(n)) for n in (2, 0, 4)))
    with pytest.raises(terrace.InputError):
        model(tensor(7), torch.tensor(5))


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x, i: x[i], (7, -8)),
        (lambda x, i: x[i * 0, i], (3, -4)),
        (lambda x, i: F.embedding(i, x), (7, -1)),
        (lambda x, i: x.gather(1, i[:, None]), (3, -1)),
        (lambda x, i: 5 // i, (0,)),
    ],
)
def test_bad_data_is_an_input_error(function, bad):
    x = tensor(7, 3)
    model = assert_matches_eager(function, (x, torch.tensor([1, 2])))
    for index in bad:
        with pytest.raises(terrace.InputError):
            model(x, torch.tensor([1, index]))


def writes_through_contiguous(x):
    doubled = x * 2
    doubled.t().contiguous().add_(1)
    return doubled


def writes_through_flatten(x):
    doubled = x * 2
    doubled.t()[:, :4].flatten().zero_()
    return doubled


@pytest.mark.parametrize("function", [writes_through_contiguous, writes_through_flatten])
@pytest.mark.parametrize(("traced", "other"), [(1, 2), (1, 3), (3, 1)])
def test_a_write_through_what_may_be_a_view_or_a_copy_is_never_wrong(function, traced, other):
    """With one row the result is a view, and with more it is a copy."""
    example, x = tensor(traced, 4), tensor(other, 4)
    try:
        model = terrace.compile(Function(function), (example,), shapes={"x": ("n", 4)})
    except terrace.UnsupportedError:
        assert traced == 1  # Then the trace holds for one row only, so the size cannot be free.
        return
    assert_same(model(example), function(example))
    with pytest.raises(terrace.InputError, match="'n' is"):
        model(x)


@pytest.mark.parametrize("example", [1, 2])
def test_a_channels_last_input_keeps_its_symbolic_batch(example):
    weight = tensor(4, 3, 3, 3)
    assert_matches_eager(
        lambda x: F.leaky_relu(F.conv2d(x.permute(0, 3, 1, 2), weight), 1 / x.shape[0]),
        *calls(*((n, 6, 8, 3) for n in (example, 1, 3))),
        shapes={"x": ("n", 6, 8, 3)},
    )
