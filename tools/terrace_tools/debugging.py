"""`terrace profile`, `dump` and `verify`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import terrace
from terrace.frontends.file_kinds import is_from_hugging_face
from terrace.loading.model import checked_threads
from terrace_tools import feeds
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
    Weights,
    Winograd,
    open_with_feed,
    progress,
    report,
    show_arrays,
)

if TYPE_CHECKING:
    from terrace.debugging.subject import Subject

Files = Annotated[
    list[str] | None,
    typer.Argument(metavar="[INPUT]...", help="The same as --input. By default, random values."),
]


def profile(
    path: AnyModel,
    files: Files = None,
    inputs: Inputs = None,
    shape: Shapes = None,
    target: Target = "cpu",
    threads: Threads = None,
    precision: Precision = None,
    weights: Weights = None,
    runs: Annotated[int, typer.Option(min=1, help="How many calls to time.")] = 20,
    top: Annotated[int | None, typer.Option(min=1, help="Show only the slowest kernels.")] = None,
    trace: Annotated[
        Path | None, typer.Option("--trace", "-o", help="Write a trace that Perfetto opens.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Time each kernel of a model, and show the source ops in it."""
    flags = [*(files or ()), *(inputs or ())]
    options = terrace.Options(precision=precision, weights=weights)
    model, feed, facts, lines = open_with_feed(path, flags, shape or [], target, threads, options)
    found = model.profile(feed, runs=runs)
    if trace:
        found.save_trace(trace)
    report(found.to_json() | facts, [*lines * bool(facts["assumed"]), found.table(top)], as_json)


def _subject(
    source: Path,
    flags: list[str],
    shape: list[str] | None,
    target: str,
    threads: int | None,
    emulate: bool,
    options: terrace.Options,
) -> "Subject":
    from terrace.debugging.subject import Subject
    from terrace.driver.compiler import Settings
    from terrace.frontends.request import Request

    if os.path.isdir(source) and not is_from_hugging_face(source):
        raise terrace.InputError(f"{source} is a folder; this command needs the source model")
    request = Request(source, shapes=feeds.parse_shapes(shape or ()))
    subject = Subject(request, Settings(target, options, checked_threads(threads), emulate))
    if flags:
        subject.take_inputs(feeds.read_feed(flags, subject.inputs))
    return subject


def dump(
    source: Source,
    files: Files = None,
    inputs: Inputs = None,
    names: Annotated[
        list[str] | None,
        typer.Option(
            "--name", "-n", help="A tensor, or a pattern such as 'layer1.*'. By default, all."
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the tensors to this .npz file.")
    ] = None,
    shape: Shapes = None,
    target: Target = "cpu",
    threads: Threads = None,
    emulate: Emulate = False,
    winograd: Winograd = True,
    precision: Precision = None,
    weights: Weights = None,
    as_json: Json = False,
) -> None:
    """Show or save any tensors of a model, as Terrace computes them."""
    flags = [*(files or ()), *(inputs or ())]
    options = terrace.Options(winograd=winograd, precision=precision, weights=weights)
    with progress("Compiling"):
        subject = _subject(source, flags, shape, target, threads, emulate, options)
        tensors = subject.dump(names or None)
    show_arrays("tensors", tensors, output, as_json)


def verify(
    source: Source,
    files: Files = None,
    inputs: Inputs = None,
    reference: Annotated[
        Path | None, typer.Option(help="An .npz file of right values, by tensor name.")
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="As a share of a tensor's largest value. 1e-4 for f32.")
    ] = None,
    reproducer: Annotated[
        Path | None,
        typer.Option("--reproducer", "-o", help="Write the smallest failing part to this folder."),
    ] = None,
    shape: Shapes = None,
    target: Target = "cpu",
    threads: Threads = None,
    emulate: Emulate = False,
    winograd: Winograd = True,
    precision: Precision = None,
    weights: Weights = None,
    tf32: Tf32 = False,
    as_json: Json = False,
) -> None:
    """Compare a model with its framework, and name the first tensor that differs."""
    from terrace.debugging import verification

    flags, options = (
        [*(files or ()), *(inputs or ())],
        terrace.Options(winograd=winograd, precision=precision, weights=weights, tf32=tf32),
    )
    expected = feeds.read_arrays(reference) if reference else None
    with progress("Comparing"):
        subject = _subject(source, flags, shape, target, threads, emulate, options)
        found = verification.verify(subject, expected, tolerance, reproducer)
    offer = "Add --reproducer FOLDER to save the smallest part of the model that fails."
    report(found.to_json(), [str(found), *[offer] * (not found.ok and not reproducer)], as_json)
    if not found.ok:
        raise typer.Exit(1)
