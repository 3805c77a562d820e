"""The names of a program's outputs, and the containers that they go back into."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, SymBoolArgument, SymFloatArgument
from torch.utils import _pytree as pytree

from terrace.cache_objects import is_cache, layers_of
from terrace.errors import UnsupportedError
from terrace.frontends.pytorch import calling, key_values, records
from terrace.loading.structure import Tree


class Results:
    def __init__(self, program: ExportedProgram) -> None:
        self._specs = [spec.arg for spec in program.graph_signature.output_specs]
        self._layout = program.call_spec.out_spec
        self.names: list[str | None] = []
        """The name of each leaf, or None for a constant."""
        remaining, positions = iter(self._specs), itertools.count()

        def leaf(name: str, _: Any) -> Tree:
            spec = next(remaining)
            if isinstance(spec, SymBoolArgument | SymFloatArgument):
                raise UnsupportedError(
                    f"the result {name or 'output'!r} is a Python bool or float that varies; "
                    "return it as a tensor"
                )
            if isinstance(spec, ConstantArgument):
                self.names.append(None)
                return calling.constant_tree(name, spec.value)
            self.names.append(name or "output")
            return {"tensor": next(positions)}

        self.tree = calling.describe(self._nested([object() for _ in self._specs]), "", leaf)

    def _nested(self, leaves: Sequence[Any]) -> Any:
        return pytree.tree_unflatten(leaves, self._layout)

    def cache_tensors(self) -> dict[str | None, list[Any]]:
        """The output names in each cache that is returned, by the argument that it came from."""
        caches = key_values.caches_in(self._nested(range(len(self.names))))
        return {
            key_values.argument_of(cache): pytree.tree_map(self.names.__getitem__, layers_of(cache))
            for cache in caches
        }

    def rebuilder(self, cache_arguments: Sequence[str]) -> Callable[[list[Any]], Any]:
        """It takes the outputs, then the updated object, or None, for each of `cache_arguments`."""
        constants = {n: s.value for n, s in enumerate(self._specs) if self.names[n] is None}
        count = len(self._specs)
        # A cache is a leaf, since torch can flatten one only while the model is traced.
        items, layout = pytree.tree_flatten(self._nested(range(count)), is_cache)

        if not constants and not any(map(is_cache, items)):
            # Most results are this simple, and torch's unflattening takes microseconds.
            if layout.is_leaf():
                return operator.itemgetter(0)
            if layout.type in (tuple, list) and all(x.is_leaf() for x in layout.children()):
                return layout.type

        has_records = records.has_records(layout)

        def rebuild(outputs: list[Any]) -> Any:
            given = iter(outputs)
            leaves = [constants[n] if n in constants else next(given) for n in range(count)]
            updated = dict[str | None, Any](zip(cache_arguments, given, strict=True))

            def value_of(item: Any) -> Any:
                if not is_cache(item):
                    return leaves[item]
                if (cache := updated.get(key_values.argument_of(item))) is not None:
                    return cache
                return key_values.new_cache(pytree.tree_map(leaves.__getitem__, layers_of(item)))

            result = pytree.tree_unflatten(map(value_of, items), layout)
            return records.with_objects(result) if has_records else result

        return rebuild
