"""Terrace in 8 and 16 bits, beside its peers and beside its own f32, as a Markdown table.

The score is the time of the faster of ONNX Runtime and OpenVINO, over Terrace's. An error is the
distance from the f32 model's output, as a share of that output's length, over several inputs.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np

import engines
import harness
import low_precision_models
import models
import terrace

GROUPS = {
    "int8": "resnet50:qdq mobilenet_v2:qdq minilm:dynamic".split(),
    "others": "resnet18:qdq resnet50:qdq_u8 mobilenet_v2:qdq_u8 resnet18:qoperator "
    "googlenet:qoperator squeezenet1_1:qdq_u8 resnext50_32x4d:qdq_u8 "
    "efficientnet_b0:qdq_u8 mobilenet_v3_large:qdq_u8 shufflenet_v2_x1_0:qdq_u8 yolox_s:qdq_u8 "
    "vit_b_16:dynamic".split(),
    "f16": "resnet18:f16 resnet50:f16 mobilenet_v2:f16 minilm:f16".split(),
    "bf16": "resnet18:bf16 resnet50:bf16 mobilenet_v2:bf16 vit_b_16:bf16 minilm:bf16".split(),
}
"""`bf16` is the f32 file with `precision="bf16"`, and with OpenVINO's setting of the same name."""
ERROR_INPUTS = 16
PEERS = "onnxruntime", "openvino"


def errors_of(runners: dict[str, harness.Engine], feed: dict[str, np.ndarray]) -> dict[str, float]:
    """Every engine reads `feed`, so that is filled with each input in turn."""
    outputs: dict[str, list[np.ndarray]] = {name: [] for name in runners}
    for other in low_precision_models.feeds_like(dict(feed), ERROR_INPUTS, seed=2):
        feed.update(other)
        for name, runner in runners.items():
            outputs[name].append(np.array(runner()[0], np.float64))
    exact = np.array(outputs["f32"])
    return {name: np.linalg.norm(x - exact) / np.linalg.norm(exact) for name, x in outputs.items()}


def saved_bytes(model: terrace.Model) -> int:
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model")
        return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def measure(name: str, target: str, threads: int, rounds: int) -> tuple[float, list[str]]:
    model_name, _, form = name.partition(":")
    original, precision = models.find(model_name), "bf16" if form == "bf16" else None
    subject = original if precision else low_precision_models.converted(original, form)
    options = terrace.Options(precision=precision)
    ours = engines.compiled(subject, threads, target=target, options=options)
    runners = {
        "terrace": engines.running(ours, subject.feed),
        "f32": engines.running(engines.compiled(original, threads, target=target), subject.feed),
        "onnxruntime": engines.onnx_runtime(subject, threads),
    }
    if form != "qoperator":  # OpenVINO cannot read that.
        runners["openvino"] = engines.open_vino(subject, threads, precision or "f32")
    errors, times = errors_of(runners, subject.feed), harness.take_turns(runners, rounds)
    score = min(times[x] for x in PEERS if x in times) / times["terrace"]
    return score, [
        *(f"{times[x]:.2f}" if x in times else "" for x in ("terrace", "f32", *PEERS)),
        f"{score:.2f}",
        f"{times['f32'] / times['terrace']:.2f}",
        ", ".join(f"{100 * errors[x]:.2f}%" for x in ("terrace", *PEERS) if x in errors),
        f"{saved_bytes(ours) / subject.path.stat().st_size:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = f"{', '.join(GROUPS)}, or MODEL:FORM with {', '.join(low_precision_models.FORMS)}"
    parser.add_argument("models", nargs="*", default=["int8"], help=f"{known} or bf16")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    harness.use_an_empty_cache()

    print(f"Median milliseconds with {arguments.threads} threads, on {harness.describe_machine()}")
    columns = "Model, Terrace, Its f32, ONNX Runtime, OpenVINO, Score, Gain on f32, Errors, Size"
    for given in arguments.models:
        print(f"\n| {columns.replace(', ', ' | ')} |\n|{' --- |' * (columns.count(',') + 1)}")
        scores = []
        for name in GROUPS.get(given, [given]):
            score, cells = measure(name, arguments.target, arguments.threads, arguments.rounds)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
            scores.append(score)
        print(f"\nThe geometric mean of the scores is {statistics.geometric_mean(scores):.2f}.")


if __name__ == "__main__":
    main()
