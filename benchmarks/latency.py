"""The latency of a torchvision classifier at batch 1: Terrace, ONNX Runtime and eager PyTorch."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import torchvision

import harness  # First, because it turns off ONNX Runtime's telemetry.
import terrace


def randomized(name: str, example: torch.Tensor) -> torch.nn.Module:
    """Random weights, with batch norm fitted so that the output depends on the input."""
    torch.manual_seed(0)
    module = torchvision.models.get_model(name)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    module(torch.randn(4, *example.shape[1:]))
    return module.eval()


def export(module: torch.nn.Module, example: torch.Tensor, path: Path, symbolic: bool) -> Path:
    with warnings.catch_warnings(action="ignore"):
        axes = {"x": {0: "batch"}} if symbolic else None
        torch.onnx.export(
            module, (example,), path, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
    return path


def onnx_runtime(path: Path, threads: int, x: np.ndarray) -> harness.Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="resnet18")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=20)
    arguments = parser.parse_args()
    threads = arguments.threads
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    example = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    module, x = randomized(arguments.model, example), example.numpy()

    with tempfile.TemporaryDirectory() as scratch:
        fixed_file = export(module, example, Path(scratch, "fixed.onnx"), symbolic=False)
        symbolic_file = export(module, example, Path(scratch, "symbolic.onnx"), symbolic=True)
        started = time.perf_counter()
        fixed = terrace.compile(fixed_file, threads=threads, cache=False)
        compile_seconds = time.perf_counter() - started
        symbolic = terrace.compile(symbolic_file, threads=threads, cache=False)
        fixed.save(Path(scratch, "model"))
        alone = terrace.load(Path(scratch, "model"), threads=1)
        engines = {
            "Terrace": lambda: fixed(x),
            "Terrace, symbolic batch": lambda: symbolic(x),
            "Terrace, 1 thread": lambda: alone(x),
            "ONNX Runtime": onnx_runtime(fixed_file, threads, x),
            "PyTorch, eager": lambda: module(example).numpy(),
        }
        times = harness.median_milliseconds(engines, module(example).numpy(), arguments.rounds)

    print(f"{arguments.model}, batch 1, {threads} threads, on {harness.describe_machine()}\n")
    print(f"{'engine':26}{'median ms':>10}{'time / Terrace':>16}")
    for name, milliseconds in times.items():
        print(f"{name:26}{milliseconds:10.2f}{milliseconds / times['Terrace']:16.2f}")
    print(f"\nCompiling from ONNX, with no cache, took {compile_seconds:.1f} s.")


if __name__ == "__main__":
    main()
