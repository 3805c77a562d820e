from pathlib import Path

import pytest

from terrace.codegen.targets import describe
from terrace_passes.cpu import multipliers
from terrace_passes.flags import FLAGS, PASSES
from terrace_passes.gpu import tiles

LIT_TESTS = Path(__file__).parents[2] / "lit_tests"
RELEASED_FLAGS = """
    merge-requirements stabilize-log-sums share-concats propagate-layouts merge-reshapes
    fold-constants fold-batch-norm sink-reshapes use-winograd pack-weights narrow-factors
    note-symbol-origins convert-to-linalg isolate-results fuse-producers chain-steps chain-rows
    outline-kernels merge-kernels count-flops choose-tiles choose-block-tiles tile-kernels
    move-constants convert-to-buffers plan-scratch insert-transfers plan-arena free-buffers
    place-weights distribute-tasks build-register-tiles outline-gpu-kernels build-thread-tiles
    lower-runtime-calls convert-to-nvvm
""".split()


def test_every_pass_has_a_lit_test():
    assert set(PASSES) - {path.stem for path in LIT_TESTS.glob("*/*.mlir")} == set()


def test_every_released_flag_is_still_one():
    assert set(RELEASED_FLAGS) - set(FLAGS) == set()


@pytest.mark.parametrize(
    ("names", "emitters"),
    [(["cpu:znver5", "cpu:neoverse-v1"], multipliers.MULTIPLIERS), (["cuda"], tiles.MULTIPLIERS)],
)
def test_every_instruction_has_an_emitter(names, emitters):
    assert {row.name for name in names for row in describe(name).instructions} == set(emitters)
