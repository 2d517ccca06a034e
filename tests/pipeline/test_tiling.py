import itertools

from hypothesis import given
from hypothesis import strategies as st

from skysift.pipeline import tiling

sides = st.integers(1, 6000)


@given(sides, sides, st.integers(64, 2048), st.floats(0, 0.5))
def test_windows_cover_the_image_with_the_overlap_asked_for(width, height, tile, share):
    overlap = int(tile * share)
    grid = tiling.plan(width, height, tile, overlap)
    for starts, size, length in ((grid.lefts, grid.tile_width, width), (grid.tops, grid.tile_height, height)):
        assert size % 32 == 0 and size < tile + 32
        assert starts[0] == 0 and starts[-1] < length <= starts[-1] + size
        assert all(b % 32 == 0 and a + size - b >= overlap for a, b in itertools.pairwise(starts))
        assert len(starts) == 1 or (len(starts) - 1) * (tile - overlap - 31) + overlap < length  # all are needed


@given(st.integers(1, 60_000), st.integers(1, 20_000), st.sampled_from([32, 256]))
def test_fitted_windows_cover_the_image_and_little_more(width, height, step):
    grid = tiling.fit(width, height, 2304, 96, step)
    for starts, size, length in ((grid.lefts, grid.tile_width, width), (grid.tops, grid.tile_height, height)):
        assert size % step == 0 and size <= 2304 and starts[0] == 0 and starts[-1] < length <= starts[-1] + size
        assert all(b % 32 == 0 and a + size - b >= 96 for a, b in itertools.pairwise(starts))
    if step == 32 and min(width, height) > 2304:
        assert sum(window.area for window in grid) < 1.2 * width * height
