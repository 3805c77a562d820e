import operator

from hypothesis import given, settings
from hypothesis import strategies as st
from torch_mlir import ir

from terrace_dialects.workspace import Workspace
from terrace_passes.builders import index

repeatable = settings(derandomize=True, deadline=None, database=None)

ROW, COLUMN = index.loop(0), index.loop(1)

steps = st.lists(
    st.tuples(st.sampled_from([operator.add, operator.sub]), st.sampled_from([ROW, COLUMN, 1, 6]))
    | st.tuples(st.just(operator.mul), st.integers(-4, 8))
    | st.tuples(st.sampled_from([operator.floordiv, operator.mod]), st.integers(1, 8)),
    max_size=8,
)
points = st.tuples(st.integers(0, 40), st.integers(0, 40))


def follow(program, point):
    """The calculation on loop positions, and the same on integers."""
    symbolic, number = ROW, point[0]
    for operation, operand in program:
        symbolic = operation(symbolic, operand)
        number = operation(number, {ROW: point[0], COLUMN: point[1]}.get(operand, operand))
    return symbolic, number


@repeatable
@given(steps, points)
def test_arithmetic_agrees_with_integers(program, point):
    symbolic, number = follow(program, point)
    assert index.at(symbolic, point) == number


@repeatable
@given(steps, points)
def test_affine_form_has_the_same_value(program, point):
    symbolic, number = follow(program, point)
    with Workspace():
        affine = index.to_affine(symbolic, lambda loop: ir.AffineDimExpr.get(loop.position))
        assert index.from_affine(affine, point) == number


def test_whole_multiples_leave_a_division():
    assert (ROW * 16 + 3) // 16 == ROW
    assert (ROW * 16 + 3) % 16 == 3
    assert (ROW * 16 + COLUMN) // 8 == ROW * 2 + COLUMN // 8


def test_aligned_lanes_share_a_quotient():
    lanes = index.of(index.Lane(8))
    assert (ROW * 8 + lanes) // 16 == ROW * 8 // 16
    assert (ROW * 8 + lanes) % 16 == ROW * 8 % 16 + lanes
