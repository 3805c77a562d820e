"""The smallest part of a model that gives a wrong tensor, saved as a model of its own."""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from terrace.debugging.comparison import Difference
from terrace.debugging.graph import SourceTensor, Values, reached_from
from terrace.debugging.subject import Subject
from terrace.driver import compiler
from terrace.errors import InputError, ResourceError, TerraceError
from terrace.frontends.request import Request
from terrace.loading.arrays import write_npz
from terrace.loading.scratch import scratch_folder

_COMMAND = "reproduce.txt"
"""It also tells a reproducer from a folder of the user's whose files have the same names."""
_FILES = {"inputs.npz", "expected.npz", _COMMAND}
_FILES |= {f"model.{kind}" for kind in ("onnx", "pt2", "mlir", "mlir.safetensors")}
_MOST_TO_PRUNE = 24
"""Trying to leave out each op costs a compile."""


def check_folder(folder: Path) -> None:
    """An earlier reproducer is replaced, and nothing else."""
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if folder.is_file() or (names and not {_COMMAND} <= names <= _FILES):
        raise InputError(f"{folder} exists and is not a reproducer, so it is left alone")


def _growing_parts(result: SourceTensor) -> Iterator[list[SourceTensor]]:
    """The ops within 1, 2, 3, 4, 8, ... steps of the result, nearest first."""
    part, edge, depth = {result: None}, [result], 1
    while edge:
        operands = (operand for tensor in edge for operand in tensor.operands)
        edge = [
            x for x in dict.fromkeys(operands) if not (x in part or x.is_input or x.is_constant)
        ]
        if depth <= 4 or depth.bit_count() == 1 or not edge:
            yield list(part)
        part.update(dict.fromkeys(edge))
        depth += 1


class Reproducer:
    def __init__(
        self,
        subject: Subject,
        values: Values,
        result: SourceTensor,
        expected: np.ndarray,
        compare: Callable[[np.ndarray, np.ndarray], Difference | None],
    ) -> None:
        self._subject, self._values, self._compare = subject, values, compare
        self._result, self._expected = result, expected

    def _write(self, part: list[SourceTensor], folder: Path) -> tuple[Path, dict[str, np.ndarray]]:
        inside = set(part)
        given = {x: self._values[x] for tensor in part for x in tensor.operands if x not in inside}
        path, feed, output = self._subject.graph.write_part(self._result, given, folder)
        write_npz(folder / "inputs.npz", feed)
        write_npz(folder / "expected.npz", {output: self._expected})
        return path, feed

    def _fails(self, part: list[SourceTensor]) -> bool:
        settings = self._subject.settings
        with scratch_folder() as scratch:
            try:
                path, feed = self._write(part, scratch)
                request = Request(path, decompositions=settings.options.decompositions)
                model = compiler.build(request, settings, use_cache=False, tune=0)
            except TerraceError:  # This part does not stand alone.
                return False
        with model:
            try:
                (ours,) = model.run(feed).values()
            except InputError:
                return True
        return bool(self._compare(ours, self._expected))

    def _connected(self, part: list[SourceTensor]) -> list[SourceTensor]:
        inside = set(part)
        behind = reached_from([self._result], lambda x: x.operands, lambda x: x not in inside)
        return [tensor for tensor in behind if tensor in inside]

    def _command(self, path: Path, tolerance: float | None) -> str:
        settings = self._subject.settings
        words = ["terrace", "verify", str(path), str(path.with_name("inputs.npz"))]
        words += ["--reference", str(path.with_name("expected.npz"))]
        words += ["--tolerance", str(tolerance)] * (tolerance is not None)
        words += ["--target", settings.target] * (settings.target != "cpu")
        words += ["--emulate"] * settings.emulate + ["--tf32"] * settings.options.tf32
        words += ["--precision", precision] if (precision := settings.options.precision) else []
        return shlex.join(words + ["--no-winograd"] * (not settings.options.winograd))

    def write(self, folder: Path, tolerance: float | None) -> tuple[Path, int, str] | None:
        """The model's path, its number of ops and the command, if a part with fixed sizes fails."""
        part = next(filter(self._fails, _growing_parts(self._result)), None)
        if part is None:
            return None
        for tensor in part[:0:-1] if len(part) <= _MOST_TO_PRUNE else ():
            if tensor in part and self._fails(
                smaller := self._connected([x for x in part if x is not tensor])
            ):
                part = smaller
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name in _FILES:
                (folder / name).unlink(missing_ok=True)
            path, _ = self._write(part, folder)
            command = self._command(path, tolerance)
            (folder / _COMMAND).write_text(command + "\n", "utf-8", "surrogateescape")
            return path, len(part), command
        except OSError as error:
            raise ResourceError(f"cannot write {folder}: {error.strerror}") from None
