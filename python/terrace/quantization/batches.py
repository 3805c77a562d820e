"""The calibration inputs, from whatever iterable holds them."""

import inspect
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from terrace.driver.arguments import Feed, as_arguments, as_feed
from terrace.errors import InputError
from terrace.loading import arrays
from terrace_dialects.program import Signature

_LABELS = "; if the batches come with labels, leave those out: (x for x, _ in loader)"


@contextmanager
def naming_batch(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"calibration batch {number}: {error}") from None


def _snapshot(value: Any) -> Any:
    """A generator may fill the same buffer again for its next batch."""
    if isinstance(value, Mapping):
        return {key: _snapshot(item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(_snapshot, value))
    if arrays.is_torch_tensor(value):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def _is_eager(source: Any) -> bool:
    """Whether it is a module that has yet to be traced, and so states nothing of its inputs."""
    torch = sys.modules.get("torch")
    if torch is None or isinstance(source, torch.jit.ScriptModule):
        return False
    return isinstance(source, torch.nn.Module)


class Batches:
    """They are kept, since calibration reads them several times."""

    def __init__(self, calibration: Any, source: Any) -> None:
        is_one_batch = isinstance(calibration, Mapping) or hasattr(calibration, "shape")
        is_path = isinstance(calibration, str | bytes | os.PathLike)
        can_iterate = isinstance(calibration, Iterable) or hasattr(calibration, "__getitem__")
        if is_one_batch or is_path or not can_iterate:
            raise InputError(
                "calibration must be an iterable of batches, such as a list or a DataLoader, "
                f"not a {type(calibration).__name__}"
            )
        is_stable = isinstance(calibration, list | tuple)
        self._batches = list(calibration if is_stable else map(_snapshot, calibration))
        if not self._batches:
            raise InputError("calibration is empty; it needs at least one batch of inputs")
        self._module = source if _is_eager(source) else None

    @property
    def example(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return as_arguments(self._batches[0], by_path=True)

    def _by_parameter(self, batch: Any) -> dict[str, Any]:
        from terrace.frontends.pytorch import calling

        assert self._module is not None
        args, kwargs = as_arguments(batch, by_path=True)
        try:
            inspect.signature(self._module.forward).bind(*args, **kwargs)
        except TypeError as error:
            hint = _LABELS * (len(args) > 1)
            raise InputError(f"the module's forward cannot take it: {error}{hint}") from None
        names = calling.parameter_names(self._module, len(args))
        return dict(zip(names, args, strict=True)) | kwargs

    def _shapes(self, batch: Any) -> dict[str, tuple[int, ...]]:
        from terrace.frontends.pytorch import calling

        shapes = {}

        def note(name: str, value: Any) -> dict[str, Any]:
            if hasattr(value, "shape"):
                shapes[name] = tuple(value.shape)
            return {}

        calling.describe_arguments([], [], self._by_parameter(batch), note)
        return shapes

    def varying_shapes(self) -> dict[str, Sequence[int | str]]:
        """For a module, symbols for the sizes that vary. Those that vary together share one."""
        if self._module is None:
            return {}
        seen = []
        for number, batch in enumerate(self._batches):
            with naming_batch(number):
                seen.append(self._shapes(batch))
        symbols, found = dict[tuple[int, ...], str](), dict[str, Sequence[int | str]]()

        def dim(name: str, axis: int, sizes: tuple[int, ...]) -> int | str:
            if len(set(sizes)) == 1:
                return sizes[0]
            is_batch = axis == 0 and "batch" not in symbols.values()
            return symbols.setdefault(sizes, "batch" if is_batch else f"{name}_dim{axis}")

        for name, first in seen[0].items():
            shapes = [own[name] for own in seen if name in own and len(own[name]) == len(first)]
            if len(set(shapes)) > 1:
                axes = enumerate(zip(*shapes, strict=True))
                found[name] = [dim(name, axis, sizes) for axis, sizes in axes]
        return found

    def _feed(self, batch: Any, signature: Signature, constants: Iterable[str]) -> Feed:
        if self._module is not None:  # It was traced with its constants among its arguments.
            batch = self._by_parameter(batch)
        if isinstance(batch, Mapping):
            batch = {name: value for name, value in batch.items() if name not in constants}
        try:
            return as_feed(batch, signature)
        except InputError as error:
            has_more = isinstance(batch, tuple | list) and len(batch) > len(signature.inputs)
            raise InputError(f"{error}{_LABELS * has_more}") from None

    def feeds(self, signature: Signature, constants: Iterable[str]) -> list[Feed]:
        found = []
        for number, batch in enumerate(self._batches):
            with naming_batch(number):
                found.append(self._feed(batch, signature, constants))
        return found
