from pathlib import Path

from terrace_passes.flags import PASSES

LIT_TESTS = Path(__file__).parents[2] / "lit_tests"


def test_every_pass_has_a_lit_test():
    assert set(PASSES) - {path.stem for path in LIT_TESTS.glob("*/*.mlir")} == set()
