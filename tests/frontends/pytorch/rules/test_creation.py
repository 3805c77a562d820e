import math

import torch

from support.torch_cases import NAN, Cases, aten

case = Cases("creation")


@case(("n", 3), n=(7, 1, 33))
def creation(x):
    n = x.shape[0]
    return (
        [torch.zeros(n, 2), torch.full((n,), 7), torch.ones_like(x, dtype=torch.bool)],
        [torch.arange(n), torch.arange(n, 0, -2), torch.arange(0.5, 3, 0.7), x.new_full((2,), n)],
        [
            torch.empty_strided((n, 2), (1, n)).fill_(1),
            torch.empty_permuted((n, 3), (1, 0)).copy_(x),
            x.new_empty(0),
        ],
        [torch.tril_indices(3, 4, 1), torch.triu_indices(4, 3, -1)],
        [torch.tensor([1.5, 2]), torch.ones(n, n).tril(), torch.eye(3), torch.linspace(0, 1, 7)],
    )


@case(("n", "m"), n=(7, 1, 2), m=(4, 17, 33))
def arithmetic_on_sizes(x):
    n, m = x.shape
    return (
        [x * n, x / m, x + (n - m) // 3, x + (n - m) % 3, x * (n / m), x > n, x * m**-0.5],
        [x[:, : m // 2], x[:, : torch.sym_min(n, m)], x.new_ones(math.ceil(m / 3))],
    )


@case((17,), torch.tensor(5))
def size_read_from_data(x, count):
    n = count.item()
    aten.sym_constrain_range_for_size(n)
    torch._check(n >= 0)
    torch._check(n <= 17)
    torch._assert_async(x.isfinite().all(), "x must be finite")
    return x[:n], torch.ones(n), x + n, x * x.max().item()


@case((1,))
def constants_fold_as_they_would_run(x):
    a, b = torch.tensor([-7, 7, 0]), torch.tensor([0.5, 2.5, -2.5, NAN])
    return a // 2, a % 2, a / 0, b.round(), b.relu(), b.max(), b[:3].softmax(0), b[:3].int() + x


@case((4,))
def fractional_ranges_of_integers(x):
    return (
        x,
        torch.arange(0, 6, 1.5, dtype=torch.int64),
        torch.arange(5.5, 0, -2.5, dtype=torch.int),
        torch.linspace(0.5, 7.7, 5, dtype=torch.int64),
    )


@case((4,))
def windows(x):
    return x * torch.kaiser_window(4), torch.kaiser_window(5, False, 3), torch.bartlett_window(5)


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
