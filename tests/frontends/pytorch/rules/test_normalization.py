from torch.nn import functional as F

from support.torch_cases import Cases, aten

case = Cases("normalization")


@case((2, 6, 7, 5), (6,), (6,), dtypes="float16")
@case(("n", 6, "m", 5), (6,), (6,), n=(1, 3), m=(7, 17))
def normalization(x, w, b):
    return (
        F.batch_norm(x, b, w.abs(), w, b),
        F.batch_norm(x[..., 0, 0], b, w.abs(), eps=0.1),
        aten._native_batch_norm_legit(x, w, b, b.clone(), w.abs(), False, 0.1, 0.1)[0],
        F.instance_norm(x, weight=w, bias=b),
        F.group_norm(x, 3, w, b),
        aten.native_group_norm(x, w, b, x.shape[0], 6, x.shape[2] * 5, 2, 0.1),
        aten.native_batch_norm(x, w, b, None, None, True, 0.1, 0.1),
        F.layer_norm(x.movedim(1, -1), (6,), w, b),
        F.layer_norm(x, x.shape[2:]),
        F.rms_norm(x, (5,), eps=1e-6),
        aten._fused_rms_norm(x.movedim(1, -1), (6,), w, None)[0],
    )


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
