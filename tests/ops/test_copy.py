import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from skysift.ops.host import copy_pixels

IMAGE = np.random.default_rng(0).integers(1, 256, (12, 96, 3), np.uint8)


@given(
    st.integers(0, 12), st.integers(0, 96), st.integers(0, 32), st.sampled_from([1, -1, 2]), st.sampled_from([1, -1])
)
def test_any_view_is_copied_and_nothing_around_it_changes(rows, columns, left, row_step, column_step):
    source, out = IMAGE[:rows, :columns][::row_step, ::column_step], np.zeros((14, 128, 3), np.uint8)
    expected, place = out.copy(), np.s_[1 : 1 + len(source), left : left + columns]
    expected[place] = source
    copy_pixels(source, out[place])
    np.testing.assert_array_equal(out, expected)
