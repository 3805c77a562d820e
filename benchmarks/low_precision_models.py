"""Models in 8 and 16 bits, made from the f32 ones by the tools that people use for that."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import models

FORMS = ("qdq", "qdq_u8", "qoperator", "dynamic", "f16")
_PUBLISHED = {"minilm:dynamic": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")}


def feeds_like(feed: dict[str, np.ndarray], count: int, seed: int) -> Iterator[dict]:
    """Other images, or other tokens."""
    random = np.random.default_rng(seed)

    def another(x: np.ndarray) -> np.ndarray:
        if x.dtype.kind == "f":
            return random.standard_normal(x.shape, x.dtype)
        return random.integers(x.min(), x.max() + 1, x.shape)

    return ({name: another(x) for name, x in feed.items()} for _ in range(count))


def _quantize(original: models.Subject, form: str, path: Path) -> None:
    from onnxruntime import quantization as tool

    class Reader(tool.CalibrationDataReader):
        feeds = feeds_like(original.feed, 8, seed=1)

        def get_next(self) -> dict | None:
            return next(self.feeds, None)

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder) / "prepared.onnx"
        tool.quant_pre_process(original.path, prepared, skip_symbolic_shape=True)
        if form == "dynamic":
            tool.quantize_dynamic(prepared, path, per_channel=True)
            return
        layout = tool.QuantFormat.QOperator if form == "qoperator" else tool.QuantFormat.QDQ
        sign = tool.QuantType.QInt8 if form == "qdq" else tool.QuantType.QUInt8
        tool.quantize_static(
            prepared, path, Reader(), layout, per_channel=True, activation_type=sign
        )


def _halve(original: models.Subject, path: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(original.path), keep_io_types=True), path)


@dataclass(frozen=True)
class Converted(models.Subject):
    original: models.Subject | None = None

    @cached_property
    def path(self) -> Path:
        assert self.original
        if self.published:
            return super().path
        path, form = models.FOLDER / f"{self.name}.onnx", self.name.partition(":")[2]
        if not path.exists():
            models.FOLDER.mkdir(parents=True, exist_ok=True)
            part = path.with_suffix(".part.onnx")
            _halve(self.original, part) if form == "f16" else _quantize(self.original, form, part)
            part.rename(path)
        return path


def converted(original: models.Subject, form: str) -> Converted:
    name = f"{original.name}:{form}"
    return Converted(name, original.build, original.feed, _PUBLISHED.get(name), original=original)
