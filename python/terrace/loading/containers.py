"""Arguments that are sequences or optionals, as the tensors that a library takes for them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from terrace.errors import InputError
from terrace.loading import arrays
from terrace.loading.manifest import TensorSpec
from terrace.loading.structure import Tree


def packed(nesting: Tree, given: Mapping[str, Any], specs: Sequence[TensorSpec]) -> dict[str, Any]:
    """The arguments, with a list of its parts for each container. An optional may be left out."""
    found, trees = dict(given), dict(nesting["parameters"])
    for name, tree in trees.items():
        if "sequence" in tree and name in given:
            found[name] = _sequence(tree, given[name], name, specs)
        elif "optional" in tree:
            content, value = tree["optional"][1], given.get(name)
            if "sequence" in content:
                value = _sequence(content, [] if value is None else value, name, specs)
            elif value is None:
                value = _stand_in(specs[content["tensor"]], _known_sizes(trees, given, specs))
            found[name] = [np.array(given.get(name) is not None), value]
    return found


def _sequence(tree: Tree, items: Any, name: str, specs: Sequence[TensorSpec]) -> list[Any]:
    if not isinstance(items, list | tuple):
        raise InputError(f"{name!r} must be a list of arrays, not a {type(items).__name__}")
    values, shapes = (specs[part["tensor"]] for part in tree["sequence"])
    rank = int(shapes.shape[1])
    parts = []
    for position, item in enumerate(items):
        spec = TensorSpec(f"{name}.{position}", values.dtype, ("?",) * rank)
        parts.append(part := arrays.as_input(item, spec))
        if part.ndim != rank:
            raise InputError(f"input {spec.name!r} has shape {part.shape}, but needs rank {rank}")
    flat = np.concatenate([np.empty(0, values.dtype), *(part.ravel() for part in parts)])
    table = np.array([part.shape for part in parts], np.int64).reshape(len(parts), rank)
    # A call gives results of its arguments' kind.
    return [arrays.to_torch(flat) if any(map(arrays.is_torch_tensor, items)) else flat, table]


def _known_sizes(
    trees: Mapping[str, Tree], given: Mapping[str, Any], specs: Sequence[TensorSpec]
) -> dict[int | str, int]:
    sizes: dict[int | str, int] = {}
    for name, tree in trees.items():
        leaf = tree["optional"][1] if "optional" in tree else tree
        if "tensor" in leaf and (value := given.get(name)) is not None:
            spec = specs[leaf["tensor"]]
            array = value if hasattr(value, "shape") else arrays.as_input(value, spec)
            sizes.update(zip(spec.shape, array.shape, strict=False))
    return sizes


def _stand_in(spec: TensorSpec, sizes: Mapping[int | str, int]) -> np.ndarray:
    """The values of an absent tensor are not read, but its sizes must agree with the others'."""
    return np.zeros([n if isinstance(n, int) else sizes.get(n, 1) for n in spec.shape], spec.dtype)
