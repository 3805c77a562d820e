"""The `terrace` command."""

import statistics
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

import terrace
from terrace.loading.text import printable_lines
from terrace_tools import debugging, feeds, inspection, kernels, quantizing
from terrace_tools.common import (
    AnyModel,
    Emulate,
    Inputs,
    Json,
    Precision,
    Shapes,
    Source,
    Target,
    Tf32,
    Threads,
    Typical,
    Weights,
    Winograd,
    open_model,
    open_with_feed,
    progress,
    report,
    show_arrays,
    signature_lines,
)

app = typer.Typer(
    help="Compile PyTorch and ONNX models into native libraries, and run them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"terrace {terrace.__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _tied_names(flag: str) -> tuple[str, str]:
    old, _, new = flag.partition("=")
    if not old or not new:
        raise terrace.InputError(f"--state must be INPUT=OUTPUT, not {flag!r}")
    return old, new


@app.command("compile")
def compile_model(
    source: Source,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, MODEL.terrace here.")
    ] = None,
    shape: Shapes = None,
    target: Annotated[
        list[str] | None,
        typer.Option(help="cpu, cpu:NAME, cuda or cuda:sm_80. Repeat it for several CPUs."),
    ] = None,
    threads: Threads = None,
    cache: Annotated[bool, typer.Option(help="Reuse earlier compiles.")] = True,
    typical: Typical = None,
    dump_dir: Annotated[
        Path | None, typer.Option(help="Write the IR after each pass here.")
    ] = None,
    winograd: Winograd = True,
    precision: Precision = None,
    weights: Weights = None,
    tf32: Tf32 = False,
    emulate: Emulate = False,
    state: Annotated[
        list[str] | None, typer.Option(help="INPUT=OUTPUT, to keep that tensor between calls.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Decides what random ops draw.")] = None,
    as_json: Json = False,
) -> None:
    """Compile a model, and save it as a folder."""
    output = output or Path(f"{source.stem}.terrace")
    shapes = feeds.with_typical_sizes(feeds.parse_shapes(shape or ()), typical or ())
    options = terrace.Options(
        dump_dir=dump_dir, winograd=winograd, precision=precision, weights=weights, tf32=tf32
    )
    with progress("Compiling"):
        model = terrace.compile(
            source,
            shapes=shapes,
            target=target or "cpu",
            threads=threads,
            cache=cache,
            state=dict(map(_tied_names, state or ())),
            seed=seed,
            emulate=emulate,
            options=options,
        )
        model.save(output)
    facts = {"path": str(output), "inputs": model.inputs, "outputs": model.outputs}
    report(facts, [*signature_lines(model.inputs, model.outputs), f"saved   {output}"], as_json)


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
    precision: Precision = None,
    weights: Weights = None,
    tf32: Tf32 = False,
    as_json: Json = False,
) -> None:
    """Search for faster schedules, which later compiles on this processor then use."""
    from terrace.caching.folder import location

    shapes = feeds.with_typical_sizes(feeds.parse_shapes(shape or ()), typical or ())
    options = terrace.Options(winograd=winograd, precision=precision, weights=weights, tf32=tf32)
    model = terrace.compile(
        source, shapes=shapes, target=target, threads=threads, tune=seconds, options=options
    )
    facts = {"results": str(location() / "tuning")}
    if output:
        model.save(output)
        facts["path"] = str(output)
    report(facts, [f"{key:8}{value}" for key, value in facts.items()], as_json)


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
    precision: Precision = None,
    weights: Weights = None,
    emulate: Emulate = False,
    as_json: Json = False,
) -> None:
    """Run a model on arrays from files."""
    options = terrace.Options(precision=precision, weights=weights)
    model = open_model(path, feeds.parse_shapes(shape or ()), target, threads, options, emulate)
    results = model.run(feeds.read_feed([*(files or ()), *(inputs or ())], model.inputs))
    show_arrays("outputs", results, output, as_json)


@app.command()
def bench(
    path: AnyModel,
    inputs: Inputs = None,
    shape: Shapes = None,
    target: Target = "cpu",
    threads: Threads = None,
    precision: Precision = None,
    weights: Weights = None,
    runs: Annotated[int, typer.Option(min=1, help="How many calls to time.")] = 50,
    as_json: Json = False,
) -> None:
    """Time a model. Without --input it gets random values, and a size that is not given is 1."""
    options = terrace.Options(precision=precision, weights=weights)
    model, feed, facts, lines = open_with_feed(
        path, inputs or [], shape or [], target, threads, options
    )
    model.run(feed)
    times = []
    for _ in range(runs):
        model.reset()
        started = time.perf_counter()
        model.run(feed)
        times.append(1000 * (time.perf_counter() - started))
    median = statistics.median(times)
    facts |= {
        "threads": model.threads,
        "runs": runs,
        "median_ms": median,
        "min_ms": min(times),
    }
    summary = f"median  {median:.3f} ms of {runs} runs, with {model.threads} threads"
    report(facts, [*lines, summary], as_json)


for command in (
    quantizing.quantize,
    inspection.inspect,
    kernels.kernels,
    debugging.profile,
    debugging.dump,
    debugging.verify,
):
    app.command()(command)


def main() -> None:
    try:
        app()
    except terrace.TerraceError as error:
        sys.exit(printable_lines(f"terrace: error: {error}"))
    except MemoryError:
        sys.exit("terrace: error: out of memory")
