"""The page of supported ops says what the registry does."""

import runpy
from pathlib import Path

import onnx

from terrace.frontends.onnx.registry import RULES

SCRIPT = runpy.run_path(str(Path(__file__).parents[3] / "docs" / "onnx_ops.py"))


def test_the_page_is_up_to_date():
    assert SCRIPT["PAGE"].read_text("utf-8") == SCRIPT["render"](), "run `make docs`"


def test_the_page_tells_rules_from_functions_and_from_refusals():
    page, newest = SCRIPT["render"](), onnx.defs.onnx_opset_version()
    assert f"| Scan | 8 to {newest} |  |\n" in page
    assert f"| SequenceMap |  | 17 to {newest} |\n" in page
    assert f"- ImageDecoder (20 to {newest})\n" in page


def test_every_rule_is_for_an_op_that_exists():
    assert RULES.keys() <= {schema.name for schema in onnx.defs.get_all_schemas_with_history()}
