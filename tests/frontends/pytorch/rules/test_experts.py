import pytest
import torch
from transformers.integrations import moe  # noqa: F401  # Importing registers its op.

import terrace
from support.torch_cases import Cases
from support.torch_models import Function, tensor

case = Cases("experts")
test_matches_eager = case.comparison_test()
test_every_rule_is_reached = case.coverage_test()


@case(("n", 16), (3, 16, 8), n=(9, 1, 2))
def routed(x, weights):
    ends = (torch.arange(3) * x.shape[0] // 2).int()
    return (
        torch._grouped_mm(x, weights, ends),
        torch.ops.transformers.grouped_mm_fallback(x, weights, ends.clamp(min=x.shape[0])),
    )


def test_offsets_that_fall_are_an_error():
    function = Function(lambda x, ends: torch._grouped_mm(x, tensor(2, 16, 8), ends))
    model = terrace.compile(function, (tensor(4, 16), torch.tensor([1, 4], dtype=torch.int32)))
    for ends in ([3, 2], [1, 5], [-1, 4]):
        with pytest.raises(terrace.InputError, match="offsets must rise"):
            model(tensor(4, 16), torch.tensor(ends, dtype=torch.int32))
