"""Check this folder's models on this machine's GPU. It needs Python 3.11, NumPy and a driver.

With PyTorch for CUDA, each model is also called on CUDA tensors, captured in a graph, and timed
beside PyTorch.
"""

import json
import statistics
import sys
import time
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import terrace


def read_call(path):
    with np.load(path) as arrays:
        return [[arrays[k] for k in arrays if k.startswith(kind)] for kind in ("input", "output")]


def error_of(results, expected):
    """The largest, as a share of the largest expected value. Integers must be equal."""
    errors = [0.0]
    for ours, theirs in zip(results, expected, strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return np.inf
        if ours.dtype.kind != "f":
            errors.append(0 if np.array_equal(ours, theirs) else np.inf)
        elif ours.size:
            errors.append(np.abs(ours - theirs).max() / np.abs(theirs).max())
    return np.max(errors)


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def milliseconds(call, runs):
    times = []
    for _ in range(runs + 3):
        started = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times[3:])


def pytorch():
    try:
        import torch
    except ImportError:
        return None
    with suppress(ImportError, RuntimeError):
        import torchvision  # noqa: F401  # Two of the traced models have its ops.
    return torch if torch.cuda.is_available() else None


def on_cuda_tensors(torch, model, inputs, expected):
    """The error, when the inputs are still being made in a stream other than the default one."""
    with torch.cuda.stream(torch.cuda.Stream()):
        tensors = [torch.from_numpy(x).cuda() for x in inputs]
        busy = torch.ones(4096, 4096, device="cuda")
        zero = (busy @ busy)[0, 0] * 0
        results = listed(model(*(x + zero.to(x.dtype) for x in tensors)))
        is_in_place = all(y.is_cuda for y in results)
        return error_of([y.cpu().numpy() for y in results], expected) if is_in_place else np.inf


def has_host_work(saved):
    return bool(
        json.loads((saved / "manifest.json").read_text())["targets"][0]["gpu"]["host_steps"]
    )


def in_a_graph(torch, model, inputs, expected):
    """The error of a replay of PyTorch's graph, which was captured before it had the inputs."""
    arrays = list(map(torch.from_numpy, inputs))
    tensors, graph = [torch.zeros_like(x, device="cuda") for x in arrays], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = listed(model(*tensors))
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.copy_(array)
    graph.replay()
    return error_of([y.cpu().numpy() for y in results], expected)


def time_pytorch(torch, folder, tensors, tf32, runs):
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            module = torch.jit.load(folder / "pytorch.pt", map_location="cuda")
            return f"{milliseconds(lambda: (module(*tensors), torch.cuda.synchronize()), runs):.3f}"
    except RuntimeError as error:
        print(f"PyTorch cannot run {folder.name}: {str(error).splitlines()[-1]}", file=sys.stderr)
        return ""


def check(folder, torch):
    """Whether the case passes, and the cells of its row."""
    facts = json.loads((folder / "case.json").read_text())
    model, calls = (
        terrace.load(folder / "model"),
        list(map(read_call, sorted(folder.glob("*.npz")))),
    )
    # The second round is replayed as graphs.
    errors = [error_of(listed(model(*inputs)), expected) for inputs, expected in 2 * calls]
    inputs, times = calls[-1][0], ["", "", ""]
    if not any((folder / "model").glob("emulator-*")):
        times[0] = f"{milliseconds(partial(model, *inputs), 50):.3f}"
        if torch:
            errors += [on_cuda_tensors(torch, model, *call) for call in 2 * calls]
            if not has_host_work(folder / "model"):
                errors.append(in_a_graph(torch, model, *calls[-1]))
            tensors = [torch.from_numpy(x).cuda() for x in inputs]
            times[1] = (
                f"{milliseconds(lambda: (model(*tensors), torch.cuda.synchronize()), 50):.3f}"
            )
            times[2] = time_pytorch(torch, folder, tensors, facts["tf32"], 50)
    if folder.name == "bert":
        with suppress(terrace.InputError):
            model(inputs[0] + 10**6, *inputs[1:])
            return False, ["a bad index went unreported", *times]
    return np.max(errors) <= facts["tolerance"], [f"{np.max(errors):.1e}", *times]


def main():
    torch, failures = pytorch(), 0
    if torch:
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Model | Result | Error | ms on arrays | ms on CUDA tensors | ms in PyTorch |")
    print("|" + " --- |" * 6)
    folders = sorted(Path(__file__).with_name("cases").iterdir())
    for folder in folders:
        try:
            passes, cells = check(folder, torch)
        except terrace.TerraceError as error:
            passes, cells = False, [str(error), "", "", ""]
        failures += not passes
        print(
            f"| {folder.name} | {'ok' if passes else 'FAILED'} | {' | '.join(cells)} |", flush=True
        )
    print(f"\n{len(folders) - failures} passed, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
