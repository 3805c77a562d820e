"""Write onnx-ops.md, the table of supported ONNX ops, from the importer's registry."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import onnx

from terrace.frontends.onnx import rules, schemas  # noqa: F401  # This registers the rules.
from terrace.frontends.onnx.registry import DOMAINS, OLDEST_OPSET, RULES, find_rule
from terrace.frontends.onnx.walker import newest_opset

PAGE = Path(__file__).with_name("onnx-ops.md")

_INTRODUCTION = """\
# Supported ONNX ops

<!-- Written by docs/onnx_ops.py. Run `make docs` instead of editing it. -->

Terrace reads the default domain at opsets {oldest} to {newest}, and a model's own functions. It
supports {supported} of that domain's {total} ops, on tensors of f16, bf16, f32, f64, 8- to 64-bit
integers and bool. The [small types](onnx.md#small-types), of 2 to 8 bits, can be moved and
converted. The ops of [other domains](#other-domains) are listed at the end. Other types and ops are
refused, as is any attribute that a rule does not implement, in one `UnsupportedError` that names
every such node.

An op is imported either by a *rule* of Terrace's, or by expanding the *function* with which ONNX
defines it. An operand that decides a rank or an axis must be known at compile time; if it comes
from an input, the error says which one to pass in `constants`. Sequences and optionals are
supported, also as a model's [inputs and outputs](onnx.md#sequences-and-optionals).

SplitToSequence departs from the specification in one case. With a constant scalar `split` of 1 it
honours `keepdims=0`, as ONNX Runtime does, because that is how PyTorch exports `unbind`.

| Op | Opsets by rule | Opsets by function |
| --- | --- | --- |
"""

_OTHER_DOMAINS = """
## Other domains

ONNX Runtime's quantizers and its optimizer write ops of the domain `com.microsoft`. Each op here
has a rule, and any other needs a [decomposition](api.md#custom-operators). ONNX Runtime also has
ops of its own in the default domain, of which these have rules: {extras}.

| Domain | Op | Opsets |
| --- | --- | --- |
"""


def _support(op_type: str, opset: int) -> str | None:
    """None if the opset has no such op."""
    schema = schemas.find_schema(op_type, opset)
    if schema is None:
        return None
    if find_rule(op_type, opset):
        return "rule"
    return "function" if schemas.has_definition(schema) else "none"


def _spans(opsets: list[int]) -> str:
    runs = itertools.groupby(enumerate(opsets), lambda pair: pair[1] - pair[0])
    spans = [[opset for _, opset in run] for _, run in runs]
    return ", ".join(f"{span[0]} to {span[-1]}" if span[1:] else str(span[0]) for span in spans)


def _other_rows() -> Iterator[str]:
    for name in sorted(RULES, key=str.lower):
        domain, _, op_type = name.rpartition("::")
        if domain:
            opsets = [opset for opset in range(1, DOMAINS[domain] + 1) if find_rule(name, opset)]
            yield f"| {domain} | {op_type} | {_spans(opsets)} |\n"


def render() -> str:
    newest = newest_opset()
    opsets = range(OLDEST_OPSET, newest + 1)
    names = {s.name for s in onnx.defs.get_all_schemas_with_history() if not s.domain}
    rows, missing = [], []
    for name in sorted(names, key=str.lower):
        by_rule, by_function, by_neither = (
            _spans([opset for opset in opsets if _support(name, opset) == way])
            for way in ("rule", "function", "none")
        )
        if by_rule or by_function:
            rows.append(f"| {name} | {by_rule} | {by_function} |\n")
        if by_neither:
            missing.append(f"- {name} ({by_neither})\n")
    introduction = _INTRODUCTION.format(
        oldest=OLDEST_OPSET, newest=newest, supported=len(rows), total=len(names)
    )
    standard = [introduction, *rows, "\n## Not supported\n\n", *missing]
    extras = ", ".join(sorted(name for name in RULES.keys() - names if "::" not in name))
    others = _OTHER_DOMAINS.format(extras=extras)
    return "".join([*standard, others, *_other_rows()])


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
