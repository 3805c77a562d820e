"""Recognizing what kind of model the caller has given, and handing it to its importer."""

import importlib.util
import os
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch_mlir import ir

from terrace.errors import InputError, InvalidModelError, ResourceError
from terrace.frontends import file_kinds
from terrace.frontends.request import Imported, Request
from terrace.frontends.tying import tie_state
from terrace.loading.model import as_path
from terrace.quantized import QuantizedModel
from terrace_dialects import program
from terrace_dialects.errors import IllFormed
from terrace_dialects.workspace import Workspace
from terrace_passes.builders import layers


def import_source(request: Request) -> Imported:
    imported = _import(request)
    return tie_state(imported, request) if request.state else imported


def import_apart(request: Request) -> Imported:
    """With every layer spelled out, for whoever needs each of the source's tensors."""
    request.repeats_layers = False
    Workspace.current().symbol_count = 0  # Random ops then draw what they did in an earlier import.
    imported = import_source(request)
    layers.unroll(imported.module)  # IR may come with them repeated.
    return imported


def _import(request: Request) -> Imported:
    source = request.source
    if isinstance(source, str | os.PathLike):
        return _import_file(request, as_path(source, "the source"))
    if isinstance(source, QuantizedModel):
        _refuse_changes(request, "a quantized model")
        return Imported(source._parse(), source._rebuild_result)
    onnx, torch = sys.modules.get("onnx"), sys.modules.get("torch")
    if onnx and isinstance(source, onnx.ModelProto):
        from terrace.frontends.onnx.importer import import_onnx

        return import_onnx(source, request)
    if torch and isinstance(
        source, torch.nn.Module | torch.export.ExportedProgram | torch.jit.ScriptFunction
    ):
        return _import_pytorch(source, request)
    raise InputError(
        f"cannot compile a {type(source).__name__}; give an nn.Module, an ExportedProgram, an "
        "onnx.ModelProto, or the path of an ONNX, .pt2, TorchScript or .mlir file"
    )


def _import_pytorch(source: Any, request: Request) -> Imported:
    from terrace.frontends.pytorch import devices
    from terrace.frontends.pytorch.importer import import_pytorch
    from terrace.frontends.pytorch.torchscript import module as script

    eager = None if isinstance(source, sys.modules["torch"].export.ExportedProgram) else source
    if isinstance(source, script.Script):
        if request.example_inputs is None and not request.example_kwargs:
            request.example_inputs = script.example_inputs(source, request)
        source, request = script.as_module(source), devices.with_examples_on_host(request)
    imported = import_pytorch(source, request)
    imported.trace.eager = eager
    return imported


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """For the faults that are found inside a model, by code that does not know its file."""
    try:
        yield
    except (IllFormed, InvalidModelError) as error:
        raise InvalidModelError(f"{path}: {error}") from None


def _import_file(request: Request, path: Path) -> Imported:
    start = file_kinds.checked_start(path)
    if path.suffix.lower() == ".mlir":
        return _import_ir(request, path)
    if file_kinds.is_onnx(path, start):
        return _import_onnx_file(request, path, file_kinds.is_text(start))
    is_script = _is_torchscript(path)
    if not all(map(importlib.util.find_spec, ("torch", "torchvision"))):
        raise ResourceError(f"reading {path} needs PyTorch; install Terrace with its `torch` extra")
    from terrace.frontends.pytorch.export import read_program
    from terrace.frontends.pytorch.torchscript.module import read_script

    source = (read_script if is_script else read_program)(path)
    with _naming(path):
        return _import_pytorch(source, request)


def _import_onnx_file(request: Request, path: Path, is_text: bool) -> Imported:
    from terrace.frontends.onnx import model_file
    from terrace.frontends.onnx.external_data import ExternalData
    from terrace.frontends.onnx.importer import import_onnx

    request.after_reading(content := model_file.read_bytes(path))
    model = model_file.parse(content, path, is_text)
    if not model_file.needs_its_file(model):
        content = memoryview(b"")
    with _naming(path):
        return import_onnx(model, request, ExternalData(path, content, request.before_reading))


def _is_torchscript(path: Path) -> bool:
    """Or else an exported program. PyTorch logs a traceback for any other kind of archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise InvalidModelError(f"{path} is a damaged or truncated archive") from None
    if not names & {"archive_format", "serialized_exported_program.json", "constants.pkl"}:
        raise InvalidModelError(
            f"{path} was saved by neither torch.export.save nor torch.jit.save. A state_dict or a "
            "pickled module cannot be compiled; build the module, and pass that"
        )
    return "constants.pkl" in names


def _refuse_changes(request: Request, source: str) -> None:
    if request.shapes or request.constants or request.outputs or request.seed is not None:
        raise InputError(
            f"shapes, constants, outputs and seed do not apply to {source}, which has them built in"
        )


def _import_ir(request: Request, path: Path) -> Imported:
    _refuse_changes(request, "IR")
    try:
        module = program.parse(path.read_text("utf-8-sig"), path.parent)
    except (ir.MLIRError, UnicodeError) as error:
        raise InvalidModelError(f"{path} is not valid IR: {error}") from None
    with _naming(path):
        if program.Signature.of(module) is None:
            program.Signature.infer(program.entry_function(module)).attach(module)
    return Imported(module)
