"""Cases that test a family of PyTorch rules against eager PyTorch.

A case is a function of several related expressions, since tracing one has a fixed cost.
"""

import inspect
import math
from dataclasses import dataclass
from unittest import mock

import pytest
import torch

import terrace
import terrace.frontends.pytorch.rules
from support.torch_models import Function, assert_matches_eager, tensor
from terrace.frontends.pytorch import registry

aten = torch.ops.aten
INF, NAN = math.inf, math.nan
SPECIAL = [NAN, INF, -INF, 0.0, -0.0, 0.5, 2.5, -2.5, 1.0, -1.0, 1.5, 7.0, -0.25]


@dataclass(frozen=True)
class Case:
    """Each input is a tensor, or a shape that may end with a dtype. Other strings are symbols."""

    function: object
    inputs: tuple
    dtype: str
    sizes: dict

    def _read(self, spec):
        has_dtype = spec and isinstance(spec[-1], str) and spec[-1] not in self.sizes
        return (spec[:-1], spec[-1]) if has_dtype else (spec, self.dtype)

    def _make(self, spec, symbols, seed):
        if isinstance(spec, torch.Tensor):
            return spec
        shape, dtype = self._read(spec)
        return tensor(*(symbols.get(size, size) for size in shape), dtype=dtype, seed=seed)

    def calls(self):
        """One tuple of arguments for each value of the symbols. The first is traced."""
        rows = list(zip(*self.sizes.values(), strict=True)) or [()]
        bindings = [dict(zip(self.sizes, row, strict=True)) for row in rows]
        return [
            tuple(self._make(spec, symbols, seed) for seed, spec in enumerate(self.inputs))
            for symbols in bindings
        ]

    def shapes(self):
        specs = zip(inspect.signature(self.function).parameters, self.inputs, strict=True)
        return {name: self._read(spec)[0] for name, spec in specs if isinstance(spec, tuple)}


def families():
    """The names of the rules for PyTorch's own ops in each module of the `rules` package."""
    found = {}
    for name, function in registry.RULES.items():
        if name.startswith(("aten.", "complex.", "quantized_decomposed.")):
            found.setdefault(function.__module__.rpartition(".")[2], set()).add(name)
    return found


class Cases:
    """A decorator that collects one file's cases.

    Each file checks that it reaches its own family's rules, so no process traces a case twice.
    """

    def __init__(self, family=None):
        self.family, self.rows, self._reached = family, {}, {}
        self._slow = set()

    def __call__(self, *inputs, dtypes="float32", slow=False, **sizes):
        def register(function):
            for dtype in dtypes.split():
                kind = dtype if isinstance(inputs[0], tuple) else "values"
                name = "-".join([function.__name__, kind, *sizes])
                assert name not in self.rows
                self.rows[name] = Case(function, inputs, dtype, sizes)
                self._slow.update([name] * slow)
            return function

        return register

    def _recording(self, name):
        reached = self._reached[name] = set()

        def apply(rule, *arguments, original=registry.apply):
            reached.add(rule)
            return original(rule, *arguments)

        return mock.patch.object(registry, "apply", apply)

    def comparison_test(self):
        rows = [pytest.param(n, marks=[pytest.mark.slow] * (n in self._slow)) for n in self.rows]

        @pytest.mark.parametrize("name", rows)
        def test(name):
            row = self.rows[name]
            with self._recording(name):
                assert_matches_eager(row.function, *row.calls(), shapes=row.shapes())

        return test

    def coverage_test(self):
        def test():
            for name in self.rows.keys() - self._reached.keys():
                row = self.rows[name]
                with self._recording(name):
                    module = Function(row.function)
                    terrace.lower(module, row.calls()[0], shapes=row.shapes(), until="import")
            unused = families()[self.family].difference(*self._reached.values())
            assert not unused, f"no case reaches {', '.join(sorted(unused))}"

        return test
