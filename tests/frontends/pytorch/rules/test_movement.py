import torch
from torch.nn import functional as F

from support.torch_cases import Cases, aten

case = Cases("movement")


@case(("n", "m", 6), n=(1, 3, 2), m=(7, 1, 17))
def views(x):
    return (
        [x.reshape(-1, 3), x.flatten(1), x.permute(2, 0, 1), x.transpose(0, 1).reshape(-1)],
        [x[:, None].expand(-1, 2, -1, -1), x[..., :1].squeeze(2), x.repeat(2, 1, 1, 2)],
        [x[:, -1], x.flip(0, 2), *x.split([1, 5], 2), *x.chunk(2, -1), x.roll(2, 2)],
        [aten._unsafe_view(x + 1, [-1]), x.view(torch.int32), x.view(torch.int16)],
        [x.view(torch.int64), (x > 0).view(torch.uint8)],
        [torch.cat([x, x, x], 1), torch.stack([x, x], -1), x[..., :1].squeeze((2,))],
    )


@case(("n", "m"), n=(2, 1, 7), m=(8, 2, 34))
def even_plus_odd(x):
    return x[..., 0::2] + x[..., 1::2]


@case((7, 17))
@case(("n", "m"), n=(7, 1, 2, 33), m=(17, 1, 3, 7))
def slices(x):
    return x[1:], x[:-1], x[:, :4], x[:, -3:], x[:, 1::3], x[:, 2:100:2], x[-100:, 5:2]


@case((2, 3, 7, 5), dtypes="int16")
def padding(x):
    return (
        [
            F.pad(x, (1, 2, 0, 3), value=2),
            F.pad(x, (-1, 2, 1, -3)),
            F.pad(x, (1, 2, 3, 0), "circular"),
        ],
        [F.pad(x[0], (1, 2), mode) for mode in ("reflect", "replicate")],
        [F.pad(x, (1, -1, 3, 0), mode) for mode in ("reflect", "replicate")],
        [F.pad(x, (1, 2, 3, 0, 0, 1), mode) for mode in ("reflect", "replicate")],
    )


@case(("n", "m"), n=(7, 2, 3), m=(17, 4, 33))
def assignment(x):
    y = x.clone()
    y[:, 1:3] = 0
    y[-1] = x[0] * 2
    y[:, ::3] += 1
    y[1:, 0].fill_(5)
    return y


@case((3, "m"), m=(17, 8, 32))
def splits(x):
    m = x.shape[1]
    return (
        x.split([2, m - 2], 1),
        x[:, [0, 3]].unbind(1),
        x.tensor_split([2, 5], 1),
    )


@case(("n", 3, 5), n=(4, 1, 7))
def diagonals_and_windows(x):
    y = x.clone()
    y.diagonal(-1, 2, 0).mul_(2)
    return x.diagonal(), x.diagonal(1, 2, 0), x.diagonal(9), y, x.unfold(2, 2, 3), x.unfold(1, 2, 1)


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
