"""The inputs that a model is tuned on, and checked on when none are given."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch_mlir import ir

from terrace.codegen.package import spec_of
from terrace.errors import InputError
from terrace.frontends.request import Request
from terrace.loading import arrays, complex_ports, structure
from terrace_dialects import dtypes, program


def _examples(signature: program.Signature, request: Request) -> Sequence[Any]:
    if request.example_inputs is not None or request.example_kwargs:
        tree = signature.structure or structure.flat_structure(
            [port.name for port in signature.inputs], len(signature.outputs)
        )
        with suppress(InputError):  # Those of a module include its `constants`.
            given = structure.name_arguments(
                tree, request.example_inputs or (), request.example_kwargs
            )
            return list(map(complex_ports.as_pairs, structure.flatten_arguments(tree, given)))
    return [None] * len(signature.inputs)


def typical_feed(
    module: ir.Module, request: Request, integers_below: int = 1
) -> dict[str, np.ndarray]:
    """The examples, where they have the typical sizes. Else random numbers, and trues."""
    signature, typical = program.Signature.of(module), program.typical_sizes(module)
    assert signature
    feed, generator = {}, np.random.default_rng(0)
    for port, example in zip(signature.inputs, _examples(signature, request), strict=True):
        sizes, dtype = port.type.shape, port.type.dtype
        shape = tuple(n if isinstance(n, int) else program.typical_size(n, typical) for n in sizes)
        if example is not None and tuple(np.shape(example)) == shape:
            feed[port.name] = arrays.as_input(example, spec_of(port))
        elif dtypes.is_float(dtype):
            feed[port.name] = np.asarray(generator.uniform(-1, 1, shape)).astype(dtype)
        else:
            numbers = generator.integers(integers_below, size=shape) + (dtype == dtypes.BOOL)
            feed[port.name] = np.asarray(numbers).astype(dtype)
    return feed
