"""Single GPU kernels of random shapes, on small whole numbers, whose sums are exact in f32."""

import copy
import random
from unittest import mock

import torch
from torch import nn

import terrace
from support.torch_models import Function
from terrace_passes.gpu.steps import block_schedule

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def whole_numbers(shape, dtype, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-2, 4, shape, generator=generator).to(dtype)


def with_whole_weights(module, dtype):
    for seed, parameter in enumerate(module.requires_grad_(False).parameters()):
        parameter.copy_(whole_numbers(parameter.shape, parameter.dtype, 100 + seed))
    return module.to(dtype).eval()


def assert_exact(module, *calls, tf32=False, **options):
    """Each element equals the one in f64, rounded once. Gives the model."""
    module = module if isinstance(module, nn.Module) else Function(module)
    model = terrace.compile(
        module, calls[0], cache=False, options=terrace.Options(tf32=tf32), **options
    )
    for arguments in calls:
        expected, actual = (
            copy.deepcopy(module).double()(*(x.double() for x in arguments)),
            model(*arguments),
        )
        torch.testing.assert_close(actual, expected.to(arguments[0].dtype), rtol=0, atol=0)
    return model


def tiles_of(rows, columns):
    """Small contractions get the tiles that only large ones would, where those suit them."""
    usual = block_schedule.Planner._tile_cycles

    def cycles(self, *tile):
        return usual(self, *tile) * (1 if tile[:2] == (rows, columns) else 1e6)

    return mock.patch.object(block_schedule.Planner, "_tile_cycles", cycles)


def no_split_sums():
    return mock.patch.object(block_schedule.Planner, "fills_the_gpu", True)


def _size(choices, most):
    return choices.choice([choices.randint(1, most), 8 * choices.randint(1, max(most // 8, 1))])


def _matmul(choices, dtype):
    batch = choices.choice([(), (), (3,), (2, 1)])
    m, n, k = (
        _size(choices, 200),
        _size(choices, 300),
        _size(choices, choices.choice([40, 400, 2000])),
    )
    if choices.random() < 0.3:
        return with_whole_weights(nn.Linear(k, n), dtype), [(*batch, m, k)], [m]
    turn_a, turn_b, other = (
        choices.random() < 0.3,
        choices.random() < 0.5,
        choices.choice([batch, ()]),
    )

    def product(a, b):
        return ((a.mT if turn_a else a) @ (b.mT if turn_b else b)).relu()

    shapes = (*batch, *[m, k][:: -1 if turn_a else 1]), (*other, *[k, n][:: -1 if turn_b else 1])
    return Function(product), shapes, [m, n, k]


def _convolution(choices, dtype):
    rank, groups = choices.choice([1, 2, 2, 2, 3]), choices.choice([1, 1, 1, 2, 3, 16])
    most = 100 if groups < 16 else 5
    channels, filters = (
        groups * (_size(choices, most) if groups < 16 else choices.randint(1, most))
        for _ in range(2)
    )
    window, strides, dilations = ([choices.randint(1, n) for _ in range(rank)] for n in (3, 2, 2))
    padding = [choices.randint(0, 2) for _ in range(rank)]
    sides = [choices.randint(5, 40 // rank) for _ in range(rank)]
    kind = [nn.Conv1d, nn.Conv2d, nn.Conv3d][rank - 1]
    layer = kind(channels, filters, window, strides, padding, dilations, groups)
    return (
        with_whole_weights(layer, dtype),
        [(batch := choices.randint(2, 4), channels, *sides)],
        [batch, *sides],
    )


def _stream(choices, dtype):
    rank = choices.randint(1, 4)
    shape = [_size(choices, choices.choice([3, round(200_000 ** (1 / rank))])) for _ in range(rank)]
    order, axes = (
        choices.sample(range(rank), rank),
        choices.sample(range(rank), choices.randint(1, rank)),
    )
    axis = axes[0]
    functions = [
        lambda x: x.permute(order) * 2,
        lambda x: x.sum(axes, dtype=torch.float64).to(x.dtype),
        lambda x: x.permute(order).amax(axes),
        lambda x: x - x.amax(axes, keepdim=True) + x.amin(axes, keepdim=True),
        lambda x: (x - x.amax(axes, keepdim=True)).permute(order),
        lambda x: x[..., 1:].permute(order) + x.amax(),
        lambda x: torch.cat([x + 1, x.narrow(axis, 0, 1), -x], axis),
        lambda x: nn.functional.pad(x, (1, 2)) + 1,
        lambda x: x.flip(axis) + x.select(axis, 0).unsqueeze(axis),
        lambda x: (x > 2).any(axis).to(x.dtype),
    ]
    return Function(choices.choice(functions)), [shape], shape


def check_random_kernel(seed, **options):
    choices = random.Random(seed)
    dtype = choices.choice([*FLOATS[:3], *FLOATS])
    module, shapes, sizes = [_matmul, _convolution, _stream][seed % 3](choices, dtype)
    arguments = [whole_numbers(shape, dtype, i) for i, shape in enumerate(shapes)]
    fixed = {size for parameter in module.parameters() for size in parameter.shape}
    fixed |= {shapes[0][1]} if seed % 3 == 1 else set()
    symbolic = {
        size for size in sizes if size > 1 and size not in fixed and choices.random() < 0.25
    }
    names = ["input"] if fixed else ["a", "b"] if len(shapes) == 2 else ["x"]
    declared = {
        name: tuple(f"n{size}" if size in symbolic else size for size in shape)
        for name, shape in zip(names, shapes, strict=True)
    }
    with tiles_of(choices.choice([128, 64, 32]), choices.choice([256, 128, 64, 32, 16, 0])):
        tf32 = choices.random() < 0.5
        assert_exact(module, tuple(arguments), tf32=tf32, shapes=declared, **options)
