"""`terrace-opt`: run passes on IR, in the manner of `mlir-opt`."""

import argparse
import re
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from terrace.version import __version__
from terrace_dialects import attributes, bindings, program
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.workspace import Workspace
from terrace_passes.flags import FLAGS, Flag
from terrace_passes.framework import Pass, PassFailure, upstream
from terrace_tools.diagnostics import Diagnostic, diagnostics_of, mismatches

_SEPARATOR = "// -----"
_SWITCHES = {
    "split-input-file": f"treat the parts between lines of `{_SEPARATOR}` as separate inputs",
    "verify-diagnostics": "succeed if the errors are exactly those in expected-error comments",
    "mlir-print-ir-after-all": "print the IR to standard error after each pass",
    "mlir-print-debuginfo": "print source locations",
    "mlir-timing": "print each pass's time to standard error",
}


def _parser() -> argparse.ArgumentParser:
    listing = [f"  --{name:24}{flag.summary}" for name, flag in FLAGS.items()]
    parser = argparse.ArgumentParser(
        prog="terrace-opt",
        description="Run passes on MLIR that may use the terrace dialect.",
        epilog="\n".join(["passes, which run in the order given:", *listing])
        + "\n\nAny upstream MLIR pass is a flag too: --canonicalize, or --NAME='OPTION=VALUE'.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("input", nargs="?", default="-", help="a file; by default, standard input")
    parser.add_argument(
        "-o", dest="output", default="-", help="a file; by default, standard output"
    )
    for name, summary in _SWITCHES.items():
        parser.add_argument(f"--{name}", action="store_true", help=summary)
    parser.add_argument("--version", action="version", version=f"terrace-opt {__version__}")
    parser.add_argument("--pass-pipeline", help="passes as text: builtin.module(cse,terrace-fuse)")
    return parser


def _pipeline_elements(text: str) -> list[str]:
    match = re.fullmatch(r"\s*(?:builtin\.module|any)\((.*)\)\s*", text, re.DOTALL)
    if match is None:
        raise ValueError("a pass pipeline must have the form builtin.module(...)")
    elements, depth = [""], 0
    for character in match[1]:
        depth += (character in "({") - (character in ")}")
        if character == "," and depth == 0:
            elements.append("")
        else:
            elements[-1] += character
    return [element.strip() for element in elements if element.strip()]


def _find_pass(text: str) -> Pass | Flag:
    if text in FLAGS:
        return FLAGS[text]
    try:
        with ir.Context():
            PassManager.parse(f"builtin.module({text})")
    except ValueError as error:
        anchor = re.search(r"restricted to '([\w.]+)'", str(error))
        if anchor is None or "(" in text:
            raise ValueError(f"{text!r} is not a pass, or has bad options; see --help") from None
        return upstream(f"{anchor[1]}({text})")
    return Pass(text, "", partial(_run_on_module_or_functions, text))


def _run_on_module_or_functions(text: str, module: ir.Module) -> None:
    """A pass for any kind of function parses on a module, and is refused only as it is run."""
    try:
        bindings.run_upstream(text, module)
    except ir.MLIRError as error:
        if "unable to schedule pass" not in str(error):
            raise
        bindings.run_upstream(f"func.func({text})", module)


def _read_command_line(words: Sequence[str]) -> tuple[argparse.Namespace, list[Pass | Flag]]:
    """Pass flags are set aside first, since their order counts. As in LLVM, one dash will do."""
    own, elements = [], []
    for word in words:
        name, _, options = word.lstrip("-").partition("=")
        if not word.startswith("-") or not name:
            own.append(word)
        elif name in ("o", "h"):
            own.append("-" + word.lstrip("-"))
        elif name in (*_SWITCHES, "pass-pipeline", "help"):
            own.append("--" + word.lstrip("-"))
        else:
            elements.append(f"{name}{{{options}}}" if options else name)
    parser = _parser()
    arguments = parser.parse_args(own)
    try:
        if arguments.pass_pipeline is not None:
            if elements:
                raise ValueError("--pass-pipeline cannot be combined with flags for passes")
            elements = _pipeline_elements(arguments.pass_pipeline)
        return arguments, list(map(_find_pass, elements))
    except ValueError as error:
        parser.exit(1, f"terrace-opt: error: {error}\n")


def _keep_new_weights(module: ir.Module, output: str) -> None:
    """Weights that passes have made go to a new file, since other IR may still need the old one."""
    weights = Workspace.current().weights
    if weights.changed:
        beside = (
            Path(output)
            if output != "-"
            else weights.path or Path(tempfile.gettempdir(), "terrace")
        )
        stem = beside.name.partition(".")[0]
        program.save_weights(module, beside.with_name(f"{stem}.{uuid.uuid4().hex[:8]}.safetensors"))


def _transform(text: str, passes: Sequence[Pass | Flag], arguments: argparse.Namespace) -> str:
    with Workspace():
        module = program.parse(text, Path(arguments.input).parent)
        attributes.verify(module)
        started = time.perf_counter()

        def after_each(done: Pass, module: ir.Module) -> None:
            nonlocal started
            if arguments.mlir_timing:
                print(f"{time.perf_counter() - started:10.4f} s  {done.name}", file=sys.stderr)
            if arguments.mlir_print_ir_after_all:
                print(f"// -----// IR Dump After {done.name} //----- //", file=sys.stderr)
                print(program.to_text(module, arguments.mlir_print_debuginfo), file=sys.stderr)
            started = time.perf_counter()

        if arguments.mlir_timing:
            print("===- Execution time report -===", file=sys.stderr)
        for each in passes:
            each.run(module, after_each)
        _keep_new_weights(module, arguments.output)
        return program.to_text(module, arguments.mlir_print_debuginfo)


def _parts(text: str, split: bool) -> list[str]:
    """Each part starts with blank lines, so that its line numbers are those of the file."""
    parts, lines = [], 0
    for part in (
        re.split(rf"^\s*?{_SEPARATOR}[ \t\r]*$", text, flags=re.MULTILINE) if split else [text]
    ):
        start = text.index(part, lines)
        parts.append("\n" * text.count("\n", 0, start) + part)
        lines = start + len(part)
    return parts


def run(words: Sequence[str]) -> int:
    arguments, passes = _read_command_line(words)
    results: list[str] = []
    problems: list[Diagnostic] = []
    try:
        data = (
            sys.stdin.buffer.read()
            if arguments.input == "-"
            else Path(arguments.input).read_bytes()
        )
        for part in _parts(data.decode("utf-8-sig"), arguments.split_input_file):
            errors = []
            try:
                results.append(_transform(part, passes, arguments))
            except (ir.MLIRError, IllFormed, NotSupported, PassFailure) as error:
                errors = diagnostics_of(error)
            problems += mismatches(part, errors) if arguments.verify_diagnostics else errors
        text = f"{_SEPARATOR}\n".join(results)
        if arguments.output == "-":
            sys.stdout.write(text)
        elif not problems:
            Path(arguments.output).write_text(text, "utf-8")
    except (OSError, UnicodeError) as error:
        problems.append(Diagnostic(str(error)))
    for problem in problems:
        print(
            problem.show("<stdin>" if arguments.input == "-" else arguments.input), file=sys.stderr
        )
    return 1 if problems else 0


def main() -> None:
    sys.exit(run(sys.argv[1:]))
