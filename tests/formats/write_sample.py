"""Write the sample of a new format version. A released version's sample never changes."""

from pathlib import Path

import numpy as np

import terrace
from support.onnx_models import parse
from terrace.loading.manifest import FORMAT_VERSION

GRAPH = """(float[n,9] x) => (float[n,9] y, int64[2,m] found) {
    y = MatMul(x, w)  large = Greater(y, limit)  found = NonZero(large)
}"""

folder = Path(__file__).with_name(f"version-{FORMAT_VERSION}")
if folder.exists():
    raise SystemExit(f"{folder} exists")
source = parse(GRAPH, w=np.arange(81, dtype=np.float32).reshape(9, 9), limit=np.float32(400))
terrace.compile(source, target=["cpu:x86-64", "cpu:aarch64"]).save(folder)
