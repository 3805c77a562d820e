"""Classify an image with pretrained ResNet18, in Terrace and in PyTorch.

The weights, timm/resnet18.a1_in1k, come from huggingface.co. Besides Terrace's `torch` extra, this
needs the huggingface_hub package.
"""

import argparse

import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torchvision import transforms

import terrace

LABELS = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.meta["categories"]

# What the model's own configuration gives: a bicubic resize, and a centre crop of 95%.
PREPARE = transforms.Compose(
    [
        transforms.Resize(235, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def print_top_five(engine: str, logits: torch.Tensor) -> list[int]:
    probabilities, classes = logits[0].softmax(0).topk(5)
    print(engine)
    for probability, number in zip(probabilities, classes, strict=True):
        print(f"  {probability:6.1%}  {LABELS[number]}")
    return classes.tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", help="a JPEG or PNG file")
    path = parser.parse_args().image
    try:
        with Image.open(path) as image:
            x = PREPARE(ImageOps.exif_transpose(image).convert("RGB"))[None]
    except OSError as error:
        parser.error(f"cannot read {path}: {error}")

    resnet18 = torchvision.models.resnet18().eval().requires_grad_(False)
    resnet18.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    model = terrace.compile(resnet18, (x,))
    if print_top_five("Terrace", model(x)) != print_top_five("PyTorch", resnet18(x)):
        raise SystemExit("Terrace and PyTorch disagree")


if __name__ == "__main__":
    main()
