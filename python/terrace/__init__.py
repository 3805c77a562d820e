"""Terrace compiles PyTorch and ONNX models into native libraries.

The names in `__all__` are the whole public interface. Submodules are not part of it.
"""

from terrace.api import compile, lower
from terrace.errors import (
    CompileError,
    InputError,
    InvalidModelError,
    ResourceError,
    TerraceError,
    UnsupportedError,
)
from terrace.loading.folder import TensorSpec
from terrace.loading.model import Model, load
from terrace.options import Dim, Options

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "Dim",
    "InputError",
    "InvalidModelError",
    "Model",
    "Options",
    "ResourceError",
    "TensorSpec",
    "TerraceError",
    "UnsupportedError",
    "compile",
    "load",
    "lower",
]
