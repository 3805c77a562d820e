import pytest
import torch
from torch.nn import functional as F

from support.torch_cases import INF, NAN, Cases
from support.torch_models import assert_each_matches_eager

case = Cases("reductions")


@case((3, 7, 17), dtypes="int8")
@case(("n", 7, "m"), n=(2, 1, 7), m=(17, 33, 1))
def reductions(x):
    return (
        [x.sum(), x.sum((0, -1), keepdim=True), x.prod(1), x[0, :, 0].prod(), x.max(), x.min()],
        [x.amax((0, 2)), x.amin(1), x.cumsum(1), x.cumprod(0)],
    )


@case((3, 7, 17), dtypes="bool")
def logical_reductions(x):
    return x.any(), x.any(1), x.any((0, 2)), x.all(-1), x.amin(1), x.sum(), x.byte().any(0)


@case((7, 17), dtypes="int32")
@case(torch.tensor([[1, NAN, 3, NAN], [2, 5, 5, 2], [-INF] * 4]))
def positions_of_extremes(x):
    return x.argmax(), x.argmin(1), x.argmax(keepdim=True), *x.max(1), *x.min(0, keepdim=True)


@case((7, 33), dtypes="bfloat16")
@case(("n", "m"), n=(7, 2), m=(17, 33))
def statistics(x):
    return (
        [x.mean(), x.mean(-1, keepdim=True), x.var(1), x.std(0, correction=0), x.norm(dim=1)],
        [x.softmax(0), x.softmax(-1), x.log_softmax(1), x.logsumexp(1), *torch.var_mean(x, 1)],
        torch.std_mean(x, 1),
    )


@case(())
def rank_zero(x):
    return x.sum(0), x.softmax(0), x.argmax(), *x.max(0), x.flip(0), x.squeeze(0)


@case((5, 5))
def empty_tensors(x):
    none = x[5:, 2:2]
    return (
        [none, none + 1, none.sum(), none.mean(), x[:0].sum(0), x[:0].prod(0), x[:0].softmax(1)],
        [x[:, :0] @ x[:0], torch.cat([x[:0], x]), torch.cat([x, x.new_zeros(0)]), x[:0].any()],
    )


@case(torch.tensor([[1, 1, 0, NAN, 3, NAN], [-INF, -INF, -200, 5, 5, INF]]))
def running_values(x):
    return x.cummax(1)[:], x.cummin(-1)[:], x.cummax(0)[:], x.logcumsumexp(1)


@case((2, 4, 3), (5, 3))
def distances(x, y):
    direct = "donot_use_mm_for_euclid_dist"
    return [torch.cdist(x, y, p, direct) for p in (0, 1, 2, 2.5, INF)], F.pdist(y)


def test_a_spread_is_not_lost_to_the_range_of_its_squares():
    x = torch.tensor([[1e20, -2e20, 3e19], [1e-30, 3e-30, 0], [3e38, 3e38, 2e38], [2e19, 0, -1e19]])
    assert_each_matches_eager(lambda x: (x.var(1), *torch.std_mean(x, 1)), x, rtol=1e-6)


@pytest.mark.slow
def test_a_long_running_log_sum_exp_keeps_its_precision():
    assert_each_matches_eager(lambda x: x.logcumsumexp(0), torch.full((100_000,), 0.1), rtol=1e-6)


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
