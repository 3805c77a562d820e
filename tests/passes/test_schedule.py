import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from terrace_dialects.dtypes import F32
from terrace_passes.analysis.extents import Extent
from terrace_passes.cpu.schedule import schedule_contraction, schedule_map
from terrace_passes.cpu.target import CpuTarget

repeatable = settings(derandomize=True, deadline=None, database=None)

sizes = st.integers(1, 300) | st.integers(1, 100_000)
plain_extents = st.builds(Extent, sizes, st.booleans())
extents = st.builds(Extent, sizes, st.booleans(), st.sampled_from([1, 3, 16]))
targets = st.sampled_from(
    [CpuTarget(), *(CpuTarget(vector_bytes=n, vector_registers=32) for n in (16, 64))]
)


def starts_at_multiples(tile, extent, step):
    return tile % step == 0 or (extent.is_fixed and tile >= extent.size)


def matmul(rows, depth, columns):
    result = [Extent(rows), Extent(columns, step=16)]
    return schedule_contraction(result, [Extent(depth)], [0], 16, 4, CpuTarget())


@repeatable
@given(st.lists(extents, min_size=1, max_size=4), st.integers(0, 100_000))
def test_map_tiles_respect_steps_and_vectors(result, work):
    tile = schedule_map(result, work, len(result) - 1, 8).tile
    assert min(tile) >= 1
    assert starts_at_multiples(tile[-1], result[-1], 8)
    for size, extent in zip(tile, result, strict=True):
        assert starts_at_multiples(size, extent, extent.step)


def test_small_map_is_one_task():
    assert schedule_map([Extent(10), Extent(30)], 1, 1, 8).tile == (10, 30)


def test_large_map_splits_its_outer_loop_evenly():
    rows, columns = schedule_map([Extent(1000), Extent(1000)], 1, 1, 8).tile
    assert columns == 1000
    assert rows < 1000 and 1000 % rows == 0


def test_more_work_at_each_point_makes_smaller_tiles():
    light, heavy = (schedule_map([Extent(2**20)], work, 0, 8).tile for work in (1, 64))
    assert math.prod(heavy) < math.prod(light)


@repeatable
@given(st.lists(plain_extents, min_size=1, max_size=3), plain_extents, sizes, targets)
def test_contraction_takes_whole_panels_and_fits_the_registers(rows, columns, depth, target):
    width, last = target.panel_width(F32), len(rows)
    schedule = schedule_contraction(
        [*rows, columns], [Extent(depth)], range(last), width, 4, target
    )
    assert min(schedule.tile) >= 1
    assert starts_at_multiples(schedule.tile[last], columns, width)
    assert sorted(schedule.order) == list(range(last + 1))
    # The totals, one row of the panel, and one element of the other operand.
    assert (schedule.rows + 1) * width // target.lanes(4) + 1 <= target.vector_registers


@pytest.mark.parametrize(("count", "rows"), [(1, 1), (5, 5), (8, 4), (12, 6)])
def test_few_rows_are_split_without_waste(count, rows):
    assert matmul(count, 64, 64).rows == rows


def test_neighbouring_tasks_split_the_larger_operand():
    assert matmul(4096, 256, 64).order == (0, 1)
    assert matmul(64, 256, 4096).order == (1, 0)
