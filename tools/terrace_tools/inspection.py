"""`terrace inspect`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import terrace
from terrace.loading.manifest import read_manifest
from terrace.loading.native import check_folder
from terrace.loading.text import printable
from terrace_tools import feeds
from terrace_tools.common import (
    AnyModel,
    Json,
    Precision,
    Shapes,
    Target,
    Weights,
    is_compiled,
    progress,
    report,
    signature_lines,
)


def _facts_of_saved(path: Path) -> dict[str, Any]:
    """The kernels and sizes are those of its best target."""
    check_folder(path)
    manifest = read_manifest(path)
    best = manifest.targets[0]
    facts = {
        "inputs": manifest.inputs,
        "outputs": manifest.outputs,
        "cpu": best.cpu,
        "weight_bytes": manifest.files[best.weights].bytes,
        "unsupported": [],
    }
    if len(manifest.targets) > 1:
        facts["targets"] = [build.name for build in manifest.targets]
    if best.gpu:
        facts |= {"gpus": best.gpu.architectures, "host_steps": best.gpu.host_steps}
    # Launches are for `terrace kernels`. A source is not compiled far enough here to have them.
    return facts | {key: value for key, value in best.summary.items() if key != "launches"}


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 10**5 else f"{size} bytes"


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    yield from signature_lines(facts["inputs"], facts.get("outputs", []))
    if facts["ops"]:
        yield f"ops     {_counted(facts['ops'])}"
    for refusal in facts["unsupported"]:
        from terrace.frontends.assembly import place_lines

        yield f"refused {refusal['op']}"
        yield from (f"          {line}" for line in place_lines(refusal["places"]))
    if facts["unsupported"]:
        return
    if "targets" in facts:
        yield f"targets {', '.join(facts['targets'])}"
    yield f"cpu     {facts['cpu']}"
    if "gpus" in facts:
        yield f"gpus    {', '.join(facts['gpus'])}"
    kinds = Counter(name.rpartition("_")[0] for name in facts["kernels"])
    yield f"kernels {kinds.total()}{': ' * bool(kinds)}{_counted(dict(kinds.most_common()))}"
    yield f"weights {_megabytes(facts['weight_bytes'])}"
    condition = "" if facts["arena_is_fixed"] else " at typical sizes"
    yield f"arena   {_megabytes(facts['arena_bytes'])}{condition}"
    for size in facts["dynamic"]:
        yield f"dynamic {size['symbol']} is {size['cause']}{_for(size['source'], ', from ')}"
    for step in facts.get("host_steps", []):
        copies = f"{step['to_host']} copied to the host, {step['to_device']} back"
        yield f"on host {step['does']}{_for(step['source'], ' for ')}: {copies}"


def _for(source: str, words: str) -> str:
    return words + source if source else ""


def inspect(
    path: AnyModel,
    shape: Shapes = None,
    target: Target = "cpu",
    precision: Precision = None,
    weights: Weights = None,
    as_json: Json = False,
) -> None:
    """Show a model's tensors, ops, kernels and sizes, and why any size is not fixed."""
    shapes = feeds.parse_shapes(shape or ())
    options = terrace.Options(precision=precision, weights=weights)
    if is_compiled(path, shapes, target, options):
        facts = _facts_of_saved(path)
    else:
        from terrace.driver import compiler
        from terrace.frontends.request import Request

        settings = compiler.Settings(target, options)
        with progress("Importing"):
            facts = compiler.summarize(Request(path, shapes=shapes), settings)
    try:
        lines = list(map(printable, _lines(facts)))
    except (AttributeError, KeyError, TypeError) as error:
        raise terrace.InvalidModelError(f"the manifest of {path} is damaged: {error!r}") from None
    report(facts, lines, as_json)
    if facts["unsupported"]:
        raise typer.Exit(1)
