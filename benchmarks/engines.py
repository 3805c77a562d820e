"""Each engine, ready to run a subject on its feed. A call gives the outputs, in order."""

import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

import terrace
from harness import Engine
from models import Subject


def running(model: terrace.Model, feed: dict[str, np.ndarray]) -> Engine:
    return lambda: list(model.run(feed).values())


def compiled(subject: Subject, threads: int, **options: Any) -> terrace.Model:
    return terrace.compile(subject.path, shapes=subject.shapes, threads=threads, **options)


def earlier_release(subject: Subject, threads: int, python: str) -> Engine:
    """As the Terrace of another Python compiles it. The saved model brings its own runtime."""
    with tempfile.TemporaryDirectory() as scratch:
        saved, arguments = f"{scratch}/model", f"{str(subject.path)!r}, shapes={subject.shapes}"
        script = f"import terrace; terrace.compile({arguments}, cache=False).save({saved!r})"
        subprocess.run([python, "-c", script], check=True)
        return running(terrace.load(saved, threads=threads), subject.feed)


def onnx_runtime(subject: Subject, threads: int) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(subject.path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, subject.feed)


def open_vino(subject: Subject, threads: int, precision: str = "f32") -> Engine:
    import openvino

    core = openvino.Core()
    model = core.read_model(subject.path)
    if subject.shapes:
        model.reshape({name: list(shape) for name, shape in subject.shapes.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(subject.feed, share_inputs=True).to_tuple())


def _pytorch(subject: Subject, threads: int, prepare: Callable[[Any], Any]) -> Engine:
    import torch

    torch.set_num_threads(threads)
    module, inputs = prepare(subject.module), list(map(torch.from_numpy, subject.feed.values()))

    def call() -> list[np.ndarray]:
        with torch.no_grad():
            result = module(*inputs)
        return [x.numpy() for x in (result if isinstance(result, tuple) else [result])]

    return call


def eager(subject: Subject, threads: int) -> Engine:
    return _pytorch(subject, threads, lambda module: module)


def inductor(subject: Subject, threads: int) -> Engine:
    import torch

    torch.compiler.reset()
    return _pytorch(subject, threads, lambda m: torch.compile(m, options={"freezing": True}))


PEERS = {"onnxruntime": onnx_runtime, "openvino": open_vino, "eager": eager, "inductor": inductor}
