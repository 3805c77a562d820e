"""Terrace compiles PyTorch and ONNX models into native libraries.

The names in `__all__` and `terrace.onnx_backend` are the whole public interface. Other submodules
are not part of it.
"""

import importlib
from types import ModuleType

from terrace.api import compile, dump, lower, quantize, verify
from terrace.errors import (
    CompileError,
    InputError,
    InvalidModelError,
    ResourceError,
    TerraceError,
    UnsupportedError,
)
from terrace.loading.manifest import TensorSpec
from terrace.loading.model import Model, load
from terrace.loading.profile import KernelTime, Profile
from terrace.options import Dim, Options
from terrace.quantized import QuantizationReport, QuantizedLayer, QuantizedModel
from terrace.report import Mismatch, Report
from terrace.version import __version__ as __version__

__all__ = [
    "CompileError",
    "Dim",
    "InputError",
    "InvalidModelError",
    "KernelTime",
    "Mismatch",
    "Model",
    "Options",
    "Profile",
    "QuantizationReport",
    "QuantizedLayer",
    "QuantizedModel",
    "Report",
    "ResourceError",
    "TensorSpec",
    "TerraceError",
    "UnsupportedError",
    "compile",
    "dump",
    "load",
    "lower",
    "quantize",
    "verify",
]


def __getattr__(name: str) -> ModuleType:
    """The backend needs onnx, which a program that only loads models must not have to import."""
    if name == "onnx_backend":
        return importlib.import_module("terrace.onnx_backend")
    raise AttributeError(f"module 'terrace' has no attribute {name!r}")
