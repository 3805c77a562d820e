"""Arguments that the source changes in place. The library gives their new values as outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from terrace.errors import InputError
from terrace.loading import arrays
from terrace.loading.complex_ports import as_pairs
from terrace.loading.manifest import Manifest


def _span(value: Any) -> tuple[int, int]:
    """The addresses of its first byte, and of the one after its last."""
    if isinstance(value, np.ndarray):
        return np.lib.array_utils.byte_bounds(value)
    if not arrays.is_torch_tensor(value) or not value.numel():
        return 0, 0
    last = sum((size - 1) * step for size, step in zip(value.shape, value.stride(), strict=True))
    return value.data_ptr(), value.data_ptr() + (last + 1) * value.element_size()


def check_can_change(manifest: Manifest, values: Sequence[Any]) -> None:
    for position, _ in manifest.structure["updates"]:
        value, name = values[position], manifest.inputs[position].name
        if not (
            value.flags.writeable if type(value) is np.ndarray else arrays.is_torch_tensor(value)
        ):
            raise InputError(f"the model changes {name!r}, so give a tensor or a writable array")
        start, end = _span(value)
        for other, (first, last) in zip(manifest.inputs, map(_span, values), strict=True):
            if other.name != name and first < end and start < last:
                raise InputError(f"the model changes {name!r}, which overlaps {other.name!r}")


def write_back(manifest: Manifest, values: Sequence[Any], outputs: list[Any]) -> list[Any]:
    """It gives the other outputs."""
    updates = manifest.structure["updates"]
    for old, new in updates:
        value, output = values[old], outputs[new]
        if arrays.is_torch_tensor(value):
            value.detach().copy_(output)
        else:
            as_pairs(value)[...] = arrays.as_input(as_pairs(output), manifest.inputs[old])
    return outputs[: -len(updates)]
