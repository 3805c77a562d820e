"""The comparison that most other tests rely on."""

import numpy as np
import pytest

from support.arrays import assert_matches


@pytest.mark.parametrize("large", [1e4, 1e30, np.inf])
def test_a_large_element_hides_no_error_in_small_ones(large):
    with pytest.raises(AssertionError):
        assert_matches(np.float32([large, 1, 2, 3.01]), np.float32([large, 1, 2, 3]))


def test_a_sum_that_cancels_may_keep_the_error_of_its_terms():
    assert_matches(np.float32([1, -2, 1e-6, 0, np.nan]), np.float32([1, -2, 1e-9, 0, np.nan]))
