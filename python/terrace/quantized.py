"""What `terrace.quantize` gives."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from terrace.errors import InputError, ResourceError
from terrace.loading.model import as_path
from terrace.loading.text import printable

if TYPE_CHECKING:
    from pathlib import Path

    from torch_mlir import ir


@dataclass(frozen=True)
class QuantizedLayer:
    name: str
    op: str
    """`conv`, `matmul` or `embedding`."""
    method: str
    """`static`, `per row`, `weights` for an embedding, or `float`."""
    error: float | None = None
    """What it adds to its own result, as a share of that, in root mean squares."""
    note: str = ""

    def _line(self) -> str:
        error = "" if self.error is None else f"{self.error:.2%}"
        note = f" ({self.note})" if self.note else ""
        return f"{error:>7}  {self.op:9}  {self.method:7}  {self.name}{note}"


@dataclass(frozen=True)
class QuantizationReport:
    layers: list[QuantizedLayer]
    """In the model's order."""
    outputs: dict[str, float]
    """How far each float output is from the source's, over the calibration inputs."""
    batches: int

    def table(self, rows: int | None = None) -> str:
        """The layers that add the most error come first."""
        layers = sorted(self.layers, key=lambda x: -1 if x.error is None else x.error, reverse=True)
        lines = ["  error  op         method   layer", *(x._line() for x in layers[:rows])]
        batches = f"{self.batches} batch{'es' * (self.batches != 1)}"
        for name, error in self.outputs.items():
            lines.append(f"{error:7.2%}  in the output {name!r}, on {batches}")
        return "\n".join(map(printable, lines))

    def __str__(self) -> str:
        return self.table()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def checked_path(path: Any) -> "Path":
    checked = as_path(path, "the place to save a quantized model")
    if checked.suffix.lower() != ".mlir":
        raise InputError(f"a quantized model is saved as an .mlir file, which {checked} is not")
    return checked


class QuantizedModel:
    """An int8 model for no particular target. It is a source for `compile` and the rest."""

    def __init__(
        self,
        text: str,
        weights: Mapping[str, np.ndarray],
        rebuild_result: Callable[[list[Any]], Any] | None,
        report: QuantizationReport,
    ) -> None:
        self._text, self._weights, self._rebuild_result = text, weights, rebuild_result
        self.report = report

    def _parse(self) -> "ir.Module":
        """Into the current workspace."""
        from torch_mlir import ir

        from terrace_dialects.workspace import Workspace

        for key, array in self._weights.items():
            Workspace.current().weights.add(key, array)
        return ir.Module.parse(self._text)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.mlir` file, and beside it the weights, with `.safetensors` after that name."""
        from terrace_dialects import program
        from terrace_dialects.workspace import Workspace

        path = checked_path(path)
        try:
            with Workspace():
                program.save(self._parse(), path)
        except OSError as error:
            raise ResourceError(f"cannot write {path}: {error.strerror or error}") from None

    def __repr__(self) -> str:
        methods = [layer.method for layer in self.report.layers]
        count = len(methods) - methods.count("float")
        return f"<terrace.QuantizedModel with {count} of {len(methods)} layers in int8>"
