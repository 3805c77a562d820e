import torch

from support.torch_cases import SPECIAL, Cases

case = Cases("special")


@case((7,), dtypes="float64")
def functions(x):
    x = torch.cat([x, x.new_tensor([*SPECIAL, 0.999, -0.99999, 1e-20])])
    y = x[:, None]
    return (
        [x.float().log2().floor()],
        [x.exp2(), x.log2(), x.log10(), x.hypot(y)],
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


@case(torch.tensor([*SPECIAL, 1e-40]), torch.tensor([[-140], [0], [6], [-21]]))
def bits(x, n):
    toward = x.nan_to_num(0)
    return (
        [toward.nextafter(toward[:, None]).view(torch.int32), x.nextafter(x.flip(0)), *x.frexp()],
        [x.ldexp(n), x.ldexp(-n).log(), x.ldexp(n / 8), n.gcd(n.T), n.lcm(n.T)],
    )


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
