import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from model_core.kernels import positions


@given(st.sets(st.integers(1, 60)), st.lists(st.integers(0, 70)))
def test_a_key_is_found_at_its_position_and_any_other_at_0(known, wanted):
    keys = [0, *sorted(known)]
    found = positions(np.array(keys), np.array(wanted, np.int64))
    assert found.tolist() == [keys.index(key) if key in keys else 0 for key in wanted]
