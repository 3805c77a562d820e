"""Telling what a file is from its first bytes, when it is not the model that it was taken for."""

import os
import re
import stat
from pathlib import Path
from typing import Any

from terrace.errors import InvalidModelError
from terrace.loading.manifest import MANIFEST
from terrace.loading.model import as_path

_WEIGHTS_ONLY = "it holds weights but no graph; load them into the module, and pass that"
_UNPACK = "unpack it first"
_MISTAKES = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the model with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": (
        "an HTML page, not an ONNX model; download the raw file, not the page that shows it"
    ),
    rb"\x80[\x02-\x05]": (
        "a pickle, not an ONNX model. A state_dict or a pickled module cannot be compiled; "
        "build the module, and pass that"
    ),
    rb'....\0\0\0\0\{\s*["}]': f"a safetensors file, not an ONNX model: {_WEIGHTS_ONLY}",
    rb"GGUF": f"a GGUF file, not an ONNX model: {_WEIGHTS_ONLY}",
    rb"\x93NUMPY": "a NumPy array, not an ONNX model",
    rb"\x89HDF": "an HDF5 file, not an ONNX model",
    rb"...\0TFL3": "a TensorFlow Lite model, not an ONNX model",
    rb"...\0ORTM": "in ONNX Runtime's own format, not an ONNX model",
    rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd": f"compressed, not an ONNX model; {_UNPACK}",
    rb".{257}ustar(\x0000|  \0)": f"a tar archive, not an ONNX model; {_UNPACK}",
}


def is_from_hugging_face(folder: Path) -> bool:
    """A saved generator has a `config.json` too."""
    marks = ("config.json", "model_index.json", "adapter_config.json")
    is_compiled = any(os.path.exists(folder / x / MANIFEST) for x in ("", "decoder"))
    return not is_compiled and any(os.path.exists(folder / name) for name in marks)


def _advice_on_folder(path: Path) -> str:
    if (path / MANIFEST).exists():
        return f"{path} is a folder; a compiled model is opened with terrace.load"
    if (path / "decoder" / MANIFEST).exists():
        return f"{path} is a folder; a compiled generator is opened with terrace.generation.load"
    kind = "a Hugging Face folder" if is_from_hugging_face(path) else "a folder"
    if files := sorted(path.glob("*.onnx")) or sorted(path.glob("*/*.onnx")):
        return f"{path} is {kind}; give one of its ONNX files, such as {files[0]}"
    if not is_from_hugging_face(path):
        return f"{path} is a folder; give an ONNX, .pt2, TorchScript or .mlir file"
    return (
        f"{path} is {kind}, which holds weights but no graph. Load it in Python with "
        "from_pretrained, and pass the module to terrace.compile or terrace.generation.compile"
    )


def checked_start(path: Path) -> bytes:
    """The first bytes of a file that may be a model."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise InvalidModelError(_advice_on_folder(path))
        if not stat.S_ISREG(mode):  # Opening a pipe may block, and a device may never end.
            raise InvalidModelError(f"{path} is not a regular file")
        with path.open("rb") as file:
            start = file.read(512)
    except OSError as error:
        raise InvalidModelError(f"cannot read {path}: {error.strerror}") from None
    if not start:
        raise InvalidModelError(f"{path} is empty")
    for pattern, kind in _MISTAKES.items():
        if re.match(pattern, start, re.DOTALL):
            raise InvalidModelError(f"{path} is {kind}")
    return start


def onnx_file(source: Any) -> Path | None:
    """The source's path, if it is a file that can only be ONNX."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = as_path(source, "the source")
    return path if is_onnx(path, checked_start(path)) else None


def is_onnx(path: Path, start: bytes) -> bool:
    return path.suffix.lower() != ".mlir" and not start.startswith(b"PK\x03\x04")


def is_text(start: bytes) -> bool:
    """No binary ONNX model is: its first field is the version, whose tag is a control character."""
    return not re.search(rb"[\0-\x08\x0e-\x1f]", start)
