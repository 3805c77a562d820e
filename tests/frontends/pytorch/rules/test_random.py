"""A case gives facts that hold for any fair draw, since the draws themselves differ."""

import torch

from support.torch_cases import Cases, aten

case = Cases("random")


@case((4000,))
def distributions(x):
    n, one = x.shape[0], torch.ones(())
    draws = (
        [torch.rand(n) - torch.rand_like(x), x.clone().uniform_(2, 3), x.clone().bernoulli_(0.2)],
        [torch.randn(n) + torch.randn_like(x), x.clone().normal_(3, 0.5), torch.normal(x, 1.0) - x],
        [torch.normal(1.0, 0.5, (n,)), torch.normal(1.0, x * 0 + 1), torch.normal(x, one) - x],
        [torch.randint(3, (n,)), torch.randint(-2, 0, (n,)), torch.randint_like(x, 2)],
        [
            torch.randint_like(x, 4, 6),
            torch.tensor([3.0, 0, 1]).multinomial(n, True),
            (x * 0 + 0.5).bernoulli(),
        ],
        [
            x.clone().exponential_(2),
            x.clone().geometric_(0.75),
            x.clone().log_normal_(1, 0.5).log(),
        ],
        [x.clone().cauchy_(0, 1).atan()],
    )
    means = [0, 2.5, 0.2, 0, 3, 0, 1, 1, 0, 1, -1.5, 0.5, 4.5, 0.5, 0.5, 0.5, 1.33, 1, 0]
    deviations = [0.41, 0.29, 0.4, 1.41, 0.5, 1, 0.5, 1, 1, 0.82, 0.5, 0.5, 0.5, 0.87, 0.5]
    deviations += [0.5, 0.67, 0.5, 0.91]
    table = torch.stack([draw.float() for row in draws for draw in row])
    return (
        (table.mean(1) - torch.tensor(means)).abs() < 0.15,
        (table.std(1) - torch.tensor(deviations)).abs() < 0.15,
        [torch.randperm(99).sort().values, (torch.randperm(99) == torch.arange(99)).all()],
        torch.tensor([0, 1, 0, 9.0]).multinomial(2).sort().values,
        aten.native_dropout(x, 0.5, False),
    )


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
