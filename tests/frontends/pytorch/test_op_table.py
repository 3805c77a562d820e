"""The page of supported ops says what the registry does, and all that it claims is tested."""

import runpy
from pathlib import Path

from support.torch_cases import aten, families
from support.torch_models import assert_matches_eager, tensor

HERE = Path(__file__).parent
SCRIPT = runpy.run_path(str(HERE.parents[2] / "docs" / "aten_ops.py"))

DECOMPOSED_CALLS = {
    "_native_batch_norm_legit": lambda op, x: op(x, None, None, x[0] + 1, x[1].abs(), False, 0, 1)[
        0
    ],
    "as_strided": lambda op, x: op((x + 1).T[1:], (2, 3), (1, 2)),
    "atan2.out": lambda op, x: op(x, x[0], out=x * 0),
    "resize_": lambda op, x: op(x.clone(), (2, 3)),
    "sym_is_contiguous": lambda op, x: x + op(x.T),
    "sym_numel": lambda op, x: x + op(x),
    "sym_size.int": lambda op, x: x + op(x, 1),
    "sym_storage_offset": lambda op, x: x + op(x[1:]),
    "sym_stride.int": lambda op, x: x + op(x.T, 1),
    "var.dim": lambda op, x: op(x, [0]),
}


def overload(name):
    packet, _, form = name.partition(".")
    return getattr(getattr(aten, packet), form or "default")


def test_the_page_is_up_to_date():
    assert SCRIPT["PAGE"].read_text("utf-8") == SCRIPT["render"](), "run `make docs`"


def test_no_core_op_is_refused_for_want_of_a_rule():
    refused = {SCRIPT["support"](name) for name in SCRIPT["core_ops"]()}
    assert ("refused", "not implemented") not in refused


def test_every_family_of_rules_has_a_file_that_checks_its_coverage():
    for family in families():
        text = (HERE / "rules" / f"test_{family}.py").read_text("utf-8")
        assert f'Cases("{family}")' in text
        assert ".comparison_test()" in text
        assert ".coverage_test()" in text


def test_every_decomposed_op_matches_eager():
    def calls(x):
        return {name: DECOMPOSED_CALLS[name](overload(name), x) for name in SCRIPT["DECOMPOSED"]}

    assert_matches_eager(calls, (tensor(4, 5),))
