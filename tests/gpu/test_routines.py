"""Sorts, scans, scatters, NMS and `nonzero` on the device give the CPU's results, bit for bit."""

import math

import pytest
import torch
import torchvision

import terrace
from support.gpu import EMULATED
from support.torch_models import Function

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")


def numbers(shape, dtype=torch.float32, most=50, seed=0):
    """Few enough that many tie."""
    return torch.randint(-most, most, shape, generator=torch.Generator().manual_seed(seed)).to(
        dtype
    )


def assert_like_the_cpu(function, *calls, **options):
    module = Function(function)
    ours, cpu = (terrace.compile(module, calls[0], **options, **own) for own in (EMULATED, {}))
    for arguments in calls:
        torch.testing.assert_close(
            ours(*arguments), cpu(*arguments), rtol=0, atol=0, equal_nan=True
        )
    text = terrace.lower(module, calls[0], until="vectorize", target="cuda", **options)
    assert "terrace.launch" not in text
    return ours


def with_specials(x):
    flat = x.view(-1)
    for start, special in enumerate([math.nan, -math.nan, -0.0, math.inf, -math.inf]):
        flat[start::37] = special
    return x


def both_orders(x):
    return x.sort(stable=True), x.sort(stable=True, descending=True)


@pytest.mark.parametrize(
    "dtype",
    [
        torch.float16,
        torch.int64,
        *(
            pytest.param(x, marks=pytest.mark.sweep)
            for x in (torch.float64, torch.int8, torch.uint8)
        ),
    ],
)
def test_a_sort_keeps_ties_in_order(dtype):
    x = numbers((3, 301), dtype)
    assert_like_the_cpu(both_orders, (with_specials(x) if x.is_floating_point() else x,))


def test_one_sort_serves_every_length():
    calls = [(with_specials(numbers((2, n))),) for n in (70, 0, 1, 2, 2048, 2049, 11000)]
    assert_like_the_cpu(lambda x: x.argsort(stable=True), *calls, shapes={"x": (2, "n")})


def test_topk_merges_only_what_it_needs():
    x = numbers((2, 35000), most=3000)
    assert_like_the_cpu(lambda x: x.topk(100), (x,))
    assert "count = 100" in terrace.lower(
        Function(lambda x: x.topk(100)), (x,), until="fuse", target="cuda"
    )


@pytest.mark.parametrize("shape", [(300, 7), (3, 100), (2, 2500), (2, 40001)])
def test_scans(shape):
    def scans(x):
        return x.cumsum(1), x.float().cumsum(1), x.cummax(1).values

    assert_like_the_cpu(scans, (numbers(shape, torch.int64),))


def test_a_running_product_overflows_only_where_the_cpus_does():
    x = torch.full((2, 200), 1e3)
    x[0, 0], x[1, :4], x[1, 4:8], x[1, 8:] = 0, 1e-9, 1e10, 1
    assert_like_the_cpu(lambda x: x.cumprod(1), (x,))


def test_a_long_scan_keeps_its_precision():
    """A row that is longer than was expected is scanned by one block, in many steps."""
    module = Function(lambda x, y: (x.cumsum(0), y.cumprod(0)))
    x, y = torch.full((200_000,), 0.1), torch.full((5000,), 1.000001)
    model = terrace.compile(module, (x[:9], y), shapes={"x": ("n",)}, **EMULATED)
    torch.testing.assert_close(model(x, y), module(x, y), rtol=4e-7, atol=0)


@pytest.mark.slow
def test_one_scan_serves_every_length():
    calls = [(numbers((2, n)),) for n in (70, 0, 1, 1025, 20000)]
    length = terrace.Dim("n", typical=100_000)
    assert_like_the_cpu(lambda x: x.cumsum(1), *calls, shapes={"x": (2, length)})


@pytest.mark.parametrize("shape", [(5, 7, 9), (41000,)])
def test_nonzero(shape):
    x = numbers(shape)
    assert_like_the_cpu(lambda x: (x > 30).nonzero(), (x,), (x * 0,), (x + 100,))


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 9, 2500])
def test_scatters_apply_their_updates_in_order(count):
    def scatters(x, index, rows):
        added = x.index_add(0, index, rows)
        return x.index_put((index,), rows), added, x.half().index_put((index,), rows.half(), True)

    index = numbers((count,), torch.int64, most=5) + 5
    assert_like_the_cpu(scatters, (torch.randn(12, 5), index, torch.randn(count, 5)))


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 40])
def test_a_scatter_reports_an_index_that_is_out_of_range(count):
    index, x, rows = torch.zeros(count, dtype=torch.int64), torch.randn(4, 2), torch.randn(count, 2)
    model = assert_like_the_cpu(lambda x, i, rows: x.index_put((i,), rows), (x, index - 1, rows))
    index[-1] = 4
    with pytest.raises(terrace.InputError, match="index 4 is out of range for an axis of size 4"):
        model(x, index, rows)


def detections(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    corners, sizes = (torch.randint(n, (count, 2), generator=generator).float() for n in (60, 25))
    classes = torch.randint(7, (count,), generator=generator)
    return torch.cat([corners, corners + sizes], 1), numbers((count,), seed=seed), classes


@pytest.mark.slow
def test_nms_with_and_without_classes():
    def keep(boxes, scores, classes):
        by_class = torchvision.ops.batched_nms(boxes, scores, classes, 0.3)
        return torchvision.ops.nms(boxes, scores, 0.5), by_class

    shapes = {"boxes": ("n", 4), "scores": ("n",), "classes": ("n",)}
    assert_like_the_cpu(keep, *(detections(n, n) for n in (70, 0, 1, 32, 33, 1300)), shapes=shapes)
