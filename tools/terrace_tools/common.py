"""The flags that commands share, and what they do with them."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console

import terrace
from terrace.frontends.file_kinds import is_from_hugging_face
from terrace.loading.arrays import write_npz
from terrace.loading.manifest import plain_dtype
from terrace.loading.text import printable_lines
from terrace_tools import feeds

Source = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An ONNX, .pt2, TorchScript or .mlir file.")
]
AnyModel = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A compiled model, or a source to compile.")
]
Shapes = Annotated[
    list[str] | None, typer.Option("--shape", help="An input's shape: x=batch,3,224,224.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", help="[NAME=]FILE, for an .npy, .npz or ONNX .pb file."),
]
Target = Annotated[
    str,
    typer.Option(
        help="cpu, cpu:NAME such as cpu:x86-64-v3, cuda or cuda:sm_80.",
        callback=lambda name: name.lower(),
    ),
]
Emulate = Annotated[bool, typer.Option("--emulate", help="Run a CUDA target's kernels on the CPU.")]
Threads = Annotated[
    int | None, typer.Option(help="By default, all cores that the process may use.")
]
Typical = Annotated[
    list[str] | None, typer.Option(help="The size to optimize a symbol of --shape for: batch=8.")
]
Winograd = Annotated[bool, typer.Option(help="Allow Winograd's faster, coarser convolution.")]
Precision = Annotated[
    str | None, typer.Option(help="f16 or bf16, to round the factors of f32 contractions to.")
]
Weights = Annotated[
    str | None, typer.Option(help="int8 or int4, to store the weights of matmuls in.")
]
Tf32 = Annotated[bool, typer.Option("--tf32", help="Let a GPU multiply f32 as tf32.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


@contextmanager
def progress(message: str) -> Iterator[None]:
    console = Console(stderr=True)
    with console.status(message) if console.is_terminal else console.capture():
        yield


def report(facts: dict[str, Any], lines: Sequence[str], as_json: bool) -> None:
    print(
        json.dumps(facts, indent=2, allow_nan=False, default=terrace.TensorSpec.to_json)
        if as_json
        else printable_lines("\n".join(lines))
    )


def json_values(array: np.ndarray) -> Any:
    """JSON has no NaN or infinity, so they are the strings that Python and JavaScript parse."""
    if plain_dtype(array.dtype).kind in "biu":
        return array.tolist()
    numbers = array.astype(np.float64)
    values = numbers.astype(object)
    values[np.isnan(numbers)] = "NaN"
    values[numbers == np.inf] = "Infinity"
    values[numbers == -np.inf] = "-Infinity"
    return values.tolist()


def signature_lines(
    inputs: Sequence[terrace.TensorSpec], outputs: Sequence[terrace.TensorSpec]
) -> list[str]:
    return [*(f"input   {spec}" for spec in inputs), *(f"output  {spec}" for spec in outputs)]


def size_notes(symbols: Sequence[str]) -> list[str]:
    return [f"note    {name!r} is taken to be 1; give its size with --shape" for name in symbols]


def is_compiled(
    path: Path,
    shapes: dict[str, Any],
    target: str,
    options: terrace.Options,
    emulate: bool = False,
) -> bool:
    """Refuses the flags that would have no effect on a compiled model."""
    if not os.path.isdir(path) or is_from_hugging_face(path):
        return False
    flags = {"shape": shapes, "emulate": emulate, "target": target != "cpu"}
    flags |= {"precision": options.precision, "weights": options.weights}
    if flag := next(filter(flags.get, flags), None):
        raise terrace.InputError(f"{path} is already compiled, so --{flag} does not apply to it")
    return True


def open_model(
    path: Path,
    shapes: dict[str, Any],
    target: str,
    threads: int | None,
    options: terrace.Options,
    emulate: bool = False,
) -> terrace.Model:
    if is_compiled(path, shapes, target, options, emulate):
        return terrace.load(path, threads=threads)
    with progress("Compiling"):
        return terrace.compile(
            path, shapes=shapes, target=target, threads=threads, emulate=emulate, options=options
        )


def open_with_feed(
    path: Path,
    inputs: list[str],
    shape: list[str],
    target: str,
    threads: int | None,
    options: terrace.Options,
) -> tuple[terrace.Model, dict[str, np.ndarray], dict[str, Any], list[str]]:
    """Without `inputs`, the feed is random. The facts and the lines say what sizes it has."""
    shapes = feeds.parse_shapes(shape)
    sizes_the_feed_only = os.path.isdir(path) and not inputs
    model = open_model(path, {} if sizes_the_feed_only else shapes, target, threads, options)
    feed = (
        feeds.read_feed(inputs, model.inputs) if inputs else feeds.random_feed(model.inputs, shapes)
    )
    used = [terrace.TensorSpec(name, array.dtype, array.shape) for name, array in feed.items()]
    assumed = [] if inputs else feeds.unsized_symbols(model.inputs, shapes)
    facts = {"inputs": used, "assumed": dict.fromkeys(assumed, 1)}
    return model, feed, facts, [*signature_lines(used, []), *size_notes(assumed)]


def show_arrays(
    key: str, results: dict[str, np.ndarray], output: Path | None, as_json: bool
) -> None:
    """Their values go to `output`, or else are printed."""
    if output:
        write_npz(output, results)
    facts, lines = [], []
    for name, array in results.items():
        spec = terrace.TensorSpec(name, array.dtype, array.shape)
        facts.append(
            spec.to_json() | ({"values": json_values(array)} if as_json and not output else {})
        )
        lines += [str(spec), *([] if output else [np.array2string(array, threshold=64)])]
    report({key: facts}, lines, as_json)
