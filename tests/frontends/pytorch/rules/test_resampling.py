from torch.nn import functional as F

from support.torch_cases import Cases, aten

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


@case((1, 2, "h", 17), h=(7, 1, 3, 33))
def filters(x):
    return (
        F.interpolate(x, scale_factor=(1.25, 0.75), mode="bicubic"),
        F.interpolate(x, size=(4, 1), mode="bicubic", align_corners=True),
        F.interpolate(x, scale_factor=(1.25, 0.75), mode="bilinear", antialias=True),
        F.interpolate(x, size=(3, 9), mode="bicubic", antialias=True),
        F.interpolate(x, size=(4, 3), mode="bilinear", antialias=True, align_corners=True),
    )


@case((2, 3, 7, 5), (2, 3, 4))
def grids(x, theta):
    grid = F.affine_grid(theta[:, :2, :3], (2, 3, 4, 9), align_corners=False)
    forms = (
        ("bilinear", "zeros", True),
        ("nearest", "border", True),
        ("bicubic", "reflection", True),
    )
    volume = F.affine_grid(theta, (2, 1, 2, 3, 4), align_corners=True)
    return (
        [F.grid_sample(x, grid, *form) for form in forms],
        [
            aten.grid_sampler_2d(x, grid, 0, 1, False),
            aten.grid_sampler_3d(x[:, None], volume, 0, 2, False),
        ],
    )


@case((1, 1, 3, 4))
def plain_overloads(x):
    line, volume = x[0], x[None]
    return (
        [aten.upsample_nearest1d(line, [5], 1.3), aten._upsample_nearest_exact1d(line, [5])],
        [aten.upsample_nearest2d(x, [4, 5], 1.4, 1.3), aten._upsample_nearest_exact2d(x, [2, 5])],
        [aten.upsample_nearest3d(volume, [2] * 3), aten._upsample_nearest_exact3d(volume, [2] * 3)],
        [aten.upsample_linear1d(line, [5], True), aten.upsample_bilinear2d(x, [3, 5], False)],
        [
            aten.upsample_trilinear3d(volume, [2] * 3, False),
            aten.upsample_bicubic2d(x, [2, 5], True),
        ],
        [
            aten._upsample_bilinear2d_aa(x, [2, 2], False),
            aten._upsample_bicubic2d_aa(x, [2, 2], True),
        ],
        aten._upsample_lanczos2d_aa(x, [2, 5], False),
        F.interpolate(x, (2, 2), mode="lanczos", antialias=True),
    )


@case((1, 1, 10, 10), (1, 1, 10, 119))
def nearest_shortcuts(small, large):
    return [F.interpolate(x, scale_factor=(f, 1)) for x in (small, large) for f in (1.05, 2.05)]


@case((1, 3, "h", 13), dtypes="uint8", h=(10, 4, 1))
def bytes_in_fixed_point(x):
    return (
        F.interpolate(x, (4, 13), mode="bilinear", antialias=True),
        F.interpolate(x, (17, 5), mode="bicubic"),
    )


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
