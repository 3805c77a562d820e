"""What tracing assumed is checked when the model runs, and nothing else is."""

import threading
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision import transforms
from torchvision.transforms import v2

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


def on_boxes(x):
    y, z = x.clone(), x.new_zeros(x.shape[0], 3, 4)
    y[:, [0, 2]] *= 640
    z[:, torch.tensor([1])] = x[:, None]
    z[torch.arange(x.shape[0]), 0] = x
    if x.shape[0] >= 4:
        y = y.contiguous()
    products = torch.einsum("nd,md->nm", x, x), torch.outer(x[:, 0], x[:, 1]), torch.kron(x, x)
    count = x.shape[0]
    ramps = (
        torch.linspace(-1, 2, count),
        torch.hann_window(count),
        torch.hamming_window(count, False),
    )
    alike = F.cosine_similarity(x[:, None], x[None], dim=-1)
    return y, z, products, ramps, alike, x.take_along_dim(x.argsort(0)[:, :1], 0)


@pytest.mark.slow
@pytest.mark.parametrize("example", [1, 5])
def test_assignments_and_composite_ops_hold_for_one_row(example):
    rows = calls(*((n, 4) for n in (example, 1, 2, 5)))
    assert_matches_eager(on_boxes, *rows, shapes={"x": ("n", 4)})


def test_grids_and_ramps_follow_an_image_that_was_traced_at_one_pixel():
    theta = tensor(1, 2, 3)

    def function(x):
        h, w = x.shape
        return (
            [F.affine_grid(theta, (1, 1, h, w), is_aligned) for is_aligned in (False, True)],
            [torch.logspace(0, 1, h), torch.fft.fftfreq(h, 0.5), torch.fft.rfftfreq(w)],
            [torch.bartlett_window(h), torch.linspace(0.5, 7.7, w, dtype=torch.int64)],
            [torch.triu_indices(h, w, 1), F.one_hot(x.argmax(1), w)],
        )

    with warnings.catch_warnings(action="ignore"):  # PyTorch warns of a side of 1.
        assert_matches_eager(function, *calls((1, 1), (4, 5), (5, 1)), shapes={"x": ("h", "w")})


@pytest.mark.parametrize(
    "example", [(1, 3, 3, 3), pytest.param((2, 3, 6, 8), marks=pytest.mark.slow)]
)
def test_a_map_may_shrink_to_one_pixel(example):
    weight = tensor(8, 3, 3, 3)

    def network(x):
        y = F.conv2d(x, weight)
        return F.pixel_shuffle(y, 2), F.channel_shuffle(y, 2), F.rms_norm(y.movedim(1, -1), (8,))

    shapes = example, (1, 3, 3, 3), (2, 3, 3, 7), (1, 3, 5, 4)
    assert_matches_eager(network, *calls(*shapes), shapes={"x": ("n", 3, "h", "w")})


@pytest.mark.parametrize("library", [transforms, pytest.param(v2, marks=pytest.mark.slow)])
def test_image_transforms_take_any_image(library):
    steps = [
        library.Resize((6, 6)),
        library.Resize(5, max_size=8),
        library.Compose([library.CenterCrop((4, 7)), library.Normalize([1, 2, 3], [2, 3, 4])]),
    ]
    shapes = (3, 9, 12), (3, 12, 9), (3, 6, 6), (3, 3, 14), (3, 11, 3)
    assert_matches_eager(
        lambda x: [step(x) for step in steps], *calls(*shapes), shapes={"x": (3, "h", "w")}
    )


def test_the_line_that_fixes_a_size_is_named():
    with pytest.raises(terrace.UnsupportedError, match=r"test_guards.py:\d+: its code fixes"):
        terrace.compile(Function(lambda x: x * int(x.shape[0])), (tensor(3),), shapes={"x": ("n",)})


def test_threads_take_turns_to_trace():
    untouched, inside, overlaps = torch.Tensor.contiguous, [], []

    def forward(x):
        inside.append(x)
        if threading.current_thread() is not other:
            other.start()
            other.join(0.5)
        overlaps.append(len(inside))
        return inside.pop() + 1

    def trace():
        terrace.lower(Function(forward), (tensor(3),), until="import")

    other = threading.Thread(target=trace)
    trace()
    other.join()
    assert overlaps == [1, 1]
    assert torch.Tensor.contiguous is untouched


@pytest.mark.parametrize(("factor", "offset"), [(2, 0), (3, 1), (1, 4)])
def test_a_size_that_is_only_derived(factor, offset):
    size = factor * torch.export.Dim("d", max=9) + offset
    example = (tensor(factor * 4 + offset),)
    program = torch.export.export(Function(lambda x: x + 1), example, dynamic_shapes=[[size]])
    model = terrace.compile(program)
    for x in (tensor(factor * d + offset) for d in (2, 9)):
        assert_same(model(x), x + 1)
    for bad in [factor * 10 + offset, *[factor * 3 + offset + 1] * (factor > 1)]:
        with pytest.raises(terrace.InputError):
            model(tensor(bad))


def test_code_from_a_file_that_is_not_python(tmp_path):
    code = "def forward(x):\n    return x + 1 if x.shape[0] > 4 else x\n"
    (page := tmp_path / "page.md").write_text(f"{code}That's all.\n")
    exec(compile(code, page, "exec"), scope := {})
    assert_matches_eager(scope["forward"], *calls((7,), (5,)), shapes={"x": ("n",)})
