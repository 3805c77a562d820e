import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from terrace_passes import pipeline
from terrace_passes.flags import FLAGS
from terrace_tools import opt

GOOD = """\
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %r = "terrace.unary"(%x) {kind = "sin"} : (tensor<4xf32>) -> tensor<4xf32> loc("layer")
  return %r : tensor<4xf32>
}
"""
BAD = GOOD.replace("sin", "cube").replace(' loc("layer")', "")
LOOP = """\
func.func @count(%buffer: memref<4xindex>) {
  affine.for %i = 0 to 4 {
    affine.store %i, %buffer[%i] : memref<4xindex>
  }
  return
}
"""


@pytest.fixture
def run(monkeypatch, capsys):
    """Run the command on standard input, and give its status, output and errors."""

    def run(text, *words):
        data = text if isinstance(text, bytes) else text.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        try:
            status = opt.run(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def expecting(comment):
    return BAD.replace("  %r =", f"  // {comment}\n  %r =")


def dumped(errors):
    return re.findall(r"IR Dump After (\S+)", errors)


def test_installed_command_gives_a_plain_error():
    command = Path(sys.executable).with_name("terrace-opt")
    done = subprocess.run([command], input=BAD, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "<stdin>:2: error: 'terrace.unary' op has the unknown kind 'cube'\n"


def test_output_reads_back_unchanged(run):
    _, output, _ = run(GOOD)
    assert "terrace.unary" in output
    assert run(output, "-") == (0, output, "")


@pytest.mark.parametrize("flag", [["-o", "out.mlir"], ["-o=out.mlir"], ["--o", "out.mlir"]])
def test_file_to_file(run, tmp_path, monkeypatch, flag):
    monkeypatch.chdir(tmp_path)
    Path("in.mlir").write_text(GOOD)
    assert run("", "in.mlir", *flag) == (0, "", "")
    assert Path("out.mlir").read_text() == run(GOOD)[1]


def test_failure_leaves_the_output_file_alone(run, tmp_path):
    output = tmp_path / "out.mlir"
    output.write_text("earlier")
    assert run(BAD, "-o", output)[0] == 1
    assert output.read_text() == "earlier"


def test_locations_are_printed_on_request(run):
    assert "layer" not in run(GOOD)[1]
    assert 'loc("layer")' in run(GOOD, "--mlir-print-debuginfo")[1]


@pytest.mark.parametrize("names", [["cse", "merge-reshapes", "cse"], ["merge-reshapes", "cse"]])
def test_passes_run_in_the_order_given(run, names):
    _, _, errors = run(GOOD, *(f"--{name}" for name in names), "--mlir-print-ir-after-all")
    assert dumped(errors) == names


def test_dump_shows_the_ir_after_the_pass(run):
    _, output, errors = run(GOOD, "-convert-to-linalg", "-mlir-print-ir-after-all")
    assert "math.sin" in output
    assert output in errors


def test_timing_lists_each_pass_of_a_phase(run):
    _, _, errors = run(GOOD, "--terrace-simplify", "--mlir-timing")
    assert re.findall(r"\d s  (\S+)", errors) == [
        each.name for each in pipeline.phases(pipeline.CPU)[0].passes
    ]


@pytest.mark.parametrize(
    ("flag", "stores"),
    [
        ("--affine-loop-unroll=unroll-factor=2", 2),
        ("--affine-loop-unroll=unroll-factor=4", 4),
        ("--pass-pipeline=builtin.module(func.func(affine-loop-unroll{unroll-factor=2},cse))", 2),
    ],
)
def test_upstream_pass_takes_options(run, flag, stores):
    assert run(LOOP, flag)[1].count("affine.store") == stores


def test_pass_pipeline_equals_flags(run):
    result = run(GOOD, "--pass-pipeline", "builtin.module(terrace-legalize, cse, outline-kernels)")
    assert "call @sin" in result[1]
    assert result == run(GOOD, "--terrace-legalize", "--cse", "--outline-kernels")


def test_split_input_goes_on_after_an_error_and_keeps_line_numbers(run):
    status, output, errors = run("// -----\n".join([GOOD, BAD, LOOP]), "--split-input-file")
    assert status == 1
    assert re.findall(r"func @(\w+)", output) == ["main", "count"]
    assert errors.startswith("<stdin>:7: error:")


@pytest.mark.parametrize(
    "text",
    [
        expecting("expected-error @below {{unknown kind}}"),
        expecting("expected-error@+1 {{unknown kind}}"),
        expecting("expected-error-re @below {{kind '{{[a-z]+}}'}}"),
        BAD.replace("  return", "  // expected-error @above {{unknown kind}}\n  return"),
        GOOD,
    ],
)
def test_verify_diagnostics_accepts(run, text):
    status, _, errors = run(text, "--verify-diagnostics")
    assert (status, errors) == (0, "")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (BAD, "unexpected error: 'terrace.unary' op"),
        (expecting("expected-error @below {{other words}}"), '"other words" was not produced'),
        (expecting("expected-error @+2 {{unknown kind}}"), '"unknown kind" was not produced'),
        (expecting("expected-error @below {{unknown.*}}"), "was not produced"),
        (GOOD + "// expected-error {{unknown kind}}", "was not produced"),
        (expecting("expected-error-re @below {{kind {{(}} here}}"), "not a regular expression"),
        (GOOD + "// expected-error {unknown kind}", "cannot read this expectation"),
        (GOOD + "// expected-warning {{unused}}", "cannot read this expectation"),
    ],
)
def test_verify_diagnostics_refuses(run, text, complaint):
    status, _, errors = run(text, "--verify-diagnostics")
    assert status == 1
    assert complaint in errors


