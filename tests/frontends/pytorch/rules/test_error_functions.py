import torch
from torch import special

from support.torch_cases import SPECIAL, Cases

case = Cases("error_functions")


@case((7,), dtypes="float64")
def functions(x):
    x = torch.cat([x, x.new_tensor([*SPECIAL, 0.999, -0.99999, 1e-20])])
    return (
        [(x.float() + 2).erfc().log(), x.erfc(), (x + 2).erfc().log(), x.erfinv()],
        [special.erfcx(x.float()).log(), (-special.log_ndtr(x.float())).log()],
        special.ndtri(x.float()),
    )


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
