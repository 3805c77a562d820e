from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from terrace_passes.bufferize.plan_arena import Request, assign_offsets

requests = st.builds(
    lambda size, start, duration: Request(size, start, start + duration),
    st.integers(0, 9),
    st.integers(0, 20),
    st.integers(0, 6),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(requests, max_size=24))
def test_live_blocks_never_overlap(blocks):
    offsets, total = assign_offsets(blocks)
    placed = [(b, set(range(at, at + b.size))) for b, at in zip(blocks, offsets, strict=True)]
    assert total <= sum(block.size for block in blocks)
    assert all(room <= set(range(total)) for _, room in placed)
    for (a, room_of_a), (b, room_of_b) in combinations(placed, 2):
        if a.start <= b.end and b.start <= a.end:
            assert room_of_a.isdisjoint(room_of_b)


def test_chain_alternates_between_two_places():
    assert assign_offsets([Request(4, t, t + 1) for t in range(6)]) == ([0, 4] * 3, 8)


def test_neighbouring_holes_join():
    blocks = [Request(2, 0, 1), Request(2, 0, 2), Request(2, 0, 1), Request(1, 0, 9)]
    assert assign_offsets([*blocks, Request(6, 3, 4)]) == ([0, 2, 4, 6, 0], 7)


def test_smallest_hole_that_fits_is_taken():
    blocks = [Request(5, 0, 1), Request(1, 0, 9), Request(2, 0, 1), Request(1, 0, 9)]
    offsets, total = assign_offsets([*blocks, Request(2, 2, 3), Request(5, 2, 3)])
    assert (offsets[-2:], total) == ([6, 0], 9)


def test_hole_at_the_top_is_extended():
    assert assign_offsets([Request(1, 0, 9), Request(2, 0, 1), Request(5, 2, 3)]) == ([0, 1, 1], 6)
