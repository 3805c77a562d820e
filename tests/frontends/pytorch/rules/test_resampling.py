from torch.nn import functional as F

from support.torch_cases import Cases

case = Cases("resampling")


@case(("n", 2, "h", "w"), n=(1, 2, 1), h=(7, 1, 33), w=(5, 17, 2))
def resampling(x):
    return (
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, size=(11, 3)),
        F.interpolate(x, size=(11, 3), mode="nearest-exact"),
        F.interpolate(x[:, :, 0], scale_factor=1.5),
        F.interpolate(x[:, None], scale_factor=(1, 2, 3)),
        F.interpolate(x[:, :, 0], size=4, mode="nearest-exact"),
        F.interpolate(x[:, None], size=2, mode="nearest-exact"),
        F.interpolate(x[:, :, 0], scale_factor=1.25, mode="linear"),
        F.interpolate(x[:, None], size=(2, 3, 4), mode="trilinear"),
        F.interpolate(x, scale_factor=2, mode="bilinear"),
        F.interpolate(x, size=(4, 9), mode="bilinear", align_corners=True),
    )


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
