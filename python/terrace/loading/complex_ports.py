"""Complex arguments and results. The library has each as real pairs, which is the same memory."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from terrace.errors import InputError
from terrace.loading import arrays
from terrace.loading.manifest import TensorSpec
from terrace.loading.structure import Tree


def as_pairs(value: Any) -> Any:
    """A complex tensor or array as a real one with a last axis of 2. Anything else stays."""
    if arrays.is_torch_tensor(value) and value.is_complex():
        return sys.modules["torch"].view_as_real(value.detach().resolve_conj())
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "c":
        return np.asarray(value)[..., None].view(value.real.dtype)
    return value


def from_pairs(pairs: Any) -> Any:
    if arrays.is_torch_tensor(pairs):
        # The strides of an empty tensor may be any, and PyTorch would refuse some.
        dense = pairs if pairs.numel() else pairs.new_empty(pairs.shape)
        return sys.modules["torch"].view_as_complex(dense)
    return pairs.view(np.result_type(pairs.dtype, np.complex64))[..., 0]


def _argument(value: Any, spec: TensorSpec, allow_pairs: bool) -> Any:
    wanted = np.result_type(spec.dtype, np.complex64)
    if not hasattr(value, "dtype"):
        try:
            value = np.array(value, wanted)
        except arrays.UNREADABLE as error:
            raise arrays.unreadable(value, spec, error) from None
    found = getattr(value.dtype, "name", None) or str(value.dtype).removeprefix("torch.")
    if found == wanted.name:
        is_known = arrays.is_torch_tensor(value) or isinstance(value, np.ndarray)
        return as_pairs(value if is_known else arrays.from_another_library(value))
    if allow_pairs and found == spec.dtype.name:
        return value
    raise InputError(f"input {spec.name!r} has dtype {found}, but a tensor of {wanted} is expected")


def to_library(
    structure: Tree, values: Sequence[Any], specs: Sequence[TensorSpec], allow_pairs: bool = False
) -> Sequence[Any]:
    """The inputs in order, with the complex ones as pairs."""
    if not (positions := structure.get("complex_inputs")):
        return values
    return [
        _argument(value, specs[at], allow_pairs) if at in positions else value
        for at, value in enumerate(values)
    ]


def from_library(structure: Tree, outputs: list[Any]) -> list[Any]:
    if not (positions := structure.get("complex_outputs")):
        return outputs
    return [from_pairs(x) if at in positions else x for at, x in enumerate(outputs)]
