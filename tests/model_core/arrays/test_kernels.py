import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dseta.model_core.arrays.kernels import positions, take_runs


@given(st.sets(st.integers(1, 60)), st.lists(st.integers(0, 70)))
def test_a_key_is_found_at_its_position_and_any_other_at_0(known, wanted):
    keys = [0, *sorted(known)]
    found = positions(np.array(keys), np.array(wanted, np.int64))
    assert found.tolist() == [keys.index(key) if key in keys else 0 for key in wanted]


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.integers(0, 99)), st.integers(1, 3))
def test_runs_are_taken_whole_and_in_the_order_asked(counts, asked, width):
    offsets, rows = np.cumsum([0, *counts]), np.array(asked, np.int64) % len(counts)
    values = np.arange(width * offsets[-1])
    runs = np.split(values, width * offsets[1:-1])
    assert take_runs(values, offsets, rows, width).tolist() == [value for row in rows for value in runs[row]]
