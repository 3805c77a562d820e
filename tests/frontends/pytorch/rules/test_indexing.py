import pytest
import torch
from torch.nn import functional as F

from support.torch_cases import Cases, aten

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce", "ignore:The reduce argument")
case = Cases("indexing")


@case((7, 17), torch.tensor([6, 0, 0], dtype=torch.int32))
def reading(x, j):
    return (
        [x.index_select(1, j), x.index_select(0, j[0]), F.embedding(j, x)],
        [x.gather(1, j.long().expand(5, 3)), x.gather(0, j.long()[:, None])],
        x[0, 0].index_select(0, j[1:2]),
    )


@case(("n", 7), (5, 9), torch.tensor([[3, 0, 3], [3, 1, 0]]), n=(4, 17))
def scatters(x, src, i):
    kinds = ("sum", "prod", "mean", "amax", "amin")
    return (
        [x.scatter(0, i[:1], src), x.scatter(-1, i, 2), x.scatter_add(1, i, src)],
        [x.scatter(1, i, src, reduce="add"), x.scatter(0, i, 3, reduce="multiply")],
        [x.scatter_reduce(1, i, src, kind, include_self=False) for kind in kinds],
        [
            (x * 9).int().scatter_reduce(0, i, (src * 9).int(), "mean"),
            (x > 0).scatter_add(0, i, src > 0),
        ],
        [x.scatter(0, i[:0], src), x[0, 0].scatter(0, i[0, 1], src[0, 0])],
    )


@case((5, 7), (5, 3), torch.tensor([6, 0, 6]))
def whole_slices(x, src, i):
    return (
        [x.index_add(1, i, src, alpha=2), x.index_copy(-1, i[:2], src[:, :2])],
        [x.index_fill(1, i - 3, 0.5), x.index_fill(0, i[1], src[0, 0])],
        [x.index_reduce(1, i, src, "mean", include_self=False)],
    )


@case((5, 3), torch.tensor([4, 0, 1, 1, 4, 2]), torch.tensor([0, 2, 2, 6]))
def bags_and_counts(x, i, offsets):
    return (
        [F.embedding_bag(i, x, offsets, mode=mode, padding_idx=1) for mode in ("mean", "max")],
        F.embedding_bag(
            i, x, offsets, mode="sum", per_sample_weights=i / 2, include_last_offset=True
        ),
        aten._embedding_bag(x, i, offsets)[0],
        [x[:4].repeat_interleave(offsets, 0), x.repeat_interleave(2, 1), F.one_hot(i, 5)],
        [i.bincount(), i.bincount(x[:2].flatten()[:6], 9), i.repeat_interleave(i, output_size=12)],
    )


@case(("n", 7), n=(4, 17))
def histograms(x):
    return x.histc(5, -1, 1), x.histc(3), (x * 0).histc(4), (x * 3).round().histc(6, -3, 3)


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
