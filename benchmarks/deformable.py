"""Deformable convolution beside torchvision's CPU kernel, in layers that detectors have."""

import torch
from torchvision.ops import DeformConv2d

import harness
import terrace

LAYERS = [(128, 56, 1, 32), (256, 56, 2, 32), (512, 14, 1, 32), (64, 56, 1, 1), (256, 14, 1, 1)]
"""Channels, the image's side, stride and groups."""


def measure(channels: int, side: int, stride: int, groups: int) -> dict[str, float]:
    layer, count = DeformConv2d(channels, channels, 3, stride, 1, groups=groups), side // stride
    shapes = (1, channels, side, side), (1, 18, count, count), (1, 9, count, count)
    inputs = tuple(map(torch.randn, shapes))
    model = terrace.compile(layer, inputs, threads=2)
    engines = {
        "terrace": lambda: [model(*inputs).numpy()],
        "torchvision": lambda: [layer(*inputs).numpy()],
    }
    return harness.median_milliseconds(engines, engines["torchvision"](), rounds=10)


if __name__ == "__main__":
    harness.use_an_empty_cache()
    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    print("| Channels | Side | Stride | Groups | Terrace, ms | torchvision, ms | Ratio |")
    print(f"|{' --- |' * 7}")
    for row in LAYERS:
        ours, theirs = measure(*row).values()
        print(f"| {' | '.join(map(str, row))} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} |")
