import numpy as np
import pytest

from dseta.model_core.events.calendar import weekday
from dseta.model_core.training.history import Segment, latest, mixed_groups, replay_order, sample, worth_keeping


def days(count, trips):
    return [Segment(86_400 * (day + 1), day, trips) for day in range(count)]


def test_the_replay_has_the_other_weekdays_first_and_the_coming_one_last():
    others, target = replay_order(days(40, 1), day=40, window_days=28)
    assert [segment.day for segment in target] == [12, 19, 26, 33]
    assert sorted(segment.day for segment in others + target) == list(range(12, 40))
    assert weekday(40) not in {weekday(segment.day) for segment in others}


@pytest.mark.parametrize(("trips", "sizes"), [(1000, {28, 29}), (10_000, {22, 23}), (100_000, {5, 6})])
def test_groups_hold_each_segment_once_and_mix_as_many_as_memory_allows(trips, sizes):
    segments = days(200, trips)
    groups = list(mixed_groups(segments, np.random.default_rng(0)))
    assert sorted(segment for group in groups for segment in group) == segments
    assert set(map(len, groups)) == sizes


def test_latest_takes_the_fewest_segments_that_suffice():
    assert [len(latest(days(5, 10), trips)) for trips in (1, 10, 11, 999)] == [1, 1, 2, 5]


def test_a_busy_city_keeps_its_window_and_a_thin_one_half_a_year():
    assert [len(worth_keeping(days(200, trips), 200, 28)) for trips in (10_000, 2000, 10)] == [28, 50, 180]


def test_a_night_replays_yesterday_and_a_sample_of_the_rest_that_changes():
    window = days(27, 24_000)
    first, second = (sample(window, 27, np.random.default_rng(seed)) for seed in range(2))
    assert first != second
    assert set(window[-1:]) < set(first)
    assert sum(segment.trips for segment in first) == 3 * 24_000
    assert sample(days(27, 900), 27, np.random.default_rng(0)) == days(27, 900)
