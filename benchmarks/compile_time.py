"""Seconds to compile, by phase, as a Markdown table. Each compile has a new process.

Loading the compiler's own modules is left out. "export" and "decompose" are PyTorch's own work, and
"rest" is reading the source, the cache, LLVM, linking, and writing and loading the model.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import harness
import models
from terrace_passes.pipeline import PHASE_NAMES

Sources = list[Path | str]
"""They are compiled in turn with one cache, which starts empty. The last is timed."""


def exported(name: str) -> Sources:
    return [models.find(name).path]


def encoder(layers: int) -> Sources:
    import torch

    def build() -> torch.nn.Module:
        layer = partial(torch.nn.TransformerEncoderLayer, 256, 4, 1024, batch_first=True)
        return torch.nn.Sequential(*(layer() for _ in range(layers)))

    tokens = {"x": np.zeros((1, 128, 256), np.float32)}
    return [models.Subject(f"encoder-{layers}", build, tokens).path]


def retrained(name: str) -> Sources:
    path = models.find(name).path
    model, other = onnx.load(path), path.with_suffix(".retrained.onnx")
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.dims:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) / 2, tensor.name))
    onnx.save(model, other)
    return [path, other]


def cached_gigabyte() -> Sources:
    path, random = models.FOLDER / "gigabyte.onnx", np.random.default_rng(0)
    if not path.exists():
        arrays = (random.random((4096, 4096), np.float32) for _ in range(15))
        weights = [numpy_helper.from_array(array, f"w{i}") for i, array in enumerate(arrays)]
        nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(15)]
        first, last = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 4096])
            for name in ("x0", "x15")
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(helper.make_model(helper.make_graph(nodes, "g", [first], [last], weights)), path)
    return [path, path]


CASES: dict[str, Callable[[], Sources]] = {
    **{x: partial(exported, x) for x in "resnet18 resnet50 efficientnet_b0 yolox_s piper".split()},
    **{f"{layers}-layers": partial(encoder, layers) for layers in (4, 40)},
    "smollm2": lambda: ["HuggingFaceTB/SmolLM2-135M"],
    "resnet50-new-weights": partial(retrained, "resnet50"),
    "cached-gigabyte": cached_gigabyte,
}


def seconds_of(python: str, sources: Sources) -> Counter[str]:
    script = Path(__file__).with_name("timed_compile.py")
    with tempfile.TemporaryDirectory() as cache:
        for source in sources:
            environment = os.environ | {"TERRACE_CACHE_DIR": cache}
            printed = subprocess.check_output([python, script, source], env=environment)
    return Counter(json.loads(printed.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = f"{', '.join(CASES)}, or any of latency.py's models"
    parser.add_argument("cases", nargs="*", default=list(CASES), help=known)
    parser.add_argument("--baseline", help="a Python that has an earlier Terrace, to compare with")
    parser.add_argument("--rounds", type=int, default=3, help="the quickest of them is given")
    arguments = parser.parse_args()
    pythons, parts = (
        [sys.executable, arguments.baseline],
        ["export", "decompose", *PHASE_NAMES, "rest"],
    )
    columns = ["Case", *parts, "Total", *["Baseline", "Ratio"] * bool(arguments.baseline)]
    print(f"Seconds on {harness.describe_machine()}\n")
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for name in arguments.cases:
        sources = CASES.get(name, partial(exported, name))()
        rounds = [[seconds_of(x, sources) for x in pythons if x] for _ in range(arguments.rounds)]
        ours, *earlier = (min(runs, key=Counter.total) for runs in zip(*rounds, strict=True))
        cells = [*(ours[part] for part in parts), ours.total()]
        cells += [n for other in earlier for n in (other.total(), other.total() / ours.total())]
        print(f"| {name} | {' | '.join(f'{n:.2f}' for n in cells)} |", flush=True)


if __name__ == "__main__":
    main()