@pytest.mark.parametrize(
    ("text", "words", "complaint"),
    [
        (GOOD, ["--no-such-pass"], "'no-such-pass' is not a pass"),
        (GOOD, ["--cse=no-such-option=1"], "has bad options"),
        (GOOD, ["--fold-constants=limit=1"], "has bad options"),
        (GOOD, ["--pass-pipeline=cse"], "must have the form builtin.module(...)"),
        (GOOD, ["--pass-pipeline=builtin.module(cse)", "--cse"], "cannot be combined"),
        (GOOD, ["missing.mlir"], "No such file"),
        (GOOD, ["-o", "missing/out.mlir"], "No such file"),
        (GOOD, ["--lower-runtime-calls"], "has no terrace.inputs"),
        (GOOD, ["--terrace-tile"], "the phase tile left terrace.unary, from 'layer'"),
        (GOOD.replace("sin", "cube"), [], "<stdin>: error: 'layer': 'terrace.unary' op"),
        ("\nnot IR", [], "<stdin>:2: error:"),
        (b"\xff\xfe", [], "can't decode"),
    ],
)
def test_mistake_gives_one_plain_line(run, tmp_path, monkeypatch, text, words, complaint):
    monkeypatch.chdir(tmp_path)
    status, output, errors = run(text, *words)
    assert (status, output) == (1, "")
    (line,) = errors.splitlines()
    assert complaint in line


def test_help_lists_every_pass_and_phase(run):
    status, output, _ = run("", "--help")
    names = set(FLAGS)
    assert status == 0
    assert names <= set(re.findall(r"--([\w-]+)", output))


def test_folded_weights_go_to_a_new_file(run, tmp_path):
    original = np.arange(100, dtype=np.float32)
    safetensors.numpy.save_file({"w": original}, tmp_path / "in.safetensors")
    (tmp_path / "in.mlir").write_text("""
    module attributes {terrace.weight_file = "in.safetensors"} {
      func.func @main() -> tensor<100xf32> {
        %w = "terrace.weight"() {key = "w"} : () -> tensor<100xf32>
        %r = "terrace.unary"(%w) {kind = "neg"} : (tensor<100xf32>) -> tensor<100xf32>
        return %r : tensor<100xf32>
      }
    }""")
    _, output, _ = run("", tmp_path / "in.mlir", "--fold-constants")
    path, key = re.findall(r'(?:weight_file|key) = "(.*?)"', output)
    assert np.array_equal(safetensors.numpy.load_file(path)[key], -original)
    assert np.array_equal(safetensors.numpy.load_file(tmp_path / "in.safetensors")["w"], original)
