import pytest
import torch

from support.torch_cases import Cases

pytestmark = pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
case = Cases("subscripts")


@case(("n", 7), dtypes="int32", n=(3, 1, 17))
def nonzero(x):
    found = (x > 2).nonzero()
    return x.nonzero(), found * 2, found.sum(0), (x > 99).nonzero(), torch.ones(found.shape[0])


@case(())
def nonzero_of_rank_zero(x):
    return x.nonzero()


@case((7, 17), torch.tensor([[0, -1], [6, -7]]), torch.tensor([6, 0, 0], dtype=torch.int32))
def integers(x, i, j):
    return x[i], x[:, i], x[j], x[i, i[0]], x[None][:, i, i], x[:, None][i, :, i[1]], x[[0, 2]]


@case(("n", 3, 5, 2), ("n", 3, "bool"), n=(4, 1, 7))
def masks(x, mask):
    second, last = torch.tensor([True, False, True]), torch.tensor([-1])
    return (
        [x[x > 0], x[x > 99], x[mask] + x.sin()[mask], x[mask[:, 0]]],
        [
            x[:, x[0, :, :, 0] > 0],
            x[None, mask, None, 0],
            x[:, second, :, last],
            x[:, second, last],
        ],
        [x.masked_select(mask[..., None, None]), x[mask, :, last]],
    )


@case(("n", 3, 2), ("n", 3, "bool"), n=(4, 1, 7))
def assignment_through_masks(x, mask):
    a, b, c, d, e = (x.clone() for _ in range(5))
    a[a > 0] = 0
    b[mask] = x[0, 0]
    c[mask] += x[mask].sin()
    d[:, mask[0]] = x[0, 0]
    e[mask[:, 0], 1] = x[mask[:, 0], 2]
    e[e > 99] = x[x > 99]
    added = x.index_put((mask.byte(),), x[0, 0, 0], accumulate=True)
    return a, b, c, d, e, added, x.masked_scatter(mask[..., None], x.flip(0))


@case((4, 3, 5), torch.tensor([[0, -1], [1, 0]]), dtypes="int8")
def assignment_through_integers(x, i):
    a, b, c = (x.clone() for _ in range(3))
    a[i[0]] = x[1]
    b[:, i[0], i[1]] = x[:, 0, :2]
    c[i[0], :, i[1]] = x[0, :, 0]
    added = x.index_put((i, i[0]), x[0, 0], accumulate=True)
    return a, b, c, added, x.put(i, x[0, :2, :2], accumulate=True), x.take(i)


@case((3, 4), dtypes="int32")
def nonzero_of_a_fixed_size(x):
    return [torch.nonzero_static(x > 0, size=size) for size in (2, 15)]


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
