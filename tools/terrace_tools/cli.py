"""The `terrace` command."""

import json
import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console

import terrace
from terrace.loading.folder import read_manifest
from terrace_tools import feeds

app = typer.Typer(
    help="Compile PyTorch and ONNX models into native libraries, and run them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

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
    typer.Option("--input", "-i", help="NAME=FILE.npy, an .npz file, or the next input's .npy."),
]
Target = Annotated[
    str, typer.Option(help="cpu, cpu:NAME such as cpu:x86-64-v3, cuda or cuda:sm_80.")
]
Emulate = Annotated[bool, typer.Option("--emulate", help="Run a CUDA target's kernels on the CPU.")]
Threads = Annotated[
    int | None, typer.Option(help="By default, all cores that the process may use.")
]
Typical = Annotated[
    list[str] | None, typer.Option(help="The size to optimize a symbol of --shape for: batch=8.")
]
Winograd = Annotated[bool, typer.Option(help="Allow Winograd's faster, coarser convolution.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


@contextmanager
def _progress(message: str) -> Iterator[None]:
    console = Console(stderr=True)
    with console.status(message) if console.is_terminal else console.capture():
        yield


def _report(facts: dict[str, Any], lines: Sequence[str], as_json: bool) -> None:
    print(
        json.dumps(facts, indent=2, allow_nan=False, default=terrace.TensorSpec.to_json)
        if as_json
        else "\n".join(lines)
    )


def _json_values(array: np.ndarray) -> Any:
    """JSON has no NaN or infinity, so they are the strings that Python and JavaScript parse."""
    if array.dtype.kind in "biu":
        return array.tolist()
    numbers = array.astype(np.float64)
    values = numbers.astype(object)
    values[np.isnan(numbers)] = "NaN"
    values[numbers == np.inf] = "Infinity"
    values[numbers == -np.inf] = "-Infinity"
    return values.tolist()


def _signature_lines(
    inputs: Sequence[terrace.TensorSpec], outputs: Sequence[terrace.TensorSpec]
) -> list[str]:
    return [*(f"input   {spec}" for spec in inputs), *(f"output  {spec}" for spec in outputs)]


def _host_step_line(step: dict[str, Any]) -> str:
    source = f" for {step['source']}" if step["source"] else ""
    copies = f"{step['to_host']} copied to the host, {step['to_device']} back"
    return f"on host {step['does']}{source}: {copies}"


def _is_compiled(path: Path, shapes: dict[str, Any], target: str, emulate: bool = False) -> bool:
    """Refuses the flags that would have no effect on a compiled model."""
    if not os.path.isdir(path):
        return False
    if shapes or target != "cpu" or emulate:
        flag = "--shape" if shapes else "--emulate" if emulate else "--target"
        raise terrace.InputError(f"{path} is already compiled, so {flag} does not apply to it")
    return True


def _open(
    path: Path, shapes: dict[str, Any], target: str, threads: int | None, emulate: bool = False
) -> terrace.Model:
    if _is_compiled(path, shapes, target, emulate):
        return terrace.load(path, threads=threads)
    with _progress("Compiling"):
        return terrace.compile(path, shapes=shapes, target=target, threads=threads, emulate=emulate)


@app.command("compile")
def compile_model(
    source: Source,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, MODEL.terrace here.")
    ] = None,
    shape: Shapes = None,
    target: Target = "cpu",
    threads: Threads = None,
    cache: Annotated[bool, typer.Option(help="Reuse earlier compiles.")] = True,
    typical: Typical = None,
    dump_dir: Annotated[
        Path | None, typer.Option(help="Write the IR after each pass here.")
    ] = None,
    winograd: Winograd = True,
    tf32: Annotated[bool, typer.Option("--tf32", help="Let a GPU multiply f32 as tf32.")] = False,
    emulate: Emulate = False,
    as_json: Json = False,
) -> None:
    """Compile a model, and save it as a folder."""
    output = output or Path(f"{source.stem}.terrace")
    shapes = feeds.with_typical_sizes(feeds.parse_shapes(shape or ()), typical or ())
    options = terrace.Options(dump_dir=dump_dir, winograd=winograd, tf32=tf32)
    with _progress("Compiling"):
        model = terrace.compile(
            source,
            shapes=shapes,
            target=target,
            threads=threads,
            cache=cache,
            emulate=emulate,
            options=options,
        )
        model.save(output)
    facts = {"path": str(output), "inputs": model.inputs, "outputs": model.outputs}
    _report(facts, [*_signature_lines(model.inputs, model.outputs), f"saved   {output}"], as_json)


@app.command()
def tune(
    source: Source,
    seconds: Annotated[float, typer.Option(min=1, help="How long to search.")] = 60,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also save the tuned model here.")
    ] = None,
    shape: Shapes = None,
    typical: Typical = None,
    target: Target = "cpu",
    threads: Threads = None,
    winograd: Winograd = True,
    as_json: Json = False,
) -> None:
    """Search for faster schedules, which later compiles on this processor then use."""
    from terrace import cache

    shapes = feeds.with_typical_sizes(feeds.parse_shapes(shape or ()), typical or ())
    options = terrace.Options(winograd=winograd)
    model = terrace.compile(
        source, shapes=shapes, target=target, threads=threads, tune=seconds, options=options
    )
    facts = {"results": str(cache.location() / "tuning")}
    if output:
        model.save(output)
        facts["path"] = str(output)
    _report(facts, [f"{key:8}{value}" for key, value in facts.items()], as_json)


