from torch.nn import functional as F

from support.torch_cases import Cases, aten

case = Cases("attention")


@case(("n", 4, "q", 8), ("n", 4, "k", 8), ("q", "k", "bool"), n=(2, 1), q=(7, 1), k=(5, 17))
def attention(q, k, mask):
    attend = F.scaled_dot_product_attention
    return (
        attend(q, k, k + 1),
        attend(q, k, k, is_causal=True, scale=0.3),
        attend(q, k, k, mask & mask[:, :1]),  # Some rows attend to nothing.
        attend(q, k, k, mask.float()),
        attend(q, k[:, :2], k[:, 2:], enable_gqa=True),
        aten._scaled_dot_product_flash_attention_for_cpu(q, k, k, 0, True, attn_mask=mask.float()),
    )


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
