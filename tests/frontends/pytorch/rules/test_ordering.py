import torch

from support.torch_cases import INF, NAN, Cases, aten

case = Cases("ordering")


@case(torch.tensor([[NAN, 0.0, -0.0, 1, NAN, -INF, 1, 0.0, INF] * 8] * 2))
def stable_sorts(x):
    return (
        [*x.sort(stable=True), *x.sort(stable=True, descending=True)],
        [x.argsort(dim=0, stable=True), (x > 0).argsort(stable=True), *x[0, 0].sort()],
    )


@case((3, "m"), m=(17, 33))
def largest(x):
    kept = x[x > 0]
    return (
        [*x.topk(3), *x.topk(2, 0, largest=False), *x.topk(0), *x.topk(x.shape[1] // 2)],
        [*kept.topk(torch.sym_min(kept.shape[0], 30)), kept.argsort(descending=True)],
    )


@case(("n", 2), dtypes="int64", n=(17, 1, 33))
def distinct(x):
    everything = {"return_inverse": True, "return_counts": True}
    return (
        [x.unique(), x.unique(**everything), (x // 7).unique(dim=0, **everything)],
        [(x // 7).unique_consecutive(dim=dim, **everything) for dim in (None, 0)],
        [aten._unique(x, True, True), x[x > 99].unique()],
    )


@case(torch.tensor([[3, NAN, 1, NAN, 2], [2, 2, 7, 2, -INF], [4, 1, 3, 2, NAN]]))
def ranks(x):
    return (
        [*x.median(1), *x.nanmedian(1, keepdim=True), x.median(), x.nanmedian(), x[:0].median()],
        [*x[:, :3].kthvalue(1, 0, keepdim=True)],
    )


@case((2, "m"), (2, 7), dtypes="int32", m=(17, 1, 8))
def searches(rows, x):
    ordered, order = rows.sort(stable=True)
    return (
        [torch.searchsorted(ordered, x), torch.searchsorted(rows, x, side="right", sorter=order)],
        [torch.searchsorted(ordered[0], 0.5), torch.bucketize(3, ordered[0])],
        torch.bucketize(x / x[:, :1], ordered[0], right=True, out_int32=True),
    )


@case(("n", 9), n=(3, 1))
def commonest(x):
    x = x.round()
    return *x.mode(), x.mode(0, keepdim=True).values, x[0, 0].mode()


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
