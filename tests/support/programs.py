"""Compiling a function of the dialect's builders, with no frontend in between."""

import tempfile
from pathlib import Path

import numpy as np

import terrace
from terrace.frontends.assembly import build_module
from terrace.frontends.request import Request
from terrace_dialects import program
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import TensorType
from terrace_dialects.workspace import Workspace


def compile_builders(function, *inputs, **options):
    """Each input is a dtype and a shape, in which a string is a symbol."""
    ports = [
        program.Port(f"x{i}", TensorType(tuple(map(_dim, shape)), np.dtype(dtype)))
        for i, (dtype, shape) in enumerate(inputs)
    ]

    def body(arguments):
        results = function(*arguments)
        results = results if isinstance(results, list | tuple) else [results]
        return {f"y{i}": result for i, result in enumerate(results)}

    with tempfile.TemporaryDirectory() as scratch:
        with Workspace():
            module = build_module(Request(None), ports, body)
            program.save_weights(module, Path(scratch, "weights.safetensors"))
            Path(scratch, "model.mlir").write_text(program.to_text(module))
        return terrace.compile(Path(scratch, "model.mlir"), cache=False, **options)


def _dim(size):
    return dims.symbol(size) if isinstance(size, str) else size
