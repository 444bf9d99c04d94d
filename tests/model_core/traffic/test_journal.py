import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dseta.model_core.traffic.journal import WALKERS, Journal, entries_of

FADING = np.array([[1, 1], [0.5, 0.8], [0.1, 0.3]], np.float32)
OBSERVATIONS = st.lists(
    st.tuples(st.integers(0, 2), st.integers(100, 110), st.integers(0, 12), st.integers(-5, 5)), min_size=1, max_size=40
)


def entries(observations):
    keys, slots, late_min, values = np.array(observations).T
    return entries_of(keys, 300.0 * (slots + 1) + 60 * late_min, slots, values, np.ones(len(keys)))


@given(OBSERVATIONS, st.integers(0, 2), st.integers(30_000, 35_000), st.integers(1, 5))
def test_a_read_sums_just_what_was_known_at_its_time(observations, key, time, pieces):
    journal = Journal.empty(3)
    for piece in np.array_split(entries(observations), pieces):
        journal = journal.extended(piece, forget_before=0)
    expected = np.zeros((2, 2))
    for other, slot, late_min, value in observations:
        age = time // 300 - 1 - slot
        if other == key and 300 * (slot + 1) + 60 * late_min <= time and age < len(FADING):
            expected += np.outer(FADING[age], [value, 1])
    found = journal.read(np.array([key], np.int32), np.array([float(time)]), FADING)
    assert found[0] == pytest.approx(expected.ravel(), abs=1e-4)


def test_many_keys_read_at_once_give_what_each_gives_alone():
    random = np.random.default_rng(0)
    journal = Journal.empty(40).extended(entries(random.integers([0, 100, 0, -5], [30, 110, 12, 5], (500, 4))), 0)
    repeats = random.integers(1, 4, 3 * WALKERS)
    keys = random.integers(40, size=len(repeats), dtype=np.int32).repeat(repeats)
    times = random.uniform(30_000, 35_000, len(repeats)).repeat(repeats) + random.choice([0, 0, 90], len(keys))
    alone = [journal.read(keys[at : at + 1], times[at : at + 1], FADING)[0] for at in range(len(keys))]
    assert np.array_equal(journal.read(keys, times, FADING), alone)
    assert np.count_nonzero(alone) > len(keys)


def test_a_journal_is_unchanged_by_those_that_grow_from_it():
    first = Journal.empty(3).extended(entries([(0, 100, 0, 1)]), 0)
    second, third = (first.extended(entries([(0, 100, 1, value)]), 0) for value in (10, 100))
    at = np.zeros(1, np.int32), np.array([101 * 300 + 100.0])
    assert [journal.read(*at, FADING)[0, 0] for journal in (first, second, third)] == [1, 11, 101]


def test_a_journal_does_not_hold_what_was_added_to_a_later_one():
    first = Journal.empty(3).extended(entries([(0, 100, 0, 1)]), 0)
    second = first.extended(entries([(0, 101, 0, 1)]), 0)
    asked = np.zeros(2, np.int32), np.array([100, 101])
    assert [journal.holds(*asked).tolist() for journal in (first, second)] == [[True, False], [True, True]]


def test_a_journal_stops_growing_once_it_forgets():
    journal = Journal.empty(3)
    for slot in range(5000):
        journal = journal.extended(entries([(0, slot, 0, 1)]), forget_before=300 * (slot - 10))
    assert len(journal.log.entries) < 1100


def test_a_journal_shrinks_once_a_rush_is_forgotten():
    journal = Journal.empty(3).extended(entries([(0, slot, 0, 1) for slot in range(5000)]), forget_before=0)
    assert len(journal.extended(entries([(0, 5000, 0, 1)]), forget_before=300 * 4990).log.entries) < 1100


def test_a_key_outside_the_journal_is_refused():
    with pytest.raises(IndexError):
        Journal.empty(3).extended(entries([(3, 100, 0, 1)]), 0)
