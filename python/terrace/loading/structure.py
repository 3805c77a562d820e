"""How a source's arguments and results nest around the library's flat inputs and outputs.

The structure is JSON: `{"positional": n, "parameters": [[name, tree], ...], "result": tree}`. The
first `n` parameters may be given by position. A tree is an object with one of these keys:

- `tensor`: the position of an input or output
- `list`, `tuple`: trees
- `sequence`: the trees of its elements' values, end to end, and of their shapes, one in each row
- `optional`: the trees of a flag that says whether it is present, and of its content
- `ranked`: the trees of a result with leading axes of size 1, and of the rank that it really has
- `dict`: pairs of a key and a tree. A key that is a list stands for a tuple.
- `constant`: a value that was fixed when the model was traced
- `ignored`: an input that `constants` has replaced

An optional key, `caches`, names the parameters that are key-value caches. For each of a cache's
layers it gives `{"keys": n, "values": n}`, the positions of the outputs that replace those.
Another, `updates`, pairs the position of each input that the source changes in place with that of
the output that is its new value. Those outputs are the last, and are not in the result.
`complex_inputs` and `complex_outputs` list the positions of the ports that hold complex numbers.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from terrace.errors import InputError

Tree = dict[str, Any]


def flat_structure(input_names: Sequence[str], output_count: int) -> Tree:
    """One parameter for each input. The result is a lone tensor, or a tuple of several."""
    outputs = [{"tensor": position} for position in range(output_count)]
    return {
        "positional": len(input_names),
        "parameters": [[name, {"tensor": position}] for position, name in enumerate(input_names)],
        "result": outputs[0] if output_count == 1 else {"tuple": outputs},
    }


def _renumbered(tree: Tree, kept: Sequence[int]) -> Tree | None:
    ((kind, content),) = tree.items()
    if kind == "tensor":
        return {kind: kept.index(content)} if content in kept else None
    if kind in ("constant", "ignored") or not content:
        return tree
    if kind == "dict":
        items: list[Any] = [[key, new] for key, old in content if (new := _renumbered(old, kept))]
    else:
        items = [new for old in content if (new := _renumbered(old, kept))]
    return {kind: items} if items else None


def with_only(structure: Tree, inputs: Sequence[int], outputs: Sequence[int]) -> Tree:
    """Without the other tensors, and the containers that held only those."""
    trees = [[name, _renumbered(tree, inputs)] for name, tree in structure["parameters"]]
    result = _renumbered(structure["result"], outputs) or {"constant": None}
    updates = [
        [inputs.index(old), outputs.index(new)]
        for old, new in structure.get("updates", ())
        if old in inputs and new in outputs
    ]
    optional = {"updates": updates} | {
        key: [kept.index(old) for old in structure.get(key, ()) if old in kept]
        for key, kept in (("complex_inputs", inputs), ("complex_outputs", outputs))
    }
    return {key: entries for key, entries in optional.items() if entries} | {
        "positional": sum(tree is not None for _, tree in trees[: structure["positional"]]),
        "parameters": [entry for entry in trees if entry[1]],
        "result": result["tuple"][0] if len(result.get("tuple", ())) == 1 else result,
    }


def takes_only_tensors(structure: Tree) -> bool:
    """Whether the arguments, given by position, are the inputs as they stand."""
    trees = [tree for _, tree in structure["parameters"]]
    return trees == [{"tensor": position} for position in range(structure["positional"])]


def check_structure(structure: Tree, input_count: int, output_count: int) -> None:
    """Raise one of Python's own errors at load, for damage that would otherwise fail a call."""
    inputs = [n for _, tree in structure["parameters"] for n in _positions(tree)]
    layers = [layer for cache in dict(structure.get("caches", {})).values() for layer in cache]
    updates = [layer[part] for layer in layers for part in ("keys", "values")]
    updates += [new for old, new in structure.get("updates", ()) if old in inputs]
    if (
        not isinstance(structure["positional"], int)
        or set(inputs) != set(range(input_count))
        or not set(structure.get("complex_inputs", ())) <= set(inputs)
        or not set(structure.get("complex_outputs", ())) <= set(range(output_count))
        or not {*_positions(structure["result"]), *updates} <= set(range(output_count))
    ):
        raise ValueError("the structure disagrees with the inputs and outputs")


