"""Random weights that make a comparison of whole models mean something."""

import torch
from torch import nn
from torch.utils import _pytree as pytree

from support.torch_models import assert_same

TOLERANCE = 1e-4


def images(batch, height, width=None, seed=0):
    """Noise on coarse patches. Plain noise would look alike in every image once it is pooled."""
    generator = torch.Generator().manual_seed(seed)
    size = (height, width or height)
    patches = torch.randn(batch, 3, 3, 3, generator=generator)
    noise = torch.randn(batch, 3, *size, generator=generator)
    return nn.functional.interpolate(patches, size) + noise / 2


@torch.no_grad()
def enliven(module, *inputs):
    """Make the output depend on the input and on every layer, and leave the module in eval mode.

    With default weights a signal fades as it passes through a deep network, or meets a head that
    is all zeros, so that almost any computation would give the expected output.
    """
    module.eval().requires_grad_(False)
    for name, parameter in module.named_parameters():
        if name.endswith("layer_scale"):
            parameter.fill_(0.5)
        elif not parameter.any():
            parameter.normal_(std=0.05)
    # Without norms, the weights alone must make up for what each ReLU takes away.
    has_norms = any(isinstance(layer, nn.BatchNorm2d | nn.LayerNorm) for layer in module.modules())
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear" if has_norms else "relu")
        if isinstance(layer, nn.BatchNorm2d):
            # At full scale, a deep network is chaotic, and magnifies PyTorch's own rounding.
            layer.weight.uniform_(0.3, 0.7)
            layer.bias.uniform_(0.2, 0.6)
            layer.reset_running_stats()
            layer.train().momentum = None
    if any(layer.training for layer in module.modules()):
        module(*inputs)
    return module.eval()


def assert_differ(first, second):
    """Each tensor moves with the input by far more than the tolerance would hide."""
    for a, b in zip(pytree.tree_leaves(first), pytree.tree_leaves(second), strict=True):
        assert (a - b).abs().max() > 100 * TOLERANCE * a.abs().max()


def assert_agree(model, module, *args, **kwargs):
    """Compare a compiled model with its source on one call, and give the source's result."""
    with torch.no_grad():
        expected = module(*args, **kwargs)
    assert_same(model(*args, **kwargs), expected, TOLERANCE)
    return expected
