from pathlib import Path

import pytest

from terrace_passes.cpu import multipliers
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.flags import FLAGS, PASSES
from terrace_passes.gpu import tiles
from terrace_passes.gpu.target import GpuTarget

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
    ("target", "emitters"),
    [(CpuTarget(), multipliers.MULTIPLIERS), (GpuTarget(gpus="sm_90"), tiles.MULTIPLIERS)],
)
def test_every_instruction_has_an_emitter(target, emitters):
    assert {row.name for row in target.instructions} == set(emitters)
