"""A misspelled, misplaced or malformed attribute is an error, and never silently ignored."""

import pytest

import terrace
from support.onnx_models import parse

SOURCE = parse("(float[100000] x) => (float[100000] y) { y = Neg(x) }")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("terrace.schedule", "terrace.shedule", "terrace.shedule, which Terrace does not know"),
        ("terrace.kernel", "terrace.local", "belongs on linalg.generic, not on func.func"),
        ("prefetch = false", "prefetch = 2", "terrace.schedule: expected bool, not 2"),
        ("prefetch = false", "prefech = false", "terrace.schedule: .*'prefech'"),
        ("vector_bytes", "vector_byte", "no target has 'vector_byte'"),
        ("vector_bytes = 32 : i64", 'vector_bytes = "32"', "expected int, not '32'"),
    ],
)
def test_ir_with_a_bad_attribute_is_refused(right, wrong, message, tmp_path):
    text = terrace.lower(SOURCE, until="tile", target="cpu:x86-64-v3")
    assert right in text
    (tmp_path / "model.mlir").write_text(text.replace(right, wrong))
    with pytest.raises(terrace.InvalidModelError, match=message):
        terrace.compile(tmp_path / "model.mlir", cache=False)
