"""Write dialect.md and passes.md from the docstrings of the dialect's ops and of the passes."""

import inspect
import itertools
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch_mlir import ir

from terrace_dialects.definition import Dims, Ints, Names, Op, TerraceDialect
from terrace_dialects.dtypes import DType
from terrace_dialects.kinds import KINDS
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor
from terrace_passes import flags, pipeline
from terrace_passes.framework import Pass, Phase

_NOTICE = "<!-- Written by docs/reference.py. Run `make docs` instead of editing it. -->"

_DIALECT = f"""\
# The `terrace` dialect

{_NOTICE}

A dialect is MLIR's name for a set of ops. Terrace imports every model into this one, and its
[passes](passes.md) lower that to loops and then to machine code. Use this page to read the IR that
`terrace.lower` prints. [How a model is compiled](pipeline.md) shows the ops in use and has a
[glossary](pipeline.md#glossary). The IR is not a public interface, and may change.

An *operand* is a value that another op computes, and an *attribute* is a constant that is written
on the op. A *dimension* is an integer, a symbol such as `"batch"`, or an expression of symbols."""

_PASSES = f"""\
# The passes

{_NOTICE}

A pass is one rewrite of the IR, and a phase is a list of passes.
[How a model is compiled](pipeline.md) follows one model through the phases and has a
[glossary](pipeline.md#glossary). [The `terrace` dialect](dialect.md) describes the ops.

Each pass is a flag of [`terrace-opt`](commands.md#terrace-opt), such as `--fold-constants`. A name
that is not a link below is one of MLIR's own passes. Where the CPU and the GPU each have a pass of
one name, the module's target decides which runs."""

_OPERANDS = (Tensor, ir.Value, list[ir.Value])
_ATTRIBUTES: dict[Any, str] = {
    int: "integer",
    bool: "bool",
    float: "float",
    str: "string",
    Ints: "integers",
    Names: "strings",
    DType: "element type",
    Dim: "dimension",
    Dims: "dimensions",
    np.ndarray: "dense elements",
}
_DOMAINS = {"f": "floats", "i": "integers", "b": "bools"}
_BACKENDS = {"CPU": pipeline.CPU, "GPU": pipeline.GPU}


def _filled(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def _paragraphs(documented: Any) -> list[str]:
    if not documented.__doc__:
        raise ValueError(f"{documented} needs a docstring")
    return inspect.cleandoc(documented.__doc__).split("\n\n")


def _source(module: str) -> str:
    path = Path(inspect.getfile(sys.modules[module])).relative_to(Path(__file__).parents[1])
    return f"[{'/'.join(path.parts[2:])}](../{path})"


def _fields(op: type[Op]) -> str:
    """`shape` and `dtype` are no fields in the IR, where the result's type holds them."""
    groups: dict[str, list[str]] = {"Operands": [], "Attributes": [], "Regions": []}
    for name, kind in op.FIELDS.items():
        if kind in _OPERANDS:
            groups["Operands"].append(f"`{name}`" + " (any number)" * (kind == list[ir.Value]))
        elif kind is ir.Region:
            groups["Regions"].append(f"`{name}`")
        elif name not in ("shape", "dtype"):
            groups["Attributes"].append(f"`{name}` ({_ATTRIBUTES[kind]})")
    return "\n".join(f"- {group}: {', '.join(names)}" for group, names in groups.items() if names)


def _op(op: type[Op]) -> Iterator[str]:
    *meaning, example = _paragraphs(op)
    if not example.startswith(f'`"{op.OPERATION_NAME}"'):
        raise ValueError(f"the docstring of {op.OPERATION_NAME} must end with a line of its IR")
    yield f"### `{op.OPERATION_NAME}`"
    yield from (paragraph.replace("`KINDS`", "[the kinds](#kinds)") for paragraph in meaning)
    if fields := _fields(op):
        yield fields
    yield "```mlir\n{}\n```".format(example.strip("`").replace("\n", "\n  "))


def _kinds() -> str:
    rows: dict[tuple[int, str], list[str]] = {}
    for name, kind in KINDS.items():
        rows.setdefault((kind.arity, kind.domain), []).append(f"`{name}`")
    lines = [
        f"| {arity} | {', '.join(map(_DOMAINS.__getitem__, domain))} | {', '.join(names)} |"
        for (arity, domain), names in sorted(rows.items())
    ]
    return "\n".join(["| Operands | Of | Kinds |", "| --- | --- | --- |", *lines])


def _family(module: str) -> str:
    return module.rpartition(".")[2].capitalize()


def _op_link(op: type[Op]) -> str:
    name = op.OPERATION_NAME.removeprefix("terrace.")
    return f"[`{name}`](#terrace{name})"


def dialect() -> Iterator[str]:
    ops = sorted(TerraceDialect.operations, key=lambda op: op.__module__)
    families = {name: [*each] for name, each in itertools.groupby(ops, lambda op: op.__module__)}
    rows = [
        f"| [{_family(module)}](#{_family(module).lower()}) | {', '.join(map(_op_link, each))} |"
        for module, each in families.items()
    ]
    yield _DIALECT
    yield "\n".join(["| Family | Ops |", "| --- | --- |", *rows])
    for module, each in families.items():
        yield f"## {_family(module)}"
        yield from _paragraphs(sys.modules[module])
        yield f"Source: {_source(module)}"
        for op in each:
            yield from _op(op)
    yield "## Kinds"
    yield "These are the scalar operations that the [elementwise ops](#pointwise) apply."
    yield _kinds()


def _function(each: Pass) -> Callable[..., None]:
    """`target_pass` wraps the function that has the docstring."""
    return inspect.getclosurevars(each.apply).nonlocals.get("apply", each.apply)


def _steps(each: Pass) -> list[str]:
    if each.summary:
        return [f"[`{each.name}`](#{each.name})"]
    return [f"`{name}`" for name in each.name.split(",")]


def _phase(forms: dict[str, Phase]) -> Iterator[str]:
    functions: dict[str, dict[Callable[..., None], list[str]]] = {}
    for backend, phase in forms.items():
        steps = ", ".join(step for each in phase.passes for step in _steps(each))
        yield _filled(f"For a {backend}, in this order: {steps}.")
        for name, each in {each.name: each for each in phase.passes if each.summary}.items():
            functions.setdefault(name, {}).setdefault(_function(each), []).append(backend)
    for name, variants in sorted(functions.items()):
        yield f"### `{name}`"
        for function, backends in variants.items():
            yield f"**{' and '.join(backends)}**, in {_source(function.__module__)}:"
            yield from _paragraphs(function)


def passes() -> Iterator[str]:
    yield _PASSES
    for phases in zip(*map(pipeline.phases, _BACKENDS.values()), strict=True):
        yield f"## {phases[0].name}"
        yield from _phase(dict(zip(_BACKENDS, phases, strict=True)))
    rows = [
        f"| `{alias}` | {', '.join(f'[`{name}`](#{name})' for name in names)} |"
        for alias, names in flags.ALIASES.items()
    ]
    yield "## Earlier names"
    yield "\n".join(["| This flag | Still runs |", "| --- | --- |", *rows])


PAGES = {Path(__file__).with_name(f"{page.__name__}.md"): page for page in (dialect, passes)}


def render(page: Path) -> str:
    return "\n\n".join(PAGES[page]()) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render(page), "utf-8")
