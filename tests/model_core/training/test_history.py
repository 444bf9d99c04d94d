import numpy as np

from model_core.calendar import weekday
from model_core.training import history
from model_core.training.history import Segment, buffers, latest, replay_order, worth_keeping


def days(count, trips):
    return [Segment(86_400 * (day + 1), day, trips) for day in range(count)]


def test_the_replay_has_the_other_weekdays_first_and_the_coming_one_last():
    others, target = replay_order(days(40, 1), day=40, window_days=28)
    assert [segment.day for segment in target] == [12, 19, 26, 33]
    assert sorted(segment.day for segment in others + target) == list(range(12, 40))
    assert weekday(40) not in {weekday(segment.day) for segment in others}


def test_buffers_hold_each_segment_once_and_stay_small():
    segments = days(200, 1000)
    groups = list(buffers(segments, np.random.default_rng(0)))
    assert sorted(segment for group in groups for segment in group) == segments
    assert max(map(history.trip_count, groups)) <= history.BUFFER_TRIPS + 1000


def test_latest_takes_the_fewest_segments_that_suffice():
    assert [len(latest(days(5, 10), trips)) for trips in (1, 10, 11, 999)] == [1, 1, 2, 5]


def test_a_busy_city_keeps_its_window_and_a_thin_one_twelve_weeks():
    assert [len(worth_keeping(days(200, trips), 200, 28)) for trips in (10_000, 500, 10)] == [28, 50, 84]
