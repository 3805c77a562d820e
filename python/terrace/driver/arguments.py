"""From the inputs that a caller gives in one piece to a model's arguments, and to its feed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from terrace.codegen.package import spec_of
from terrace.loading import arrays, complex_ports, containers, key_values, structure
from terrace_dialects.program import Signature

Feed = dict[str, np.ndarray]


def _listed(tree: Any) -> Any:
    if not isinstance(tree, _Branch):
        return tree
    items = {key: _listed(item) for key, item in tree.items()}
    is_list = items.keys() == set(map(str, range(len(items))))
    return [items[str(i)] for i in range(len(items))] if is_list else items


class _Branch(dict[str, Any]):
    pass


def as_arguments(inputs: Any, by_path: bool = False) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """With `by_path`, a feed's `images.0` is the first item of the argument `images`."""
    if not isinstance(inputs, Mapping):
        return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}
    root = _Branch()
    for name, value in inputs.items():
        *path, last = str(name).split(".") if by_path else [name]
        branch = root
        for key in path:
            if not isinstance(branch.setdefault(key, _Branch()), _Branch):
                return (), dict(inputs)
            branch = branch[key]
        branch[last] = value
    return (), {key: _listed(item) for key, item in root.items()}


def as_feed(inputs: Any, signature: Signature) -> Feed:
    """`inputs` is a dict by the names of inputs or of arguments, a tuple, or a lone tensor."""
    specs = list(map(spec_of, signature.inputs))
    names = [spec.name for spec in specs]
    if isinstance(inputs, Mapping) and inputs.keys() == set(names):
        values = [inputs[name] for name in names]
    else:
        nesting = signature.structure or structure.flat_structure(names, 1)
        given = structure.name_arguments(nesting, *as_arguments(inputs))
        values = key_values.flatten_arguments(
            nesting, containers.packed(nesting, given, specs), specs
        )
    pairs = complex_ports.to_library(signature.structure or {}, values, specs, allow_pairs=True)
    return dict(zip(names, map(arrays.as_input, pairs, specs), strict=True))
