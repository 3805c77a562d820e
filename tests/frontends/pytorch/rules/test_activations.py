import torch
from torch.nn import functional as F

from support.torch_cases import INF, NAN, SPECIAL, Cases

case = Cases("activations")


@case((7, 17), dtypes="bfloat16")
@case(torch.tensor(SPECIAL))
def activations(x):
    return (
        *(f(x) for f in (F.relu, F.relu6, F.sigmoid, F.silu, F.hardswish, F.hardsigmoid, F.selu)),
        *(f(x) for f in (F.softplus, F.mish)),
        F.leaky_relu(x, 0.2),
        F.elu(x, 0.5),
        F.hardtanh(x, -0.3, 0.7),
    )


@case((33,), dtypes="float32 float16")
def gelu(x):
    return F.gelu(x), F.gelu(x, approximate="tanh")


@case(torch.tensor([[1000.0, 1000.0], [-INF, 0], [-INF, -INF], [NAN, 1], [INF, 1]]))
def softmax_is_stable(x):
    return x.softmax(1), x.log_softmax(1)


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
