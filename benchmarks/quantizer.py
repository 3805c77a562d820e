"""How close `terrace.quantize` stays to f32, beside ONNX Runtime's quantizer.

Both get the same ONNX file and the same calibration inputs. The exit status is 1 unless Terrace is
at least as close as every peer, on those inputs and on others.
"""

import argparse
import logging
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization as peer
from onnxruntime.quantization.shape_inference import quant_pre_process
from tabulate import tabulate

import terrace

Feed = dict[str, np.ndarray]
Run = Callable[[Feed], np.ndarray]

_BATCH = 8
_CALIBRATION_PHOTOS = "astronaut.png coffee.png rocket.jpg motorcycle_left.png camera.png grass.png"
_OTHER_PHOTOS = "chelsea.png china.jpg flower.jpg coins.png brick.png ihc.png"


@dataclass(frozen=True)
class Case:
    path: Path
    calibration: list[Feed]
    others: list[Feed]
    rows: Callable[[np.ndarray, Feed], np.ndarray]
    """The vectors of an output that count."""
    is_text: bool = False


def _crops(names: str, count: int) -> list[Feed]:
    import torch
    from PIL import Image
    from torchvision import transforms

    folders = resources.files("skimage") / "data", resources.files("sklearn") / "datasets/images"
    files = [folder / name for name in names.split() for folder in folders]
    photos = [Image.open(str(file)).convert("RGB") for file in files if file.is_file()]
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    steps += [
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    torch.manual_seed(0)
    crops = [transforms.Compose(steps)(photos[i % len(photos)]) for i in range(count)]
    return [{"x": batch.numpy()} for batch in torch.stack(crops).split(_BATCH)]


def resnet18(folder: Path) -> Case:
    import torch
    import torchvision
    from safetensors.torch import load_file

    model, path = torchvision.models.resnet18().eval(), folder / "resnet18.onnx"
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    example, free = (torch.zeros(2, 3, 224, 224),), {"x": {0: "batch"}}
    torch.onnx.export(model, example, path, input_names=["x"], dynamic_axes=free, dynamo=False)
    return Case(path, _crops(_CALIBRATION_PHOTOS, 64), _crops(_OTHER_PHOTOS, 96), lambda y, _: y)


def _sentences(text: str, count: int) -> list[Feed]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    found = re.findall(r"(?<=[.:] )[A-Z][\w ,'()-]{30,250}\.(?= )", " ".join(text.split()))
    chosen = list(map(str, np.random.default_rng(0).permutation(sorted(set(found)))[:count]))
    batches = (
        chosen[start : start + _BATCH] for start in range(0, len(chosen) - _BATCH + 1, _BATCH)
    )
    # ONNX Runtime's histograms need batches of one shape.
    options = {
        "padding": "max_length",
        "max_length": 40,
        "truncation": True,
        "return_tensors": "np",
    }
    return [dict(tokenizer(batch, **options)) for batch in batches]


def minilm(folder: Path) -> Case:
    """It is calibrated on Python's manual. The others describe scikit-learn's data sets."""
    from pydoc_data.topics import topics

    descriptions = (resources.files("sklearn") / "datasets/descr").iterdir()
    others = " ".join(x.read_text("utf-8") for x in descriptions if x.name.endswith(".rst"))
    return Case(
        Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
        _sentences(" ".join(topics.values()), 128),
        _sentences(others, 64),
        lambda states, feed: states[feed["attention_mask"] == 1],
        is_text=True,
    )


class _Reader(peer.CalibrationDataReader):
    def __init__(self, feeds: Sequence[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _session(path: Path, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Or its sums saturate on a processor without VNNI, which is no fault of the quantizer's.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    return lambda feed: session.run(None, feed)[0]


def _peers(case: Case, folder: Path, threads: int) -> Iterator[tuple[str, Run]]:
    prepared, path = folder / "prepared.onnx", folder / "int8.onnx"
    model = onnx.load(case.path)
    if model.opset_import[0].version < 13:  # The first with scales for each channel.
        model = onnx.version_converter.convert_version(model, 13)
    quant_pre_process(model, prepared, skip_symbolic_shape=True)
    settings: dict[str, Any] = {"per_channel": True, "weight_type": peer.QuantType.QInt8}
    # Its defaults would also round a transformer's norms, masks and residual stream.
    only_products = {
        "op_types_to_quantize": ["MatMul"],
        "extra_options": {
            "OpTypesToExcludeOutputQuantization": ["MatMul"],
            "MatMulConstBOnly": True,
        },
    }
    for method in ("MinMax", "Percentile", "Entropy"):
        peer.quantize_static(
            prepared,
            path,
            _Reader(case.calibration),
            activation_type=peer.QuantType.QUInt8,
            calibrate_method=peer.CalibrationMethod[method],
            **settings | (only_products if case.is_text else {}),
        )
        yield f"ONNX Runtime, static, {method}", _session(path, threads)
    if case.is_text:
        peer.quantize_dynamic(prepared, path, **settings)
        yield "ONNX Runtime, dynamic", _session(path, threads)
        peer.quantize_dynamic(prepared, path, op_types_to_quantize=["MatMul"], **settings)
        yield "ONNX Runtime, dynamic, float embeddings", _session(path, threads)


def _ours(case: Case, threads: int) -> Run:
    quantized = terrace.quantize(case.path, case.calibration, threads=threads)
    model = terrace.compile(quantized, threads=threads)
    return lambda feed: model(**feed)


def errors(case: Case, folder: Path, threads: int) -> dict[str, list[float]]:
    """The error's root mean square as a share of the output's, on both sets of inputs."""

    def outputs(run: Run) -> list[np.ndarray]:
        sets = case.calibration, case.others
        return [np.concatenate([case.rows(run(feed), feed) for feed in feeds]) for feeds in sets]

    def distances(run: Run) -> list[float]:
        pairs = zip(outputs(run), exact, strict=True)
        return [float(np.linalg.norm(x - y) / np.linalg.norm(y)) for x, y in pairs]

    exact = outputs(_session(case.path, threads))
    found = {"Terrace": distances(_ours(case, threads))}
    with redirect_stdout(sys.stderr):  # Its calibration prints as it goes.
        return found | {name: distances(run) for name, run in _peers(case, folder, threads)}


def main() -> None:
    cases = {"resnet18": resnet18, "minilm": minilm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=" or ".join(cases))
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    rows, is_closest = [], True
    for name in arguments.models or cases:
        with tempfile.TemporaryDirectory() as scratch:
            found = errors(cases[name](Path(scratch)), Path(scratch), arguments.threads)
        rows += [[name, quantizer, *shares] for quantizer, shares in found.items()]
        is_closest &= bool((np.min(list(found.values()), 0) == found["Terrace"]).all())
    headers = ["Model", "Quantizer", "Calibration inputs", "Other inputs"]
    print(tabulate(rows, headers, "github", floatfmt=".2%"))
    sys.exit(not is_closest)


if __name__ == "__main__":
    main()
