"""`terrace quantize`."""

from pathlib import Path
from typing import Annotated

import typer

import terrace
from terrace.quantized import checked_path
from terrace_tools import feeds
from terrace_tools.calibration_files import read_batches
from terrace_tools.common import Inputs, Json, Shapes, Source, Threads, Typical, progress, report


def quantize(
    source: Source,
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT...", help="Calibration inputs: files, or folders of them."),
    ] = None,
    inputs: Inputs = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, MODEL.int8.mlir here.")
    ] = None,
    keep_float: Annotated[
        list[str] | None, typer.Option(help="A layer to leave, or a pattern such as 'layer4.*'.")
    ] = None,
    shape: Shapes = None,
    typical: Typical = None,
    threads: Threads = None,
    top: Annotated[int | None, typer.Option(min=1, help="Show only the worst layers.")] = None,
    as_json: Json = False,
) -> None:
    """Make an int8 model from real inputs, save it as a source, and show each layer's error."""
    from terrace.driver import compiler
    from terrace.frontends.request import Request

    output = checked_path(output or Path(f"{source.stem}.int8.mlir"))
    if output.resolve() == source.resolve():
        raise terrace.InputError(f"{output} is the float model, so it is left alone")
    if not (flags := [*(files or ()), *(inputs or ())]):
        raise terrace.InputError("give calibration inputs: .npy, .npz or .pb files, or a folder")
    shapes = feeds.with_typical_sizes(feeds.parse_shapes(shape or ()), typical or ())
    with progress("Reading"):
        batches = read_batches(flags, compiler.inputs_of(Request(source, shapes=shapes)))
    quantized = terrace.quantize(
        source, batches, keep_float=keep_float or (), shapes=shapes, threads=threads
    )
    quantized.save(output)
    facts = {"path": str(output), **quantized.report.to_json()}
    report(facts, [quantized.report.table(top), f"saved    {output}"], as_json)
