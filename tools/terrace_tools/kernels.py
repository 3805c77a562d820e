"""`terrace kernels`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import terrace
from terrace.frontends.file_kinds import is_from_hugging_face
from terrace_tools import feeds
from terrace_tools.common import (
    AnyModel,
    Emulate,
    Inputs,
    Json,
    Precision,
    Shapes,
    Tf32,
    Typical,
    Weights,
    progress,
    report,
    size_notes,
)
from terrace_tools.debugging import Files

if TYPE_CHECKING:
    from terrace.debugging.kernels import Kernel
    from terrace.debugging.traffic import Banks, Coalescing


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _conflicts(banks: "Banks") -> str:
    return f"{banks.conflicts} of {banks.passes} passes" if banks.passes else "no accesses"


def _coalescing(found: "Coalescing") -> str:
    if not found.moved_bytes:
        return "none"
    share, widths = found.needed_bytes / found.moved_bytes, " or ".join(map(str, found.widths))
    return f"{share:.0%} of {found.moved_bytes} bytes moved are needed; {widths} bytes wide"


def _rows(kernel: "Kernel", has_run: bool) -> Iterator[tuple[str, str]]:
    yield "kernel", f"{kernel.name} on {kernel.architecture}"
    if loop := kernel.loop:
        each = _count(loop.multiply_adds_each, "multiply-add")
        whole = "unrolled; the whole kernel has " * loop.is_unrolled
        yield "loop", f"{whole}{loop.instructions} instructions, {each} each"
        yield "mix", ", ".join(f"{count} {opcode}" for opcode, count in loop.mix.items()) or "none"
    else:
        yield "loop", "none"
    accesses = _count(kernel.local_accesses, "instruction")
    local = f"{kernel.local_bytes} bytes of spills or local arrays, used by {accesses}"
    yield "thread", f"{kernel.registers} registers, {local if kernel.local_bytes else 'no spills'}"
    yield "block", f"{kernel.threads} threads, {kernel.shared_bytes} bytes of shared memory"
    fit = kernel.occupancy
    resident = f"{_count(fit.blocks, 'block')}, {fit.warps} of {fit.most_warps} warps"
    yield "occupancy", f"{resident}; limited by {' and '.join(fit.limited_by)}"
    if traffic := kernel.traffic:
        if traffic.banks.passes:
            in_loop, overall = map(_conflicts, (traffic.main_loop_banks, traffic.banks))
            yield "conflicts", f"{in_loop} in the main loop, {overall} overall"
        yield "loads", _coalescing(traffic.loads)
        yield "stores", _coalescing(traffic.stores)
    elif has_run:
        yield "traffic", "none on these inputs"


def _open_saved(path: Path, flags: Mapping[str, object]) -> terrace.Model:
    """`terrace.load` would refuse a model whose GPU is not here."""
    if flag := next(filter(flags.get, flags), None):
        raise terrace.InputError(f"{path} is already compiled, so {flag} does not apply to it")
    return terrace.Model(path, threads=None)


def kernels(
    path: AnyModel,
    files: Files = None,
    inputs: Inputs = None,
    shape: Shapes = None,
    typical: Typical = None,
    target: Annotated[str, typer.Option(help="cuda, or one architecture: cuda:sm_80.")] = "cuda",
    precision: Precision = None,
    weights: Weights = None,
    tf32: Tf32 = False,
    emulate: Emulate = False,
    as_json: Json = False,
) -> None:
    """Show each GPU kernel's inner loop and resources, and with --emulate its use of memory."""
    from terrace.debugging.kernels import describe_kernels, is_emulated

    given, shapes = [*(files or ()), *(inputs or ())], feeds.parse_shapes(shape or ())
    if os.path.isdir(path) and not is_from_hugging_face(path):
        flags = {
            "--target": target != "cuda",
            "--precision": precision,
            "--weights": weights,
            "--tf32": tf32,
            "--typical": typical,
        }
        model = _open_saved(path, flags)
        if shapes and (given or not is_emulated(model)):
            raise terrace.InputError(f"{path} is already compiled, so --shape does not apply to it")
    elif not target.startswith("cuda"):
        raise terrace.InputError(f"--target {target} has no GPU kernels; give cuda or cuda:sm_80")
    elif given and not emulate:
        raise terrace.InputError("inputs are used only to run the model; add --emulate")
    else:
        sizes, options = (
            feeds.with_typical_sizes(shapes, typical or ()),
            terrace.Options(precision=precision, weights=weights, tf32=tf32),
        )
        with progress("Compiling"):
            model = terrace.compile(
                path, shapes=sizes, target=target, emulate=emulate, options=options
            )
    feed, notes = None, []
    if given:
        feed = feeds.read_feed(given, model.inputs)
    elif emulate or is_emulated(model):
        feed = feeds.random_feed(model.inputs, shapes)
        notes = size_notes(feeds.unsized_symbols(model.inputs, shapes))
    with progress("Measuring"):
        found = describe_kernels(model, feed)
    paragraphs = [
        "\n".join(f"{key:10}{text}" for key, text in _rows(kernel, feed is not None))
        for kernel in found
    ]
    text = "\n\n".join(paragraphs) or "No kernel of this model runs on the GPU."
    report({"kernels": list(map(asdict, found))}, [*notes, text], as_json)
