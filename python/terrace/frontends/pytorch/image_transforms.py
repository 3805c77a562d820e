"""Stand-ins for the parts of torchvision's transforms that branch on an image's size."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest import mock

import torch


def _resized_size(
    original: Callable[..., Any],
    image_size: Sequence[Any],
    size: Sequence[int] | None,
    max_size: int | None = None,
    **options: Any,
) -> list[Any]:
    original((1, 1), size, max_size, **options)  # It checks the arguments.
    short, long = torch.sym_min(*image_size), torch.sym_max(*image_size)
    if size is None:
        return [max_size * side // long for side in image_size]
    if len(size) == 2:
        return list(size)
    sides = [size[0] * side // short for side in image_size]
    if max_size is None:
        return sides
    longest = torch.sym_max(size[0] * long // short, max_size)
    return [max_size * side // longest for side in sides]


def _center_crop(image: torch.Tensor, height: int, width: int) -> torch.Tensor:
    """An image that is too small is padded. Half of an odd margin is rounded to even."""
    amounts = []
    for size, wanted in ((image.shape[-1], width), (image.shape[-2], height)):
        missing, spare = torch.sym_max(wanted - size, 0), torch.sym_max(size - wanted, 0)
        amounts.append((missing, (spare + spare // 2 % 2) // 2, wanted))
    padding = [n for missing, _, _ in amounts for n in (missing // 2, (missing + 1) // 2)]
    image = torch.nn.functional.pad(image, padding)
    for axis, (_, start, wanted) in zip((-1, -2), amounts, strict=True):
        image = image.index_select(axis, torch.arange(wanted, device=image.device) + start)
    return image


def _cropping(original: Callable[..., Any]) -> Callable[..., Any]:
    def crop(image: Any, output_size: Any) -> Any:
        if torch.SymInt not in map(type, getattr(image, "shape", ())[-2:]):
            return original(image, output_size)
        sizes = list(output_size) if isinstance(output_size, Sequence) else [int(output_size)]
        return _center_crop(image, sizes[0], sizes[-1])

    return crop


def _normalize(tensor: torch.Tensor, mean: Any, std: Any, inplace: bool = False) -> torch.Tensor:
    """The original raises from a branch on the deviations, once they are in a tensor."""
    if not tensor.is_floating_point() or tensor.ndim < 3:
        raise TypeError(
            f"only float images can be normalized, not {tensor.dtype} of {tensor.shape}"
        )
    values = (torch.as_tensor(x, dtype=tensor.dtype, device=tensor.device) for x in (mean, std))
    mean, std = (x.view(-1, 1, 1) if x.ndim == 1 else x for x in values)
    torch._assert_async((std != 0).all(), "a standard deviation is zero")
    return tensor.sub_(mean).div_(std) if inplace else (tensor - mean) / std


def patches() -> list[Any]:
    from torchvision.transforms import _functional_tensor, functional

    resized_size = partial(_resized_size, functional._compute_resized_output_size)
    found = [
        mock.patch.object(functional, "_compute_resized_output_size", resized_size),
        mock.patch.object(functional, "center_crop", _cropping(functional.center_crop)),
        mock.patch.object(_functional_tensor, "normalize", _normalize),
    ]
    if geometry := sys.modules.get("torchvision.transforms.v2.functional._geometry"):
        kernels = sys.modules["torchvision.transforms.v2.functional._utils"]._KERNEL_REGISTRY
        crops = kernels[geometry.center_crop]
        found += [
            mock.patch.object(geometry, "__compute_resized_output_size", resized_size),
            mock.patch.dict(crops, {torch.Tensor: _cropping(crops[torch.Tensor])}),
        ]
    return found
