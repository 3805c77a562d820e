"""`compile` and `lower`. The compiler's own packages are imported only when one is called."""

import math
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from terrace.errors import InputError
from terrace.loading.model import Model, thread_count
from terrace.options import Dim, Options

Shapes = Mapping[str, Sequence[int | str | Dim]]


def _options(given: object) -> Options:
    if given is not None and not isinstance(given, Options):
        raise InputError(f"options must be a terrace.Options, not a {type(given).__name__}")
    return given or Options()


def compile(
    source: Any,
    example_inputs: Sequence[Any] | None = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    target: str = "cpu",
    threads: int | None = None,
    cache: bool = True,
    tune: float = 0,
    emulate: bool = False,
    options: Options | None = None,
) -> Model:
    """Compile a model into a native library, and load it.

    Args:
        source: An `nn.Module`, an `ExportedProgram`, TorchScript, an `onnx.ModelProto`, or the
            path of an ONNX, `.pt2`, TorchScript or `.mlir` file.
        example_inputs: Positional arguments to trace a module with.
        example_kwargs: Keyword arguments to trace a module with.
        shapes: Input name to dimensions. An `int` fixes a size; a `str` or a `Dim` names a symbol.
        constants: Input name to a value that is fixed at compile time. It stops being an input.
        outputs: The names to compute, when they are not the model's own outputs.
        target: `"cpu"` for this machine, `"cpu:<name>"` such as `"cpu:x86-64-v3"`, `"cuda"`, or
            `"cuda:sm_80"`. A model for hardware that is not here can be saved, but not called.
        threads: How many threads a call uses. By default, the cores that this process may use.
        cache: Whether to reuse, and to keep, earlier compiles.
        tune: Seconds to search for faster schedules. Later compiles use what is found.
        emulate: Whether to run a CUDA target's kernels on the CPU, to check their numbers.
        options: The rarer switches.
    """
    from terrace import compiler
    from terrace.frontends.request import Request

    if isinstance(tune, bool) or not isinstance(tune, Real) or not 0 <= float(tune) < math.inf:
        raise InputError(f"tune must be a number of seconds, not {tune!r}")
    options = _options(options)
    request = Request(
        source, example_inputs, example_kwargs, shapes, constants, outputs, options.decompositions
    )
    return compiler.build(
        request, target, thread_count(threads), cache, tune, bool(emulate), options
    )


def lower(
    source: Any,
    example_inputs: Sequence[Any] | None = None,
    *,
    until: str,
    weights: str | os.PathLike[str] | None = None,
    example_kwargs: Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    target: str = "cpu",
    options: Options | None = None,
) -> str:
    """The model's IR, as text, after the phase `until`.

    The phases are import, simplify, legalize, fuse, tile, bufferize, vectorize and llvm. With a
    path in `weights`, the weights are written there, and `compile` accepts a file with the text.
    The other arguments are those of `compile`.
    """
    from terrace import compiler
    from terrace.frontends.request import Request

    options = _options(options)
    request = Request(
        source, example_inputs, example_kwargs, shapes, constants, outputs, options.decompositions
    )
    return compiler.lower(request, target, until, weights, options)
