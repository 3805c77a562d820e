"""Detectors with random weights whose detections depend on the image, and comparing those."""

import numpy as np
import torch
from torch.nn import functional as F


def picture(height, width, seed=0):
    """Blobs of several sizes. Plain noise would look the same everywhere to a deep network."""
    generator = torch.Generator().manual_seed(seed)
    layers = (torch.rand(1, 3, side, side, generator=generator) for side in (4, 12, 40))
    return sum(F.interpolate(x, (height, width), mode="bicubic") for x in layers)[0].clamp(0, 3) / 3


def calibrate(model, images, spreads):
    """Rescale each layer so that its output on `images` is centred, with a standard deviation of 1.

    `spreads` gives others, for the layers whose names contain its keys.
    """

    def rescale(name):
        def hook(layer, inputs, output):
            spread = next((value for key, value in spreads.items() if key in name), 1)
            if layer not in done and output.numel() > 1:
                done.add(layer)
                if layer.bias is not None:
                    layer.bias.zero_()
                factor = spread / layer.forward(*inputs).std()
                layer.weight.mul_(factor)
                return layer.forward(*inputs)
            return output

        return hook

    done, kinds = set(), torch.nn.Conv2d | torch.nn.ConvTranspose2d | torch.nn.Linear
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, kinds)]
    hooks = [layer.register_forward_hook(rescale(name)) for name, layer in layers]
    with torch.no_grad():
        model.eval()(images)
    for hook in hooks:
        hook.remove()
    return model


def assert_same_detections(actual, expected):
    """Equal counts and labels, scores within 1e-4, boxes within 0.01 pixel. Near ties may swap."""
    ours, theirs = ({key: np.asarray(x) for key, x in d.items()} for d in (actual, expected))
    assert {k: (x.shape, x.dtype) for k, x in ours.items()} == {
        k: (x.shape, x.dtype) for k, x in theirs.items()
    }
    np.testing.assert_allclose(ours["scores"], theirs["scores"], rtol=0, atol=1e-4)
    unmatched = np.ones(len(ours["scores"]), bool)
    for i, (box, score, label) in enumerate(
        zip(theirs["boxes"], theirs["scores"], theirs["labels"], strict=True)
    ):
        fits = unmatched & (ours["labels"] == label) & (abs(ours["scores"] - score) <= 1e-4)
        fits &= (abs(ours["boxes"] - box) <= 0.01).all(1)
        assert fits.any(), f"detection {i} is missing: {label} at {box}, with score {score}"
        unmatched[match := fits.argmax()] = False
        if "masks" in theirs:
            np.testing.assert_allclose(ours["masks"][match], theirs["masks"][i], rtol=0, atol=1e-3)