def _positions(tree: Tree) -> list[int]:
    ((kind, content),) = tree.items()
    if kind == "tensor":
        return [content]
    if kind in ("constant", "ignored"):
        return []
    items = [item for _, item in content] if kind == "dict" else content
    return [position for item in items for position in _positions(item)]


def _key(stored: Any) -> Any:
    return tuple(map(_key, stored)) if isinstance(stored, list) else stored


def _is_the_constant(value: Any, constant: Any) -> bool:
    """A NaN differs even from itself."""
    return isinstance(value, type(constant) | int | float) and (
        value == constant or (value != value and constant != constant)
    )


def _expected(structure: Tree) -> str:
    names = ", ".join(repr(name) for name, _ in structure["parameters"])
    return f"the model takes {names or 'no arguments'}"


def name_arguments(
    structure: Tree, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    parameters = dict(structure["parameters"])
    if len(args) > structure["positional"]:
        raise InputError(f"{len(args)} positional arguments were given, but {_expected(structure)}")
    given = dict(zip(parameters, args, strict=False))
    for name in kwargs:
        if name in given or name not in parameters:
            problem = "was given twice" if name in given else "is unknown"
            raise InputError(f"the argument {name!r} {problem}; {_expected(structure)}")
    return given | dict(kwargs)


def flatten_arguments(structure: Tree, given: Mapping[str, Any]) -> list[Any]:
    """The value of each input, in order."""
    found: dict[int, Any] = {}
    for name, tree in structure["parameters"]:
        if name in given:
            _collect(tree, given[name], name, found)
        elif "constant" not in tree:
            raise InputError(f"the argument {name!r} is missing; {_expected(structure)}")
    return [found[position] for position in range(len(found))]


def _collect(tree: Tree, value: Any, path: str, found: dict[int, Any]) -> None:
    ((kind, content),) = tree.items()
    if kind == "tensor":
        found[content] = value
    elif kind == "constant":
        if not _is_the_constant(value, content):
            raise InputError(f"{path!r} was fixed at {content!r} when the model was compiled")
    elif kind == "dict":
        keys = [_key(key) for key, _ in content]
        if not isinstance(value, Mapping) or set(value) != set(keys):
            raise InputError(f"{path!r} must be a dict with the keys {keys}")
        for key, (_, item) in zip(keys, content, strict=True):
            _collect(item, value[key], f"{path}.{key}", found)
    elif kind != "ignored":
        if not isinstance(value, list | tuple) or len(value) != len(content):
            raise InputError(f"{path!r} must be a {kind} of length {len(content)}")
        for position, item in enumerate(content):
            _collect(item, value[position], f"{path}.{position}", found)


def build_result(tree: Tree, outputs: Sequence[Any]) -> Any:
    ((kind, content),) = tree.items()
    if kind == "tensor":
        return outputs[content]
    if kind == "constant":
        return content
    if kind == "dict":
        return {_key(key): build_result(item, outputs) for key, item in content}
    items = [build_result(item, outputs) for item in content]
    return _RESULTS.get(kind, tuple)(items)


def _elements(parts: Sequence[Any]) -> list[Any]:
    values, shapes = parts
    elements, start = [], 0
    for shape in shapes.tolist():
        elements.append(values[start : (start := start + math.prod(shape))].reshape(shape))
    return elements


_RESULTS: dict[str, Callable[[list[Any]], Any]] = {
    "list": list,
    "sequence": _elements,
    "optional": lambda parts: parts[1] if parts[0] else None,
    "ranked": lambda parts: parts[0].reshape(parts[0].shape[parts[0].ndim - int(parts[1]) :]),
}