@app.command()
def run(
    path: AnyModel,
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[INPUT]...", help="The same as --input.")
    ] = None,
    inputs: Inputs = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the outputs to this .npz file.")
    ] = None,
    shape: Shapes = None,
    target: Target = "cpu",
    threads: Threads = None,
    emulate: Emulate = False,
    as_json: Json = False,
) -> None:
    """Run a model on arrays from files."""
    model = _open(path, feeds.parse_shapes(shape or ()), target, threads, emulate)
    results = model.run(feeds.read_feed([*(files or ()), *(inputs or ())], model.inputs))
    if output:
        feeds.write_npz(output, results)
    facts, lines = [], []
    for name, array in results.items():
        spec = terrace.TensorSpec(name, array.dtype, array.shape)
        facts.append(
            spec.to_json() | ({"values": _json_values(array)} if as_json and not output else {})
        )
        lines += [str(spec), *([] if output else [np.array2string(array, threshold=64)])]
    _report({"outputs": facts}, lines, as_json)


@app.command()
def bench(
    path: AnyModel,
    inputs: Inputs = None,
    shape: Shapes = None,
    target: Target = "cpu",
    threads: Threads = None,
    runs: Annotated[int, typer.Option(min=1, help="How many calls to time.")] = 50,
    as_json: Json = False,
) -> None:
    """Time a model. Without --input it gets random values, and a size that is not given is 1."""
    shapes = feeds.parse_shapes(shape or ())
    sizes_the_feed_only = os.path.isdir(path) and not inputs
    model = _open(path, {} if sizes_the_feed_only else shapes, target, threads)
    feed = (
        feeds.read_feed(inputs, model.inputs) if inputs else feeds.random_feed(model.inputs, shapes)
    )
    model.run(feed)
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        model.run(feed)
        times.append(1000 * (time.perf_counter() - started))
    used = [terrace.TensorSpec(name, array.dtype, array.shape) for name, array in feed.items()]
    median = statistics.median(times)
    facts = {
        "inputs": used,
        "threads": model.threads,
        "runs": runs,
        "median_ms": median,
        "min_ms": min(times),
    }
    summary = f"median  {median:.3f} ms of {runs} runs, with {model.threads} threads"
    _report(facts, [*_signature_lines(used, []), summary], as_json)


@app.command()
def inspect(
    path: AnyModel, shape: Shapes = None, target: Target = "cpu", as_json: Json = False
) -> None:
    """Show a model's inputs, outputs, target and size."""
    facts: dict[str, Any]
    shapes = feeds.parse_shapes(shape or ())
    if _is_compiled(path, shapes, target):
        manifest = read_manifest(path)
        facts = {
            key: getattr(manifest, key) for key in ("inputs", "outputs", "cpu", "weight_bytes")
        }
        if manifest.gpu:
            facts |= {"gpus": manifest.gpu.architectures, "host_steps": manifest.gpu.host_steps}
    else:
        from terrace import compiler
        from terrace.frontends.request import Request

        with _progress("Importing"):
            facts = compiler.summarize(Request(path, shapes=shapes), target)
    lines = _signature_lines(facts["inputs"], facts["outputs"])
    lines += [f"cpu     {facts['cpu']}", f"weights {facts['weight_bytes'] / 1e6:.1f} MB"]
    if "gpus" in facts:
        lines.append(f"gpus    {', '.join(facts['gpus'])}")
        lines += map(_host_step_line, facts["host_steps"])
    if "ops" in facts:
        lines.append(
            "ops     " + ", ".join(f"{count} {name}" for name, count in facts["ops"].items())
        )
    _report(facts, lines, as_json)


def main() -> None:
    try:
        app()
    except terrace.TerraceError as error:
        sys.exit(f"terrace: error: {error}")
    except MemoryError:
        sys.exit("terrace: error: out of memory")
