"""Write aten-ops.md, the table of supported PyTorch ops, from the importer's registry."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import torch

from terrace.frontends.pytorch import rules  # noqa: F401  # This registers the rules.
from terrace.frontends.pytorch.complex_values import TAKE_COMPLEX
from terrace.frontends.pytorch.registry import RULES

PAGE = Path(__file__).with_name("aten-ops.md")

_SIZE = "tracing turns it into arithmetic on sizes"
_STRIDED = "it becomes `index`; sizes and strides must be fixed"

DECOMPOSED = {
    "_native_batch_norm_legit": "in evaluation mode",
    "as_strided": _STRIDED,
    "atan2.out": "",
    "resize_": "it becomes `as_strided`, and cannot grow a tensor",
    "sym_is_contiguous": _SIZE,
    "sym_numel": _SIZE,
    "sym_size.int": _SIZE,
    "sym_storage_offset": _SIZE,
    "sym_stride.int": _SIZE,
    "var.dim": "",
}
"""The core ops that are rewritten before any rule sees them, each with a note."""

_FIRST_RESULT = "only the first result; the others serve gradients"
_RANDOM = "the same draws on every call"
_FLOATS = "floats only"

_NOTES = {
    "_embedding_bag": _FIRST_RESULT,
    "_native_batch_norm_legit.no_stats": _FIRST_RESULT,
    "_native_batch_norm_legit_no_training": _FIRST_RESULT,
    "empty.memory_format": "zeros",
    "empty_strided": "zeros",
    "index_put": "where an index repeats, the last value stays",
    "native_dropout": "in evaluation mode",
    "native_group_norm": _FIRST_RESULT,
    "rand": _RANDOM,
    "randn": _RANDOM,
    "randperm": _RANDOM,
    "sort": "always stable",
    "topk": "always sorted; ties go to the earlier element",
    "upsample_bilinear2d.vec": _FLOATS,
}

_INTRODUCTION = """\
# Supported PyTorch ops

<!-- Written by docs/aten_ops.py. Run `make docs` instead of editing it. -->

Terrace supports {supported} of the {total} overloads in PyTorch's Core ATen set, on tensors of f16,
bf16, f32, f64, 8- to 64-bit integers and bool. An op is imported either by a *rule* of Terrace's,
or through a *decomposition* that PyTorch or torch-mlir applies first. Each is tested against eager
PyTorch.

Random ops have PyTorch's distributions, but not its values. Each call draws new ones, from the
model's [seed](generating.md#random-ops). They are refused inside a loop, and with
a `torch.Generator`.

## Core ATen

| Op | Support | Note |
| --- | --- | --- |
"""

_OTHERS = """
## Other ops that have a rule

Any op that PyTorch decomposes into those on this page works too.

| Op | Overloads |
| --- | --- |
"""

_COMPLEX = """
## Ops that take complex tensors

These work on [complex64 and complex128](pytorch.md#complex-numbers-and-signals), and so does any op
that PyTorch decomposes into them.

| Op | Overloads |
| --- | --- |
"""

_QUANTIZED = """
## `quantized_decomposed`

[Quantized models](pytorch.md#quantized-models) have these ops. `choose_qparams_per_token` and
`fake_quant_per_channel` work too, and are rewritten before any rule sees them.

| Op | Overloads |
| --- | --- |
"""


def _ruled_in(namespace: str) -> set[str]:
    parts = (name.removesuffix(".default").partition(".") for name in RULES)
    return {name for own, _, name in parts if own == namespace}


def _taking_complex() -> set[str]:
    names = (name for name, function in RULES.items() if function in TAKE_COMPLEX)
    return _ruled_in("complex") | {x.removeprefix("aten.").removesuffix(".default") for x in names}


def core_ops() -> list[str]:
    found = []
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        packet, _, overload = name.partition(".")
        if namespace == "aten":
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            found += [name] if torch.Tag.core in op.tags else []
    return sorted(found, key=_alphabetical)


def _alphabetical(name: str) -> tuple[str, str]:
    return name.lstrip("_").lower(), name


def support(name: str) -> tuple[str, str]:
    """How a core op is supported, and a note or the reason why it is not."""
    if f"aten.{name}" in RULES or f"aten.{name}.default" in RULES:
        return "rule", _NOTES.get(name, "")
    if name in DECOMPOSED:
        return "decomposition", DECOMPOSED[name]
    if name.endswith("_backward"):
        return "refused", "it computes a gradient"
    return "refused", "not implemented"


def _other_rows(names: Iterable[str]) -> Iterable[str]:
    ordered = sorted(names, key=_alphabetical)
    for packet, group in itertools.groupby(ordered, lambda name: name.partition(".")[0]):
        overloads = ", ".join(name.partition(".")[2] or "default" for name in group)
        yield f"| `{packet}` | {overloads} |\n"


def render() -> str:
    core = {name: support(name) for name in core_ops()}
    supported = sum(way != "refused" for way, _ in core.values())
    return "".join(
        [
            _INTRODUCTION.format(supported=supported, total=len(core)),
            *(f"| `{name}` | {way} | {note} |\n" for name, (way, note) in core.items()),
            _OTHERS,
            *_other_rows(_ruled_in("aten") - core.keys()),
            _COMPLEX,
            *_other_rows(_taking_complex()),
            _QUANTIZED,
            *_other_rows(_ruled_in("quantized_decomposed")),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
