"""Compile an op that Terrace lacks, from PyTorch and from ONNX, by giving its decomposition."""

import numpy as np
import onnx.parser
import torch

import terrace


@torch.library.custom_op("demo::soft_clip", mutates_args=())
def soft_clip(x: torch.Tensor, limit: float) -> torch.Tensor:
    return torch.from_numpy(np.tanh(x.numpy() / limit) * limit)


class Network(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return soft_clip(x, 2.0) + 1


ONNX_MODEL = """
<ir_version: 10, opset_import: ["" : 21, "demo" : 1]>
network (float[n] x) => (float[n] y) {
    clipped = demo.SoftClip <limit = 2.0> (x)
    one = Constant <value_float = 1.0> ()
    y = Add (clipped, one)
}
"""

ONNX_SOFT_CLIP = """
<domain: "demo", opset_import: ["" : 21]>
SoftClip <limit> (x) => (y) {
    limit = Constant <value_float: float = @limit> ()
    scaled = Div (x, limit)
    squashed = Tanh (scaled)
    y = Mul (squashed, limit)
}
"""


def main() -> None:
    x = torch.linspace(-6, 6, 5)
    print("PyTorch:     ", Network()(x).numpy().round(4))

    rules = {soft_clip: lambda x, limit: torch.tanh(x / limit) * limit}
    model = terrace.compile(Network(), (x,), options=terrace.Options(decompositions=rules))
    print("From PyTorch:", model(x.numpy()).round(4))

    options = terrace.Options(decompositions={"demo::SoftClip": ONNX_SOFT_CLIP})
    model = terrace.compile(onnx.parser.parse_model(ONNX_MODEL), options=options)
    print("From ONNX:   ", model(x.numpy()).round(4))


if __name__ == "__main__":
    main()
