import torch

from support.torch_cases import SPECIAL, Cases

case = Cases("special")


@case((7,), dtypes="float64")
def functions(x):
    x = torch.cat([x, x.new_tensor([*SPECIAL, 0.999, -0.99999, 1e-20])])
    y = x[:, None]
    return (
        [(x.float() + 2).erfc().log(), x.float().log2().floor()],
        [x.exp2(), x.log2(), x.log10(), x.erfc(), (x + 2).erfc().log(), x.erfinv(), x.hypot(y)],
        [
            x.round(decimals=1),
            (x * 10).round(decimals=-1),
            x.signbit(),
            x.long().clamp(-1, 1)[3:].signbit(),
        ],
        [
            x.copysign(y),
            x.copysign(-0.0),
            (x * 0 + 2.0**29).log2() == 29,
            (x * 0 + 1000).log10() == 3,
        ],
    )


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
