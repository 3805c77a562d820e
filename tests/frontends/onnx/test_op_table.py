"""The page of supported ops says what the registry does."""

import runpy
from pathlib import Path

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from terrace.frontends.onnx.registry import RULES, qualified

SCRIPT = runpy.run_path(str(Path(__file__).parents[3] / "docs" / "onnx_ops.py"))


def test_the_page_is_up_to_date():
    assert SCRIPT["PAGE"].read_text("utf-8") == SCRIPT["render"](), "run `make docs`"


def test_the_page_tells_rules_from_functions_and_from_refusals():
    page, newest = SCRIPT["render"](), onnx.defs.onnx_opset_version()
    assert f"| Scan | 8 to {newest} |  |\n" in page
    assert f"| SequenceMap |  | 17 to {newest} |\n" in page
    assert "| com.microsoft | QGemm | 1 |\n" in page
    assert f"- ImageDecoder (20 to {newest})\n" in page


def test_every_rule_is_for_an_op_that_exists():
    """ONNX Runtime has put SimplifiedLayerNormalization in the default domain."""
    schemas = [*onnx.defs.get_all_schemas_with_history(), *get_all_operator_schema()]
    assert RULES.keys() <= {qualified(schema.domain, schema.name) for schema in schemas}


def test_rules_of_other_domains_have_the_attributes_of_onnx_runtimes_schemas():
    for schema in filter(lambda schema: schema.domain, get_all_operator_schema()):
        declared = {name: attribute.type.name for name, attribute in schema.attributes.items()}
        for rule in RULES.get(qualified(schema.domain, schema.name), []):
            assert declared.items() <= rule.attribute_types.items(), schema.name
