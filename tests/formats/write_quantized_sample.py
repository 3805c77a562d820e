"""Write the sample of a saved quantized model. A released sample never changes."""

from pathlib import Path

import numpy as np

import terrace
from support import quantized_models as models

folder = Path(__file__).with_name("quantized-1")
folder.mkdir()
for name, source, batches in (
    ("network", models.residual_network(), models.images(8)),
    ("transformer", models.transformer(), models.tokens((4, 40), (2, 64))),
):
    quantized, x = terrace.quantize(source, batches), batches[0][:1]
    quantized.save(folder / f"{name}.mlir")
    np.savez(folder / f"{name}.npz", x=x, y=terrace.compile(quantized)(x))
