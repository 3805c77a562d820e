"""The public functions. The compiler's own packages are imported only when one is called."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from terrace.errors import InputError, ResourceError
from terrace.loading.model import Model, checked_threads
from terrace.options import Dim, Options
from terrace.quantized import QuantizedModel
from terrace.report import Report

if TYPE_CHECKING:
    from terrace.debugging.subject import Subject
    from terrace.driver.compiler import Settings
    from terrace.frontends.request import Request

Shapes = Mapping[str, Sequence[int | str | Dim]]
_COMPILER_PACKAGES = ("torch_mlir", "llvmlite", "sympy", "safetensors", "ml_dtypes")


def _require_the_compiler() -> None:
    if missing := [name for name in _COMPILER_PACKAGES if not find_spec(name)]:
        raise ResourceError(
            f"compiling needs {', '.join(missing)}; install Terrace with its dependencies"
        )


def _options(given: object) -> Options:
    if given is not None and not isinstance(given, Options):
        raise InputError(f"options must be a terrace.Options, not a {type(given).__name__}")
    return given or Options()


def _settings(
    request: "Request",
    target: str | Sequence[str],
    options: Options,
    threads: int | None = 1,
    emulate: bool = False,
) -> "Settings":
    from terrace.codegen.targets import best_first
    from terrace.driver import compiler, placement

    names = ",".join(best_first(target))
    is_for_a_real_gpu = names.startswith("cuda") and not emulate
    device = (placement.gpu_of(request) or 0) if is_for_a_real_gpu else 0
    return compiler.Settings(names, options, checked_threads(threads), bool(emulate), device)


def compile(
    source: Any,
    example_inputs: Sequence[Any] | None = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    state: Mapping[str, str] | None = None,
    seed: int | None = None,
    target: str | Sequence[str] = "cpu",
    threads: int | None = None,
    cache: bool = True,
    tune: float = 0,
    emulate: bool = False,
    options: Options | None = None,
) -> Model:
    """Compile a model into a native library, and load it.

    Args:
        source: An `nn.Module`, an `ExportedProgram`, TorchScript, an `onnx.ModelProto`, a
            `QuantizedModel`, or the path of an ONNX, `.pt2`, TorchScript or `.mlir` file.
        example_inputs: Positional arguments to trace a module with.
        example_kwargs: Keyword arguments to trace a module with.
        shapes: Input name to dimensions. An `int` fixes a size; a `str` or a `Dim` names a symbol.
        constants: Input name to a value that is fixed at compile time. It stops being an input.
        outputs: The names to compute, when they are not the model's own outputs.
        state: Input name to the output that the next call would be given there. The model then
            keeps that tensor itself, and both stop being ports.
        seed: Decides the sequence of values that random ops draw, call after call. By default, 0.
        target: `"cpu"` for this machine, `"cpu:<name>"` such as `"cpu:x86-64-v3"`, `"cuda"`, or
            `"cuda:sm_80"`. A model for hardware that is not here can be saved, but not called.
            With a list of CPU targets, the model runs the best one that the machine can.
            A GPU model is loaded on the GPU that a PyTorch source or its examples are on.
        threads: How many threads a call uses. By default, the cores that this process may use.
        cache: Whether to reuse, and to keep, earlier compiles.
        tune: Seconds to search for faster schedules. Later compiles use what is found.
        emulate: Whether to run a CUDA target's kernels on the CPU, to check their numbers.
        options: The rarer switches.
    """
    _require_the_compiler()
    from terrace.driver import shortcut

    if isinstance(tune, bool) or not isinstance(tune, Real) or not 0 <= float(tune) < math.inf:
        raise InputError(f"tune must be a number of seconds, not {tune!r}")
    options = _options(options)
    given = example_inputs, example_kwargs, shapes, constants, outputs, state, seed, emulate
    entry = shortcut.entry_for(source, target, options, *given) if cache and not tune else None
    if entry and (model := shortcut.open_model(entry, checked_threads(threads))):
        return model
    from terrace.driver import compiler
    from terrace.frontends.request import Request

    request = Request(
        source,
        example_inputs,
        example_kwargs,
        shapes,
        constants,
        outputs,
        options.decompositions,
        state,
        seed,
    )
    settings = _settings(request, target, options, threads, emulate)
    return compiler.build(request, settings, cache, tune, entry)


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
    state: Mapping[str, str] | None = None,
    seed: int | None = None,
    target: str = "cpu",
    options: Options | None = None,
) -> str:
    """The model's IR, as text, after the phase `until`.

    The phases are import, simplify, legalize, fuse, tile, bufferize, vectorize and llvm. With a
    path in `weights`, the weights are written there, and `compile` accepts a file with the text.
    The other arguments are those of `compile`.
    """
    _require_the_compiler()
    from terrace.driver import compiler
    from terrace.frontends.request import Request

    options = _options(options)
    request = Request(
        source,
        example_inputs,
        example_kwargs,
        shapes,
        constants,
        outputs,
        options.decompositions,
        state,
        seed,
    )
    return compiler.lower(request, _settings(request, target, options), until, weights)


def quantize(
    source: Any,
    calibration: Iterable[Any],
    *,
    keep_float: str | Iterable[str] = (),
    shapes: Shapes | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
    options: Options | None = None,
) -> QuantizedModel:
    """Make an int8 model of a float one. The result is a source for `compile` and the rest.

    Args:
        calibration: Batches of real inputs, each a tuple of arguments, a dict by name, or a lone
            tensor. It is read once. A module is traced with the first batch, and its sizes that
            vary among the batches become symbols, unless `shapes` gives that input's.
        keep_float: Names, or patterns such as `"layer4.*"`, of the layers to leave as they are.
        options: Only `decompositions` applies. The others are for compiling the result.

    The other arguments are those of `compile`.
    """
    _require_the_compiler()
    from terrace.driver.compiler import Settings
    from terrace.frontends.request import Request
    from terrace.quantization import quantizer
    from terrace.quantization.batches import Batches

    options = _options(options)
    if options != Options(decompositions=options.decompositions):
        raise InputError("quantize takes no option but decompositions; give the others to compile")
    settings, batches = Settings(threads=checked_threads(threads)), Batches(calibration, source)
    if shapes is None or isinstance(shapes, Mapping):
        shapes = {**batches.varying_shapes(), **(shapes or {})}
    request = Request(source, *batches.example, shapes, constants, outputs, options.decompositions)
    return quantizer.quantize(request, batches, keep_float, settings)


def _subject(
    source: Any,
    inputs: Any,
    shapes: Shapes | None,
    constants: Mapping[str, Any] | None,
    target: str,
    threads: int | None,
    emulate: bool,
    options: Options | None,
) -> "Subject":
    _require_the_compiler()
    from terrace.debugging.subject import Subject
    from terrace.driver.arguments import as_arguments
    from terrace.frontends.request import Request

    options = _options(options)
    args, kwargs = (None, None) if inputs is None else as_arguments(inputs, by_path=True)
    request = Request(source, args, kwargs, shapes, constants, None, options.decompositions)
    subject = Subject(request, _settings(request, target, options, threads, emulate))
    if inputs is not None:
        subject.take_inputs(inputs)
    return subject


def dump(
    source: Any,
    inputs: Any = None,
    *,
    names: str | Sequence[str] | None = None,
    shapes: Shapes | None = None,
    constants: Mapping[str, Any] | None = None,
    target: str = "cpu",
    threads: int | None = None,
    emulate: bool = False,
    options: Options | None = None,
) -> dict[str, np.ndarray]:
    """The source's tensors as Terrace computes them, by name, in graph order and source layout.

    Args:
        inputs: A dict from input name to array, or a tuple of arguments. By default, random ones.
        names: Names, or patterns such as `"layer1.*"`. By default, every tensor.

    The other arguments are those of `compile`.
    """
    subject = _subject(source, inputs, shapes, constants, target, threads, emulate, options)
    return subject.dump(names)


def verify(
    source: Any,
    inputs: Any = None,
    *,
    reference: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    reproducer: str | os.PathLike[str] | None = None,
    shapes: Shapes | None = None,
    constants: Mapping[str, Any] | None = None,
    target: str = "cpu",
    threads: int | None = None,
    emulate: bool = False,
    options: Options | None = None,
) -> Report:
    """Compare Terrace with the source's framework, and find the first tensor that differs.

    Args:
        inputs: A dict from input name to array, or a tuple of arguments. By default, random ones.
        reference: Tensor name to its right value, to compare with in place of the framework.
        tolerance: The error allowed, as a share of a tensor's largest value. 1e-4 for f32.
        reproducer: A folder in which to write the smallest part of the model that fails.

    The other arguments are those of `compile`.
    """
    subject = _subject(source, inputs, shapes, constants, target, threads, emulate, options)
    from terrace.debugging import verification

    return verification.verify(subject, reference, tolerance, reproducer)
